"""`Features`: the inputs that programs read, each computed from one of the user's columns."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numba.extending import intrinsic
from scipy import sparse

from sbbgpu.backends.arrays import gpu_of, library_of
from sbbgpu.backends.feature_kinds import IS_MISSING, RATED, SQUASH_GRAPH, SQUASHED
from sbbgpu.jit import entry, jit
from sbbgpu.programs.arithmetic import LARGEST
from sbbgpu.programs.llvm import clean_scalar, scalar_function
from sbbgpu.tables.columns import FLOATS

FEATURE = np.dtype(
    [("column", "<i4"), ("kind", "<i4"), ("center", "<f8"), ("spread", "<f8"), ("fill", "<f8")]
)
BLOCK_VALUES = 1 << 20
_FEW_USED = 4  # columns per one in use, beyond which only those travel to a GPU
_TILE = 256  # rows, which stay in the cache while their columns are read
_SMALLEST_NORMAL = 2.0**-126
_squash = scalar_function(SQUASH_GRAPH)


@intrinsic
def _load(typing_context: Any, address: Any, kind: Any) -> Any:
    """The number at an address. One compiled function can then read arrays of any layout."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.inttoptr(arguments[0], pointer), align=1)

    return kind.instance_type(address, kind), generate


@jit
def _compute(
    layout: tuple[int, ...], plan: np.ndarray, rates: np.ndarray, out: np.ndarray, offset: int
) -> None:
    """Fill a row of `out`, from `offset` on, per row of `plan`. `layout` describes the input."""
    address, n_points, row_pitch, column_pitch, item_size = layout
    zero, values = np.float32(0), np.empty(_TILE)
    for start in range(0, n_points, _TILE):
        count = min(_TILE, n_points - start)
        for j in range(len(plan)):
            kind, center, spread, fill = plan[j, 1], plan[j, 2], plan[j, 3], plan[j, 4]
            first = address + start * row_pitch + np.int64(plan[j, 0]) * column_pitch
            result = out[j, offset + start :]
            if j and plan[j, 0] == plan[j - 1, 0]:
                pass  # `values` still holds this column
            elif item_size == 4:
                for i in range(count):
                    values[i] = _load(first + i * row_pitch, np.float32)
            else:
                for i in range(count):
                    value = _load(first + i * row_pitch, np.float64)
                    values[i] = np.float32(value) if plan[j, 5] else value
            if kind <= SQUASHED:
                for i in range(count):
                    z = ((values[i] if values[i] == values[i] else fill) - center) / spread
                    result[i] = clean_scalar(np.float32(max(-LARGEST, min(z, LARGEST))))
            elif kind == RATED:
                for i in range(count):
                    is_known = 0 <= values[i] < spread
                    result[i] = clean_scalar(rates[int(center + values[i])]) if is_known else zero
            else:
                for i in range(count):
                    value = values[i]
                    result[i] = value != value if kind == IS_MISSING else value == center
            if kind == SQUASHED:
                for i in range(count):
                    result[i] = _squash(result[i])


@entry
def _scatter(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    """Add some rows of a CSR matrix to `out`. `places` gives each column's place there, or -1."""
    for row in range(len(out)):
        for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column = np.uint64(columns[i])
            if column < np.uint64(len(places)) and places[column] >= 0:
                out[row, places[column]] += values[i]


def dense_columns(X: Any, columns: np.ndarray) -> np.ndarray:
    """Some columns of an array or sparse matrix, as the rows of a float64 array beside it."""
    part = X[:, columns].toarray() if sparse.issparse(X) else X[:, columns]
    if part.dtype == np.float32:  # a GPU reads subnormal numbers as 0
        part *= abs(part) >= _SMALLEST_NORMAL
    return part.T.astype(np.float64, order="C")


@dataclass(frozen=True, eq=False)
class Features:
    specs: np.ndarray  # of dtype FEATURE
    rates: np.ndarray  # float32
    # The columns that are read as float32, so that either precision gives one answer.
    rounded: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))

    def __len__(self) -> int:
        return len(self.specs)

    def __getitem__(self, index: np.ndarray) -> Features:
        return Features(self.specs[index], self.rates, self.rounded)

    @property
    def table_sizes(self) -> np.ndarray:
        """How many stored rates each feature can read."""
        return np.where(self.specs["kind"] == RATED, self.specs["spread"], 0).astype(np.int64)

    def compute(self, X: Any) -> np.ndarray:
        """Float32 (points, features), from the result of `Columns.to_numbers`, beside it."""
        table = library_of(X).empty((len(self), X.shape[0]), np.float32)
        self.fill(X, range(X.shape[0]), table)
        return table.T

    def fill(self, X: Any, rows: range, table: np.ndarray) -> None:
        """Write the clean values of consecutive `rows` to a C-ordered float32 `table`."""
        if X.shape[1] < self._n_columns:
            raise ValueError(f"X has {X.shape[1]} columns, but needs {self._n_columns}")
        if not sparse.issparse(X):
            self._fill_dense(X[rows.start : rows.stop], table, 0)
            return
        places, narrow = self._in_use
        X, step = X.tocsr(), max(1, BLOCK_VALUES // (1 + narrow._n_columns))
        for start in rows[::step]:
            block = np.zeros((min(step, rows.stop - start), narrow._n_columns), X.dtype)
            _scatter(X.indptr[start:], X.indices, X.data, places, block)
            narrow._fill_dense(block, table, start - rows.start)

    def _fill_dense(self, X: np.ndarray, table: np.ndarray, offset: int) -> None:
        if X.dtype not in FLOATS:
            X = X.astype(np.float64)
        if gpu := gpu_of(table):
            places, narrow = self._in_use
            is_wasteful = isinstance(X, np.ndarray) and X.shape[1] > _FEW_USED * narrow._n_columns
            X, features = (X[:, np.flatnonzero(places >= 0)], narrow) if is_wasteful else (X, self)
            return gpu.compute_features(X, features._plan, self.rates, table[:, offset:])
        layout = (X.ctypes.data, len(X), *X.strides, X.itemsize)
        _compute(layout, self._plan, self.rates, table, offset)

    @cached_property
    def _plan(self) -> np.ndarray:
        """Per feature: the fields of its spec, and whether its column is rounded."""
        fields = [self.specs[name] for name in ("column", "kind", "center", "spread", "fill")]
        return np.stack([*fields, np.isin(fields[0], self.rounded)], axis=1, dtype=np.float64)

    @cached_property
    def _n_columns(self) -> int:
        return int(self.specs["column"].max(initial=-1)) + 1

    @cached_property
    def _in_use(self) -> tuple[np.ndarray, Features]:
        """Each column's place among those in use, and the features of a table of only those."""
        specs, places = self.specs.copy(), np.full(self._n_columns, -1, np.int32)
        columns, specs["column"] = np.unique(specs["column"], return_inverse=True)
        places[columns] = np.arange(len(columns))
        return places, Features(specs, self.rates, np.flatnonzero(np.isin(columns, self.rounded)))
