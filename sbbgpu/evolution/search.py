"""Evolving one member for one team, on a sample of the points that the stack gets wrong."""

from typing import NamedTuple

import numpy as np

from sbbgpu.backends.backend import Array, Backend
from sbbgpu.backends.measures import MOMENTS
from sbbgpu.evolution.edits import breed_edits
from sbbgpu.evolution.random import draw, uniforms
from sbbgpu.jit import jit
from sbbgpu.programs.encoding import CONSTANT, FEATURE, INSTRUCTION
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.operators import OPCODES
from sbbgpu.programs.stack import Voter, chain
from sbbgpu.tasks.residuals import Residuals

RIDGE = 5.0  # on a team's scale, in rows of mean weight
_N_PARENTS = 8
_N_ANCHORS = 32
_POOL = 64  # wider data is searched through a pool of features drawn by gain
_STEP_OVERHEAD = 700  # what breeding and lowering a step cost, in points
_CALL_OVERHEAD = 150_000  # what a call from Python costs, in steps times points
_ONE = np.array([[(OPCODES["copy"], 0, CONSTANT, 0, 1.0)]], INSTRUCTION)


class Effort(NamedTuple):
    """The size of one search."""

    n_points: int
    n_children: int
    n_generations: int


class Seat(NamedTuple):
    """A place to fill: beside `rivals`, in a team that replaces `old`."""

    output: int
    old: Voter | None
    rivals: tuple[np.ndarray, ...]
    incumbent: np.ndarray | None
    max_length: int
    price: float  # in nats per instruction
    thrift: float  # the share of its gain that each instruction costs a program


class _Worth(NamedTuple):
    """How sums turn into fitness, in the sample's units."""

    slope: float
    curvature: float
    ridge: float
    price: float
    thrift: float
    any_sign: bool


@jit
def _gains(sums: np.ndarray, worth: _Worth) -> np.ndarray:
    """The drop in loss from each bid's best scale and offset, by a quadratic model."""
    gains = np.zeros(len(sums))
    for i in range(len(sums)):
        mean = sums[i, 1] / worth.curvature
        slope = sums[i, 0] - worth.slope * mean
        if worth.any_sign or slope < 0:
            gains[i] = slope * slope / (max(sums[i, 2] - sums[i, 1] * mean, 0.0) + worth.ridge) / 2
    return gains


@jit
def _select(
    code: np.ndarray,
    lengths: np.ndarray,
    homes: np.ndarray,
    gains: np.ndarray,
    new_sums: np.ndarray,
    worth: _Worth,
) -> int:
    """Move the fittest programs of distinct gain to the front, best first. Return their number."""
    fitness, new_gains = np.empty(len(code)), _gains(new_sums, worth)
    for i in range(len(new_gains)):
        gains[len(code) - len(new_gains) + i] = new_gains[i]
    for i in range(len(code)):
        fitness[i] = gains[i] / (1 + worth.thrift * lengths[i]) - worth.price * lengths[i]
    words = code.view(np.uint32)
    for place in range(_N_PARENTS):
        best = place
        for i in range(place, len(code)):
            if place and gains[i] == gains[place - 1]:
                fitness[i] = -np.inf
            best = i if fitness[i] > fitness[best] else best
        if fitness[best] == -np.inf:
            return place
        for i in range(words.shape[1]):
            words[place, i], words[best, i] = words[best, i], words[place, i]
        lengths[place], lengths[best] = lengths[best], lengths[place]
        homes[place], homes[best] = homes[best], homes[place]
        gains[place], gains[best] = gains[best], gains[place]
        fitness[place], fitness[best] = fitness[best], fitness[place]
    return _N_PARENTS


def features_of(program: np.ndarray) -> np.ndarray:
    return program["source"][program["mode"] == FEATURE].astype(np.int64)


def _renumber(program: np.ndarray, sources: np.ndarray) -> np.ndarray:
    program = program.copy()
    program["source"][program["mode"] == FEATURE] = sources
    return program


