"""libsvm (SVMlight) files, read by Arrow a block at a time. They stay sparse."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy import sparse

from sbbgpu.tables.formats.arrays import MAX_COLUMNS
from sbbgpu.tables.formats.lines import line_chunks, parse_lines
from sbbgpu.tables.formats.source import Block, Options, Source

_NAME = re.compile(r"f\d+")
_QUERY = re.compile(r"^ *qid:\S+")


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

    def parse(lines: list[str]) -> tuple[dict[int, pa.Array], Any]:
        try:
            return _parse(lines, 1 - first, 1 + len(names))
        except ValueError:
            raise ValueError("expected 'label index:value ...', with rising indices") from None

    def read() -> Iterator[Block]:
        return (parse_lines(parse, *chunk) for chunk in _chunks(path, options))

    return Source("libsvm", [options.model_target or "label", *names], read, target=0, unit="line")


def _chunks(path: Path, options: Options) -> Iterator[tuple[np.ndarray, list[str]]]:
    return line_chunks(path, options, lambda line: line.partition("#")[0].strip())


def _parse(lines: list[str], shift: int, width: int) -> tuple[dict[int, pa.Array], Any]:
    """With a pair on each line, the features are CSV whose separator is a colon."""
    rows = [line.replace("\t", " ").partition(" ") for line in lines]
    labels = pa.array([label for label, _, _ in rows])
    features = [_QUERY.sub("", rest) if "q" in rest else rest for _, _, rest in rows]
    labels.cast(pa.float64())  # refuses lists of labels
    text = " ".join(["index:value", *features]).replace(" ", "\n").encode()
    pairs = pyarrow.csv.read_csv(
        pa.py_buffer(text),
        pyarrow.csv.ReadOptions(use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=":", quote_char=False),
        pyarrow.csv.ConvertOptions(
            column_types={"index": pa.uint32(), "value": pa.float64()}, null_values=[]
        ),
    )
    indices = pairs["index"].to_numpy().astype(np.int64) + shift
    ends = np.cumsum([0, *(row.count(":") for row in features)])
    X = sparse.csr_array((np.array(pairs["value"]), indices, ends), (len(lines), width))
    X.check_format()
    if not X.has_canonical_format:
        raise ValueError("the indices do not rise")
    return {0: labels}, X
