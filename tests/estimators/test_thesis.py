"""The thesis preset's own options, and its safe runs."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from sbbgpu import SBBClassifier, define_operator, load
from sbbgpu.models.container import read_container

X = np.random.default_rng(0).normal(size=(400, 4))
Y = np.where(X[:, 0] * X[:, 1] > X[:, 2], "yes", "no")
SMALL = {"preset": "thesis", "n_teams": 30, "n_points": 40, "n_jobs": 1, "random_state": 0}


def thesis(**parameters):
    return SBBClassifier(**SMALL | {"n_generations": 40} | parameters)


def test_a_seed_gives_the_released_model():
    model = thesis(levels=2).fit(X, Y)
    assert (model.n_instructions_, np.count_nonzero(model.predict(X) == Y)) == (39, 324)


def test_a_checkpoint_of_version_0_2_resumes_to_the_same_model(tmp_path):
    stored = Path(__file__).parents[1] / "models" / "stored"
    rows, seen = pd.read_csv(stored / "v2_rows.csv"), []
    X, y = rows[["size", "cost", "colour"]], rows["classifier"]
    model = thesis(
        levels=2, n_generations=12, n_teams=10, max_team_size=4, n_points=24, n_profile_points=12,
        max_program_length=12, n_shortlists=2, resume=True, callback=seen.append,
        checkpoint=shutil.copy(stored / "v2_thesis_checkpoint.h5", tmp_path),
    ).fit(X, y)  # fmt: skip
    assert len(model.history_) == 24
    assert [round(24 * record["score"]) for record in seen] == [16, 17, 18, 19, 20]
    assert (model.n_instructions_, np.count_nonzero(model.predict(X) == y)) == (14, 21)


def test_the_options_survive_cloning_and_a_model_file(tmp_path):
    model = thesis(
        levels="auto", patience=10, sharing_exponent=1.5, diversity=["novelty", "lexicase"],
        level_parameters=[{"n_teams": np.int64(20)}], operators=["add", "sub", "mul"],
    ).fit(X, Y)  # fmt: skip
    assert model.score(X, Y) > 0.7
    model.save(tmp_path / "m.h5")
    assert clone(load(tmp_path / "m.h5")).fit(X, Y).explain() == model.explain()


def test_an_own_operator_evolves_resumes_and_is_saved(tmp_path):
    @define_operator
    def with_ring(r, y):
        return r + y * y - 0.7

    y = X[:, 0] ** 2 + X[:, 1] ** 2 > 1.4
    model = thesis(operators=[with_ring, "sub"], levels=2, checkpoint=tmp_path / "run.h5").fit(X, y)
    assert model.score(X, y) > 0.9
    model.set_params(resume=True).fit(X, y).save(tmp_path / "m.h5")
    assert "with_ring(" in str(load(tmp_path / "m.h5").model_.form.programs)


def test_a_fitness_function_steers_the_search():
    def wrongness(y_true, y_pred, sample_weight):
        assert set(y_true) == {"yes", "no"}
        return np.average(y_true != y_pred, weights=sample_weight)

    model = thesis(fitness=wrongness).fit(X, Y)
    assert model.score(X, Y) < 0.3 and model.history_[-1]["score"] > 0.7


@pytest.mark.parametrize("fitness", ["f1", lambda *_: np.nan, lambda *_: None, lambda *_: [1, 2]])
def test_a_bad_fitness_is_named(fitness):
    with pytest.raises(ValueError, match="fitness must"):
        thesis(fitness=fitness).fit(X, Y)


def test_initial_programs_may_name_their_classes():
    team = {"yes": "r0 = r0 + x0; r0 = r0 * x1", "no": "r0 = r0 + x2"}
    assert thesis(initial_programs=team, n_generations=2, levels=2).fit(X, Y).score(X, Y) == 1
    with pytest.raises(ValueError, match="the classes are"):
        thesis(initial_programs={"maybe": ""}).fit(X, Y)


def test_a_warm_model_keeps_no_data():
    sizes = [
        len(pickle.dumps(thesis(warm_start=True).fit(np.tile(X, (n, 1)), np.tile(Y, n))))
        for n in (1, 100)
    ]
    assert sizes[1] < sizes[0] + 100_000


def test_ctrl_c_keeps_the_best_so_far_and_the_run_can_go_on(tmp_path):
    def press(record):
        if record["level"] == 2:
            signal.raise_signal(signal.SIGINT)

    model = thesis(levels=2, checkpoint=tmp_path / "run.h5", callback=press)
    with pytest.warns(UserWarning):
        model.fit(X, Y)
    assert model.interrupted_ and len(model.history_) == 41 and model.score(X, Y) > 0.6
    model.set_params(callback=None, resume=True).fit(X, Y)
    straight = thesis(levels=2).fit(X, Y)
    assert (model.explain(), model.history_) == (straight.explain(), straight.history_)


def test_resuming_a_run_that_its_callback_ended_changes_nothing(tmp_path):
    model = thesis(checkpoint=tmp_path / "run.h5", callback=lambda r: r["generation"] == 5)
    first = model.fit(X, Y).explain()
    assert model.set_params(resume=True).fit(X, Y).explain() == first


def test_a_killed_run_resumes_to_the_undisturbed_model(tmp_path):
    path, parameters = tmp_path / "run.h5", {"levels": 3, "n_generations": 100}
    straight = thesis(**parameters).fit(X, Y)
    script = (
        "import time; from tests.estimators.test_thesis import *; "
        f"thesis(**{parameters}, checkpoint={str(path)!r}, "
        "callback=lambda r: time.sleep(0.05 * (r['level'] - 1))).fit(X, Y)"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as child:
        while child.poll() is None:
            state = read_container(path)[0]["state"] if path.exists() else None
            if state and state["history"][-1]["level"] > 1:
                os.kill(child.pid, signal.SIGKILL)
            time.sleep(0.1)
    assert child.returncode == -signal.SIGKILL
    seen = []
    resumed = thesis(**parameters, checkpoint=path, resume=True, callback=seen.append).fit(X, Y)
    assert 0 < len(seen) < 200
    assert (resumed.explain(), resumed.history_) == (straight.explain(), straight.history_)


@pytest.mark.parametrize("starts_fitted", [False, True])
def test_partial_fit_follows_drift(starts_fitted):
    model, rng = thesis(n_generations=None), np.random.default_rng(1)
    if starts_fitted:
        model.fit(X, np.where(X[:, 0] > 0, "yes", "no"))
    for column in (0, 3):
        for _ in range(5):
            batch = rng.normal(size=(300, 4))
            model.partial_fit(batch, np.where(batch[:, column] > 0, "yes", "no"))
        assert model.score(X, np.where(X[:, column] > 0, "yes", "no")) > 0.9
    assert model.history_[-1]["generation"] == 500


def test_partial_fit_may_begin_with_one_row():
    model = thesis(n_generations=2).partial_fit(X[:1], Y[:1], classes=["no", "yes"])
    assert model.predict(X[:1]) == Y[:1]
