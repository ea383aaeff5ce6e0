"""The examples that embed the evaluator, and other libraries' arrays."""

import importlib.util
import runpy
from pathlib import Path

import numpy as np
import pytest

from sbbgpu import Evaluator, Programs

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_deap_finds_its_target(capsys):
    runpy.run_path(str(EXAMPLES / "deap_regression.py"))
    assert "mean squared error 0.0000" in capsys.readouterr().out


def test_tensors_go_in_and_out(require, capsys):
    require(None if importlib.util.find_spec("torch") else "PyTorch is not installed")
    runpy.run_path(str(EXAMPLES / "tensors.py"))
    assert "weights [2.0, -1.0, 0.0]" in capsys.readouterr().out


class Foreign:
    """An array that offers only DLPack, as a PyTorch tensor on a GPU does."""

    def __init__(self, array):
        self.shape = array.shape
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_arrays_go_in_and_out(device):
    backend, values = Evaluator([[0.0]], device).backend, np.float32([[1, 2], [3, 5]])
    there = np.array if device == "cpu" else backend.cupy.asarray
    X, targets, out = there(values), there(values[:, 0].copy()), there(np.zeros((1, 2), "f4"))
    evaluator = Evaluator(Foreign(X), device, targets=Foreign(targets))
    wrapped = Foreign(out)
    assert evaluator.outcomes(Programs.parse("r0 = x1"), out=wrapped) is wrapped
    assert backend.fetch(out).tolist() == [[1, 2]]
    with pytest.raises(TypeError, match="out must be"):
        evaluator.bids(Programs.parse("r0 = x1"), out=[[0, 0]])
