"""The store: a table and its target in a chunked HDF5 file, written and read in bounded memory."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from sbbgpu.tables.columns import Columns, float_type
from sbbgpu.tables.hdf5 import creating, own_dataset
from sbbgpu.tables.rows import Rows, gather
from sbbgpu.writing import AnyPath, replacing

STORE_VERSION = 1
MAX_CATEGORIES = 1_000_000  # in one column
_FORMAT = np.bytes_("sbbgpu store")
_TASKS = (None, "classification", "regression")
_CHUNK_VALUES = 1 << 16

Reader = Callable[[int, int], Any]


def is_store(path: AnyPath) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r") as file:
        return str(file.attrs.get("format")) == str(_FORMAT)


class Store(Rows):
    """A store on disk, which estimators take as `X`. `target` is None if it has none."""

    def __init__(self, path: AnyPath) -> None:
        self.path = Path(path).resolve(strict=True)
        with self._open() as file:
            if str(file.attrs.get("format")) != str(_FORMAT):
                raise ValueError("it is another kind of file")
            if (version := int(file.attrs["version"])) != STORE_VERSION:
                raise ValueError(f"it has format version {version}; upgrade sbbgpu")
            text, size = own_dataset(file, "document"), self.path.stat().st_size
            if text.nbytes > size:
                raise ValueError("it is damaged")
            document = json.loads(text[()].tobytes())
            self._spellings = {int(i): pd.Index(list(map(str, s))) for i, s in document["texts"]}
            categories = {i: sorted(spellings) for i, spellings in self._spellings.items()}
            self.columns = Columns.restore(document | {"categories": categories})
            self.has_names, self.digest = bool(document["has_names"]), str(document["sha256"])
            self.task: str | None = document.get("task")
            if self.task not in _TASKS:
                raise ValueError(f"its task must be one of {_TASKS}")
            self.is_sparse = "indptr" in file
            values = own_dataset(file, "X")
            n_rows = len(own_dataset(file, "indptr")) - 1 if self.is_sparse else len(values)
            self.shape = (n_rows, len(self.columns.names))
            if n_rows < 1 or max(n_rows, values.nbytes) > size or values.dtype.kind != "f":
                raise ValueError("it is damaged")
            if not self.is_sparse and values.shape != self.shape:
                raise ValueError("it is damaged")
            self.row_values = values.size / n_rows
            self.target = StoredTarget(self, **document["target"]) if document["target"] else None
            if self.target and own_dataset(file, "y").shape != (n_rows,):
                raise ValueError("it is damaged")

    def read(self, start: int, stop: int) -> Any:
        with self._open() as file:
            return self._present(self._reader(file)(start, stop))

    def take(self, rows: np.ndarray) -> Any:
        with self._open() as file:
            return self._present(gather(self._reader(file), rows, self.row_values))

    @contextmanager
    def _open(self) -> Iterator[h5py.File]:
        try:
            with h5py.File(self.path, "r", rdcc_nbytes=0) as file:  # then reads only what is asked
                yield file
        except (OSError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"cannot read the store {self.path}: {error}") from None

    def _reader(self, file: h5py.File) -> Reader:
        values = own_dataset(file, "X")
        if not self.is_sparse:
            return lambda start, stop: values[start:stop]
        indices, indptr = own_dataset(file, "indices"), own_dataset(file, "indptr")

        def read(start: int, stop: int) -> Any:
            ends = indptr[start : stop + 1]
            arrays = (values[ends[0] : ends[-1]], indices[ends[0] : ends[-1]], ends - ends[0])
            matrix = sparse.csr_array(arrays, (stop - start, self.shape[1]))
            matrix.check_format()
            return matrix

        return read

    def _present(self, values: Any) -> Any:
        """The rows as they were written."""
        if self.is_sparse or not (self.has_names or self._spellings):
            return values
        frame = pd.DataFrame(values, copy=False)
        for i, spellings in self._spellings.items():
            codes = np.nan_to_num(values[:, i], nan=-1).astype(np.int32)
            frame[i] = pd.Categorical.from_codes(codes, spellings)
        return frame.set_axis(self.columns.names, axis=1) if self.has_names else frame


class StoredTarget(Rows):
    """A store's target, read as arrays."""

    row_values = 1.0

    def __init__(self, store: Store, name: str | None, labels: list[str]) -> None:
        self._store, self.shape = store, store.shape[:1]
        self.name, self._labels = name, np.array(list(map(str, labels)), object)

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._store._open() as file:
            values = own_dataset(file, "y")[start:stop]
            return self._labels[values] if len(self._labels) else values


def write_store(
    path: AnyPath,
    batches: Iterable[tuple[Any, Any]],
    names: Sequence[str] | None = None,
    in_file: Sequence[str] = (),
    task: str | None = None,
    dates: dict[str, bool | None] | None = None,
) -> Store:
    """Write batches of `(X, y)`, atomically. The first batch sets the columns and their kinds.

    `X` is a frame, an array or a sparse matrix, and `y` may be None throughout. `names` names the
    columns of an array or matrix, and `in_file` and `dates` are as in `Columns`. `task` is kept for
    the command line.
    """
    if task not in _TASKS:
        raise ValueError(f"task must be one of {_TASKS}, not {task!r}")
    with replacing(path) as temporary, creating(temporary) as file:
        writer = None
        for X, y in batches:
            if X.shape[0]:
                writer = writer or _Writer(file, X, y, names)
                writer.add(X, y)
        if writer is None:
            raise ValueError("there are no rows to store")
        writer.finish(in_file, task, dates or {})
    return Store(path)


