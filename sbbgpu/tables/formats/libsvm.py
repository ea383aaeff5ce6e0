"""libsvm (SVMlight) files, read by scikit-learn a block at a time. They stay sparse."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from sbbgpu.tables.formats.arrays import MAX_COLUMNS
from sbbgpu.tables.formats.source import BLOCK_SIZE, Block, Options, Source, open_text

_NAME = re.compile(r"f\d+")


def open_libsvm(path: Path, options: Options) -> Source:
    """The label comes first. Index `k` is the column `fk`."""
    first, last = 1, 0
    for _, lines in _chunks(path, options):
        first = 0 if any(" 0:" in line or "\t0:" in line for line in lines) else first
        finals = (line.rsplit(maxsplit=1)[-1].rpartition(":")[0] for line in lines)
        last = max([last, *(int(index) for index in finals if index.isdecimal())])
    if last > MAX_COLUMNS:
        raise ValueError(
            f"it has the index {last:,}, but a table has at most {MAX_COLUMNS:,} columns"
        )
    names = list(options.model_columns)
    if all(map(_NAME.fullmatch, names)):  # A file need not mention all of a model's indices.
        indices = [first, last, *(int(name[1:]) for name in names)]
        first = min(first, *indices[2:]) if names else first
        names = [f"f{index}" for index in range(first, min(max(indices), MAX_COLUMNS) + 1)]
    elif last - first >= len(names):
        raise ValueError(f"it has {last - first + 1:,} features, but the model has {len(names):,}")

    def read() -> Iterator[Block]:
        for places, lines in _chunks(path, options):
            X = _parse(places, lines)
            arrays = (X.data, X.indices + (1 - first), X.indptr)
            labels = pa.array([line.split(maxsplit=1)[0] for line in lines])
            yield Block(places, {0: labels}, sparse.csr_array(arrays, (len(lines), 1 + len(names))))

    return Source("libsvm", [options.model_target or "label", *names], read, target=0, unit="line")


def _chunks(path: Path, options: Options) -> Iterator[tuple[np.ndarray, list[str]]]:
    """The lines that hold a row, without comments, and their numbers."""
    with open_text(path, options) as file:
        start = 1
        while chunk := file.readlines(BLOCK_SIZE):
            lines = [line.partition("#")[0].strip() for line in chunk]
            if any(lines):
                yield start + np.flatnonzero([*map(bool, lines)]), [*filter(None, lines)]
            start += len(chunk)


def _parse(places: np.ndarray, lines: list[str]) -> Any:
    from sklearn.datasets import load_svmlight_file

    try:
        return load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True)[0]
    except ValueError as error:
        if len(lines) == 1:
            raise ValueError(f"line {places[0]} is not 'label index:value ...': {error}") from None
        half = len(lines) // 2  # Halving finds the faulty line.
        _parse(places[:half], lines[:half])
        _parse(places[half:], lines[half:])
        raise
