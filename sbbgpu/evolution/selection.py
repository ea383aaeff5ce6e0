"""Fitness, removal and pruning: sections 3.2.6, 3.2.7 and 3.3.1 of the thesis.

`outcomes` is (hosts, points), in [0, 1]. Sums run in a fixed order, so every machine agrees.
"""

import numpy as np

from sbbgpu.evolution.breeding import remove_member
from sbbgpu.evolution.population import Hosts, Symbionts
from sbbgpu.evolution.random import below
from sbbgpu.jit import jit

_NOTHING = 1e-9  # a mean outcome below this counts as failure by every host


@jit
def fitness(outcomes: np.ndarray, exponent: int) -> tuple[np.ndarray, np.ndarray]:
    """Each host's shared fitness (equation 3.7), and each point's raw fitness (3.3 and 3.4)."""
    n_hosts, n_points = outcomes.shape
    totals = np.zeros(n_points)
    for host in range(n_hosts):
        for point in range(n_points):
            totals[point] += outcomes[host, point]
    inverses, means = np.empty(n_points), np.empty(n_points)
    for point in range(n_points):
        means[point] = totals[point] / n_hosts
        inverses[point] = 1 / totals[point] if means[point] > _NOTHING else 0.0

    host_fitness, point_fitness = np.zeros(n_hosts), np.zeros(n_points)
    solvers, shares = np.zeros(n_points), totals
    for host in range(n_hosts):
        row = outcomes[host]
        for point in range(n_points):
            solvers[point] += row[point] >= means[point]
            shares[point] = row[point] * inverses[point] if exponent else row[point]
        for _ in range(exponent - 1):
            for point in range(n_points):
                shares[point] *= row[point] * inverses[point]
        total = 0.0
        for point in range(n_points):
            total += shares[point]
        host_fitness[host] = total
    for point in range(n_points):
        if inverses[point]:
            point_fitness[point] = 1 + (1 - solvers[point]) / n_hosts
    return host_fitness, point_fitness


def rank(order: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Sort the slots in `order` from the least fit up. Equals keep their order."""
    return order[scores[order].argsort(kind="stable")]


@jit
def remove_and_prune(
    rng: np.ndarray, hosts: Hosts, symbionts: Symbionts, removed: np.ndarray, from_size: int
) -> None:
    """Empty the `removed` hosts. Take members that never won from those of `from_size` or more."""
    for i in range(len(removed)):
        for seat in range(hosts.sizes[removed[i]] - 1, -1, -1):
            remove_member(hosts, symbionts, removed[i], seat)
    for host in range(len(hosts.sizes)):
        if hosts.sizes[host] < from_size:
            continue
        n_idle = 0
        for seat in range(hosts.sizes[host]):
            n_idle += not hosts.has_won[host, seat]
        while n_idle and hosts.sizes[host] > 2:
            seat = below(rng, hosts.sizes[host])
            if not hosts.has_won[host, seat]:
                remove_member(hosts, symbionts, host, seat)
                n_idle -= 1
