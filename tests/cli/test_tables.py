"""`train`, `predict` and `convert` on large files, under checkpoints, and interrupted."""

import json
import os
import signal
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from sbbgpu import load, workflow
from sbbgpu.tables.formats.source import Options
from sbbgpu.tables.reading import Table
from sbbgpu.tables.rows import Rows
from tests.problems import assert_same_model, messy_problem, problem, quick
from tests.tables.helpers import set_block_size
from tests.test_cli import QUICK, run, table

MESSY = messy_problem("auto")


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.concat(MESSY, axis=1).to_csv("train.csv", index=False)
    X, y = problem("auto")
    dump_svmlight_file(X, y, "train.svm")
    with h5py.File("train.h5", "w") as file:
        file.update(X=X, y=y)


def test_what_was_understood_is_printed():
    rows = [f"k{i};{i},5;{['NA', 'EU'][i % 2]};0;{'aab'[i % 3]}" for i in range(30)]
    Path("t.csv").write_text("\n".join(["key;size;region;spare;y", *rows]))
    assert run("convert t.csv --ignore spare -o t.h5").stderr.splitlines() == [
        "t.csv (semicolon-separated text with a header): 30 rows, 3 columns",
        "  1 numeric, with decimal commas: 'size'",
        "  1 text: 'region'",
        "  1 not used, as each row has its own value (--columns '*' uses all): 'key'",
        "  1 left out: 'spare'",
        "  predicting 'y' (2 classes): 'a' (20), 'b' (10)",
    ]
    run(f"train t.h5 -o m.h5 {QUICK}")
    assert load("m.h5").columns_.categories == {0: [], 2: ["EU", "NA"]}
    Path("new.csv").write_text("region,size\nAsia,1\n")
    assert "never saw 'Asia' in 'region'" in run("predict m.h5 new.csv").stderr


@pytest.mark.parametrize("options", [QUICK, "--preset thesis --time-limit 0.2"])
def test_a_numeric_identifier_is_never_read_and_leaves_the_model_numeric(options):
    X, y = problem("auto")
    rows = pd.DataFrame(X[y.argsort()]).add_prefix("c").rename_axis("id").reset_index()
    rows.assign(y=np.sort(y)).to_csv("sorted.csv", index=False)
    rows.drop(columns="id").assign(y=np.sort(y)).to_csv("bare.csv", index=False)
    run(f"train sorted.csv --test bare.csv -o m.h5 {options}")
    model, expected = load("m.h5"), table("predict m.h5 bare.csv")["prediction"].tolist()
    assert not model.columns_.categories and 0 not in model.model_.features.specs["column"]
    assert table("predict m.h5 sorted.csv")["prediction"].tolist() == expected
    assert model.predict(rows).tolist() == expected


@pytest.mark.parametrize("name", ["classifier", "thesis", "regressor"])
def test_a_model_of_the_first_format_predicts_from_files(name):
    stored = Path(__file__).parents[1] / "models" / "stored"
    rows = pd.read_csv(stored / "v1_rows.csv")
    rows.to_parquet("rows.parquet")
    for file in (stored / "v1_rows.csv", "rows.parquet"):
        predictions = table(f"predict '{stored}/v1_{name}.h5' '{file}'")["prediction"]
        assert predictions.tolist() == pytest.approx(rows[name].tolist())


@pytest.mark.parametrize("file", ["train.csv", "train.svm", "train.h5"])
def test_streaming_gives_the_model_and_the_predictions_of_memory(file, monkeypatch):
    run(f"train {file} -o memory.h5 {QUICK}")
    expected = run(f"predict memory.h5 {file} --proba").stdout
    set_block_size(monkeypatch, 2000)
    monkeypatch.setattr("sbbgpu.tables.reading.MAX_HELD_VALUES", 500)
    run(f"convert {file} -o store.h5")
    for name in (file, "store.h5"):
        assert isinstance(Table.for_training(name, Options()).rows()[0], Rows)
        run(f"train {name} --test {name} -o m.h5 {QUICK}")
        assert run(f"predict m.h5 {name} --proba").stdout == expected


