"""What a stack still gets wrong, kept and computed on the device.

All work on the full set of points is a formula that the evaluator's kernels store or sum.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sbbgpu.backends.backend import Array, Backend
from sbbgpu.backends.measures import TERM_LIMIT, TOTAL
from sbbgpu.programs.arithmetic import BID_LIMIT, ROUNDER
from sbbgpu.programs.expressions import Expression, compile_expressions, feature
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.stack import Voter, chain
from sbbgpu.programs.tape import Tape
from sbbgpu.tasks.losses import FIRST_SCORE, MAX_LOSS, SUMMARY, TARGET, Loss

_TRAIN, _HELD_OUT, _NOISE, _NEW, _OLD, _SAVED = range(SUMMARY + 1, FIRST_SCORE)
_MAX_WEIGHT = TERM_LIMIT / MAX_LOSS / 2

_HEAVIEST = 32.0  # a sampled point stands for at most this many typical ones
_POINT_UNITS = TERM_LIMIT / BID_LIMIT**2 / _HEAVIEST  # a typical point's weight in `MOMENTS`


class Sample(NamedTuple):
    """Points drawn in proportion to how much they can change the loss."""

    points: Array
    columns: Array  # the table for `MOMENTS`, over all points and 0 at those left out
    nat: float  # the gain, in the units of those columns, that one nat of loss comes to


class Fit(NamedTuple):
    scale: float
    offset: float
    gain: float  # in nats, by the quadratic model


class Residuals:
    """Each point's scores, for one division of the points into training and held-out ones."""

    def __init__(
        self,
        backend: Backend,
        features: Array,
        loss: Loss,
        targets: np.ndarray,
        weights: np.ndarray,
        held_out: np.ndarray,
        noise: np.ndarray,
    ) -> None:
        self.backend, self.features, self.loss = backend, features, loss
        self.n_points = len(targets)
        self.offsets = loss.offsets(targets[~held_out], weights[~held_out])
        rows = np.zeros((FIRST_SCORE + loss.n_outputs, self.n_points), np.float32)
        scaled = weights * (_MAX_WEIGHT / weights.max())
        rows[TARGET], rows[_NOISE] = targets, noise
        rows[_TRAIN], rows[_HELD_OUT] = scaled * ~held_out, scaled * held_out
        self.table = backend.place(rows.T)
        self._row_weight = float(scaled.mean())  # sums are reported in rows of mean weight
        self.n_held_out = float(scaled[held_out].sum()) / self._row_weight
        self.spread = 1.0
        self._tape = functools.cache(self._lower)
        self._sampling_tape = functools.cache(self._lower_sampling)
        self._moment_tape = functools.cache(self._lower_moments)
        self._copy_tape = functools.cache(lambda row: self._lower(feature(row)))

    def reset(self, voters: Sequence[Voter], offsets: Sequence[float]) -> None:
        """Set the scores to those of a whole stack."""
        for output, offset in enumerate(offsets):
            own = [voter for voter in voters if voter.output == output]
            self._store_votes(self.table, FIRST_SCORE + output, own, offset)
        self._summarise()

    def training_loss(self) -> float:
        """The total, in nats."""
        return self._totals(self._tape(self.loss.value), _TRAIN)[0] / self.spread**2

    def judge(self) -> list[float]:
        """The sums of the loss, the misses and the weights: over held-out points, if there are any."""
        row, weight = (_HELD_OUT, self.n_held_out) if self.n_held_out else (_TRAIN, self.n_points)
        return [*self._totals(self._tape(self.loss.value, self.loss.miss), row), weight]

    def sample(self, output: int, old: Voter | None, size: int, shuffle: np.ndarray) -> Sample:
        """Draw about `size` points, for a team to replace `old`. Threads may call this at once.

        `shuffle` is two random numbers in [0, 1).
        """
        rows = self.backend.empty((5, self.table.shape[1]), np.float32)
        self.backend.store(self._sampling_tape(output), self.table, rows[:4])
        self._store_votes(rows, 4, [old] if old else [], 0.0)
        weight, slope, curvature, noise, vote = map(feature, range(5))
        target = (slope - curvature * vote) / self.spread if old else slope / self.spread
        need = (abs(slope) / self.spread + curvature).then("max", abs(target) / BID_LIMIT)
        need = need.then("min", MAX_LOSS)
        typical = max(self._totals(self._lower(need), 0, rows)[0] * self._row_weight / size, 1e-20)

        # A point is kept where its need beats a fresh uniform number, made from its own noise.
        turns = noise * (64 + 192 * shuffle[0]) + shuffle[1]
        chance = need * weight / typical
        factor = chance.clip(1.0, _HEAVIEST) / need * _POINT_UNITS
        factor = factor.then("above", chance * 0.5 - abs(turns - (turns + ROUNDER - ROUNDER)))
        columns = self.backend.empty((2, self.table.shape[1]), np.float32)
        self.backend.store(self._lower(target * factor, curvature * factor), rows, columns)
        nat = _POINT_UNITS * self._row_weight / typical
        return Sample(self.backend.nonzero(columns[1]), columns, nat)

    def fit(self, new: Voter, old: Voter | None, ridge: float) -> Fit:
        """A Newton step, on all training points, for the scale of `new` in the place of `old`."""
        self._store_votes(self.table, _NEW, [new._replace(scale=1.0)], 0.0)
        self._store_votes(self.table, _OLD, [old] if old else [], 0.0)
        g, h, gf, hf, hff = self._totals(self._moment_tape(new.output), _TRAIN)
        mean = hf / max(h, 1e-20)
        slope, curvature = gf - g * mean, max(hff - hf * mean, 0.0) + ridge
        scale = float(np.float32(-slope / curvature))
        gain = slope * slope / curvature / 2 / self.spread**2
        return Fit(scale, -g / (h + ridge * (old is None)) - scale * mean if h else 0.0, gain)

    def apply(self, output: int, scale: float, offset: float) -> None:
        """Put the team last fitted in the place of the old one, with this scale and offset."""
        row = FIRST_SCORE + output
        self._assign(_SAVED, self._copy_tape(row))
        score = (feature(row) - feature(_OLD)).then("addmul", feature(_NEW), scale) + offset
        self._assign(row, self._lower(score))
        self._summarise()

    def undo(self, output: int) -> None:
        """Take back the last `apply`."""
        self._assign(FIRST_SCORE + output, self._copy_tape(_SAVED))
        self._summarise()

    def _lower(self, *formulas: Expression) -> Tape:
        return self.backend.lower(Jobs.bids(compile_expressions(formulas)))

    def _lower_sampling(self, output: int) -> Tape:
        return self._lower(feature(_TRAIN), *self.loss.derivatives(output), feature(_NOISE))

    def _lower_moments(self, output: int) -> Tape:
        slope, h = self.loss.derivatives(output)
        g, f = (
            (slope - h * feature(_OLD)).clip(-MAX_LOSS / BID_LIMIT, MAX_LOSS / BID_LIMIT),
            feature(_NEW),
        )
        return self._lower(g, h, g * f, h * f, h * f * f)

    def _assign(self, row: int, tape: Tape) -> None:
        self.backend.store(tape, self.table, self.table[row : row + 1])

    def _store_votes(self, table: Array, row: int, voters: Sequence[Voter], offset: float) -> None:
        tape = self.backend.lower(Jobs.bids(chain(voters, offset)[None]))
        self.backend.store(tape, self.features, table[row : row + 1])

    def _summarise(self) -> None:
        if self.loss.summary is not None:
            self._assign(SUMMARY, self._tape(self.loss.summary))

    def _totals(self, tape: Tape, weight_row: int, table: Array = None) -> list[float]:
        table = self.table if table is None else table
        sums = self.backend.sums(tape, table, TOTAL, table[weight_row : weight_row + 1])
        return ((sums[:, 0] + sums[:, 1] / TERM_LIMIT) / self._row_weight).tolist()
