"""`ControlTask`: a sequential task, stepped many episodes at a time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sbbgpu.variation.random import uniforms

MAX_ACTIONS = 2**16


class Hints(NamedTuple):
    """What the default preset may know of a task's geometry. Trained policies do not need it.

    Evolved programs read terms: inputs (`x3`), or registers that the `prelude` fills from the
    inputs (`r0`). Each of the task's symmetries is a view, and every bidder bids once per view.
    The first view is the task as it is.
    """

    views: Sequence[Sequence[str]]  # per view, what stands for each term
    actions: Sequence[Sequence[int]] | np.ndarray  # per view, what stands for each action
    prelude: str = ""
    labels: np.ndarray | None = None  # per view, what stands for the input values 0, 1, ...
    parameters: Mapping[str, Any] = {}  # of the loop, where they should differ under these hints
    stand_in: "ControlTask | None" = None  # the task with a more telling reward, to train on

    @classmethod
    def plain(cls, task: "ControlTask") -> "Hints":
        """Hints that change nothing."""
        return cls([name_inputs(len(task.input_names))], [range(len(task.action_names))])


class ControlTask:
    """Starts, states and observations are arrays with a row per episode.

    A start holds all that is random in its episode, so playing it again gives the same result.
    """

    name: str
    action_names: Sequence[str]
    action_values: np.ndarray | None = None  # float32 (actions, dimensions), if they are real
    native_actions: np.ndarray | None = None  # the same, in an environment's own type and shape
    input_names: Sequence[str]  # of an observation's columns
    max_steps: int
    target: float | None = None  # a mean reward at which there is no more to learn
    is_pass_fail = False  # whether all ways of solving an episode are equally good
    is_structured = False  # whether `vary` and `distances` work
    batch_size = 1 << 16  # the most episodes between `reset` and their end
    n_validation = 1000  # starts on which the champion is chosen

    def parameters(self, preset: str) -> Mapping[str, Any]:
        """Where this task departs from a preset's parameters."""
        return {}

    def scaling(self) -> tuple[Sequence[float], Sequence[float]] | None:
        """The inputs' centres and spreads (powers of two), or None to have them measured."""
        return None

    def hints(self) -> Hints | None:
        return None

    def starts(self, rng: np.ndarray, count: int) -> np.ndarray:
        raise NotImplementedError

    def test_starts(self, rng: np.ndarray, count: int) -> np.ndarray:
        """Starts for validating and testing."""
        return self.starts(rng, count)

    def vary(self, rng: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """A start near each of `starts`."""
        raise NotImplementedError

    def distances(self, starts: np.ndarray) -> np.ndarray:
        """How far each start is from each other."""
        raise NotImplementedError

    def reset(self, starts: np.ndarray) -> np.ndarray:
        """The first states."""
        return starts

    def observe(self, states: np.ndarray) -> np.ndarray:
        """What a policy sees."""
        return states

    def step(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next states, the rewards, and which episodes have ended."""
        raise NotImplementedError


def name_inputs(count: int) -> list[str]:
    return [f"x{i}" for i in range(count)]


def name_actions(count: int, values: np.ndarray | None = None) -> list[str]:
    if values is None:
        return [f"action {i}" for i in range(count)]
    return ["[" + ", ".join(f"{x:g}" for x in row) + "]" for row in values]


def integers(rng: np.ndarray, limit: int, count: int) -> np.ndarray:
    """Numbers from 0 to `limit - 1`."""
    return (uniforms(rng, count) * limit).astype(np.int64)


def normals(rng: np.ndarray, count: int) -> np.ndarray:
    """Close to standard normal, and free of any platform's logarithm."""
    return integers(rng, 2**32, 12 * count).reshape(count, 12).sum(axis=1) / 2**32 - 6
