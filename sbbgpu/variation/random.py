"""Random numbers for compiled code (SplitMix64), the same on every platform and NumPy release.

A generator is a one-element uint64 array, which the functions advance in place.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sbbgpu.jit import helper, jit

_STEP = np.uint64(0x9E3779B97F4A7C15)


def generator(seed: int) -> np.ndarray:
    return np.array([seed], np.uint64)


@helper
def random_bits(rng: np.ndarray) -> np.uint64:
    rng[0] += _STEP
    z = rng[0]
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


@helper
def uniform(rng: np.ndarray) -> float:
    """A number in [0, 1)."""
    return np.int64(random_bits(rng) >> np.uint64(11)) * 2.0**-53


@helper
def happens(rng: np.ndarray, chance: float) -> np.bool_:
    """`uniform(rng) < chance`, in integers."""
    if chance >= 1:
        rng[0] += _STEP
        return np.bool_(True)
    return np.int64(random_bits(rng) >> np.uint64(11)) < np.int64(np.ceil(chance * 2.0**53))


@intrinsic
def high_product(typing_context: Any, a: Any, b: Any) -> Any:
    """The upper half of the 128-bit product."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(factor, wide) for factor in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.int64(types.uint64, types.int64), generate


@helper
def below(rng: np.ndarray, count: int) -> np.int64:
    """An integer in [0, count)."""
    return high_product(random_bits(rng), count)


@helper
def two_of(rng: np.ndarray, count: int) -> tuple[int, int]:
    """Two different integers in [0, count)."""
    first, second = below(rng, count), below(rng, count - 1)
    return first, second + (second >= first)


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
