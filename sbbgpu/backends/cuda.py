"""The CUDA back end: it moves data and launches the kernels, through CuPy."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sbbgpu.backends import cuda_source
from sbbgpu.backends.backend import Array, Compute, Fill, is_on_gpu, not_finite
from sbbgpu.backends.cuda_plan import (
    LARGEST_TILE,
    WARP,
    Hardware,
    Tuning,
    lower_within,
    padded_length,
    plan_launch,
)
from sbbgpu.backends.cuda_setup import refuse_fork
from sbbgpu.backends.cuda_trees import CudaTrees
from sbbgpu.backends.measures import MEASURES, Measure, Outcome
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.tape import Tape

_PLACE_THREADS = 256
_HOST_VALUES = 1 << 26  # of a table that is made on the host
_NO_STRAY = np.iinfo(np.uint64).max
_SPARE_STEP = np.zeros(2, np.int64)  # the interpreter reads one step ahead


class Cuda(CudaTrees):
    """The `Backend` for one GPU, made by `open_cuda`. Work goes on CuPy's current stream."""

    def __init__(self, cupy: Any, index: int, tuning: Tuning | None = None) -> None:
        self.cupy, self.index, self.tuning = cupy, index, tuning or Tuning()
        self.name = f"cuda:{index}"
        attributes = cupy.cuda.Device(index).attributes
        self.hardware = Hardware(
            attributes["MultiProcessorCount"], attributes["MaxSharedMemoryPerBlockOptin"]
        )
        self._process = os.getpid()
        self._modules: dict[str, Any] = {}  # by source
        self._kernels: dict[tuple[str, str], Any] = {}
        self._copies: Any = None  # one stream, since CuPy pools memory by stream

    def empty(self, shape: tuple[int, int], dtype: type) -> Array:
        with self.device():
            return self.cupy.empty(shape, dtype)

    def place(self, X: Any) -> Array:
        with self.device():
            if is_on_gpu(X):
                X = self._adopt(X)
                if X.dtype.kind == "c":
                    raise ValueError(f"X must hold real numbers, not {X.dtype}")
            n_points, n_columns = X.shape
            table = self._zero_table(n_columns, n_points)
            start, size = 0, max(1, self.tuning.chunk_values // n_columns)
            while start < n_points:
                try:
                    self._place_chunk(X[start : start + size], table, start)
                    start += size
                except MemoryError:
                    size = min(size, n_points - start) // 2
                    if size == 0:
                        raise
            return table

    def take(self, table: Array, columns: np.ndarray, points: Array) -> Array:
        with self.device():
            taken = self._zero_table(len(columns), len(points))
            rows = self.cupy.asarray(columns[:, None])
            taken[:, : len(points)] = table[rows, self.cupy.asarray(points)]
            return taken

    def fetch(self, array: Array) -> np.ndarray:
        with self.device():
            return array.get()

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
            out = self._adopt(out)
            if out.device.id != self.index:
                raise ValueError(f"out lies on cuda:{out.device.id}, but the data on {self.name}")
            self._store_on_device(tape, table, out, outcome)

    def sums(self, tape: Tape, table: Array, measure: Measure, columns: Array) -> np.ndarray:
        with self.device():
            totals = self.cupy.zeros((tape.n_jobs, measure.width), np.int64)
            self._interpret(tape, table, table.shape[1], MEASURES.index(measure), columns, totals)
            return totals.get()

    def store_blocks(self, compute: Compute, n_columns: int, fill: Fill, out: np.ndarray) -> None:
        from sbbgpu.backends.streamed import Streamed  # which is built on this class

        streamed, step = Streamed(self), max(1, _HOST_VALUES // n_columns)
        for start in range(0, out.shape[1], step):
            points = range(start, min(start + step, out.shape[1]))
            fill(points, table := np.empty((n_columns, len(points)), np.float32))
            compute(streamed, table, out[:, start : points.stop])

    def free_bytes(self) -> int:
        with self.device():
            return int(self.cupy.cuda.runtime.memGetInfo()[0])

    @contextmanager
    def copying(self) -> Iterator[None]:
        """Put this thread's work on a stream that runs beside the others, and then wait for it."""
        with self.device():
            self._copies = self._copies or self.cupy.cuda.Stream(non_blocking=True)
            with self._copies:
                yield
            self._copies.synchronize()

    def device(self) -> Any:
        refuse_fork(self._process)
        return self.cupy.cuda.Device(self.index)  # a new one, as threads cannot share it

    def _adopt(self, array: Any) -> Array:
        return array if isinstance(array, self.cupy.ndarray) else self.cupy.from_dlpack(array)

    def _zero_table(self, n_columns: int, n_points: int) -> Array:
        return self.cupy.zeros((n_columns, padded_length(n_points)), np.float32)

    def kernel(self, name: str, source: str, shared_bytes: int = 0) -> Any:
        if source not in self._modules:
            self._modules[source] = self.cupy.RawModule(code=source, options=cuda_source.OPTIONS)
        if (name, source) not in self._kernels:
            kernel = self._modules[source].get_function(name)
            if shared_bytes:
                kernel.max_dynamic_shared_size_bytes = shared_bytes
            self._kernels[name, source] = kernel
        return self._kernels[name, source]

    def _place_chunk(self, chunk: Any, table: Array, start: int) -> None:
        if isinstance(chunk, np.ndarray):
            with np.errstate(over="ignore"):
                chunk = chunk.astype(np.float32, copy=False)
        chunk = self.cupy.asarray(chunk).astype(np.float32, copy=False)
        n_points, n_columns = chunk.shape
        first_stray = self.cupy.asarray(np.array([_NO_STRAY], np.uint64))
        n_threads = n_points * -(-n_columns // cuda_source.PLACE_COLUMNS)
        blocks = min(-(-n_threads // _PLACE_THREADS), 32 * self.hardware.multiprocessors)
        layout = map(np.int64, (chunk.strides[0] // 4, chunk.strides[1] // 4, n_points, n_columns))
        arguments = (chunk, *layout, table[:, start:], np.int64(table.shape[1]), first_stray)
        self.kernel("place", cuda_source.place_source())((blocks,), (_PLACE_THREADS,), arguments)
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
        (first_step, first_job), (last_step, _) = tape.segments[[0, -1]]
        steps = tape.steps[first_step:last_step].view(np.int64)
        upload = self.cupy.asarray(np.concatenate([steps, _SPARE_STEP, plan.cuts]))
        arguments = (
            upload,
            upload[-len(plan.cuts) :],
            np.int32(plan.groups),
            np.int32(tape.n_slots),
            table,
            np.int64(table.strides[0]),
            np.int64(n_points),
            np.int32(sink),
            columns,
            out,
            np.int64(out.strides[0]),
            np.int32(first_job),
        )
        source = cuda_source.interpret_source(plan.points, self.tuning.warps)
        kernel = self.kernel("interpret", source, self.hardware.shared_bytes)
        kernel((plan.blocks,), (WARP * plan.warps,), arguments, shared_mem=plan.shared_bytes)
