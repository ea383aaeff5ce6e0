"""The CPU back end: a tile interpreter that dispatches once per step per tile of points."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sbbgpu.backends.backend import Fill, not_finite
from sbbgpu.backends.cpu_loops import (
    CONVERT,
    COPY,
    LANES,
    add_measure,
    fill_constant,
    run_offer,
    run_operator,
    run_outcome,
    store_row,
)
from sbbgpu.backends.measures import BLOCK, MEASURES, Measure, Outcome
from sbbgpu.backends.threads import run_all
from sbbgpu.jit import helper, jit
from sbbgpu.programs.llvm import clean_scalar
from sbbgpu.programs.lowering import Jobs, lower
from sbbgpu.programs.tape import CLOSE, CONSTANT, EMIT, FEATURE, OFFER, OPEN, Tape, Target

TARGET = Target(segment_steps=2048)

_TILE = 1024  # points; a slot is then 4 KiB, so the busy ones stay in L1
_SLOT_VALUES = 1 << 17  # all slots together stay near the size of L2
_THREAD_WORK = 1 << 21  # steps x points that repay waking a thread
_TASK_WORK = 1 << 28  # steps x points between chances to notice Ctrl-C
_COPY_VALUES = 1 << 16
_BLOCK_VALUES = 1 << 16  # of a table that is used while it is still in the cache


@helper
def _locate(
    kind: int, field: int, slots: int, slot_pitch: int, features: int, pitch: int, buffer: int
) -> tuple[int, int]:
    """An operand's address and stride, in bytes."""
    if kind == CONSTANT:
        fill_constant((buffer, field))
        return buffer, 0
    return features + field * pitch if kind == FEATURE else slots + field * slot_pitch, 4


