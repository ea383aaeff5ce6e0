"""Evolving one member for one voter, on a sample of the points that the stack gets wrong."""

from typing import NamedTuple

import numpy as np

from sbbgpu.backends.backend import Array, Backend
from sbbgpu.backends.measures import MOMENTS
from sbbgpu.evolution.brood import N_PARENTS, Brood, Worth, evolve_brood, gains_of
from sbbgpu.evolution.edits import make_palette
from sbbgpu.evolution.random import draw, uniforms
from sbbgpu.programs.encoding import CONSTANT, FEATURE, INSTRUCTION
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.operators import OPCODES
from sbbgpu.programs.stack import Members, Voter, chain
from sbbgpu.tasks.residuals import Residuals

RIDGE = 5.0  # on a voter's scale, in rows of mean weight
_N_ANCHORS = 32
_WIDE = 64  # more features than this are searched through a small pool
_N_PARTNERS = 3
_FEE = 12.0  # on a wide table, reading a new feature costs this many times the median one's gain
_USELESS_GAIN = 0.23  # the median for pure noise, in nats; a higher median is signal

# Costs on the work clock, whose unit is one simple step on one point.
CALL_COST = 200_000
_GATHER_COST = 12
_BREEDING_COST = 700  # per step
_ONE = np.array([[(OPCODES["copy"], 0, CONSTANT, 0, 1.0)]], INSTRUCTION)


class Effort(NamedTuple):
    """The size of one search."""

    n_points: int
    n_children: int
    n_generations: int


class Seat(NamedTuple):
    """A place to fill: beside `rivals`, in a voter that replaces `old`."""

    output: int
    max_length: int
    price: float  # in nats per instruction
    any_sign: bool  # whether the voter's scale may be negative
    old: Voter | None = None
    rivals: tuple[np.ndarray, ...] = ()
    incumbent: np.ndarray | None = None
    thrift: float = 0.0  # the share of its gain that each instruction costs a program
    n_recruits: int = 1  # more members join after the first, each only if it pays


