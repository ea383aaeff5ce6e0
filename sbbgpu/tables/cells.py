"""A column's cells as numbers or as categories."""

import re
from collections.abc import Iterator
from contextlib import suppress
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MISSING = frozenset({"", "?"})
# These mean "missing" only among numbers: in a text column, NA may be North America.
MISSING_NUMBER = MISSING | {"na", "n/a", "#n/a", "nan", "null", "none"}
MISSING_LABEL = MISSING_NUMBER - {"none"}  # on request; None is a common name for a class
NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 or 1.234: two possible readings

_RUN = 64  # columns


def is_spelled(cells: pa.Array) -> bool:
    """Whether a column holds text, declared as categories or not."""
    return cells.type in (pa.string(), pa.large_string()) or pa.types.is_dictionary(cells.type)


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False)


def tidy(cells: pa.Array, marks: frozenset[str] = MISSING_NUMBER) -> pa.Array:
    """Text without surrounding spaces, and null for the `marks` of a missing value."""
    cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(marks)), None, cells)


def plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """The common case, at Arrow's speed: nothing but numbers such as -1.5, and gaps."""
    for prepare in (lambda cells: cells, tidy):
        with suppress(pa.ArrowInvalid):
            prepare(cells[:64]).cast(pa.float64())  # A failing cast is slow, so fail on a few.
            return prepare(cells).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


def plain_columns(columns: list[pa.Array]) -> Iterator[np.ndarray | None]:
    """`plain_numbers` of each. Trying runs of columns spares a wide table a call per column."""
    for start in range(0, len(columns), _RUN):
        run = columns[start : start + _RUN]
        values = plain_numbers(pa.concat_arrays(run)) if len(run) == _RUN else None
        yield from map(plain_numbers, run) if values is None else values.reshape(_RUN, -1)


def to_numbers(cells: pa.Array, decimal_comma: bool) -> np.ndarray:
    """Each cell's value: NaN if it is missing, and infinity if it is no usable number."""
    if pa.types.is_temporal(cells.type):
        return to_numbers(_in_microseconds(cells).cast(pa.int64()), False) / 1e6
    if not is_spelled(cells):
        kind = cells.type
        is_narrow = kind == pa.float32() or (pa.types.is_primitive(kind) and kind.bit_width <= 16)
        numbers = cells.cast(pa.float32() if is_narrow else pa.float64(), safe=False)
        return numbers.to_numpy(zero_copy_only=False)
    if not decimal_comma and (values := plain_numbers(cells)) is not None:
        return values
    cells = tidy(cells)
    other_reading = matches(cells, THOUSANDS.replace("[.,]", r"\.") if decimal_comma else ".*,.*")
    is_number = pc.and_not(matches(cells, NUMBER.pattern), other_reading)
    cells = pc.if_else(pc.or_(is_number, cells.is_null()), cells, "inf")
    return pc.replace_substring(cells, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)


def _in_microseconds(cells: pa.Array) -> pa.Array:
    if pa.types.is_duration(cells.type):
        return cells.cast(pa.duration("us"), safe=False)
    unit = pa.time64("us") if pa.types.is_time(cells.type) else pa.timestamp("us")
    return cells.cast(unit, safe=False)


def booleans_as_digits(cells: pa.Array) -> pa.Array:
    """True and False, in any letter case, as 1 and 0."""
    cells = pc.replace_substring_regex(cells.cast(pa.string()), r"(?i)^\s*true\s*$", "1")
    return pc.replace_substring_regex(cells, r"(?i)^\s*false\s*$", "0")


def has_label(cells: pa.Array) -> np.ndarray:
    """Where a target holds a value, and not a gap or a mark such as NA."""
    if not is_spelled(cells):
        return ~cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if (values := plain_numbers(cells)) is not None and not np.isnan(values).all():
        return ~np.isnan(values)
    return tidy(cells, MISSING_LABEL).is_valid().to_numpy(zero_copy_only=False)


def to_categories(cells: pa.Array) -> pd.Categorical:
    """Each cell's spelling. A number is spelled as a data frame's would be: 2, 2.5 or True."""
    encoded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    spellings = [_spell(value) for value in encoded.dictionary.to_pylist()]
    codes, distinct = pd.factorize(np.array([*spellings, None], object))
    places = encoded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
    return pd.Categorical.from_codes(codes[places], pd.Index(distinct, object))


def _spell(value: object) -> str | None:
    if isinstance(value, float):
        value = None if np.isnan(value) else int(value) if value.is_integer() else value
    text = "" if value is None else normalize("NFC", str(value).strip())
    return None if text in MISSING else text
