"""A GPU for data that does not fit on it, with copies that overlap the work."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from sbbgpu.backends.backend import Array, Backend
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.cuda import Cuda
from sbbgpu.backends.cuda_plan import SMALLEST_TILE
from sbbgpu.backends.measures import Measure
from sbbgpu.programs.tape import Tape
from sbbgpu.programs.trees import Trees

T = TypeVar("T")


def prefetched(
    makers: Iterable[Callable[[], T]], backend: Backend, n_ahead: int = 1
) -> Generator[T, None, None]:
    """Make items on other threads, and on CUDA another stream, while an earlier one is in use."""
    gpu, makers = backend if isinstance(backend, Cuda) else None, iter(makers)

    def make(maker: Callable[[], T]) -> T:
        with gpu.copying() if gpu else nullcontext():
            return maker()

    if gpu:
        gpu.wait()  # for whatever the makers read
    pool = ThreadPoolExecutor(n_ahead, "sbbgpu-prefetch")
    coming = deque(pool.submit(make, maker) for maker in islice(makers, n_ahead))
    try:
        while coming:
            item = coming.popleft().result()
            coming.extend(pool.submit(make, maker) for maker in islice(makers, 1))
            try:
                yield item
            finally:
                if gpu:  # CuPy gives the item's memory to the next copy, whatever still reads it
                    gpu.wait()
    finally:
        pool.shutdown(cancel_futures=True)


class Streamed:
    """The `Backend` whose tables lie on the host, and pass through a GPU in batches of points."""

    def __init__(self, gpu: Cuda, n_threads: int = 1) -> None:
        self.gpu, self.name, self.lower = gpu, gpu.name, gpu.lower
        self.near = host = Cpu(n_threads)
        self.place, self.take = host.place, host.take
        self.fetch, self.nonzero = host.fetch, host.nonzero
        # Trees grow on the host, where their bins lie.
        self.new_bins, self.bin, self.grow = host.new_bins, host.bin, host.grow
        self.add_binned, self.nodes = host.add_binned, host.nodes
        self._batch_values = gpu.tuning.chunk_values

    def empty(self, shape: tuple[int, int], dtype: type) -> Array:
        return np.zeros(shape, dtype)

    def store(self, tape: Tape, table: np.ndarray, out: np.ndarray) -> None:
        def use(points: slice, part: Array) -> None:
            results = np.empty(out[:, points].shape, out.dtype)
            self.gpu.store(tape, part, results)
            out[:, points] = results  # all or nothing, since `out` may lie in `table`

        self._stream(use, out.shape[1], table)

    def sums(
        self, tape: Tape, table: np.ndarray, measure: Measure, columns: np.ndarray
    ) -> np.ndarray:
        totals = []

        def use(points: slice, part: Array, part_columns: Array) -> None:
            totals.append(self.gpu.sums(tape, part, measure, part_columns))

        self._stream(use, table.shape[1], table, columns)
        return sum(totals[1:], totals[0])

    def add_trees(
        self, parts: Sequence[tuple[Trees, Tape]], table: np.ndarray, scores: np.ndarray
    ) -> None:
        def use(points: slice, part: Array, own: Array) -> None:
            self.gpu.add_trees(parts, part, own)
            scores[:, points] = self.gpu.fetch(own)[:, : points.stop - points.start]

        self._stream(use, scores.shape[1], table, scores)

    def _stream(self, use: Callable[..., None], n_points: int, *tables: np.ndarray) -> None:
        """Call `use(points, *parts)` on each batch. Running out of memory halves the batches."""

        def upload(first: int, size: int) -> tuple[Any, ...]:
            points = slice(first, min(first + size, n_points))
            return points, *(self.gpu.place(table[:, points].T) for table in tables)

        done, height = 0, sum(map(len, tables))
        while done < n_points:
            size = max(1, self._batch_values // (height * SMALLEST_TILE)) * SMALLEST_TILE
            try:
                uploads = (partial(upload, first, size) for first in range(done, n_points, size))
                with closing(prefetched(uploads, self.gpu)) as batches:
                    for points, *parts in batches:
                        use(points, *parts)
                        done = points.stop
            except MemoryError:
                if min(size, n_points - done) <= SMALLEST_TILE:
                    raise
                self._batch_values = min(size, n_points - done) * height // 2
