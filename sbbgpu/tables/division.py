"""Dividing large data into working sets, by a rule that knows nothing of where the data lies.

The core is in every set: the held-out rows, and some rows of each class, so that rare classes are
never absent. The other rows are dealt into stripes, in short runs that are quick to read.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sbbgpu.tables.rows import Rows
from sbbgpu.variation.random import generator, uniforms

_MOST_ROWS, _MOST_VALUES = 1 << 20, 10**8
_SPARSE_WIDTH = 1000  # a sparse working set keeps at least this many columns
_SAMPLE_VALUES = 1 << 24
_N_RUNS = 2048  # in one stripe
_MOST_CLASSES = 10_000  # beyond any classifier's limit, and counting stops
RARE = 5  # a class with fewer rows needs all of them for training


def default_working_rows(rows: Rows, rules: int) -> int:
    """`rules` is as in a checkpoint: runs begun under the first two had smaller sets."""
    size = min(_MOST_ROWS if rules > 2 else _MOST_ROWS // 2, _MOST_VALUES // _width(rows))
    # Of wide data only a few times that large, whole sets would take more memory than the data.
    is_halved = size < _MOST_ROWS and size < len(rows) <= 4 * size
    return max(1024, size // 2 if is_halved else size)


def _width(rows: Rows) -> int:
    return max(1, min(rows.shape[1], _SPARSE_WIDTH) if rows.is_sparse else rows.shape[1])


class Division:
    """Sets of about `size` rows or fewer. A row's factor is its weight, beside a stripe's row."""

    def __init__(self, X: Rows, y: Rows, size: int, has_classes: bool) -> None:
        self.n_rows, self.n_sets = len(y), -(-5 * len(y) // (4 * size))
        self._run = max(1, size // _N_RUNS)
        self._thinning = -(-size * _width(X) // _SAMPLE_VALUES)
        self._counts = _count_classes(y, has_classes)
        counts, n_held = self._counts.to_numpy(), min(50_000, size // 10)
        typical = n_held / len(y)
        p_held = np.minimum(0.1, np.maximum(typical, n_held / (4 * len(counts)) / counts))
        p_held[counts < RARE] = 0
        p_core = p_held + has_classes * max(16, size / (32 * len(counts))) / counts

        rng, parts = generator(0), []
        for start, labels in _batches(y):
            chances = uniforms(rng, len(labels))
            near = np.flatnonzero(chances < p_core.max())
            classes = self._classes(labels[near])
            is_core = chances[near] < p_core[classes]
            near, classes = near[is_core], classes[is_core]
            parts.append((start + near, chances[near] < p_held[classes], classes))
        self.core, self.is_held, classes = map(np.concatenate, zip(*parts, strict=True))
        self.core_factors = np.full(len(classes), 1 / self.n_sets)
        self.core_factors[self.is_held] = typical / p_held[classes[self.is_held]]
        n_groups = -(-len(y) // (self._run * self.n_sets))
        self._shifts = (uniforms(rng, n_groups) * self.n_sets).astype(np.int64)

    def stripe(self, index: int) -> np.ndarray:
        """One run from each group of `n_sets` runs, less the core."""
        groups = np.arange(len(self._shifts))
        runs = groups * self.n_sets + (self._shifts + index) % self.n_sets
        rows = (runs[:, None] * self._run + np.arange(self._run)).ravel()
        places = rows.searchsorted(self.core).clip(max=len(rows) - 1)
        is_kept = rows < self.n_rows
        is_kept[places[rows[places] == self.core]] = False
        return rows[is_kept]

    def sample(self) -> np.ndarray:
        """The rows from which to choose the features: the core, and what fits of one stripe."""
        return np.sort(np.concatenate([self.core, self.stripe(0)[:: self._thinning]]))

    def sample_factors(self, labels: np.ndarray) -> np.ndarray:
        """Weights that give each class of the sample its share of all the rows."""
        classes = self._classes(labels)
        return self._counts.to_numpy()[classes] / np.bincount(classes)[classes]

    def _classes(self, labels: np.ndarray) -> np.ndarray:
        if len(self._counts) == 1:
            return np.zeros(len(labels), np.intp)
        return self._counts.index.get_indexer(labels)


def _batches(y: Rows) -> Iterator[tuple[int, np.ndarray]]:
    start = 0
    for batch in y.batches():
        yield start, np.asarray(batch)
        start += len(batch)


def _count_classes(y: Rows, has_classes: bool) -> pd.Series:
    """Check the targets, and count the rows of each class, or else all as one."""
    counts: dict[object, int] = {}
    for start, labels in _batches(y):
        if (faulty := pd.isna(labels) | (labels.dtype.kind == "f" and np.isinf(labels))).any():
            raise ValueError(f"y is missing (NaN) or infinite in row {start + faulty.argmax()}")
        if has_classes and len(counts) <= _MOST_CLASSES:
            for label, count in pd.Series(labels).value_counts().iloc[: _MOST_CLASSES + 1].items():
                counts[label] = counts.get(label, 0) + count
    return pd.Series(counts if 0 < len(counts) <= _MOST_CLASSES else [len(y)])
