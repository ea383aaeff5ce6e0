"""A policy's features: one per input, with a float32 centre and a spread that is a power of two.

The engines' float32 arithmetic then gives exactly what `Features.compute` does.
"""

from typing import Any

import numpy as np

from sbbgpu.backends.feature_kinds import SCALED
from sbbgpu.tables.features import FEATURE, Features
from sbbgpu.tasks.control import ControlTask

_MAX_EXPONENT = 100


def make_features(centers: Any, spreads: Any) -> Features:
    specs = np.zeros(len(centers), FEATURE)
    specs["column"], specs["kind"] = np.arange(len(specs)), SCALED
    specs["center"], specs["spread"] = np.float32(centers), spreads
    return Features(specs, np.zeros(0, np.float32), np.arange(len(specs), dtype=np.int32))


def choose_features(task: ControlTask, observations: np.ndarray, is_scaled: bool) -> Features:
    """A measured input keeps its zero, which often means something, unless that is far off."""
    if not is_scaled:
        return make_features([0] * len(task.input_names), 1)
    if scaling := task.scaling():
        return make_features(*scaling)
    means, deviations = observations.mean(axis=0, dtype=float), observations.std(0, float)
    exponents = np.frexp(deviations * 2**0.5)[1].clip(-_MAX_EXPONENT, _MAX_EXPONENT) - 1
    spreads = np.where(deviations > 0, np.ldexp(1.0, exponents), 1.0)
    return make_features(np.trunc(means / spreads / 2) * spreads * 2, spreads)


def centers_and_scales(features: Features) -> tuple[np.ndarray, np.ndarray]:
    specs = features.specs
    return specs["center"].astype(np.float32), (1 / specs["spread"]).astype(np.float32)


def is_exact(features: Features) -> bool:
    """Whether stored features are of this kind."""
    specs = features.specs
    fractions, exponents = np.frexp(specs["spread"])
    with np.errstate(over="ignore"):
        remade = make_features(specs["center"], specs["spread"]).specs
    is_power = (fractions == 0.5) & (abs(exponents) <= _MAX_EXPONENT)
    return bool(is_power.all() and (remade == specs).all())