class Search:
    """One seat's search. `work` counts steps times points, a clock that every device agrees on."""

    def __init__(
        self, backend: Backend, residuals: Residuals, seat: Seat, effort: Effort, rng: np.ndarray
    ) -> None:
        self.backend, self.residuals = backend, residuals
        self.seat, self.effort, self.rng = seat, effort, rng
        self.work = 0

    def run(self, usage: np.ndarray) -> np.ndarray | None:
        """The best program found, if there was anything to learn. `usage` counts feature reads."""
        seat, backend, residuals = self.seat, self.backend, self.residuals
        sample = residuals.sample(
            seat.output, seat.old, self.effort.n_points, uniforms(self.rng, 2)
        )
        self.work += 60 * residuals.n_points + 20 * _CALL_OVERHEAD
        if (n_points := len(sample.points)) < 2:
            return None
        columns = backend.take(sample.columns, np.arange(2), sample.points)
        slope, curvature, _ = self._sums(Jobs.bids(_ONE), columns, columns)[0].tolist()
        worth = _Worth(
            float(slope),
            float(max(curvature, 1)),
            RIDGE * sample.nat + n_points,  # the second term outweighs rounding errors
            seat.price * sample.nat,
            seat.thrift,
            residuals.loss.is_signed or not seat.rivals,
        )
        pool = self._choose_features(sample.columns, worth, usage)
        # The sample's last row is for the rivals' best bid.
        table = backend.take(residuals.features, np.append(pool, 0), sample.points)
        self.work += 12 * len(pool) * n_points
        anchor_points = (uniforms(self.rng, _N_ANCHORS) * n_points).astype(np.int64)
        anchors = backend.fetch(backend.take(table, np.arange(len(pool)), anchor_points))
        anchors = np.ascontiguousarray(anchors[:, :_N_ANCHORS])

        def localise(program: np.ndarray) -> np.ndarray:
            return _renumber(program, pool.searchsorted(features_of(program)))

        code = np.zeros((_N_PARENTS + self.effort.n_children, seat.max_length + 1), INSTRUCTION)
        if seat.rivals:
            rivals = Voter(seat.output, tuple(map(localise, seat.rivals)), 1.0)
            backend.store(backend.lower(Jobs.bids(chain([rivals], 0.0)[None])), table, table[-1:])
            code[:, -1] = (OPCODES["max"], 0, FEATURE, len(pool), 0.0)
        lengths, homes = np.zeros((2, len(code)), np.int64)
        gains, rows = np.zeros(len(code)), np.arange(len(code), dtype=np.int32)
        n_parents = n_scored = 0
        if seat.incumbent is not None:
            n_parents, lengths[0] = 1, len(seat.incumbent)
            code[0, : lengths[0]] = localise(seat.incumbent)
        for generation in range(self.effort.n_generations):
            p_fresh = 0.6 if generation < 2 else 0.0
            breed_edits(
                self.rng, code, lengths, homes, n_parents, seat.max_length, anchors, p_fresh
            )
            sums = self._sums(Jobs(code, rows[n_scored:]), table, columns)
            n_parents = n_scored = _select(code, lengths, homes, gains, sums, worth)
            self.work += (
                int(lengths[:n_parents].mean() + 8) * len(sums) * (n_points + _STEP_OVERHEAD) // 2
            )
        best = code[0, : lengths[0]]
        return _renumber(best, pool[features_of(best)])

    def _sums(self, jobs: Jobs, table: Array, columns: Array) -> np.ndarray:
        self.work += _CALL_OVERHEAD
        return self.backend.sums(self.backend.lower(jobs), table, MOMENTS, columns)

    def _choose_features(self, columns: Array, worth: _Worth, usage: np.ndarray) -> np.ndarray:
        """A sorted pool, in which a promising feature may stand several times."""
        features, seat = self.residuals.features, self.seat
        if len(features) <= _POOL:
            return np.arange(len(features))
        code = np.zeros((len(features), 1), INSTRUCTION)
        code["op"], code["mode"] = OPCODES["copy"], FEATURE
        code["source"][:, 0] = np.arange(len(features))
        gains = _gains(
            self._sums(Jobs.bids(code), features, columns), worth._replace(any_sign=True)
        )
        self.work += 2 * len(features) * (self.residuals.n_points + _STEP_OVERHEAD)
        present = [*seat.rivals, *([] if seat.incumbent is None else [seat.incumbent])]
        parts = [
            draw(self.rng, gains * gains + 1e-9, _POOL),
            draw(self.rng, usage + 1e-9, _POOL // 2),
            draw(self.rng, np.ones(len(features)), _POOL // 4),
            *map(features_of, present),
        ]
        return np.sort(np.concatenate(parts))
