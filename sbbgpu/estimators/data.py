"""`Data`: the rows of one fit. Of large data, only a sample and a working set are in memory."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import column_or_1d

from sbbgpu.backends.devices import Work
from sbbgpu.backends.evaluator import relative_weights
from sbbgpu.backends.placement import Placement
from sbbgpu.boosting.working_sets import WorkingSet, WorkingSets
from sbbgpu.estimators.inputs import as_rows, as_targets, as_weights, check_present, to_numbers
from sbbgpu.models.checkpoint import RULES, fingerprint
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.copies import find_originals
from sbbgpu.tables.division import Division, default_working_rows
from sbbgpu.tables.features import Features
from sbbgpu.tables.rows import Sliced
from sbbgpu.tables.store import Store

Encode = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_FEWEST_WORKING_ROWS = 1000


class Sample(NamedTuple):
    """All the rows or, of large data, a weighted sample."""

    X: Any  # from `Columns.to_numbers`
    targets: np.ndarray
    weights: np.ndarray
    positions: np.ndarray

    def weighty(self) -> "Sample":
        """Check the weights, and drop the rows of weight 0."""
        kept = relative_weights(self.weights) > 0
        return self if kept.all() else Sample(*(part[kept] for part in self))


def check_working_rows(size: object) -> None:
    if not (size is None or (isinstance(size, Integral) and int(size) >= _FEWEST_WORKING_ROWS)):
        raise ValueError(
            f"working_rows must be an integer from {_FEWEST_WORKING_ROWS:,}, not {size!r}"
        )


class Data:
    def __init__(
        self,
        X: Any,
        y: Any,
        weights: Any,
        size: int | None,
        has_classes: bool,
        placement: Placement,
        rules: int = RULES,
    ) -> None:
        check_working_rows(size)
        y = X.target if y is None and isinstance(X, Store) else y
        if y is None:
            raise ValueError("training requires y to be passed, but the target y is None")
        name = None if hasattr(y, "chunks") else getattr(y, "name", None)  # not a path or a hash
        self.target_name = None if name is None else str(name)
        self.X = as_rows(X, placement.client)
        self.placement = placement._replace(work=Work.of_fit(len(self.X), self.X.row_values))
        if isinstance(self.X, Sliced):
            self.placement, values = self.placement.settled(self.X.values)
            self.X = Sliced(values)
        self.y, self.weights = as_targets(y, len(self.X)), as_weights(weights, len(self.X))
        self.size = int(size or default_working_rows(self.X, rules))
        is_large = len(self.X) > self.size
        self.division = Division(self.X, self.y, self.size, has_classes) if is_large else None

    def read_sample(self) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        """The sample's rows, targets and weights as they were given, and their positions."""
        if self.division:
            positions = self.division.sample()
            y = self._targets(positions)
            weights = self.weights[positions] * self.division.sample_factors(y)
            return self.X.take(positions), y, weights, positions
        positions = np.arange(len(self.X))
        check_present(y := self._targets(positions))
        return self.X.read(0, len(self.X)), y, self.weights.copy(), positions

    def check(self, columns: Columns, is_hashed: bool) -> list[Any]:
        """Find any fault of the rows outside the sample now, and hash them if asked."""
        if not self.division:
            return []
        hashes = self.X.digest or self.X.map(partial(_check, columns, is_hashed))
        if not is_hashed:
            return []
        return [hashes, self.y.map(lambda y: fingerprint([np.asarray(y)])), self.weights]

    def working_sets(
        self, sample: Sample, columns: Columns, features: Features, rates: Any, encode: Encode
    ) -> WorkingSets:
        """The learner's rows. `rates` replaces the sample's first features, or is None."""
        compute = partial(_compute, features, rates, sample.positions)
        division = self.division
        if not division:
            head, rows = np.zeros((0, len(features)), np.float32), np.arange(len(sample.targets))
            X = Sliced(sample.X).matrix(head, rows, partial(_compute, features, rates, rows))
            originals = find_originals(sample.X, sample.targets)
            return WorkingSets.of(WorkingSet(X, sample.targets, sample.weights, None, originals))

        def weigh(rows: np.ndarray, factors: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            if not len(rows):
                return np.zeros(0, bool), sample.targets[:0], sample.weights[:0]
            targets, weights = encode(self._targets(rows), self.weights[rows] * factors)
            kept = weights > 0
            return kept, targets[kept], weights[kept]

        kept, *core = weigh(division.core, division.core_factors)
        positions, is_held = division.core[kept], division.is_held[kept]
        head = compute(sample.X[sample.positions.searchsorted(positions)], positions)
        convert = partial(_convert, columns, compute)

        def load(index: int) -> WorkingSet:
            rows = division.stripe(index)
            kept, *own = weigh(rows, 1.0)
            targets, weights = map(np.concatenate, zip(core, own, strict=True))
            held_out = np.pad(is_held, (0, len(targets) - len(is_held)))
            return WorkingSet(self.X.matrix(head, rows[kept], convert), targets, weights, held_out)

        return WorkingSets(division.n_sets, self.size, len(features), load)

    def _targets(self, rows: np.ndarray) -> np.ndarray:
        return column_or_1d(self.y.take(rows))


def _check(columns: Columns, is_hashed: bool, part: Any) -> str:
    numbers = to_numbers(columns, part)
    return fingerprint([numbers]) if is_hashed else ""


def _convert(columns: Columns, compute: Any, part: Any, rows: np.ndarray) -> np.ndarray:
    return compute(to_numbers(columns, part), rows)


def _compute(
    features: Features, rates: Any, rated_rows: np.ndarray, X: Any, rows: np.ndarray
) -> np.ndarray:
    """The features of some rows. Those that the rates were made from get their own, unleaked."""
    matrix = features.compute(X)
    if rates is not None and rates.size:
        places = rated_rows.searchsorted(rows).clip(max=len(rated_rows) - 1)
        is_rated = rated_rows[places] == rows
        matrix[is_rated, : rates.shape[1]] = rates[places[is_rated]]
    return matrix
