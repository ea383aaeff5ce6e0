"""`Window`: a stream's latest rows, and columns and features that keep up with them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from sbbgpu.backends.feature_kinds import IS_CATEGORY, RATED, SQUASHED
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import Features
from sbbgpu.tables.rows import join

_MAX_CATEGORIES = 10_000  # later ones stay unseen
_FADING = 32  # a row's weight halves in the first 32nd of the window
_FAINTEST = 500  # and falls by at most this factor


class Window(NamedTuple):
    X: Any  # from `Columns.to_numbers`
    y: np.ndarray
    weights: np.ndarray
    ages: np.ndarray  # the rows that have come since each one's batch

    def then(self, batch: Window, size: int) -> Window:
        """With `batch` added, and as many old rows as `size` leaves room for."""
        n_new = len(batch.y)
        old = self._replace(ages=self.ages + n_new).last(size - n_new)
        if sparse.issparse(old.X) != sparse.issparse(batch.X):
            old = old._replace(X=sparse.csr_array(old.X))
        return Window(*(join([a, b]) for a, b in zip(old, batch, strict=True)))

    def last(self, count: int) -> Window:
        return Window(*(part[max(0, len(self.y) - max(0, count)) :] for part in self))

    def aged(self, n_spared: int, count: int) -> Window:
        """With all but the last `n_spared` rows older by `count`."""
        is_old = np.arange(len(self.y)) < len(self.y) - n_spared
        return self._replace(ages=self.ages + count * is_old)

    def faded(self, size: int) -> np.ndarray:
        """The weights, falling as 1 / age: new rows lead, and old ones still fill the gaps."""
        return self.weights / np.minimum(1 + self.ages * (_FADING / size), _FAINTEST)


def with_new_categories(columns: Columns, part: Any, window: Window | None) -> Columns:
    """New categories go last, so that codes keep their meaning."""
    if not isinstance(part, pd.DataFrame) or part.shape[1] != len(columns.names):
        return columns
    categories = dict(columns.categories)
    for i, found in Columns.of(part).categories.items():
        is_blank = window and isinstance(window.X, np.ndarray) and np.isnan(window.X[:, i]).all()
        if i in categories or is_blank:
            known = categories.get(i, [])
            new = sorted(set(found).difference(known))
            categories[i] = known + new[: max(0, _MAX_CATEGORIES - len(known))]
    return replace(columns, categories=categories)


def with_new_features(kept: Features, fresh: Features) -> Features:
    """`kept`, then those of `fresh` that say something else. Rates would leak, and are left out."""

    def meanings(features: Features) -> list[tuple[int, int, float]]:
        return [
            (column, max(kind, SQUASHED), center * (kind == IS_CATEGORY))
            for column, kind, center, _, _ in features.specs.tolist()
        ]

    known = set(meanings(kept))
    added = fresh.specs[[m not in known and m[1] != RATED for m in meanings(fresh)]]
    rounded = [
        np.intersect1d(features.rounded, specs["column"][specs["kind"] <= SQUASHED])
        for features, specs in ((kept, kept.specs), (fresh, added))
    ]
    return Features(np.concatenate([kept.specs, added]), kept.rates, np.concatenate(rounded))
