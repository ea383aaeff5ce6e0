"""A model that evolved with own operators is explained, exported, and opened without them."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from sbbgpu import SBBClassifier, SBBRegressor, define_operator
from sbbgpu.models.container import read_container
from sbbgpu.programs.own import own_opcodes
from tests.backends import samples
from tests.exports.running import C, Onnx, Python, why_no_compiler

X = samples.points(200)


@define_operator
def radius(r, y):
    return np.sqrt(r * r + y * y)


@pytest.fixture(scope="module", params=["auto", "thesis"])
def model(request):
    size = {"n_generations": 30} if request.param == "thesis" else {"max_instructions": 24}
    model = SBBClassifier(
        preset=request.param, operators=["sub", radius], n_jobs=1, random_state=0, **size
    )
    model.fit(X, np.hypot(X[:, 0], X[:, 1]) > 1.2)
    assert own_opcodes(model.model_.form.programs.code) == [radius.opcode]
    return model


def test_a_file_keeps_listed_operators_that_the_model_does_not_use(tmp_path):
    useless = define_operator(lambda y: 0 * y, name="useless")
    model = SBBRegressor(operators=["add", useless], max_instructions=2, n_jobs=1, random_state=0)
    model.fit(X, X[:, 0]).save(tmp_path / "model.h5")
    assert not own_opcodes(model.model_.form.programs.code)
    assert b"useless" in read_container(tmp_path / "model.h5")[1]["operators"].tobytes()


def test_explain_names_the_operator(model):
    assert "radius(" in model.explain()


@pytest.mark.parametrize("form", [C, Python, Onnx])
def test_exports_predict_the_same(model, form, require, tmp_path):
    require(why_no_compiler() if form is C else None)
    np.testing.assert_array_equal(form(model, tmp_path).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("model", "form"), [("auto", "file"), ("thesis", "pickle")], indirect=["model"]
)
def test_a_new_process_needs_no_definition(model, form, tmp_path):
    """It can also fit again, which takes the operators that the parameters name."""
    model.save(tmp_path / "model.h5")
    script = """
import pickle, sys, sbbgpu
X, y, model = pickle.load(sys.stdin.buffer)
model = model or sbbgpu.load(sys.argv[1])
pickle.dump([model.predict(X), model.fit(X, y).predict(X)], sys.stdout.buffer)
"""
    given = pickle.dumps((X, np.hypot(X[:, 0], X[:, 1]) > 1.2, model if form == "pickle" else None))
    command = [sys.executable, "-c", script, tmp_path / "model.h5"]
    for predictions in pickle.loads(subprocess.check_output(command, input=given)):
        np.testing.assert_array_equal(predictions, model.predict(X))
