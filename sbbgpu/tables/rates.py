"""Rating a text column's categories by their mean target, without leaking a row's own."""

import math
from typing import NamedTuple

import numpy as np

_N_FOLDS = 5


class Rating(NamedTuple):
    """How much the categories differ in one signal: the target, or being of one class."""

    significance: float  # standard deviations above what chance gives
    prior_rows: float  # a category is drawn to the overall mean as if by this many rows
    spread: float  # of the categories' true means


def assess(codes: np.ndarray, signal: np.ndarray) -> Rating:
    """A one-way analysis of variance. `signal` has mean 0."""
    counts, sums = np.bincount(codes), np.bincount(codes, signal)
    n_rows, n_groups = len(codes), int(np.count_nonzero(counts))
    total, between = np.square(signal).sum(), (sums * sums / np.maximum(counts, 1)).sum()
    if not (2 < n_groups < n_rows and total > 0):
        return Rating(0.0, 1.0, 1.0)
    within = max(total - between, 1e-9 * total) / (n_rows - n_groups)
    excess = between - within * (n_groups - 1)
    variance = max(excess / n_rows, 1e-9 * within)
    chance = within * math.sqrt(2 * (n_groups - 1) * (n_rows - 1) / (n_rows - n_groups))
    return Rating(excess / chance, within / variance, math.sqrt(variance))


def rate(
    codes: np.ndarray, signal: np.ndarray, n_categories: int, rating: Rating
) -> tuple[np.ndarray, np.ndarray]:
    """Each category's rate, and each row's rate as found without its own fold."""
    order = np.argsort(codes, kind="stable")
    folds = np.empty(len(codes), np.intp)
    folds[order] = np.arange(len(codes)) % _N_FOLDS  # spreads each category over the folds
    cells, shape = codes * _N_FOLDS + folds, (n_categories, _N_FOLDS)
    counts, sums = (np.bincount(cells, w, math.prod(shape)).reshape(shape) for w in (None, signal))
    count, total = counts.sum(axis=1) + rating.prior_rows, sums.sum(axis=1)
    without = (total[:, None] - sums) / (count[:, None] - counts)
    return total / count / rating.spread, without[codes, folds] / rating.spread
