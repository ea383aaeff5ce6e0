import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.tables.helpers import read_matching_table, read_training_table, rows_of, set_block_size

PLAIN = "age,height,region,label\n31,1.75,NA,yes\n45,?,EU,no\n28,1.8,,yes\n"
BODY = PLAIN.split("\n", 1)[1]
COLUMNS = ["age", "height", "region"]
ROWS = [[31, 1.75, "NA"], [45, None, "EU"], [28, 1.8, None]]


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


SAME_TABLE = {
    "plain": PLAIN,
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "aligned": PLAIN.replace(",,", ",?,").replace(",", "   ").replace("\n", "  \n "),
    "padded cells": PLAIN.replace(",", " , "),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "bom and crlf": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "title": "Survey of 2024\nExported by,Kim\n\n" + PLAIN,
    "padded title": "Survey,,,\n,,,\n" + PLAIN,
    "empty rows": PLAIN.replace("\n45", "\n  \n,,,\n45") + "\n\n",
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "padded quotes": PLAIN.replace(",EU", ', "EU"'),
    "doubled line ends": PLAIN.replace("\n", "\r\r\n"),
    "NA among numbers": PLAIN.replace("?", "NA"),
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
def test_layouts_give_the_same_table(write, content):
    path = write(content)
    for X, y in read_training_table(path), read_matching_table(path, COLUMNS, ["region"], "label"):
        assert list(X) == COLUMNS
        assert rows_of(X) == ROWS
        assert (y.name, list(y)) == ("label", ["yes", "no", "yes"])


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zip"])
def test_compressed_files(tmp_path, ending):
    path = tmp_path / f"table.csv.{ending}"
    pd.DataFrame(ROWS, columns=COLUMNS).assign(label=1).to_csv(path, index=False)
    assert rows_of(read_training_table(path)[0]) == ROWS


@pytest.mark.parametrize(
    ("content", "names", "n_rows"),
    [
        (BODY, ["x0", "x1", "x2"], 3),
        ("|a comment\n" + BODY, ["x0", "x1", "x2"], 3),
        (",,,no\n" + BODY, ["x0", "x1", "x2"], 4),
        ("1,5 -2,5 3,5 4,25 a\n" * 3, ["x0", "x1", "x2", "x3"], 3),
        ("1,5;2,5;a\n3,5;4,5;b\n", ["x0", "x1"], 2),
        ("red,big,yes\nred,small,no\nblue,big,yes\n", ["x0", "x1"], 3),
        ("colour,size,y\nred,big,y\nblue,small,n\n", ["colour", "size"], 2),
        ("id,2023,2024,label\n1,5,6,a\n2,7,8,b\n", ["id", "2023", "2024"], 2),
        ("400,410,label\n" + "1,2,a\n3,4,b\n" * 10, ["400", "410"], 20),
        ("0,1,2,3\n5,6,7,1\n", ["0", "1", "2"], 1),
    ],
)
def test_header_is_told_from_data(write, content, names, n_rows):
    X, _ = read_training_table(write(content))
    assert (list(X), len(X)) == (names, n_rows)


@pytest.mark.parametrize(("target", "label"), [("a", 1), ("A", 2), (" b ", 3), ("0", 4), ("1", 2)])
def test_target_by_name_before_position(write, target, label):
    X, y = read_training_table(write("a,A,B,0\n1,2,3,4\n"), target)
    assert list(y) == [label]
    assert rows_of(X) == [[value for value in (1, 2, 3, 4) if value != label]]


@pytest.mark.parametrize("labels", [["007", "7"], ["+1", "-1"], ["1.0", "2.50"], ["NA", "TRUE"]])
def test_labels_keep_their_spelling(write, labels):
    _, y = read_training_table(write(f"x,y\n1,{labels[0]}\n2,{labels[1]}\n"))
    assert list(y) == labels


@pytest.mark.parametrize(
    "cells", [["2", "4", "more"], ["2024_01", "2024_02"], ["True", "False"], ["1.2.10", "2012-13"]]
)
def test_categories_that_resemble_numbers_stay_text(write, cells):
    X, _ = read_training_table(write("x,y\n" + "".join(f"{cell},1\n" for cell in cells * 4)))
    assert list(X["x"]) == cells * 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("a,b,c\n", "no data rows"),
        ("a\n1\n2\n", "found one column"),
        ("a,b,a\n1,2,3\n", "duplicate column name 'a'"),
        (PLAIN + "1,2,EU\n", "line 5: expected 4 fields, but found 3"),
        (PLAIN + "1,2,5,EU,no\n", "line 5: expected 4 fields, but found 5"),
        ("1,2,no\n" + BODY, "line 1: expected 4 fields"),
        ("a,y\n1,5,no\n2,5,yes\n", "line 1: expected 3 fields"),
        (PLAIN + '1,2,EU,"no\n3,4,EU,no\n', "line 5 has a misplaced or unclosed quote"),
        (PLAIN + "\n1,2,EU,\n", "line 6: the label .* is missing"),
        ("x,y\n1,0\n2,NaN\n", "line 3: the label .* is missing"),
        (PLAIN + '1,2,"E\nU",no\nold,2,EU,no\n', "line 7: numeric column 'age' holds 'old'"),
        ("old,2,EU,no\n" + BODY, "line 1: numeric column 'x0' holds 'old'"),
        (PLAIN + "inf,2,EU,no\n", "line 5: .* holds 'inf'"),
        ("x;y\n" + "1,234;a\n" * 5, "line 2: .* holds '1,234'"),
        ("x;z;y\n1,5;1.234;a\n", "line 2: .* holds '1.234'"),
        ("x,y\n" + "$12,a\n" * 5, "line 2: .* holds '.12'"),
        ('{"x": 1, "y": 2}\n{"x": 3, "y": 4}\n', "JSON"),
        (b"\x89HDF\r\n\x1a\n", "cannot read it"),
        ("é,y\n1,2\n".encode("cp1252"), "not utf-8 text.*--encoding"),
        ("x,y\n" + "".join(f"{'<' * (i % 4 == 3)}{i}.5,a\n" for i in range(40)), "holds '<3.5'"),
        ("x,y\n" + "".join(f"1,{i} kg\n" for i in range(30)), "'y' is text that differs"),
        ("id,x,y\n" + "".join(f"{i},{i} kg,a\n" for i in range(30)), "no feature is left"),
        ("x,y\n1e39,a\n", "line 2: .* holds '1e39'"),
        ("x,y\n" + "".join(f"1,{i}.5\n" for i in range(30)) + "1,oops\n", "line 32: .* 'oops'"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_faults_are_named(write, content, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read_training_table(write(content))


@pytest.mark.parametrize("target", ["weight", "4"])
def test_unknown_target_lists_the_columns(write, target):
    with pytest.raises(ValueError, match=f"no target column '{target}'.*'age', 'height'"):
        read_training_table(write(PLAIN), target)


def test_truncated_archive(write):
    with pytest.raises(ValueError, match="cannot decompress"):
        read_training_table(write(gzip.compress(PLAIN.encode())[:-12], "table.csv.gz"))


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("REGION,note,Height,age\n007,hi,1.5,31\n", None),
        ("Label,region,height,age\nyes,007,1.5,31\n", ["yes"]),
        ("age,height,region,label\n31,1.5,007,?\n", None),
        ("31,1.5,007\n", None),
        ("31,1.5,007,yes\n", ["yes"]),
    ],
)
def test_one_row_is_matched(write, content, labels):
    X, y = read_matching_table(write(content), COLUMNS, ["region"], "label")
    assert (list(X), rows_of(X)) == (COLUMNS, [[31, 1.5, "007"]])
    assert (y if y is None else list(y)) == labels


@pytest.mark.parametrize(
    ("content", "target", "labels"),
    [("7,1,2\n", "x0", [7]), ("1,2\n", "x0", None), ("1,2,7\n", "class", [7])],
)
def test_headerless_file_is_lined_up_around_the_target(write, content, target, labels):
    X, y = read_matching_table(write(content), ["x1", "x2"], [], target)
    assert rows_of(X) == [[1, 2]]
    assert (y if y is None else list(y)) == labels


def test_prediction_does_not_need_every_label(write):
    path = write(PLAIN.replace("no", "?"))
    X, y = read_matching_table(path, COLUMNS, ["region"], "label", with_labels=False)
    assert (rows_of(X), y) == (ROWS, None)
    with pytest.raises(ValueError, match="line 3: the label"):
        read_matching_table(path, COLUMNS, ["region"], "label")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("age,region\n31,EU\n", "missing column 'height'"),
        ("Age,AGE,height,region\n1,2,3,EU\n", "'age' could be any of 'Age', 'AGE'"),
        ("31,1.5\n", "found 2 columns and no header, but expected 3"),
        ("age,height,region\nold,1.5,EU\n", "line 2: numeric column 'age' holds 'old'"),
        ("age,height,region\n", "no data rows"),
    ],
)
def test_mismatches_are_named(write, content, message):
    with pytest.raises(ValueError, match=message):
        read_matching_table(write(content), COLUMNS, ["region"])


