"""`Hierarchy`: teams whose members act, or defer to a team of the level below."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from sbbgpu.programs.own import pack_code, unpack_code
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.teams import Teams, as_indices

_PARTS = ("members", "sizes", "actions", "roots")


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
    def features(self) -> np.ndarray:
        """Those that any program reads, in ascending order."""
        return self.programs.features

    def compact(self, used: np.ndarray) -> Hierarchy:
        """The same hierarchy, for a table of only the `used` features."""
        return replace(self, programs=self.programs.compact(used))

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

    def reached(self, root: int) -> np.ndarray:
        """Per team, whether it is team `root` or that can defer to it."""
        starts, reached = self.teams.starts, np.arange(len(self.teams)) == root
        for team in range(root, -1, -1):
            if reached[team]:
                actions = self.actions[self.teams.members[starts[team] : starts[team + 1]]]
                reached[~actions[actions < 0]] = True
        return reached

    def sizes(self) -> np.ndarray:
        """The `n_instructions` of each root's subtree."""
        costs, teams = self.programs.without_introns().lengths + 1, self.teams
        seats = (np.repeat(self.reached(root), teams.sizes) for root in self.roots)
        return np.array([costs[np.unique(teams.members[kept])].sum() for kept in seats])

    def subtree(self, root: int) -> Hierarchy:
        """Only team `root` and what it can reach."""
        reached = self.reached(root)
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

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        parts = self.teams.members, self.teams.sizes, self.actions, self.roots
        arrays = pack_code(self.programs.code) | dict(zip(_PARTS, parts, strict=True))
        return {f"{prefix}.{name}": array for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> Hierarchy | None:
        """The checked inverse of `to_arrays`, or None if there is nothing under `prefix`."""
        start = f"{prefix}."
        ours = {k.removeprefix(start): v for k, v in arrays.items() if k.startswith(start)}
        if not ours:
            return None
        members, sizes, actions, roots = (ours[name] for name in _PARTS)
        programs = Programs(unpack_code(ours))
        teams = Teams.of(Teams(members, sizes), len(programs))
        actions = teams.check_actions(actions, len(programs))
        return cls(programs, teams, actions, as_indices(roots, "roots", 0, len(teams)))
