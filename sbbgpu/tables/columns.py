"""`Columns`: the user's columns, and their values as plain numbers."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype
from scipy import sparse

from sbbgpu.backends.backend import is_on_gpu
from sbbgpu.jit import entry
from sbbgpu.programs.arithmetic import LARGEST

UNSEEN = -1.0  # the code of a category that training did not have
FLOATS = (np.dtype(np.float64), np.dtype(np.float32))  # what compiled code reads
_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATES = {"date", "datetime"}
_FEW_CELLS = 512  # up to here, a loop over cells costs less than pandas does for each column


def as_frame(X: Any) -> pd.DataFrame | None:
    """`X` as a pandas frame, if it is any library's data frame."""
    if isinstance(X, pd.DataFrame):
        return X
    if not hasattr(X, "columns"):
        return None
    if isinstance(X, pa.Table | pa.RecordBatch):  # Its metadata would make an index of columns.
        return X.to_pandas(ignore_metadata=True, date_as_object=False)
    if hasattr(X, "to_pandas"):  # which keeps text in Arrow's form
        return X.to_pandas()
    return pd.DataFrame({name: np.asarray(X[name]) for name in X.columns})


def float_type(dtypes: Iterable[Any]) -> type:
    """float32 if it holds every value of these types, and otherwise float64."""
    is_narrow = all(isinstance(t, np.dtype) and np.can_cast(t, np.float32) for t in set(dtypes))
    return np.float32 if is_narrow else np.float64


@entry
def _has_large(values: np.ndarray) -> bool:
    found = False
    for i in range(len(values)):
        found |= abs(values[i]) > np.float32(LARGEST)
    return found


def _exceeds_float32(values: np.ndarray) -> bool:
    if is_on_gpu(values):
        return bool((abs(values) > LARGEST).any())
    if values.flags.forc and values.dtype in FLOATS:
        return _has_large(values.ravel("K"))
    if values.dtype.kind != "f":
        return False
    contiguous: Any = ["readonly", "contig"]  # NumPy's stubs misspell this flag
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    pieces: Any = np.nditer(values, flags, contiguous, np.float64, casting="same_kind")
    return any(map(_has_large, pieces))  # each is small enough to stay in the cache


def _factorize(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Codes (-1 where missing) and their spellings. 2.0 and 2 are the same category."""
    if isinstance(column.dtype, pd.StringDtype):  # spelled already
        codes, values = column.array.factorize()
        return codes, values.to_numpy().tolist()
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise ValueError(f"column {column.name!r} must hold single values: {error}") from None
    if column.dtype == object and any(not isinstance(v, str) and v in (0, 1) for v in values):
        codes, values = pd.factorize(column.map(_spell, "ignore"))  # True equals 1, but is not "1"
    return codes, list(map(_spell, values))


def _coded(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """`_factorize`, but perhaps with spellings that no row has. A categorical has its codes."""
    if isinstance(values := column.array, pd.Categorical):
        categories = values.categories
        if len(categories) <= len(values) and categories.inferred_type == "string":
            return values.codes, categories.to_numpy().tolist()
    return _factorize(column)


def _spell(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _code(cell: object, codes: dict[str, int]) -> float:
    if cell is None or cell != cell:
        return np.nan
    if isinstance(cell, float):
        raise ValueError("its spelling depends on the column's type")
    return codes.get(str(cell), UNSEEN)


def _is_text(column: pd.Series, old_rules: bool) -> bool:
    numeric = _NUMERIC if old_rules else _NUMERIC | _DATES
    return infer_dtype(column) not in numeric and column.dtype.kind not in "mM"


def _since_1970(times: pd.Series) -> pd.Series:
    epoch = pd.Timestamp(0, tz=times.dt.tz)
    try:
        return times - epoch
    except pd.errors.OutOfBoundsDatetime:  # Nanoseconds span only the years 1677 to 2262.
        return times - epoch.as_unit("s")


def _numbers(column: pd.Series) -> np.ndarray:
    """A time becomes seconds since 1970."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()
    if column.dtype == object and infer_dtype(column) in _DATES:
        column = pd.to_datetime(column, utc=True)
    if column.dtype.kind in "mM":
        if isinstance(column.dtype, pd.ArrowDtype):
            column = pa.array(column).to_pandas(date_as_object=False).rename(column.name)
        column = (column if column.dtype.kind == "m" else _since_1970(column)).dt.total_seconds()
    try:
        return column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"column {column.name!r} must hold numbers or times (see pandas.to_datetime): {error}"
        ) from None


