"""Read delimited text files as data frames of numeric and text columns."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from sbbgpu.tables.delimited import MISSING, MISSING_NUMBER, NUMBER, SAMPLE_ROWS, Grid, read_grid

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 or 1.234: two possible readings
# Numbers dressed up for display, such as 1,234.5, $12, 15% or (300).
_FORMATTED = re.compile(r"[-+\u2212($€£ ]*\d+([\s,.']\d{3})*([.,]\d+)?\s?[-%€)]?")


def read_training_table(
    path: str | Path, target: str | None = None
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the features and the labels of a file.

    `target` is a column's name or zero-based position; the default is the last column.
    Features are float64 or text, with NaN where missing. Labels are text, or int64 when
    that loses no spelling. Raises ValueError or OSError, naming the fault in the file.
    """
    with _naming_file(path):
        grid = read_grid(Path(path), [target] if target else [], expect_header=True)
        names = _column_names(grid)
        if len(names) < 2:
            raise ValueError("found one column, but training needs features and a target")
        label = len(names) - 1 if target is None else _find(target, names)
        if label is None and target is not None and target.strip().isdecimal():
            label = int(target)
        if label is None or label >= len(names):
            raise ValueError(f"no target column {target!r}; the columns are {_listing(names)}")
        comma = _has_decimal_commas(grid)
        features = {
            name: _read_feature(grid, position, name, comma, may_be_text=True)
            for position, name in enumerate(names)
            if position != label
        }
        return pd.DataFrame(features), _read_labels(grid, label, names[label])


def read_matching_table(
    path: str | Path,
    columns: Sequence[str],
    text_columns: Collection[str],
    target: str | None = None,
    *,
    with_labels: bool = True,
) -> tuple[pd.DataFrame, pd.Series | None]:
    """Return exactly `columns` of a file, and its column `target` if it has one.

    `text_columns` are read as text and the others as numbers. With `with_labels=False` the
    target is not read, and its name only helps to line up a file without a header.
    Raises ValueError or OSError, naming the fault in the file.
    """
    with _naming_file(path):
        wanted = [*columns] if target is None else [*columns, target]
        grid = read_grid(Path(path), wanted, expect_header=False)
        names = _column_names(grid) if grid.header else _line_up(grid, columns, target)
        positions = {name: position for position, name in enumerate(names)}
        unclaimed = set(names) - set(wanted)
        for name in set(wanted) - set(names):
            position = _find(name, names)
            if position is not None and names[position] in unclaimed:
                unclaimed.remove(names[position])
                positions[name] = position
        if absent := [name for name in columns if name not in positions]:
            raise ValueError(f"missing column {_listing(absent)}; the file has {_listing(names)}")
        comma = _has_decimal_commas(grid)
        features = {
            name: _read_text(grid.cells[:, positions[name]])
            if name in text_columns
            else _read_feature(grid, positions[name], name, comma, may_be_text=False)
            for name in columns
        }
        labels = None
        if with_labels and target in positions:
            position = positions[target]
            if not all(cell.strip() in MISSING for cell in grid.cells[:, position]):
                labels = _read_labels(grid, position, target)
        return pd.DataFrame(features), labels


@contextmanager
def _naming_file(path: str | Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _listing(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:8])
    return shown if len(names) <= 8 else f"{shown} and {len(names) - 8} more"


def _column_names(grid: Grid) -> list[str]:
    """Name the columns, leaving out those that only come from separators at the line ends."""
    header = list(grid.header or [""] * grid.cells.shape[1])
    while not header[-1] and not any(map(str.strip, grid.cells[:, len(header) - 1])):
        header.pop()
    names = [normalize("NFC", name) or f"x{position}" for position, name in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"duplicate column name {_listing(repeated)}")
    return names


def _find(name: str, names: list[str]) -> int | None:
    """Find a name exactly, or else ignoring case and surrounding spaces."""
    if name in names:
        return names.index(name)
    key = normalize("NFC", name).strip().casefold()
    matches = [position for position, other in enumerate(names) if other.casefold() == key]
    if len(matches) > 1:
        raise ValueError(f"{name!r} could be any of {_listing([names[i] for i in matches])}")
    return matches[0] if matches else None


