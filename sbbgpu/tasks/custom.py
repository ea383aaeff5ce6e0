"""`CustomTask`: a user's own task object, with checks on all that it returns."""

from typing import Any

import numpy as np

from sbbgpu.tasks.checks import check_integer, check_names, check_numbers
from sbbgpu.tasks.control import MAX_ACTIONS, ControlTask, integers, name_actions, name_inputs
from sbbgpu.variation.random import generator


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
        max_steps, n_actions = getattr(task, "max_steps", None), getattr(task, "n_actions", None)
        self.max_steps = check_integer(f"{self.name}.max_steps", max_steps, 1, 2**24)
        if (values := getattr(task, "action_values", None)) is not None:
            values = check_numbers(f"{self.name}.action_values", values)
            if not (values.ndim and values.size and 2 <= len(values) <= MAX_ACTIONS):
                raise ValueError(f"{self.name}.action_values must have 2 to {MAX_ACTIONS:,} rows")
            n_actions = len(values)
            self.action_values = values.reshape(n_actions, -1).astype(np.float32)
        n_actions = check_integer(f"{self.name}.n_actions", n_actions, 2, MAX_ACTIONS)
        self.action_names = self._names("action_names", name_actions(n_actions, self.action_values))
        self.target = getattr(task, "target", None)
        self.is_structured = hasattr(task, "vary")

        self._state_size = self._n_inputs = None
        states = self.starts(generator(0), 3)
        self._state_size, self._n_inputs = states.shape[1], self.observe(states).shape[1]
        self.input_names = self._names("input_names", name_inputs(self._n_inputs))

    def starts(self, rng: np.ndarray, count: int) -> np.ndarray:
        """A copy, since the task may return a view of starts that it keeps."""
        starts = self._task.starts(_numpy_generator(rng), count)
        return self._numbers("the result of starts", starts, count, self._state_size).copy()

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
            self._numbers("the done flags from step", result[2], shape[0], ndim=1).astype(bool),
        )

    def _numbers(
        self, what: str, values: Any, n_rows: int, width: int | None = None, ndim: int = 2
    ) -> np.ndarray:
        array = check_numbers(f"{self.name}: {what}", values)
        found = array.shape[1] if array.ndim == 2 and array.shape[1] else "columns"
        expected = (n_rows, width or found)[:ndim]
        if array.shape != expected:
            wanted = str(expected).replace("'", "")
            raise ValueError(f"{self.name}: {what} must have shape {wanted}, not {array.shape}")
        return array

    def _names(self, what: str, default: list[str]) -> list[str]:
        names = getattr(self._task, what, None)
        return default if names is None else check_names(f"{self.name}.{what}", names, len(default))


def _numpy_generator(rng: np.ndarray) -> np.random.Generator:
    return np.random.default_rng(integers(rng, 2**53, 1))