@pytest.mark.parametrize("seed", range(40))
def test_random_tables_round_trip(tmp_path, seed, monkeypatch):
    set_block_size(monkeypatch, [40, 10**6][seed % 3 > 0])
    rng = np.random.default_rng(seed)
    words = ["NA", "New York", "a,b", "c;d", 'say "hi"', "two\nlines", "Zürich", None]
    n_rows, n_columns = rng.integers(10, 40), rng.integers(1, 6)
    columns = [rng.normal(size=n_rows) * 10.0 ** rng.integers(-8, 8) for _ in range(n_columns)]
    columns.insert(rng.integers(n_columns + 1), rng.choice(words, n_rows))
    rows = [list(row) for row in zip(*(column.tolist() for column in columns), strict=True)]
    labels = rng.integers(3, size=n_rows).tolist()
    path = tmp_path / "table.txt"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=",;\t|"[seed % 4])
        if rng.random() < 0.5:
            writer.writerow([f"column {i}" for i in range(n_columns + 2)])
        writer.writerows([*row, label] for row, label in zip(rows, labels, strict=True))
    X, y = read_training_table(path)
    assert (rows_of(X), list(y)) == (rows, labels)


@pytest.mark.parametrize("block_size", [20, 10**6])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["1", "NA", "None", "2"], [1, 2]), (["a", "null", "?", "None"], ["a", "None"])],
)
def test_rows_without_a_label_are_skipped_on_request(
    write, monkeypatch, block_size, labels, expected
):
    set_block_size(monkeypatch, block_size)
    rows = "".join(f"{i},{label}\n" for i, label in enumerate(labels))
    X, y = read_training_table(write("x,y\n" + rows * 3), skip_unlabelled=True)
    assert (rows_of(X), list(y)) == ([[0], [3]] * 3, expected * 3)
    with pytest.raises(ValueError, match="no row has a label"):
        read_training_table(write("x,y\n1,\n2,?\n"), skip_unlabelled=True)


