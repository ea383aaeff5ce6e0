"""Growing many trees in few, large steps, for a device on which each step is a round trip.

A step finds the best cuts of all new nodes at once. The trees are then grown best leaf first, as
far as the cuts are known, and the nodes which that splits get children for the next step. Once
none lacks them, the trees are exactly those that `cpu_trees.grow_tree` gives.

The trees' roots are the first nodes. Back ends see a node as three int32: the column and the bin
of its cut, and its left child, which the right one follows, or -1.
"""

from collections.abc import Callable, Sequence

import numpy as np

from sbbgpu.backends.cpu_trees import best_leaf
from sbbgpu.backends.histograms import GROWN, Limits
from sbbgpu.jit import jit

# From the nodes so far, and the limits of each of the next ones, to those nodes' `GROWN` records.
FindCuts = Callable[[np.ndarray, Sequence[Limits]], np.ndarray]

_STEP_NODES = 4096  # whose histograms take 128 MiB at 64 columns


@jit
def _replay(
    root: int, cuts: np.ndarray, children: np.ndarray, limits: Limits
) -> tuple[np.ndarray, np.ndarray]:
    """One tree's splits, and the nodes that they split."""
    n_leaves = limits.max_splits + 1
    splits, leaves = np.empty(n_leaves, GROWN), np.empty(n_leaves, GROWN)
    split_nodes, leaf_nodes = np.empty(n_leaves, np.int64), np.empty(n_leaves, np.int64)
    leaves[0], leaf_nodes[0] = cuts[root], root
    for new in range(1, n_leaves):
        leaf = best_leaf(leaves[:new], limits.least_gain)
        if leaf < 0:
            return splits[: new - 1], split_nodes[: new - 1]
        splits[new - 1], split_nodes[new - 1] = leaves[leaf], leaf_nodes[leaf]
        splits[new - 1]["leaf"], child = leaf, children[leaf_nodes[leaf]]
        for side, node in ((leaf, child + 0), (new, child + 1)):
            if child < 0:
                leaves[side]["gain"] = 0
            else:
                leaves[side], leaf_nodes[side] = cuts[node], node
    return splits[:-1], split_nodes[:-1]


def grow_levelwise(find_cuts: FindCuts, limits: Sequence[Limits]) -> list[np.ndarray]:
    """`Backend.grow`."""
    cuts, children, owners = np.zeros(0, GROWN), np.zeros(0, np.int64), list(limits)
    while True:
        children = np.append(children, np.full(len(owners), -1))
        for start in range(0, len(owners), _STEP_NODES):
            nodes = np.stack(
                [cuts["column"], cuts["bin"], children[: len(cuts)]], 1, dtype=np.int32
            )
            cuts = np.append(cuts, find_cuts(nodes, owners[start : start + _STEP_NODES]))
        trees, owners = [], []
        for root, own in enumerate(limits):
            splits, nodes = _replay(root, cuts, children, own)
            nodes = nodes[children[nodes] < 0]
            children[nodes] = len(cuts) + len(owners) + 2 * np.arange(len(nodes))
            owners += [own] * (2 * len(nodes))
            trees.append(splits)
        if not owners:
            return trees
