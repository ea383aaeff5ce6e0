"""Fitness, removal and pruning: sections 3.2.6, 3.2.7 and 3.3.1 of the thesis.

`outcomes` is (hosts, points), in [0, 1]. Sums run in a fixed order, so every machine agrees.
"""

import numpy as np

from sbbgpu.coevolution.breeding import remove_member
from sbbgpu.coevolution.population import Hosts, Symbionts
from sbbgpu.jit import entry, helper, jit
from sbbgpu.variation.random import below

_FEW = 256  # up to here, comparing all pairs with vector instructions beats sorting
_NOTHING = 1e-9  # a mean outcome below this counts as failure by every host
_FRACTION_STEPS = 2**16  # the sharing exponent is rounded up to a multiple of one over this


def to_unit_interval(rewards: np.ndarray) -> np.ndarray:
    """Rewards as they are if they lie in [0, 1], and otherwise stretched to fill it."""
    low, high = float(rewards.min()), float(rewards.max())
    if low >= 0 and high <= 1:
        return rewards
    return ((rewards.astype(np.float64) - low) / (high - low or 1)).astype(np.float32)


@helper
def _raise(bases: np.ndarray, exponent: float, powers: np.ndarray) -> None:
    """Multiply `powers` by `bases` to the `exponent`. This spoils `bases`."""
    whole, rest = divmod(np.int64(np.ceil(exponent * _FRACTION_STEPS)), _FRACTION_STEPS)
    for _ in range(whole):
        for i in range(len(bases)):
            powers[i] *= bases[i]
    while rest:  # a square root per binary digit, since `pow` differs between platforms
        digit, rest = divmod(2 * rest, _FRACTION_STEPS)
        for i in range(len(bases)):
            bases[i] = np.sqrt(bases[i])
            powers[i] *= bases[i] if digit else 1.0


@helper
def _raw_fitness(n_solvers: float, n_hosts: int) -> float:
    """Equation 3.3."""
    return 1 + (1 - n_solvers) / n_hosts if n_solvers else 0.0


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

    host_fitness, point_fitness = np.zeros(n_hosts), np.empty(n_points)
    solvers, shares, bases = np.zeros(n_points), np.empty(n_points), np.empty(n_points)
    for host in range(n_hosts):
        row = outcomes[host]
        for point in range(n_points):
            solvers[point] += row[point] >= means[point]
            bases[point] = row[point] * inverses[point]
            shares[point] = 1.0 if exponent else row[point]
        _raise(bases, exponent, shares)
        total = 0.0
        for point in range(n_points):
            total += shares[point]
        host_fitness[host] = total
    for point in range(n_points):
        point_fitness[point] = _raw_fitness(solvers[point] if inverses[point] else 0.0, n_hosts)
    return host_fitness, point_fitness


@jit
def binary_fitness(hits: np.ndarray, exponent: float) -> tuple[np.ndarray, np.ndarray]:
    """`fitness` for outcomes of 0 or 1, where all who solve a point get the same share of it."""
    n_hosts, n_points = hits.shape
    solvers = np.zeros(n_points, np.float32)
    for host in range(n_hosts):
        for point in range(n_points):
            solvers[point] += hits[host, point]
    bases, shares, point_fitness = np.empty(n_points), np.empty(n_points), np.empty(n_points)
    for point in range(n_points):
        n_solvers = np.float64(solvers[point])
        bases[point], shares[point] = 1 / max(1.0, n_solvers), 1.0
        point_fitness[point] = _raw_fitness(n_solvers, n_hosts)
    _raise(bases, exponent, shares)

    host_fitness = np.empty(n_hosts)
    for first in range(0, n_hosts, 3):  # three sums at a time, since each addition has to wait
        second, third = min(first + 1, n_hosts - 1), min(first + 2, n_hosts - 1)
        a = b = c = 0.0
        for point in range(n_points):
            a += shares[point] * hits[first, point]
            b += shares[point] * hits[second, point]
            c += shares[point] * hits[third, point]
        host_fitness[first], host_fitness[second], host_fitness[third] = a, b, c
    return host_fitness, point_fitness


def rank(order: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Sort the slots in `order` from the least fit up. Equals keep their order."""
    if len(order) <= _FEW and scores.dtype == np.float64:
        return _rank_by_counting(order, scores)
    return order[scores[order].argsort(kind="stable")]


@jit
def _rank_by_counting(order: np.ndarray, scores: np.ndarray) -> np.ndarray:
    count = len(order)
    values, ranked, n_tied = np.empty(count), np.empty(count, np.int64), np.zeros(count, np.int64)
    for i in range(count):
        values[i] = np.inf if np.isnan(scores[order[i]]) else scores[order[i]]
    for i in range(count):
        n_lower = 0
        for j in range(count):
            n_lower += values[j] < values[i]
        ranked[n_lower + n_tied[n_lower]] = order[i]
        n_tied[n_lower] += 1
    return ranked


@entry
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
