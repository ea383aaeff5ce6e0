"""`Columns`: the user's columns, and their values as plain numbers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

UNSEEN = -1.0  # the code of a category that training did not have
_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_LARGEST = float(np.finfo(np.float32).max)


def as_frame(X: Any) -> pd.DataFrame | None:
    """`X` as a pandas frame, if it is any library's data frame."""
    if isinstance(X, pd.DataFrame):
        return X
    if not hasattr(X, "columns"):
        return None
    names = getattr(X, "column_names", X.columns)
    return pd.DataFrame({name: np.asarray(X[name]) for name in names})


def float_type(dtypes: Iterable[Any]) -> type:
    """float32 if it holds every value of these types, and otherwise float64."""
    is_narrow = all(isinstance(t, np.dtype) and np.can_cast(t, np.float32) for t in set(dtypes))
    return np.float32 if is_narrow else np.float64


def _factorize(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Codes (-1 where missing) and their spellings. 2.0 and 2 are the same category."""
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise ValueError(f"column {column.name!r} must hold single values: {error}") from None
    if column.dtype == object and any(not isinstance(v, str) and v in (0, 1) for v in values):
        codes, values = pd.factorize(column.map(_spell, "ignore"))  # True equals 1, but is not "1"
    return codes, list(map(_spell, values))


def _spell(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _is_text(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) not in _NUMERIC and column.dtype.kind not in "mM"


def _numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "mM":
        if isinstance(column.dtype, pd.ArrowDtype):
            column = pa.array(column).to_pandas(date_as_object=False).rename(column.name)
        since = column if column.dtype.kind == "m" else column - pd.Timestamp(0, tz=column.dt.tz)
        column = since.dt.total_seconds()
    try:
        return column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"column {column.name!r} must hold numbers: {error}") from None


@dataclass(frozen=True)
class Columns:
    names: list[str]
    categories: dict[int, list[str]]  # per text column; a value's code is its position
    # All of a training file's columns if some were left out, to line up files without a header.
    in_file: tuple[str, ...] = ()

    def describe(self) -> dict[str, Any]:
        """The entries of a stored file's document."""
        categories = list(self.categories.items())
        return {"columns": self.names, "categories": categories, "file_columns": self.in_file}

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
        return cls(names, categories, tuple(in_file))

    @classmethod
    def of(cls, X: Any) -> Columns:
        """Describe a pandas frame, or a numeric array or sparse matrix."""
        if not isinstance(X, pd.DataFrame):
            return cls([f"x{i}" for i in range(X.shape[1])], {})
        suspects = [i for i, dtype in enumerate(X.dtypes) if dtype.kind not in "biuf"]
        texts = [i for i in suspects if _is_text(X.iloc[:, i])]
        categories = {i: sorted(set(_factorize(X.iloc[:, i])[1])) for i in texts}
        return cls([str(name) for name in X.columns], categories)

    def to_numbers(self, X: Any) -> Any:
        """The same table as a float array or sparse matrix, with NaN where a value is missing."""
        if isinstance(X, pd.DataFrame):
            X = self._frame_numbers(X)
        values = X if isinstance(X, np.ndarray) else X.data
        if (
            values.size
            and max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > _LARGEST
        ):
            row, column = (int(at[0]) for at in (abs(X) > _LARGEST).nonzero())
            raise ValueError(
                f"column {self.names[column]!r} holds infinity or a value too large for float32, "
                f"in row {row}"
            )
        return X

    def _frame_numbers(self, frame: pd.DataFrame) -> np.ndarray:
        if any(dtype.kind == "c" for dtype in frame.dtypes):
            raise ValueError("Complex data not supported")
        if not self.categories and all(dtype.kind in "biuf" for dtype in frame.dtypes):
            return frame.to_numpy(float_type(frame.dtypes), na_value=np.nan)
        numbers = np.empty(frame.shape, order="F")
        for i, (_, column) in enumerate(frame.items()):
            if i in self.categories:
                codes, spellings = _factorize(column)
                known = pd.Index(self.categories[i]).get_indexer(spellings)
                numbers[:, i] = np.append(known, np.nan)[codes]
            else:
                numbers[:, i] = _numbers(column)
        return numbers
