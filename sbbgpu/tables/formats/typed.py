"""Formats that know their cells' types: Parquet, spreadsheets, and our own stores."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sbbgpu.tables.formats.layout import SAMPLE_ROWS, find_layout
from sbbgpu.tables.formats.source import (
    BLOCK_SIZE,
    Block,
    Options,
    Source,
    block_rows,
    cut_up,
    listing,
)
from sbbgpu.tables.store import Store

STORE = "a store"


def open_parquet(path: Path, options: Options) -> Source:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(
        path.open("rb"), buffer_size=BLOCK_SIZE >> 7, pre_buffer=False
    )
    # pandas saves a frame's row labels last, and under such names if they have none.
    kept = {i: n for i, n in enumerate(file.schema_arrow.names) if "__index_level_" not in n}
    index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    target = max((i for i, name in enumerate(kept.values()) if name not in index), default=None)

    def read() -> Iterator[Block]:
        start = 1
        for batch in file.iter_batches(block_rows(len(kept)), use_threads=False):
            cells = (
                column.cast(pa.string()) if pa.types.is_string_view(column.type) else column
                for column in map(batch.column, kept)
            )
            yield Block(start + np.arange(len(batch)), dict(enumerate(cells)))
            start += len(batch)

    dates = [
        field.name
        for field in file.schema_arrow
        if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type)
    ]
    return Source("Parquet", list(kept.values()), read, target=target, dates=dict.fromkeys(dates))


def open_workbook(path: Path, options: Options) -> Source:
    import python_calamine

    try:
        with path.open("rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
        sheets = book.sheet_names
        if options.dataset is not None and options.dataset not in sheets:
            raise ValueError(f"no sheet {options.dataset!r}; the sheets are {listing(sheets)}")
        candidates = (
            book.get_sheet_by_name(name, load_merged_cells=False)
            for name in ([options.dataset] if options.dataset else sheets)
        )
        sheet = max(candidates, key=lambda sheet: sheet.height * sheet.width)
    except python_calamine.CalamineError as error:
        raise ValueError(f"cannot read the workbook: {error}") from None
    if sheet.start is None:
        raise ValueError("the sheet is empty")
    spelled = ([*map(_spell, row)] for row in sheet.to_python())
    rows = {i: row for i, row in enumerate(spelled, sheet.start[0] + 1) if any(map(str.strip, row))}
    places, table = np.array(list(rows)), list(rows.values())
    names, n_above = find_layout(table[:SAMPLE_ROWS], options)
    cells = dict(enumerate(map(pa.array, zip(*table[n_above:], strict=True))))
    block = Block(places[n_above:], cells)
    return Source(f"sheet {sheet.name!r}", names, lambda: iter([block]), has_header=any(names))


def _spell(cell: Any) -> str:
    """A cell as it would be in a CSV file. Spreadsheets hold whole numbers as floats."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def open_store(path: Path, options: Options) -> Source:
    store = Store(path)
    names, target = store.columns.names, store.target

    def cut(start: int, stop: int, last_only: bool) -> Block:
        block = Block(np.arange(start, stop) + 1, {})
        if not (last_only and target):
            X = store.read(start, stop)
            if store.columns.categories:
                block.cells = {i: pa.array(column) for i, (_, column) in enumerate(X.items())}
            else:
                block.matrix = X.to_numpy() if isinstance(X, pd.DataFrame) else X
        if target:
            block.cells[len(names)] = pa.array(target.read(start, stop))
        return block

    # Names such as x0 only stand for positions, unless the model has the same.
    are_positions = names == [f"x{i}" for i in range(len(names))]
    has_header = not are_positions or set(options.model_columns or [""]) <= set(names)
    every = [*(names if has_header else [""] * len(names))]
    every += [target.name or "target"] if target else []
    source = cut_up(STORE, every, cut, len(store), block_rows(store.row_values or 1))
    source.has_header, source.in_file = has_header, store.columns.in_file
    source.target, source.task = -1 if target else None, store.task
    source.dates = store.columns.dates
    return source
