"""`Rows`: a table that is read a part at a time, wherever it lies."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

BATCH_VALUES = 1 << 22
_GAP_VALUES = 1 << 13  # reading this many values costs less than another request


class Rows:
    """A part is an array, a CSR matrix, or a pandas frame or series."""

    shape: tuple[int, ...]
    row_values: float  # how many values a row holds, on average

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

    def __len__(self) -> int:
        return self.shape[0]


def batch_rows(row_values: float) -> int:
    return max(1, int(BATCH_VALUES / max(4, row_values)))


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
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pd.concat(parts)
