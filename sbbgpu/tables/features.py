"""`Features`: the inputs that programs read, each computed from one of the user's columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sbbgpu.jit import jit
from sbbgpu.programs.llvm import apply_operator
from sbbgpu.programs.operators import OPCODES

# With z = (value - center) / spread, where a missing value is `fill`:
SCALED = 0  # z
SQUASHED = 1  # sign(z) log(1 + |z|)
IS_MISSING = 2  # 1 where the value is missing
IS_CATEGORY = 3  # 1 where the code is `center`
RATED = 4  # rates[center + code] for the `spread` known codes, and otherwise 0; `fill` is the class

FEATURE = np.dtype(
    [("column", "<i4"), ("kind", "<i4"), ("center", "<f8"), ("spread", "<f8"), ("fill", "<f8")]
)
BLOCK_VALUES = 1 << 20
_LARGEST = float(np.finfo(np.float32).max)
_LOG = OPCODES["log"]


@jit
def _compute(
    values: np.ndarray, places: np.ndarray, specs: np.ndarray, rates: np.ndarray, out: np.ndarray
) -> None:
    """Feature `j` of each point, from row `places[j]` of the (columns, points) `values`."""
    zero = np.float32(0)
    for j in range(len(specs)):
        column, result = values[places[j]], out[j]
        kind, center, spread = specs[j]["kind"], specs[j]["center"], specs[j]["spread"]
        fill = specs[j]["fill"]
        for i in range(len(column)):
            value = column[i]
            if kind == IS_MISSING:
                result[i] = value != value
            elif kind == IS_CATEGORY:
                result[i] = value == center
            elif kind == RATED:
                result[i] = rates[int(center + value)] if 0 <= value < spread else zero
            else:
                z = ((value if value == value else fill) - center) / spread
                result[i] = max(-_LARGEST, min(z, _LARGEST))
        if kind == SQUASHED:
            for i in range(len(result)):
                size = apply_operator(_LOG, zero, abs(result[i]) + np.float32(1), zero)
                result[i] = size if result[i] > 0 else -size


def dense_columns(X: Any, columns: np.ndarray) -> np.ndarray:
    """Some columns of an array or sparse matrix, as the rows of a float64 array."""
    part = X[:, columns]
    return np.ascontiguousarray((part if isinstance(X, np.ndarray) else part.toarray()).T, float)


@dataclass(frozen=True, eq=False)
class Features:
    specs: np.ndarray  # of dtype FEATURE
    rates: np.ndarray  # float32

    def __len__(self) -> int:
        return len(self.specs)

    def __getitem__(self, index: np.ndarray) -> Features:
        return Features(self.specs[index], self.rates)

    def compute(self, X: Any) -> np.ndarray:
        """Float32 (points, features), from the result of `Columns.to_numbers`."""
        columns, places = np.unique(self.specs["column"], return_inverse=True)
        result = np.empty((len(self), X.shape[0]), np.float32)
        step = max(1, BLOCK_VALUES // len(self))
        for start in range(0, X.shape[0], step):
            values = dense_columns(X[start : start + step], columns)
            block = np.empty((len(self), values.shape[1]), np.float32)
            _compute(values, places, self.specs, self.rates, block)
            result[:, start : start + step] = block
        return result.T
