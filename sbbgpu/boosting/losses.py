"""Losses as formulas over the rows of a `Residuals` table, so that any device can compute them."""

import functools
import math
import operator
from typing import Protocol

import numpy as np

from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.programs.expressions import Expression, apply, feature
from sbbgpu.programs.programs import Programs

TARGET, SUMMARY, FIRST_SCORE = 0, 1, 8  # the rows that losses read
MAX_LOSS = 4096.0  # of one point

_SCORE_LIMIT = 40.0  # keeps a sum of exponentials within float32
_NUDGE = 2.0**-16
_MIN_CURVATURE = 0.2  # per unit of slope; it caps the step that a badly missed point asks for


class Loss(Protocol):
    n_outputs: int
    summary: Expression | None  # what row `SUMMARY` holds, to be renewed when a score changes
    value: Expression
    miss: Expression  # averages to one minus the score that users see

    def value_if(self, output: int, score: Expression) -> Expression:
        """What `value` would be with another score for one output."""

    def derivatives(self, output: int) -> tuple[Expression, Expression]:
        """The slope and the curvature of `value` in one output's score."""

    def offsets(self, targets: np.ndarray, weights: np.ndarray) -> list[float]:
        """The best constant scores."""

    def spread(self, loss: float) -> float:
        """The noise in a slope, given the mean loss. Dividing by its square gives nats."""


def _bounded(score: Expression) -> Expression:
    return score.clip(-_SCORE_LIMIT, _SCORE_LIMIT)


def _total_odds(scores: list[Expression]) -> Expression:
    return functools.reduce(operator.add, (apply("exp", _bounded(score)) for score in scores))


def _own_score(scores: list[Expression]) -> Expression:
    if_own = (score.then("only", feature(TARGET), c) for c, score in enumerate(scores))
    return functools.reduce(operator.add, if_own)


def _error(score: Expression) -> Expression:
    return (score - feature(TARGET)).clip(-math.sqrt(MAX_LOSS), math.sqrt(MAX_LOSS))


class LogLoss:
    """The cross-entropy of a softmax over one score per class."""

    summary: Expression | None

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = n_classes
        self._scores = scores = [feature(FIRST_SCORE + c) for c in range(n_classes)]
        self.summary, own = _total_odds(scores), _own_score(scores)
        self.value = apply("log", feature(SUMMARY)) - _bounded(own)
        # Nudging earlier classes up gives them the ties, as prediction does.
        nudged = [score - c * _NUDGE for c, score in enumerate(scores)]
        best = functools.reduce(lambda a, b: a.then("max", b), nudged)
        self.miss = apply("step", best - own - feature(TARGET) * -_NUDGE, _NUDGE / 2)

    def value_if(self, output: int, score: Expression) -> Expression:
        scores = [*self._scores[:output], score, *self._scores[output + 1 :]]
        return apply("log", _total_odds(scores)) - _bounded(_own_score(scores))

    def derivatives(self, output: int) -> tuple[Expression, Expression]:
        p = _total_odds([self._scores[output]]) / feature(SUMMARY)
        slope = p - apply("match", feature(TARGET), output)
        return slope, (p - p * p).then("max", abs(slope) * _MIN_CURVATURE)

    def offsets(self, targets: np.ndarray, weights: np.ndarray) -> list[float]:
        shares = np.bincount(targets, weights, self.n_outputs) / weights.sum() * self.n_outputs
        evaluator = Evaluator(shares.clip(1e-12)[:, None], "cpu")  # libm's log varies by platform
        return evaluator.bids(Programs.parse("r0 = log(x0)"))[0].tolist()

    def spread(self, loss: float) -> float:
        return 1.0


class SquaredLoss:
    """Half the squared error of one score, for targets of mean 0 and variance 1."""

    n_outputs = 1
    summary: Expression | None = None

    def __init__(self) -> None:
        self._error = _error(feature(FIRST_SCORE))
        self.miss = self._error * self._error
        self.value = self.value_if(0, feature(FIRST_SCORE))

    def value_if(self, output: int, score: Expression) -> Expression:
        return _error(score) * _error(score) * 0.5

    def derivatives(self, output: int) -> tuple[Expression, Expression]:
        return self._error, self._error * 0.0 + 1.0

    def offsets(self, targets: np.ndarray, weights: np.ndarray) -> list[float]:
        return [float(np.average(targets, weights=weights))]

    def spread(self, loss: float) -> float:
        return math.sqrt(max(2 * loss, 1e-8))
