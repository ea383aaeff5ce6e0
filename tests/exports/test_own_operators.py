"""Users' own operators export with no code of their own."""

import numpy as np

from sbbgpu import define_operator
from sbbgpu.programs.operators import opcodes_of
from tests.backends import samples
from tests.exports import made_up
from tests.exports.running import assert_agrees
from tests.problems import quick


@define_operator
def radius(r, y):
    return np.sqrt(r * r + y * y)


@define_operator
def ramp(r, y, k):
    return k * y + r if y > r else np.tanh(y)


def test_random_programs(exported):
    opcodes = opcodes_of([radius, ramp, "add", "copy"]).tolist()
    model, X = made_up.bidding(samples.programs(30, opcodes=opcodes)), made_up.hard_points(300)
    is_same = (exported(model).raw(X) == model._run_model(X, np.transpose)).all(axis=1)
    assert is_same.all()


def test_a_model_trained_with_one(exported):
    X = samples.points(400)
    model = quick("regression", operators=[radius, "add", "copy"]).fit(X, np.hypot(*X.T[:2]))
    assert opcodes_of([radius])[0] in model.model_.form.programs.code["op"]
    assert_agrees(exported(model), model, samples.points(400, seed=1))
