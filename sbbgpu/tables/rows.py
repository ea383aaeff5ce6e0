"""`Rows`: a table that is read a part at a time, wherever it lies."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from sbbgpu.backends.arrays import library_of
from sbbgpu.backends.backend import is_on_gpu

T = TypeVar("T")
Convert = Callable[[Any, np.ndarray], np.ndarray]  # from some rows and their positions to features

BATCH_VALUES = 1 << 22
_GAP_VALUES = 1 << 13  # reading this many values costs less than another request


class Rows:
    """A part is an array, a sparse matrix, or a pandas frame or series."""

    shape: tuple[int, ...]
    row_values: float  # how many values a row holds, on average
    is_sparse = False
    digest: str | None = None  # a hash of all the values, if they were checked as they were written

    def read(self, start: int, stop: int) -> Any:
        """Consecutive rows."""
        raise NotImplementedError

    def take(self, rows: np.ndarray) -> Any:
        """At least one row, by ascending position."""
        return gather(self.read, rows, self.row_values)

    def batches(self) -> Iterator[Any]:
        """All the rows, in parts of a few megabytes."""
        step = batch_rows(self.row_values)
        for start in range(0, len(self), step):
            yield self.read(start, min(start + step, len(self)))

    def map(self, function: Callable[[Any], T]) -> list[T]:
        """`function` of each part, in order."""
        starts = range(0, len(self), batch_rows(self.row_values))
        return [at_row(function, *pair) for pair in zip(self.batches(), starts, strict=True)]

    def matrix(self, head: np.ndarray, rows: np.ndarray, convert: Convert) -> Any:
        """`head`, and below it the converted `rows`, which are read only when they are needed."""
        return LazyMatrix(head, rows, lambda some: convert(self.take(some), some), self.row_values)

    def __len__(self) -> int:
        return self.shape[0]


class Sliced(Rows):
    """An array, a frame, a CSR matrix, or anything else that gives slices of its rows."""

    def __init__(self, values: Any) -> None:
        self.values, self.shape = values, values.shape
        self.is_sparse = sparse.issparse(values)
        self.row_values = values.size / max(1, len(self))  # a sparse matrix's size counts nonzeros

    def read(self, start: int, stop: int) -> Any:
        is_whole = stop - start == len(self) and self._is_loaded
        return self.values if is_whole else pick(self.values, slice(start, stop))

    def take(self, rows: np.ndarray) -> Any:
        if not self._is_loaded:
            return super().take(rows)
        first, last = int(rows[0]), int(rows[-1])
        return self.read(first, last + 1) if last - first < len(rows) else pick(self.values, rows)

    @property
    def _is_loaded(self) -> bool:
        is_on_host = isinstance(self.values, np.ndarray | pd.DataFrame | pd.Series)
        return self.is_sparse or is_on_host or is_on_gpu(self.values)


class LazyMatrix:
    """A matrix that is computed a block at a time, for a back end that places it from top down."""

    def __init__(
        self,
        head: np.ndarray,
        rows: np.ndarray,
        compute: Callable[[np.ndarray], np.ndarray],
        row_values: float,
    ) -> None:
        self.shape = (len(head) + len(rows), head.shape[1])
        self._head, self._rows, self._compute = head, rows, compute
        self._step = batch_rows(max(row_values, head.shape[1]))
        self._start, self._block = 0, head

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        parts = []
        while start < stop:
            if not 0 <= start - self._start < len(self._block):
                self._move_to(start)
            parts.append(self._block[start - self._start : stop - self._start])
            start += len(parts[-1])
        if stop == self.shape[0]:
            self._move_to(-1)  # frees the last block
        return join(parts or [self._head[:0]])

    def _move_to(self, start: int) -> None:
        if (first := start - len(self._head)) < 0:
            self._start, self._block = 0, self._head
        else:
            self._start, self._block = start, self._compute(self._rows[first : first + self._step])


def batch_rows(row_values: float) -> int:
    return max(1, int(BATCH_VALUES / max(4, row_values)))


def at_row(function: Callable[[Any], T], part: Any, start: int) -> T:
    """`function(part)`, with errors that say where the part starts."""
    try:
        return function(part)
    except ValueError as error:
        if not start:
            raise
        raise ValueError(f"{error} (counting from row {start:,})") from None


def gather(read: Callable[[int, int], Any], rows: np.ndarray, row_values: float) -> Any:
    """The ascending `rows`, through few and bounded calls of `read(start, stop)`."""
    is_far = np.diff(rows) > 1 + _GAP_VALUES / max(1, row_values)
    cuts = np.flatnonzero(is_far | (np.diff(rows // batch_rows(row_values)) > 0)) + 1
    parts = []
    for near in np.split(rows, cuts):
        part = read(int(near[0]), int(near[-1]) + 1)
        parts.append(part if part.shape[0] == len(near) else pick(part, near - near[0]))
    return join(parts)


def pick(part: Any, rows: np.ndarray | slice) -> Any:
    return getattr(part, "iloc", part)[rows]


def join(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, "csr")
    if isinstance(parts[0], pd.DataFrame | pd.Series):
        return pd.concat(parts)
    return library_of(parts[0]).concatenate(parts)
