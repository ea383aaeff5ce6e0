"""Growing trees on the CPU: best leaf first on one or more threads, or a depth at a time."""

from typing import NamedTuple

import numpy as np

from sbbgpu.backends.cpu_board import JOB, call_helpers, holding_helpers, new_board, serve
from sbbgpu.backends.cpu_trees import Bins, add_points, clear, find_cut, new_histograms, pack
from sbbgpu.backends.histograms import GROUP, GROWN, N_BINS, Limits
from sbbgpu.jit import entry, folded, helper, inline, jit

_TASK_POINTS = 512  # of a leaf, which repay a thread and the adding up of its histograms


class _Sample(NamedTuple):
    """A tree's points, in shards. Each shard keeps its own list, in which a leaf is one span."""

    bins: Bins
    slopes: np.ndarray
    curvatures: np.ndarray
    points: np.ndarray  # these two have a second row as scratch
    values: np.ndarray
    spans: np.ndarray  # (shards, leaves, 2)
    histograms: np.ndarray  # a row per leaf, and then one for each task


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
        best = max(best, int(np.int64(words[leaf]) << 32) + (0xFFFFFFFF - leaf))
    leaf = 0xFFFFFFFF - (best & 0xFFFFFFFF)
    return leaf if gains[leaf] > least_gain else -1


@folded
def lighter_side(cut: np.void) -> int:
    """1 if the right side has less curvature, which nearly always means fewer points."""
    return int(cut["right"] & 0xFFFFFFFF < cut["left"] & 0xFFFFFFFF)


@entry
def _list_points(
    slopes: np.ndarray, curvatures: np.ndarray, start: int, stop: int, points: np.ndarray,
    values: np.ndarray,
) -> int:  # fmt: skip
    """List those whose curvature is not 0, with what each adds to a bin, and count them."""
    count = 0
    for point in range(start, stop):
        points[np.uint64(count)] = point
        count += curvatures[np.uint64(point)] != 0
    for i in range(count):
        values[i] = pack(slopes[points[i]], curvatures[points[i]])
    return count


@helper
def _split(board: np.ndarray, task: int, sample: _Sample) -> None:
    """Split a leaf in some shards, and sum one side's histograms. Leaf 0 is made by listing."""
    leaf, new, column, last, counted, n_tasks = board[JOB : JOB + 6]
    bins, points, values, spans = sample.bins, sample.points, sample.values, sample.spans
    histograms = sample.histograms[spans.shape[1] + task if task else new]
    clear(histograms)
    for shard in range(task, len(spans), n_tasks):
        own, length = spans[shard], len(sample.slopes)
        if new:
            start, stop = own[leaf]
            middle = start + _partition(
                bins.by_column[column], last, points[0][start:stop], values[0][start:stop],
                points[1][start:], values[1][start:],
            )  # fmt: skip
            own[leaf, 1], own[new, 0], own[new, 1] = middle, middle, stop
        else:
            start, stop = shard * length // len(spans), (shard + 1) * length // len(spans)
            own[0, 0], lists = start, (points[0][start:], values[0][start:])
            own[0, 1] = start + _list_points(sample.slopes, sample.curvatures, start, stop, *lists)
        start, stop = own[counted]
        add_points(histograms, bins.by_point, points[0][start:stop], values[0][start:])


@inline
def _run_task(board: np.ndarray, thread: int, n_free: int, sample: _Sample) -> None:
    _split(board, board[JOB + 5] - n_free, sample)


@entry
def _serve(board: np.ndarray, thread: int, posted: int, sample: _Sample) -> None:
    serve(board, thread, posted, _run_task, sample)