def program_cost(length: float, n_points: float) -> float:
    """The work of scoring a program, about half of whose steps its relatives have shared."""
    return (length + 8) * (n_points + _BREEDING_COST) / 2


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
        self.work = 0.0

    def run(self, usage: np.ndarray) -> Members:
        """The new members found, if there was anything to learn. `usage` counts feature reads."""
        seat, backend, residuals = self.seat, self.backend, self.residuals
        shuffle = uniforms(self.rng, 2)
        sample = residuals.sample(seat.output, seat.old, self.effort.n_points, shuffle)
        self.n_points = len(sample.points)
        if self.n_points < 2:
            return ()
        self.columns = backend.take(sample.columns, np.arange(2), sample.points)
        slope, curvature, _ = self._sums(Jobs.bids(_ONE), self.columns)[0].tolist()
        self.worth = Worth(
            float(slope),
            float(max(curvature, 1)),
            RIDGE * sample.nat + self.n_points,  # the second term outweighs rounding errors
            seat.price * sample.nat,
            seat.thrift,
            seat.any_sign,
        )
        # A sample's last row is spare, for the rivals' best bid.
        pool = np.arange(len(usage))
        table = backend.take(residuals.features, np.append(pool, 0), sample.points)
        self.work += _GATHER_COST * len(pool) * self.n_points
        fees = np.zeros(len(pool))
        if len(pool) > _WIDE:
            pool, noise = self._choose_features(table, usage)
            table = backend.take(table, np.append(pool, 0), np.arange(self.n_points))
            fees = (usage[pool] == 0) * (_FEE * min(noise, _USELESS_GAIN * sample.nat))

        def localise(program: np.ndarray) -> np.ndarray:
            return _renumber(program, pool.searchsorted(features_of(program)))

        members = [localise(rival) for rival in seat.rivals]
        incumbent = None if seat.incumbent is None else localise(seat.incumbent)
        best = -np.inf
        for _ in range(seat.n_recruits):
            program, gain = self._evolve(table, fees, members, incumbent)
            size = len(program) + sum(len(member) + 1 for member in members)
            if (fitness := gain / (1 + seat.thrift * size) - self.worth.price * size) <= best:
                break
            members, best = [*members, program], fitness
        return tuple(_renumber(m, pool[features_of(m)]) for m in members[len(seat.rivals) :])

    def _evolve(
        self, table: Array, fees: np.ndarray, rivals: list[np.ndarray], incumbent: np.ndarray | None
    ) -> tuple[np.ndarray, float]:
        """The best program to bid against `rivals`, and the gain of them all together."""
        rng, backend, max_length = self.rng, self.backend, self.seat.max_length
        points = (uniforms(rng, _N_ANCHORS) * self.n_points).astype(np.int64)
        anchors = backend.fetch(backend.take(table, np.arange(len(fees)), points))
        anchors = np.ascontiguousarray(anchors[:, :_N_ANCHORS])
        code = np.zeros((N_PARENTS + self.effort.n_children, max_length + 1), INSTRUCTION)
        if rivals:
            highest = chain([Voter(0, tuple(rivals), 1.0)], 0.0)
            backend.store(backend.lower(Jobs.bids(highest[None])), table, table[-1:])
            code[:, -1] = (OPCODES["max"], 0, FEATURE, len(fees), 0.0)
        lengths, homes = np.zeros((2, len(code)), np.int64)
        if incumbent is not None:
            lengths[0], code[0, : len(incumbent)] = len(incumbent), incumbent
        brood = Brood(code, lengths, homes, np.zeros(len(code)), make_palette(anchors), fees)
        n_parents = int(incumbent is not None)
        count = -(-self.effort.n_generations // (1 + len(rivals) - len(self.seat.rivals)))
        total = evolve_brood(backend, rng, brood, self.worth, n_parents, count, table, self.columns)
        self.work += program_cost(total / count, self.n_points) * count * len(code)
        return code[0, : lengths[0]], float(brood.gains[0])

    def _sums(self, jobs: Jobs, table: Array) -> np.ndarray:
        self.work += CALL_COST
        return self.backend.sums(self.backend.lower(jobs), table, MOMENTS, self.columns)

    def _choose_features(self, table: Array, usage: np.ndarray) -> tuple[np.ndarray, float]:
        """A sorted pool of features, drawn by gain and by use, and the median feature's gain.

        A feature's gain is its best alone or times one of a few partners, which finds those that
        matter only together.
        """
        n_features, rng, seat = len(usage), self.rng, self.seat
        code = np.zeros((n_features, 2), INSTRUCTION)
        code["op"][:, 0], code["mode"] = OPCODES["copy"], FEATURE
        code["source"][:, 0] = np.arange(n_features)

        def screen() -> np.ndarray:
            self.work += program_cost(0, self.n_points) * n_features
            return gains_of(self._sums(Jobs.bids(code), table), self.worth._replace(any_sign=True))

        def sharpen(gains: np.ndarray) -> np.ndarray:
            return np.square(np.square(gains / (gains.max() or 1.0))) + 1e-12

        gains = screen()
        noise = float(np.median(gains))
        for partner in draw(rng, usage + 1e-3 * sharpen(gains), _N_PARTNERS):
            code[:, 1] = (OPCODES["mul"], 0, FEATURE, partner, 0.0)
            gains = np.maximum(gains, screen())
        parts = [
            draw(rng, sharpen(gains), 32),
            draw(rng, usage + 1e-3 * sharpen(gains), 32),
            draw(rng, np.ones(n_features), 2),
            *map(features_of, seat.rivals),
            *([] if seat.incumbent is None else [features_of(seat.incumbent)]),
        ]
        return np.sort(np.concatenate(parts)), noise
