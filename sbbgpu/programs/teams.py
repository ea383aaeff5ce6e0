"""`Teams`: groups of programs that bid against each other."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_INDEX = 2**24  # winners and actions travel through the kernels as exact float32 numbers


def as_indices(values: Any, name: str, low: int, high: int) -> np.ndarray:
    """Check that `values` is a row of integers in [low, high), and return it as int32."""
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(
            f"{name} must be a row of integers, not {array.dtype} values of shape {array.shape}"
        )
    if array.size and (array.min() < low or array.max() >= high):
        stray = array[(array < low) | (array >= high)][0]
        raise ValueError(f"{name} must lie between {low} and {high - 1}, but one is {stray}")
    return array.astype(np.int32)


@dataclass(frozen=True, eq=False)
class Teams:
    """Teams in flat form: `members` lists the program indices of one team after another."""

    members: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, teams: TeamsLike, n_programs: int) -> Teams:
        """Validate teams, given in flat form or as one sequence of program indices each."""
        if isinstance(teams, Teams):
            members, sizes = teams.members, teams.sizes
        else:
            try:
                rows = list(teams)
                sizes = np.array([len(row) for row in rows], np.int64)
            except TypeError:
                raise TypeError("teams must be lists of program indices, as in [[0, 1]]") from None
            members = np.array(list(itertools.chain.from_iterable(rows)))
        members = as_indices(members, "team members", 0, min(n_programs, MAX_INDEX))
        sizes = as_indices(sizes, "team sizes", 1, MAX_INDEX)
        if sizes.sum() != len(members):
            raise ValueError(f"team sizes add up to {sizes.sum()}, not to {len(members)} members")
        return cls(members, sizes)

    @property
    def starts(self) -> np.ndarray:
        """Where each team begins in `members`, and then where the last one ends."""
        starts = np.zeros(len(self) + 1, np.int64)
        np.cumsum(self.sizes, out=starts[1:])
        return starts

    def check_actions(self, actions: Any, n_programs: int) -> np.ndarray:
        """Validate one action per program: a number from 0 up, or `~t` to defer to team `t`."""
        checked = as_indices(actions, "actions", -len(self), MAX_INDEX)
        if len(checked) != n_programs:
            raise ValueError(f"expected {n_programs} actions, one per program, not {len(checked)}")
        if np.any(~checked[self.members] >= np.repeat(np.arange(len(self)), self.sizes)):
            raise ValueError("an action may only defer to a team that comes before its own")
        return checked

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.members[start:stop] for start, stop in itertools.pairwise(self.starts))


TeamsLike = Teams | np.ndarray | Iterable[Sequence[int] | np.ndarray]