def _line_up(grid: Grid, columns: Sequence[str], target: str | None) -> list[str]:
    """Name the columns of a headerless file after those of the training data."""
    names = _column_names(grid)
    if len(names) <= len(columns) <= grid.cells.shape[1]:
        return list(columns)
    if len(names) != len(columns) + 1:
        raise ValueError(
            f"found {len(names)} columns and no header, but expected {len(columns)}, "
            "or one more with the target"
        )
    spare = set(names) - set(columns)
    if len(spare) == 1 and target in {*spare, None}:
        return names  # Training had no header either, so the names tell where the target is.
    return [*columns, target or ""]


def _has_decimal_commas(grid: Grid) -> bool:
    cells = (cell.strip() for cell in grid.cells[:SAMPLE_ROWS].flat if "," in cell)
    return any(NUMBER.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells)


def _parse_number(cell: str, decimal_comma: bool) -> float:
    """Return a cell's value: NaN if it is missing, and infinity if it is no usable number."""
    if cell.casefold() in MISSING_NUMBER:
        return np.nan
    if not NUMBER.fullmatch(cell):
        return np.inf
    if decimal_comma:
        return np.inf if "." in cell and _THOUSANDS.match(cell) else float(cell.replace(",", "."))
    return np.inf if "," in cell else float(cell)


def _read_feature(
    grid: Grid, position: int, name: str, decimal_comma: bool, *, may_be_text: bool
) -> np.ndarray:
    cells = grid.cells[:, position]
    codes, distinct = pd.factorize(cells)
    with suppress(ValueError):  # The common case: nothing but plain numbers.
        values = distinct.astype(np.float64)
        # float() also takes the code 2024_01 for a number.
        if not decimal_comma and np.isfinite(values).all() and "_" not in "".join(distinct):
            return values[codes]
    spellings = [cell.strip() for cell in distinct]
    values = np.array([_parse_number(cell, decimal_comma) for cell in spellings])
    if may_be_text and _is_text(spellings, values, np.bincount(codes)):
        return _read_text(cells)
    values = values[codes]
    if np.isinf(values).any():
        row = np.isinf(values).argmax()
        raise ValueError(
            f"line {grid.lines[row]}: numeric column {name!r} holds {cells[row].strip()[:40]!r}; "
            "write a plain number such as 1234.5, or ? if it is missing"
        )
    return values


def _is_text(spellings: list[str], values: np.ndarray, counts: np.ndarray) -> bool:
    """Tell categories (2, 4, more) from a numeric column with faults, by its distinct cells."""
    is_number, is_word = np.isfinite(values), np.isinf(values)
    words = [cell for cell, word in zip(spellings, is_word, strict=True) if word]
    if not words:
        return not is_number.any() and not MISSING.issuperset(spellings)
    formatted = np.array([bool(_FORMATTED.fullmatch(word)) for word in words])
    n_formatted = counts[is_word][formatted].sum()
    n_numbers = counts[is_number].sum() + n_formatted
    n_words = counts[is_word].sum() - n_formatted
    words_are_rare = n_words <= n_numbers and n_words <= max(2, 0.05 * n_numbers)
    numbers_are_varied = is_number.sum() + formatted.sum() > 10 * (~formatted).sum()
    return not (words_are_rare or numbers_are_varied)


def _read_text(cells: np.ndarray) -> np.ndarray:
    codes, distinct = pd.factorize(cells)
    spellings = (normalize("NFC", cell.strip()) for cell in distinct)
    return np.array([np.nan if cell in MISSING else cell for cell in spellings], object)[codes]


def _read_labels(grid: Grid, position: int, name: str) -> pd.Series:
    labels = pd.Series(_read_text(grid.cells[:, position]), name=name)
    spellings = set(labels.dropna().unique())
    marks = {label for label in spellings if label.casefold() in MISSING_NUMBER}
    missing = labels.isna()
    if marks != spellings and all(map(NUMBER.fullmatch, spellings - marks)):
        missing |= labels.isin(marks)
    if missing.any():
        raise ValueError(f"line {grid.lines[missing.argmax()]}: the label ({name!r}) is missing")
    return labels.astype(np.int64) if all(map(_INTEGER.fullmatch, spellings)) else labels
