"""Checkpoints and Ctrl-C."""

import itertools
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from sbbgpu.boosting import stages, working_sets
from sbbgpu.boosting.search import Search
from sbbgpu.models import checkpoint
from sbbgpu.models.container import read_container, write_container
from tests.problems import assert_same_model, checkerboard, problem, quick

KILLED = """
import sys
from tests.problems import problem, quick
from sbbgpu.models import checkpoint
checkpoint._INTERVAL = checkpoint._PATIENCE = 0
show = lambda record: print(flush=True)
model = quick("auto", working_rows=1000, checkpoint=sys.argv[1], callback=show)
model.fit(*problem("auto", 3000))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


def after(count, action):
    calls = itertools.count(1)
    return lambda *_: next(calls) == count and action()


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def interrupted(kind, count, data, **parameters):
    with pytest.warns(UserWarning, match="interrupted"):
        return quick(kind, callback=after(count, ctrl_c), **parameters).fit(*data)


def test_ctrl_c_keeps_the_best_model_and_the_run_can_go_on(kind, path):
    X, y = problem(kind)
    whole = quick(kind).fit(X, y)
    model = interrupted(kind, 12, (X, y), checkpoint=path)
    assert model.interrupted_ and model.history_ == whole.history_[:12]
    assert model.score(X, y) > 0.5
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    model.set_params(resume=True, callback=None).fit(X, y)
    assert not model.interrupted_ and model.history_ == whole.history_
    assert_same_model(model, whole, X)


def test_ctrl_c_within_a_round_changes_nothing_later(path, monkeypatch):
    (X, y), run, press = problem("auto"), Search.run, after(20, ctrl_c)
    whole = quick("auto").fit(X, y)
    monkeypatch.setattr(Search, "run", lambda *arguments: press() or run(*arguments))
    with pytest.warns(UserWarning, match="interrupted"):
        quick("auto", checkpoint=path, n_jobs=1).fit(X, y)
    assert_same_model(quick("auto", checkpoint=path, resume=True).fit(X, y), whole, X)


def test_a_second_ctrl_c_ends_the_fit_at_once():
    with pytest.raises(KeyboardInterrupt):
        quick("auto", callback=lambda _: [ctrl_c(), ctrl_c()]).fit(*problem("auto"))


def test_every_checkpoint_leads_to_the_same_model(path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "_PATIENCE", 0)
    (X, y), copies = problem("regression", 2500), []
    options = {"working_rows": 1000, "random_state": None, "checkpoint": path, "effort": 0.02}
    whole = quick("regression", callback=lambda _: copies.append(path.read_bytes()), **options)
    whole.fit(X, y)
    assert {record["stage"] for record in whole.history_} >= {"deep", "team", "smooth"}
    for copy in copies[:: len(copies) // 12]:
        path.write_bytes(copy)
        assert_same_model(quick("regression", resume=True, **options).fit(X, y), whole, X)
    monkeypatch.setattr(Search, "run", pytest.fail)  # a finished run has nothing left to search
    assert_same_model(quick("regression", resume=True, **options).fit(X, y), whole, X)


def test_a_run_survives_kill_9(path):
    command, root = [sys.executable, "-c", KILLED, str(path)], Path(__file__).parents[2]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=root) as process:
        assert all(process.stdout.readline() for _ in range(6))
        process.kill()
    document, _ = read_container(path)
    assert document["state"]["progress"]["rounds"] and not document["checkpoint"]["is_finished"]
    X, y = problem("auto", 3000)
    resumed = quick("auto", working_rows=1000, checkpoint=path, resume=True, n_jobs=1).fit(X, y)
    assert_same_model(resumed, quick("auto", working_rows=1000).fit(X, y), X)


def test_a_run_that_the_clock_ended_stays_ended(path, monkeypatch):
    (X, y), records = problem("auto"), []
    options = {"time_limit": 200, "effort": 5, "checkpoint": path}
    monkeypatch.setattr(time, "monotonic", lambda: 10.0 * len(records))
    first = quick("auto", callback=records.append, **options).fit(X, y)
    assert quick("auto", resume=True, **options).fit(X, y).history_ == first.history_


@pytest.mark.parametrize("n_rows", [200, 5000])
def test_other_data_or_settings_are_refused(n_rows, path):
    X, y = problem("auto", n_rows)
    options = {"checkpoint": path, "working_rows": 1000}
    interrupted("auto", 3, (X, y), **options)
    before = path.read_bytes()
    for row in range(100, 104):
        is_changed = np.arange(n_rows) == row
        for data in [
            (X + is_changed[:, None], y),
            (X, (y + is_changed) % 3),
            (X, y, 1 + is_changed),
        ]:
            with pytest.raises(ValueError, match="other data"):
                quick("auto", resume=True, **options).fit(*data)
    for change in [{"random_state": 1}, {"levels": 2}, {"class_weight": "balanced"}]:
        with pytest.raises(ValueError, match=f"other settings: {next(iter(change))} was"):
            quick("auto", resume=True, **options, **change).fit(X, y)
    with pytest.raises(ValueError, match="unfinished run"):
        quick("auto", **options).fit(X, y)
    assert path.read_bytes() == before


def test_a_bad_path_is_reported_before_training(path):
    data = problem("auto")
    with pytest.raises(OSError, match="nowhere"):
        quick("auto", checkpoint=path.parent / "nowhere" / "run.h5", callback=pytest.fail).fit(
            *data
        )
    with pytest.raises(ValueError, match="resume needs a checkpoint"):
        quick("auto", resume=True).fit(*data)
    for source in (Path(__file__), Path(__file__).parents[1] / "models/stored/v1_classifier.h5"):
        shutil.copy(source, path)
        with pytest.raises(ValueError, match="cannot use the checkpoint"):
            quick("auto", checkpoint=path).fit(*data)
        assert path.read_bytes() == source.read_bytes()


def test_a_full_disk_costs_only_the_checkpoint(path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    X, y = problem("auto")
    fill = after(3, lambda: monkeypatch.setattr("os.fsync", full))
    with pytest.warns(UserWarning, match="not renewed.*No space"):
        model = quick("auto", checkpoint=path, callback=fill).fit(X, y)
    monkeypatch.undo()
    assert_same_model(quick("auto", checkpoint=path, resume=True).fit(X, y), model, X)


@pytest.mark.parametrize("stage", ["deep", "compact", "smooth", "refit"])
def test_each_stage_goes_on_from_its_saved_state(stage, path, monkeypatch):
    monkeypatch.setattr(stages.VoterStage, "interval", 2)
    monkeypatch.setattr(working_sets, "_SIBLING_SCORES", 0)
    X, y = checkerboard(3000, 6)
    whole = quick("auto", effort=0.1).fit(X, y)
    count = max(i for i, record in enumerate(whole.history_) if record["stage"] == stage)
    interrupted("auto", count, (X, y), effort=0.1, checkpoint=path)
    assert len(read_container(path)[0]["state"]["candidates"]) >= count - 2
    resumed = quick("auto", effort=0.1, checkpoint=path, resume=True).fit(X, y)
    assert resumed.history_ == whole.history_
    assert_same_model(resumed, whole, X)


def test_a_faulty_or_newer_state_is_refused(path):
    data = problem("auto")
    history = quick("auto").fit(*data).history_
    model = quick("auto", checkpoint=path, resume=True)
    for count in (4, len(history) - 1):  # within the deep stage, and after the voters'
        interrupted("auto", count, data, checkpoint=path, resume=True)
        document, arrays = read_container(path)
        for name in [name for name, array in arrays.items() if array.size]:
            faulty = arrays[name].copy()
            if faulty.dtype.names:
                faulty[faulty.dtype.names[-1]] = np.nan
            else:
                faulty.flat[0] = np.nan if faulty.dtype.kind == "f" else -1
            write_container(path, document, arrays | {name: faulty})
            with pytest.raises(ValueError, match="checkpoint is damaged"):
                model.fit(*data)
        write_container(path, document, arrays)
    document["state"]["version"] += 1
    write_container(path, document, arrays)
    with pytest.raises(ValueError, match=r"has version 3, .* upgrade"):
        model.fit(*data)


def test_ctrl_c_on_resuming_keeps_what_the_checkpoint_holds(path):
    data = problem("auto")
    first = interrupted("auto", 12, data, checkpoint=path)
    second = interrupted("auto", 2, data, checkpoint=path, resume=True)
    assert second.history_ == first.history_


def test_a_list_of_rows_is_the_same_data_as_its_float64_array(tmp_path):
    X, y = problem("auto")
    model = quick("auto", checkpoint=tmp_path / "run.h5", resume=True)
    history = model.fit(list(narrow := X.astype(np.float32)), y).history_
    assert model.fit(narrow.astype(np.float64), y).history_ == history