class _Writer:
    def __init__(self, file: h5py.File, X: Any, y: Any, names: Sequence[str] | None) -> None:
        self.file, self.digest, self.n_rows = file, hashlib.sha256(), 0
        columns, is_frame = Columns.of(X), isinstance(X, pd.DataFrame)
        self.layout = _layout(X, y)
        self.names = list(names or columns.names)
        self.has_names = bool(names) or (is_frame and all(isinstance(n, str) for n in X.columns))
        # A spelling's code is its order of arrival.
        self.texts: dict[int, dict[str, int]] = {i: {} for i in columns.categories}
        self.labels: dict[str, int] = {}
        self.target_name = getattr(y, "name", None)
        types = (
            [t for i, t in enumerate(X.dtypes) if i not in self.texts] if is_frame else [X.dtype]
        )
        self.dtype = float_type(types)
        if sparse.issparse(X):
            self._append("indptr", np.zeros(1, np.int64))

    def add(self, X: Any, y: Any) -> None:
        try:
            if _layout(X, y) != self.layout:
                raise ValueError("its columns or its target differ from the first batch's")
            self._add_table(X)
            if y is not None:
                self._add_target(np.asarray(y), X.shape[0])
        except ValueError as error:
            raise ValueError(f"in the batch that starts at row {self.n_rows:,}: {error}") from None
        self.n_rows += X.shape[0]

    def finish(
        self, in_file: Sequence[str], task: str | None, dates: dict[str, bool | None]
    ) -> None:
        name = None if self.target_name is None else str(self.target_name)
        document: dict[str, Any] = {
            "columns": self.names,
            "file_columns": list(in_file),
            "task": task,
            "has_names": self.has_names,
            "texts": [(i, list(codes)) for i, codes in self.texts.items()],
            "target": {"name": name, "labels": list(self.labels)} if "y" in self.file else None,
        }
        self.digest.update(json.dumps(document).encode())
        document["file_dates"] = dates  # They change no value, so the digest leaves them out.
        text = json.dumps(document | {"sha256": self.digest.hexdigest()})
        self.file["document"] = np.frombuffer(text.encode(), np.uint8)
        self.file.attrs.update(format=_FORMAT, version=STORE_VERSION)

    def _add_table(self, X: Any) -> None:
        if sparse.issparse(X):
            X = Columns(self.names, {}).to_numbers(sparse.csr_array(X))
            self._append("indptr", X.indptr[1:].astype(np.int64) + self.file["indptr"][-1])
            self._append("indices", X.indices.astype(np.int32))
            self._append("X", X.data, self.dtype)
            return
        found = {i: Columns.of(X.iloc[:, [i]].astype("category")) for i in self.texts}
        categories = {i: columns.categories.get(0, []) for i, columns in found.items()}
        values = Columns(self.names, categories).to_numbers(X)
        for i, spellings in categories.items():
            codes = np.append(_encode(spellings, self.texts[i], self.names[i]), np.nan)
            values[:, i] = codes[np.nan_to_num(values[:, i], nan=-1).astype(np.intp)]
        self._append("X", values, self.dtype)

    def _add_target(self, y: np.ndarray, n_rows: int) -> None:
        if y.shape != (n_rows,):
            raise ValueError(f"the target must have shape ({n_rows},), not {y.shape}")
        if (missing := pd.isna(y)).any():
            raise ValueError(f"the target is missing in row {missing.argmax()}")
        if y.dtype.kind not in "biuf":
            places, spellings = pd.factorize(y)
            y = _encode(list(map(str, spellings)), self.labels, self.target_name)[places]
        self._append("y", y)

    def _append(self, name: str, values: np.ndarray, dtype: type | None = None) -> None:
        if name not in self.file:
            row = values.shape[1:]
            chunks = (max(1, _CHUNK_VALUES // int(np.prod(row))), *row)
            self.file.create_dataset(
                name, (0, *row), dtype or values.dtype, chunks=chunks, maxshape=(None, *row)
            )
        data = self.file[name]
        with np.errstate(invalid="ignore"):
            stored = np.ascontiguousarray(values, data.dtype)
        if stored.dtype != values.dtype and not np.array_equal(stored, values, equal_nan=True):
            raise ValueError(f"{name} does not fit the first batch's type, {data.dtype}")
        self.digest.update(stored.data)
        data.resize(len(data) + len(stored), axis=0)
        data[len(data) - len(stored) :] = stored


def _layout(X: Any, y: Any) -> tuple[Any, ...]:
    """What every batch must share."""
    is_numeric = None if y is None else np.asarray(y).dtype.kind in "biuf"
    return X.shape[1:], list(getattr(X, "columns", [])), sparse.issparse(X), is_numeric


def _encode(spellings: list[str], codes: dict[str, int], name: object) -> np.ndarray:
    """Each spelling's code. New ones are added to `codes`."""
    found = np.array([codes.setdefault(spelling, len(codes)) for spelling in spellings], np.int32)
    if len(codes) > MAX_CATEGORIES:
        raise ValueError(f"column {name!r} has over {MAX_CATEGORIES:,} different values; drop it")
    return found
