"""`CustomTask`: a user's own task object, with checks on all that it returns."""

from numbers import Integral
from typing import Any

import numpy as np

from sbbgpu.evolution.random import generator
from sbbgpu.tasks.control import ControlTask, integers

_MAX_ACTIONS = 2**16
_LARGEST = float(np.finfo(np.float32).max)


class CustomTask(ControlTask):
    """docs/policies.md describes what `task` must have."""

    def __init__(self, task: Any) -> None:
        self._task, self.name = task, type(task).__name__
        for method in ("starts", "step"):
            if not callable(getattr(task, method, None)):
                raise TypeError(
                    f"task must be a name, or an object with the methods starts and step; "
                    f"{self.name} has no {method}"
                )
        if (values := getattr(task, "action_values", None)) is not None:
            values = np.reshape(values, (len(values), -1))
            self.action_values = self._numbers("action_values", values, len(values)).astype("f4")
        n_actions = getattr(task, "n_actions", None) if values is None else len(values)
        max_steps = getattr(task, "max_steps", None)
        self.max_steps = check_integer(f"{self.name}.max_steps", max_steps, 1, 2**24)
        n_actions = check_integer(f"{self.name}.n_actions", n_actions, 2, _MAX_ACTIONS)
        self.action_names = self._names("action_names", name_actions(n_actions, self.action_values))
        self.target = getattr(task, "target", None)
        self.is_structured = hasattr(task, "vary")

        self._state_size = self._n_inputs = None
        states = self.starts(generator(0), 3)
        self._state_size, self._n_inputs = states.shape[1], self.observe(states).shape[1]
        self.input_names = self._names("input_names", [f"x{i}" for i in range(self._n_inputs)])

    def starts(self, rng: np.ndarray, count: int) -> np.ndarray:
        starts = self._task.starts(_numpy_generator(rng), count)
        return self._numbers("the result of starts", starts, count, self._state_size)

    def vary(self, rng: np.ndarray, starts: np.ndarray) -> np.ndarray:
        varied = self._task.vary(_numpy_generator(rng), starts.copy())
        return self._numbers("the result of vary", varied, *starts.shape)

    def distances(self, starts: np.ndarray) -> np.ndarray:
        """The squared differences, each as a share of its column's range."""
        distances = np.zeros((len(starts), len(starts)))
        for column in starts.T.astype(np.float64):
            distances += np.square((column[:, None] - column) / (np.ptp(column) or 1))
        return distances

    def observe(self, states: np.ndarray) -> np.ndarray:
        if not hasattr(self._task, "observe"):
            return states
        seen = self._task.observe(states)
        return self._numbers("the result of observe", seen, len(states), self._n_inputs)

    def step(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shape, values = states.shape, self.action_values
        result = self._task.step(states, actions if values is None else values[actions])
        if not (isinstance(result, tuple | list) and len(result) == 3):
            raise ValueError(f"{self.name}: step must return three arrays: states, rewards, done")
        return (
            self._numbers("the states from step", result[0], *shape),
            self._numbers("the rewards from step", result[1], shape[0], ndim=1),
            self._numbers("the done flags from step", result[2], shape[0], ndim=1) != 0,
        )

    def _numbers(
        self, what: str, values: Any, n_rows: int, width: int | None = None, ndim: int = 2
    ) -> np.ndarray:
        try:
            array = np.asarray(values)
        except ValueError as error:
            raise ValueError(f"{self.name}: {what} must be an array: {error}") from None
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{self.name}: {what} must hold real numbers, not {array.dtype}")
        found = array.shape[1] if array.ndim == 2 and array.shape[1] else "columns"
        expected = (n_rows, width or found)[:ndim]
        if array.shape != expected:
            wanted = str(expected).replace("'", "")
            raise ValueError(f"{self.name}: {what} must have shape {wanted}, not {array.shape}")
        check_finite(f"{self.name}: {what}", array)
        return array

    def _names(self, what: str, default: list[str]) -> list[str]:
        names = list(map(str, getattr(self._task, what, default)))
        if len(names) != len(default):
            raise ValueError(f"{self.name}.{what} must list {len(default)} names, not {len(names)}")
        return names


def check_integer(what: str, value: Any, low: int, high: int) -> int:
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        raise ValueError(f"{what} must be an integer from {low} to {high:,}, not {value!r}")
    return int(value)


def check_finite(what: str, array: np.ndarray) -> None:
    if array.dtype.kind == "f" and not (is_fine := abs(array) <= _LARGEST).all():
        at = np.argwhere(~is_fine)[0]
        raise ValueError(f"{what} must be finite in float32, but row {at[0]} holds {array[*at]}")


def name_actions(count: int, values: np.ndarray | None) -> list[str]:
    if values is None:
        return [f"action {i}" for i in range(count)]
    return ["[" + ", ".join(f"{x:g}" for x in row) + "]" for row in values]


def _numpy_generator(rng: np.ndarray) -> np.random.Generator:
    return np.random.default_rng(integers(rng, 2**53, 1))
