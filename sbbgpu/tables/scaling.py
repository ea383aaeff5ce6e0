"""Choosing the features for a training set."""

from typing import Any

import numpy as np
from scipy import sparse

from sbbgpu.tables.columns import UNSEEN, Columns
from sbbgpu.tables.features import (
    BLOCK_VALUES,
    FEATURE,
    IS_CATEGORY,
    IS_MISSING,
    RATED,
    SCALED,
    SQUASHED,
    Features,
    dense_columns,
)
from sbbgpu.tables.rates import assess, rate

MAX_DENSE_VALUES = 10**8  # of a sparse matrix, only the best columns that fit this are used
MAX_OFFSET = 4096  # spreads from 0, within which float32 is fine enough for a column
_HEAVY_TAILS = 8.0  # the kurtosis above which a column is squashed
_INDICATORS = 128  # for all text columns together; twice that with over two classes
_MAX_RATES = 256
_SIGNIFICANT = 4.0  # standard deviations


def plain_features(X: Any, columns: Columns, chosen: np.ndarray) -> Features:
    """Some columns unscaled. A category is its code, and a missing number the column's median."""
    specs = _measure(X, chosen)[0]
    specs["kind"], specs["center"], specs["spread"] = SCALED, 0.0, 1.0
    specs["fill"][np.isin(specs["column"], list(columns.categories))] = UNSEEN
    return Features(specs, np.zeros(0, np.float32))


def scaled_features(
    X: Any, columns: Columns, targets: np.ndarray, n_classes: int
) -> tuple[Features, np.ndarray]:
    """Features of about unit size. `n_classes` is 0 for regression.

    The first ones are rates. Their (rows, rates) training values, without leaks, come second.
    """
    specs, varies, has_gaps, is_narrow = _measure(X, usable_columns(X, targets, n_classes))
    is_numeric = varies & ~np.isin(specs["column"], list(columns.categories))
    numeric = specs[is_numeric]
    # Float32 is fine enough for all but the likes of time stamps.
    is_rounded = is_narrow[is_numeric] | (abs(numeric["center"]) < MAX_OFFSET * numeric["spread"])
    is_rounded &= numeric["spread"] > 1e-30
    for name in ("center", "fill"):
        numeric[name][is_rounded] = numeric[name][is_rounded].astype(np.float32)
    gaps = specs[has_gaps]
    gaps["kind"] = IS_MISSING

    def coded(column: int, label: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows that have a category, their codes, and the signal there."""
        present = ~np.isnan(X[:, column])
        signal = (targets == label if n_classes else targets)[present]
        return present, X[present, column].astype(np.intp), signal - signal.mean()

    indicators, ratings = [], []
    quota = max(4, _INDICATORS * (1 + (n_classes > 2)) // max(1, len(columns.categories)))
    for column in columns.categories:
        if np.isnan(X[:, column]).all():
            continue
        counts = np.bincount(coded(column, 0)[1])
        frequent = np.argsort(-counts, kind="stable")[: 1 if len(counts) == 2 else quota]
        indicators += [(column, IS_CATEGORY, code, 1, 0) for code in frequent if counts[code] > 1]
        labels = [0] if n_classes <= 2 else range(n_classes if len(counts) > quota else 0)
        ratings += [(assess(*coded(column, label)[1:]), column, label) for label in labels]

    rated, tables, unleaked = [], [np.zeros(0)], []
    for rating, column, label in sorted(ratings, reverse=True)[:_MAX_RATES]:
        if rating.significance > _SIGNIFICANT:
            present, codes, signal = coded(column, label)
            table, values = rate(codes, signal, len(columns.categories[column]), rating)
            rated.append((column, RATED, sum(map(len, tables)), len(table), label))
            tables.append(table)
            unleaked.append((present, values.astype(np.float32)))

    chosen = np.concatenate(
        [np.array(rated, FEATURE), numeric, gaps, np.array(indicators, FEATURE)]
    )
    rates = np.concatenate(tables, dtype=np.float32)
    features = Features(chosen if len(chosen) else specs[:1], rates, numeric["column"][is_rounded])
    matrix = np.zeros((X.shape[0], len(rated)), np.float32)
    for index, (present, values) in enumerate(unleaked):
        matrix[present, index] = values
    return features, matrix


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


def _measure(X: Any, columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """A numeric feature per column, and whether it varies, has some gaps, and fits float32."""
    specs = np.zeros(len(columns), FEATURE)
    specs["column"] = columns
    varies, has_gaps, is_narrow = np.zeros((3, len(columns)), bool)
    X, step = X.tocsc() if sparse.issparse(X) else X, max(1, BLOCK_VALUES // X.shape[0])
    for start in range(0, len(columns), step):
        part = slice(start, start + step)
        values = np.sort(dense_columns(X, columns[part]))  # NaN goes last
        rows, n_present = np.arange(len(values)), np.count_nonzero(values == values, axis=1)
        is_narrow[part] = np.count_nonzero(values.astype(np.float32) == values, axis=1) == n_present
        median = np.nan_to_num(values[rows, n_present // 2])
        values = np.nan_to_num(values - median[:, None])
        mean = values.mean(axis=1)
        squares = np.square(values - mean[:, None])
        variance = squares.mean(axis=1)
        n_steps = np.count_nonzero(np.diff(values), axis=1)
        squash = (np.square(squares).mean(axis=1) > _HEAVY_TAILS * variance * variance) & (
            n_steps > 2
        )
        n_off_median = np.count_nonzero(values, axis=1)
        typical = np.sort(abs(values))[rows, -1 - n_off_median // 2]
        specs["kind"][part] = np.where(squash, SQUASHED, SCALED)
        specs["center"][part] = median + mean * ~squash
        specs["spread"][part] = np.where(squash, typical, np.sqrt(variance))
        specs["fill"][part] = median
        varies[part], has_gaps[part] = variance > 0, n_present % values.shape[1] > 0
    specs["spread"][~varies] = 1.0
    return specs, varies, has_gaps, is_narrow
