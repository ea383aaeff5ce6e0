"""Predictions as CSV text. Arrow spells the numbers, several times as fast as Python."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = re.compile(r"[=@].|[-+].*[(|!]", re.DOTALL)  # what a spreadsheet would run


def csv_line(cells: Sequence[Any]) -> str:
    """Without its line end."""
    text = io.StringIO()
    csv.writer(text).writerow(f"'{cell}" if _FORMULA.match(str(cell)) else cell for cell in cells)
    return text.getvalue().removesuffix("\r\n")


def csv_lines(predictions: np.ndarray, classes: list[Any], probabilities: np.ndarray | None) -> str:
    """A line for each row. A regressor has no `classes`."""
    if classes:
        spellings = pa.array([csv_line([label]) for label in classes])
        columns = [spellings.take(pd.Index(classes).get_indexer(predictions))]
    else:
        columns = [_spell(predictions)]
    if probabilities is not None:
        columns += map(_spell, probabilities.T.round(6))
    return "\n".join(pc.binary_join_element_wise(*columns, ",").to_pylist()) + "\n"


def _spell(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers, pa.float64()).cast(pa.string())