@jit
def interpret(
    steps: np.ndarray,
    n_slots: int,
    table: np.ndarray,
    start: int,
    stop: int,
    sink: int,
    out: int,
    out_pitch: int,
    columns: int,
) -> None:
    """Run whole segments on points `start` (a multiple of `BLOCK`) to `stop`.

    Job `j` goes to the row at address `out + j * out_pitch`: for a negative `sink`, its values or
    outcomes, stored in that manner; otherwise its int64 sums of `MEASURES[sink]`. Outcomes and
    measures read the table at address `columns`. The scratch memory is this call's own.
    """
    tile = min(_TILE, max(BLOCK, _SLOT_VALUES // (n_slots + 2) & -BLOCK))
    tile = min(tile, (stop - start + LANES - 1) & -LANES)
    slot_pitch, pitch = 4 * tile, table.strides[0]
    scratch = np.empty((n_slots + 2) * tile + 3 * LANES, np.float32)
    buffers = (np.int64(scratch.ctypes.data) + 63) & -64
    best = buffers + 8 * LANES
    choice = best + slot_pitch
    slots = choice + slot_pitch
    ahead = limit = best  # the part of the next output row to prefetch while computing
    for first in range(start, stop, tile):
        count = min(tile, stop - first)
        padded = (count + LANES - 1) & -LANES
        features = np.int64(table.ctypes.data) + 4 * first
        for index in range(len(steps)):
            step = steps[index]
            op, kinds = np.int64(step["op"]), np.int64(step["kinds"])
            dest = slots + step["dest"] * slot_pitch
            a, b = np.int64(step["a"]), np.int64(step["b"])
            a, a_stride = _locate(kinds & 15, a, slots, slot_pitch, features, pitch, buffers)
            if op == EMIT:
                row = out + b * out_pitch
                if sink >= 0:
                    add_measure((sink, row, a, a_stride, columns + 4 * first, pitch, padded))
                else:
                    manner = sink
                    if sink < CONVERT:  # no auction is open, so `best` is free
                        run_outcome((sink, best, a, a_stride, columns + 4 * first, padded))
                        a, a_stride, manner = best, 4, COPY
                    store_row((row + 4 * first, a, a_stride, count, manner))
                    ahead = row + out_pitch + 4 * first
                    limit = ahead + 3 * padded
                continue
            spare = buffers + 4 * LANES
            b, b_stride = _locate(kinds >> 4, b, slots, slot_pitch, features, pitch, spare)
            if op < CLOSE:
                run_operator((op, dest, a, a_stride, b, b_stride, step["k"], padded, ahead))
                ahead = min(ahead + padded, limit)
            elif op == OFFER:
                run_offer((a, a_stride, b, b_stride, best, choice, padded))
            elif op == OPEN:
                store_row((best, a, a_stride, padded, COPY))
                store_row((choice, b, b_stride, padded, COPY))
            else:
                store_row((dest, choice, 4, padded, COPY))
    scratch[0] = 0  # keeps the array alive until here; all other uses go by address


@jit
def _clean_table(table: np.ndarray, start: int, stop: int) -> bool:
    """Clean some points in place, and say whether all were finite."""
    strays = 0
    for column in range(len(table)):
        values = table[column, start:stop]
        for point in range(len(values)):
            strays |= not abs(values[point]) < np.float32(np.inf)
            values[point] = clean_scalar(values[point])
    return strays == 0


@jit
def _gather(table: np.ndarray, columns: np.ndarray, points: np.ndarray, taken: np.ndarray) -> None:
    for row in range(len(columns)):
        values = table[columns[row]]
        for i in range(len(points)):
            taken[row, i] = values[np.uint64(points[i])]


@jit
def zero_table(n_columns: int, n_points: int) -> np.ndarray:
    """Numba aligns it to 32 bytes. Long rows get an odd number of vectors, to spread cache use."""
    n_vectors = (n_points + LANES - 1) // LANES
    return np.zeros((n_columns, (n_vectors | (n_vectors > 8)) * LANES), np.float32)


class Cpu:
    """The `Backend` for up to `n_threads` cores."""

    name = "cpu"

    def __init__(self, n_threads: int = 1) -> None:
        self.n_threads = n_threads

    def empty(self, shape: tuple[int, int], dtype: type) -> np.ndarray:
        return np.empty(shape, dtype)

    def place(self, X: Any) -> np.ndarray:
        n_points, n_columns = X.shape
        table = zero_table(n_columns, n_points)
        block = max(LANES, _COPY_VALUES // n_columns)  # transposed while in the cache
        with np.errstate(over="ignore"):
            for start in range(0, n_points, block):
                stop = min(start + block, n_points)
                table[:, start:stop] = X[start:stop].T
                if not _clean_table(table, start, stop):
                    point, column = np.argwhere(~np.isfinite(X[start:stop].astype(np.float32)))[0]
                    raise not_finite(start + point, column)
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
        address, pitch = out.ctypes.data, out.strides[0]

        def work(steps: np.ndarray, start: int, stop: int) -> None:
            interpret(steps, tape.n_slots, table, start, stop, sink, address, pitch, columns)

        self._spread(work, tape, out.shape[1])

    def sums(
        self, tape: Tape, table: np.ndarray, measure: Measure, columns: np.ndarray
    ) -> np.ndarray:
        sink, address = MEASURES.index(measure), columns.ctypes.data
        shape = (tape.n_jobs, measure.width)
        idle = [np.zeros(shape, np.int64)]  # one array of totals per running task

        def work(steps: np.ndarray, start: int, stop: int) -> None:
            try:
                totals = idle.pop()
            except IndexError:
                totals = np.zeros(shape, np.int64)
            out, pitch = totals.ctypes.data, 8 * shape[1]
            interpret(steps, tape.n_slots, table, start, stop, sink, out, pitch, address)
            idle.append(totals)

        self._spread(work, tape, table.shape[1])
        return sum(idle[1:], idle[0])

    def store_blocks(self, tape: Tape, n_columns: int, fill: Fill, out: np.ndarray) -> None:
        n_points = out.shape[1]
        step = max(1, _BLOCK_VALUES // n_columns // _TILE) * _TILE
        starts = range(0, n_points, step)
        has_few = len(starts) < 2 * self.n_threads  # then the threads share each block
        runner = self if has_few else Cpu(1)

        def work(start: int) -> None:
            points = range(start, min(start + step, n_points))
            fill(points, table := zero_table(n_columns, len(points)))
            runner.store(tape, table, out[:, start : points.stop])

        run_all(work, starts, 1 if has_few else self.n_threads)

    def _spread(self, work: Callable[..., None], tape: Tape, n_points: int) -> None:
        """Cut the tape and the points into tasks, and call `work(steps, start, stop)` on each."""
        total = len(tape.steps) * n_points
        n_threads = min(self.n_threads, total // _THREAD_WORK)
        n_tasks = max(total // _TASK_WORK, min(16 * n_threads, total // _THREAD_WORK))
        if n_tasks <= 1:
            work(tape.steps, 0, n_points)
            return
        n_tiles, n_segments = -(-n_points // _TILE), len(tape.segments) - 1
        n_ranges = min(n_tasks, n_tiles)
        n_parts = min(-(-n_tasks // n_ranges), n_segments)
        points = [min(n_points, i * n_tiles // n_ranges * _TILE) for i in range(n_ranges + 1)]
        cuts = [tape.segments[i * n_segments // n_parts, 0] for i in range(n_parts + 1)]
        tasks = [
            (tape.steps[cuts[j] : cuts[j + 1]], points[i], points[i + 1])
            for i in range(n_ranges)
            for j in range(n_parts)
        ]
        run_all(lambda task: work(*task), tasks, n_threads)
