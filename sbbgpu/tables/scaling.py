"""Choosing the features for a training set."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from sbbgpu.backends.threads import run_all
from sbbgpu.tables.categories import text_features
from sbbgpu.tables.columns import UNSEEN, Columns
from sbbgpu.tables.features import (
    FEATURE,
    IS_MISSING,
    SCALED,
    SQUASHED,
    Features,
    dense_columns,
)

MAX_DENSE_VALUES = 10**8  # of a sparse matrix, only the best columns that fit this are used
MAX_OFFSET = 4096  # spreads from 0, within which float32 is fine enough for a column
_HEAVY_TAILS = 8.0  # the kurtosis above which a column is squashed
_BLOCK_VALUES = 1 << 18
_MOST_THREADS = 4  # each holds several copies of a column


def plain_features(X: Any, columns: Columns, chosen: np.ndarray) -> Features:
    """Some columns unscaled. A category is its code, and a missing number the column's median."""
    specs = np.zeros(len(chosen), FEATURE)
    specs["column"], specs["kind"], specs["spread"] = chosen, SCALED, 1.0

    def fill(part: slice, values: np.ndarray) -> None:
        specs["fill"][part] = _medians(values)[0]

    _in_blocks(fill, X, chosen, 1)
    specs["fill"][np.isin(specs["column"], list(columns.categories))] = UNSEEN
    return Features(specs, np.zeros(0, np.float32))


def scaled_features(
    X: Any, columns: Columns, targets: np.ndarray, n_classes: int, n_threads: int = 1
) -> tuple[Features, np.ndarray]:
    """Features of about unit size. `n_classes` is 0 for regression.

    The first ones are rates. Their (rows, rates) training values, without leaks, come second.
    """
    n_threads = min(n_threads, _MOST_THREADS)
    usable = np.setdiff1d(usable_columns(X, targets, n_classes), list(columns.categories))
    specs, varies, has_gaps, is_narrow = _measure(X, usable, n_threads)
    numeric = specs[varies]
    # Float32 is fine enough for all but the likes of time stamps.
    is_rounded = is_narrow[varies] | (abs(numeric["center"]) < MAX_OFFSET * numeric["spread"])
    is_rounded &= numeric["spread"] > 1e-30
    for name in ("center", "fill"):
        numeric[name][is_rounded] = numeric[name][is_rounded].astype(np.float32)

    text = text_features(X, columns, targets, n_classes, n_threads)
    with_gaps = sorted([*usable[has_gaps], *text.with_gaps])
    gaps = np.array([(column, IS_MISSING, 0, 1, 0) for column in with_gaps], FEATURE)
    chosen = np.concatenate([text.rated, numeric, gaps, text.indicators])
    if not len(chosen):  # nothing varies, but programs need something to read
        chosen = np.array([(0, IS_MISSING, 0, 1, 0)], FEATURE)
    return Features(chosen, text.rates, numeric["column"][is_rounded]), text.unleaked


def filled_columns(X: Any, columns: np.ndarray) -> np.ndarray:
    """Those of the `columns` that have a value somewhere, or else the first."""
    if sparse.issparse(X):
        return columns
    filled = columns[~np.isnan(np.fmax.reduce(X, 0))[columns]]
    return filled if len(filled) else columns[:1]


def usable_columns(X: Any, targets: np.ndarray, n_classes: int) -> np.ndarray:
    """All columns, except that a huge sparse matrix keeps those most related to the targets."""
    n_rows, n_columns = X.shape
    limit = max(256, MAX_DENSE_VALUES // n_rows)
    if not sparse.issparse(X) or n_columns <= limit:
        return np.arange(n_columns)
    X = X.astype(np.float64)
    X.data = np.nan_to_num(X.data)
    sums = X.T @ np.ones(n_rows)
    variation = X.multiply(X).T @ np.ones(n_rows) - sums * sums / n_rows
    strength = np.zeros(n_columns)
    for signal in (targets == c for c in range(n_classes)) if n_classes else [targets]:
        strength += np.square(X.T @ (signal - signal.mean())) / (signal.var() or 1.0)
    return np.sort(np.argsort(-strength / np.maximum(variation, 1e-300), kind="stable")[:limit])


def _in_blocks(
    work: Callable[[slice, np.ndarray], None], X: Any, columns: np.ndarray, n_threads: int
) -> None:
    """Call `work` on each slice of `columns` and their sorted values, in which NaN goes last."""
    X, step = X.tocsc() if sparse.issparse(X) else X, max(1, _BLOCK_VALUES // X.shape[0])
    parts = [slice(start, start + step) for start in range(0, len(columns), step)]
    run_all(lambda part: work(part, np.sort(dense_columns(X, columns[part]))), parts, n_threads)


def _medians(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of sorted rows: each one's median, and how many of its values are present."""
    n_present = np.full(len(values), values.shape[1])
    has_gaps = np.isnan(values[:, -1])
    n_present[has_gaps] -= np.count_nonzero(np.isnan(values[has_gaps]), axis=1)
    return np.nan_to_num(values[np.arange(len(values)), n_present // 2]), n_present


def _measure(X: Any, columns: np.ndarray, n_threads: int) -> tuple[np.ndarray, ...]:
    """A numeric feature per column, and whether it varies, has some gaps, and fits float32."""
    specs = np.zeros(len(columns), FEATURE)
    specs["column"] = columns
    varies, has_gaps, is_narrow = np.zeros((3, len(columns)), bool)

    def measure(part: slice, values: np.ndarray) -> None:
        median, n_present = _medians(values)
        is_narrow[part] = np.count_nonzero(values.astype(np.float32) == values, axis=1) == n_present
        values -= median[:, None]
        values[np.isnan(values)] = 0
        mean = values.mean(axis=1)
        squares = np.square(values - mean[:, None])
        variance = squares.mean(axis=1)
        squash = np.square(squares).mean(axis=1) > _HEAVY_TAILS * variance * variance
        squash[squash] = np.count_nonzero(np.diff(values[squash]), axis=1) > 2
        spread, sizes = np.sqrt(variance), np.sort(abs(values[squash]))
        spread[squash] = sizes[np.arange(len(sizes)), -1 - np.count_nonzero(sizes, axis=1) // 2]
        specs["kind"][part] = np.where(squash, SQUASHED, SCALED)
        specs["center"][part] = median + mean * ~squash
        specs["spread"][part], specs["fill"][part] = spread, median
        varies[part], has_gaps[part] = variance > 0, n_present % values.shape[1] > 0

    _in_blocks(measure, X, columns, n_threads)
    specs["spread"][~varies] = 1.0
    return specs, varies, has_gaps, is_narrow
