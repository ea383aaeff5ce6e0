"""The last pass of lowering, which drops unused nodes and gives the others slots."""

import numpy as np

from sbbgpu.jit import folded, helper, pick
from sbbgpu.programs.tape import MAX_SLOTS, NO_SLOT, PREVIOUS, SLOT

UNUSED = -2  # a node's `dest` until a reader is found


@folded
def _read(
    nodes: np.ndarray, free: np.ndarray, n_free: int, reader: int, near: int, kind: int, field: int
) -> tuple[int, int, int]:
    """An operand's kind and field, and the new `n_free`.

    Nodes from `near` on are read as `PREVIOUS`. Any other gets a slot from its last reader.
    """
    source = pick(kind == SLOT, field, reader)  # the reader stands in, which saves a branch
    node = nodes[np.uint64(source)]
    takes_slot = pick(source < near, node["dest"], 0) < 0
    node["dest"] = slot = pick(takes_slot, free[np.uint64(n_free - 1)], max(node["dest"], NO_SLOT))
    node_kind, field = pick(source < near, SLOT, PREVIOUS), pick(kind == SLOT, slot, field)
    return pick(kind == SLOT, node_kind, kind), field, n_free - takes_slot


@helper
def assign_slots(nodes: np.ndarray, free: np.ndarray, accumulator: bool) -> tuple[int, int]:
    """Turn a segment's nodes into steps, in place. Return the numbers of steps and of slots.

    `free` is scratch for a stack of slots. With over `MAX_SLOTS`, the steps are of no use.
    """
    n_free = fewest_free = n_steps = len(nodes)
    for i in range(len(nodes)):
        free[i] = min(len(nodes) - 1 - i, MAX_SLOTS)
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[np.uint64(index)]
        kinds, dest, near = np.int64(node["kinds"]), node["dest"], index - accumulator
        if dest == UNUSED:
            n_steps -= 1
            continue
        free[np.uint64(n_free)] = dest
        n_free += dest >= 0
        a_kind, node["a"], n_free = _read(nodes, free, n_free, index, near, kinds & 15, node["a"])
        b_kind, node["b"], n_free = _read(nodes, free, n_free, index, near, kinds >> 4, node["b"])
        node["kinds"] = a_kind | b_kind << 4
        fewest_free = min(fewest_free, n_free)
    if n_steps < len(nodes):
        kept = 0
        for index in range(len(nodes)):
            nodes[np.uint64(kept)] = nodes[index]
            kept += nodes[index]["dest"] != UNUSED
    return n_steps, len(nodes) - fewest_free
