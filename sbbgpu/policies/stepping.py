"""Playing episodes step by step from Python, in this process or on several."""

import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sbbgpu.episodes.deciding import decide
from sbbgpu.episodes.forest import Forest
from sbbgpu.tasks.control import ControlTask

Chooser = Callable[[np.ndarray, np.ndarray], np.ndarray]  # episodes and observations -> actions
Totals = tuple[np.ndarray, np.ndarray]  # each episode's reward and number of steps


class Moment(NamedTuple):
    """One step of the episodes that are still running."""

    episodes: np.ndarray
    observations: np.ndarray  # before the step
    rewards: np.ndarray


def walk(task: ControlTask, starts: np.ndarray, choose: Chooser) -> Iterator[Moment]:
    """Play an episode from each start."""
    for first in range(0, len(starts), task.batch_size):
        states = task.reset(starts[first : first + task.batch_size].copy())
        episodes = first + np.arange(len(states))
        for _ in range(task.max_steps):
            observations = np.array(task.observe(states), np.float32, order="C")
            states, rewards, ended = task.step(states, choose(episodes, observations))
            yield Moment(episodes, observations, rewards)
            if np.count_nonzero(ended):
                running = np.flatnonzero(~ended)
                if not len(running):
                    break
                states, episodes = states.take(running, axis=0), episodes[running]


class Stepper(NamedTuple):
    """In each call, team `roots[i]` plays from `starts[i]`."""

    task: ControlTask
    centers: np.ndarray
    scales: np.ndarray

    def moments(self, forest: Forest, roots: np.ndarray, starts: np.ndarray) -> Iterator[Moment]:
        def choose(episodes: np.ndarray, observations: np.ndarray) -> np.ndarray:
            return decide(forest, roots[episodes], observations, self.centers, self.scales)

        return walk(self.task, starts, choose)

    def play(self, forest: Forest, roots: np.ndarray, starts: np.ndarray) -> Totals:
        rewards, steps = np.zeros(len(roots)), np.zeros(len(roots), np.int64)
        for moment in self.moments(forest, roots, starts):
            rewards[moment.episodes] += moment.rewards
            steps[moment.episodes] += 1
        return rewards, steps


class StepperPool:
    """Processes that each hold a copy of a `Stepper`. They end when this object does."""

    def __init__(self, stepper: Stepper, n_processes: int) -> None:
        from joblib.externals.loky import ProcessPoolExecutor  # it needs no `__main__` guard

        self._pool = ProcessPoolExecutor(n_processes, initializer=_adopt, initargs=(stepper,))
        self._n_processes = n_processes
        is_main = threading.current_thread() is threading.main_thread()
        handler = signal.getsignal(signal.SIGINT) if is_main else None
        if handler is not None:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # inherited, until `_adopt`
        try:
            self._pool.submit(int)  # starts them all
        finally:
            if handler is not None:
                signal.signal(signal.SIGINT, handler)

    def play(self, forest: Forest, roots: np.ndarray, starts: np.ndarray) -> Totals:
        """As `Stepper.play`. Episodes are dealt in turn, since a team's take similar times."""
        n = self._n_processes
        futures = [
            self._pool.submit(_play_share, forest, roots[i::n], starts[i::n])
            for i in range(min(n, len(roots)))
        ]
        rewards, steps = np.zeros(len(roots)), np.zeros(len(roots), np.int64)
        for i, future in enumerate(futures):
            rewards[i::n], steps[i::n], has_won = future.result()
            forest.has_won[has_won != 0] = 1
        return rewards, steps


def start_pool(stepper: Stepper, n_processes: int) -> StepperPool | None:
    """None, with a warning, if the task cannot be pickled or this process may have no children."""
    try:
        return StepperPool(stepper, n_processes)
    except Exception as error:  # pickling a user's object may raise anything
        message = f"{stepper.task.name} plays in one process, since no other can start: {error}"
        warnings.warn(message, stacklevel=4)
        return None


_adopted: Stepper  # in a process of a pool


def _adopt(stepper: Stepper) -> None:
    global _adopted
    _adopted = stepper
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle


def _play_share(forest: Forest, roots: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, ...]:
    return *_adopted.play(forest, roots, starts), forest.has_won
