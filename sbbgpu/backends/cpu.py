"""The CPU back end: its tables, and its calls of the interpreter."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from sbbgpu.backends.arrays import off_gpu
from sbbgpu.backends.backend import Compute, Fill, not_finite
from sbbgpu.backends.cpu_board import MOST_THREADS
from sbbgpu.backends.cpu_growth import CpuNodes, grow_tree
from sbbgpu.backends.cpu_interpreter import TARGET, TILE
from sbbgpu.backends.cpu_leaves import SWEEP, add_by_bids, add_by_bins
from sbbgpu.backends.cpu_loops import CACHE_LINE, CONVERT, COPY
from sbbgpu.backends.cpu_sharing import Output, run_shared, threads_for
from sbbgpu.backends.cpu_trees import Bins, cell_gains, sort_into_bins
from sbbgpu.backends.cpu_vectors import LANES
from sbbgpu.backends.histograms import GROWN, Limits
from sbbgpu.backends.measures import MEASURES, Measure, Outcome
from sbbgpu.backends.threads import run_all
from sbbgpu.jit import inline, jit
from sbbgpu.programs.llvm import clean_scalar
from sbbgpu.programs.lowering import Jobs, lower
from sbbgpu.programs.tape import Tape
from sbbgpu.programs.trees import Trees

_COPY_VALUES, _COPY_COLUMNS = 1 << 16, 240  # transposed at once; 256 would crowd the cache sets
_THREAD_NANOSECONDS = 200_000  # of work, which repay waking a thread
_SHARD_POINTS = 16_384  # that repay a thread in growing one tree
_BLOCK_VALUES = 1 << 16  # of a table that is used while it is still in the cache


@jit
def _clean_block(table: np.ndarray, first: int, last: int, start: int, stop: int) -> bool:
    """Clean some columns at some points in place, and say whether all were finite."""
    strays = 0
    for column in range(first, last):
        values = table[column, start:stop]
        for point in range(len(values)):
            strays |= not abs(values[point]) < np.float32(np.inf)
            values[point] = clean_scalar(values[point])
    return strays == 0


def _copy_points(X: np.ndarray, table: np.ndarray, start: int) -> None:
    """Fill a table from point `start` on, in blocks that are transposed in the cache."""
    stop = start + len(X)
    for first in range(0, len(table), _COPY_COLUMNS):
        last = min(first + _COPY_COLUMNS, len(table))
        table[first:last, start:stop] = X[:, first:last].astype(np.float32).T
        if not _clean_block(table, first, last, start, stop):
            point, column = np.argwhere(~np.isfinite(X.astype(np.float32)))[0]
            raise not_finite(start + point, column)


@jit
def _gather(table: np.ndarray, columns: np.ndarray, points: np.ndarray, taken: np.ndarray) -> None:
    for row in range(len(columns)):
        values = table[columns[row]]
        for i in range(len(points)):
            taken[row, i] = values[np.uint64(points[i])]


@inline
def _row_length(n_points: int) -> int:
    """Long rows get an odd number of vectors, to spread cache use."""
    n_vectors = (n_points + LANES - 1) // LANES
    return (n_vectors | (n_vectors > 8)) * LANES


@inline
def _aligned(n_rows: int, length: int, dtype: type) -> np.ndarray:
    """An empty array of 4-byte values that starts a cache line, so that no vector spans two."""
    memory: np.ndarray = np.empty(n_rows * length + CACHE_LINE // 4, dtype)
    first = -int(np.int64(memory.ctypes.data)) % CACHE_LINE // 4
    return memory[first : first + n_rows * length].reshape(n_rows, length)


@jit
def zero_table(n_columns: int, n_points: int) -> np.ndarray:
    table = _aligned(n_columns, _row_length(n_points), np.float32)
    table.fill(0)
    return table


class Cpu:
    """The `Backend` for up to `n_threads` cores."""

    name = "cpu"

    def __init__(self, n_threads: int = 1) -> None:
        self.n_threads = n_threads

    @property
    def near(self) -> Self:
        return self

    def empty(self, shape: tuple[int, int], dtype: type) -> np.ndarray:
        return _aligned.py_func(*shape, dtype)  # NumPy asks for huge pages, which Numba does not

    def place(self, X: Any) -> np.ndarray:
        n_points, n_columns = X.shape
        table = self.empty((n_columns, _row_length.py_func(n_points)), np.float32)
        table[:, n_points:] = 0
        step = _COPY_VALUES // min(n_columns, _COPY_COLUMNS) & -LANES
        with np.errstate(over="ignore"):
            for start in range(0, n_points, step):
                _copy_points(off_gpu(X[start : start + step]), table, start)
        return table

    def take(self, table: np.ndarray, columns: np.ndarray, points: np.ndarray) -> np.ndarray:
        taken = zero_table(len(columns), len(points))
        _gather(table, columns, points, taken)
        return taken

    def fetch(self, array: np.ndarray) -> np.ndarray:
        return array

    def nonzero(self, row: np.ndarray) -> np.ndarray:
        return (row != 0).nonzero()[0]

    def lower(self, jobs: Jobs) -> Tape:
        return lower(jobs, TARGET)

    def store(
        self, tape: Tape, table: np.ndarray, out: np.ndarray, outcome: Outcome | None = None
    ) -> None:
        sink, columns = CONVERT if out.dtype == np.int32 else COPY, 0
        if outcome:
            sink, columns = outcome.sink, outcome.targets.ctypes.data
        output, n_points = Output(sink, out.ctypes.data, out.strides[0], columns), out.shape[1]
        run_shared(tape, table, n_points, output, threads_for(tape, n_points, self.n_threads))

    def sums(
        self, tape: Tape, table: np.ndarray, measure: Measure, columns: np.ndarray
    ) -> np.ndarray:
        n_threads = threads_for(tape, table.shape[1], self.n_threads)
        totals = np.zeros((n_threads, tape.n_jobs, measure.width), np.int64)
        sink, (thread_pitch, pitch, _) = MEASURES.index(measure), totals.strides
        output = Output(sink, totals.ctypes.data, pitch, columns.ctypes.data, thread_pitch)
        run_shared(tape, table, table.shape[1], output, n_threads)
        return totals[0] if n_threads == 1 else totals.sum(axis=0)

    def new_bins(self, n_columns: int, table: np.ndarray) -> Bins:
        length = (-(-table.shape[1] // SWEEP) | 1) * SWEEP
        shapes = [(n_columns, length // 4), (length, n_columns // 4)]
        bins = Bins(*(self.empty(shape, np.int32).view(np.uint8) for shape in shapes))
        for array in bins:
            array.fill(0)
        return bins

    def bin(self, bids: np.ndarray, edges: np.ndarray, bins: Bins, columns: np.ndarray) -> None:
        edges = np.ascontiguousarray(edges)
        self._share(partial(sort_into_bins, bids, edges, bins, columns), bids, len(bids))

    def grow(
        self, bins: Bins, derivatives: np.ndarray, limits: Sequence[Limits]
    ) -> list[np.ndarray]:
        """Threads take a tree each. If trees are too few to come out even, they share each."""
        n_shards = min(self.n_threads, MOST_THREADS, derivatives.shape[1] // _SHARD_POINTS)
        n_shards = max(1, n_shards if len(limits) < 3 * self.n_threads else 1)
        trees = [np.empty(0, GROWN)] * len(limits)

        def work(i: int) -> None:
            trees[i] = grow_tree(
                bins, derivatives[2 * i], derivatives[2 * i + 1], limits[i], n_shards
            )

        run_all(work, range(len(trees)), self.n_threads // n_shards)
        return trees

    def nodes(self, bins: Bins, derivatives: np.ndarray) -> CpuNodes:
        return CpuNodes(bins, derivatives)

    def add_binned(self, trees: Trees, bins: Bins, scores: np.ndarray) -> None:
        cost = len(trees) / 2 + len(trees.splits) / 70
        self._share(partial(add_by_bins, bins.by_column, trees.arrays, scores), scores, cost)

    def add_trees(
        self, parts: Sequence[tuple[Trees, Tape]], table: np.ndarray, scores: np.ndarray
    ) -> None:
        def work(start: int, stop: int) -> None:
            for trees, tape in parts:
                bidders = (tape.steps, tape.n_slots, tape.n_jobs, table)
                add_by_bids(*bidders, trees.arrays, scores, start, stop)

        self._share(work, scores, sum(len(t) / 2 + len(t.splits) / 40 for t, _ in parts))

    def threshold_gains(
        self, bids: np.ndarray, columns: np.ndarray, n_points: int, n_cells: int, limits: Limits
    ) -> np.ndarray:
        gains = np.empty((len(bids), n_cells), np.float32)
        cell_gains(bids, columns, n_points, limits, gains)
        return gains

    def _share(self, work: Callable[[int, int], None], table: np.ndarray, cost: float) -> None:
        """Call `work(start, stop)` on parts of a table's points, which take `cost` ns each."""
        length = table.shape[1]
        n_parts = int(max(1, min(self.n_threads, length * cost // _THREAD_NANOSECONDS)))
        step = -(-length // (n_parts * TILE)) * TILE
        run_all(lambda at: work(at, min(at + step, length)), range(0, length, step), n_parts)

    def store_blocks(self, compute: Compute, n_columns: int, fill: Fill, out: np.ndarray) -> None:
        n_points = out.shape[1]
        step = max(1, _BLOCK_VALUES // n_columns // TILE) * TILE
        starts = range(0, n_points, step)

        def work(runner: Cpu, start: int) -> None:
            points = range(start, min(start + step, n_points))
            fill(points, table := zero_table(n_columns, len(points)))
            compute(runner, table, results := np.empty((len(out), len(points)), out.dtype))
            out[:, start : points.stop] = results

        if len(starts) < 2 * self.n_threads:  # too few to share out, so the threads share each
            for start in starts:
                work(self, start)
        else:
            run_all(lambda start: work(Cpu(1), start), starts, self.n_threads)
