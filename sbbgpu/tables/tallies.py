"""`Tally`: whether a column holds numbers, dates, categories or an identifier."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sbbgpu.tables.cells import (
    NUMBER,
    THOUSANDS,
    is_spelled,
    matches,
    plain_numbers,
    tidy,
    to_categories,
    to_numbers,
)
from sbbgpu.tables.dates import DATE, DAY_FIRST, MONTH_FIRST
from sbbgpu.tables.formats.source import Block

# Numbers dressed up for display, such as 1,234.5, $12, 15% or (300).
_FORMATTED = (
    "[-+\u2212($€£ ]*\\d+(,\\d\\d)*([ \xa0\u202f,.'\u2019]\\d{3})*([.,]\\d+)?[ \xa0\u202f]?[-%€)]?"
)
_MAX_KEPT = 2000  # distinct values that a `Tally` remembers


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
    """What a column has held so far, in bounded memory. Dates count among the numbers."""

    old_rules: bool = False  # as in `Options`
    n_cells: int = 0
    n_numbers: int = 0
    n_dates: int = 0
    n_words: int = 0
    n_distinct: int = 0  # summed over the blocks
    numbers: set[object] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    repeats: Repeats = field(default_factory=Repeats)
    has_fractions: bool = False
    has_decimal_commas: bool = False
    day_first: bool | None = None  # once a date has shown its order
    has_marks: bool = False  # such as NA, which are categories if there is nothing else
    is_declared: bool = False  # as categories, by the file

    def add_some(self, values: np.ndarray) -> None:
        """Count a feature's numbers, but look at only the first few."""
        self.n_cells += len(values)
        values = values[~np.isnan(values)]
        self.n_numbers += len(values)
        _keep(self.numbers, values[:64].tolist())

    def add(self, cells: pa.Array) -> None:
        self.is_declared |= pa.types.is_dictionary(cells.type)
        self.n_cells += len(cells)
        values = plain_numbers(cells) if is_spelled(cells) else to_numbers(cells, False)
        if values is None or (is_spelled(cells) and np.isnan(values).all()):
            self._add_texts(cells)
        else:
            self._add_numbers(values[~np.isnan(values)])
        if self.is_unique:
            self.repeats.add(cells)

    def _add_numbers(self, values: np.ndarray) -> None:
        distinct = pd.unique(values)
        self.n_numbers += len(values)
        self.n_distinct += len(distinct)
        self.has_fractions |= bool((distinct != distinct.round()).any())
        _keep(self.numbers, distinct[:_MAX_KEPT].tolist())

    def _add_texts(self, cells: pa.Array) -> None:
        spellings, counts = cells.cast(pa.string()).value_counts().flatten()
        texts = tidy(spellings)
        texts, counts = texts.drop_null(), counts.filter(texts.is_valid())

        def count(is_chosen: pa.Array) -> int:
            return int(counts.filter(is_chosen).to_numpy().sum())

        self.n_distinct += len(texts)
        if not len(texts) and matches(spellings, "(?i)nan").false_count:  # NaN alone is a number
            self.has_marks |= len(to_categories(spellings).categories) > 0
        is_date = pc.and_(matches(texts, DATE), not self.old_rules)
        is_number = pc.or_(is_date, matches(texts, f"{NUMBER.pattern}|{_FORMATTED}"))
        is_word = pc.invert(is_number)
        self.n_dates += count(is_date)
        self.n_numbers += count(is_number)
        self.n_words += count(is_word)
        _keep(self.numbers, texts.filter(is_number)[:_MAX_KEPT].to_pylist())
        _keep(self.words, texts.filter(is_word)[:_MAX_KEPT].to_pylist())
        if len(numbers := texts.filter(pc.and_not(is_number, is_date))):
            self.has_fractions |= matches(numbers, r".*[.,]0*[1-9].*").true_count > 0
            commas = numbers.filter(pc.match_substring(numbers, ","))
            is_clear = pc.and_not(matches(commas, NUMBER.pattern), matches(commas, THOUSANDS))
            self.has_decimal_commas |= is_clear.true_count > 0
        if self.day_first is None and is_date.true_count:
            for_day = count(pc.and_(is_date, matches(texts, DAY_FIRST)))
            for_month = count(pc.and_(is_date, matches(texts, MONTH_FIRST)))
            self.day_first = for_day > for_month if for_day or for_month else None

    @property
    def is_text(self) -> bool:
        """Tell categories (2, 4, more) from a numeric column with stray words."""
        if self.is_declared or (self.has_marks and not self.n_numbers):
            return True
        words_are_rare = self.n_words <= min(self.n_numbers, max(2, 0.05 * self.n_numbers))
        # Measurements stay numbers among many different words, such as <0.5 and <0.7.
        most = 10 * len(self.words)
        most = min(most, max(20, len(self.words))) if self.has_fractions else most
        return not (words_are_rare or len(self.numbers) > most)

    @property
    def is_dates(self) -> bool:
        return 2 * self.n_dates > self.n_numbers and not self.is_text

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
        if self.is_text or self.is_dates or count <= 10:
            return False
        if self.has_fractions or count > 100:
            return True
        most_classes = max(20, self.n_numbers // (2 if self.old_rules else 10))
        return count > most_classes and not self.counts_up(2 * count)


def _keep(kept: set, values: list) -> None:
    if len(kept) < _MAX_KEPT:
        kept.update(values)


def add_block(tallies: dict[int, Tally], block: Block, positions: Collection[int]) -> None:
    """Tally those of the columns whose cells are spelled out. The others hold numbers."""
    plain = block.plain(positions)
    for i in block.cells.keys() & positions:
        if i in plain and not np.isnan(plain[i]).all():
            tallies[i].add_some(plain[i])
        elif is_spelled(block.cells[i]):
            tallies[i].add(block.cells[i])
