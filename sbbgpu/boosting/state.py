"""`State`: all that a fit needs to go on. It is the checkpoint, and outlives a lost device."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sbbgpu.boosting.pool import Pool
from sbbgpu.boosting.tree_log import TreeLog
from sbbgpu.programs.stack import Members, Stack, Voter
from sbbgpu.programs.trees import Trees


@dataclass
class Progress:
    """How far a stage has come. All values are plain numbers, or lists of them."""

    rounds: int = 0
    work: float = 0.0
    best_loss: float = 0.0
    n_stalled: int = 0  # rounds
    rate: float = 0.0  # the smooth stage's damping, or the sum of the deep stage's so far
    n_leaves: float = 0.0  # of a deep level
    prices: list[float] = field(default_factory=list)  # per run
    spreads: list[float] = field(default_factory=list)
    shift: list[float] = field(default_factory=list)  # of the offsets, under a user's fitness
    set_work: float = 0.0  # what the working set has had
    is_over: bool = False

    def has_stalled(self, loss: float, patience: int) -> bool:
        """Count a round's held-out loss. The longer a stage has improved, the longer it waits."""
        if loss < self.best_loss * 0.9995 - 1e-5 * self.spreads[0]:
            self.best_loss, self.n_stalled = loss, 0
        else:
            self.n_stalled += 1
        return self.n_stalled > patience + (self.rounds - self.n_stalled) // 5


class RunState(NamedTuple):
    """One run's stack, and in the deep stage its pool."""

    voters: tuple[Voter, ...]
    offsets: tuple[float, ...]
    trees: Trees | TreeLog | None = None  # of which the first `n_trees` count
    n_trees: int = 0
    pool: Pool | None = None

    @classmethod
    def of(cls, stack: Stack) -> RunState:
        return cls(tuple(stack), tuple(stack.offsets.tolist()), stack.trees, len(stack.trees))

    def first_trees(self, share: float = 1.0) -> Trees:
        return self.trees[: int(self.n_trees * share)] if self.trees else Trees()

    @property
    def stack(self) -> Stack:
        return Stack.of(self.voters, self.offsets, self.first_trees())


class Candidate(NamedTuple):
    """A state that the delivered run went through."""

    stage: str
    size: int
    n_levels: int
    loss: float
    score: float
    run: RunState

    @property
    def record(self) -> dict[str, Any]:
        """Its entry in the history."""
        sizes = {"level": self.n_levels, "n_instructions": self.size}
        return {"stage": self.stage, **sizes, "loss": self.loss, "score": self.score}


@dataclass
class State:
    rng: int
    stage: int = 0  # in the plan; past its end when the fit is over
    set_index: int = 0
    progress: Progress = field(default_factory=Progress)
    runs: list[RunState] = field(default_factory=list)  # none until the stage has begun
    candidates: list[Candidate] = field(default_factory=list)  # one per record of the history
    # The teams that a checkpoint of an older version holds, each with its output.
    inherited: list[tuple[int, Members]] = field(default_factory=list)

    def copy(self, **changes: Any) -> State:
        """One that later rounds leave as it is."""
        progress, candidates = copy.deepcopy(self.progress), self.candidates.copy()
        return replace(self, progress=progress, candidates=candidates, **changes)
