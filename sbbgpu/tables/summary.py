"""What was understood of a file, in words."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any
from unicodedata import normalize

import pandas as pd

from sbbgpu.tables.cells import MISSING_LABEL, NUMBER
from sbbgpu.tables.formats.source import listing
from sbbgpu.tables.reading import Table
from sbbgpu.tables.rows import Rows

MAX_COUNTED = 10_000  # classes; far more than a classifier takes
_ORDERS = {None: "", True: ", day first", False: ", month first"}


def count_classes(table: Table, y: pd.Series | Rows | None) -> Counter[Any] | None:
    if y is None or table.plan.target_type is float:
        return None
    counts: Counter[Any] = Counter()
    for part in y.batches() if isinstance(y, Rows) else [y]:
        counts.update(pd.Series(part).value_counts().to_dict())
        if len(counts) > MAX_COUNTED:
            raise ValueError(
                f"the target has over {MAX_COUNTED:,} classes; choose another with --target"
            )
    return counts


def describe(table: Table, n_rows: int, counts: Counter[Any] | None) -> str:
    """`counts` are those of the classes, if there are classes."""
    plan = table.plan
    used = [name for name, position in plan.features.items() if position is not None]
    identifiers = [name for name, position in plan.features.items() if position is None]
    dates = list(plan.named_dates())
    kinds = {
        "numeric, with decimal commas" if plan.decimal_comma else "numeric": [
            name for name in used if name not in plan.texts and name not in dates
        ],
        "of dates" + _ORDERS[plan.day_first]: dates,
        "text": [name for name in used if name in plan.texts],
        "not used, as each row has its own value (--columns '*' uses all)": identifiers,
        "left out": [n for n in plan.in_file if n not in plan.features and n != plan.target_name],
    }
    lines = [f"{table.path} ({table.source.form}): {n_rows:,} rows, {len(plan.features):,} columns"]
    lines += [
        f"  {len(names):,} {kind}: {listing(names)}" for kind, names in kinds.items() if names
    ]
    if table.n_skipped:
        lines.append(f"  left out {table.n_skipped:,} more rows that have no label")
    if counts:
        lines += _describe_classes(table, counts)
    elif plan.target is not None:
        hint = "" if table.options.task else "; for classes, give --task classification"
        lines.append(f"  predicting {plan.target_name!r} (real values{hint})")
    return "\n".join(lines)


def _describe_classes(table: Table, counts: Counter[Any]) -> Iterator[str]:
    shown = [f"{repr(label)[:60]} ({count:,})" for label, count in counts.most_common()]
    may_be_real = len(counts) > 10 and all(NUMBER.fullmatch(str(label)) for label in counts)
    is_guessed = may_be_real and not table.options.task
    hint = "; for real values, give --task regression" if is_guessed else ""
    yield (
        f"  predicting {table.plan.target_name!r} ({len(counts):,} classes{hint}): "
        + listing(shown, str, most=30)
    )
    if alike := lookalikes(counts):
        yield f"Warning: these labels look alike, but are separate classes: {listing(alike)}"
    if marks := [str(label) for label in counts if str(label).casefold() in MISSING_LABEL]:
        yield f"Warning: {listing(marks)} is a class; if it marks a gap, give --skip-unlabelled"


def lookalikes(labels: Iterable[Any]) -> list[str]:
    """Labels that differ only in letter case or width, in a final dot, or as 1 and 1.0 do."""
    spellings = pd.Series(sorted(map(str, labels)))
    return spellings[spellings.map(_plain_form).duplicated(keep=False)].tolist()


def _plain_form(label: str) -> str:
    number = as_number(label)
    return normalize("NFKC", label).casefold().rstrip(".") if number is None else str(number)


def as_number(label: str) -> float | None:
    return float(label.replace(",", ".")) if NUMBER.fullmatch(label) else None
