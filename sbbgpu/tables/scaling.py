"""Choosing the features for a training set, on the host or on a GPU, with the same bits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from sbbgpu.backends.arrays import library_of, to_host
from sbbgpu.backends.backend import Array, is_on_gpu
from sbbgpu.backends.feature_kinds import IS_MISSING, SCALED, SQUASHED
from sbbgpu.backends.threads import run_all
from sbbgpu.tables.categories import text_features
from sbbgpu.tables.columns import UNSEEN, Columns
from sbbgpu.tables.features import FEATURE, Features, dense_columns

MAX_DENSE_VALUES = 10**8  # of a sparse matrix, only the best columns that fit this are used
MAX_OFFSET = 4096  # spreads from 0, within which float32 is fine enough for a column
_HEAVY_TAILS = 8.0  # the kurtosis above which a column is squashed
_BLOCK_VALUES, _GPU_BLOCK_VALUES = 1 << 18, 1 << 24
_MOST_THREADS = 4  # each holds several copies of a column


def plain_features(X: Any, columns: Columns, chosen: np.ndarray) -> Features:
    """Some columns unscaled. A category is its code, and a missing number the column's median."""
    specs = np.zeros(len(chosen), FEATURE)
    specs["column"], specs["kind"], specs["spread"] = chosen, SCALED, 1.0

    def fill(part: slice, values: np.ndarray) -> None:
        specs["fill"][part] = to_host(_medians(values)[0])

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
    work: Callable[[slice, Array], None], X: Any, columns: np.ndarray, n_threads: int
) -> None:
    """Call `work` on each slice of `columns` and their sorted values, in which NaN goes last."""
    size, n_threads = (_GPU_BLOCK_VALUES, 1) if is_on_gpu(X) else (_BLOCK_VALUES, n_threads)
    X, step, xp = X.tocsc() if sparse.issparse(X) else X, max(1, size // X.shape[0]), library_of(X)
    parts = [slice(start, start + step) for start in range(0, len(columns), step)]
    run_all(lambda part: work(part, xp.sort(dense_columns(X, columns[part]))), parts, n_threads)


def _medians(values: Array) -> tuple[Array, Array]:
    """Of sorted rows: each one's median, and how many of its values are present."""
    xp = library_of(values)
    n_present = xp.count_nonzero(values == values, axis=1)
    medians = values[xp.arange(len(values)), n_present // 2]
    return xp.where(n_present > 0, medians + 0.0, 0.0), n_present


def _means(values: Array) -> Array:
    """Of each row. Halves are added in a fixed order, so that every device rounds alike."""
    count = values.shape[1]
    while half := (length := values.shape[1]) // 2:
        folded = values[:, :half] + values[:, half : 2 * half]
        if length % 2:
            folded[:, 0] += values[:, -1]
        values = folded
    return values[:, 0] / count


def _measure(X: Any, columns: np.ndarray, n_threads: int) -> tuple[np.ndarray, ...]:
    """A numeric feature per column, and whether it varies, has some gaps, and fits float32."""
    specs, xp = np.zeros(len(columns), FEATURE), library_of(X)
    specs["column"] = columns
    varies, has_gaps, is_narrow = np.zeros((3, len(columns)), bool)

    def measure(part: slice, values: Array) -> None:
        median, n_present = _medians(values)
        n_narrow = xp.count_nonzero(values.astype(np.float32) == values, axis=1)
        values -= median[:, None]
        values[values != values] = 0
        mean = _means(values)
        squares = xp.square(values - mean[:, None])
        variance = _means(squares)
        squash = _means(xp.square(squares)) > _HEAVY_TAILS * variance * variance
        spread = xp.sqrt(variance)
        if squash.any():  # few columns are, so this pass is seldom needed
            squash &= xp.count_nonzero(values[:, 1:] != values[:, :-1], axis=1) > 2
        if squash.any():
            sizes = xp.sort(abs(values[squash]))
            middles = values.shape[1] - 1 - xp.count_nonzero(sizes, axis=1) // 2
            spread[squash] = sizes[xp.arange(len(sizes)), middles]
        specs["kind"][part] = np.where(to_host(squash), SQUASHED, SCALED)
        specs["center"][part] = to_host(median + mean * ~squash)
        specs["spread"][part], specs["fill"][part] = to_host(spread), to_host(median)
        varies[part], is_narrow[part] = to_host(variance > 0), to_host(n_narrow == n_present)
        has_gaps[part] = to_host(n_present) % values.shape[1] > 0

    _in_blocks(measure, X, columns, n_threads)
    specs["spread"][~varies] = 1.0
    return specs, varies, has_gaps, is_narrow
