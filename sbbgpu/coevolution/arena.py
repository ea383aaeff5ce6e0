"""What the loop needs to know of a problem."""

from typing import Protocol

import numpy as np

from sbbgpu.coevolution.population import Hosts, Symbionts
from sbbgpu.programs.hierarchy import Hierarchy


class Arena:
    """One level's point population, and the way hosts play on it."""

    points: np.ndarray  # an entry per point, and all that a checkpoint keeps of the arena
    is_structured = False  # whether points have distances and can be mutated
    is_binary = False  # whether every outcome is 0 or 1

    def renew(self, rng: np.ndarray, slots: np.ndarray, parents: np.ndarray) -> None:
        """Fill each slot with a mutant of its parent slot, or where that is -1 a random point."""
        raise NotImplementedError

    def play(
        self, hosts: Hosts, symbionts: Symbionts, fresh: np.ndarray, children: np.ndarray
    ) -> np.ndarray:
        """Return finite float32 (hosts, points) outcomes, and mark winners in `has_won`.

        `fresh` and `children` list the symbionts and the hosts that are new since the last call.
        On an arena's first call, everything is new. The next call may overwrite the outcomes.
        """
        raise NotImplementedError

    def distances(self) -> np.ndarray:
        """The distance between each two points of a structured arena."""
        raise NotImplementedError

    def merits(self, outcomes: np.ndarray) -> np.ndarray:
        """How good each host was in the last `play`, whatever the others did."""
        return outcomes.sum(axis=1) / outcomes.shape[1]


class Task(Protocol):
    n_actions: int

    def sample_inputs(self, rng: np.ndarray, count: int) -> np.ndarray:
        """Up to `count` typical inputs, as (points, features), on which to compare behaviour."""

    def arena(self, n_points: int, below: Hierarchy | None, points: np.ndarray | None) -> Arena:
        """A point population: empty, or with the `points` of a checkpoint.

        Above the first level, action `i` is root `i` of `below`.
        """

    def score(self, candidates: Hierarchy) -> np.ndarray:
        """How good each root is on the whole task, for choosing the champion. It never varies."""
