"""The published mutations, and the shortcuts that spare running most mutants."""

from itertools import pairwise

import numpy as np
import pytest

from sbbgpu import Evaluator, Programs
from sbbgpu.coevolution.mutation import Variation, mutate, random_program
from sbbgpu.coevolution.profiles import Profiles, simplify
from sbbgpu.jit import entry
from sbbgpu.settings import ThesisSettings, make_settings
from sbbgpu.variation.drafts import Draft, open_draft, trace_effective
from sbbgpu.variation.random import generator
from tests.backends import samples

X = samples.points(20)[:, [0, 1, 1, 2, 3]] * np.float32([1, 1, 1, 0, 1])  # a repeat, and zeros


@entry
def walk(rng, settings, profiles, draft, code, steps, notes):
    """Fill each row with a mutant of the one before, its steps, and (is_touched, key)."""
    length = random_program(rng, code[0], settings, profiles.table, profiles.n_points)
    open_draft(draft, code[0], length)
    for row in range(len(code)):
        is_touched = True
        if row:
            spare = settings.max_program_length + row
            length, is_touched = mutate(rng, draft, length, spare, settings, profiles.table, 20)
        for i in range(length):
            code[row, i] = draft.pool[draft.order[i + 1]]
        notes[row, 0] = is_touched
        if is_touched:
            trace_effective(draft, length)
            notes[row, 1], n_steps = simplify(profiles, draft)
            for i in range(n_steps):
                steps[row, i] = profiles.steps[i]


def mutants(**parameters):
    settings = make_settings(ThesisSettings, parameters)
    width = settings.max_program_length
    code, steps = np.zeros((2, 1500, width), Programs.dtype)
    notes, profiles = np.zeros((len(code), 2), np.int64), Profiles.on(X, 1, width)
    walk(generator(3), Variation.of(settings), profiles, Draft.empty(width), code, steps, notes)
    return Programs(code), Programs(steps), notes[:, 0] == 1, notes[:, 1]


KINDS = [
    {},
    {"max_program_length": 4, "n_registers": 2},
    {"max_program_length": 150, "n_registers": 64},
    {"operators": list(Programs.opcodes), "p_constant": 0.2, "n_registers": 3},
]


@pytest.mark.parametrize("parameters", KINDS)
def test_a_mutant_is_skipped_only_if_its_effective_code_is_unchanged(parameters):
    programs, _, is_touched, _ = mutants(**parameters)
    texts = np.array(programs.without_introns().to_text())
    is_changed = texts[1:] != texts[:-1]
    assert not (is_changed & ~is_touched[1:]).any()
    assert is_changed.sum() > 0.5 * is_touched.sum()


@pytest.mark.parametrize("parameters", KINDS)
def test_the_steps_bid_as_the_program_does_and_equal_keys_bid_alike(parameters):
    programs, steps, is_touched, keys = mutants(**parameters)
    bids, keys = Evaluator(X, "cpu").bids(programs[is_touched]), keys[is_touched]
    np.testing.assert_array_equal(Evaluator(X, "cpu").bids(steps[is_touched]), bids)
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(bids, bids[firsts[kinds]])
    assert not bids[keys == 0].any()
    assert len(firsts) < len(set(programs[is_touched].without_introns().to_text()))


@pytest.mark.parametrize(
    ("kind", "growth", "n_moved"),
    [("p_delete", -1, 0), ("p_insert", 1, 0), ("p_mutate", 0, 1), ("p_swap", 0, 2)],
)
def test_each_mutation_does_one_thing(kind, growth, n_moved):
    chances = dict.fromkeys(["p_delete", "p_insert", "p_mutate", "p_swap"], 0) | {kind: 1}
    programs = mutants(max_program_length=150, **chances)[0][:200]
    rows = [row[row["op"] > 0].tolist() for row in programs.code]
    for before, after in pairwise(rows):
        assert len(after) == np.clip(len(before) + growth, 1, 150)
        short, long = sorted([before, after], key=len)
        if len(short) < len(long):
            assert any(short == long[:i] + long[i + 1 :] for i in range(len(long)))
        elif before != after:
            assert sum(a != b for a, b in zip(before, after, strict=True)) == n_moved
    assert rows[1] != rows[0]
