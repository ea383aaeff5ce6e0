"""The forms in which users hand states to a policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sbbgpu.tasks.checks import check_numbers
from sbbgpu.tasks.control import name_inputs
from sbbgpu.tasks.gym import flatten


def read_states(states: Any, names: list[str]) -> np.ndarray:
    """Float32 (n, inputs) for a batch, and (inputs,) for one state."""
    if not isinstance(states, np.ndarray):
        states = _in_order(states, names)
    array, width = check_numbers("states", states), len(names)
    if array.ndim not in (1, 2) or array.shape[-1] != width:
        if array.size != width:
            raise ValueError(
                f"states must have shape (n, {width}) or ({width},), not {array.shape}"
            )
        array = array.ravel()  # one observation in a shape of its own, such as a board
    return np.asarray(array, np.float32, order="C")


def _in_order(states: Any, names: list[str]) -> Any:
    """Match a frame, a series or a dict by name, and flatten a Gymnasium Dict or Tuple."""
    if isinstance(states, tuple) and len(states) > 1 and not all(map(np.isscalar, states)):
        row = flatten(states)
        return row if len(row) == len(names) else states
    if not (hasattr(states, "columns") or hasattr(states, "keys")):
        return states
    labels = list(states.columns if hasattr(states, "columns") else states.keys())
    if set(names) <= set(labels):
        return np.transpose([states[name] for name in names])
    if names == name_inputs(len(names)):
        return flatten(states) if isinstance(states, Mapping) else states
    is_shuffled = any(label in names and names.index(label) != i for i, label in enumerate(labels))
    if is_shuffled or isinstance(states, Mapping):
        raise ValueError(f"states lack the inputs {[name for name in names if name not in labels]}")
    return states
