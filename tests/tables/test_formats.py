"""One table in every format, and what is particular to each."""

import datetime
import gzip
import os
import threading

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from sbbgpu.tables.formats.source import Options
from sbbgpu.tables.reading import Table
from sbbgpu.tables.store import write_store
from tests.tables.helpers import read_matching_table, read_training_table, rows_of, set_block_size

_rng = np.random.default_rng(0)
X = _rng.integers(-40, 40, (60, 3)) / 4 * (_rng.random((60, 3)) < 0.7)
Y = _rng.integers(3, size=60)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=Y)
_HEAD = "% note\n@relation r\n" + "".join(f"@attribute {name} numeric\n" for name in "abc")
_HEAD += "@attribute y {0,1,2}\n@data\n"


def _hdf5(file, **arrays):
    with h5py.File(file, "w") as hdf5:
        hdf5.update(arrays)


def _sparse_arff(file):
    rows = (",".join(f"{i} {v:g}" for i, v in enumerate(row) if v) for row in FRAME.to_numpy())
    file.write((_HEAD + "".join(f"{{{row}}}\n" for row in rows)).encode())


WRITERS = {
    "csv": lambda f: FRAME.to_csv(f, index=False),
    "parquet": lambda f: FRAME.set_axis(_rng.permutation(60)).to_parquet(f, row_group_size=25),
    "xlsx": lambda f: FRAME.to_excel(f, index=False, startrow=2, startcol=1, engine="openpyxl"),
    "npy": lambda f: np.save(f, FRAME.to_numpy()),
    "npy, big-endian": lambda f: np.save(f, np.ascontiguousarray(FRAME, ">f4")),
    "npy, records": lambda f: np.save(f, FRAME.to_records(index=False)),
    "npy, text": lambda f: np.save(f, FRAME.astype(str).to_numpy(str)),
    "npz": lambda f: np.savez_compressed(f, y=Y[:, None], X=X, names=["a", "b", "c"]),
    "hdf5": lambda f: _hdf5(f, **{"set/x": X.reshape(60, 3, 1), "set/y": Y[None].astype("S")}),
    "hdf5, columns": lambda f: _hdf5(f, **dict(FRAME.items())),
    "arff": lambda f: f.write((_HEAD + FRAME.to_csv(index=False, header=False)).encode()),
    "sparse arff": _sparse_arff,
    "sparse libsvm": lambda f: dump_svmlight_file(X, Y, f, zero_based=False, comment="a: b"),
    "sparse libsvm from 0": lambda f: dump_svmlight_file(X, Y, f),
    "sparse npz": lambda f: sparse.save_npz(f, sparse.coo_array(FRAME.to_numpy())),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "no ending [1]"


def save(path, writer):
    with path.open("w+b") as file:
        writer(file)
    return path


@pytest.mark.parametrize("block_size", [200, 10**6])
@pytest.mark.parametrize("form", WRITERS)
def test_every_format_gives_the_same_table(form, block_size, path, monkeypatch):
    set_block_size(monkeypatch, block_size)
    table = Table.for_training(save(path, WRITERS[form]), Options())
    assert len(table.source.head) == 1 + (block_size == 200 and form != "xlsx")
    store = table.convert(path.with_suffix(".h5"))
    names, target = list(table.plan.features), table.plan.target_name
    for file in (path, store.path):
        for read, y in read_training_table(file), read_matching_table(file, names, [], target):
            assert (rows_of(read), y.tolist()) == (X.tolist(), Y.tolist())
            assert sparse.issparse(read) == form.startswith("sparse")


@pytest.mark.parametrize("form", WRITERS)
def test_a_damaged_file_is_read_or_refused_in_a_message(form, path):
    sound, rng = save(path, WRITERS[form]).read_bytes(), np.random.default_rng(0)
    n_refused = 0
    for attempt in range(12):
        damaged = bytearray(sound[: rng.integers(len(sound))] if attempt < 4 else sound)
        for position in rng.integers(len(damaged), size=3):
            damaged[position] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            read_training_table(path)
        except ValueError as error:
            n_refused += str(error).startswith(str(path))
    assert n_refused >= 4


def test_a_pipe(path):
    os.mkfifo(path)
    threading.Thread(target=path.write_text, args=[FRAME.to_csv(index=False)]).start()
    assert rows_of(read_training_table(path)[0]) == X.tolist()


def test_parquet_types(path):
    columns = {
        "day": pd.to_datetime(["1970-01-02", None], utc=True),
        "hour": [datetime.time(1), None],
        "flag": [True, False],
        "code": pd.Categorical(["1", "2"]),
        "region": ["NA", "?"],
        "price": ["1,5", None],
        "list": [[1], [2]],
        "y": [True, False],
    }
    pd.DataFrame(columns).to_parquet(path)
    read, y = read_training_table(path, ignore=["list"])
    assert rows_of(read) == [[86400, 3600, 1, "1", "NA", 1.5], [None, None, 0, "2", None, None]]
    assert y.tolist() == ["True", "False"]
    with pytest.raises(ValueError, match="column 'list' holds list"):
        read_training_table(path)


def test_a_named_index_is_not_the_default_target(path):
    FRAME.set_index("a").to_parquet(path)
    read, y = read_training_table(path)
    assert (list(read), y.name) == (["b", "c", "a"], "y")


def test_parquet_string_views_and_bytes(path):
    columns = {"view": pa.array(["a", "b"], pa.string_view()), "raw": [b"a", b"b"], "y": [0, 1]}
    pyarrow.parquet.write_table(pa.table(columns), path)
    assert rows_of(read_training_table(path, ignore=["raw"])[0]) == [["a"], ["b"]]
    with pytest.raises(ValueError, match="column 'raw' holds binary"):
        read_training_table(path)


def test_sheets_titles_and_row_numbers(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame([["Read me"]]).to_excel(book, sheet_name="notes")
        rows = [["Survey", "", ""], [""] * 3, [*"aby"], [1.5, "NA", 1], [""] * 3, [2, "EU", 2]]
        for name, more in {"good": [[3, "EU", 1]], "bad": [["oops", "EU", 1]]}.items():
            pd.DataFrame(rows + more).to_excel(book, sheet_name=name, header=False, index=False)
    read, y = read_training_table(path)
    assert (rows_of(read), y.tolist()) == ([[1.5, "NA"], [2, "EU"], [3, "EU"]], [1, 2, 1])
    with pytest.raises(ValueError, match="row 7: numeric column 'a' holds 'oops'"):
        read_training_table(path, dataset="bad")
    with pytest.raises(ValueError, match="the sheets are 'notes', 'good', 'bad'"):
        read_training_table(path, dataset="other")


def test_arff_dialects(tmp_path):
    text = """@RELATION two words\r
@ATTRIBUTE\t'net weight'\tINTEGER [1, 9]
@attribute y{'a b',c}
@attribute zip {1,2}
@attribute day date "yyyy"
@inputs zip, day
@outputs y
@data
% note
1.5, 'a b', 2, 2020
<null>, c, ?, ?
"""
    (path := tmp_path / "keel.dat.gz").write_bytes(gzip.compress(text.encode()))
    read, y = read_training_table(path)
    assert list(read) == ["net weight", "zip", "day"]
    assert (rows_of(read), y.tolist()) == ([[1.5, "2", 2020], [None] * 3], ["a b", "c"])


@pytest.mark.parametrize("row", ["{}, {}, {}", "{{0 {}, 1 {},2 {}}}"])
def test_arff_quotes_and_escapes(path, row):
    labels = {r"'a, \'b\''": "a, 'b'", '"c,d\'s"': "c,d's", r"'5\%\t\u00e9'": "5%\té", "e": "e"}
    head = "@relation r\n@attribute n real\n@attribute m real\n"
    head += "@attribute y {" + " , ".join(labels) + "}\n@data\n"
    path.write_text(head + "".join(row.format(1, "?", label) + "\n" for label in labels))
    read, y = read_training_table(path)
    assert (rows_of(read), list(y)) == ([[1, None]] * 4, list(labels.values()))


def test_libsvm_dialects(path):
    path.write_text("+1 qid:3 1:.5\t 3:-1e1 # note\r\n-1\r\n\r\n-1\t2:+4\r\n")
    read, y = read_training_table(path)
    assert (rows_of(read), list(y)) == ([[0.5, 0, -10], [0] * 3, [0, 4, 0]], ["+1", "-1", "-1"])


def test_words_in_a_sparse_arff_become_indicators(path):
    head = (
        "@relation r\n@attribute hue {red,green,blue}\n@attribute n real\n@attribute y {no,yes}\n"
    )
    path.write_text(head + "@data\n{0 blue,2 yes}\n{}\n{0 green,1 ?}\n")
    table = Table.for_training(path, Options())
    read, y = table.read()
    assert list(table.plan.features) == ["hue=green", "n", "hue=blue"]
    assert (rows_of(read), list(y)) == ([[0, 0, 1], [0, 0, 0], [1, None, 0]], ["yes", "no", "no"])


@pytest.mark.parametrize(
    ("names", "row"),
    [(["f1", "f2", "f3"], [0, 5, 0]), (["f0", "f1"], [0, 0]), ([*"abc"], [0, 5, 0])],
)
def test_libsvm_need_not_mention_the_indices_of_a_model(path, names, row):
    path.write_text("+1 2:5\n")
    assert rows_of(read_matching_table(path, names, [], "y")[0]) == [row]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (_HEAD + "1,2,3,0\n1,2,3,7\n", "line 9: '7' is not among the declared values of 'y'"),
        (_HEAD + "1,2,3,0\n1,2,0\n", "line 9"),
        (_HEAD + "1,2,3,0\n1,two,3,0\n", "line 9: numeric column 'b' holds 'two'"),
        (_HEAD + "{0 1}\n{1 two}\n", "line 9"),
        (_HEAD + "{0 1}\n{4 1}\n", "line 9: .* indices below 4"),
        (_HEAD + "{0 1}\n{1 1, 1 2}\n", "line 9: .* distinct indices"),
        (_HEAD + "{0 1}\n{3 7}\n", "line 9: '7' is not among"),
        (_HEAD + "{0 1}\n1,2,3,0\n", "line 9: expected '{index value"),
        (_HEAD + "1,2,3,'0\n", "line 8: .* unclosed quote"),
        ("1 1:2\n1 3:2 2:1\n", "line 2: .* rising indices"),
        ("1 1:2\n" * 3 + "1 1:2 3\n", "line 4"),
        (_HEAD, "no data rows"),
        ("@relation r\n@attribute bag relational\n@data\n", "line 2"),
        ("1 1:2\n" * 5 + "\n1 1:two\n1 1:2\n", "line 7"),
        ("1,2 1:2\n", "line 1"),
        ("1 1:2\n1 99999999999:2\n", "at most 16,777,216 columns"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_faults_of_arff_and_libsvm_are_named(path, text, message):
    path.write_text(text)
    with pytest.raises(ValueError, match=message):
        read_training_table(path)


def test_choosing_among_arrays(path):
    save(path, lambda f: np.savez(f, train=X, test=-X, labels=Y, others=Y + 1))
    with pytest.raises(ValueError, match=r"--dataset; the file has 'train' \(60, 3\)"):
        read_training_table(path)
    with pytest.raises(ValueError, match=r"--target .* 'others' \(60,\)"):
        read_training_table(path, dataset="test")
    read, y = read_training_table(path, "others", dataset="test")
    assert (rows_of(read), y.tolist()) == ((-X).tolist(), (Y + 1).tolist())
    assert read_matching_table(path, list(read), [], "labels", dataset="test")[1] is None


def _virtual(file, other):
    layout = h5py.VirtualLayout(Y.shape, Y.dtype)
    layout[:] = h5py.VirtualSource(other, "y", Y.shape)
    file.create_virtual_dataset("y", layout)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda f, other: f.update(y=h5py.ExternalLink(other, "y")), "in the file itself"),
        (lambda f, other: f.create_dataset("y", (60,), "u1", external=other), "in the file itself"),
        (_virtual, "in the file itself"),
        (
            lambda f, _: f.create_dataset(
                "y", (9,), "u1", compression=32001, allow_unknown_filter=True
            ),
            "plugin",
        ),
        (lambda f, _: f.create_dataset("y", (2**40,), "u1", chunks=True), "larger than the file"),
        (lambda f, _: f["X"].attrs.update(MATLAB_class="double"), "transposed"),
    ],
)
def test_hdf5_leads_nowhere_else(path, add, message):
    _hdf5(other := str(path.with_name("other.h5")), y=Y)
    with h5py.File(path, "w") as file:
        file["X"] = X
        add(file, other)
    with pytest.raises(ValueError, match=message):
        read_training_table(path)


