"""`Forest`: policy trees, lowered team by team so that an engine runs only those that it meets."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.lowering import Jobs, lower
from sbbgpu.programs.tape import FEATURE, Target
from sbbgpu.programs.teams import Teams

_SEGMENT_PER_TEAM = Target(segment_steps=1, accumulator=True)


class Forest(NamedTuple):
    """A seat is a place in the flat list of all teams' members."""

    steps: np.ndarray  # `steps[firsts[t]:firsts[t + 1]]` is the tape that gives team t's best seat
    firsts: np.ndarray
    n_slots: int
    reads: np.ndarray  # bool (teams, features)
    actions: np.ndarray  # int32 per seat; `~t` defers to the earlier team `t`
    has_won: np.ndarray  # int32 per seat; engines set it to 1

    @classmethod
    def of(cls, code: np.ndarray, teams: Teams, actions: np.ndarray, n_features: int) -> Forest:
        """`actions` has one entry per program, as in a `Hierarchy`."""
        members = teams.members.astype(np.int32)
        numbers, seats = (np.arange(len(x), dtype=np.int32) for x in (teams, members))
        tape = lower(Jobs(code, ~numbers, members, teams.starts, seats), _SEGMENT_PER_TEAM)
        steps, firsts = tape.steps, tape.segments[:, 0].copy()
        owners = np.repeat(numbers, np.diff(firsts))
        reads = np.zeros((len(teams), n_features), bool)
        for field, kinds in (("a", steps["kinds"] & 15), ("b", steps["kinds"] >> 4)):
            reads[owners[kinds == FEATURE], steps[field][kinds == FEATURE]] = True
        has_won = np.zeros(len(seats), np.int32)
        return cls(steps, firsts, tape.n_slots, reads, actions[members].astype(np.int32), has_won)

    @classmethod
    def of_hierarchy(cls, hierarchy: Hierarchy, n_features: int) -> Forest:
        return cls.of(hierarchy.programs.code, hierarchy.teams, hierarchy.actions, n_features)