@dataclass(frozen=True)
class Columns:
    names: list[str]
    categories: dict[int, list[str]]  # per text column; a value's code is its position
    # All of a training file's columns if some were left out, to line up files without a header.
    in_file: tuple[str, ...] = ()
    # The columns that a training file spelled as dates, and whether the day came first, if known.
    dates: dict[str, bool | None] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"dates": {}} | state)  # a model pickled by 0.2.0 has none

    def describe(self) -> dict[str, Any]:
        """The entries of a stored file's document."""
        categories = list(self.categories.items())
        entries = {"columns": self.names, "categories": categories, "file_columns": self.in_file}
        return entries | ({"file_dates": self.dates} if self.dates else {})

    @classmethod
    def restore(cls, document: dict[str, Any]) -> Columns:
        """The inverse of `describe`. Raises ValueError, TypeError or KeyError for a faulty one."""
        names, categories = document["columns"], dict(document["categories"])
        in_file = document.get("file_columns", [])
        for texts in (names, in_file, *categories.values()):
            if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
                raise ValueError("a list of columns or categories is malformed")
        for i, texts in categories.items():
            if type(i) is not int or not 0 <= i < len(names) or len(set(texts)) < len(texts):
                raise ValueError("the categories do not match the columns")
        dates = document.get("file_dates", {})
        if not (
            isinstance(dates, dict) and all(isinstance(v, bool | None) for v in dates.values())
        ):
            raise ValueError("the columns of dates are malformed")
        return cls(names, categories, tuple(in_file), dates)

    @classmethod
    def of(cls, X: Any, old_rules: bool = False) -> Columns:
        """Describe a pandas frame, or a numeric array or sparse matrix.

        With `old_rules`, which are for the checkpoints of version 0.2.0, date objects are text.
        """
        if not isinstance(X, pd.DataFrame):
            return cls([f"x{i}" for i in range(X.shape[1])], {})
        suspects = [i for i, dtype in enumerate(X.dtypes) if dtype.kind not in "biuf"]
        texts = [i for i in suspects if _is_text(X.iloc[:, i], old_rules)]
        categories = {i: sorted(set(_factorize(X.iloc[:, i])[1])) for i in texts}
        return cls([str(name) for name in X.columns], categories)

    def to_numbers(self, X: Any, needed: Container[int] | None = None) -> Any:
        """The same table as a numeric array or sparse matrix, with NaN where a value is missing.

        A text column that is not `needed` may get any codes.
        """
        if isinstance(X, pd.DataFrame):
            X = self._frame_numbers(X, self.categories if needed is None else needed)
        if _exceeds_float32(X.data if sparse.issparse(X) else X):
            row, column = (int(at[0]) for at in (abs(X) > LARGEST).nonzero())
            raise ValueError(
                f"column {self.names[column]!r} holds infinity or a value too large for float32, "
                f"in row {row}"
            )
        return X

    def _frame_numbers(self, frame: pd.DataFrame, needed: Container[int]) -> np.ndarray:
        if self.categories and frame.size <= _FEW_CELLS:
            with contextlib.suppress(ValueError):  # the general way below finds any real fault
                return self._plain_cells(frame.to_numpy(object, copy=True))
        dtypes = frame.dtypes.tolist()
        kinds = {dtype.kind for dtype in dtypes}
        if "c" in kinds:
            raise ValueError("Complex data not supported")
        if not self.categories and kinds <= set("biuf"):
            if all(isinstance(dtype, np.dtype) for dtype in dtypes):
                return frame.to_numpy(float_type(dtypes))
            return frame.to_numpy(np.float64, na_value=np.nan)
        numbers = np.zeros(frame.shape, order="F")
        for i, (_, column) in enumerate(frame.items()):
            if i not in self.categories:
                numbers[:, i] = _numbers(column)
            elif i in needed:
                codes, spellings = _coded(column)
                known = [self._codes[i].get(text, UNSEEN) for text in spellings]
                numbers[:, i] = np.array([*known, np.nan]).take(codes)
        return numbers

    def _plain_cells(self, cells: np.ndarray) -> np.ndarray:
        """Convert cells one by one. Raises ValueError for any but Python's own text and numbers."""
        if not set(map(type, cells.flat)) <= {str, int, float, bool, type(None)}:
            raise ValueError("not plain")
        for i, codes in self._codes.items():
            cells[:, i] = [_code(cell, codes) for cell in cells[:, i].tolist()]
        return cells.astype(np.float64)

    @cached_property
    def _codes(self) -> dict[int, dict[str, int]]:
        return {
            i: {text: code for code, text in enumerate(texts)}
            for i, texts in self.categories.items()
        }
