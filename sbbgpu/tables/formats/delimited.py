"""CSV and its relatives. CleverCSV finds the separator; Arrow or `csv` splits the lines."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, compress, islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sbbgpu.tables.formats.layout import SAMPLE_ROWS, find_layout
from sbbgpu.tables.formats.source import BLOCK_SIZE, Block, Options, Source, open_text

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
            while chunk := file.readlines(BLOCK_SIZE):
                block, line = _read_block(chunk, file, separator, line, len(names))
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
    chunk: list[str], rest: IO[str], separator: str, line: int, width: int
) -> tuple[Block, int]:
    """The rows that start in `chunk`, and the number of the first line left in `rest`."""
    end = line + len(chunk)
    is_row = [bool(text.strip(separator + ' "\t\r\n')) for text in chunk]
    columns = _split_plain(chunk, is_row, separator, width)
    if columns:
        return Block(np.arange(line, end)[is_row], dict(enumerate(columns))), end
    places, cells = [], []
    for first, after, row in _split(chain(chunk, rest), separator, line):
        if len(row) != width:
            raise ValueError(f"line {first}: expected {width} fields, but found {len(row)}")
        places.append(first)
        cells += row
        if after >= end:
            end = after
            break
    flat = pa.array(cells, pa.string())
    columns = [flat.take(np.arange(i, len(flat), width)) for i in range(width)]
    return Block(np.array(places), dict(enumerate(columns))), end


def _split_plain(
    chunk: list[str], is_row: list[bool], separator: str, width: int
) -> list[pa.Array] | None:
    """Arrow's faster way. None for faulty rows, and for quotes that it would read differently."""
    rows = list(compress(chunk, is_row))
    text = "".join(rows)
    if '"' in text and (separator == " " or ' "' in text or any(s.count('"') % 2 for s in chunk)):
        return None
    if separator == " ":
        text = "\n".join(map(str.strip, rows))
        while "  " in text:
            text = text.replace("  ", " ")
    names, data = list(map(str, range(width))), pa.py_buffer(text.encode())
    try:
        table = pyarrow.csv.read_csv(
            data,
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=len(data) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return [c.combine_chunks() for c in table.columns] if len(table) == len(rows) else None
