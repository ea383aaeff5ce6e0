"""`Partitions`: the rows of a Dask array or frame, worked on where they lie."""

from collections.abc import Callable, Iterator
from typing import Any

import dask
import dask.array as da
import numpy as np
from scipy import sparse

from sbbgpu.tables.rows import Convert, Rows, T, at_row, join, pick


class Partitions(Rows):
    """With a `client`, its workers compute the features. Otherwise they are made here."""

    def __init__(self, X: Any, client: Any) -> None:
        self._client = client
        if X.ndim != 2:
            raise ValueError(f"X must have rows and columns, but has {X.ndim} dimension(s)")
        if isinstance(X, da.Array):
            X = X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X
            parts, lengths = X.rechunk({1: -1}).to_delayed().ravel(), X.chunks[0]
            self.is_sparse = sparse.issparse(da.utils.meta_from_array(X))
        else:
            parts = X.to_delayed()
            lengths = self._compute([dask.delayed(len)(part) for part in parts])
        self._parts = [part for part, length in zip(parts, lengths, strict=True) if length]
        self._ends = np.cumsum([0, *filter(None, lengths)])
        self.shape = (int(self._ends[-1]), int(X.shape[1]))
        self.row_values = self.shape[1]
        if not self._parts:
            raise ValueError(f"X is empty: it has shape {self.shape}")

    def read(self, start: int, stop: int) -> Any:
        return self.take(np.arange(start, stop))

    def take(self, rows: np.ndarray) -> Any:
        return join(self._compute([part for part, _ in self._pick(rows)]))

    def map(self, function: Callable[[Any], T]) -> list[T]:
        shared, starts = _shared(function), self._ends[:-1].tolist()
        pairs = zip(self._parts, starts, strict=True)
        return self._compute([dask.delayed(at_row)(shared, *pair) for pair in pairs])

    def matrix(self, head: np.ndarray, rows: np.ndarray, convert: Convert) -> Any:
        if self._client is None:
            return super().matrix(head, rows, convert)
        shared = _shared(convert)
        blocks = [
            da.from_delayed(shared(part, some), (len(some), head.shape[1]), np.float32)
            for part, some in self._pick(rows)
        ]
        placed = self._client.scatter(head, hash=False)
        return da.concatenate(
            [da.from_delayed(dask.delayed(placed), head.shape, head.dtype), *blocks]
        )

    def _pick(self, rows: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
        """Each partition's share of the rows, not yet computed, with their positions."""
        shares = np.split(rows, rows.searchsorted(self._ends[1:-1]))
        for part, start, some in zip(self._parts, self._ends, shares, strict=False):
            if len(some):
                yield dask.delayed(pick)(part, some - start), some

    def _compute(self, tasks: list[Any]) -> list[Any]:
        return list(dask.compute(*tasks, scheduler=self._client))


def _shared(function: Callable[..., Any]) -> Any:
    """One copy of a function and what it holds, for many tasks."""
    return dask.delayed([function], traverse=False)[0]
