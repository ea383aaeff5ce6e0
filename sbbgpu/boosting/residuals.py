"""What a stack still gets wrong, kept and computed on the device.

All work on the full set of points is a formula that the evaluator's kernels store or sum.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sbbgpu.backends.backend import Array, Backend
from sbbgpu.backends.formulas import PARAMETERS, Formulas
from sbbgpu.backends.measures import TERM_LIMIT
from sbbgpu.backends.scoring import lower_trees
from sbbgpu.boosting.losses import FIRST_SCORE, MAX_LOSS, SUMMARY, TARGET, Loss
from sbbgpu.programs.arithmetic import BID_LIMIT, ROUNDER
from sbbgpu.programs.expressions import Expression, compile_expressions, feature
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.programs import pad_rows
from sbbgpu.programs.stack import Voter, chain
from sbbgpu.programs.trees import Trees

TRAIN, _JUDGED, _TEMPERED, NOISE, _NEW, _OLD = range(SUMMARY + 1, FIRST_SCORE)
_MAX_WEIGHT = TERM_LIMIT / MAX_LOSS / 2

_LOUDEST = 1 / 200  # the largest share of the held-out loss that a point may have a say in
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


def is_drawn(chance: Expression, noise: Expression, stretch: float, shift: float) -> Expression:
    """Positive where `chance` beats a fresh uniform number, made from the point's own noise."""
    turns = noise * stretch + shift
    return chance * 0.5 - abs(turns - (turns + ROUNDER - ROUNDER))


def _updated(output: int, replaces: bool) -> Expression:
    """An output's score with the new voter, whose scale and offset are the parameters."""
    score, (scale, offset, *_) = feature(FIRST_SCORE + output), PARAMETERS
    score = score - feature(_OLD) if replaces else score
    return score.then("addmul", feature(_NEW), scale) + offset


class LossFormulas:
    """The formulas for one loss on one device. Those for an output are made on demand."""

    def __init__(self, backend: Backend, loss: Loss) -> None:
        self.backend, self.loss = backend, loss
        self.lower = functools.partial(Formulas, backend)
        self.summary = self.lower(loss.summary) if loss.summary else None
        self.value, self.miss = self.lower(loss.value), self.lower(loss.miss)
        self.one = backend.near.lower(Jobs.bids(compile_expressions([1.0])))
        self.zero = self.lower(feature(0) * 0.0)
        self.zero_near = Formulas(backend.near, feature(0) * 0.0)
        self.update = functools.cache(lambda *seat: self.lower(_updated(*seat)))
        self.value_if = functools.cache(self._value_if)
        self.moments = functools.cache(self._moments)
        self.sampling_rows = functools.cache(self._sampling_rows)

        # These two read the sampling rows. A point's need is how much it can change the loss.
        weight, slope, curvature, noise, vote = map(feature, range(5))
        spread, typical, stretch, shift = PARAMETERS[:4]
        limit = BID_LIMIT * MAX_LOSS
        target = ((slope - curvature * vote) / spread).clip(-limit, limit)
        need = (abs(slope) / spread + curvature).then("max", abs(target) * (1 / BID_LIMIT))
        need = need.then("min", MAX_LOSS)
        self.need = self.lower(need)
        chance = need * weight / typical
        factor = chance.clip(1.0, _HEAVIEST) / need * _POINT_UNITS
        factor = factor.then("above", is_drawn(chance, noise, stretch, shift))
        self.sample_columns = self.lower(target * factor, curvature * factor)

    def _sampling_rows(self, output: int) -> Formulas:
        weight = feature(TRAIN)
        return self.lower(weight, *self.loss.derivatives(output), feature(NOISE), weight * 0.0)

    def _moments(self, output: int, replaces: bool) -> Formulas:
        (g, h), f, limit = self.loss.derivatives(output), feature(_NEW), MAX_LOSS / BID_LIMIT
        g = (g - h * feature(_OLD)).clip(-limit, limit) if replaces else g
        return self.lower(g, h, g * f, h * f, h * f * f)

    def _value_if(self, output: int, replaces: bool) -> Formulas:
        return self.lower(self.loss.value_if(output, _updated(output, replaces)))


