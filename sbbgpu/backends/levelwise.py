"""Growing many trees a depth at a time, for a device on which each step is a round trip.

A step finds the best cuts of all new nodes at once. The trees are then grown best leaf first, as
far as the cuts are known, and the new nodes which that splits are divided in the next step. A node
that is passed over can only get more rivals, so it never comes back. Once no new node is split, the
trees are exactly those that `cpu_growth.grow_tree` gives.

A division is five int32: the node's place in its step, the column and the bin of its cut, the
lighter side (0 for left) and the tree. Division `i` gives nodes `2i` and `2i + 1` of the next step.
Only the lighter side's histograms are filled, and the other's are its parent's less those. A tree's
first division has the place -1: its sample goes right, and the left side counts as empty.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from sbbgpu.backends.backend import Array
from sbbgpu.backends.cpu_growth import best_cuts, best_leaf, lighter_side
from sbbgpu.backends.histograms import GROWN, Limits
from sbbgpu.jit import jit


class Nodes(Protocol):
    """The points of the latest step's nodes, on a device."""

    def divide(self, divisions: np.ndarray) -> Array:
        """Take the next step, and return the histograms of each division's lighter side."""


@jit
def _replay(
    cuts: np.ndarray,
    children: np.ndarray,
    first: int,
    limits: np.ndarray,
    splits: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    """Grow again each tree whose size is not final, and return the next divisions.

    The latest step's nodes begin at `first`. A size is negative until it is final.
    """
    divisions, count = np.empty((len(cuts) - first, 5), np.int32), 0
    gains, nodes = (
        np.empty(splits.shape[1] + 1, np.float32),
        np.empty(splits.shape[1] + 1, np.int64),
    )
    for tree in range(len(sizes)):
        if sizes[tree] >= 0:
            continue
        before, size, least_gain, max_splits = count, 0, limits[tree, 0], limits[tree, 1]
        nodes[0], gains[0] = 2 * tree + 1, cuts[2 * tree + 1]["gain"]
        while size < max_splits:
            leaf = best_leaf(gains[: size + 1], least_gain)
            if leaf < 0:
                break
            node, cut = nodes[leaf], cuts[nodes[leaf]]
            splits[tree, size] = cut
            splits[tree, size]["leaf"] = leaf
            size += 1
            if node < first:
                nodes[leaf], nodes[size] = children[node], children[node] + 1
                gains[leaf], gains[size] = cuts[nodes[leaf]]["gain"], cuts[nodes[size]]["gain"]
            elif size < max_splits:
                gains[leaf] = gains[size] = 0
                children[node], own = len(cuts) + 2 * count, divisions[count]
                own[0], own[1], own[2], own[4] = node - first, cut["column"], cut["bin"], tree
                own[3] = lighter_side(cut)
                count += 1
        sizes[tree] = size if count == before else -1
    return divisions[:count]


def grow_levelwise(
    find_cuts: Callable[[np.ndarray], np.ndarray], limits: Sequence[Limits]
) -> list[np.ndarray]:
    """`Backend.grow`. `find_cuts` gives the `GROWN` records of the nodes that divisions make."""
    bounds = np.array([(own.least_gain, own.max_splits) for own in limits], np.float64)
    splits = np.empty((len(limits), max(own.max_splits for own in limits)), GROWN)
    sizes, words = np.full(len(limits), -1), np.zeros(0, np.int64)
    children = np.zeros(0, np.int64)
    divisions = np.array([(-1, 0, 0, 1, tree) for tree in range(len(limits))], np.int32)
    while len(divisions):
        first, found = len(children), find_cuts(divisions)
        words = np.concatenate([words, found.view(np.int64)])  # records are joined slowly
        children = np.concatenate([children, np.zeros(len(found), np.int64)])
        divisions = _replay(words.view(GROWN), children, first, bounds, splits, sizes)
    return [own[:size] for own, size in zip(splits, sizes.tolist(), strict=True)]


def grow_from_histograms(
    divide: Callable[[np.ndarray], np.ndarray], limits: Sequence[Limits]
) -> list[np.ndarray]:
    """`Backend.grow`, with the cuts found on the host. `divide` is as in `Nodes`."""
    earlier = np.zeros((0, 0), np.int64)

    def find_cuts(divisions: np.ndarray) -> np.ndarray:
        nonlocal earlier
        filled, ends = divide(divisions), divisions[:, 4].searchsorted(range(len(limits) + 1))
        parts = [
            best_cuts(filled[start:stop], earlier, divisions[start:stop], own)
            for start, stop, own in zip(ends, ends[1:], limits, strict=False)
        ]
        earlier, cuts = map(np.concatenate, zip(*parts, strict=True))
        return cuts

    return grow_levelwise(find_cuts, limits)
