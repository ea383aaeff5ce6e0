"""A run of the published loop for any task: its levels, its champion and its state."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sbbgpu.clock import clock
from sbbgpu.coevolution.arena import Task
from sbbgpu.coevolution.level import Level
from sbbgpu.coevolution.pruning import distinct_roots, prune
from sbbgpu.coevolution.saving import level_state, restore_level
from sbbgpu.coevolution.seeding import seed_teams
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.progress import Observer
from sbbgpu.settings import AUTO, UNLIMITED, Schedule, ThesisSettings

_SHORTLIST = 4  # hosts
_SHARE_BELOW = 3  # under a size limit, a team may be this much smaller than one of the next level
_N_TRIAL_INPUTS = 2048  # on which two teams must act alike for one to be redundant
_COUNTERS = ("depth", "left", "gained_at", "gained_score", "best_score", "score_below")


class Run:
    """Evolves one level after another, each with the hosts of the one below as its actions.

    The roots of `below`, a population from an earlier run, are the first level's actions.
    """

    def __init__(
        self,
        task: Task,
        schedule: Schedule,
        rng: np.ndarray,
        below: Hierarchy | None = None,
        initial_programs: Any = None,
    ) -> None:
        self.task, self.schedule, self.rng = task, schedule, rng
        self.depth = 0  # the levels that this run has finished
        self.best: Hierarchy | None = None  # of the hosts that were scored on the whole task
        self.best_score = self.score_below = -math.inf
        self.shortlists: list[Hierarchy | None] = []
        self._open(Level(task, self.settings, rng, below))
        self.seeds: Hierarchy | None = None
        if initial_programs is not None:
            n_actions, n_features = self.level.n_actions, self.level.inputs.shape[1]
            self.seeds = seed_teams(initial_programs, n_actions, n_features, self.settings)
            self._validate([below.with_level(self.seeds) if below else self.seeds])

    def __getstate__(self) -> dict[str, Any]:
        """A copy drops the task and its data, and needs `extend` to go on."""
        level = copy.copy(self.level)
        vars(level).pop("arena", None)
        return vars(self) | {"task": None, "level": level}

    @property
    def settings(self) -> ThesisSettings:
        return self.schedule[min(self.depth, len(self.schedule) - 1)]

    @property
    def is_finished(self) -> bool:
        settings = self.level.settings
        if self.level.generation and self.best_score >= settings.target_score:
            return True
        if self.left:
            return False
        if settings.levels == AUTO:
            return self.best_score <= self.score_below + settings.min_gain
        return not self._n_above

    def extend(self, task: Task, schedule: Schedule, holder: Hierarchy | None) -> None:
        """Give the top level `n_generations` more on `task`. `holder` stays in the running."""
        self.task, self.schedule = task, schedule
        self.level.retune(self.settings)
        self._open(self.level)
        self.best, self.best_score = self._best_of([holder])
        self.score_below = self.best_score

    def evolve(self, deadline: float, observe: Observer) -> None:
        """Run until the end, the deadline, or the observer's word."""
        level_deadline = self._share_of(deadline)
        while not self.is_finished:
            if not self.left:
                self._add_level()
                level_deadline = self._share_of(deadline)
            self.level.step(None if self.depth else self.seeds)
            record = self._end_generation(is_late=clock() > level_deadline)
            if observe(record) or clock() > deadline:
                return

    def champion(self) -> Hierarchy:
        """The best on the whole task, within the size limit, of the living and shortlisted hosts.

        Sharing rewards specialists, so a population can lose its best all-rounder before the end.
        A level that was cut short may still be worse than the one below, which then competes.
        """
        entrants = [self.level.freeze(), *self.shortlists]
        if self.left:
            entrants.append(self.level.below)
        champion, score = self._best_of(entrants)
        if self.best_score > score or (self.best_score == score and self.settings.prune):
            champion, score = self.best, self.best_score
        if champion is None:
            raise ValueError("no team fits max_instructions: raise it, or use fewer levels")
        return prune(self.task, champion, score) if self.settings.prune else champion

    def population(self) -> Hierarchy:
        """The surviving hosts, as the actions for a further level or another task."""
        level = self.level
        population = level.freeze()
        if not self.settings.prune:
            return population
        inputs = self.task.sample_inputs(self.rng.copy(), _N_TRIAL_INPUTS)
        return distinct_roots(population, inputs, level.outcomes[np.sort(level.parents)])

    def state(self) -> dict[str, np.ndarray]:
        """Plain arrays from which `restore` goes on exactly. Take it between generations."""
        state = {f"level.{name}": array for name, array in level_state(self.level).items()}
        forms = {"below": self.level.below, "best": self.best}
        forms |= {f"shortlist{i}": form for i, form in enumerate(self.shortlists)}
        for prefix, form in forms.items():
            state |= form.to_arrays(prefix) if form else {}
        counters = np.array([getattr(self, name) for name in _COUNTERS], np.float64)
        return state | {"counters": counters, "rng": self.rng}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Take up the `state` of a run of the same task and schedule."""
        for name, value in zip(_COUNTERS, state["counters"].tolist(), strict=True):
            setattr(self, name, type(getattr(self, name))(value))
        self.best = Hierarchy.from_arrays(state, "best")
        shortlists = (Hierarchy.from_arrays(state, f"shortlist{i}") for i in itertools.count())
        self.shortlists = list(itertools.takewhile(bool, shortlists))
        below = Hierarchy.from_arrays(state, "below")
        self.level = Level(self.task, self.settings, self.rng, below)
        for form in filter(None, [below, self.best, *self.shortlists]):
            n_features, n_actions = form.programs.n_features, form.actions.max() + 1
            if n_features > self.level.inputs.shape[1] or n_actions > self.task.n_actions:
                raise ValueError("its teams do not match the task")
        if min(self.depth, self.left) < 0:
            raise ValueError("its counters are negative")
        arrays = {name.removeprefix("level."): array for name, array in state.items()}
        restore_level(self.level, self.task, self._max_size, arrays)
        self.rng[:] = state["rng"]

    @property
    def _n_above(self) -> int:
        """The levels that are certain to follow."""
        return max(0, self.settings.levels - self.depth - 1)

    @property
    def _max_size(self) -> int:
        return int(self.settings.max_instructions // _SHARE_BELOW ** min(self._n_above, 20))

    def _share_of(self, deadline: float) -> float:
        now = clock()
        return now + (deadline - now) / (self._n_above + 1)

    def _open(self, level: Level) -> None:
        self.level, self.left = level, self.settings.n_generations
        self.gained_at, self.gained_score = level.generation, -math.inf  # its last real progress
        self.shortlists = []
        level.start(self.task, self._max_size)

    def _add_level(self) -> None:
        below = self.population()
        self.depth, self.score_below = self.depth + 1, self.best_score
        self._open(Level(self.task, self.settings, self.rng, below))

    def _end_generation(self, is_late: bool) -> dict[str, Any]:
        """Shortlist and validate where that is due, and return the generation's record."""
        settings, level = self.level.settings, self.level
        record = level.record(self.depth + 1)
        self.left -= 1
        interval = max(1, settings.n_generations // (2 * settings.n_shortlists or 1))
        turn, rest = divmod(self.left, interval)
        if not rest and 0 < turn <= settings.n_shortlists and not self._n_above:
            self.shortlists.append(level.leaders(_SHORTLIST))
        if is_late and self._n_above:
            self.left = 0
        if settings.validation_interval:
            if level.generation % settings.validation_interval == 0:
                self._validate([level.leaders(_SHORTLIST)])
                if level.generation - self.gained_at >= settings.patience:
                    self.left = 0
            if not self.left:
                self._validate([level.freeze(), *self.shortlists])
                self.shortlists = []
            if self.best:
                record["validation_score"] = self.best_score
        return record

    def _validate(self, entrants: Iterable[Hierarchy | None]) -> None:
        best, score = self._best_of(entrants)
        if score > self.gained_score + self.settings.min_gain:
            self.gained_at, self.gained_score = self.level.generation, score
        if score > self.best_score:
            self.best, self.best_score = best, score

    def _best_of(self, entrants: Iterable[Hierarchy | None]) -> tuple[Hierarchy | None, float]:
        """The first of the highest-scoring roots that fit the size limit, and its score."""
        best, best_score, limit = None, -math.inf, self.settings.max_instructions
        for hierarchy in filter(None, entrants):
            scores = self.task.score(hierarchy)
            if limit < UNLIMITED:
                scores = np.where(hierarchy.sizes() <= limit, scores, -math.inf)
            if scores.max() > best_score:
                best = hierarchy.subtree(hierarchy.roots[scores.argmax()])
                best_score = float(scores.max())
        return best, best_score
