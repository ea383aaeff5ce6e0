"""What trees are grown from on the CPU: bins, histograms, and the best thresholds."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from sbbgpu.backends.cpu_loops import prefetch_line
from sbbgpu.backends.cpu_vectors import DENSE, LONG, kernel, pointer_to, vectors
from sbbgpu.backends.histograms import (
    GAIN_GRAPH,
    GAIN_INPUTS,
    GROUP,
    N_BINS,
    NARROWEST,
    WIDEST,
    Limits,
)
from sbbgpu.jit import entry, folded, helper, jit
from sbbgpu.programs.llvm import FLOAT, INT, REGISTER_LANES, Emitter

_TILE = 512  # points
_AHEAD = 12  # points whose bins are on their way to the cache
_CELLS = np.uint64(N_BINS * GROUP)  # of one group of histograms


class Bins(NamedTuple):
    """Bytes, twice: trees are applied along a column, and histograms are filled along a point."""

    by_column: np.ndarray
    by_point: np.ndarray


@kernel(types.int64, types.int64, types.float32, types.float32)
def _scan(b: ir.IRBuilder, histograms: Any, out: Any, ridge: Any, least: Any) -> None:
    """Write a group's best gains as float32, and then their bins as int32. The lowest bin wins."""
    emitter, pair = Emitter(b, GROUP), ir.VectorType(INT, 2 * GROUP)

    def add_bin(total: Any, index: Any) -> None:
        sums = b.load(b.gep(pointer_to(b, histograms, pair), [index]), align=8)
        b.store(b.add(b.load(total), sums), total)

    def halves(total: Any) -> list[Any]:
        picks = (ir.Constant(emitter.int, list(range(i, 2 * GROUP, 2))) for i in (1, 0))
        return [b.sitofp(b.shuffle_vector(*[b.load(total)] * 2, p), emitter.float) for p in picks]

    whole, left, best, best_bin = (
        cgutils.alloca_once_value(b, ir.Constant(kind, None))
        for kind in (pair, pair, emitter.float, emitter.int)
    )
    with cgutils.for_range(b, LONG(N_BINS)) as loop:
        add_bin(whole, loop.index)
    fixed = [*halves(whole), emitter.splat(ridge), emitter.splat(least)]
    with cgutils.for_range(b, LONG(N_BINS - 1)) as loop:
        add_bin(left, loop.index)
        inputs = dict(zip(GAIN_INPUTS, halves(left) + fixed, strict=True))
        (gain,), index = emitter.emit([GAIN_GRAPH], inputs), emitter.splat(b.trunc(loop.index, INT))
        is_better = b.fcmp_ordered(">", gain, b.load(best))
        for kept, new in ((best, gain), (best_bin, index)):
            b.store(b.select(is_better, new, b.load(kept)), kept)
    for i, kept in enumerate((best, best_bin)):
        place = pointer_to(b, b.add(out, LONG(4 * GROUP * i)), kept.type.pointee)
        b.store(b.load(kept), place, align=4)


@jit
def new_histograms(count: int, width: int) -> np.ndarray:
    memory = np.empty(count * width * N_BINS + 8, np.int64)
    first = -np.int64(memory.ctypes.data) % 64 // 8
    return memory[first : first + count * width * N_BINS].reshape(count, width * N_BINS)


@folded
def pack(slope: np.float32, curvature: np.float32) -> np.int64:
    return (np.int64(slope) << 32) + np.int64(curvature)


@helper
def clear(histograms: np.ndarray) -> None:
    for i in range(len(histograms)):
        histograms[i] = 0


