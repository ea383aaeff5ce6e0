"""Dates in text files give the numbers that a data frame's do."""

import numpy as np
import pandas as pd
import pytest

from sbbgpu.tables.columns import Columns
from tests.tables.helpers import read_matching_table, read_training_table, rows_of, set_block_size


@pytest.fixture
def write(tmp_path):
    def write(cells):
        pd.DataFrame({"when": cells, "n": 1, "y": "a"}).to_csv(tmp_path / "t.csv", index=False)
        return tmp_path / "t.csv"

    return write


def seconds(times):
    frame = pd.DataFrame({"when": pd.to_datetime(times, utc=True)})
    return [row[0] for row in rows_of(pd.DataFrame(Columns.of(frame).to_numbers(frame)))]


def first_column(table):
    return [row[0] for row in rows_of(table[0])]


@pytest.mark.parametrize(
    "form",
    [
        *["%Y-%m-%d", "%Y-%m", "%Y/%m/%d %H:%M", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%SZ"],
        *["%Y-%m-%d %H:%M:%S-05:30", "%d/%m/%Y", "%d-%m-%Y %H:%M", "%m/%d/%y %I:%M %p"],
        *["%d.%m.%Y", "%d.%m.%y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%B %Y"],
    ],
)
def test_each_form_gives_a_frames_seconds(write, form):
    moments = np.random.default_rng(0).integers(2 * 10**15, size=60).astype("M8[us]")
    cells = [*pd.DatetimeIndex(moments).strftime(form), None]
    expected = seconds(pd.to_datetime(cells, format=form.replace("-05:30", "%z")))
    assert first_column(read_training_table(write(cells))) == expected
    assert first_column(read_matching_table(write(cells), ["when"], [])) == expected


def test_an_unclear_order_must_be_given(write):
    path = write(["01/01/2024", "01/02/2024"])
    with pytest.raises(ValueError, match=r"line 3: the date '01/02/2024' .* two readings"):
        read_training_table(path)
    for day_first, day in [(True, "2024-02-01"), (False, "2024-01-02")]:
        read = read_training_table(path, day_first=day_first)
        assert first_column(read) == seconds(["2024-01-01", day])


def test_a_late_date_settles_the_order(write, monkeypatch):
    set_block_size(monkeypatch, 40)
    read = read_training_table(write(["01/02/2024"] * 30 + ["13/02/2024"]))
    assert first_column(read) == seconds(["2024-02-01"] * 30 + ["2024-02-13"])


@pytest.mark.parametrize("cell", ["soon", "30/02/2024", "01/13/2024", "45000", "13/01/2024 25:00"])
def test_a_cell_that_is_no_date_is_named(write, cell):
    with pytest.raises(ValueError, match=f"line 7: date column 'when' holds '{cell}'"):
        read_training_table(write(["13/01/2024"] * 5 + [cell]))


def test_a_date_among_numbers_is_named(write):
    path = write(["1.5"] * 5 + ["2024-05-01"])
    for read in read_training_table, lambda path: read_matching_table(path, ["when"], []):
        with pytest.raises(ValueError, match="line 7: numeric column 'when' holds '2024-05-01'"):
            read(path)


def test_dates_stay_text_on_request_as_labels_and_for_a_model_that_has_them_so(write):
    path = write(cells := ["2024-01-31", "01/02/2024"])
    assert first_column(read_training_table(path, categorical=["when"])) == cells
    assert list(read_training_table(path, "when")[1]) == cells
    assert first_column(read_matching_table(path, ["when"], ["when"])) == cells
