"""CSV and its relatives. CleverCSV finds the separator; Arrow or `csv` splits the lines."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sbbgpu.tables.cells import matches
from sbbgpu.tables.formats.layout import SAMPLE_ROWS, find_layout
from sbbgpu.tables.formats.source import (
    BLOCK_SIZE,
    Block,
    Options,
    Source,
    open_text,
    split_columns,
)

_SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe", " ": "space"}
_DECIMAL_COMMA = re.compile(r'(?<![^\s;|"])[-+]?\d+,\d+([eE][-+]?\d+)?(?![^\s;|"])')


def open_delimited(path: Path, options: Options) -> Source:
    with open_text(path, options) as file:
        lines = (line for line in file if line.strip(",;|\t\r\n "))
        separator = _find_separator(list(islice(lines, SAMPLE_ROWS)))
    with open_text(path, options) as file:
        sample = list(islice(_split(file, separator, 1), SAMPLE_ROWS))
    names, n_above = find_layout([row for _, _, row in sample], options)
    start = sample[n_above - 1][1] if n_above else 1

    def read() -> Iterator[Block]:
        with open_text(path, options) as file:
            line = 1 + sum(1 for _ in islice(file, start - 1))
            while text := file.read(BLOCK_SIZE) + file.readline():
                block, line = _read_block(text, file, separator, line, len(names))
                yield block

    form = f"{_SEPARATORS[separator]}-separated text with{'' if any(names) else 'out'} a header"
    return Source(form, names, read, has_header=any(names), unit="line")


def _find_separator(lines: list[str]) -> str:
    usual = [
        s for s in _SEPARATORS if 2 * sum(s in line.strip(" ") for line in lines) >= len(lines)
    ]
    if usual[1:] and not any("," in _DECIMAL_COMMA.sub("", line) for line in lines):
        usual = [s for s in usual if s != ","]
    if len(usual) == 1:
        return usual[0]
    import clevercsv  # It takes 0.15 s to load, which most files need not pay.

    sample = "".join(line[:1000].strip(" \r\n") + "\n" for line in lines)
    dialect = clevercsv.Detector().detect(sample, delimiters=usual or list(_SEPARATORS))
    return (dialect and dialect.delimiter) or [*usual, ","][0]


def _split(lines: Iterable[str], separator: str, line: int) -> Iterator[tuple[int, int, list[str]]]:
    """For each row that is not empty: its first line, the line after it, and its cells."""
    lines = map(str.strip, lines) if separator == " " else lines
    reader, first = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), line
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, first + reader.line_num, row
            line = first + reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {line} has a misplaced or unclosed quote ({error})") from None


def _read_block(
    text: str, rest: IO[str], separator: str, line: int, width: int
) -> tuple[Block, int]:
    """The rows that start in `text`, and the number of the first line left in `rest`."""
    if columns := _split_plain(text, separator, width):
        end = line + len(columns[0])
        return Block(np.arange(line, end), dict(enumerate(columns))).keep(_is_filled(columns)), end
    lines = _lines(text)
    places, cells, end = [], [], line + len(lines)
    for first, after, row in _split(chain(lines, rest), separator, line):
        if len(row) != width:
            raise ValueError(f"line {first}: expected {width} fields, but found {len(row)}")
        places.append(first)
        cells += row
        if after >= end:
            end = after
            break
    columns = split_columns(pa.array(cells, pa.string()), width)
    return Block(np.array(places), dict(enumerate(columns))), end


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def _split_plain(text: str, separator: str, width: int) -> list[pa.Array] | None:
    """Arrow's faster way, where each line is a row. None for faulty rows and unusual quotes."""
    has_quotes = '"' in text
    if has_quotes:
        last_line = text[text.rfind("\n", 0, -1) + 1 :]
        if separator == " " or last_line.count('"') % 2 or _has_padded_quote(text, separator):
            return None
    if separator == " ":
        text = "".join(f"{line.strip()}\n" for line in _lines(text))
        while "  " in text:
            text = text.replace("  ", " ")
    names, data = list(map(str, range(width))), text.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=len(data) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    if has_quotes and len(table) != data.count(b"\n", 0, -1) + 1:
        return None
    return table.combine_chunks().to_batches()[0].columns


def _has_padded_quote(text: str, separator: str) -> bool:
    """Whether spaces come before a cell's opening quote, which Arrow then takes for text."""
    return matches(pa.array([text]), f'(?s)(.*[{separator}\r\n])? +".*').true_count > 0


def _is_filled(columns: list[pa.Array]) -> np.ndarray:
    """Which rows hold more than spaces. The first column usually settles it."""
    is_filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        is_filled |= pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() > 0
        if is_filled.all():
            break
    return is_filled
