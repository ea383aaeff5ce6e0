"""`load`: the inverse of an estimator's `save`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from sbbgpu.estimators.classifier import SBBClassifier
from sbbgpu.estimators.regressor import SBBRegressor
from sbbgpu.evolution.front import FrontPoint
from sbbgpu.models.container import read_container
from sbbgpu.models.model import Model
from sbbgpu.models.storage import from_arrays
from sbbgpu.programs.stack import Stack
from sbbgpu.tables.columns import Columns

_ESTIMATORS = {"SBBClassifier": SBBClassifier, "SBBRegressor": SBBRegressor}


def load(path: str | os.PathLike[str]) -> SBBClassifier | SBBRegressor:
    """Read a saved estimator. That runs no code from the file, and needs no GPU.

    Raises OSError if the file cannot be opened, and ValueError if it is not a sound model.
    """
    try:
        return _restore(*read_container(Path(path)))
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"cannot load {path}: it is damaged ({error!r})") from None


def _restore(document: Any, arrays: dict[str, np.ndarray]) -> SBBClassifier | SBBRegressor:
    estimator = _ESTIMATORS[document["estimator"]](**document["parameters"])
    columns = Columns(list(map(str, document["columns"])), dict(document["categories"]))
    features, forms = from_arrays(arrays, columns, estimator._restore_target(document["target"]))
    stacks = [form for form in forms if isinstance(form, Stack)]
    estimator._front = [
        FrontPoint(stack, float(loss), float(score))
        for stack, (loss, score) in zip(stacks, document["front"], strict=True)
    ]
    estimator.model_ = Model(features, forms[document["chosen"]])
    estimator.columns_, estimator.n_features_in_ = columns, len(columns.names)
    if document["has_names"]:
        estimator.feature_names_in_ = np.array(columns.names, object)
    estimator.target_name_ = document["target"]["name"]
    estimator._seed, estimator.device_ = int(document["seed"]), document["device"]
    estimator.history_ = list(document["history"])
    return estimator
