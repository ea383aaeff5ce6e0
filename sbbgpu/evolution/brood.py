"""The programs that compete for one seat: a few parents, and a generation of their children."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sbbgpu.backends.backend import Array, Backend
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.cpu_direct import sum_bids
from sbbgpu.backends.measures import MEASURES, MOMENTS
from sbbgpu.evolution.edits import Palette, breed_edits
from sbbgpu.jit import helper, inline, jit
from sbbgpu.programs.encoding import FEATURE
from sbbgpu.programs.lowering import Jobs, read_only

N_PARENTS = 8
_MOMENTS, _N_TERMS = MEASURES.index(MOMENTS), len(MOMENTS.graph)


class Worth(NamedTuple):
    """How the sums of `MOMENTS` turn into fitness, in a sample's units."""

    slope: float  # this and `curvature` are totals over the sample
    curvature: float
    ridge: float
    price: float
    thrift: float
    any_sign: bool  # whether the scale may be negative


class Brood(NamedTuple):
    code: np.ndarray  # parents first, best first; the last column is the same for all
    lengths: np.ndarray
    homes: np.ndarray
    gains: np.ndarray
    palette: Palette
    fees: np.ndarray  # per feature, paid by each instruction that reads it


@helper
def _gain(sums: np.ndarray, worth: Worth) -> float:
    """The drop in loss from a bid's best scale and offset, by a quadratic model."""
    mean = sums[1] / worth.curvature
    slope = sums[0] - worth.slope * mean
    if slope > 0 and not worth.any_sign:
        return 0.0
    return slope * slope / (max(sums[2] - sums[1] * mean, 0.0) + worth.ridge) / 2


@jit
def gains_of(sums: np.ndarray, worth: Worth) -> np.ndarray:
    gains = np.empty(len(sums))
    for i in range(len(sums)):
        gains[i] = _gain(sums[i], worth)
    return gains


@jit
def _select(brood: Brood, sums: np.ndarray, worth: Worth) -> int:
    """Score the last programs, and move the fittest of distinct gain to the front. Count those."""
    code, lengths, homes, gains = brood.code, brood.lengths, brood.homes, brood.gains
    for i in range(len(sums)):
        gains[len(code) - len(sums) + i] = _gain(sums[i], worth)
    fitness = np.empty(len(code))
    for i in range(len(code)):
        fitness[i] = gains[i] / (1 + worth.thrift * lengths[i]) - worth.price * lengths[i]
        for j in range(lengths[i]):
            if code[i, j]["mode"] == FEATURE:
                fitness[i] -= brood.fees[code[i, j]["source"]]
    words = code.view(np.uint32)
    for place in range(N_PARENTS):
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
    return N_PARENTS


def _generations(
    rng: np.ndarray,
    brood: Brood,
    jobs: Jobs,
    worth: Worth,
    n_parents: int,
    count: int,
    table: Array,
    columns: Array,
    score: Callable[..., np.ndarray],
) -> int:
    """Evolve the brood, and return the summed lengths of each generation's best program."""
    code, n_scored, total = brood.code, 0, 0
    for generation in range(count):
        p_fresh = 0.6 if generation < 2 else 0.0
        breed_edits(rng, code, brood.lengths, brood.homes, n_parents, brood.palette, p_fresh)
        unscored = Jobs(jobs.code, jobs.roots[n_scored:], jobs.members, jobs.starts, jobs.actions)
        n_parents = n_scored = _select(brood, score(unscored, table, columns), worth)
        total += brood.lengths[0]
    return total


_compiled_generations = inline(_generations)


@jit
def _score_here(jobs: Jobs, table: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return sum_bids(jobs, table, _MOMENTS, _N_TERMS, columns)


@jit
def _evolve_here(
    rng: np.ndarray,
    brood: Brood,
    jobs: Jobs,
    worth: Worth,
    n_parents: int,
    count: int,
    table: np.ndarray,
    columns: np.ndarray,
) -> int:
    return _compiled_generations(
        rng, brood, jobs, worth, n_parents, count, table, columns, _score_here
    )


def evolve_brood(
    backend: Backend,
    rng: np.ndarray,
    brood: Brood,
    worth: Worth,
    n_parents: int,
    n_generations: int,
    table: Array,
    columns: Array,
) -> int:
    """Run `_generations`: on one CPU thread wholly compiled, so that it never waits for the GIL."""
    jobs = Jobs.bids(read_only(brood.code))
    arguments = (rng, brood, jobs, worth, n_parents, n_generations, table, columns)
    if isinstance(backend, Cpu) and backend.n_threads == 1:
        return _evolve_here(*arguments)
    return _generations(
        *arguments, lambda jobs, *_: backend.sums(backend.lower(jobs), table, MOMENTS, columns)
    )
