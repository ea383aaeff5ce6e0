"""Random play before a run, which shows the sizes of a task's observations and rewards."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sbbgpu.policies.stepping import Moment, walk
from sbbgpu.tasks.control import ControlTask, integers

_N_EPISODES = 32
_SAMPLE_VALUES = 1 << 20
_P_NEW_ACTION = 0.5  # a random walk that holds its actions for a while goes farther


class Exploration(NamedTuple):
    observations: np.ndarray  # from the walks, and of further starts
    rewards: np.ndarray  # each walk's total


def explore(task: ControlTask, rng: np.ndarray) -> Exploration:
    held, rewards = integers(rng, len(task.action_names), _N_EPISODES), np.zeros(_N_EPISODES)

    def choose(episodes: np.ndarray, _: np.ndarray) -> np.ndarray:
        changing = episodes[integers(rng, 100, len(episodes)) < 100 * _P_NEW_ACTION]
        held[changing] = integers(rng, len(task.action_names), len(changing))
        return held[episodes]

    def moments() -> Iterator[Moment]:
        for moment in walk(task, task.starts(rng, _N_EPISODES), choose):
            rewards[moment.episodes] += moment.rewards
            yield moment

    visited = sample_observations(moments())
    firsts = task.observe(task.reset(task.starts(rng, min(task.batch_size, len(visited) // 2))))
    return Exploration(np.concatenate([visited, firsts], dtype=np.float32), rewards)


def sample_observations(moments: Iterable[Moment]) -> np.ndarray:
    """The observations of evenly spaced steps, as many as fit in a few megabytes."""
    kept, stride = [], 1
    for index, moment in enumerate(moments):
        if index % stride == 0:
            kept.append(moment.observations)
            if len(kept) > 2 and len(kept) * kept[0].size > _SAMPLE_VALUES:
                kept, stride = kept[::2], 2 * stride
    return np.concatenate(kept)
