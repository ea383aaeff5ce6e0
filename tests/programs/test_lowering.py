"""Tapes for every kind of target, run by a plain reading of the tape's description."""

import itertools

import numpy as np
import pytest

from sbbgpu import Programs
from sbbgpu.programs import tape as t
from sbbgpu.programs.lowering import Jobs, lower
from sbbgpu.programs.operators import OPERATORS
from sbbgpu.programs.teams import Teams
from tests import reference
from tests.backends import samples

TARGETS = list(itertools.starmap(t.Target, itertools.product([1, 50, 9999], *[[False, True]] * 2)))
each_target = pytest.mark.parametrize("target", TARGETS, ids=str)
X = samples.points(30)
PROGRAMS = samples.programs(60, opcodes=samples.EXACT_OPCODES)


def run_segment(steps, n_slots):
    """Yield jobs and their answers. Reading what this segment did not write raises KeyError."""
    held = {}

    def read(kind, field):
        if kind == t.CONSTANT:
            return np.full(len(X), float(np.int32(field).view(np.float32)))
        if kind == t.FEATURE:
            return X[:, field].astype(float)
        return held["previous" if kind == t.PREVIOUS else field]

    for op, kinds, dest, a_field, b_field, k in steps.tolist():
        a, b = read(kinds & 15, a_field), read(kinds >> 4, b_field)
        if op == t.EMIT:
            yield b_field, a
        elif op == t.OPEN:
            best, choice = a, b
        elif op == t.OFFER:
            best, choice = np.maximum(a, best), np.where(a > best, b, choice)
        else:
            assert -1 <= dest < n_slots
            result = choice if op == t.CLOSE else reference.apply(OPERATORS[op], a, b, k)
            held[dest] = held["previous"] = reference.as_stored(result)


def run(tape):
    answers = []
    for (start, first_job), (stop, last_job) in itertools.pairwise(tape.segments):
        found = dict(run_segment(tape.steps[start:stop], tape.n_slots))
        answers += [found[job] for job in range(first_job, last_job)]
    return np.array(answers)


@each_target
def test_bids(target):
    tape = lower(Jobs.bids(PROGRAMS.code), target)
    np.testing.assert_array_equal(run(tape), reference.bids(PROGRAMS, X))
    kinds = tape.steps["kinds"]
    assert (t.PREVIOUS in np.r_[kinds & 15, kinds >> 4]) == target.accumulator


@each_target
def test_choices(target):
    members, actions = samples.teams(25, len(PROGRAMS))
    teams, roots = Teams.of(members, len(PROGRAMS)), np.int32([*range(24, -1, -1), 24])
    jobs = Jobs(
        PROGRAMS.code, ~roots, teams.members, teams.starts, np.int32(actions[teams.members])
    )
    expected = reference.choices(reference.bids(PROGRAMS, X), members, actions)[roots]
    np.testing.assert_array_equal(run(lower(jobs, target)), expected)


@pytest.mark.parametrize(
    ("texts", "shared", "unshared"),
    [
        (["r0 = 2; r0 = exp(r0); r0 = r0 * 3"], 0, 0),
        (["r1 = cos(x0); r0 = r0 + x1"], 0, 0),
        (["r0 = cos(x0); r0 = r0 * r5"], 0, 0),
        (["r0 = cos(x0); r0 = r0 * x1", "r3 = cos(x0); r0 = exp(r3)"], 3, 4),
        (["r0 = r0 + 2 * x0", "r0 = r0 + 3 * x0"], 2, 2),
    ],
)
def test_only_needed_work_is_left(texts, shared, unshared):
    jobs = Jobs.bids(Programs.parse(texts).code)
    counts = [lower(jobs, t.Target(99, share=share)).n_operations for share in (True, False)]
    assert counts == [shared, unshared]


def test_slots_are_reused():
    program = Programs.parse("r1 = cos(x0); r0 = r0 + r1; r0 = r0 * x1;" * 500)
    assert lower(Jobs.bids(program.code), t.Target(9999, share=False)).n_slots <= 3


def test_a_team_that_needs_too_many_slots_is_refused():
    n = t.MAX_SLOTS + 9
    teams = Teams(np.r_[np.zeros(n, int), 1 : n + 1], np.r_[np.ones(n, int), n])
    code = np.zeros((n + 1, 1), Programs.dtype)
    with pytest.raises(ValueError, match="may defer to at most"):
        lower(Jobs.choices(code, teams, np.r_[0, ~np.arange(n)], [n]), t.Target(99))


@each_target
def test_introns_in_a_batch_that_seems_to_have_none(target):
    code = PROGRAMS.code.copy()
    code[::2]["op"] = 0  # lowering looks at every 16th
    tape = lower(Jobs.bids(code), target)
    np.testing.assert_array_equal(run(tape), reference.bids(Programs(code), X))
