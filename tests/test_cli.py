"""The `sbbgpu` command, from files to printed results."""

import csv
import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import balanced_accuracy_score

from sbbgpu import load
from sbbgpu.cli import main
from tests.emulation.gpu import installed_as_cupy
from tests.problems import messy_problem, problem, quick

ROOT = Path(__file__).parents[1]
QUICK = "--effort 0.05"


def run(command, status=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def table(command):
    return pd.read_csv(io.StringIO(run(command).stdout))


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train.csv", "test.csv.gz"]):
        pd.concat(messy_problem("auto", seed=seed), axis=1).to_csv(name, index=False)
    np.savetxt("real.csv", np.column_stack(problem("regression")), delimiter=",")


@pytest.mark.parametrize("preset", [f"--preset auto {QUICK}", "--preset thesis"])
def test_train_predict_and_explain(preset):
    result = run(f"train train.csv --test test.csv.gz -o m.h5 --json --device cpu {preset}")
    report, model = json.loads(result.stdout), load("m.h5")
    X, y = messy_problem("auto", seed=1)
    predictions = model.predict(X)
    assert report.pop("seconds") > 0
    if "auto" in preset:
        assert 0.7 < report.pop("validation_score") <= 1
    assert report == {
        "n_rows": 300,
        "n_features": 3,
        "n_classes": 2,
        "n_instructions": model.n_instructions_,
        "device": "cpu",
        "test_accuracy": pytest.approx((predictions == y).mean()),
        "test_balanced_accuracy": pytest.approx(balanced_accuracy_score(y, predictions)),
    }
    assert report["test_accuracy"] > 0.7
    assert "predicting 'verdict' (2 classes)" in result.stderr
    printed = table("predict m.h5 test.csv.gz --proba")
    assert printed.columns.tolist() == ["prediction", "p_drop", "p_keep"]
    assert printed["prediction"].tolist() == predictions.tolist()
    np.testing.assert_allclose(printed.iloc[:, 1:], model.predict_proba(X), atol=1e-6)
    run("predict m.h5 test.csv.gz --proba -o out.csv")
    assert pd.read_csv("out.csv").equals(printed)
    assert run("explain m.h5").stdout == model.explain() + "\n"


def test_the_quick_start_in_a_process_of_its_own():
    files = ["data/breast_cancer_train.csv", "--test", "data/breast_cancer_test.csv"]
    command = [sys.executable, "-m", "sbbgpu", "train", *files]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    report = dict(line.rsplit(maxsplit=1) for line in lines)
    assert report["rows"] == "426" and float(report["test balanced accuracy"]) > 0.9


def test_options_reach_the_estimator():
    options = "--seed 7 --class-weight balanced --max-instructions 9 --levels 1 --time-limit 900"
    run(f"train train.csv -o m.h5 --jobs 1 {options} {QUICK}")
    limits = {"max_instructions": 9, "levels": 1, "time_limit": 900}
    model = quick("auto", random_state=7, class_weight="balanced", **limits)
    assert load("m.h5").get_params() == model.get_params()


@pytest.mark.parametrize("target", ["verdict", "0"])
def test_the_target_may_come_first(target):
    pd.read_csv("train.csv").iloc[:, ::-1].to_csv("first.csv", index=False)
    result = run(f"train first.csv --target {target} --test test.csv.gz --json {QUICK}")
    assert json.loads(result.stdout)["test_accuracy"] > 0.9


def test_a_real_valued_target_means_regression():
    report = json.loads(run(f"train real.csv --test real.csv -o m.h5 --json {QUICK}").stdout)
    X, y = problem("regression")
    assert report["n_classes"] is None and report["test_r2"] > 0.8
    assert np.std(table("predict m.h5 real.csv")["prediction"] - y) < 0.5 * y.std()
    np.savetxt("few.csv", np.c_[X, y > 110], delimiter=",")
    assert "(real values)" in run(f"train few.csv --task regression {QUICK}").stderr


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_predict_with_a_model_fitted_without_column_names(wrap):
    X, y = problem("auto")
    (model := quick("auto").fit(wrap(X), y)).save("m.h5")
    assert table("predict m.h5 real.csv")["prediction"].tolist() == model.predict(X).tolist()


def test_labels_keep_their_spelling_but_never_run_as_formulas():
    labels = ["007", "-1", 'a "b", c', "=1+1"]
    rows = [(i % 4, labels[i % 4]) for i in range(80)]
    pd.DataFrame(rows, columns=["size", "label"]).to_csv("odd.csv", index=False)
    run(f"train odd.csv -o m.h5 {QUICK}")
    printed = list(csv.reader(io.StringIO(run("predict m.h5 odd.csv").stdout)))
    assert printed[1:5] == [["007"], ["-1"], ['a "b", c'], ["'=1+1"]]


def test_test_labels_that_training_lacks_are_pointed_out():
    pd.read_csv("train.csv").assign(verdict="Keep").to_csv("new.csv", index=False)
    assert "training lacks: 'Keep'" in run(f"train train.csv --test new.csv {QUICK}").stderr


def test_labels_that_look_alike_are_pointed_out():
    data = pd.read_csv("train.csv")
    data.loc[:1, "verdict"] = ["Keep", "keep."]
    data.to_csv("typos.csv", index=False)
    assert "classes: 'Keep', 'keep', 'keep.'" in run(f"train typos.csv {QUICK}").stderr
    assert "Warning" not in run(f"train train.csv {QUICK}").stderr


def test_explain_can_choose_from_the_front():
    (model := quick("auto").fit(*problem("auto"))).save("m.h5")
    text = run("explain m.h5 --max-instructions 10 --levels 1").stdout
    assert text == model.select(10, levels=1).explain() + "\n" != model.explain() + "\n"


def test_doctor_without_cupy():
    with installed_as_cupy(None):
        text = run("doctor").stdout
    assert "cpu: works" in text and "unavailable" in text and "pip install" in text


def test_doctor_with_a_gpu(cuda_device):
    assert "cuda:0: works" in run("doctor").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.csv", "does not exist"),
        ("train .", "is a directory"),
        ("train empty.csv", "empty.csv"),
        ("train auto.h5", "auto.h5"),
        ("train train.csv --target size", "no target column 'size'"),
        ("train train.csv --target 'net weight'", "is missing"),
        ("train train.csv --test real.csv", "real.csv"),
        ("train train.csv --test unlabelled.csv", "'verdict' is missing"),
        ("train train.csv -o absent/m.h5", "folder is missing"),
        ("train train.csv -o ./train.csv", "would overwrite train.csv"),
        ("train train.csv --preset best", "not one of"),
        ("train train.csv --seed -1", "--seed"),
        ("train train.csv --jobs 0", "n_jobs"),
        ("train train.csv --device gpu", "device must be"),
        ("train train.csv --device cuda", "pip install"),
        ("train train.csv --max-instructions 0", "max_instructions must be"),
        ("train train.csv --time-limit nan", "time_limit must be"),
        ("train train.csv --task regression", "must be a number"),
        ("train real.csv --preset thesis", "regression has only"),
        ("train real.csv --class-weight balanced", "needs classes"),
        ("predict train.csv auto.h5", "cannot load train.csv"),
        ("predict auto.h5 train.csv -o train.csv", "would overwrite train.csv"),
        ("predict auto.h5 narrow.csv -o train.csv", "missing column"),
        ("predict auto.h5 empty.csv", "empty.csv"),
        ("predict auto.h5 narrow.csv", "missing column 'age'"),
        ("predict auto.h5 train.csv --device cuda", "pip install"),
        ("predict regression.h5 train.csv --proba", "needs a classifier"),
        ("explain empty.csv", "cannot load"),
        ("explain thesis.h5 --levels 1", "has a front"),
        ("explain auto.h5 --max-instructions -1", "that small"),
        ("bench --device cuda", "pip install"),
        ("fit train.csv", "No such command"),
    ],
)
def test_a_mistake_gets_a_short_message_and_changes_nothing(command, message, tmp_path):
    Path("empty.csv").touch()
    data = pd.read_csv("train.csv")
    data.drop(columns="age").to_csv("narrow.csv", index=False)
    data.drop(columns="verdict").to_csv("unlabelled.csv", index=False)
    for kind in ("auto", "thesis", "regression"):
        if f"{kind}.h5" in command:
            quick(kind).fit(*messy_problem(kind)).save(f"{kind}.h5")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with installed_as_cupy(None):
        result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code and not result.stdout
    assert message in result.stderr and len(result.stderr) < 600
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
