"""`GymTask`: any Gymnasium environment. A start is a seed for `reset`."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sbbgpu.evolution.random import generator
from sbbgpu.tasks.control import ControlTask, integers
from sbbgpu.tasks.custom import check_finite, name_actions

_MAX_ACTIONS = 729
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
        self.max_steps = getattr(first.spec, "max_episode_steps", None) or _MAX_STEPS
        self.target = getattr(first.spec, "reward_threshold", None)
        self._actions, self.action_values = _list_actions(first.action_space)
        self.action_names = name_actions(len(self._actions), self.action_values)
        self.input_names = [f"x{i}" for i in range(len(flatten(first.reset(seed=0)[0])))]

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
        pairs = zip(numbers.tolist(), actions.tolist(), strict=True)
        results = [self._environments[i].step(self._actions[action]) for i, action in pairs]
        seen, paid, terminated, truncated, _ = zip(*results, strict=True)
        rewards = np.array(paid, np.float64).reshape(len(states))
        check_finite(f"{self.name}: the rewards from step", rewards)
        return self._states(numbers, seen), rewards, np.logical_or(terminated, truncated)

    def _states(self, numbers: np.ndarray, seen: Any) -> np.ndarray:
        states = np.empty((len(numbers), 1 + len(self.input_names)))
        states[:, 0] = numbers
        for state, row in zip(states, map(flatten, seen), strict=True):
            if len(row) != len(self.input_names):
                raise ValueError(
                    f"{self.name}: an observation must hold {len(self.input_names)} numbers, as "
                    f"the first did, not {len(row)}"
                )
            state[1:] = row
        check_finite(f"{self.name}: the observations", states)
        return states


def flatten(observation: Any) -> np.ndarray:
    """The numbers in an observation. A dictionary's parts come in the order of their keys."""
    if isinstance(observation, Mapping):
        observation = tuple(observation[key] for key in sorted(observation))
    if isinstance(observation, tuple):
        return np.concatenate([flatten(part) for part in observation])
    return np.asarray(observation).ravel()


def _list_actions(space: Any) -> tuple[list[Any], np.ndarray | None]:
    """The actions as the environment takes them, and as rows unless they are just 0, 1, ..."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        actions = list(range(space.start, space.start + space.n))
        return actions, np.array(actions, np.float32)[:, None] if space.start else None
    if isinstance(space, spaces.Box):
        n_levels = next((n for n in _LEVELS if n**space.low.size <= _MAX_ACTIONS), _LEVELS[-1])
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
            f"the actions must be Discrete, Box, MultiDiscrete or MultiBinary, not {space}"
        )
    rows = list(itertools.islice(itertools.product(*axes), _MAX_ACTIONS + 1))
    if len(rows) > _MAX_ACTIONS:  # a fixed sample stands for them
        rng = generator(0)
        rows = list(
            zip(*(axis[integers(rng, len(axis), _MAX_ACTIONS)] for axis in axes), strict=True)
        )
    values = np.array(rows, np.float32)
    return list(values.astype(space.dtype).reshape(-1, *space.shape)), values
