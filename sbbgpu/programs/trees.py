"""`Trees`: deep levels, each a hierarchy of teams of two whose last action adds to a score.

A team is a program that bids against a constant, its threshold. A tree is stored as the splits
that grew it. It starts as leaf 0, and split `j` puts a team in the place of an earlier leaf. The
rows on which the program outbids the threshold go on to the new leaf `j + 1`, and the others stay.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sbbgpu.jit import entry
from sbbgpu.programs.programs import Programs

SPLIT = np.dtype([("leaf", "<i4"), ("program", "<i4"), ("threshold", "<f4"), ("gain", "<f4")])
MAX_SPLITS = 255  # of one tree, so that a leaf's number is a byte


@entry
def _link(leaves: np.ndarray, starts: np.ndarray, links: np.ndarray) -> None:
    """Going backwards, a leaf leads to the split that was seen last, or else to its action."""
    ahead = links[-MAX_SPLITS - 1 :, 0]
    for tree in range(len(starts) - 1):
        start, size = starts[tree], starts[tree + 1] - starts[tree]
        for leaf in range(size + 1):
            ahead[leaf] = ~(start + tree + leaf)
        for j in range(size - 1, -1, -1):
            leaf = leaves[start + j]
            links[start + j, 0], links[start + j, 1] = ahead[leaf], ahead[j + 1]
            ahead[leaf] = start + j


@entry
def _renumber(splits: np.ndarray, numbers: np.ndarray, used: np.ndarray) -> int:
    count = 0
    for split in splits:
        if numbers[split["program"]] < 0:
            numbers[split["program"]], used[count] = count, split["program"]
            count += 1
        split["program"] = numbers[split["program"]]
    return count


def _code(trees: Trees) -> np.ndarray:
    return trees.programs.code[trees.programs.code["op"] != 0]


@dataclass(frozen=True, eq=False)
class Trees:
    """Flat arrays, tree after tree. Every program is in use."""

    outputs: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))  # per tree
    sizes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))  # splits, from 1
    splits: np.ndarray = field(default_factory=lambda: np.zeros(0, SPLIT))
    actions: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))  # per leaf
    programs: Programs = field(default_factory=lambda: Programs.from_rows([]))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, trees: slice) -> Trees:
        """Consecutive trees, with their own programs in the order of first use."""
        first, last, _ = trees.indices(len(self))
        start, stop = self.starts[first], self.starts[last]
        splits, actions = self.splits[start:stop].copy(), self.actions[start + first : stop + last]
        numbers, used = np.full((2, len(self.programs)), -1, np.int32)
        programs = self.programs[used[: _renumber(splits, numbers, used)]]
        return Trees(self.outputs[trees], self.sizes[trees], splits, actions, programs)

    @classmethod
    def join(cls, parts: Sequence[Trees]) -> Trees:
        """One part's trees after another's. Their programs stay apart."""
        arrays = [
            np.concatenate([getattr(part, name) for part in (cls(), *parts)])
            for name in ("outputs", "sizes", "splits", "actions")
        ]
        counts = np.array([(len(part.programs), len(part.splits)) for part in (cls(), *parts)]).T
        arrays[2]["program"] += np.repeat(counts[0].cumsum() - counts[0], counts[1])
        return cls(*arrays, Programs.from_rows([row for p in parts for row in p.programs.code]))

    def begins_with(self, other: Trees) -> bool:
        """Whether `other` has our first trees."""
        ours, theirs = self[: len(other)], other[:]
        pairs = zip((*ours.arrays, _code(ours)), (*theirs.arrays, _code(theirs)), strict=True)
        return all(a.tobytes() == b.tobytes() for a, b in pairs)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each tree begins in `splits`, and then where the last one ends."""
        return np.concatenate([[0], self.sizes.cumsum(dtype=np.int64)])

    @cached_property
    def links(self) -> np.ndarray:
        """Per split, where the threshold and the program lead: to a split, or `~i` for action i."""
        links = np.empty((len(self.splits) + MAX_SPLITS + 1, 2), np.int32)  # ends in scratch
        _link(self.splits["leaf"].copy(), self.starts, links)
        return links[: len(self.splits)]

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """As compiled code takes them."""
        return self.outputs, self.starts, self.splits, self.actions

    @property
    def n_instructions(self) -> int:
        """Those of the programs, and one for each threshold and each action."""
        return int(self.programs.lengths.sum()) + len(self.splits) + len(self.actions)
