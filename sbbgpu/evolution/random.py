"""Random numbers for compiled code (SplitMix64), the same on every platform and NumPy release.

A generator is a one-element uint64 array, which the functions advance in place.
"""

import numpy as np

from sbbgpu.jit import helper, jit


def generator(seed: int) -> np.ndarray:
    return np.array([seed], np.uint64)


@helper
def random_bits(rng: np.ndarray) -> np.uint64:
    rng[0] += np.uint64(0x9E3779B97F4A7C15)
    z = rng[0]
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


@helper
def uniform(rng: np.ndarray) -> float:
    """A number in [0, 1)."""
    return np.int64(random_bits(rng) >> np.uint64(11)) * 2.0**-53


@helper
def below(rng: np.ndarray, count: int) -> np.int64:
    """An integer in [0, count)."""
    return np.int64(uniform(rng) * count)


@helper
def bell(rng: np.ndarray) -> float:
    """A roughly normal number, with mean 0 and variance 1."""
    return 2 * (uniform(rng) + uniform(rng) + uniform(rng)) - 3


@jit
def uniforms(rng: np.ndarray, count: int) -> np.ndarray:
    values = np.empty(count)
    for i in range(count):
        values[i] = uniform(rng)
    return values


def spawn(rng: np.ndarray) -> np.ndarray:
    """A generator of its own for work that may run on another thread."""
    return generator(int(uniforms(rng, 1)[0] * 2**53))


def draw(rng: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Indices, with replacement, in proportion to `weights`."""
    totals = weights.cumsum()
    return totals.searchsorted(uniforms(rng, count) * totals[-1])
