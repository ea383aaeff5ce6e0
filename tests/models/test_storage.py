"""Model files: round trips, atomic saves, and damaged or inconsistent contents."""

import os
import re

import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from sbbgpu import load
from sbbgpu.models.container import FORMAT_VERSION, read_container, write_container
from tests.problems import assert_same_model, messy_problem, problem, quick

X = messy_problem("auto", seed=1)[0]


@pytest.fixture(scope="module")
def models():
    return {
        kind: quick(kind, levels=2).fit(*messy_problem(kind))
        for kind in ("auto", "thesis", "regression")
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle 1.h5"


def test_round_trip(models, kind, path):
    model = models[kind]
    model.save(str(path))
    loaded = load(str(path))
    assert_same_model(loaded, model, X)
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    assert (loaded.history_, loaded.target_name_) == (model.history_, "verdict")
    for name in ("n_instructions_", "feature_importances_", "feature_names_in_"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name), strict=True)
    loaded.save(path)
    assert_same_model(load(path), model, X)


@pytest.mark.parametrize("kind", ["auto", "regression"])
def test_every_point_of_the_front_is_kept(models, kind, path):
    model = models[kind]
    for size in model.front_["n_instructions"]:
        model.select(size).save(path)
        loaded = load(path)
        assert_same_model(loaded, model.select(size), X)
        assert_same_model(loaded.select(), model.select(), X)
    pd.testing.assert_frame_equal(loaded.front_, model.front_)


