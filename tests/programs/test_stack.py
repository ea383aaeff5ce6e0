"""A stack's chained programs against the sum of votes that they stand for."""

import numpy as np
import pytest

from sbbgpu import Evaluator, Programs
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.scoring import Scorer
from sbbgpu.models.one_row import RowScorer
from sbbgpu.programs.stack import Stack, Voter, chain
from tests.backends import samples


def members(*texts):
    return tuple(Programs.parse(text).code[0] for text in texts)


@pytest.mark.parametrize("seed", range(3))
def test_scores_are_sums_of_clipped_highest_bids(device, seed):
    rng, evaluator = np.random.default_rng(seed), Evaluator(samples.points(90) * 5, device)
    texts = [text.replace("r63", "r3") for text in samples.programs(30, seed).to_text()]
    programs = Programs.parse(texts).without_introns()
    bids, texts = evaluator.bids(programs), np.array(programs.to_text())
    offsets = [0.5, -1.0, 2.0]  # no team votes for the last output
    voters, expected = [], np.tile(np.c_[offsets], 90)
    for team in samples.teams(14, 30, seed)[0]:
        output, scale = rng.integers(2), rng.normal()
        voters.append(Voter(output, members(*texts[team]), scale))
        expected[output] += scale * bids[team].max(axis=0).clip(-8, 8)
    scores = evaluator.bids(Programs(Stack.of(voters, offsets).scorers))
    np.testing.assert_allclose(scores, expected, 0, 1e-4)


def test_sizes_and_levels():
    a, b = members("r0 = x0; r0 = cos(r0)", "r0 = x1")
    stack = Stack.of([Voter(1, (a, b), 2.0), Voter(0, (a,), 0.5), Voter(1, (b,), -1.0)], [0, 0])
    assert stack.n_instructions == 3 + 4
    assert (stack.levels.tolist(), stack.n_levels) == ([0, 0, 1], 2)
    assert [(v.output, v.size, v.scale) for v in stack] == [(1, 5, 2), (0, 3, 0.5), (1, 2, -1)]


def test_a_stack_without_teams_gives_its_offsets():
    stack = Stack.of([], [1.5, -2.0])
    assert (stack.n_instructions, stack.n_levels) == (0, 0)
    assert Evaluator([[7.0]], "cpu").bids(Programs(stack.scorers)).tolist() == [[1.5], [-2.0]]


@pytest.mark.parametrize("text", ["r62 = x0", "r0 = r63"])
def test_members_leave_the_last_registers_alone(text):
    with pytest.raises(ValueError, match="only r0 to r61"):
        chain([Voter(0, members(text), 1.0)], 0.0)


def test_a_score_may_be_longer_than_any_program():
    (member,), cpu = members("r0 = x0; r0 = r0 + 1"), Cpu()
    stack = Stack.of([Voter(0, (member,), 1.0 + i % 2) for i in range(20_000)], [0.0])
    X, scores = np.float32([[1.0, 2.0]]), np.empty((1, 2), np.float32)
    Scorer(cpu, stack)(cpu, cpu.place(X.T), scores)
    assert stack.scorers.shape[1] > 2**16
    assert scores.tolist() == RowScorer(stack, 1).run(X).tolist() == [[60_000, 90_000]]
