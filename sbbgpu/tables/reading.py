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
from scipy import sparse

from sbbgpu.tables.columns import Columns
from sbbgpu.tables.decoding import Decoder, Misfit
from sbbgpu.tables.formats.detection import open_source
from sbbgpu.tables.formats.source import Block, Options, Source
from sbbgpu.tables.formats.typed import STORE
from sbbgpu.tables.matching import plan_matching
from sbbgpu.tables.plans import Plan, plan_training
from sbbgpu.tables.rows import Rows
from sbbgpu.tables.store import Store, write_store
from sbbgpu.tables.tallies import Repeats, add_block

MAX_HELD_VALUES = 1 << 24  # Larger tables are trained on from disk.

Batch = tuple[Any, Any]  # a frame or a CSR matrix, and a series of targets or None
Result = TypeVar("Result")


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
        raise (Misfit if isinstance(error, Misfit) else ValueError)(f"{path}: {error}") from None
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
        self.n_skipped = 0  # rows without a label, in the last pass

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
        plan, decoder = self.plan, self._decoder()
        repeats = {position: Repeats() for position in plan.identifiers}
        self.n_skipped = n_rows = 0
        with _naming(self.path):
            for whole in self.source.blocks():
                block = whole
                if self.options.skip_unlabelled and plan.target is not None:
                    block = whole.labelled(plan.target)
                self.n_skipped += len(whole.places) - len(block.places)
                n_rows += len(block.places)
                if len(block.places):
                    yield decoder.features(block), decoder.targets(block)
                if len(self.source.head) > 1:
                    self._follow(block, repeats)
            if not n_rows:
                raise ValueError(f"no row has a label ({plan.target_name!r})")

    def feed(self, use: Callable[[Iterator[Batch]], Result]) -> Result:
        """`use(batches)`, a second time if the file's start misled about its columns."""
        try:
            return use(self.batches())
        except Misfit:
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
        if self.options.skip_unlabelled:  # The rows then do not lie where the file has them.
            return self.feed(self._gather)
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

    def _decoder(self) -> Decoder:
        return Decoder(self.plan, self.source.unit, bool(self.options.model_columns))

    def _follow(self, block: Block, repeats: dict[int, Repeats]) -> None:
        """Notice when identifiers recur, text turns to numbers, or classes to real values."""
        plan = self.plan
        for position, seen in repeats.items():
            seen.add(block.column(position))
            if seen.are_common:
                raise Misfit("the values of an identifier come back")
        add_block(plan.tallies, block, plan.tallies.keys())
        if not all(tally.is_text for tally in plan.tallies.values()):
            raise Misfit("a column of text goes on as numbers")
        if plan.labels and plan.target is not None:
            plan.labels.add(block.column(plan.target))
            if plan.labels.is_continuous:
                raise Misfit("the classes go on as real values")

    def _read_rows(self, start: int, stop: int, is_target: bool) -> Any:
        assert self.source.cut
        with _naming(self.path):
            if not is_target:
                return self._decoder().features(self.source.cut(start, stop, False))
            is_last = self.plan.target == len(self.source.names) - 1
            return np.asarray(self._decoder().targets(self.source.cut(start, stop, is_last)))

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
        plan, task = self.plan, self.options.task
        return write_store(
            path, batches, list(plan.features), plan.in_file, task, plan.named_dates()
        )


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
    if len(parts) == 1:
        return parts[0], y
    # Unless all parts have the same categories, pandas would spell out every row.
    for name in parts[0].select_dtypes("category"):
        categories = pd.unique(np.concatenate([part[name].cat.categories for part in parts]))
        for part in parts:
            part[name] = part[name].cat.set_categories(pd.Index(categories, object))
    return pd.concat(parts, ignore_index=True), y