def test_numpy_files_run_no_code_and_have_their_indices_checked(path):
    parts = {"format": "csr", "shape": [1, 2], "data": [1.0], "indptr": [0, 1], "indices": [10**6]}
    objects = np.array([[print, 1]], object)
    for writer, message in [
        (lambda f: np.save(f, objects), "Python objects"),
        (lambda f: np.savez(f, X=objects), "Python objects"),
        (lambda f: np.savez(f, **parts), "indices must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_training_table(save(path, writer))


def test_a_store_without_names_is_lined_up_by_position(path):
    write_store(path, [(X, None)])
    assert rows_of(read_matching_table(path, [*"abc"], [], "y")[0]) == X.tolist()


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1,b,n\n{0 2, 1 b}\n{2 n}", [[1, "b"], [2, "b"], [0, "it's, a"]]),
        ("{0 '1', 1 b, 2 n}\n{1 '?'}\n{1 ?, 2 n}", [[1, 1, 0], [0, 0, 1], [0, None, 0]]),
    ],
    ids=["among dense rows", "with quotes"],
)
def test_unusual_sparse_arff_rows(rows, expected, tmp_path):
    header = "@attribute x real\n@attribute c {\"it's, a\",b,'?'}\n@attribute y {m,n}\n"
    (path := tmp_path / "t.arff").write_text(f"@relation r\n{header}@data\n{rows}\n")
    X, y = read_training_table(path)
    assert rows_of(X) == expected and y.tolist() == ["n", "m", "n"]
