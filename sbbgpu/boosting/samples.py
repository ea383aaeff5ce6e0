"""Samples of the points for deep levels, drawn on the device in proportion to their need."""

import functools
from typing import NamedTuple

import numpy as np

from sbbgpu.backends.backend import Array
from sbbgpu.backends.formulas import PARAMETERS, Formulas
from sbbgpu.backends.histograms import TOTAL_UNITS
from sbbgpu.backends.measures import TERM_LIMIT
from sbbgpu.boosting.losses import MAX_LOSS
from sbbgpu.boosting.residuals import NOISE, TRAIN, LossFormulas, Residuals, is_drawn
from sbbgpu.programs.expressions import Expression, feature
from sbbgpu.variation.random import uniforms

MAX_OUTPUTS = 32  # that are sampled in one pass
_FAINTEST = 1e-12  # need


class Derivatives(NamedTuple):
    """A slope and a curvature per output and point, in whole units, and 0 outside the sample."""

    table: Array
    points: np.ndarray  # per output: the units of a typical sampled point
    nats: np.ndarray  # per output: the units of one nat


def _terms(formulas: LossFormulas, output: int) -> tuple[Expression, Expression, Expression]:
    """The slope in units of its noise, the curvature, and the need: how much can be gained."""
    slope, curvature = formulas.loss.derivatives(output)
    slope = (slope * PARAMETERS[0]).clip(-MAX_LOSS / 2, MAX_LOSS / 2)
    return slope, curvature, curvature.then("distance", slope).then("max", _FAINTEST)


class Sampler:
    """The formulas for one loss on one device."""

    def __init__(self, formulas: LossFormulas) -> None:
        self.formulas = formulas
        self._needs, self._samples = map(functools.cache, (self._lower_needs, self._lower_samples))

    def needs(self, run: Residuals, outputs: range) -> np.ndarray:
        """Each output's total need, in rows of mean weight. Too low a one would overflow a sum."""
        rounding = run.n_training / (TERM_LIMIT * run.row_weight)
        return np.add(run.totals(self._needs(outputs), TRAIN, 1 / run.spread), rounding)

    def draw(
        self, run: Residuals, outputs: range, needs: np.ndarray, sizes: np.ndarray, rng: np.ndarray
    ) -> Derivatives:
        """About so many points or fewer, for each output."""
        table = run.backend.empty((2 * len(outputs), run.table.shape[1]), np.float32)
        shuffles, points = uniforms(rng, 2 * len(outputs)).reshape(2, -1), TOTAL_UNITS / sizes
        own = [sizes / (needs * run.row_weight), points, 64 + 192 * shuffles[0], shuffles[1]]
        self._samples(outputs).store(run.table, table, 1 / run.spread, *np.ravel(own, "F").tolist())
        return Derivatives(table, points, TOTAL_UNITS / needs)

    def _lower_needs(self, outputs: range) -> Formulas:
        return self.formulas.lower(*(_terms(self.formulas, output)[2] for output in outputs))

    def _lower_samples(self, outputs: range) -> Formulas:
        rows = []
        for i, output in enumerate(outputs):
            slope, curvature, need = _terms(self.formulas, output)
            density, units, stretch, shift = PARAMETERS[1 + 4 * i : 5 + 4 * i]
            chance = need * feature(TRAIN) * density
            factor = chance.then("max", 1.0) * units / need
            factor = factor.then("above", is_drawn(chance, feature(NOISE), stretch, shift))
            rows += [slope * factor, curvature * factor]
        return self.formulas.lower(*rows)
