"""`Hierarchy`: teams whose members act, or defer to a team of the level below."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sbbgpu.programs.programs import Programs
from sbbgpu.programs.teams import Teams


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The arguments of `Evaluator.choices`, kept together. `roots` are the top level's teams."""

    programs: Programs
    teams: Teams
    actions: np.ndarray
    roots: np.ndarray

    @property
    def n_instructions(self) -> int:
        return int(self.programs.lengths.sum()) + len(self.programs)

    @property
    def n_levels(self) -> int:
        depths: list[int] = []
        for team in self.teams:
            depths.append(1 + max((depths[~a] for a in self.actions[team] if a < 0), default=0))
        return max(depths)

    def with_level(self, level: Hierarchy) -> Hierarchy:
        """Put on top a flat `level`, whose action `i` stands for this hierarchy's root `i`."""
        return Hierarchy(
            Programs.from_rows([*self.programs.code, *level.programs.code]),
            Teams(
                np.concatenate([self.teams.members, level.teams.members + len(self.programs)]),
                np.concatenate([self.teams.sizes, level.teams.sizes]),
            ),
            np.concatenate([self.actions, ~self.roots[level.actions]]),
            level.roots + len(self.teams),
        )

    def subtree(self, root: int) -> Hierarchy:
        """Only team `root` and what it can reach."""
        teams = list(self.teams)
        reached = np.arange(len(teams)) == root
        for team in range(root, -1, -1):
            if reached[team]:
                actions = self.actions[teams[team]]
                reached[~actions[actions < 0]] = True
        kept = self.teams.members[np.repeat(reached, self.teams.sizes)]
        used, members = np.unique(kept, return_inverse=True)
        actions = self.actions[used]
        actions[actions < 0] = ~(np.cumsum(reached) - 1)[~actions[actions < 0]]
        return Hierarchy(
            self.programs[used].without_introns(),
            Teams(members, self.teams.sizes[reached]),
            actions,
            np.array([reached.sum() - 1]),
        )
