"""Faults that users have met in similar tools, where no module's own tests rule them out."""

import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import sbbgpu
from tests.problems import assert_same_model, messy_problem, problem, quick


def test_a_read_only_install_and_home_give_the_same_model_under_another_hash_seed(
    request, tmp_path
):
    """Without a cache the process compiles everything, so one run serves both checks."""
    X, y = messy_problem("auto")
    frozen, skipped = tmp_path / "frozen", shutil.ignore_patterns("__pycache__")
    shutil.copytree(request.config.rootpath / "sbbgpu", frozen / "sbbgpu", ignore=skipped)
    pd.concat([X, y], axis=1).to_csv(frozen / "rows.csv", index=False)
    contents = sorted(frozen.rglob("*"))
    for path in [frozen, *contents]:
        path.chmod(0o555)
    # Permissions bind the superuser only once it has given up its capabilities.
    prefix = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    if prefix and (not shutil.which("setpriv") or subprocess.call([*prefix, "true"])):
        pytest.skip("the superuser cannot give up its capabilities here")
    command = "-m sbbgpu train rows.csv -o ../model.h5 --effort 0.05 --device cpu"
    environment = {"PATH": os.environ["PATH"], "HOME": str(frozen), "PYTHONHASHSEED": "1"}
    arguments = [*prefix, sys.executable, *command.split()]
    said = subprocess.run(arguments, cwd=frozen, env=environment, capture_output=True, text=True)
    assert said.returncode == 0 and "Compiling" in said.stderr, said.stderr
    assert sorted(frozen.rglob("*")) == contents
    assert_same_model(sbbgpu.load(tmp_path / "model.h5"), quick("auto").fit(X, y), X)


@pytest.mark.parametrize("kind", ["auto", "regression"])
def test_a_warm_start_from_a_file_carries_on_as_from_memory(kind, tmp_path):
    X, y = problem(kind, 400)
    model = quick(kind, warm_start=True, max_instructions=5).fit(X, y)
    model.save(tmp_path / "model.h5")
    loaded, score, history = sbbgpu.load(tmp_path / "model.h5"), model.score(X, y), model.history_
    for estimator in (model, loaded):
        estimator.set_params(max_instructions=None).fit(X, y)
    assert loaded.score(X, y) > score and loaded.history_[: len(history)] == history
    assert_same_model(loaded, model, X)


@pytest.mark.parametrize("kind", ["auto", "regression"])
@pytest.mark.parametrize("seed", range(3))
def test_the_best_model_of_a_noisy_run_is_kept(kind, seed):
    X, y = problem(kind, seed=seed)
    y[::4] = y[::-4].copy()
    model = quick(kind, random_state=seed).fit(X, y)
    front, best = model.front_, min(record["loss"] for record in model.history_)
    assert front["validation_loss"].min() <= best
    chosen = front.loc[front["n_instructions"] == model.n_instructions_, "validation_loss"].min()
    assert chosen <= 1.1 * best  # The default gives up a little loss for a smaller size.
