"""Symbiotic Bid-Based genetic programming on SIMD CPUs and CUDA GPUs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sbbgpu.backends.cuda_setup import DeviceError
    from sbbgpu.backends.evaluator import Evaluator
    from sbbgpu.estimators.classifier import SBBClassifier
    from sbbgpu.estimators.loading import load
    from sbbgpu.estimators.regressor import SBBRegressor
    from sbbgpu.programs.programs import Programs

# Names load on first use, so that embedding the evaluator imports neither scikit-learn nor pandas.
_HOMES = {
    "DeviceError": "backends.cuda_setup",
    "Evaluator": "backends.evaluator",
    "Programs": "programs.programs",
    "SBBClassifier": "estimators.classifier",
    "SBBRegressor": "estimators.regressor",
    "load": "estimators.loading",
}
__all__ = ["DeviceError", "Evaluator", "Programs", "SBBClassifier", "SBBRegressor", "load"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sbbgpu' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sbbgpu.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