def test_working_sets_are_drawn_from_the_file_itself(monkeypatch):
    X, y = problem("auto", 2500)
    np.save("rows.npy", np.c_[y, X])
    monkeypatch.setattr("sbbgpu.tables.reading.MAX_HELD_VALUES", 500)
    run(f"train rows.npy --target 0 --working-rows 1000 -o m.h5 {QUICK}")
    X = pd.DataFrame(X, columns=[f"x{i}" for i in range(1, 6)])
    assert_same_model(load("m.h5"), quick("auto", working_rows=1000).fit(X, y), X)


def test_a_large_array_sorted_by_its_target_is_judged_by_more_than_its_start(monkeypatch):
    y = np.arange(1000) // 5
    np.save("sorted.npy", np.c_[y, y])
    set_block_size(monkeypatch, 2000)
    monkeypatch.setattr("sbbgpu.tables.reading.MAX_HELD_VALUES", 500)
    assert Table.for_training("sorted.npy", Options()).plan.target_type is float


@pytest.mark.parametrize(("task", "n_values"), [("regression", 3), ("classification", 150)])
def test_a_store_keeps_the_task_that_it_was_made_for(task, n_values):
    np.savetxt("t.txt", np.c_[np.ones(300), np.arange(300) % n_values], "%d")
    run(f"convert t.txt --task {task} -o t.h5")
    for given, expected in [(None, task), ("regression", "regression")]:
        plan = Table.for_training("t.h5", Options(task=given)).plan
        assert (plan.target_type is float) == (expected == "regression")


def test_a_file_without_a_header_is_lined_up_around_ignored_columns():
    X, y = problem("auto")
    np.savetxt("all.txt", np.c_[y, y, X])
    np.savetxt("unlabelled.txt", np.c_[y, X])
    np.savetxt("features.txt", X)
    run(f"train all.txt --target 0 --ignore 1 -o m.h5 {QUICK}")
    run("convert features.txt --no-target -o features.h5")
    expected = table("predict m.h5 all.txt")
    assert (expected["prediction"] == y).mean() > 0.7
    for file in ("unlabelled.txt", "features.txt", "features.h5"):
        assert table(f"predict m.h5 {file}").equals(expected)


def test_rows_without_a_label():
    X, y = MESSY
    X.assign(y=y.mask(y.index % 10 == 0, "NA")).to_csv("gaps.csv", index=False)
    assert "'NA' is a class" in run("convert gaps.csv -o gaps.h5").stderr
    result = run(f"train gaps.csv --test gaps.csv --skip-unlabelled -o m.h5 {QUICK}")
    assert "270 rows" in result.stderr and result.stderr.count("left out 30 ") == 2
    assert len(table("predict m.h5 gaps.csv")) == 300
    assert len(workflow.read_for_model(load("m.h5"), Path("gaps.csv"))[1]) == 270


def test_a_model_follows_dates_however_they_are_saved():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=100), "y": np.arange(100) / 2})
    days.to_csv("all.csv", index=False, date_format="%d/%m/%Y")
    days[:9].to_csv("few.csv", index=False, date_format="%d/%m/%Y")
    days.to_parquet("all.parquet")
    days.to_excel("all.xlsx", index=False)
    assert "1 of dates, day first" in run("convert all.csv -o all.h5").stderr
    run(f"train all.h5 --test few.csv -o m.h5 {QUICK}")
    assert_same_model(
        load("m.h5"), quick("regression").fit(days[["day"]], days["y"]), days[["day"]]
    )
    expected = load("m.h5").predict(days[["day"]]).tolist()
    for file, n_rows in [("all.xlsx", 100), ("all.parquet", 100), ("all.h5", 100), ("few.csv", 9)]:
        printed = table(f"predict m.h5 {file}")["prediction"]
        assert printed.tolist() == pytest.approx(expected[:n_rows])
    Path("serial.csv").write_text("day\n45300\n")
    for file in ("all.csv", "all.parquet"):
        run(f"train {file} -o m.h5 {QUICK}")
        assert "date column 'day' holds '45300'" in run("predict m.h5 serial.csv", status=1).stderr
    assert "--day-first" in run("predict m.h5 few.csv", status=1).stderr
    assert len(table("predict m.h5 few.csv --day-first")) == 9


