"""Team-distance novelty and lexicase selection, after Bonson et al. (GECCO 2016 Companion)."""

import numpy as np

from sbbgpu.coevolution.points import nearest_mean
from sbbgpu.coevolution.population import Hosts
from sbbgpu.jit import jit
from sbbgpu.variation.random import below


@jit
def team_distances(hosts: Hosts, n_symbionts: int) -> np.ndarray:
    """Equation 2: one less the share of two hosts' active members that they have in common."""
    n_hosts = len(hosts.sizes)
    distances, active_in = np.empty((n_hosts, n_hosts)), np.full(n_symbionts, -1)
    for i in range(n_hosts):
        n_active = 0
        for seat in range(hosts.sizes[i]):
            if hosts.has_won[i, seat]:
                active_in[hosts.members[i, seat]] = i
                n_active += 1
        for j in range(i + 1):
            n_both, n_either = 0, n_active
            for seat in range(hosts.sizes[j]):
                is_common = active_in[hosts.members[j, seat]] == i
                n_both += hosts.has_won[j, seat] & is_common
                n_either += hosts.has_won[j, seat] & ~is_common
            distances[i, j] = distances[j, i] = (n_either - n_both) / max(1, n_either)
    return distances


def with_novelty(merits: np.ndarray, hosts: Hosts, n_symbionts: int, weight: float) -> np.ndarray:
    """Blend the merits, scaled to [0, 1], with the distance to the nearest tenth of the hosts."""
    novelty = nearest_mean(team_distances(hosts, n_symbionts), 1 + len(merits) // 10)
    return (1 - weight) * (merits - merits.min()) / (np.ptp(merits) or 1) + weight * novelty


def lexicase(rng: np.ndarray, outcomes: np.ndarray, count: int, replace: bool) -> np.ndarray:
    """Choose `count` rows, each by keeping only the best on one random point after another.

    Outcomes within a point's median absolute deviation of the best count as equal to it.
    """
    by_point = np.ascontiguousarray(outcomes.T)
    middle = len(outcomes) // 2
    medians = np.sort(by_point, axis=1)[:, middle, None]
    tolerances = np.sort(abs(by_point - medians), axis=1)[:, (len(outcomes) - 1) // 2].copy()
    return _lexicase(rng, by_point, tolerances, count, replace)


@jit
def _lexicase(
    rng: np.ndarray, by_point: np.ndarray, tolerances: np.ndarray, count: int, replace: bool
) -> np.ndarray:
    n_points, n_hosts = by_point.shape
    chosen, pool, order = np.empty(count, np.int64), np.arange(n_hosts), np.arange(n_points)
    is_free = np.ones(n_hosts, np.bool_)
    for turn in range(count):
        size = 0
        for host in range(n_hosts):
            pool[size] = host
            size += is_free[host]
        for i in range(n_points):
            if size == 1:
                break
            j = i + below(rng, n_points - i)
            order[i], order[j] = order[j], order[i]
            row = by_point[order[i]]
            best = row[pool[0]]
            for k in range(size):
                best = max(best, row[pool[k]])
            n_before, size = size, 0
            for k in range(n_before):
                pool[size] = pool[k]
                size += row[pool[k]] >= best - tolerances[order[i]]
        chosen[turn] = pool[below(rng, size)]
        is_free[chosen[turn]] = replace
    return chosen
