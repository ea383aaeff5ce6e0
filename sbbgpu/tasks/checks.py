"""Checks on the numbers and names that users hand to policies and tasks."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from sbbgpu.jit import jit
from sbbgpu.programs.arithmetic import LARGEST


def check_integer(what: str, value: Any, low: int, high: int) -> int:
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        raise ValueError(f"{what} must be an integer from {low} to {high:,}, not {value!r}")
    return int(value)


def check_seed(random_state: Any) -> int:
    return check_integer("random_state", random_state, 0, 2**48 - 1)


def check_names(what: str, names: Any, count: int) -> list[str]:
    texts = list(map(str, names)) if isinstance(names, Iterable) else []
    if isinstance(names, str) or len(texts) != count or len(set(texts)) != count:
        raise ValueError(f"{what} must list {count} different names, not {names!r}")
    return texts


def check_numbers(what: str, values: Any) -> np.ndarray:
    """`values` as an array of their own type. They must be real, and finite in float32."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{what} must have rows of one length") from None
    if array.dtype.kind in "biu":
        return array
    if array.dtype.kind != "f":
        raise ValueError(f"{what} must hold real numbers, not {array.dtype}")
    flat = array.ravel("K")
    if not _are_finite(flat if flat.dtype == np.float32 else np.asarray(flat, np.float64)):
        rows = np.array(array, np.float64, ndmin=1)
        at = np.argwhere(~(abs(rows) <= LARGEST))[0]
        raise ValueError(f"{what} must be finite in float32, but row {at[0]} holds {rows[*at]}")
    return array


@jit
def _are_finite(values: np.ndarray) -> bool:
    n_finite = 0
    for i in range(len(values)):
        n_finite += abs(values[i]) <= LARGEST
    return n_finite == len(values)
