"""The functions that formulas call, with the operators' protection, on NumPy's float64."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sbbgpu.programs.arithmetic import LARGEST, SMALLEST


def finite(x: Any) -> Any:
    """0 for what float32 cannot hold."""
    return np.where((abs(x) >= SMALLEST) & (abs(x) <= LARGEST), x, 0.0)


def divide(a: Any, b: Any) -> Any:
    return np.where(b == 0, 0.0, a / np.where(b == 0, 1.0, b))


class Function(NamedTuple):
    compute: Callable[..., Any]
    meaning: str = ""  # where it is not the usual one
    low: float = -np.inf
    high: float = np.inf


def _wave(name: str) -> Function:
    wave = getattr(np, name)
    return Function(
        lambda a: np.where(abs(a) > 2.0**20, 0.0, wave(a)),
        f"{name}(a) is 0 if abs(a) > 2^20",
        -1,
        1,
    )


FUNCTIONS = {
    "abs": Function(np.abs, low=0),
    "min": Function(np.minimum),
    "max": Function(np.maximum),
    "cos": _wave("cos"),
    "sin": _wave("sin"),
    "sqrt": Function(lambda a: np.sqrt(abs(a)), "sqrt(a) is the root of abs(a)", low=0),
    "log": Function(
        lambda a: np.log(np.where(a == 0, 1.0, abs(a))),
        "log(a) is the natural logarithm of abs(a), and log(0) is 0",
    ),
    "exp": Function(
        lambda a: finite(np.exp(np.minimum(a, 100.0))),
        "exp(a), like any step, is 0 if its size is over 3.4e38 or under 4.7e-38",
        low=0,
    ),
    "negif": Function(
        lambda a, b: np.where(a < b, -a, a), "negif(a, b) is -a if a < b, and otherwise a"
    ),
    "slog": Function(
        lambda a: np.sign(a) * np.log1p(abs(a)), "slog(a) is sign(a) * log(1 + abs(a))"
    ),
}