def test_quick_start_sample():
    folder = Path(__file__).parents[2] / "data"
    X, y = read_training_table(folder / "breast_cancer_train.csv")
    X_test, y_test = read_matching_table(folder / "breast_cancer_test.csv", list(X), [], y.name)
    assert (X.shape, X_test.shape) == ((426, 30), (143, 30))
    assert set(y) == set(y_test) == {"benign", "malignant"}


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"columns": ["b1,0"]}, ["a", "b1"]),
        ({"columns": ["1-2", "c,d"]}, ["b1", "b2", "c,d"]),
        ({"ignore": ["b*"]}, ["a", "c,d"]),
        ({"columns": ["0-4"], "ignore": ["B2"], "target": "a"}, ["b1", "c,d", "y"]),
    ],
)
def test_choosing_columns(write, options, names):
    X, _ = read_training_table(write('a,b1,b2,"c,d",y\n1,2,3,4,5\n'), **options)
    assert list(X) == names


def test_options_settle_what_sight_cannot(write):
    path = write("1,2,3\n10,20,é\n".encode("utf-16"))
    X, y = read_training_table(path, header=True, encoding="utf-16", categorical=["2"])
    assert (list(X), rows_of(X), list(y)) == (["1", "2"], [[10, "20"]], ["é"])
    assert len(read_training_table(write("a,b\nc,d\n"), header=False)[0]) == 2
    with pytest.raises(ValueError, match="no column '1-9'"):
        read_training_table(write(PLAIN), ignore=["1-9"])
    with pytest.raises(ValueError, match="covers the default target 'label'"):
        read_training_table(write(PLAIN), ignore=["label"])


def test_identifiers_are_blank_unless_asked_for(write):
    path = write(",key,user_id,n,y\n" + "".join(f"{i},k{i},{7 * i},{i},a\n" for i in range(30)))
    assert rows_of(read_training_table(path)[0])[3] == [None, None, None, 3]
    assert rows_of(read_training_table(path, columns=["0-3"])[0])[3] == [3, "k3", 21, 3]


