"""Trained models predict alike in every format."""

from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from scipy import sparse

from sbbgpu import Programs, load
from sbbgpu.backends import feature_kinds
from sbbgpu.exports.predictor import Predictor
from sbbgpu.programs.stack import Stack, Voter
from sbbgpu.tables import features
from sbbgpu.tables.columns import Columns
from tests.backends import samples
from tests.exports import made_up
from tests.exports.running import C, Onnx, Python, assert_agrees
from tests.problems import messy_problem, problem, quick

STORED = Path(__file__).parent.parent / "models" / "stored"
TEXTS = [
    *["*/", "/*", '"""', "'''", "<script>", "??/", "??=", "\\", "a\nb", "\r", "grün 猫 🐍", "\0"],
    *["%s", "{{ 1 }}", "{% if %}", "sbb_run", "\x017", "\u202e", "nan", "", "long " * 900],
]


@pytest.fixture(scope="module")
def plain(kind):
    return quick(kind).fit(*problem(kind))


def test_numbers_zeros_gaps_and_huge_values(exported, plain):
    assert_agrees(exported(plain), plain, made_up.hard_points(300))


def test_text_columns_with_gaps_and_unseen_categories(exported, kind):
    model = quick(kind).fit(*messy_problem(kind))
    X = messy_problem(kind, seed=1)[0]
    X.loc[::7, "colour"] = "mauve"
    assert_agrees(exported(model), model, X)


@pytest.mark.parametrize("name", ["v1_classifier", "v1_regressor", "v1_thesis"])
def test_models_of_earlier_releases(exported, name):
    model = load(STORED / f"{name}.h5")
    assert_agrees(exported(model), model, pd.read_csv(STORED / "v1_rows.csv")[model.columns_.names])


def test_a_regressor_rounds_its_scaling_as_numpy_does(compiler, tmp_path):
    model = quick("regression").fit(*problem("regression"))
    assert_agrees(C(model, tmp_path, ["-O2", "-march=native"]), model, samples.points(300))


def test_a_large_stack(exported):
    rng = np.random.default_rng(0)
    members = [row[row["op"] != 0] for row in samples.programs(2000, width=40).code.copy()]
    for member in members:
        member["dest"] %= 3
        member["source"] %= 3
    members = [row[row["op"] != 0] for row in Programs.from_rows(members).without_introns().code]
    voters = [Voter(i % 26, tuple(members[2 * i : 2 * i + 2]), rng.normal()) for i in range(1000)]
    model = made_up.classifier(Stack.of(voters, rng.normal(size=26)), range(26))
    assert model.n_instructions_ > 15_000
    assert_agrees(exported(model), model, samples.points(1500))


def test_any_text_stays_text(exported):
    """The last column's category is the class."""
    last = len(TEXTS) - 1
    specs = [(last, feature_kinds.IS_CATEGORY, code, 1, 0) for code in range(len(TEXTS))]
    model = made_up.bidding(
        Programs.parse([f"r0 = x{j}" for j in range(len(TEXTS))]),
        np.array(TEXTS, object),
        features=features.Features(np.array(specs, features.FEATURE), np.zeros(0, np.float32)),
        columns=Columns(TEXTS, {last: TEXTS}),
    )
    X = pd.DataFrame(0.0, range(len(TEXTS)), TEXTS)
    X[TEXTS[last]] = pd.Series(TEXTS, dtype=object)
    loaded = exported(model)
    assert loaded.predict(X).tolist() == TEXTS
    if exported.format is C:
        assert loaded.texts("sbb_columns", len(TEXTS)) == TEXTS
        assert loaded.texts("sbb_classes", len(TEXTS)) == TEXTS
    else:
        names = loaded.COLUMNS if exported.format is Python else loaded.notes["X"] + TEXTS[last:]
        assert names == TEXTS


@pytest.mark.parametrize(
    "classes",
    [
        np.array([-3, 2**62 + 1]),
        np.array([3, 200], np.uint8),
        np.array([False, True]),
        np.array([0.1, 2.5], np.float32),
        np.array([1, 2], object),
        np.array(["no", "yes"]),
        np.array([1, "one"], object),
        np.array([b"a", b"\xff"]),
        np.array(["2020-01-01", "2021-06-30"], "M8[D]"),
    ],
    ids=lambda classes: classes.dtype.str,
)
def test_classes_keep_their_type(classes, tmp_path):
    model = made_up.bidding(Programs.parse(["r0 = x0", "r0 = x1"]), classes)
    X = np.eye(2, samples.N_FEATURES)
    np.testing.assert_array_equal(Python(model, tmp_path).predict(X), classes, strict=True)
    are_numbers = all(isinstance(x, int | float) for x in classes.tolist())
    expected = classes.tolist() if are_numbers else Predictor(model).label_texts
    assert Onnx(model, tmp_path).predict(X).tolist() == expected


