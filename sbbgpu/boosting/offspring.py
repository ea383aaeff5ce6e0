"""The programs that compete for one seat: a few parents, and a generation of their children."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sbbgpu.backends.backend import Array, Backend
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.cpu_direct import sum_bids
from sbbgpu.backends.measures import MEASURES, MOMENTS
from sbbgpu.jit import helper, inline, jit
from sbbgpu.programs.encoding import FEATURE
from sbbgpu.programs.lowering import Jobs, read_only
from sbbgpu.variation.edits import Palette, breed_edits

N_PARENTS = 8
_LONG_GENERATION = 1 << 20  # programs x points, beside which a call from Python is free
_MOMENTS, _N_TERMS = MEASURES.index(MOMENTS), len(MOMENTS.graph)


class Scoring(NamedTuple):
    """How the sums of `MOMENTS` turn into fitness, in a sample's units."""

    slope: float  # this and `curvature` are totals over the sample
    curvature: float
    ridge: float
    nat: float  # the gain that one nat of loss comes to
    price: float  # in nats per instruction
    thrift: float
    any_sign: bool  # whether the scale may be negative


class Trial(NamedTuple):
    """A sample that programs are scored on, and how many of them it keeps."""

    table: Array
    columns: Array
    scoring: Scoring
    n_kept: int


class Offspring(NamedTuple):
    code: np.ndarray  # parents first, best first; the last column is the same for all
    lengths: np.ndarray
    homes: np.ndarray
    gains: np.ndarray
    palette: Palette
    fees: np.ndarray  # nats per feature, paid by each instruction that reads it


@helper
def _gain(sums: np.ndarray, scoring: Scoring) -> float:
    """The drop in loss from a bid's best scale and offset, by a quadratic model."""
    mean = sums[1] / scoring.curvature
    slope = sums[0] - scoring.slope * mean
    if slope > 0 and not scoring.any_sign:
        return 0.0
    return slope * slope / (max(sums[2] - sums[1] * mean, 0.0) + scoring.ridge) / 2


@jit
def gains_of(sums: np.ndarray, scoring: Scoring) -> np.ndarray:
    gains = np.empty(len(sums))
    for i in range(len(sums)):
        gains[i] = _gain(sums[i], scoring)
    return gains


@jit
def _select(
    offspring: Offspring, sums: np.ndarray, scoring: Scoring, first: int, start: int, count: int
) -> int:
    """Score the programs from `first` on, and rank them with those from `start` on.

    Up to `count` of the fittest, each of distinct gain, move to `start`. Returns where they end.
    """
    code, lengths, homes, gains = (
        offspring.code,
        offspring.lengths,
        offspring.homes,
        offspring.gains,
    )
    stop = first + len(sums)
    for i in range(first, stop):
        gains[i] = _gain(sums[i - first], scoring)
    fitness, price = np.empty(stop), scoring.price * scoring.nat
    for i in range(start, stop):
        fitness[i] = gains[i] / (1 + scoring.thrift * lengths[i]) - price * lengths[i]
        for j in range(lengths[i]):
            if code[i, j]["mode"] == FEATURE:
                fitness[i] -= offspring.fees[code[i, j]["source"]] * scoring.nat
    words, end = code.view(np.uint32), min(start + count, stop)
    for place in range(start, end):
        best = place
        for i in range(place, stop):
            if place > start and gains[i] == gains[place - 1]:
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
    return end


def _generations(
    rng: np.ndarray,
    offspring: Offspring,
    jobs: Jobs,
    trials: tuple[Trial, Trial],
    n_parents: int,
    first: int,
    stop: int,
    score: Callable[..., np.ndarray],
) -> tuple[int, int]:
    """Evolve some generations. Returns the parents left, and the summed lengths of the best."""
    code, total = offspring.code, 0
    for generation in range(first, stop):
        p_fresh = 0.6 if generation < 2 else 0.0
        breed_edits(
            rng, code, offspring.lengths, offspring.homes, n_parents, offspring.palette, p_fresh
        )
        n_scored, end = n_parents if generation else 0, len(code)
        for is_final in range(2):
            table, columns, scoring, n_kept = trials[is_final]
            if n_kept:
                roots = jobs.roots[n_scored:end]
                unscored = Jobs(jobs.code, roots, jobs.members, jobs.starts, jobs.actions)
                sums = score(unscored, table, columns)
                end = _select(
                    offspring, sums, scoring, n_scored, 0 if is_final else n_scored, n_kept
                )
        n_parents = end
        total += offspring.lengths[0]
    return n_parents, total


_compiled_generations = inline(_generations)


@inline
def _score_here(jobs: Jobs, table: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return sum_bids(jobs, table, _MOMENTS, _N_TERMS, columns)


@jit
def _evolve_here(
    rng: np.ndarray,
    offspring: Offspring,
    jobs: Jobs,
    trials: tuple[Trial, Trial],
    n_parents: int,
    first: int,
    stop: int,
) -> tuple[int, int]:
    return _compiled_generations(rng, offspring, jobs, trials, n_parents, first, stop, _score_here)


def evolve_offspring(
    backend: Backend,
    rng: np.ndarray,
    offspring: Offspring,
    trials: Sequence[Trial],
    n_parents: int,
    n_generations: int,
) -> float:
    """Evolve the offspring, and return the mean length of each generation's best program.

    Of two trials, the first is a pretest: only the children that it keeps go on to the second.
    On one CPU thread the generations are wholly compiled, so that they never wait for the GIL.
    """

    def score(jobs: Jobs, table: Array, columns: Array) -> np.ndarray:
        return backend.sums(backend.lower(jobs), table, MOMENTS, columns)

    final, jobs, total = trials[-1], Jobs.bids(read_only(offspring.code)), 0
    pair = (trials[0] if len(trials) > 1 else final._replace(n_kept=0), final)
    # Between long generations, look whether other searches have ended and left us their threads.
    step = 1 if len(offspring.code) * final.table.shape[1] >= _LONG_GENERATION else n_generations
    for first in range(0, n_generations, step):
        is_serial = isinstance(backend, Cpu) and backend.n_threads == 1
        evolve = _evolve_here if is_serial else functools.partial(_generations, score=score)
        n_parents, lengths = evolve(rng, offspring, jobs, pair, n_parents, first, first + step)
        total += lengths
    return total / n_generations
