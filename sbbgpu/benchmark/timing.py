"""Timing a call."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def timed(call: Callable[[], T]) -> tuple[T, float]:
    """The call's result, and its seconds."""
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def best_seconds(call: Callable[[], object], budget: float = 0.5) -> float:
    """The shortest of at least three timed calls, after one to warm up."""
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        times.append(timed(call)[1])
    return min(times)
