"""Which points stay, and which breed: sections 3.2.3, 3.2.6 and 6.3.3 of the thesis."""

import functools

import numpy as np

from sbbgpu.coevolution.arena import Arena
from sbbgpu.jit import jit
from sbbgpu.settings import ThesisSettings
from sbbgpu.variation.random import draw, uniforms


@jit
def shared_distinctions(outcomes: np.ndarray) -> np.ndarray:
    """A point tells two hosts apart if one beats the other. Equation 3.7 shares the credit."""
    n_hosts, n_points = outcomes.shape
    scores = np.zeros(n_points)
    for i in range(n_hosts):
        for j in range(n_hosts):
            count = 0
            for point in range(n_points):
                count += outcomes[i, point] > outcomes[j, point]
            share = 1 / max(1.0, np.float64(count) * count * count)
            for point in range(n_points):
                scores[point] += share if outcomes[i, point] > outcomes[j, point] else 0.0
    return scores


def nearest_mean(distances: np.ndarray, count: int) -> np.ndarray:
    """The mean of each row's `count` smallest entries, apart from its own 0."""
    return np.sort(distances, axis=1)[:, 1 : count + 1].mean(axis=1)


def isolation(distances: np.ndarray, n_neighbours: int) -> np.ndarray:
    """The reward of equation 3.5, from 0 for a point in a crowd up to 1."""
    scaled = distances / np.float64(distances.max() or 1)
    return np.square(nearest_mean(np.square(scaled), n_neighbours))


def point_fitness(
    rng: np.ndarray, arena: Arena, outcomes: np.ndarray, raw: np.ndarray, settings: ThesisSettings
) -> np.ndarray:
    """The fitness under `point_selection`, where `raw` is that of equation 3.3."""
    kind = settings.point_selection
    if kind == "rss":
        return uniforms(rng, len(raw))
    if kind == "dst":
        raw = shared_distinctions(outcomes)
    if kind in ("sbb", "dst") and arena.is_structured:
        return raw * isolation(arena.distances(), settings.n_neighbours)
    return raw


@functools.lru_cache(4)
def _no_parents(count: int) -> np.ndarray:
    return np.broadcast_to(-1, count)


def choose_parents(
    rng: np.ndarray, arena: Arena, fitness: np.ndarray, count: int, settings: ThesisSettings
) -> np.ndarray:
    """The parents of `count` new points, by roulette (algorithm 3.2). -1 asks for a random one."""
    if not arena.is_structured or settings.point_selection in ("rss", "sss") or not fitness.any():
        return _no_parents(count)
    living = fitness.nonzero()[0]
    parents = living[draw(rng, fitness[living], count)]
    return np.where(uniforms(rng, count) < settings.p_mutate_point, parents, -1)
