"""The CUDA back end: it moves data and launches the kernels, through CuPy."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from sbbgpu.backends import cuda_source
from sbbgpu.backends.backend import Array, Compute, Fill, is_on_gpu, not_finite
from sbbgpu.backends.cuda_plan import (
    LARGEST_TILE,
    SMALLEST_TILE,
    WARP,
    lower_within,
    pack_parts,
    padded_length,
    plan_launch,
)
from sbbgpu.backends.cuda_source import PLACE_COLUMNS, interpret_source, tables_source
from sbbgpu.backends.cuda_trees import CudaTrees
from sbbgpu.backends.measures import MEASURES, Measure, Outcome
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.tape import Tape

_THREADS = 256  # of a block that makes a table
_NO_STRAY = np.iinfo(np.uint64).max


class Cuda(CudaTrees):
    """The `Backend` for one GPU, made by `open_cuda`."""

    @property
    def near(self) -> Self:
        return self

    def place(self, X: Any) -> Array:
        with self.device():
            if is_on_gpu(X):
                X = self.view(X)
                if X.dtype.kind == "c":
                    raise ValueError(f"X must hold real numbers, not {X.dtype}")
            n_points, n_columns = X.shape
            table = self._zero_table(n_columns, n_points)
            size = max(1, self.tuning.chunk_values // n_columns)
            _in_chunks(lambda a, b: self._place_chunk(X[a:b], table, a), n_points, size, 1)
            return table

    def compute_features(self, X: Any, plan: np.ndarray, rates: np.ndarray, table: Array) -> None:
        """Fill the first points of a table, as `Features` plans it. `X` is float32 or float64."""
        with self.device():
            X, (n_points, _), n_features = self.adopt(X), X.shape, len(plan)
            source = (X, X.itemsize, *(stride // X.itemsize for stride in X.strides))
            rest = (self.upload(plan), self.upload(rates), table, table.strides[0] // 4)
            shape = (_n_blocks(n_points, n_features), _THREADS)
            self.launch(
                "compute_features", tables_source(), *shape, *source, n_points, n_features, *rest
            )

    def take(self, table: Array, columns: np.ndarray, points: Array) -> Array:
        with self.device():
            length = padded_length(len(points))
            taken = self.cupy.empty((len(columns), length), np.float32)
            if isinstance(points, np.ndarray):
                points = self.upload(points.astype(np.int64, copy=False))
            source = (table, table.strides[0] // 4, self.upload(columns.astype(np.int64)))
            shape = (taken.size // SMALLEST_TILE, SMALLEST_TILE)
            self.launch(
                "take", tables_source(), *shape, *source, points, len(points), taken, length
            )
            return taken

    def nonzero(self, row: Array) -> Array:
        with self.device():
            return self.cupy.flatnonzero(row)

    def lower(self, jobs: Jobs) -> Tape:
        return lower_within(jobs, self.tuning, self.hardware.max_slots)

    def store(self, tape: Tape, table: Array, out: Array, outcome: Outcome | None = None) -> None:
        with self.device():
            if isinstance(out, np.ndarray):
                self._store_on_host(tape, table, out, outcome)
                return
            if out.device.id != self.index:
                raise ValueError(f"out lies on cuda:{out.device.id}, but the data on {self.name}")
            self._store_on_device(tape, table, out, outcome)

    def sums(self, tape: Tape, table: Array, measure: Measure, columns: Array) -> np.ndarray:
        with self.device():
            totals = self.cupy.zeros((tape.n_jobs, measure.width), np.int64)
            self._interpret(tape, table, table.shape[1], MEASURES.index(measure), columns, totals)
            return totals.get()

    def store_blocks(self, compute: Compute, n_columns: int, fill: Fill, out: np.ndarray) -> None:
        def work(start: int, stop: int) -> None:
            fill(range(start, stop), table := self._zero_table(n_columns, stop - start))
            compute(self, table, results := self.cupy.empty((len(out), stop - start), out.dtype))
            out[:, start:stop] = results.get()

        with self.device():
            size = max(SMALLEST_TILE, self.tuning.chunk_values // max(n_columns, len(out)))
            _in_chunks(work, out.shape[1], size, SMALLEST_TILE)

    def _zero_table(self, n_columns: int, n_points: int) -> Array:
        return self.cupy.zeros((n_columns, padded_length(n_points)), np.float32)

    def _place_chunk(self, chunk: Any, table: Array, start: int) -> None:
        if isinstance(chunk, np.ndarray):
            with np.errstate(over="ignore"):
                chunk = chunk.astype(np.float32, copy=False)
        values = self.adopt(chunk).astype(np.float32, copy=False)
        first_stray, (_, n_columns) = self.upload(np.array([_NO_STRAY], np.uint64)), values.shape
        source = (values, *(stride // 4 for stride in values.strides), *values.shape)
        arguments = (*source, table[:, start:], table.shape[1], first_stray)
        self.launch("place", tables_source(), _n_blocks(*values.shape), _THREADS, *arguments)
        if (position := int(first_stray.get()[0])) != _NO_STRAY:
            raise not_finite(start + position // n_columns, position % n_columns)

    def _store_on_device(
        self, tape: Tape, table: Array, out: Array, outcome: Outcome | None
    ) -> None:
        sink = cuda_source.STORE_FLOATS if out.dtype == np.float32 else cuda_source.STORE_INTEGERS
        sink, columns = outcome or (sink, table)
        self._interpret(tape, table, out.shape[1], sink, columns, out)

    def _store_on_host(
        self, tape: Tape, table: Array, out: np.ndarray, outcome: Outcome | None
    ) -> None:
        """Fill `out` through a buffer on the device, some segments and some tiles at a time."""
        tallest = int(np.diff(tape.segments[:, 1]).max(initial=1))  # jobs in one segment
        buffer, n_segments, width = self._buffer(out, tallest)
        for first in range(0, len(tape.segments) - 1, n_segments):
            part = tape._replace(segments=tape.segments[first : first + n_segments + 1])
            for start in range(0, out.shape[1], width):
                target = out[part.segments[0, 1] : part.segments[-1, 1], start : start + width]
                chunk = buffer[: target.size].reshape(target.shape)
                rest = outcome and outcome._replace(targets=outcome.targets[:, start:])
                self._store_on_device(part, table[:, start:], chunk, rest)
                if target.flags.c_contiguous:
                    chunk.get(out=target)
                else:
                    target[...] = chunk.get()

    def _buffer(self, out: np.ndarray, tallest: int) -> tuple[Array, int, int]:
        """The largest buffer that is allowed and available, and the segments and points in it."""
        n_jobs, n_points = out.shape
        budget = self.tuning.chunk_values
        while True:
            width = min(n_points, max(1, budget // (tallest * LARGEST_TILE)) * LARGEST_TILE)
            n_segments = max(1, budget // (tallest * width))
            size = min(n_jobs, n_segments * tallest) * width
            try:
                return self.cupy.empty(size, out.dtype), n_segments, width
            except MemoryError:
                if size <= tallest * LARGEST_TILE:
                    raise
                budget = size // 2

    def _interpret(
        self, tape: Tape, table: Array, n_points: int, sink: int, columns: Array, out: Array
    ) -> None:
        """Launch the tape's segments. The first one's first job goes to the first row of `out`."""
        if 0 in out.shape:
            return
        plan = plan_launch(tape, table.shape, n_points, self.hardware, self.tuning)
        words, source = tape.steps.view(np.int64), interpret_source(plan.points, self.tuning.warps)
        self.launch(
            "interpret", source, plan.blocks, WARP * plan.warps,
            self.upload(pack_parts(words, tape.segments, plan.groups * plan.warps)),
            plan.groups, tape.n_slots, table, table.strides[0], n_points, sink, columns,
            out, out.strides[0], int(tape.segments[0, 1]), shared=plan.shared_bytes,
        )  # fmt: skip


def _n_blocks(n_points: int, n_columns: int) -> int:
    return -(-n_points * -(-n_columns // PLACE_COLUMNS) // _THREADS)


def _in_chunks(work: Callable[[int, int], None], n_points: int, size: int, fewest: int) -> None:
    """Call `work(start, stop)` on all the points. Running out of memory halves the chunks."""
    start = 0
    while start < n_points:
        stop = min(start + size, n_points)
        try:
            work(start, stop)
            start = stop
        except MemoryError:
            if stop - start <= fewest:
                raise
            size = max(fewest, (stop - start) // 2)
