"""Dates written as text, read as a data frame's are: as seconds since 1970."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_MONTH = "(?:0?[1-9]|1[0-2])"
_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = "|".join(
    [
        rf"\d{{4}}[-/.]{_MONTH}[-/.]\d\d?",  # 2024-01-31
        r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])",  # 2024-01
        r"\d\d?[-/.]\d\d?[-/.]\d{4}",  # 31/01/2024
        r"\d\d?/\d\d?/\d\d",  # 1/31/24
        r"\d\d\.(?:0[1-9]|1[0-2])\.\d\d",  # 31.01.24
        rf"\d\d?[- ]{_NAME}[- ]\d\d(?:\d\d)?",  # 31-Jan-24
        rf"{_NAME} (?:\d\d?,? )?\d{{4}}",  # Jan 31, 2024
    ]
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m|z|utc|[-+]\d\d(?::?\d\d)?)?"
DATE = rf"(?i)(?P<day>{_DAY})(?:[ T,]+(?P<time>{_TIME}))?"
# Dates that tell their file's order, since no month is over 12.
DAY_FIRST = r"(1[3-9]|[23]\d)[-/]\d\d?[-/].*"
MONTH_FIRST = r"\d\d?[-/](1[3-9]|[23]\d)[-/].*"

_CLEAR_FORMATS = ["%Y/%m/%d", "%Y.%m.%d", "%Y/%m", "%d.%m.%Y", "%d.%m.%y"]
_CLEAR_FORMATS += ["%d/%b/%Y", "%d/%b/%y", "%b/%d/%Y", "%b/%Y"]
_CLOCKS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M%p", "%I:%M:%S%p", "%I:%M:%S.%f%p"]
_TIME_FORMATS = [f"%Y {clock}{zone}" for zone in ("", "%z") for clock in _CLOCKS]


def to_seconds(texts: pa.Array, day_first: bool | None) -> np.ndarray:
    """NaN for a null, and infinity for what is no date, or has two readings without `day_first`.

    A time without a zone is taken for UTC.
    """
    with suppress(pa.ArrowInvalid):  # the usual form, at Arrow's speed
        texts[:16].cast(pa.timestamp("us"))  # A failing cast is slow, so fail on a few.
        microseconds = texts.cast(pa.timestamp("us")).cast(pa.int64())
        return microseconds.to_numpy(zero_copy_only=False) / 1e6
    days, times = pc.extract_regex(texts, f"^{DATE}$").flatten()
    days, times = days.fill_null("").dictionary_encode(), times.fill_null("").dictionary_encode()
    microseconds = (
        _read_days(days.dictionary, day_first)[days.indices.to_numpy()]
        + _read_times(times.dictionary)[times.indices.to_numpy()]
    )
    is_faulty = np.isnan(microseconds) & texts.is_valid().to_numpy(zero_copy_only=False)
    return np.where(is_faulty, np.inf, microseconds / 1e6)


def _read_days(texts: pa.Array, day_first: bool | None) -> np.ndarray:
    if day_first is None:
        one, other = _read_days(texts, True), _read_days(texts, False)
        return np.where(one == other, one, np.nan)
    texts = pc.replace_substring_regex(texts, "[-, ]+", "/")
    texts = pc.replace_substring_regex(texts, "(?i)([a-z]{3})[a-z]*", r"\1")
    order = "%d/%m" if day_first else "%m/%d"
    return _read(texts.to_pylist(), [f"{order}/%Y", f"{order}/%y", *_CLEAR_FORMATS])


def _read_times(texts: pa.Array) -> np.ndarray:
    """Each time of day, on the first day of 1970."""
    clocks = (text.upper().replace(" ", "").replace("UTC", "Z") for text in texts.to_pylist())
    return _read([f"1970 {clock or '0:00'}" for clock in clocks], _TIME_FORMATS)


def _read(texts: list[str], formats: Sequence[str]) -> np.ndarray:
    """Microseconds since 1970 by the first format that fits, or else NaN."""
    spellings, found = np.array(texts, object), np.full(len(texts), np.nan)
    for form in formats:
        if (is_left := np.isnan(found)).any():
            times = pd.to_datetime(spellings[is_left], format=form, errors="coerce", utc=True)
            found[is_left] = np.where(times.isna(), np.nan, times.as_unit("us").asi8)
    return found
