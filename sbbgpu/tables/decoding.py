"""`Decoder`: a block's cells as features and targets, following a plan."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from sbbgpu.programs.arithmetic import LARGEST
from sbbgpu.tables.cells import (
    INTEGER,
    MISSING_NUMBER,
    NUMBER,
    booleans_as_digits,
    is_spelled,
    tidy,
    to_categories,
    to_numbers,
)
from sbbgpu.tables.dates import to_seconds
from sbbgpu.tables.formats.source import Block
from sbbgpu.tables.plans import Plan, is_blank


class Misfit(ValueError):
    """A cell that does not fit its column's kind, which was judged from the file's start."""


@dataclass
class Decoder:
    plan: Plan
    unit: str  # what a block's places count
    is_for_model: bool

    def features(self, block: Block) -> Any:
        """A frame, or a CSR matrix if the block holds one."""
        plan = self.plan
        if not all(is_blank(block, position) for position in plan.blank):
            raise Misfit("a row has a value beyond the last column")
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

    def targets(self, block: Block) -> pd.Series | None:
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
            raise ValueError(
                f"{self._place(block, missing.argmax())}: the label ({name!r}) is missing; "
                "--skip-unlabelled leaves out such rows"
            )
        if plan.target_type is int:
            if not all(map(INTEGER.fullmatch, labels.categories)):
                raise Misfit(f"the labels ({name!r}) are not all whole numbers")
            labels = labels.categories.to_numpy().astype(np.int64)[labels.codes]
        return pd.Series(
            np.asarray(labels), name=name, dtype=object if plan.target_type is str else None
        )

    def _numbers(self, block: Block, columns: dict[str, int]) -> Any:
        positions = list(columns.values())
        if block.matrix is not None and block.cells.keys().isdisjoint(positions):
            is_run = positions == list(range(len(positions)))
            values = block.matrix[:, slice(len(positions)) if is_run else positions]
            values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
        else:
            undated = (i for i in positions if i not in self.plan.dates)
            plain = {} if self.plan.decimal_comma else block.plain(undated)
            parts = [
                plain[i] if i in plain else self._parse(block, n, i) for n, i in columns.items()
            ]
            values = np.array(parts).T if parts else np.empty((len(block.places), 0), np.float32)
        if (abs(values.data if sparse.issparse(values) else values) > LARGEST).any():
            row, column = (int(at[0]) for at in (abs(values) > LARGEST).nonzero())
            cell = str(block.column(positions[column])[row]).strip()[:40]
            fault = self._fault(list(columns)[column], positions[column], cell)
            raise Misfit(f"{self._place(block, row)}: {fault}")
        return values

    def _parse(self, block: Block, name: str, position: int) -> np.ndarray:
        cells = block.column(position)
        if position in self.plan.dates and is_spelled(cells):
            return to_seconds(tidy(cells), self.plan.day_first)
        try:
            values = to_numbers(cells, self.plan.decimal_comma)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise ValueError(
                f"column {name!r} holds {cells.type}; leave it out with --ignore"
            ) from None
        # A model from Parquet or a data frame has taken booleans for numbers.
        if self.is_for_model and is_spelled(cells) and np.isinf(values).any():
            return to_numbers(booleans_as_digits(cells), self.plan.decimal_comma)
        return values

    def _fault(self, name: str, position: int, cell: str) -> str:
        """Why a cell is no number, and what to do about it."""
        if position == self.plan.target:
            return f"the target {name!r} must be a number, not {cell!r}"
        kind, example = "numeric", "a plain number such as 1234.5"
        if position in self.plan.dates:
            readings = [to_seconds(pa.array([cell]), order) for order in (True, False)]
            if np.isfinite(readings).all():
                return (
                    f"the date {cell!r} in column {name!r} has two readings; give --day-first "
                    "or --month-first, or write dates as 2024-01-31"
                )
            kind, example = "date", "a date such as 2024-01-31"
        return f"{kind} column {name!r} holds {cell!r}; write {example}, or ? if it is missing" + (
            "" if self.is_for_model else ". See also --categorical and --ignore"
        )

    def _place(self, block: Block, row: int) -> str:
        return f"{self.unit} {block.places[row]}"
