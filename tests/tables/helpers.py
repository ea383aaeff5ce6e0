"""Whole files as frames, and frames as lists."""

import pandas as pd
from scipy import sparse

from sbbgpu.tables.cells import INTEGER
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.formats.source import Options
from sbbgpu.tables.reading import Table


def read_training_table(path, target=None, **options):
    return Table.for_training(path, Options(target=target, **options)).read()


def read_matching_table(path, names, texts, target=None, with_labels=True, **options):
    columns = Columns(names, {names.index(name): ["any"] for name in texts})
    options = Options(model_target=target, **options)
    X, y = Table.for_model(path, columns, options, str if with_labels else None).read()
    return X, y.astype(int) if y is not None and all(map(INTEGER.fullmatch, y)) else y


def rows_of(X):
    rows = X.toarray() if sparse.issparse(X) else X.to_numpy(object)
    return [[None if pd.isna(cell) else cell for cell in row] for row in rows]


def set_block_size(monkeypatch, size):
    """Make small files behave like large ones."""
    for module in ("source", "delimited", "lines"):
        monkeypatch.setattr(f"sbbgpu.tables.formats.{module}.BLOCK_SIZE", size)