def test_one_archive_for_training_and_testing():
    X, y = problem("auto")
    np.savez("both.npz", a=X, b=X, ya=y, yb=y + 10)
    command = f"train both.npz --dataset a --target ya --test both.npz --json {QUICK}"
    result = run(f"{command} --test-dataset b --test-target yb")
    assert json.loads(result.stdout)["test_accuracy"] == 0
    assert json.loads(run(command).stdout)["test_accuracy"] > 0.7


def test_test_labels_are_matched_by_value_but_not_across_a_final_dot():
    X, y = MESSY
    X.assign(y=np.where(y == "keep", "+1", "-1")).to_csv("signs.csv", index=False)
    X.assign(y=np.where(y == "keep", 1.0, -1.0)).to_csv("floats.csv", index=False)
    result = run(f"train signs.csv --test floats.csv --json {QUICK}")
    assert json.loads(result.stdout)["test_accuracy"] > 0.9 and "Warning" not in result.stderr
    X.assign(verdict=y + ".").to_csv("dots.csv", index=False)
    warning = "lacks: 'drop.', 'keep.' (it has 'drop', 'keep')"
    assert warning in run(f"train train.csv --test dots.csv {QUICK}").stderr


def test_reading_a_file_for_a_model_from_python():
    X, y = problem("auto")
    model = quick("auto").fit(X, y)
    for file in ("train.svm", "train.h5"):
        rows, labels = workflow.read_for_model(model, Path(file))
        assert sparse.issparse(rows) == (file == "train.svm")
        assert labels.tolist() == y.tolist()
        assert model.predict(rows).tolist() == model.predict(X).tolist()


def test_ctrl_c_saves_the_best_model_and_the_run_resumes(monkeypatch):
    command = f"train train.csv --checkpoint run.h5 --json {QUICK}"
    run(f"train train.csv -o straight.h5 {QUICK}")
    with monkeypatch.context() as patch:
        patch.setattr("tqdm.tqdm.set_postfix", lambda *_, **__: os.kill(os.getpid(), signal.SIGINT))
        result = run(f"{command} -o early.h5", status=130)
        assert "left as it was" in run(f"train train.csv -o straight.h5 {QUICK}", status=130).stderr
    assert json.loads(result.stdout)["interrupted"] and "Warning: training was" in result.stderr
    assert 0 < len(load("early.h5").history_) < len(load("straight.h5").history_)
    assert "unfinished run" in run(command, status=1).stderr
    assert "other settings" in run(f"{command} --resume --levels 1", status=1).stderr
    run(f"{command} --resume -o resumed.h5")
    assert_same_model(load("resumed.h5"), load("straight.h5"), MESSY[0])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train train.csv --checkpoint absent/run.h5", "folder is missing"),
        ("train train.csv --checkpoint link.csv", "would overwrite train.csv"),
        ("train train.csv --test train.h5 -o train.h5", "would overwrite train.h5"),
        ("train train.csv --checkpoint m.h5 -o ./m.h5", "would overwrite m.h5"),
        ("train train.csv --checkpoint train.h5", "cannot use the checkpoint"),
        ("train train.csv --resume", "needs --checkpoint"),
        ("train train.csv --scheduler tcp://127.0.0.1:1 --preset thesis", "scheduler applies"),
        ("convert train.h5 -o train.h5", "would overwrite"),
        ("convert train.csv --target 1 -o train.h5", "is missing"),
        ("convert train.csv --encoding klingon -o out.h5", "unknown encoding"),
    ],
)
def test_a_mistake_is_reported_before_training_and_changes_nothing(command, message, tmp_path):
    Path("link.csv").hardlink_to("train.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(command, status=2 if "--resume" in command else 1)
    assert message in result.stderr and not result.stdout
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
