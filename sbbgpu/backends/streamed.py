"""A GPU for data that does not fit on it, with copies that overlap the work."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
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


def prefetched(items: Iterator[T], backend: Backend) -> Generator[T, None, None]:
    """Make each item on another thread, and on CUDA another stream, while the last is in use."""

    def fetch() -> T | None:
        with backend.copying() if isinstance(backend, Cuda) else nullcontext():
            return next(items, None)

    with ThreadPoolExecutor(1, "sbbgpu-prefetch") as pool:
        coming = pool.submit(fetch)
        while (item := coming.result()) is not None:
            coming = pool.submit(fetch)
            yield item


class Streamed:
    """The `Backend` whose tables lie on the host, and pass through a GPU in batches of points."""

    def __init__(self, gpu: Cuda) -> None:
        self.gpu, self.name, self.lower = gpu, gpu.name, gpu.lower
        host = Cpu()
        self.place, self.take = host.place, host.take
        self.fetch, self.nonzero = host.fetch, host.nonzero
        # Trees grow on the host, where their bins lie.
        self.new_bins, self.bin, self.grow = host.new_bins, host.bin, host.grow
        self.add_binned, self.threshold_gains = host.add_binned, host.threshold_gains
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

        def upload(start: int, size: int) -> Iterator[tuple[Any, ...]]:
            for first in range(start, n_points, size):
                points = slice(first, min(first + size, n_points))
                yield points, *(self.gpu.place(table[:, points].T) for table in tables)

        done, height = 0, sum(map(len, tables))
        while done < n_points:
            size = max(1, self._batch_values // (height * SMALLEST_TILE)) * SMALLEST_TILE
            try:
                with closing(prefetched(upload(done, size), self.gpu)) as batches:
                    for points, *parts in batches:
                        use(points, *parts)
                        done = points.stop
            except MemoryError:
                if min(size, n_points - done) <= SMALLEST_TILE:
                    raise
                self._batch_values = min(size, n_points - done) * height // 2
