"""`Table`: a file of any format as batches of features and targets."""

import lzma
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from sbbgpu.tables.cells import (
    INTEGER,
    MISSING_NUMBER,
    NUMBER,
    Repeats,
    booleans_as_digits,
    is_spelled,
    plain_columns,
    to_categories,
    to_numbers,
)
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.formats.detection import open_source
from sbbgpu.tables.formats.source import Block, Options, Source
from sbbgpu.tables.formats.typed import STORE
from sbbgpu.tables.plans import Plan, is_blank, plan_matching, plan_training
from sbbgpu.tables.rows import Rows
from sbbgpu.tables.store import Store, write_store

MAX_HELD_VALUES = 1 << 24  # Larger tables are trained on from disk.

Batch = tuple[Any, Any]  # a frame or a CSR matrix, and a series of targets or None
Result = TypeVar("Result")
_LARGEST = float(np.finfo(np.float32).max)


class _Misfit(ValueError):
    """A cell that does not fit its column's kind, which was judged from the file's start."""


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turn what the libraries raise for a faulty file into a ValueError that names it."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{path}: not {getattr(error, 'encoding', 'such')} text, nor any format that sbbgpu "
            "reads; for other text, give its --encoding, such as cp1252 or utf-16"
        ) from None
    except ValueError as error:
        raise (_Misfit if isinstance(error, _Misfit) else ValueError)(f"{path}: {error}") from None
    except (EOFError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path}: cannot decompress the file: {error}") from None
    except Exception as error:  # On damaged input, the libraries raise errors of every kind.
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.filename):
            raise
        raise ValueError(f"{path}: cannot read it: {str(error)[:300]}") from error


