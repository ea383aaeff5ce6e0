"""Files written by earlier releases must open whole. Never rewrite those in `stored/`."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sbbgpu import load
from sbbgpu.models.container import FORMAT_VERSION, read_container
from sbbgpu.tables.store import STORE_VERSION, Store
from tests.problems import checkerboard, problem, quick
from tests.test_cli import QUICK, run

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", ["classifier", "thesis", "regressor"])
def test_a_stored_model_predicts_as_it_did(version, name):
    model = load(STORED / f"v{version}_{name}.h5")
    rows = pd.read_csv(STORED / f"v{version}_rows.csv")
    X = rows[list(model.feature_names_in_)]
    assert model.predict(X).tolist() == pytest.approx(rows[name].tolist())
    assert model.history_ and model.explain().startswith("Levels")
    if name != "thesis":
        expected = pytest.approx(rows[f"{name}_team"].tolist())
        assert model.select(levels=1).predict(X).tolist() == expected


@pytest.mark.parametrize("name", ["policy", "continuous_policy"])
def test_a_stored_policy_acts_as_it_did(name):
    policy = load(STORED / f"v2_{name}.h5")
    states = pd.read_csv(STORED / "v2_states.csv")
    actions = policy.act(states.iloc[:, : len(policy.columns_.names)])
    assert actions.ravel().tolist() == states[name].tolist()
    assert policy.history_ and len(policy.population_.roots) > 1 and policy.explain()


def test_a_stored_checkpoint_is_recognised():
    document, _ = read_container(STORED / "v2_checkpoint.h5")
    assert document["state"] and not document["checkpoint"]["is_finished"]
    with pytest.raises(ValueError, match="it is a checkpoint"):
        load(STORED / "v2_checkpoint.h5")


def assert_goes_on(resumed, stored):
    """The programs of the stored journal come first among those of the finished state."""
    (document, arrays), (_, earlier) = read_container(Path(resumed)), read_container(stored)
    assert document["checkpoint"]["is_finished"] and document["state"]["candidates"]
    assert len(earlier["code"]) and arrays["code"].tobytes().startswith(earlier["code"].tobytes())


def test_a_model_of_version_0_3_predicts_as_it_did_and_counts_its_rates():
    model, rows = load(STORED / "v2_rated.h5"), pd.read_csv(STORED / "v2_rated_rows.csv")
    probabilities = model.predict_proba(rows[["shop", "a", "b"]])[:, 1]
    np.testing.assert_allclose(probabilities, rows["p_yes"], 1e-12, 1e-15)
    assert model.n_instructions_ == model.front_["n_instructions"].max() == 556 + 6


def test_a_journal_of_version_0_3_hands_over_its_programs(tmp_path):
    rows = pd.read_csv(STORED / "v2_rated_rows.csv", dtype={"shop": "str"})
    X, y = rows[["shop", "a", "b"]], rows["verdict"].to_numpy(str)
    path = shutil.copy(stored := STORED / "v2_journal_checkpoint.h5", tmp_path)
    model = quick("auto", effort=0.3, checkpoint=path, resume=True).fit(X, y)
    assert_goes_on(path, stored)
    first = [record for record in model.history_ if record["stage"] == "smooth"][1]
    assert first["level"] > 12 and first["loss"] < 0.2232  # where the journal's last stack stood
    assert model.score(X, y) > 0.94


def test_a_journal_of_version_0_3_keeps_its_working_sets(tmp_path):
    """Other sets would give other features, and so be refused as other data."""
    X = (np.arange(600_000)[:, None] * [7, 13] % 101).astype(np.float32)
    path = shutil.copy(stored := STORED / "v2_sets_checkpoint.h5", tmp_path)
    model = quick("auto", effort=0.001, checkpoint=path, resume=True).fit(X, X[:, 0] > X[:, 1])
    assert_goes_on(path, stored)
    assert model.score(X, X[:, 0] > X[:, 1]) > 0.9


def test_a_stored_state_goes_on(tmp_path):
    path, (X, y) = shutil.copy(STORED / "v3_checkpoint.h5", tmp_path), checkerboard(600, 3)
    before = read_container(Path(path))[0]["state"]["candidates"]
    model = quick("auto", checkpoint=path, resume=True).fit(X, y)
    assert [r["loss"] for r in model.history_[:9]] == [entry[3] for entry in before]
    assert model.history_[9]["level"] == 9 and model.score(X, y) > 0.9


def test_a_large_journal_is_taken_over(tmp_path):
    path = shutil.copy(stored := STORED / "v2_large_checkpoint.h5", tmp_path)
    model = quick("auto", effort=0.01, checkpoint=path, resume=True).fit(*problem("auto", 50_000))
    assert_goes_on(path, stored)
    assert model.select(levels=1).score(*problem("auto", 1000, seed=1)) > 0.97


def test_a_checkpoint_of_version_0_2_keeps_its_reading_of_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED / "v2_dated_rows.csv", "rows.csv")
    shutil.copy(stored := STORED / "v2_dated_file_checkpoint.h5", "run.h5")
    command = f"train rows.csv {QUICK} --levels 2 --checkpoint run.h5 -o m.h5"
    for _ in range(2):  # the second time from the file that this release wrote
        run(f"{command} --resume")
        assert_goes_on("run.h5", stored)
        assert len(load("m.h5").classes_) == 21 and list(load("m.h5").columns_.categories) == [1]
    for options in ("", "--resume"):  # A new run in the same file has today's rules.
        assert "real values" in run(f"{command} {options}").stderr
        assert list(load("m.h5").columns_.dates) == ["day"]


def test_a_checkpoint_of_version_0_2_keeps_date_objects_as_text(tmp_path):
    rows = pd.read_csv(STORED / "v2_dated_rows.csv", parse_dates=["day"])
    X, y = rows[["size"]].assign(day=rows["day"].dt.date), rows["price"]
    path = shutil.copy(stored := STORED / "v2_dated_frame_checkpoint.h5", tmp_path)
    model = quick("regression", checkpoint=path, resume=True)
    with pytest.raises(ValueError, match="other data"):
        model.fit(X, y[::-1])
    assert model.fit(X, y).score(X, y) > 0.9 and list(model.columns_.categories) == [1]
    assert_goes_on(path, stored)


@pytest.mark.parametrize("version", range(1, STORE_VERSION + 1))
def test_a_stored_store_gives_its_rows(version, tmp_path):
    content = gzip.decompress((STORED / f"store_v{version}.h5.gz").read_bytes())
    (path := tmp_path / "store.h5").write_bytes(content)
    store, rows = Store(path), pd.read_csv(STORED / "v1_rows.csv")
    X = store.read(0, len(store)).astype({"colour": rows["colour"].dtype})
    pd.testing.assert_frame_equal(X, rows[store.columns.names])
    assert store.target.read(0, len(store)).tolist() == rows["classifier"].tolist()


def test_a_stored_model_brings_its_own_operator():
    model, rows = load(STORED / "v2_own_operator.h5"), pd.read_csv(STORED / "v2_rows.csv")
    assert model.predict(rows[model.columns_.names]).tolist() == rows["own_operator"].tolist()
    assert "ring(" in model.explain()
