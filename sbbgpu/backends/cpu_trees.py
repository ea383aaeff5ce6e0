"""Growing trees on the CPU: bins, histograms, and the best thresholds."""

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
    GROWN,
    N_BINS,
    NARROWEST,
    WIDEST,
    Limits,
)
from sbbgpu.jit import entry, folded, helper, jit, pick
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
def _new_histograms(count: int, width: int) -> np.ndarray:
    memory = np.empty(count * width * N_BINS + 8, np.int64)
    first = -np.int64(memory.ctypes.data) % 64 // 8
    return memory[first : first + count * width * N_BINS].reshape(count, width * N_BINS)


@folded
def _pack(slope: np.float32, curvature: np.float32) -> np.int64:
    return (np.int64(slope) << 32) + np.int64(curvature)


@helper
def _clear(histograms: np.ndarray) -> None:
    for i in range(len(histograms)):
        histograms[i] = 0


@folded
def _add_point(histograms: np.ndarray, bins: np.ndarray, value: np.int64) -> None:
    for group in range(np.uint64(len(bins) // GROUP)):
        own, first = histograms[np.uint64(group) * _CELLS :], np.uint64(group * GROUP)
        for lane in range(GROUP):
            own[np.uint64(np.int64(bins[first + np.uint64(lane)]) * GROUP + lane)] += value


@helper
def _fill(histograms: np.ndarray, bins: np.ndarray, points: np.ndarray, values: np.ndarray) -> None:
    _clear(histograms)
    address, width = np.int64(bins.ctypes.data), bins.shape[1]
    for i in range(len(points)):
        coming = address + width * np.int64(points[np.uint64(min(i + _AHEAD, len(points) - 1))])
        prefetch_line((coming,))
        prefetch_line((coming + width - 1,))
        _add_point(histograms, bins[points[i]], values[i])


@helper
def _find_cut(histograms: np.ndarray, limits: Limits, scanned: np.ndarray, cut: np.void) -> None:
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


@helper
def _partition(column: np.ndarray, last: int, points: np.ndarray, values: np.ndarray,
               spare_points: np.ndarray, spare_values: np.ndarray) -> int:  # fmt: skip
    """Move the points in bins up to `last` to the front, keeping their order, and count them."""
    n_left = n_right = np.uint64(0)
    for i in range(len(points)):
        point, value = points[i], values[i]
        points[n_left], spare_points[n_right] = point, point
        values[n_left], spare_values[n_right] = value, value
        goes_right = np.uint64(column[point] > last)
        n_left, n_right = n_left + np.uint64(1) - goes_right, n_right + goes_right
    for i in range(n_right):
        points[n_left + np.uint64(i)] = spare_points[i]
    for i in range(n_right):
        values[n_left + np.uint64(i)] = spare_values[i]
    return int(np.int64(n_left))


@folded
def best_leaf(gains: np.ndarray, least_gain: float) -> int:
    """The first of the leaves that gain most, or -1 if none gains enough. No gain is negative."""
    words, best = gains.view(np.int32), 0
    for leaf in range(len(words)):  # as integers, so that the loop is vectorised
        best = max(best, (np.int64(words[leaf]) << 32) + (0xFFFFFFFF - leaf))
    leaf = 0xFFFFFFFF - (best & 0xFFFFFFFF)
    return leaf if gains[leaf] > least_gain else -1


@jit
def list_sample(slopes: np.ndarray, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points whose curvature is not 0, and what each adds to a bin."""
    points, count = np.empty(len(slopes) + 1, np.uint32), 0
    for point in range(len(slopes)):
        points[np.uint64(count)] = point
        count += curvatures[point] != 0
    values = np.empty(count, np.int64)
    for i in range(count):
        values[i] = _pack(slopes[points[i]], curvatures[points[i]])
    return points[:count], values


@jit
def grow_tree(
    bins: Bins, slopes: np.ndarray, curvatures: np.ndarray, limits: Limits, out: np.ndarray
) -> int:
    """Split the best leaf again and again. Write `GROWN` records to `out`, and count them."""
    points, values = list_sample(slopes, curvatures)
    count, gains = len(points), np.empty(limits.max_splits + 1, np.float32)
    spare_points, spare_values = np.empty(count, np.uint32), np.empty(count, np.int64)
    n_leaves, scanned = limits.max_splits + 1, np.empty(2 * GROUP, np.float32)
    store, cuts = _new_histograms(n_leaves, bins.by_point.shape[1]), np.empty(n_leaves, GROWN)
    # Per leaf: where its points lie, and its histograms.
    leaves = np.empty((3, n_leaves), np.int64)
    starts, stops, places = leaves[0], leaves[1], leaves[2]
    starts[0], stops[0], places[0] = 0, count, 0
    _fill(store[0], bins.by_point, points, values)
    _find_cut(store[0], limits, scanned, cuts[0])
    gains[0] = cuts[0]["gain"]
    for new in range(1, n_leaves):
        leaf = best_leaf(gains[:new], limits.least_gain)
        if leaf < 0:
            return new - 1
        cuts[leaf]["leaf"] = leaf
        out[new - 1] = cuts[leaf]
        if new == limits.max_splits:
            break
        start, stop, cut = starts[leaf], stops[leaf], cuts[leaf]
        column, own = bins.by_column[cut["column"]], slice(start, stop)
        middle = start + _partition(
            column, cut["bin"], points[own], values[own], spare_points, spare_values
        )
        stops[leaf], starts[new], stops[new] = middle, middle, stop
        # The larger side's histograms are its parent's, less the smaller side's.
        small = pick(middle - start < stop - middle, leaf, new)
        places[leaf + new - small], places[small] = places[leaf], new
        smaller, larger = store[new], store[places[leaf + new - small]]
        _fill(smaller, bins.by_point, points[starts[small] : stops[small]], values[starts[small] :])
        for i in range(len(larger)):
            larger[i] -= smaller[i]
        for side in (leaf, new):
            _find_cut(store[places[side]], limits, scanned, cuts[side])
            gains[side] = cuts[side]["gain"]
    return limits.max_splits


@jit
def divide_nodes(
    bins: Bins, points: np.ndarray, values: np.ndarray, earlier: np.ndarray, divisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`Nodes.divide`, and where the new nodes' points start and stop.

    `earlier` says that of the last step's nodes or, at first, of each tree's sample.
    """
    sums = _new_histograms(len(divisions), bins.by_point.shape[1])
    spans = np.empty((2 * len(divisions), 2), np.int64)
    spare_points, spare_values = np.empty_like(points), np.empty_like(values)
    for i in range(len(divisions)):
        parent, column, last, side, tree = divisions[i]
        start, stop = earlier[parent if parent >= 0 else tree]
        middle, own = start, slice(start, stop)
        if parent >= 0:
            middle += _partition(
                bins.by_column[column], last, points[own], values[own], spare_points, spare_values
            )
        left, right = spans[2 * i], spans[2 * i + 1]
        left[0], left[1], right[0], right[1] = start, middle, middle, stop
        start, stop = spans[2 * i + side]
        _fill(sums[i], bins.by_point, points[start:stop], values[start:])
    return sums, spans


@jit
def best_cuts(
    filled: np.ndarray, earlier: np.ndarray, divisions: np.ndarray, limits: Limits
) -> tuple[np.ndarray, np.ndarray]:
    """The histograms and `GROWN` records of the nodes that some divisions of one tree make."""
    sums = _new_histograms(2 * len(filled), filled.shape[1] // N_BINS)
    cuts, scanned = np.zeros(len(sums), GROWN), np.empty(2 * GROUP, np.float32)
    for node in range(len(sums)):
        parent, own, lighter = divisions[node // 2, 0], sums[node], filled[node // 2]
        if node % 2 == divisions[node // 2, 3] or parent < 0:
            for i in range(len(own)):
                own[i] = lighter[i]
        else:
            whole = earlier[parent]
            for i in range(len(own)):
                own[i] = whole[i] - lighter[i]
        _find_cut(own, limits, scanned, cuts[node])
    return sums, cuts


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
    histograms, scanned = _new_histograms(1, out.shape[1])[0], np.empty(2 * GROUP, np.float32)
    values = np.empty(n_points, np.int64)
    firsts, places = np.empty(n_points, np.uint32), np.empty(n_points, np.uint32)
    for i in range(n_points):
        values[i], cell = _pack(columns[0, i], columns[1, i]), np.int64(columns[2, i])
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
        _clear(histograms)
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
