"""`load`: the inverse of an estimator's or a policy's `save`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

import sbbgpu
from sbbgpu.boosting.front import FrontPoint
from sbbgpu.models.census import Census
from sbbgpu.models.container import read_container
from sbbgpu.models.model import Model
from sbbgpu.models.storage import from_arrays
from sbbgpu.programs.stack import Stack
from sbbgpu.tables.columns import Columns

# Classes come from the package by name, so that loading a policy does not import scikit-learn.
_ESTIMATORS = ("SBBClassifier", "SBBRegressor")
_MAX_CLASS_BYTES = 1 << 26
_DAMAGE = (LookupError, TypeError, AttributeError, OverflowError, RecursionError, MemoryError)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a saved estimator or policy. That runs no code from the file, and needs no GPU.

    Raises OSError if the file cannot be opened, and ValueError if it is not a sound model.
    """
    try:
        document, arrays = read_container(Path(path))
        if "checkpoint" in document:
            raise ValueError("it is a checkpoint; resume its run to get a model")
        if not all(isinstance(record, dict) for record in document["history"]):
            raise ValueError("its history is malformed")
        restore = sbbgpu.Policy.restore if document["estimator"] == "Policy" else _restore
        return restore(document, arrays)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except _DAMAGE as error:
        raise ValueError(f"cannot load {path}: it is damaged ({error!r})") from None


def _restore(document: Any, arrays: dict[str, np.ndarray]) -> Any:
    if document["estimator"] not in _ESTIMATORS:
        raise ValueError("it holds an unknown kind of estimator")
    estimator = getattr(sbbgpu, document["estimator"])(**document["parameters"])
    # A file must not choose where a later fit writes or connects.
    if foreign := document["parameters"].keys() - estimator._saved_parameters().keys():
        raise ValueError(f"it sets {sorted(foreign)}, which no model file holds")
    _check_target(document["target"])
    if not 0 <= document["seed"] < 2**64:
        raise ValueError("its seed is out of range")
    columns = Columns.restore(document)
    features, forms = from_arrays(arrays, columns, estimator._restore_target(document["target"]))
    stacks = [form for form in forms if isinstance(form, Stack)]
    estimator._front = [
        FrontPoint(stack, float(loss), float(score), Model(features, stack).n_instructions)
        for stack, (loss, score) in zip(stacks, document["front"], strict=True)
    ]
    estimator.model_ = Model(features, forms[document["chosen"]])
    estimator.columns_, estimator.n_features_in_ = columns, len(columns.names)
    if document["has_names"]:
        estimator.feature_names_in_ = np.array(columns.names, object)
    estimator.target_name_ = document["target"]["name"]
    estimator._seed, estimator.device_ = int(document["seed"]), document["device"]
    estimator.history_ = list(document["history"])
    estimator._census = Census.from_json(document.get("census"))
    return estimator


def _check_target(target: dict[str, Any]) -> None:
    classes = target.get("classes", [])
    if not (
        isinstance(target["name"], str | None)
        and all(isinstance(label, str | int | float) and label == label for label in classes)
        and len(set(classes)) == len(classes)
        and np.dtype(target.get("dtype")).itemsize * len(classes) <= _MAX_CLASS_BYTES
    ):
        raise ValueError("its target is malformed")
