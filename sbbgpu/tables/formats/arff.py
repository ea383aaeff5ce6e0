"""ARFF files, dense or sparse, and KEEL's dialect. Arrow splits the rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sbbgpu.tables.cells import matches, plain_numbers
from sbbgpu.tables.formats.lines import Parse, line_chunks, parse_lines
from sbbgpu.tables.formats.source import Block, Options, Source, locate, open_text, split_columns

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_NO_QUOTED_COMMA = r"""([^'"]|'([^'\\,]|\\[^,])*'|"([^"\\,]|\\[^,])*")*"""
_ESCAPE = re.compile(r"(\\(?:[0-7]{1,3}|u[0-9a-fA-F]{4}|[btnfr]))|\\(.)")
_ATTRIBUTE = re.compile(r"""@attribute\s+('.*?'(?=[\s{])|".*?"|[^\s{]+)\s*(\{.*\}|\w+)""", re.I)
_OUTPUT = re.compile(r"@outputs?\s+([^\s,]+)$", re.I)
_KINDS = {"numeric": float, "real": float, "integer": float, "string": str, "date": str}


@dataclass
class _Header:
    names: list[str] = field(default_factory=list)
    kinds: list[Any] = field(default_factory=list)  # float, str, or nominal values as a dict's keys
    output: str | None = None  # the target, as a KEEL file names it
    n_lines: int = 0
    is_sparse: bool = False


def open_arff(path: Path, options: Options) -> Source:
    header = _read_header(path, options)
    wanted = options.target or options.model_target or header.output
    target = locate(wanted, header.names) if wanted else len(header.names) - 1
    parse: Parse = partial(_parse_dense, header)
    form, names = "ARFF", header.names
    if header.is_sparse:
        layout = _SparseLayout(header, target)
        form, names, parse = "sparse ARFF", layout.names, layout.parse

    def read() -> Iterator[Block]:
        chunks = line_chunks(path, options, _clean, header.n_lines)
        return (parse_lines(parse, *chunk) for chunk in chunks)

    return Source(form, names, read, target=target, unit="line")


def _clean(line: str) -> str:
    line = line.strip()
    return "" if line[:1] == "%" else line.replace("<null>", "?")


def _read_header(path: Path, options: Options) -> _Header:
    header = _Header()
    with open_text(path, options) as file:
        lines = map(_clean, file)
        for number, line in enumerate(lines, 1):
            if line.lower().startswith("@attribute"):
                try:
                    _add_attribute(header, line)
                except ValueError as error:
                    raise ValueError(f"line {number}: {error}") from None
            elif match := _OUTPUT.match(line):
                header.output = match[1]
            elif line.lower().startswith("@data") and header.names:
                header.n_lines = number
                header.is_sparse = next(filter(None, lines), "").startswith("{")
                return header
    raise ValueError("an ARFF file needs @attribute lines, and then @data")


def _add_attribute(header: _Header, line: str) -> None:
    match = _ATTRIBUTE.match(line)
    if not match or not (match[2][0] == "{" or match[2].lower() in _KINDS):
        raise ValueError("expected '@attribute NAME', then numeric, string, date or {a,b,...}")
    name, kind = match.groups()
    header.names.append(name.strip("'\"") if name[0] in "'\"" else name)
    if kind[0] == "{":
        values = _escape_commas(kind[1:-1]).split(",")
        header.kinds.append(dict.fromkeys(_unquote(value.strip()) for value in values))
    else:
        header.kinds.append(_KINDS[kind.lower()])


def _escape_commas(line: str) -> str:
    """Write quoted commas as the octal escape, so that every comma left is a separator."""
    return _QUOTED.sub(lambda match: match[0].replace(",", r"\054"), line)


def _unquote(cell: str) -> str:
    if not cell.startswith(("'", '"')):
        return cell
    if not _QUOTED.fullmatch(cell):
        raise ValueError(f"{cell[:40]!r} has a misplaced or unclosed quote")
    return _ESCAPE.sub(lambda m: m[2] or m[1].encode().decode("unicode_escape"), cell[1:-1])


def _split(lines: list[str]) -> tuple[pa.Array, np.ndarray]:
    """The cells of one line after another, and how many each line has."""
    texts = pa.array(lines)
    if any("'" in line or '"' in line for line in lines):
        are_simple = matches(texts, _NO_QUOTED_COMMA).to_pylist()
        pairs = zip(lines, are_simple, strict=True)
        texts = pa.array([line if is_simple else _escape_commas(line) for line, is_simple in pairs])
    rows = pc.split_pattern(texts, ",")
    return pc.ascii_trim_whitespace(rows.flatten()), rows.value_lengths().to_numpy()


def _split_pairs(lines: list[str], width: int) -> tuple[np.ndarray, np.ndarray, pa.Array]:
    """The row, the attribute and the cell of each pair."""
    fault = ValueError(f"expected '{{index value, ...}}', with distinct indices below {width}")
    if not all(line[0] + line[-1] == "{}" for line in lines):
        raise fault
    pairs, counts = _split([line[1:-1] for line in lines])
    is_filled = pc.binary_length(pairs).to_numpy() > 0
    rows = np.repeat(np.arange(len(lines)), counts)[is_filled]
    parts = pc.ascii_split_whitespace(pairs.filter(is_filled), max_splits=1)
    if (parts.value_lengths().to_numpy() != 2).any():
        raise fault
    indices, cells = split_columns(parts.flatten(), 2)
    indices = indices.cast(pa.int32()).to_numpy()
    keys = np.sort(rows * width + indices, kind="stable")
    if ((indices < 0) | (indices >= width)).any() or (keys[1:] == keys[:-1]).any():
        raise fault
    return rows, indices, cells


def _decode(cells: pa.Array, name: str, kind: Any) -> pa.Array:
    """Cells without their quotes. Those of a nominal attribute are declared categories."""
    if kind is float:
        return pc.ascii_trim(cells, "'\"")
    encoded = cells.dictionary_encode()
    values = [_check(_unquote(cell), name, kind) for cell in encoded.dictionary.to_pylist()]
    texts = pa.array(values, pa.string())
    if kind is str:
        return texts.take(encoded.indices)
    return pa.DictionaryArray.from_arrays(encoded.indices, texts)


def _check(value: str, name: str, kind: Any) -> str:
    if kind is not str and value not in kind and value not in ("", "?"):
        raise ValueError(f"{value[:40]!r} is not among the declared values of {name!r}")
    return value


def _as_dense(header: _Header, line: str) -> str:
    """A sparse row among dense ones. It omits zeros and first nominal values."""
    row = [repr(next(iter(kind))) if isinstance(kind, dict) else "0" for kind in header.kinds]
    _, indices, cells = _split_pairs([line], len(row))
    for i, cell in zip(indices, cells.to_pylist(), strict=True):
        row[i] = cell
    return ",".join(row)


def _parse_dense(header: _Header, lines: list[str]) -> tuple[dict[int, pa.Array], None]:
    cells, counts = _split([_as_dense(header, line) if line[0] == "{" else line for line in lines])
    width = len(header.names)
    if len(wrong := counts[counts != width]):
        raise ValueError(f"expected {width} fields, but found {wrong[0]}")
    columns = map(_decode, split_columns(cells, width), header.names, header.kinds)
    return dict(enumerate(columns)), None


class _SparseLayout:
    """A nominal feature becomes a column of 0 and 1 for each value but its first."""

    def __init__(self, header: _Header, target: int | None) -> None:
        self.header, self.names = header, list(header.names)
        self.indicators: dict[tuple[int, str], int] = {}  # the column of an attribute's value
        self.texts = {}  # the columns kept as text, and what a row that omits them holds
        for i, (name, kind) in enumerate(zip(header.names, header.kinds, strict=True)):
            if kind is float:
                continue
            first, *others = ["?"] if kind is str else kind
            if kind is str or i == target:
                self.texts[i] = first
            elif [first, *others] == ["0", "1"]:
                self.indicators[i, "1"] = i
            elif others:
                self.names[i], self.indicators[i, others[0]] = f"{name}={others[0]}", i
                for value in others[1:]:
                    self.indicators[i, value] = len(self.names)
                    self.names.append(f"{name}={value}")
        self.is_numeric = np.array([kind is float for kind in header.kinds])

    def parse(self, lines: list[str]) -> tuple[dict[int, pa.Array], Any]:
        rows, indices, cells = _split_pairs(lines, len(self.header.names))
        is_number, is_text = self.is_numeric[indices], np.isin(indices, list(self.texts))
        is_nominal = ~is_number & ~is_text
        numbers = plain_numbers(_decode(cells.filter(is_number), "", float))
        if numbers is None:
            raise ValueError("a numeric attribute holds something else")
        columns, values = indices.copy(), np.zeros(len(indices))
        values[is_number] = numbers
        columns[is_nominal], values[is_nominal] = self._indicate(
            indices[is_nominal], cells.filter(is_nominal)
        )
        is_kept = is_number | (values != 0)
        ends = rows[is_kept].searchsorted(np.arange(len(lines) + 1))
        X = sparse.csr_array(
            (values[is_kept], columns[is_kept], ends), (len(lines), len(self.names))
        )
        texts = {
            i: self._text_column(i, rows[indices == i], cells.filter(indices == i), len(lines))
            for i in self.texts
        }
        return texts, X

    def _indicate(self, indices: np.ndarray, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Each nominal cell's column, and its value there: 1, 0 for a first value, or NaN."""
        encoded = cells.dictionary_encode()
        spellings = encoded.dictionary.to_pylist()
        keys = indices.astype(np.int64) * len(spellings) + encoded.indices.to_numpy()
        places, distinct = pd.factorize(keys)
        columns, values = np.empty(len(distinct), np.int32), np.empty(len(distinct))
        for at, key in enumerate(distinct.tolist()):
            i, code = divmod(key, len(spellings))
            value = _check(_unquote(spellings[code]), self.header.names[i], self.header.kinds[i])
            if spellings[code] == "?":  # In quotes, it is a value like any other.
                columns[at], values[at] = i, np.nan
            else:
                columns[at] = self.indicators.get((i, value), i)
                values[at] = (i, value) in self.indicators
        return columns[places], values[places]

    def _text_column(self, i: int, rows: np.ndarray, cells: pa.Array, n_rows: int) -> pa.Array:
        name, kind = self.header.names[i], self.header.kinds[i]
        column = np.full(n_rows, self.texts[i], object)
        column[rows] = _decode(cells, name, kind).cast(pa.string()).to_pylist()
        texts = pa.array(column, pa.string())
        return texts if kind is str else texts.dictionary_encode()