@jit
def _grow(board: np.ndarray, sample: _Sample, limits: Limits, out: np.ndarray) -> int:
    n_shards, n_leaves, _ = sample.spans.shape
    store, job, scanned = sample.histograms, board[JOB:], np.empty(2 * GROUP, np.float32)
    cuts, gains = np.empty(n_leaves, GROWN), np.empty(n_leaves, np.float32)
    places = np.empty(n_leaves, np.int64)  # of each leaf's histograms
    leaf, lighter, size = 0, 0, len(sample.slopes)
    for new in range(n_leaves):
        if new:
            leaf = best_leaf(gains[:new], limits.least_gain)
            if leaf < 0:
                return new - 1
            cut, size = cuts[leaf], 0
            cut["leaf"] = leaf
            out[new - 1] = cut
            if new == limits.max_splits:
                break
            job[2], job[3], lighter = cut["column"], cut["bin"], new if lighter_side(cut) else leaf
            for spans in sample.spans:
                size += spans[leaf, 1] - spans[leaf, 0]
        n_tasks = max(1, min(n_shards, size // _TASK_POINTS))
        job[0], job[1], job[4], job[5] = leaf, new, lighter, n_tasks
        _serve(board, np.int64(0), n_tasks << 32 | n_tasks, sample)
        filled = store[new]
        for part in store[n_leaves + 1 : n_leaves + n_tasks]:
            for i in range(len(filled)):
                filled[i] += part[i]
        # The heavier side's histograms are its parent's, less the lighter side's.
        places[leaf + new - lighter], places[lighter] = places[leaf], new
        heavier = store[places[leaf + new - lighter]]
        for i in range(len(heavier) if new else 0):
            heavier[i] -= filled[i]
        for side in (leaf, new):
            find_cut(store[places[side]], limits, scanned, cuts[side])
            gains[side] = cuts[side]["gain"]
    return limits.max_splits


def grow_tree(
    bins: Bins, slopes: np.ndarray, curvatures: np.ndarray, limits: Limits, n_threads: int
) -> np.ndarray:
    """Split the best leaf again and again, and return the `GROWN` records."""
    n_leaves, board, out = limits.max_splits + 1, new_board(), np.empty(limits.max_splits, GROWN)
    points, values = np.empty((2, len(slopes)), np.uint32), np.empty((2, len(slopes)), np.int64)
    spans = np.empty((n_threads, n_leaves, 2), np.int64)
    histograms = new_histograms(n_leaves + n_threads, len(bins.by_column))
    sample = _Sample(bins, slopes, curvatures, points, values, spans, histograms)
    with holding_helpers(board):
        call_helpers(board, n_threads, _serve, 0, sample)
        return out[: _grow(board, sample, limits, out)]


@jit
def _divide_nodes(
    bins: Bins, points: np.ndarray, values: np.ndarray, earlier: np.ndarray, divisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`Nodes.divide`, and where the new nodes' points start and stop.

    `earlier` says that of the last step's nodes or, at first, of each tree's sample.
    """
    sums = new_histograms(len(divisions), bins.by_point.shape[1])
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
        clear(sums[i])
        add_points(sums[i], bins.by_point, points[start:stop], values[start:])
    return sums, spans


@jit
def best_cuts(
    filled: np.ndarray, earlier: np.ndarray, divisions: np.ndarray, limits: Limits
) -> tuple[np.ndarray, np.ndarray]:
    """The histograms and `GROWN` records of the nodes that some divisions of one tree make."""
    sums = new_histograms(2 * len(filled), filled.shape[1] // N_BINS)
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
        find_cut(own, limits, scanned, cuts[node])
    return sums, cuts


class CpuNodes:
    """`Nodes` on the host, whose histograms a cluster adds up."""

    def __init__(self, bins: Bins, derivatives: np.ndarray) -> None:
        length, n_trees = derivatives.shape[1], len(derivatives) // 2
        points, values = (np.empty(n_trees * length, dtype) for dtype in (np.uint32, np.int64))
        self._sample, self._spans, end = (bins, points, values), np.empty((n_trees, 2), np.int64), 0
        for span, pair in zip(self._spans, derivatives.reshape(n_trees, 2, -1), strict=True):
            span[:] = end, (end := end + _list_points(*pair, 0, length, points[end:], values[end:]))

    def divide(self, divisions: np.ndarray) -> np.ndarray:
        sums, self._spans = _divide_nodes(*self._sample, self._spans, divisions)
        return sums