def test_a_model_without_programs(path):
    quick("regression").fit([[1.0]] * 5, [2.0] * 5).save(path)
    assert load(path).predict([[3.0]]).tolist() == [2.0]


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([2**63, 2**63 + 1], np.uint64),
        np.float32([0.1, 0.3]),
        np.array(["007", "é"]),
        np.array([b"a", b"\xff"]),
        np.array(["1", 1], object),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_and_their_weights(labels, path):
    X, y = problem("auto")
    y = labels[y // 2]
    model = quick("auto", class_weight={labels[1]: 2}, warm_start=True).fit(X, y)
    model.save(path)
    loaded = load(path)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert_same_model(loaded.fit(X, y), model.fit(X, y), X)


def test_what_belongs_to_the_machine_is_left_out(path):
    local = {"device": "cpu", "n_jobs": 1, "callback": lambda record: False}
    model = quick("auto", levels=np.int64(1), random_state=np.random.RandomState(0), **local)
    model.fit(*problem("auto")).save(path)
    assert load(path).get_params() == quick("auto", levels=1, random_state=None).get_params()


@pytest.mark.parametrize("step", ["h5py.Group.create_dataset", "os.fsync", "os.replace"])
@pytest.mark.parametrize("fault", [OSError(28, "No space left"), KeyboardInterrupt()], ids=repr)
def test_a_failed_save_leaves_the_old_file(models, path, monkeypatch, step, fault):
    def fail(*args, **options):
        raise fault

    models["auto"].save(path)
    before = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(type(fault)):
        patch.setattr(step, fail)
        models["thesis"].save(path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_saving_keeps_links_and_permissions(models, path):
    path.touch(0o600)
    (link := path.with_name("link.h5")).symlink_to(path)
    models["auto"].save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert_same_model(load(path), models["auto"], X)


def test_paths_that_cannot_work(models, path):
    with pytest.raises(FileNotFoundError, match=path.name):
        load(path)
    with pytest.raises(FileNotFoundError, match=r"inner\.h5"):
        models["auto"].save(path / "inner.h5")
    with pytest.raises(OSError, match="not a regular file"):
        models["auto"].save(path.parent)
    with pytest.raises(NotFittedError):
        quick("auto").save(path)


def test_a_truncated_file(models, path):
    models["auto"].save(path)
    sound = path.read_bytes()
    for size in [*range(0, len(sound), 97), len(sound) - 1]:
        path.write_bytes(sound[:size])
        with pytest.raises(ValueError, match=f"cannot load {re.escape(str(path))}"):
            load(path)


def test_a_flipped_bit_is_refused_or_harmless(models, kind, path):
    models[kind].save(path)
    sound, n_refused = path.read_bytes(), 0
    for position in [*range(48), *range(48, len(sound), len(sound) // 200)]:
        damaged = bytearray(sound)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            loaded = load(path)
        except ValueError:
            n_refused += 1
        else:
            assert_same_model(loaded, models[kind], X)
    assert n_refused > 100


def _swap(file, name, replacement):
    del file[name]
    file[name] = replacement


def _store_externally(file):
    values = file.pop("scales")[()]
    external = [(f"{file.filename}.raw", 0, values.nbytes)]
    file.create_dataset("scales", data=values, external=external)


def _link_to_a_copy(file):
    with h5py.File(f"{file.filename}.copy", "w") as other:
        other["scales"] = file["scales"][()]
        _swap(file, "scales", h5py.ExternalLink(other.filename, "scales"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda f: f.attrs.update(version=FORMAT_VERSION + 1),
            f"version {FORMAT_VERSION + 1}.*upgrade",
        ),
        (lambda f: f.attrs.clear(), "not an sbbgpu model"),
        (lambda f: f.pop("code"), "checksum"),
        (lambda f: _swap(f, "scales", f["scales"][()] * 2), "checksum"),
        (lambda f: _swap(f, "scales", f["scales"][()].view("i4")), "checksum"),
        (lambda f: _swap(f, "code", f["code"][()].ravel()), "checksum"),
        (_link_to_a_copy, "stored in the file itself"),
        (_store_externally, "stored in the file itself"),
        (lambda f: _swap(f, "scales", h5py.SoftLink("/gains")), "stored in the file itself"),
        (lambda f: f.create_group("more"), "stored in the file itself"),
        (lambda f: f.create_dataset("more", (2**40,), "f4", chunks=True), "impossible"),
        (lambda f: f.create_dataset("more", data=["text"]), "impossible"),
    ],
)
def test_an_edited_file(models, path, edit, message):
    models["auto"].save(path)
    with h5py.File(path, "r+") as file:
        edit(file)
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("learner", "name", "field", "value"),
    [
        ("auto", "code", "op", 99),
        ("auto", "code", "source", 10**6),
        ("auto", "members", ..., -1),
        ("auto", "members", ..., 10**6),
        ("auto", "team_sizes", ..., 0),
        ("auto", "team_sizes", ..., 50),
        ("auto", "outputs", ..., 2),
        ("auto", "stack_sizes", ..., 0),
        ("auto", "scales", ..., np.nan),
        ("auto", "offsets", ..., np.inf),
        ("auto", "features", "column", 3),
        ("auto", "features", "kind", 4),
        ("auto", "features", "kind", 5),
        ("auto", "features", "center", 99),
        ("auto", "features", "spread", 0),
        ("thesis", "actions", ..., 2),
        ("thesis", "actions", ..., ~0),
        ("thesis", "actions", ..., -(10**6)),
    ],
)
def test_inconsistent_arrays_under_a_sound_checksum(models, path, learner, name, field, value):
    models[learner].save(path)
    document, arrays = read_container(path)
    arrays[name][field] = value
    write_container(path, document, arrays)
    with pytest.raises(ValueError, match="cannot load"):
        load(path)


@pytest.mark.parametrize("name", ["checkpoint", "scheduler", "callback", "fitness", "device"])
def test_a_file_cannot_direct_a_later_fit(models, path, name):
    models["auto"].save(path)
    document, arrays = read_container(path)
    document["parameters"][name] = "elsewhere"
    write_container(path, document, arrays)
    with pytest.raises(ValueError, match=f"it sets .*{name}"):
        load(path)


def test_a_faulty_document_is_refused_or_usable(models, kind, path):
    models[kind].save(path)
    document, arrays = read_container(path)
    faults = [None, -99, 1e999, "x", [], [[0, "red"]], [[7, []]], {"x": 1}]
    changes = [{key: fault} for key in document for fault in faults]
    target = document["target"]
    changes += [{"target": target | {key: fault}} for key in target for fault in faults]
    for change in changes:
        write_container(path, document | change, arrays)
        try:
            loaded = load(path)
        except ValueError:
            continue
        if {"categories", "has_names"}.isdisjoint(change):
            assert not pd.isna(loaded.predict(X)).any(), change
        assert loaded.explain()
