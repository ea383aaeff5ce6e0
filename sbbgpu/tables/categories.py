"""The features of text columns: indicators of frequent categories, and rates of the target."""

import math
from typing import Any, NamedTuple

import numpy as np

from sbbgpu.backends.feature_kinds import IS_CATEGORY, RATED
from sbbgpu.backends.threads import run_all
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import FEATURE

_INDICATORS = 128  # for all text columns together; twice that with over two classes
_MAX_RATES = 256
_SIGNIFICANT = 4.0  # standard deviations
_N_FOLDS = 5
_FREQUENT = 200  # rows, among which one's own label is too faint to matter


class TextFeatures(NamedTuple):
    rated: np.ndarray  # this and `indicators` are of dtype FEATURE
    indicators: np.ndarray
    rates: np.ndarray
    unleaked: np.ndarray  # (rows, rated features), each found without the row's own target
    with_gaps: list[int]  # columns


class Rating(NamedTuple):
    """How much the categories differ in one signal: the target, or being of one class."""

    significance: float  # standard deviations above what chance gives
    prior_rows: float  # a category is drawn to the overall mean as if by this many rows
    spread: float  # of the categories' true means


def text_features(
    X: Any, columns: Columns, targets: np.ndarray, n_classes: int, n_threads: int
) -> TextFeatures:
    """`n_classes` is 0 for regression."""
    quota = max(4, _INDICATORS * (1 + (n_classes > 2)) // max(1, len(columns.categories)))
    indicators: list[tuple] = []
    ratings: list[tuple[Rating, int, int]] = []
    with_gaps: list[int] = []

    def read(column: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have a category, and their codes."""
        present = ~np.isnan(values := X[:, column])
        return present, values[present].astype(np.intp)

    def signal(present: np.ndarray, label: int) -> np.ndarray:
        values = (targets == label if n_classes else targets)[present]
        return values - values.mean()

    def survey(column: int) -> None:
        present, codes = read(column)
        if not len(codes):
            return
        counts = np.bincount(codes)
        frequent = np.argsort(-counts, kind="stable")[: 1 if len(counts) == 2 else quota]
        indicators.extend([(column, IS_CATEGORY, c, 1, 0) for c in frequent if counts[c] > 1])
        labels = [0] if n_classes <= 2 else range(n_classes if len(counts) > quota else 0)
        ratings.extend([(_assess(codes, signal(present, c)), column, c) for c in labels])
        if not present.all():
            with_gaps.append(column)

    run_all(survey, columns.categories, n_threads)
    indicators.sort(key=lambda spec: spec[0])
    best = [
        r for r in sorted(ratings, reverse=True)[:_MAX_RATES] if r[0].significance > _SIGNIFICANT
    ]
    sizes = [len(columns.categories[column]) for _, column, _ in best]
    starts = np.cumsum([0, *sizes])
    rates, unleaked = (
        np.zeros(starts[-1], np.float32),
        np.zeros((len(best), X.shape[0]), np.float32),
    )

    def rate(i: int) -> None:
        rating, column, label = best[i]
        present, codes = read(column)
        rates[starts[i] : starts[i + 1]], unleaked[i, present] = _rate(
            codes, signal(present, label), sizes[i], rating
        )

    run_all(rate, range(len(best)), n_threads)
    rated = [(column, RATED, starts[i], sizes[i], c) for i, (_, column, c) in enumerate(best)]
    return TextFeatures(
        np.array(rated, FEATURE), np.array(indicators, FEATURE), rates, unleaked.T, with_gaps
    )


def _assess(codes: np.ndarray, signal: np.ndarray) -> Rating:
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


def _rate(
    codes: np.ndarray, signal: np.ndarray, n_categories: int, rating: Rating
) -> tuple[np.ndarray, np.ndarray]:
    """Each category's rate, and each row's rate as found without its own fold.

    A frequent category has one rate for all its rows, or trees would tell its folds apart.
    """
    order = np.argsort(codes.astype(np.min_scalar_type(n_categories)), kind="stable")  # by radix
    folds = np.empty(len(codes), np.intp)
    folds[order] = np.arange(len(codes)) % _N_FOLDS  # spreads each category over the folds
    cells, shape = codes * _N_FOLDS + folds, (n_categories, _N_FOLDS)
    counts, sums = (np.bincount(cells, w, math.prod(shape)).reshape(shape) for w in (None, signal))
    count, total = counts.sum(axis=1) + rating.prior_rows, sums.sum(axis=1)
    without = (total[:, None] - sums) / (count[:, None] - counts)
    without = np.where(counts.sum(axis=1)[:, None] < _FREQUENT, without, (total / count)[:, None])
    return total / count / rating.spread, without[codes, folds] / rating.spread
