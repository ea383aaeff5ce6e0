"""What a column's cells mean: numbers, categories or an identifier."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MISSING = frozenset({"", "?"})
# These mean "missing" only among numbers: in a text column, NA may be North America.
MISSING_NUMBER = MISSING | {"na", "n/a", "#n/a", "nan", "null", "none"}
NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")

_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 or 1.234: two possible readings
# Numbers dressed up for display, such as 1,234.5, $12, 15% or (300).
_FORMATTED = (
    "[-+\u2212($€£ ]*\\d+(,\\d\\d)*([ \xa0\u202f,.'\u2019]\\d{3})*([.,]\\d+)?[ \xa0\u202f]?[-%€)]?"
)
_RUN = 64  # columns
_MAX_KEPT = 2000  # distinct values that a `Tally` remembers


def is_spelled(cells: pa.Array) -> bool:
    """Whether a column holds text, declared as categories or not."""
    return cells.type in (pa.string(), pa.large_string()) or pa.types.is_dictionary(cells.type)


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False)


def _plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """The common case, at Arrow's full speed: nothing but numbers such as -1.5."""
    with suppress(pa.ArrowInvalid):
        cells[:16].cast(pa.float64())  # A failing cast is slow, so fail on a few.
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


def plain_columns(cells: dict[int, pa.Array]) -> dict[int, np.ndarray]:
    """The values of a wide table's runs of plain numbers, which spares a call per column."""
    positions = [i for i, column in cells.items() if column.type == pa.string()]
    found: dict[int, np.ndarray] = {}
    for start in range(0, len(positions) - _RUN + 1, _RUN):
        run = positions[start : start + _RUN]
        if (values := _plain_numbers(pa.concat_arrays([cells[i] for i in run]))) is not None:
            found.update(zip(run, values.reshape(_RUN, -1), strict=True))
    return found


def _tidy(cells: pa.Array) -> pa.Array:
    """Text without surrounding spaces, and null for what means "missing" among numbers."""
    cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_NUMBER)), None, cells)


def to_numbers(cells: pa.Array, decimal_comma: bool) -> np.ndarray:
    """Each cell's value: NaN if it is missing, and infinity if it is no usable number."""
    kind = cells.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind):
        unit = pa.duration("us") if pa.types.is_duration(kind) else pa.timestamp("us")
        return to_numbers(cells.cast(unit, safe=False).cast(pa.int64()), False) / 1e6
    if not is_spelled(cells):
        is_narrow = kind == pa.float32() or (pa.types.is_primitive(kind) and kind.bit_width <= 16)
        numbers = cells.cast(pa.float32() if is_narrow else pa.float64(), safe=False)
        return numbers.to_numpy(zero_copy_only=False)
    if not decimal_comma and (values := _plain_numbers(cells)) is not None:
        return values
    cells = _tidy(cells)
    if not decimal_comma and (values := _plain_numbers(cells)) is not None:
        return values
    other_reading = _matches(cells, _THOUSANDS.replace("[.,]", r"\.") if decimal_comma else ".*,.*")
    is_number = pc.and_not(_matches(cells, NUMBER.pattern), other_reading)
    cells = pc.if_else(pc.or_(is_number, cells.is_null()), cells, "inf")
    return pc.replace_substring(cells, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)


def booleans_as_digits(cells: pa.Array) -> pa.Array:
    """True and False, in any letter case, as 1 and 0."""
    cells = pc.replace_substring_regex(cells.cast(pa.string()), r"(?i)^\s*true\s*$", "1")
    return pc.replace_substring_regex(cells, r"(?i)^\s*false\s*$", "0")


def to_categories(cells: pa.Array) -> pd.Categorical:
    """Each cell's spelling. A number is spelled as a data frame's would be: 2, 2.5 or True."""
    encoded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    spellings = [_spell(value) for value in encoded.dictionary.to_pylist()]
    codes, distinct = pd.factorize(np.array([*spellings, None], object))
    places = encoded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
    return pd.Categorical.from_codes(codes[places], pd.Index(distinct, object))


def _spell(value: object) -> str | None:
    if isinstance(value, float):
        value = None if value != value else int(value) if value.is_integer() else value
    text = "" if value is None else normalize("NFC", str(value).strip())
    return None if text in MISSING else text


