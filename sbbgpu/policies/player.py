"""`Player`: plays policy trees on a task, with the best engine that the task allows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sbbgpu.backends.devices import choose_backend
from sbbgpu.backends.threads import count_threads
from sbbgpu.episodes.cpu import CpuEngine
from sbbgpu.episodes.cuda import CudaEngine
from sbbgpu.episodes.deciding import decide
from sbbgpu.episodes.forest import Forest
from sbbgpu.policies.scaling import centers_and_scales
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.tables.features import Features
from sbbgpu.tasks.control import ControlTask
from sbbgpu.tasks.traced import TracedTask

Chooser = Callable[[np.ndarray, np.ndarray], np.ndarray]  # episodes and observations -> actions


class Results(NamedTuple):
    """An entry per episode. Only a built-in task says which it counts as solved."""

    rewards: np.ndarray
    solved: np.ndarray | None
    steps: np.ndarray


class Moment(NamedTuple):
    """One step of the episodes that are still running."""

    episodes: np.ndarray
    observations: np.ndarray  # before the step
    rewards: np.ndarray


def walk(task: ControlTask, starts: np.ndarray, choose: Chooser) -> Iterator[Moment]:
    """Play an episode from each start, stepping the task from Python."""
    for first in range(0, len(starts), task.batch_size):
        states = task.reset(starts[first : first + task.batch_size].copy())
        episodes = first + np.arange(len(states))
        for _ in range(task.max_steps):
            observations = np.array(task.observe(states), np.float32, order="C")
            states, rewards, ended = task.step(states, choose(episodes, observations))
            yield Moment(episodes, observations, rewards)
            if ended.all():
                break
            if ended.any():
                states, episodes = states[~ended], episodes[~ended]


class Player:
    """`n_episodes` is the size of a typical call, which decides what `device="auto"` means."""

    def __init__(
        self,
        task: ControlTask,
        features: Features,
        device: str = "auto",
        n_jobs: int | None = None,
        n_episodes: int = 0,
    ) -> None:
        self.task, self.features = task, features
        self._scaling = centers_and_scales(features)
        self._engine: CpuEngine | CudaEngine | None = None
        n_threads, self.device = count_threads(n_jobs), "cpu"
        if isinstance(task, TracedTask):
            backend = choose_backend(device, n_jobs, np.empty((n_episodes, 0)))
            rules, self.device = task.rules(*self._scaling), backend.name
            is_cpu = backend.name == "cpu"
            self._engine = CpuEngine(rules, n_threads) if is_cpu else CudaEngine(rules, backend)
        elif device not in ("auto", "cpu"):
            raise ValueError(
                f"{task.name} steps in Python, so device must be 'auto' or 'cpu', not {device!r}"
            )

    @property
    def is_compiled(self) -> bool:
        return self._engine is not None

    def results(self, trees: Hierarchy, starts: np.ndarray) -> Results:
        """The episodes of each root of `trees` from each start, as (roots, starts) arrays."""
        return self.play(Forest.of_hierarchy(trees, len(self.features)), trees.roots, starts)

    def play(self, forest: Forest, roots: np.ndarray, starts: np.ndarray) -> Results:
        if self._engine:
            rewards, solved, steps = self._engine.play(forest, roots, self.task.reset(starts))
            return Results(rewards, solved != 0, steps.astype(np.int64))
        shape = (len(roots), len(starts))
        rewards, steps = np.zeros(shape), np.zeros(shape, np.int64)
        for moment in self.moments(forest, roots, starts):
            rewards.ravel()[moment.episodes] += moment.rewards
            steps.ravel()[moment.episodes] += 1
        if not (abs(rewards) < 1e37).all():
            raise ValueError(f"{self.task.name}: an episode's rewards add up to more than 1e37")
        return Results(rewards, None, steps)

    def moments(self, forest: Forest, roots: np.ndarray, starts: np.ndarray) -> Iterator[Moment]:
        """The same episodes, step by step. They are numbered by root, and then by start."""
        players = np.repeat(roots.astype(np.int64), len(starts))

        def choose(episodes: np.ndarray, observations: np.ndarray) -> np.ndarray:
            return decide(forest, players[episodes], observations, *self._scaling)

        return walk(self.task, np.tile(starts, (len(roots), 1)), choose)
