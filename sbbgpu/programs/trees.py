"""`Trees`: deep levels, each a hierarchy of teams of two whose last action adds to a score.

A team is a program that bids against a constant, its threshold. A tree is stored as the splits
that grew it. It starts as leaf 0, and split `j` puts a team in the place of an earlier leaf. The
rows on which the program outbids the threshold go on to the new leaf `j + 1`, and the others stay.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from sbbgpu.jit import entry
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.teams import as_indices

SPLIT = np.dtype([("leaf", "<i4"), ("program", "<i4"), ("threshold", "<f4"), ("gain", "<f4")])
MAX_SPLITS = 255  # of one tree, so that a leaf's number is a byte
SMALLEST_ACTION, _LARGEST_ACTION = 2.0**-64, 2.0**64  # so no sum is subnormal or overflows
_PARTS = ("outputs", "sizes", "splits", "actions")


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
    programs: Programs = field(default_factory=cache(lambda: Programs.from_rows([])))

    @classmethod
    def of(
        cls,
        outputs: Sequence[int],
        splits: Sequence[np.ndarray],
        actions: Sequence[np.ndarray],
        *programs: Programs,
    ) -> Trees:
        """From each tree's own parts."""
        sizes = np.array([len(own) for own in splits], np.int32)
        joined = np.concatenate([own.view(np.int32) for own in splits]).view(SPLIT)
        return cls(np.array(outputs, np.int32), sizes, joined, np.concatenate(actions), *programs)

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
        outputs, sizes, splits, actions = [
            np.concatenate([getattr(part, name) for part in (cls(), *parts)]) for name in _PARTS
        ]
        counts = np.array([(len(part.programs), len(part.splits)) for part in (cls(), *parts)]).T
        splits["program"] += np.repeat(counts[0].cumsum() - counts[0], counts[1])
        programs = Programs.from_rows([row for part in parts for row in part.programs.code])
        return cls(outputs, sizes, splits, actions, programs)

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """All but the programs."""
        return {prefix + name: getattr(self, name) for name in _PARTS}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], prefix: str, programs: Programs, n_outputs: int
    ) -> Trees:
        """The checked inverse of `to_arrays`. Raises ValueError or KeyError for a faulty one."""
        outputs, sizes, splits, actions = (arrays[prefix + name] for name in _PARTS)
        outputs = as_indices(outputs, "tree outputs", 0, n_outputs)
        sizes = as_indices(sizes, "tree sizes", 1, MAX_SPLITS + 1)
        found = [outputs.shape, splits.dtype, splits.shape, actions.dtype, actions.shape]
        if found != [sizes.shape, SPLIT, (sizes.sum(),), np.float32, (sizes.sum() + len(sizes),)]:
            raise ValueError("the trees do not match their splits and actions")
        as_indices(splits["program"], "tree programs", 0, len(programs))
        trees, steps = cls(outputs, sizes, splits, actions, programs), abs(actions[actions != 0])
        places = np.arange(len(splits)) - trees.starts[:-1].repeat(sizes)
        if not ((splits["leaf"] >= 0) & (splits["leaf"] <= places)).all():
            raise ValueError("a split divides a leaf that is not there")
        is_finite = np.isfinite([splits["threshold"], splits["gain"]]).all()
        if not (is_finite and ((steps >= SMALLEST_ACTION) & (steps <= _LARGEST_ACTION)).all()):
            raise ValueError("a tree has an impossible number")
        return trees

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

    @cached_property
    def packed(self) -> np.ndarray:
        """As a GPU reads them, in one array of 4-byte words.

        A split is its program, threshold and links. Each tree's first split and output follow, and
        then the actions.
        """
        teams = np.concatenate([self.splits.view(np.int32).reshape(-1, 4)[:, 1:3], self.links], 1)
        roots = np.stack([self.starts[:-1], self.outputs], 1, dtype=np.int32)
        return np.concatenate([teams, roots, self.actions.view(np.int32)], axis=None)

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """As compiled code takes them."""
        return self.outputs, self.starts, self.splits, self.actions

    @property
    def n_instructions(self) -> int:
        """Those of the programs, and one for each threshold and each action."""
        return int(self.programs.lengths.sum()) + len(self.splits) + len(self.actions)