def test_onnx_is_valid_and_takes_one_float32_matrix(plain, tmp_path):
    loaded = Onnx(plain, tmp_path, float64=False)
    onnx.checker.check_model(loaded.proto, full_check=True)
    [matrix] = loaded.session.get_inputs()
    assert (matrix.type, matrix.shape[1]) == ("tensor(float)", 5)
    assert_agrees(loaded, plain, samples.points(4097))
    assert loaded.predict(np.zeros((0, 5))).shape == (0,)


def test_float32_onnx_agrees_with_a_model_of_float64_decimals(tmp_path):
    """Thresholds and medians land exactly on such values, none of which float32 can hold."""
    rng = np.random.default_rng(0)
    X = np.round(rng.standard_t(2, (2000, 3))) + 0.1
    model = quick("regression", effort=0.3).fit(X, np.sin(5 * X).sum(axis=1))
    assert_agrees(Onnx(model, tmp_path, float64=False), model, X)


@pytest.mark.parametrize("matters", [True, False])
def test_onnx_takes_float64_only_for_a_column_that_float32_blurs(matters, tmp_path):
    rng = np.random.default_rng(0)
    X = np.c_[1.7e9 + rng.integers(3000, size=500), rng.integers(2, size=500)]
    model = quick("regression", max_instructions=2).fit(X, X[:, 0 if matters else 1])
    loaded = Onnx(model, tmp_path, float64=None)
    assert loaded.dtype == (np.float64 if matters else np.float32)
    assert_agrees(loaded, model, X)
    assert Onnx(model, tmp_path, float64=False).dtype == np.float32


def test_onnx_takes_float32_for_far_off_numbers_that_it_holds(tmp_path):
    X = 1e6 + np.random.default_rng(0).integers(50, size=(200, 1))
    model = quick("regression", max_instructions=2).fit(X, X[:, 0])
    loaded = Onnx(model, tmp_path, float64=None)
    assert loaded.dtype == np.float32
    assert_agrees(loaded, model, X)


def test_python_takes_every_kind_of_table(plain, tmp_path):
    loaded, X = Python(plain, tmp_path), samples.points(50)
    for table in (X.tolist(), pd.DataFrame(X), sparse.csr_array(X), np.asfortranarray(X)):
        np.testing.assert_array_equal(loaded.predict(table), plain.predict(X))
    assert loaded.predict(X[:0]).shape == (0,)
    for table, message in [
        (X[0], "shape"),
        (X[:, :4], "shape"),
        (X + np.inf, "infinity"),
        ([["word"] * 5], "must hold numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            loaded.predict(table)


def test_python_reads_frames_as_the_model_does(tmp_path):
    days = pd.Series(pd.to_datetime(["2020-01-01 10:00:00.25", None, "1950-05-05 00:00:00.0"]))
    X = pd.DataFrame(
        {
            "day": days,
            "zoned": days.dt.tz_localize("Asia/Tokyo"),
            "span": days - days[0],
            "count": pd.array([1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "word": pd.array(["a", None, "b"], "string"),
            "mixed": pd.Series([2.0, np.nan, "two"], dtype=object),
            "grade": pd.Categorical([3, None, 1]),
            "account": pd.Categorical.from_codes([1, -1, 0], [2**60 + 1, 2**60 + 2]),
        }
    )
    specs = np.array(
        [(j, feature_kinds.SCALED, 0, 1, -7) for j in range(X.shape[1])], features.FEATURE
    )
    model = made_up.bidding(
        Programs.parse([f"r0 = x{j}" for j in range(len(specs))]),
        features=features.Features(specs, np.zeros(0, np.float32)),
        columns=Columns.of(X),
    )
    loaded = Python(model, tmp_path)
    for table in (X, X[X.columns[::-1]], dict(X.items())):
        samples.assert_same_bits(loaded.raw(table), model._run_model(X, np.transpose))
    with pytest.raises(ValueError, match=r"lacks the columns \['word'\]"):
        loaded.predict(X.drop(columns="word"))