@folded
def _add_point(histograms: np.ndarray, bins: np.ndarray, value: np.int64) -> None:
    for group in range(np.uint64(len(bins) // GROUP)):
        own, first = histograms[np.uint64(group) * _CELLS :], np.uint64(group * GROUP)
        for lane in range(GROUP):
            own[np.uint64(np.int64(bins[first + np.uint64(lane)]) * GROUP + lane)] += value


@helper
def add_points(
    histograms: np.ndarray, bins: np.ndarray, points: np.ndarray, values: np.ndarray
) -> None:
    address, width = np.int64(bins.ctypes.data), bins.shape[1]
    for i in range(len(points)):
        coming = address + width * np.int64(points[np.uint64(min(i + _AHEAD, len(points) - 1))])
        prefetch_line((coming,))
        prefetch_line((coming + width - 1,))
        _add_point(histograms, bins[points[i]], values[i])


@helper
def find_cut(histograms: np.ndarray, limits: Limits, scanned: np.ndarray, cut: np.void) -> None:
    """Fill in a `GROWN` record, but for its leaf. `scanned` is scratch. The first column wins."""
    ridge, least = np.float32(limits.ridge), np.float32(limits.least_curvature)
    cut["gain"], cut["column"], cut["bin"] = 0, 0, 0
    for group in range(len(histograms) // (N_BINS * GROUP)):
        address = np.int64(histograms.ctypes.data) + 8 * N_BINS * GROUP * group
        _scan((address, np.int64(scanned.ctypes.data), ridge, least))
        for lane in range(GROUP):
            gain = scanned[lane] * limits.shares[group * GROUP + lane]
            if gain > cut["gain"]:
                cut["gain"], cut["column"] = gain, group * GROUP + lane
                cut["bin"] = scanned.view(np.int32)[GROUP + lane]
    first = cut["column"] // GROUP * GROUP * N_BINS + cut["column"] % GROUP
    left = total = 0
    for index in range(N_BINS):
        total += histograms[np.uint64(first + index * GROUP)]
        left = total if index == cut["bin"] else left
    cut["left"], cut["right"] = left, total - left


@kernel(*[types.int64] * 4)
def _search_edges(b: ir.IRBuilder, bids: Any, edges: Any, out: Any, count: Any) -> None:
    """Write a byte per bid. It is a binary search, in which earlier comparisons pick each edge."""
    emitter, byte = Emitter(b, REGISTER_LANES), ir.IntType(8)
    first = pointer_to(b, edges, FLOAT)
    for at in vectors(emitter, count, {"bids": (bids, DENSE), "out": (out, LONG(1))}):
        bid, index = b.load(at["bids"], align=4), ir.Constant(emitter.int, None)
        exceeds: list[Any] = []
        for step in (N_BINS >> i for i in range(1, N_BINS.bit_length())):
            places = range(step - 1, N_BINS, 2 * step)
            options = [emitter.splat(b.load(b.gep(first, [LONG(i)]))) for i in places]
            for flag in exceeds:
                half = len(options) // 2
                options = [b.select(flag, options[half + i], options[i]) for i in range(half)]
            exceeds.append(b.fcmp_ordered(">", bid, options[0]))
            index = b.select(exceeds[-1], b.add(index, ir.Constant(emitter.int, step)), index)
        bins = b.trunc(index, ir.VectorType(byte, REGISTER_LANES))
        b.store(bins, b.bitcast(at["out"], bins.type.as_pointer()), align=1)


@entry
def sort_into_bins(
    bids: np.ndarray, edges: np.ndarray, bins: Bins, columns: np.ndarray, start: int, stop: int
) -> None:
    """See `Backend.bin`."""
    for first in range(start, stop, _TILE):
        count = min(_TILE, stop - first)
        for row in range(len(columns)):
            own, column = bins.by_column[columns[row]][first:], np.uint64(columns[row])
            source, limits = np.int64(bids[row][first:].ctypes.data), edges[row].ctypes.data
            _search_edges((source, np.int64(limits), np.int64(own.ctypes.data), count))
            points = bins.by_point[first:]
            for i in range(count):
                points[i, column] = own[i]


@jit
def cell_gains(
    bids: np.ndarray, columns: np.ndarray, n_points: int, limits: Limits, out: np.ndarray
) -> None:
    """See `Backend.threshold_gains`."""
    histograms, scanned = new_histograms(1, out.shape[1])[0], np.empty(2 * GROUP, np.float32)
    values = np.empty(n_points, np.int64)
    firsts, places = np.empty(n_points, np.uint32), np.empty(n_points, np.uint32)
    for i in range(n_points):
        values[i], cell = pack(columns[0, i], columns[1, i]), np.int64(columns[2, i])
        firsts[i] = cell // GROUP * GROUP * N_BINS + cell % GROUP
    ridge, least = np.float32(limits.ridge), np.float32(limits.least_curvature)
    for program in range(len(bids)):
        own = bids[program, :n_points]
        low, high = _extremes(own.view(np.int32))
        if not np.float32(NARROWEST) < high - low < np.float32(WIDEST):
            out[program] = 0
            continue
        scale = np.float32(N_BINS - 0.5) / (high - low)
        for i in range(n_points):
            places[i] = firsts[i] + np.int32((own[i] - low) * scale) * np.int32(GROUP)
        clear(histograms)
        for i in range(n_points):
            histograms[places[i]] += values[i]
        for first in range(0, out.shape[1], GROUP):
            address = np.int64(histograms.ctypes.data) + 8 * N_BINS * first
            _scan((address, np.int64(scanned.ctypes.data), ridge, least))
            for lane in range(GROUP):
                out[program, first + lane] = scanned[lane]


@folded
def _in_order(word: np.int32) -> np.int32:
    """A float's bits as an integer that sorts as the float does, and back."""
    return np.int32(word ^ np.int32(word >> 31) & 0x7FFFFFFF)


@folded
def _extremes(words: np.ndarray) -> tuple[np.float32, np.float32]:
    """Compared as integers, because a loop over floats would not be vectorised."""
    low = high = _in_order(words[0])
    for i in range(len(words)):
        low, high = min(low, _in_order(words[i])), max(high, _in_order(words[i]))
    return np.int32(_in_order(low)).view(np.float32), np.int32(_in_order(high)).view(np.float32)
