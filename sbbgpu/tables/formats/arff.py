"""ARFF files, dense or sparse, and KEEL's dialect, read by scikit-learn's copy of liac-arff."""

import re
from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from sbbgpu.tables.formats.source import Block, Options, Source, block_rows, locate, open_text

_ATTRIBUTE = re.compile(r"""\s*@attribute\s+('.*?'(?=[\s{])|".*?"|[^\s{]+)\s*(\{.*\}|\w+)""", re.I)
_OUTPUT = re.compile(r"\s*@outputs?\s+([^\s,]+)\s*$", re.I)


class _Decoder:
    """One pass over a file. `line` is the line last read."""

    def __init__(self, path: Path, options: Options, is_sparse: bool) -> None:
        self.line, self._is_sparse = 0, is_sparse
        self.output: str | None = None  # the target, as a KEEL file names it
        self._items = self._decode(path, options)
        self.attributes: list[tuple[str, Any]] = next(self._items)

    def chunks(self, n_rows: int) -> Iterator[tuple[np.ndarray, tuple[Any, ...]]]:
        """Rows, and their lines."""
        while chunk := list(islice(self._items, n_rows)):
            places, rows = zip(*chunk, strict=True)
            yield np.array(places), rows

    def _decode(self, path: Path, options: Options) -> Iterator[Any]:
        from sklearn.externals import _arff as arff

        form = arff.LOD_GEN if self._is_sparse else arff.DENSE_GEN
        with open_text(path, options) as file:
            try:
                content = arff.ArffDecoder().decode(map(self._standardize, file), False, form)
                yield content["attributes"]
                yield from ((self.line, row) for row in content["data"])
            except arff.ArffException as error:
                error.line = self.line
                raise ValueError(str(error)[:300]) from None

    def _standardize(self, text: str) -> str:
        """The library knows no dates and no ranges, and would round integer columns."""
        self.line += 1
        if match := _ATTRIBUTE.match(text):
            name, kind = match.groups()
            if kind.lower() in ("numeric", "real", "integer"):
                kind = "real" if self._is_sparse else "string"  # Then a stray word can be named.
            return f"@attribute {name} {'string' if kind.lower() == 'date' else kind}"
        if match := _OUTPUT.match(text):
            self.output = match[1]
        return (
            "@relation _"
            if text.lstrip()[:9].lower() == "@relation"
            else text.replace("<null>", "?")
        )


def open_arff(path: Path, options: Options) -> Source:
    with open_text(path, options) as file:
        lines = (line.strip().lower() for line in file if line.lstrip()[:1] not in "%")
        body = dropwhile(lambda line: not line.startswith("@data"), lines)
        is_sparse = next(islice(body, 1, 2), "").startswith("{")
    header = _Decoder(path, options, is_sparse)
    names = [name for name, _ in header.attributes]
    wanted = options.target or options.model_target or header.output
    target = locate(wanted, names) if wanted else len(names) - 1
    if is_sparse:
        return _open_sparse(path, options, header.attributes, target)

    def read() -> Iterator[Block]:
        for places, rows in _Decoder(path, options, False).chunks(block_rows(2 * len(names))):
            columns = zip(zip(*rows, strict=True), header.attributes, strict=True)
            yield Block(places, {i: _to_arrow(cells, a[1]) for i, (cells, a) in enumerate(columns)})

    return Source("ARFF", names, read, target=target, unit="line")


def _to_arrow(cells: Any, kind: Any) -> pa.Array:
    array = pa.array(cells, pa.string())
    return array.dictionary_encode() if isinstance(kind, list) else array


def _open_sparse(
    path: Path, options: Options, attributes: list[tuple[str, Any]], target: int | None
) -> Source:
    """A nominal feature becomes a column of 0 and 1 for each value but its first."""
    names = [name for name, _ in attributes]
    indicators: dict[tuple[int, str], int] = {}
    texts = {}  # the columns kept as text, and what a row that omits them holds
    for i, (name, kind) in enumerate(attributes):
        if kind == "STRING" or (i == target and kind != "REAL"):
            texts[i] = None if kind == "STRING" else kind[0]
        elif kind == ["0", "1"]:
            indicators[i, "1"] = i
        elif kind != "REAL" and len(kind) > 1:
            names[i], indicators[i, kind[1]] = f"{name}={kind[1]}", i
            for value in kind[2:]:
                indicators[i, value] = len(names)
                names.append(f"{name}={value}")

    def read() -> Iterator[Block]:
        for places, rows in _Decoder(path, options, True).chunks(block_rows(256)):
            indices, values, ends = [], [], [0]
            for row in rows:
                for i, value in row.items():
                    is_word = isinstance(value, str)
                    if i not in texts and (not is_word or (i, value) in indicators):
                        indices.append(indicators[i, value] if is_word else i)
                        values.append(1.0 if is_word else value)
                ends.append(len(indices))
            arrays = (np.array(values, float), np.array(indices, np.int32), ends)
            cells = {
                i: _to_arrow([row.get(i, default) for row in rows], attributes[i][1])
                for i, default in texts.items()
            }
            yield Block(places, cells, sparse.csr_array(arrays, (len(rows), len(names))))

    return Source("sparse ARFF", names, read, target=target, unit="line")