class Table:
    """Features are numbers or categories, with NaN where missing. Sparse files stay sparse.

    Every method raises ValueError or OSError for a faulty file, naming the fault's place.
    """

    def __init__(self, path: Path, source: Source, plan: Plan, options: Options) -> None:
        self.path, self.source, self.plan, self.options = path, source, plan, options

    @classmethod
    def for_training(cls, path: str | Path, options: Options) -> "Table":
        with _naming(path := Path(path)):
            source = open_source(path, options)
            if options.target in (None, source.names[-1]):
                options = replace(options, task=options.task or source.task)
            return cls(path, source, plan_training(source, source.sample(), options), options)

    @classmethod
    def for_model(
        cls, path: str | Path, columns: Columns, options: Options, target_type: type | None
    ) -> "Table":
        """Exactly `columns`, and the target as `target_type` if both are there."""
        with _naming(path := Path(path)):
            options = replace(options, model_columns=columns.names)
            source = open_source(path, options)
            return cls(path, source, plan_matching(source, columns, options, target_type), options)

    def batches(self) -> Iterator[Batch]:
        repeats = {position: Repeats() for position in self.plan.identifiers}
        with _naming(self.path):
            for block in self.source.blocks():
                yield self._features(block), self._targets(block)
                if len(self.source.head) > 1:
                    self._follow(block, repeats)

    def feed(self, use: Callable[[Iterator[Batch]], Result]) -> Result:
        """`use(batches)`, a second time if the file's start misled about its columns."""
        try:
            return use(self.batches())
        except _Misfit:
            if len(self.source.head) == 1 or self.options.model_columns:
                raise
        with _naming(self.path):
            plan = plan_training(self.source, self.source.blocks(), self.options)
        self.plan = replace(plan, identifiers=set(), tallies={}, labels=None)
        return use(self.batches())

    def read(self) -> Batch:
        """The whole file in memory."""
        return self.feed(lambda batches: _join(list(batches)))

    def rows(self) -> tuple[Any, Any]:
        """The whole file as `fit` takes it, in bounded memory."""
        source, plan = self.source, self.plan
        if source.form == STORE and len(source.head) > 1:
            store = Store(self.path)
            texts = {store.columns.names[i] for i in store.columns.categories}
            if [*plan.features.values()] == [*range(store.shape[1])] and plan.texts == texts:
                return store, _Part(self, True)
        is_plain = isinstance(source.head[0].matrix, np.ndarray) and not plan.texts
        if is_plain and source.n_rows * len(source.names) > MAX_HELD_VALUES:
            return _Part(self, False), _Part(self, True)
        return self.feed(self._gather)

    def convert(self, path: Path) -> Store:
        return self.feed(lambda batches: self._write(path, batches))

    def _follow(self, block: Block, repeats: dict[int, Repeats]) -> None:
        """Notice when identifiers recur, text turns to numbers, or classes to real values."""
        plan = self.plan
        for position, seen in repeats.items():
            seen.add(block.column(position))
            if seen.are_common:
                raise _Misfit("the values of an identifier come back")
        for position, tally in plan.tallies.items():
            tally.add(block.cells[position], brief=True)
            if not tally.is_text:
                raise _Misfit("a column of text goes on as numbers")
        if plan.labels and plan.target is not None:
            plan.labels.add(block.column(plan.target))
            if plan.labels.is_continuous:
                raise _Misfit("the classes go on as real values")

    def _features(self, block: Block) -> Any:
        plan = self.plan
        if not all(is_blank(block, position) for position in plan.blank):
            raise _Misfit("a row has a value beyond the last column")
        numeric = {n: i for n, i in plan.features.items() if n not in plan.texts and i is not None}
        if sparse.issparse(block.matrix):
            words = [n for n, i in plan.features.items() if n not in numeric or i in block.cells]
            if words:
                raise ValueError(f"a sparse file cannot supply the text column {words[0]!r}")
            return self._numbers(block, numeric)
        blank = pa.nulls(len(block.places), pa.string())
        others = {
            name: to_categories(blank if i is None else block.column(i))
            if name in plan.texts
            else np.full(len(blank), np.nan, np.float32)
            for name, i in plan.features.items()
            if name not in numeric
        }
        frame = pd.DataFrame(self._numbers(block, numeric), columns=list(numeric), copy=False)
        if not others:
            return frame
        return pd.concat([frame, pd.DataFrame(others)], axis=1)[list(plan.features)]

    def _numbers(self, block: Block, columns: dict[str, Any]) -> Any:
        positions = list(columns.values())
        if block.matrix is not None and block.cells.keys().isdisjoint(positions):
            is_run = positions == list(range(len(positions)))
            values = block.matrix[:, slice(len(positions)) if is_run else positions]
            values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
        else:
            is_wide = len(columns) > 1 and not self.plan.decimal_comma
            plain = plain_columns(block.cells) if is_wide else {}
            parts = [
                plain[i] if i in plain else self._parse(block, n, i) for n, i in columns.items()
            ]
            values = np.array(parts).T if parts else np.empty((len(block.places), 0), np.float32)
        if (abs(values.data if sparse.issparse(values) else values) > _LARGEST).any():
            row, column = (int(at[0]) for at in (abs(values) > _LARGEST).nonzero())
            cell = str(block.column(positions[column])[row]).strip()
            place, name = self._place(block, row), list(columns)[column]
            if positions[column] == self.plan.target:
                raise _Misfit(f"{place}: the target {name!r} must be a number, not {cell[:40]!r}")
            raise _Misfit(
                f"{place}: numeric column {name!r} holds {cell[:40]!r}; write a plain number "
                "such as 1234.5, or ? if it is missing"
                + ("" if self.options.model_columns else ". See also --categorical and --ignore")
            )
        return values

    def _parse(self, block: Block, name: str, position: int) -> np.ndarray:
        cells = block.column(position)
        try:
            values = to_numbers(cells, self.plan.decimal_comma)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise ValueError(
                f"column {name!r} holds {cells.type}; leave it out with --ignore"
            ) from None
        # A model from Parquet or a data frame has taken booleans for numbers.
        if self.options.model_columns and is_spelled(cells) and np.isinf(values).any():
            return to_numbers(booleans_as_digits(cells), self.plan.decimal_comma)
        return values

    def _targets(self, block: Block) -> pd.Series | None:
        plan, name = self.plan, self.plan.target_name
        if plan.target is None:
            return None
        if plan.target_type is float:
            labels = self._numbers(block, {name or "": plan.target})
            labels = (labels.toarray() if sparse.issparse(labels) else labels).ravel().astype(float)
        else:
            labels = to_categories(block.column(plan.target))
            marks = [label for label in labels.categories if label.casefold() in MISSING_NUMBER]
            others = labels.categories.difference(marks)
            if len(others) and all(map(NUMBER.fullmatch, others)):
                labels = labels.remove_categories(marks)
        if (missing := pd.isna(labels)).any():
            place = self._place(block, missing.argmax())
            raise ValueError(f"{place}: the label ({name!r}) is missing")
        if plan.target_type is int:
            if not all(map(INTEGER.fullmatch, labels.categories)):
                raise _Misfit(f"the labels ({name!r}) are not all whole numbers")
            labels = labels.categories.to_numpy().astype(np.int64)[labels.codes]
        return pd.Series(
            np.asarray(labels), name=name, dtype=object if plan.target_type is str else None
        )

    def _place(self, block: Block, row: int) -> str:
        return f"{self.source.unit} {block.places[row]}"

    def _read_rows(self, start: int, stop: int, is_target: bool) -> Any:
        assert self.source.cut
        with _naming(self.path):
            if not is_target:
                return self._features(self.source.cut(start, stop, False))
            is_last = self.plan.target == len(self.source.names) - 1
            return np.asarray(self._targets(self.source.cut(start, stop, is_last)))

    def _gather(self, batches: Iterator[Batch]) -> Batch:
        """Small tables in memory, and large ones in a temporary store."""
        held, n_values = [], 0
        for batch in batches:
            held.append(batch)
            if (n_values := n_values + batch[0].size) > MAX_HELD_VALUES:
                self.source.scratch.append(folder := tempfile.TemporaryDirectory())
                released = (held.pop(0) for _ in range(len(held)))
                store = self._write(Path(folder.name, "rows.h5"), chain(released, batches))
                return store, store.target
        return _join(held)

    def _write(self, path: Path, batches: Iterable[Batch]) -> Store:
        plan = self.plan
        return write_store(path, batches, list(plan.features), plan.in_file, self.options.task)


class _Part(Rows):
    """The features or the targets of a file whose rows can be read in any order."""

    def __init__(self, table: Table, is_target: bool) -> None:
        self._table, self._is_target, self.name = table, is_target, table.plan.target_name
        self.shape = (table.source.n_rows, *[len(table.plan.features)] * (not is_target))
        self.row_values = 1 if is_target else len(table.source.names)

    def read(self, start: int, stop: int) -> Any:
        return self._table._read_rows(start, stop, self._is_target)


def _join(batches: list[Batch]) -> Batch:
    parts, targets = zip(*batches, strict=True)
    y = None if targets[0] is None else pd.concat(targets, ignore_index=True)
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, "csr"), y
    return (pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0]), y