class Residuals:
    """Each point's scores, for one division of the points into training and held-out ones.

    Sums are in rows of mean weight. `spread` is the noise in the loss's slope; the owner sets it.
    """

    def __init__(
        self,
        formulas: LossFormulas,
        features: Array,
        targets: np.ndarray,
        weights: np.ndarray,
        held_out: np.ndarray,
        noise: np.ndarray,
    ) -> None:
        self.formulas, self.backend, self.loss = formulas, formulas.backend, formulas.loss
        self.features, self.n_points = features, len(targets)
        self.n_training = self.n_points - int(np.count_nonzero(held_out))
        self.offsets = self.loss.offsets(targets[~held_out], weights[~held_out])
        rows = np.zeros((FIRST_SCORE + self.loss.n_outputs, self.n_points), np.float32)
        scaled = weights * (_MAX_WEIGHT / weights.max())
        rows[TARGET], rows[NOISE] = targets, noise
        rows[TRAIN] = scaled * ~held_out
        rows[_JUDGED] = judged = scaled * held_out if held_out.any() else scaled
        median = np.median(scaled)
        rows[_TEMPERED] = np.minimum(judged, max(judged.sum() * _LOUDEST, median * 4))
        self.table = self.backend.place(rows.T)
        # A few enormous weights must not make all other rows too light to pay for an instruction.
        self.row_weight = float(np.minimum(scaled, 1000 * median).mean())
        self._judged_weights = rows[[_TEMPERED, _JUDGED]].sum(axis=1, dtype=float) / self.row_weight
        self.spread = 1.0
        self._loss: float | None = None  # the training loss, once it has been summed
        self._is_judged = is_judged = held_out if held_out.any() else ~held_out
        self._judged = (targets[is_judged], weights[is_judged])

    def reset(
        self, voters: Sequence[Voter], offsets: Sequence[float], trees: Trees | None = None
    ) -> None:
        """Set the scores to those of a whole stack."""
        for output, offset in enumerate(offsets):
            own = [voter for voter in voters if voter.output == output]
            self._store_votes(self._row(FIRST_SCORE + output), own, offset)
        if trees:
            self.backend.add_trees(lower_trees(self.backend, trees), self.features, self.scores)
        self.summarise()

    def release_held_out(self) -> None:
        """Train on all points from now on."""
        self.formulas.lower(feature(TRAIN).then("max", feature(_JUDGED))).store(
            self.table, self._row(TRAIN)
        )
        self.n_training, self._loss = self.n_points, None

    def training_loss(self) -> float:
        """The total, in nats."""
        if self._loss is None:
            self._loss = self.totals(self.formulas.value, TRAIN)[0]
        return self._loss / (self.spread * self.spread)

    def judge(self) -> np.ndarray:
        """Sums of the loss and the misses, above their weights: on held-out points, if any.

        Heavy points are tempered in the loss, or a rare class's one row would decide when to stop.
        """
        sums = self.totals(self.formulas.value, _TEMPERED)
        sums += self.totals(self.formulas.miss, _JUDGED)
        return np.array([sums, self._judged_weights])

    def held_out(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (outputs, points) scores, targets and weights of the points that `judge` uses."""
        points, (targets, weights) = self._judged_points, self._judged
        scores = self.backend.take(self.table, FIRST_SCORE + np.arange(self.loss.n_outputs), points)
        return self.backend.near.fetch(scores)[:, : len(points)], targets, weights

    def sample(
        self, output: int, old: Voter | None, sizes: Sequence[int], shuffle: np.ndarray
    ) -> list[Sample]:
        """Draw about so many points or fewer, for a voter to replace `old`. It is thread-safe.

        `shuffle` is two random numbers in [0, 1).
        """
        formulas, backend, samples = self.formulas, self.backend, []
        rows = backend.empty((5, self.table.shape[1]), np.float32)
        formulas.sampling_rows(output).store(self.table, rows)
        if old:
            self._store_votes(rows[4:], [old], 0.0)
        need, stretch = formulas.need.totals(rows, 0, self.spread)[0], 64 + 192 * shuffle[0]
        for size in sizes:
            typical = max(need / size, 1e-20)
            columns = backend.empty((2, self.table.shape[1]), np.float32)
            formulas.sample_columns.store(rows, columns, self.spread, typical, stretch, shuffle[1])
            nat = _POINT_UNITS * self.row_weight / typical
            samples.append(Sample(backend.nonzero(columns[1]), columns, nat))
        return samples

    def fit(self, new: Voter, old: Voter | None, ridge: float) -> Fit:
        """A Newton step, on all training points, for the scale of `new` in the place of `old`."""
        voters = [new._replace(scale=1.0), *([old] if old else [])]
        tape = self.backend.lower(Jobs.bids(pad_rows([chain([voter], 0.0) for voter in voters])))
        self.backend.store(tape, self.features, self.table[_NEW : _NEW + len(voters)])
        self._fitted = (new.output, old is not None)
        g, h, gf, hf, hff = self.totals(self.formulas.moments(*self._fitted), TRAIN)
        mean = hf / max(h, 1e-20)
        slope, curvature = gf - g * mean, max(hff - hf * mean, 0.0) + ridge
        scale = float(np.float32(-slope / curvature))
        offset = -g / max(h + ridge * (old is None), 1e-20) - scale * mean
        return Fit(scale, offset, slope * slope / (2 * curvature * self.spread * self.spread))

    def try_change(self, output: int, add: Callable[[Array], None]) -> np.ndarray:
        """The best multiple, on the judged points, of what `add` adds to a row of zeros.

        It comes as a numerator and a denominator, so that several can be pooled.
        """
        self.formulas.zero.store(self.table, row := self._row(_NEW))
        add(row)
        _, _, slope, _, curvature = self.totals(self.formulas.moments(output, False), _TEMPERED)
        return np.array([-slope, curvature])

    def apply(self, scale: float, offset: float) -> None:
        """Put the voter last fitted in the place of the old one, with this scale and offset."""
        row = self._row(FIRST_SCORE + self._fitted[0])
        self.formulas.update(*self._fitted).store(self.table, row, scale, offset)
        self.summarise()

    def apply_if_better(self, scale: float, offset: float, price: float) -> bool:
        """`apply`, if that lowers the training loss by more than `price`."""
        loss = self.totals(self.formulas.value_if(*self._fitted), TRAIN, scale, offset)[0]
        is_better = loss / (self.spread * self.spread) + price < self.training_loss()
        if is_better:
            self.apply(scale, offset)
            self._loss = loss
        return is_better

    @property
    def scores(self) -> Array:
        """Whoever changes them must `summarise`."""
        return self.table[FIRST_SCORE:]

    @functools.cached_property
    def _judged_points(self) -> Array:
        return self.backend.nonzero(self.backend.place(self._is_judged[:, None])[0])

    def _row(self, row: int) -> Array:
        return self.table[row : row + 1]

    def _store_votes(self, out: Array, voters: Sequence[Voter], offset: float) -> None:
        tape = self.backend.lower(Jobs.bids(chain(voters, offset)[None]))
        self.backend.store(tape, self.features, out)

    def summarise(self) -> None:
        """Call this whenever a score has changed."""
        self._loss = None
        if self.formulas.summary:
            self.formulas.summary.store(self.table, self._row(SUMMARY))

    def totals(self, formulas: Formulas, weight_row: int, *numbers: float) -> list[float]:
        totals = formulas.totals(self.table, weight_row, *numbers)
        return [total / self.row_weight for total in totals]
