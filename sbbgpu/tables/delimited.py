"""Split a delimited text file into a header and rows of cells, all still text."""

import csv
import lzma
import re
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from pandas.io.common import get_handle

MISSING = frozenset({"", "?"})
# These mean "missing" only among numbers: in a text column, NA may be North America.
MISSING_NUMBER = MISSING | {"na", "n/a", "#n/a", "nan", "null", "none"}
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
SAMPLE_ROWS = 100  # The layout of a file is judged from this many rows.

_SEPARATORS = "\t;|, "  # Ties go to the earlier one.
_OTHER_FORMATS = {
    "ARFF": re.compile(r"@relation\s", re.IGNORECASE),
    "libsvm": re.compile(r"[-+\d.,]+( \d+:[-+\d.eE]+){2,}\s*$"),
    "JSON": re.compile(r'[\[\s]*\{\s*("|$)|\[\s*(\[|$)'),
}


@dataclass
class Grid:
    """The cells of a table."""

    header: list[str] | None
    cells: np.ndarray  # (rows, columns) of str objects
    lines: list[int]  # The one-based line of the file on which each row starts.


def read_grid(path: Path, known_names: Collection[str], *, expect_header: bool) -> Grid:
    """Find the separator and the header, and split every row.

    `known_names` help to recognise the header. `expect_header` settles the case where
    nothing tells a header from data, as in a short table of nothing but text.
    """
    text = _read_lines(path)
    head = list(islice(filter(str.strip, text), SAMPLE_ROWS))
    opening = next((line for line in text if line.strip() and line[0] not in "%#"), "")
    for name, pattern in _OTHER_FORMATS.items():
        if pattern.match(opening):
            raise ValueError(f"{name} files cannot be read; export the table as CSV")
    separator = max(_SEPARATORS, key=lambda candidate: _score_separator(head, candidate))
    sample = [[*map(str.strip, row)] for _, row in islice(_split(text, separator), SAMPLE_ROWS)]
    if not sample:
        raise ValueError("the file is empty")
    width = _usual_width(sample)

    # Titles are narrower than the table, or padded with empty cells by a spreadsheet.
    full = (i for i, row in enumerate(sample) if len(row) == width > 2 * row.count(""))
    start = next(full, 0)
    table = [row for row in sample[start:] if len(row) == width]
    has_header = _starts_with_header(table, known_names, expect_header)
    if not has_header:  # A narrow row may now be damaged data, so skip only comments.
        start = next(
            i for i, row in enumerate(sample) if len(row) == width or row[0][:1] not in set("#%|")
        )

    cells: list[str] = []
    lines = []
    seen: dict[str, str] = {}  # Equal cells share one string, which saves most of the memory.
    for line, row in islice(_split(text, separator), start, None):
        if len(row) != width:
            raise ValueError(f"line {line}: expected {width} fields, but found {len(row)}")
        if len(seen) > 100_000:
            seen.clear()
        cells.extend(map(seen.setdefault, row, row))
        lines.append(line)
    if len(lines) == has_header:
        raise ValueError("the file has a header but no data rows")
    rows = np.array(cells, dtype=object).reshape(-1, width)
    return Grid(table[0], rows[1:], lines[1:]) if has_header else Grid(None, rows, lines)


def _read_lines(path: Path) -> list[str]:
    try:
        # An absolute path keeps pandas from taking the name for a URL.
        with get_handle(path.absolute(), "r", encoding="utf-8-sig", compression="infer") as file:
            return list(file.handle)
    except UnicodeDecodeError:
        raise ValueError(
            "not UTF-8 text (Excel, Parquet, HDF5 and NumPy files cannot be read); "
            "export the table as CSV in UTF-8"
        ) from None
    except (
        EOFError,
        ImportError,
        lzma.LZMAError,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"cannot decompress the file: {error}") from None


def _split(text: list[str], separator: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is not empty."""
    source = map(str.strip, text) if separator == " " else text
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(f"line {line} has a misplaced or unclosed quote ({error})") from None


def _usual_width(rows: list[list[str]]) -> int:
    """Return the row length that accounts for the most cells."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: width * counts[width], default=0)


def _score_separator(head: list[str], separator: str) -> float:
    """Reward rows of equal length whose cells are numbers, or at least hold no other separator."""
    rows = [row for _, row in _split(head, separator, strict=False)]
    width = _usual_width(rows)
    if width < 2:
        return 0
    others = set(_SEPARATORS) - {separator, " "}
    cells = [cell for row in rows if len(row) == width for cell in row[:50]]
    points = sum(4 if NUMBER.fullmatch(c) else 3 if others.isdisjoint(c) else 1 for c in cells)
    return points / min(width, 50)


def _starts_with_header(rows: list[list[str]], known_names: Collection[str], default: bool) -> bool:
    """Weigh whether the first row is unlike those below it."""
    first = rows[0]
    names = {name.strip().casefold() for name in known_names if not NUMBER.fullmatch(name)}
    named = len(names & {cell.casefold() for cell in first})
    if 2 * named > len(first) or (len(first) > 3 and first == [*map(str, range(len(first)))]):
        return True  # The second test finds the header that pandas gives to unnamed columns.
    numbers = words_over_numbers = recurring = unique = unique_over_categories = 0
    for top, *below in islice(zip(*rows, strict=True), 1000):
        below = [cell for cell in below if cell.casefold() not in MISSING_NUMBER]
        if top.casefold() in MISSING_NUMBER:
            continue
        if NUMBER.fullmatch(top):
            numbers += 1
        elif 2 * sum(1 for cell in below if NUMBER.fullmatch(cell)) > len(below):
            words_over_numbers += 1
        elif top in below:
            recurring += 1
        else:
            unique += 1
            unique_over_categories += len(below) >= 20 and min(Counter(below).values()) >= 5
    if not numbers:
        return words_over_numbers > 0 or (unique > recurring and (default or named > 0))
    # Numbers can be names too, such as years or wavelengths.
    return not recurring and words_over_numbers + unique_over_categories + named > 0
