"""Building hierarchies level by level, and cutting one team out of them."""

import numpy as np
import pytest

from sbbgpu import Programs
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.teams import Teams
from tests import reference
from tests.backends import samples

X = samples.points(60)


def hierarchy(programs, teams, actions):
    teams = Teams.of(teams, len(programs))
    return Hierarchy(programs, teams, np.array(actions), np.arange(len(teams)))


def choices(h):
    return reference.choices(reference.bids(h.programs, X), list(h.teams), h.actions)[h.roots]


@pytest.mark.parametrize("seed", range(3))
def test_a_subtree_chooses_as_its_root_does(seed):
    whole = hierarchy(samples.programs(40, seed), *samples.teams(12, 40, seed))
    for root, expected in enumerate(choices(whole)):
        np.testing.assert_array_equal(choices(whole.subtree(root)), [expected])


def test_a_subtree_keeps_only_what_it_reaches_and_counts_shared_programs_once():
    programs = Programs.parse(["r0 = x0", "r0 = x1; r5 = x0", "r0 = x2", "r0 = x3; r0 = cos(r0)"])
    part = hierarchy(programs, [[0], [1, 2], [3, 1], [0]], [0, 1, 2, ~1]).subtree(2)
    assert part.programs.to_text() == ["r0 = x1", "r0 = x2", "r0 = x3; r0 = cos(r0)"]
    assert [team.tolist() for team in part.teams] == [[0, 1], [2, 0]]
    assert part.actions.tolist() == [1, 2, ~0]
    assert (part.n_levels, part.n_instructions) == (2, 7)


def test_the_actions_of_a_level_are_the_roots_below():
    teams = [[0, 1, 2], [2, 3], [4, 5, 1]]
    levels = [hierarchy(samples.programs(6, seed), teams, [0, 1, 2] * 2) for seed in range(3)]
    whole, expected = levels[0], choices(levels[0])
    for level in levels[1:]:
        whole, expected = whole.with_level(level), np.choose(choices(level), expected)
    assert whole.n_levels == 3
    np.testing.assert_array_equal(choices(whole), expected)
