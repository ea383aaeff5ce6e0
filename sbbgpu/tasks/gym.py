"""`GymTask`: any Gymnasium environment. A start is a seed for `reset`."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sbbgpu.tasks.checks import check_integer, check_numbers
from sbbgpu.tasks.control import MAX_ACTIONS, ControlTask, integers, name_actions, name_inputs
from sbbgpu.variation.random import generator

_MAX_GRID = 729  # points of a space of several dimensions
_LEVELS = (9, 5, 3)  # of a real dimension: the first with which all combinations fit
_MAX_STEPS = 1000  # where the environment sets no limit


class GymTask(ControlTask):
    """`make` builds one environment. A state is an environment's number and its observation."""

    batch_size = 64
    n_validation = 100

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make, self._environments = make, [make()]
        first = self._environments[0]
        self.name = first.spec.id if first.spec else type(first.unwrapped).__name__
        self.max_steps = _step_limit(first)
        self.target = getattr(first.spec, "reward_threshold", None)
        actions = _list_actions(self.name, first.action_space)
        if actions.dtype.kind == "f" or not np.array_equal(actions, np.arange(len(actions))):
            self.native_actions = actions
            self.action_values = actions.reshape(len(actions), -1).astype(np.float32)
        self.action_names = name_actions(len(actions), self.action_values)
        seen = first.reset(seed=0)[0]
        self._is_nested = isinstance(seen, Mapping | tuple)
        self.input_names = name_inputs(len(flatten(seen)))

    def __getstate__(self) -> dict[str, Any]:
        """Another process makes its own environments."""
        return vars(self) | {"_environments": []}

    def parameters(self, preset: str) -> Mapping[str, Any]:
        if preset == "thesis":
            return {}
        stops = {"n_generations": 200, "patience": 50, "validation_interval": 5}
        return stops | {"n_teams": 32, "n_points": 6, "n_elites": 2, "max_team_size": 6}

    def starts(self, rng: np.ndarray, count: int) -> np.ndarray:
        return integers(rng, 2**31, count)[:, None]

    def reset(self, starts: np.ndarray) -> np.ndarray:
        self._environments += [self._make() for _ in starts[len(self._environments) :]]
        pairs = zip(self._environments, starts[:, 0].tolist(), strict=False)
        seen = [environment.reset(seed=seed)[0] for environment, seed in pairs]
        return self._states(np.arange(len(starts)), seen)

    def observe(self, states: np.ndarray) -> np.ndarray:
        return states[:, 1:]

    def step(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        numbers = states[:, 0].astype(np.intp)
        # Indexing makes a copy, which an environment may change.
        given = actions.tolist() if self.native_actions is None else self.native_actions[actions]
        pairs = zip(numbers.tolist(), given, strict=True)
        results = [self._environments[i].step(action) for i, action in pairs]
        seen, paid, terminated, truncated, _ = zip(*results, strict=True)
        rewards = self._rows("the rewards from step", paid, 1)[:, 0]
        return self._states(numbers, seen), rewards, np.logical_or(terminated, truncated)

    def _states(self, numbers: np.ndarray, seen: Sequence[Any]) -> np.ndarray:
        if self._is_nested:
            seen = [flatten(observation) for observation in seen]
        states = np.empty((len(numbers), 1 + len(self.input_names)))
        states[:, 0] = numbers
        states[:, 1:] = self._rows("the observations", seen, len(self.input_names))
        return states

    def _rows(self, what: str, values: Sequence[Any], width: int) -> np.ndarray:
        try:
            rows = np.array(values, np.float64).reshape(len(values), width)
        except (TypeError, ValueError):
            raise ValueError(f"{self.name}: {what} must be numbers, {width} at a time") from None
        return check_numbers(f"{self.name}: {what}", rows)


def flatten(observation: Any) -> np.ndarray:
    """The numbers in an observation. A dictionary's parts come in the order of their keys."""
    if isinstance(observation, Mapping):
        observation = tuple(observation[key] for key in sorted(observation))
    if isinstance(observation, tuple):
        return np.concatenate([flatten(part) for part in observation])
    return np.asarray(observation).ravel()


def _step_limit(environment: Any) -> int:
    """That of the outermost `TimeLimit`. An environment that was never registered has no `spec`."""
    name = "_max_episode_steps"
    return environment.get_wrapper_attr(name) if environment.has_wrapper_attr(name) else _MAX_STEPS


def _list_actions(name: str, space: Any) -> np.ndarray:
    """The actions as the environment takes them, along the first axis."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        count = check_integer(f"{name}: the number of actions", space.n, 1, MAX_ACTIONS)
        return np.arange(space.start, space.start + count, dtype=space.dtype)
    if isinstance(space, spaces.Box):
        n_levels = next((n for n in _LEVELS if n**space.low.size <= _MAX_GRID), _LEVELS[-1])
        low = np.where(space.bounded_below, space.low, np.minimum(space.high, 1) - 2).ravel()
        high = np.where(space.bounded_above.ravel(), space.high.ravel(), np.maximum(low, -1) + 2)
        axes = [np.unique(axis.astype(space.dtype)) for axis in np.linspace(low, high, n_levels).T]
    elif isinstance(space, spaces.MultiDiscrete):
        axes = [
            first + np.arange(n) for first, n in zip(space.start.flat, space.nvec.flat, strict=True)
        ]
    elif isinstance(space, spaces.MultiBinary):
        axes = [np.arange(2)] * int(np.prod(space.shape))
    else:
        raise ValueError(
            f"{name}: the actions must be Discrete, Box, MultiDiscrete or MultiBinary, not {space}"
        )
    rows = np.array(list(itertools.islice(itertools.product(*axes), _MAX_GRID + 1)))
    if len(rows) > _MAX_GRID:  # a fixed sample stands for them
        rng = generator(0)
        rows = np.column_stack([axis[integers(rng, len(axis), _MAX_GRID)] for axis in axes])
    return rows.astype(space.dtype).reshape(-1, *space.shape)
