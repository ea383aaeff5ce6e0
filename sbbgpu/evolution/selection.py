"""Fitness, removal and pruning: sections 3.2.6, 3.2.7 and 3.3.1 of the thesis.

`outcomes` is (hosts, points), in [0, 1]. Sums run in a fixed order, so every machine agrees.
"""

import numpy as np

from sbbgpu.evolution.breeding import remove_member
from sbbgpu.evolution.population import Hosts, Symbionts
from sbbgpu.evolution.random import below
from sbbgpu.jit import jit

_NOTHING = 1e-9  # a mean outcome below this counts as failure by every host
_FRACTION_STEPS = 2**16  # the sharing exponent is rounded up to a multiple of one over this


def to_unit_interval(rewards: np.ndarray) -> np.ndarray:
    """Rewards as they are if they lie in [0, 1], and otherwise stretched to fill it."""
    low, high = float(rewards.min()), float(rewards.max())
    if low >= 0 and high <= 1:
        return rewards
    return ((rewards.astype(np.float64) - low) / (high - low or 1)).astype(np.float32)


@jit
def fitness(outcomes: np.ndarray, exponent: float) -> tuple[np.ndarray, np.ndarray]:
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
    solvers, shares, bases = np.zeros(n_points), totals, np.empty(n_points)
    whole, fraction = divmod(np.int64(np.ceil(exponent * _FRACTION_STEPS)), _FRACTION_STEPS)
    for host in range(n_hosts):
        row = outcomes[host]
        for point in range(n_points):
            solvers[point] += row[point] >= means[point]
            bases[point] = row[point] * inverses[point]
            shares[point] = bases[point] if whole else 1.0 if exponent else row[point]
        for _ in range(whole - 1):
            for point in range(n_points):
                shares[point] *= bases[point]
        rest = fraction
        while rest:  # a square root per binary digit, since `pow` differs between platforms
            digit, rest = divmod(2 * rest, _FRACTION_STEPS)
            for point in range(n_points):
                bases[point] = np.sqrt(bases[point])
                shares[point] *= bases[point] if digit else 1.0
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
