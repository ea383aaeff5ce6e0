"""Symbiotic Bid-Based genetic programming on SIMD CPUs and CUDA GPUs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sbbgpu.backends.cuda_setup import DeviceError as DeviceError
    from sbbgpu.backends.evaluator import Evaluator as Evaluator
    from sbbgpu.estimators.classifier import SBBClassifier as SBBClassifier
    from sbbgpu.estimators.loading import load as load
    from sbbgpu.estimators.regressor import SBBRegressor as SBBRegressor
    from sbbgpu.exports.files import export as export
    from sbbgpu.policies.asking import Population as Population
    from sbbgpu.policies.policy import Policy as Policy
    from sbbgpu.policies.training import train_policy as train_policy
    from sbbgpu.programs.programs import Programs as Programs
    from sbbgpu.tables.store import Store as Store
    from sbbgpu.tables.store import write_store as write_store
    from sbbgpu.translation.functions import define_operator as define_operator
    from sbbgpu.translation.trees import compile_trees as compile_trees

# Names load on first use, so that embedding the evaluator imports neither scikit-learn nor pandas.
_HOMES = {
    "DeviceError": "backends.cuda_setup",
    "Evaluator": "backends.evaluator",
    "Policy": "policies.policy",
    "Population": "policies.asking",
    "Programs": "programs.programs",
    "SBBClassifier": "estimators.classifier",
    "SBBRegressor": "estimators.regressor",
    "Store": "tables.store",
    "compile_trees": "translation.trees",
    "define_operator": "translation.functions",
    "export": "exports.files",
    "load": "estimators.loading",
    "train_policy": "policies.training",
    "write_store": "tables.store",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sbbgpu' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sbbgpu.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
