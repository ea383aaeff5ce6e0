"""Evolving one member for one voter, on a sample of the points that the stack gets wrong."""

from typing import Any, NamedTuple

import numpy as np

from sbbgpu.backends.measures import MOMENTS
from sbbgpu.boosting.offspring import (
    N_PARENTS,
    Offspring,
    Scoring,
    Trial,
    evolve_offspring,
    gains_of,
)
from sbbgpu.boosting.residuals import Residuals, Sample
from sbbgpu.programs.encoding import FEATURE, INSTRUCTION
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.operators import OPCODES
from sbbgpu.programs.stack import Members, Voter, chain
from sbbgpu.settings import AutoSettings
from sbbgpu.variation.edits import make_palette
from sbbgpu.variation.random import draw, uniforms

RIDGE = 5.0  # on a voter's scale, in rows of mean weight
_N_ANCHORS = 32
_WIDE = 64  # more features than this are searched through a small pool
_N_PARTNERS = 3
_MAX_SCOUTED = 80  # features; after so many, scouts look only at those
_FEE = 12.0  # on a wide table, reading a new feature costs this many times the median one's gain
# Bounds on that gain, in nats. It is lower for rare words, and 0.23 is the median for pure noise.
_LEAST_NOISE, _MOST_NOISE = 0.08, 0.23
_PROHIBITIVE = 1e12  # nats
_PRETEST_ODDS = 5  # one child in so many goes on from a pretest

# Costs on the work clock, whose unit is one simple step on one point.
CALL_COST = 200_000
_GATHER_COST = 12
_BREEDING_COST = 700  # per step


class Effort(NamedTuple):
    """The size of one search."""

    n_points: int
    n_children: int
    n_generations: int
    n_pretest_points: int = 0  # of a smaller sample that weeds out children and features first

    def unless_set(self, settings: AutoSettings) -> "Effort":
        """These sizes, but for those that the user has set."""
        return self._replace(
            n_points=settings.n_points or self.n_points,
            n_children=settings.n_teams or self.n_children,
            n_generations=settings.n_generations or self.n_generations,
        )


class Material(NamedTuple):
    """What the user wants programs made of."""

    opcodes: tuple[int, ...]  # none for the default ones
    n_registers: int
    seeds: Members  # programs that join the first parents of searches
    table_sizes: np.ndarray  # what reading each feature adds to a model's size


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
    n_scouts: int = 0  # if not 0, nothing evolves: the best of so many random features bids


def program_cost(length: float, n_points: float) -> float:
    """The work of scoring a program, about half of whose steps its relatives have shared."""
    return (length + 8) * (n_points + _BREEDING_COST) / 2


def features_of(program: np.ndarray) -> np.ndarray:
    return program["source"][program["mode"] == FEATURE].astype(np.int64)


def _renumber(program: np.ndarray, sources: np.ndarray) -> np.ndarray:
    program = program.copy()
    program["source"][program["mode"] == FEATURE] = sources
    return program


def _copies(n_features: int) -> np.ndarray:
    """A program per feature that bids it, with room for one more instruction."""
    code = np.zeros((n_features, 2), INSTRUCTION)
    code["op"][:, 0], code["mode"] = OPCODES["copy"], FEATURE
    code["source"][:, 0] = np.arange(n_features)
    return code


