"""Data frames' columns as plain numbers."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sbbgpu.tables.columns import Columns, as_frame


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


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(["a", None, "b", "1"]),
        pd.Series(["a", None, 2.0, True], dtype=object),
        pd.Series(["a", None, "b", ""], dtype="string"),
        pd.Series(["a", None, "b", "c"], dtype=pd.ArrowDtype(pa.string())),
        pd.Series(["a", None, "b", "c"], dtype="category"),
        pd.Series([2**60 + 1, None, 2**60, 3], dtype="Int64").astype("category"),
        pd.Series(pd.Categorical.from_codes([0, -1, 1, 0], [2**60 + 1, 2**60])),
        pd.Series(np.float32([0.1, np.nan, 2, 3])).astype("category"),
        pd.Series(np.float32([0.1, np.nan, 2, 3])),
        pd.Series([2**60 + 1, None, 0, 3], dtype="Int64"),
        pd.Series([True, None, False, True], dtype=object),
        pd.Series(pd.to_datetime(["2024-01-31", None, "1950-01-01", "2000-01-01"])),
    ],
    ids=lambda column: str(column.dtype),
)
def test_a_few_rows_get_the_numbers_of_many(column):
    X = pd.DataFrame({"column": column, "text": list("abcd"), "count": range(4)})
    columns, many = Columns.of(X), X.iloc[np.arange(1000) % 4]
    for rows in ([0], [1], [2], [3], [0, 1, 2, 3]):
        expected = columns.to_numbers(many)[rows]
        np.testing.assert_array_equal(columns.to_numbers(X.iloc[rows]), expected)


def test_date_objects_are_times():
    X = pd.DataFrame({"day": [dt.date(2024, 1, 31), None, dt.date(1970, 1, 2)]})
    np.testing.assert_array_equal(Columns.of(X).to_numbers(X), [[19753 * 86400], [np.nan], [86400]])


@pytest.mark.parametrize("dtype", ["datetime64[s]", "datetime64[us]"])
def test_a_date_may_lie_far_ahead(dtype):
    X = pd.DataFrame({"until": np.array(["9999-12-31", "1970-01-02"], dtype)})
    np.testing.assert_array_equal(Columns.of(X).to_numbers(X), [[2932896 * 86400], [86400]])


def test_every_column_of_an_arrow_table_is_read():
    table = pa.table(pd.DataFrame({"size": [1.5], "shop": ["a"]}).set_index("shop"))
    assert as_frame(table).columns.tolist() == table.column_names == ["size", "shop"]


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f8"])
@pytest.mark.parametrize("order", "CF")
def test_infinity_is_found_in_any_layout_and_only_within_the_rows(dtype, order):
    X = np.full((9000, 4), np.nan, dtype, order)
    X[8500, 2] = -np.inf
    Columns.of(X).to_numbers(X[:8500]), Columns.of(X).to_numbers(X[:, 1::2])
    for view in (X, X[:, :3], X[:8501]):
        with pytest.raises(ValueError, match=r"'x2' holds infinity.* row 8500"):
            Columns.of(view).to_numbers(view)