@dataclass
class Repeats:
    """Watches whether the values of a column's first block come back in later ones."""

    first: pa.Array | None = None
    count: int = 0

    def add(self, cells: pa.Array) -> None:
        cells = cells.cast(pa.string())
        if self.first is None:
            self.first = cells[:_MAX_KEPT]
        else:
            self.count += len(cells.filter(pc.is_in(cells, self.first)).unique())

    @property
    def are_common(self) -> bool:
        return self.first is not None and 2 * self.count > len(self.first)


@dataclass
class Tally:
    """What a column has held so far, in bounded memory."""

    n_cells: int = 0
    n_numbers: int = 0
    n_words: int = 0
    n_distinct: int = 0  # summed over the blocks
    numbers: set[object] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    repeats: Repeats = field(default_factory=Repeats)
    has_fractions: bool = False
    has_decimal_commas: bool = False
    has_marks: bool = False  # such as NA, which are categories if there is nothing else
    is_declared: bool = False  # as categories, by the file

    def add_some(self, values: np.ndarray) -> None:
        """Count a feature's numbers, but look at only the first few."""
        self.n_cells += len(values)
        values = values[values == values]
        self.n_numbers += len(values)
        self._keep(self.numbers, values[:64].tolist())

    def add(self, cells: pa.Array, brief: bool = False) -> None:
        """With `brief`, plain numbers go to `add_some`."""
        self.is_declared |= pa.types.is_dictionary(cells.type)
        values = _plain_numbers(cells) if is_spelled(cells) else to_numbers(cells, False)
        if values is not None and brief:
            return self.add_some(values)
        self.n_cells += len(cells)
        if values is not None:
            values = values[values == values]
            distinct = pd.unique(values)
            self.n_numbers += len(values)
            self.n_distinct += len(distinct)
            self.has_fractions |= bool((distinct != distinct.round()).any())
            self._keep(self.numbers, distinct[:_MAX_KEPT].tolist())
        else:
            self._add_texts(cells)
        if self.is_unique:
            self.repeats.add(cells)

    def _add_texts(self, cells: pa.Array) -> None:
        texts, counts = _tidy(cells).drop_null().value_counts().flatten()
        self.n_distinct += len(texts)
        self.has_marks |= not len(texts) and len(to_categories(cells).categories) > 0
        is_number = _matches(texts, f"{NUMBER.pattern}|{_FORMATTED}")
        numbers, words = texts.filter(is_number), texts.filter(pc.invert(is_number))
        n_numbers = int(counts.filter(is_number).to_numpy().sum())
        self.n_numbers += n_numbers
        self.n_words += int(counts.to_numpy().sum()) - n_numbers
        self._keep(self.numbers, numbers[:_MAX_KEPT].to_pylist())
        self._keep(self.words, words[:_MAX_KEPT].to_pylist())
        if len(numbers):
            self.has_fractions |= _matches(numbers, r".*[.,]0*[1-9].*").true_count > 0
            commas = numbers.filter(pc.match_substring(numbers, ","))
            is_clear = pc.and_not(_matches(commas, NUMBER.pattern), _matches(commas, _THOUSANDS))
            self.has_decimal_commas |= is_clear.true_count > 0

    @staticmethod
    def _keep(kept: set, values: list) -> None:
        if len(kept) < _MAX_KEPT:
            kept.update(values)

    @property
    def is_text(self) -> bool:
        """Tell categories (2, 4, more) from a numeric column with stray words."""
        if self.has_marks and not self.n_numbers:
            return True
        words_are_rare = self.n_words <= min(self.n_numbers, max(2, 0.05 * self.n_numbers))
        # Measurements stay numbers among many different words, such as <0.5 and <0.7.
        most = 10 * len(self.words)
        most = min(most, max(20, len(self.words))) if self.has_fractions else most
        return self.is_declared or not (words_are_rare or len(self.numbers) > most)

    @property
    def is_unique(self) -> bool:
        """Whether nearly every row has a value of its own."""
        is_varied = self.n_cells >= 20 and self.n_distinct > 0.98 * self.n_cells
        return is_varied and not self.repeats.are_common

    def counts_up(self, limit: float = np.inf) -> bool:
        """Whether the numbers run from near 0 to below `limit`, as row numbers and codes do."""
        values = to_numbers(pa.array(list(map(str, self.numbers)), pa.string()), False)
        return len(values) > 0 and 0 <= 4 * values.min() <= values.max() < limit

    @property
    def is_continuous(self) -> bool:
        """Whether a target with these values calls for regression."""
        count = len(self.numbers)
        if self.is_text or count <= 10:
            return False
        if self.has_fractions or count > 100:
            return True
        return count > max(20, self.n_numbers // 2) and not self.counts_up(2 * count)
