"""Data frames' columns as plain numbers."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sbbgpu.tables.columns import Columns


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (dt.datetime(2024, 1, 31), pa.timestamp("us")),
        (dt.datetime(2024, 1, 31, tzinfo=dt.UTC), pa.timestamp("ns", "Asia/Tokyo")),
        (dt.date(2024, 1, 31), pa.date32()),
        (dt.timedelta(days=19753), pa.duration("s")),
    ],
)
def test_times_backed_by_arrow_become_seconds(value, kind):
    X = pd.DataFrame({"time": pd.Series([value, None], dtype=pd.ArrowDtype(kind))})
    np.testing.assert_array_equal(Columns.of(X).to_numbers(X), [[19753 * 86400], [np.nan]])


def test_a_category_does_not_depend_on_the_rows_beside_it():
    X = pd.DataFrame({"mixed": [True, 1, 1.0, "a", 0, False, None]})
    columns = Columns.of(X)
    assert columns.categories == {0: ["0", "1", "False", "True", "a"]}
    alone = np.concatenate([columns.to_numbers(X[i : i + 1]) for i in range(len(X))])
    np.testing.assert_array_equal(columns.to_numbers(X), alone)