NO_IDENTIFIERS = {
    "years as row labels": ("", range(1950, 2020)),
    "a price index": ("index", range(9000, 5000, -50)),
    "time": ("t", range(70)),
    "text whose absence tells": ("reference", [f"r{i}" * (i % 2) for i in range(70)]),
    "text that comes back late": ("shop", [f"s{i % 200}" for i in range(600)]),
    "numbers that come back late": ("shop_id", [i % 200 for i in range(600)]),
}


@pytest.mark.parametrize(("name", "cells"), NO_IDENTIFIERS.values(), ids=NO_IDENTIFIERS)
def test_features_that_resemble_identifiers_are_kept(write, monkeypatch, name, cells):
    set_block_size(monkeypatch, 400)
    X, _ = read_training_table(write(f"{name},b,y\n" + "".join(f"{c},1,a\n" for c in cells)))
    assert [row[0] for row in rows_of(X)] == [None if cell == "" else cell for cell in cells]


def test_a_numeric_column_of_a_model_may_be_spelled_as_booleans(write):
    X, _ = read_matching_table(write("a,b\nTrue,1\nFALSE,1\n?,1\n"), ["a", "b"], [])
    assert rows_of(X) == [[1, 1], [0, 1], [None, 1]]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([f"{i},5" for i in range(11)], [i + 0.5 for i in range(11)]),
        ([f"{i}.5" for i in range(10)], [f"{i}.5" for i in range(10)]),
        ([*range(0, 90, 3)], [*map(float, range(0, 90, 3))]),
        ([*range(40, 70)], [*map(float, range(40, 70))]),
        ([*range(12, 40)] * 8, [*map(float, range(12, 40))] * 8),
        ([*range(65, 91)] * 10, [*range(65, 91)] * 10),
        ([*range(1, 31)], [*range(1, 31)]),
        ([*range(30)] * 3, [*range(30)] * 3),
    ],
)
def test_real_values_are_told_from_classes(write, labels, expected):
    y = read_training_table(write("x;y\n" + "".join(f"1;{label}\n" for label in labels)))[1]
    assert [(type(v), v) for v in y.tolist()] == [(type(v), v) for v in expected]


LATE = {
    "categories": (["2;0"] * 60 + ["more;0"] * 60, ["more"], 0),
    "empty start": ([";0"] * 60 + ["red;0"], ["red"], 0),
    "decimal commas": (["2;0"] * 60 + ["1,5;0"], [1.5], 0),
    "real values": (["2;0"] * 60 + [f"2;{i}.5" for i in range(20)], [2], 19.5),
    "labels": (["2;0"] * 60 + ["2;other"], [2], "other"),
}


@pytest.mark.parametrize(("lines", "row", "label"), LATE.values(), ids=LATE)
def test_a_misleading_start_does_not_decide(write, monkeypatch, lines, row, label):
    set_block_size(monkeypatch, 40)
    X, y = read_training_table(write("\n".join(["x;y", *lines])))
    assert (len(X), rows_of(X)[-1], y.tolist()[-1]) == (len(lines), row, label)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([f"{i},a" for i in range(200)] + ["", "oops,a"], "line 203: .* 'oops'"),
        (["none known,a"] * 30 + [f"{i},a" for i in range(200)], "line 2: .* 'none known'"),
        (["1,a"] * 200 + ["1"], "line 202: expected 2 fields"),
    ],
)
def test_late_faults_are_named(write, monkeypatch, lines, message):
    set_block_size(monkeypatch, 40)
    with pytest.raises(ValueError, match=message):
        read_training_table(write("\n".join(["x,y", *lines])))


def test_a_wide_table_with_one_column_of_words(write):
    rows = [[*range(i, i + 200)] for i in range(5)]
    for row in rows:
        row[70] = "red"
    X, y = read_training_table(
        write("\n".join(",".join(map(str, row)) for row in rows)), header=False
    )
    assert [[*row, label] for row, label in zip(rows_of(X), y, strict=True)] == rows


def test_a_column_of_nan_alone_is_numeric(tmp_path):
    (path := tmp_path / "t.csv").write_text("gap,mark,y\nnan,NA,a\nNaN,NA,b\n")
    assert rows_of(read_training_table(path)[0]) == [[None, "NA"]] * 2