class Search:
    """One seat's search. `work` counts steps times points, a clock that every device agrees on.

    It is charged as if there were no pretest, so a pretest saves time and leaves the plan alone.
    """

    def __init__(
        self,
        residuals: Residuals,
        seat: Seat,
        effort: Effort,
        material: Material,
        rng: np.ndarray,
    ) -> None:
        self.backend, self.residuals = residuals.backend.near, residuals
        self.seat, self.effort, self.material, self.rng = seat, effort, material, rng
        self.work = 0.0

    def run(self, usage: np.ndarray, room: int) -> Members:
        """The new members found, if there was anything to learn. `usage` counts feature reads.

        A table of rates is paid for like instructions, and must fit in the `room` that is left.
        """
        seat, effort = self.seat, self.effort
        sizes = [size for size in (effort.n_pretest_points, effort.n_points) if size]
        samples = self.residuals.sample(seat.output, seat.old, sizes, uniforms(self.rng, 2))
        self.n_points = len(samples[-1].points)
        if self.n_points < 2:
            return ()
        if not 2 <= len(samples[0].points) <= self.n_points / 2:  # few points still matter
            samples = samples[-1:]
        self.work += CALL_COST
        tables = self.material.table_sizes * (usage == 0)
        self._table_fees = np.where(tables > room, _PROHIBITIVE, tables * seat.price)
        if seat.n_scouts:
            return (self._scout(samples[-1], usage),)
        seeds = [seed for seed in self.material.seeds if 0 < len(seed) <= seat.max_length]
        if len(seeds) >= N_PARENTS:
            seeds = [seeds[i] for i in draw(self.rng, np.ones(len(seeds)), N_PARENTS - 1)]
        parents = seeds if seat.incumbent is None else [seat.incumbent, *seeds]
        pool, fees, trials = self._prepare(samples, usage, [*seat.rivals, *parents])
        fees = fees + self._table_fees[pool]

        def localise(program: np.ndarray) -> np.ndarray:
            return _renumber(program, pool.searchsorted(features_of(program)))

        members = [localise(rival) for rival in seat.rivals]
        parents = list(map(localise, parents))
        best, price = -np.inf, seat.price * samples[-1].nat
        for _ in range(seat.n_recruits):
            program, gain = self._evolve(trials, fees, members, parents)
            size = len(program) + sum(len(member) + 1 for member in members)
            if (fitness := gain / (1 + seat.thrift * size) - price * size) <= best:
                break
            members, best = [*members, program], fitness
        return tuple(_renumber(m, pool[features_of(m)]) for m in members[len(seat.rivals) :])

    def _prepare(
        self, samples: list[Sample], usage: np.ndarray, known: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, list[Trial]]:
        """The pool of features, their fees, and each sample as a trial on them.

        A trial's table has a spare last row, for the rivals' best bid.
        """
        pool, fees = np.arange(len(usage)), np.zeros(len(usage))
        self.work += _GATHER_COST * len(pool) * self.n_points
        first = self._trial(samples[0], np.append(pool, 0))
        if len(pool) > _WIDE:
            pool, noise = self._choose_features(first, usage, known)
            fees = (usage[pool] == 0) * _FEE * min(max(noise, _LEAST_NOISE), _MOST_NOISE)
            points = np.arange(len(samples[0].points))
            first = first._replace(table=self.backend.take(first.table, np.append(pool, 0), points))
        if len(samples) == 1:
            return pool, fees, [first]
        pretest = first._replace(n_kept=N_PARENTS + self.effort.n_children // _PRETEST_ODDS)
        return pool, fees, [pretest, self._trial(samples[1], np.append(pool, 0))]

    def _trial(self, sample: Sample, features: np.ndarray) -> Trial:
        take, seat = self.residuals.backend.take, self.seat
        columns = take(sample.columns, np.arange(2), sample.points)
        one = self.residuals.formulas.one
        slope, curvature, _ = self.backend.sums(one, columns, MOMENTS, columns)[0]
        scoring = Scoring(
            float(slope),
            float(max(curvature, 1)),
            RIDGE * sample.nat + len(sample.points),  # the second term outweighs rounding errors
            sample.nat,
            seat.price,
            seat.thrift,
            seat.any_sign,
        )
        table = take(self.residuals.features, features, sample.points)
        return Trial(table, columns, scoring, N_PARENTS)

    def _evolve(
        self,
        trials: list[Trial],
        fees: np.ndarray,
        rivals: list[np.ndarray],
        parents: list[np.ndarray],
    ) -> tuple[np.ndarray, float]:
        """The best program to bid against `rivals`, and the gain of them all together."""
        rng, backend, max_length = self.rng, self.backend, self.seat.max_length
        points = (uniforms(rng, _N_ANCHORS) * self.n_points).astype(np.int64)
        anchors = backend.fetch(backend.take(trials[-1].table, np.arange(len(fees)), points))
        anchors = np.ascontiguousarray(anchors[:, :_N_ANCHORS])
        code = np.zeros((N_PARENTS + self.effort.n_children, max_length + 1), INSTRUCTION)
        if rivals:
            highest = backend.lower(Jobs.bids(chain([Voter(0, tuple(rivals), 1.0)], 0.0)[None]))
            for trial in trials:
                backend.store(highest, trial.table, trial.table[-1:])
            code[:, -1] = (OPCODES["max"], 0, FEATURE, len(fees), 0.0)
        lengths, homes = np.zeros((2, len(code)), np.int64)
        for row, parent in enumerate(parents):
            lengths[row], code[row, : len(parent)] = len(parent), parent
        palette = make_palette(anchors, self.material.opcodes, self.material.n_registers)
        offspring = Offspring(code, lengths, homes, np.zeros(len(code)), palette, fees)
        count = -(-self.effort.n_generations // (1 + len(rivals) - len(self.seat.rivals)))
        length = evolve_offspring(backend, rng, offspring, trials, len(parents), count)
        self.work += program_cost(length, self.n_points) * count * len(code)
        return code[0, : lengths[0]], float(offspring.gains[0])

    def _scout(self, sample: Sample, usage: np.ndarray) -> np.ndarray:
        """A program that bids one feature, the best of a few."""
        pool = usage.nonzero()[0]
        if len(pool) < _MAX_SCOUTED:
            pool = np.arange(len(usage))
        if len(pool) > self.seat.n_scouts:
            pool = draw(self.rng, np.ones(len(pool)), self.seat.n_scouts)
        code = _copies(len(pool))
        self.work += _GATHER_COST * len(pool) * self.n_points
        best = self._screen(code, self._trial(sample, pool), pool).argmax()
        return _renumber(code[best, :1], pool[best])

    def _screen(self, code: np.ndarray, trial: Trial, features: Any = ...) -> np.ndarray:
        """The gains of a very short program per feature, at either sign, less its table's fee."""
        self.work += program_cost(0, self.n_points) * len(code)
        self.work += CALL_COST
        tape = self.backend.lower(Jobs.bids(code))
        sums = self.backend.sums(tape, trial.table, MOMENTS, trial.columns)
        gains = gains_of(sums, trial.scoring._replace(any_sign=True))
        return np.maximum(gains - self._table_fees[features] * trial.scoring.nat, 0)

    def _choose_features(
        self, trial: Trial, usage: np.ndarray, known: list[np.ndarray]
    ) -> tuple[np.ndarray, float]:
        """A sorted pool of features, drawn by gain and by use, and the median gain in nats.

        A feature's gain is its best alone or times one of a few partners, which finds those that
        matter only together. The features of the `known` programs are always in.
        """
        n_features, rng, code = len(usage), self.rng, _copies(len(usage))

        def sharpen(gains: np.ndarray) -> np.ndarray:
            return np.square(np.square(gains / (gains.max() or 1.0))) + 1e-12

        gains = self._screen(code, trial)
        noise = float(np.median(gains)) / trial.scoring.nat
        for partner in draw(rng, usage + 1e-3 * sharpen(gains), _N_PARTNERS):
            code[:, 1] = (OPCODES["mul"], 0, FEATURE, partner, 0.0)
            gains = np.maximum(gains, self._screen(code, trial))
        chances = sharpen(gains)
        parts = [
            draw(rng, chances, 32),
            draw(rng, usage + 1e-3 * chances, 32),
            draw(rng, np.ones(n_features), 2),
            *map(features_of, known),
        ]
        return np.sort(np.concatenate(parts)), noise
