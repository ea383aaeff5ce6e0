"""Sending points down trees on the CPU, and adding their leaves' actions to the scores."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sbbgpu.backends.cpu_interpreter import interpret
from sbbgpu.backends.cpu_loops import CACHE_LINE, COPY, prefetch_line
from sbbgpu.backends.cpu_vectors import LANES
from sbbgpu.jit import helper, jit
from sbbgpu.programs.llvm import FLOAT, Emitter

_REGISTERS = 8
SWEEP = (
    _REGISTERS * LANES
)  # points whose leaves' numbers fill those registers; rows are padded to this
_BYTE = ir.IntType(8)
_TILE = 1024  # points


@intrinsic
def _sweep(typing_context: Any, bids: Any, first: Any, splits: Any, leaves: Any) -> Any:
    """Find the `leaves` of `SWEEP` points from `first` on. `bids` are float32, or else bins.

    Each split is applied to all the points, 64 or 32 in an instruction. Within the limit on a
    tree's size, that is faster than to follow each point's own path.
    """

    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        table, records, out = (
            context.make_array(signature.args[i])(context, b, arguments[i]) for i in (0, 2, 3)
        )
        emitter, is_float = Emitter(b, LANES), bids.dtype == types.float32
        numbers = ir.VectorType(_BYTE, LANES)
        zeros = ir.Constant(numbers, None)
        reached = [cgutils.alloca_once_value(b, zeros) for _ in range(_REGISTERS)]
        words = b.bitcast(records.data, ir.ArrayType(ir.IntType(32), 4).as_pointer())
        with cgutils.for_range(b, records.nitems) as loop:
            leaf, row, threshold = (
                b.load(b.gep(words, [loop.index, ir.IntType(32)(i)])) for i in range(3)
            )
            threshold = b.bitcast(threshold, FLOAT)
            threshold = emitter.splat(threshold if is_float else b.fptoui(threshold, _BYTE))
            old, last = (b.trunc(number, _BYTE) for number in (leaf, loop.index))
            old, new = emitter.splat(old), emitter.splat(b.add(last, _BYTE(1)))
            start = b.mul(b.sext(row, loop.index.type), b.extract_value(table.shape, 1))
            start = b.gep(table.data, [b.add(start, arguments[1])])
            start = b.bitcast(start, threshold.type.as_pointer())
            for part, current in enumerate(reached):
                bid = b.load(b.gep(start, [loop.index.type(part)]), align=1)
                wins = (b.fcmp_ordered if is_float else b.icmp_signed)(">", bid, threshold)
                moves = b.and_(wins, b.icmp_signed("==", b.load(current), old))
                # The maximum is always `new`, but is quicker than a masked broadcast.
                moved = emitter.call(f"llvm.umax.v{LANES}i8", numbers, b.load(current), new)
                b.store(b.select(moves, moved, b.load(current)), current)
        start = b.bitcast(out.data, numbers.as_pointer())
        for part, current in enumerate(reached):
            b.store(b.load(current), b.gep(start, [ir.IntType(32)(part)]), align=1)
        return context.get_dummy_value()

    return types.void(bids, types.int64, splits, leaves), generate


@helper
def _add_actions(
    bids: np.ndarray, first: int, trees: tuple, scores: np.ndarray, start: int, stop: int,
    leaves: np.ndarray,
) -> None:  # fmt: skip
    """Add to the `scores` of points `start` to `stop`, whose bids begin at `first`."""
    outputs, starts, splits, actions = trees
    for point in range(start, stop, SWEEP):
        for tree in range(len(outputs)):
            _sweep(bids, first + point - start, splits[starts[tree] : starts[tree + 1]], leaves)
            own, row = actions[starts[tree] + tree :], scores[outputs[tree]][point:]
            for i in range(min(SWEEP, stop - point)):
                row[i] += own[leaves[i]]


@jit
def add_by_bins(bins: np.ndarray, trees: tuple, scores: np.ndarray, start: int, stop: int) -> None:
    """`trees` are the outputs, starts, splits and actions of `Trees`."""
    leaves, is_read = np.empty(SWEEP, np.uint8), np.zeros(len(bins), np.bool_)
    for split in trees[2]:
        is_read[split["program"]] = True
    for first in range(start, stop, SWEEP):
        for column in range(len(bins)):  # too many streams for the CPU to foresee
            for offset in range(first, first + SWEEP * is_read[column], CACHE_LINE):
                prefetch_line((np.int64(bins[column].ctypes.data) + offset,))
        _add_actions(bins, first, trees, scores, first, min(first + SWEEP, stop), leaves)


@jit
def add_by_bids(
    steps: np.ndarray, n_slots: int, n_programs: int, table: np.ndarray, trees: tuple,
    scores: np.ndarray, start: int, stop: int,
) -> None:  # fmt: skip
    """The same, with the bids that a tape gives, made a tile at a time."""
    pitch = _TILE + 16  # a power of two would crowd the cache sets
    memory, leaves = np.empty(n_programs * pitch + 16, np.float32), np.empty(SWEEP, np.uint8)
    skipped = -np.int64(memory.ctypes.data) % 64 // 4
    bids = memory[skipped : skipped + n_programs * pitch].reshape(n_programs, pitch)
    for first in range(start, stop, _TILE):
        last, out = min(first + _TILE, stop), np.int64(bids.ctypes.data) - 4 * first
        interpret(steps, n_slots, table, first, last, np.int64(COPY), out, 4 * pitch, np.int64(0))
        _add_actions(bids, 0, trees, scores, first, last, leaves)


@jit
def add_by_paths(bids: np.ndarray, links: np.ndarray, trees: tuple, scores: np.ndarray) -> None:
    """For a few points: follow the winning paths, of all trees abreast so that none waits."""
    outputs, starts, splits, actions = trees
    places, walking = np.empty(len(outputs), np.int32), np.empty(len(outputs), np.int32)
    for point in range(scores.shape[1]):
        count = len(outputs)
        for tree in range(count):
            places[tree], walking[tree] = starts[tree], tree
        while count:
            n_left = 0
            for i in range(count):
                own = np.uint32(walking[i])
                split = splits[np.uint32(places[own])]
                wins = bids[np.uint32(split["program"]), point] > split["threshold"]
                places[own] = links[np.uint32(places[own]), np.uint8(wins)]
                walking[np.uint64(n_left)] = own
                n_left += places[own] >= 0
            count = n_left
        for tree in range(len(outputs)):
            scores[np.uint32(outputs[tree]), point] += actions[np.uint32(~places[tree])]
