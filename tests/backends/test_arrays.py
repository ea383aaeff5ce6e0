"""Host arrays that offer nothing but DLPack, in its first version or a later one."""

import numpy as np
import pytest

from sbbgpu import Evaluator, Programs
from tests.backends.samples import Foreign
from tests.problems import problem, quick

X, Y = problem("auto", 60)


class Unversioned(Foreign):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@pytest.mark.parametrize("wrap", [Foreign, Unversioned])
def test_they_can_take_the_results(wrap):
    out = np.zeros((1, len(X)), np.float32)
    Evaluator(wrap(X), "cpu").bids(Programs.parse("r0 = x1"), wrap(out))
    assert out[0].tolist() == X[:, 1].astype(np.float32).tolist()


def test_one_that_is_marked_read_only_cannot():
    out = np.zeros((1, len(X)), np.float32)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        Evaluator(X, "cpu").bids(Programs.parse("r0 = x1"), Foreign(out))


def test_estimators_take_them():
    model, expected = quick("auto").fit(Foreign(X), Unversioned(Y)), quick("auto").fit(X, Y)
    assert model.history_ == expected.history_
    assert model.predict(Foreign(X)).tolist() == expected.predict(X).tolist()
