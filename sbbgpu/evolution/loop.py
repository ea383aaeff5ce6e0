"""The training loop of algorithm 3.1, and the stacking of levels, for any task."""

from __future__ import annotations

import copy
import itertools
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from sbbgpu.evolution.breeding import breed
from sbbgpu.evolution.population import Hosts, Symbionts
from sbbgpu.evolution.profiles import Profiles
from sbbgpu.evolution.selection import fitness, rank, remove_and_prune
from sbbgpu.evolution.settings import UNLIMITED, ThesisSettings
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.teams import Teams


class Arena(Protocol):
    """One level's point population, and the way hosts play on it."""

    n_points: int

    def renew(self, rng: np.ndarray, points: np.ndarray) -> None:
        """Put new points in the given slots."""

    def play(self, hosts: Hosts, symbionts: Symbionts, fresh: np.ndarray) -> np.ndarray:
        """Return float32 (hosts, points) outcomes in [0, 1], and mark winners in `has_won`.

        `fresh` lists the symbionts that are new since the last call.
        """


class Task(Protocol):
    """What the loop needs to know of a problem."""

    n_actions: int

    def sample_inputs(self, rng: np.ndarray, count: int) -> np.ndarray:
        """Up to `count` typical inputs, as (points, features), for the bid profiles."""

    def arena(self, n_points: int, below: Hierarchy | None) -> Arena:
        """An empty point population. Above the first level, action `i` is root `i` of `below`."""

    def score(self, candidates: Hierarchy) -> np.ndarray:
        """How good each root is on the whole task, for choosing the champion."""


# Called with a record of each generation. Returning True ends the run.
Observer = Callable[[dict[str, Any]], bool]

_SHORTLIST = 4  # hosts
_SHARE_BELOW = 3  # under a size limit, a team may be this much smaller than one of the next level


def evolve(task: Task, level: Level, deadline: float, observe: Observer) -> Level:
    """Evolve `level` and those above it, and return the last one that was begun."""
    while True:
        now, settings = time.monotonic(), level.settings
        n_above = max(0, settings.levels - level.depth - 1)
        level.start(task, settings.max_instructions // _SHARE_BELOW ** min(n_above, 20))
        interval = max(1, settings.n_generations // (2 * settings.n_shortlists or 1))
        for left in reversed(range(settings.n_generations)):
            means = level.step().sum(axis=1) / len(level.points)
            if (
                not n_above
                and left % interval == 0
                and 0 < left // interval <= settings.n_shortlists
            ):
                leaders = rank(level.parents, means)[-_SHORTLIST:]
                level.shortlists.append(level.freeze(leaders))
            best = float(means.max())
            if observe({"level": level.depth + 1, "generation": level.generation, "score": best}):
                return level
            if time.monotonic() > now + (deadline - now) / (n_above + 1):
                break
        if not n_above or time.monotonic() > deadline:
            return level
        level = Level(task, settings, level.rng, level.freeze())


def choose_champion(task: Task, level: Level, holder: Hierarchy | None) -> Hierarchy:
    """The best on the whole task, within the size limit, of the final and shortlisted hosts.

    Sharing rewards specialists, so a population can lose its best all-rounder before the end.
    `holder` is an earlier champion that also competes.
    """
    entries: list[tuple[float, Hierarchy, int]] = []
    for hierarchy in filter(None, [level.freeze(), *level.shortlists, holder]):
        entries += zip(task.score(hierarchy), itertools.repeat(hierarchy), hierarchy.roots)
    for _, hierarchy, root in sorted(entries, key=lambda entry: -entry[0]):
        champion = hierarchy.subtree(root)
        if champion.n_instructions <= level.settings.max_instructions:
            return champion
    raise ValueError("no team fits max_instructions: raise it, or use fewer levels")


class Level:
    """The three populations of one level."""

    def __init__(
        self, task: Task, settings: ThesisSettings, rng: np.ndarray, below: Hierarchy | None = None
    ) -> None:
        self.settings, self.rng, self.below = settings, rng, below
        self.generation, self.depth = 0, below.n_levels if below else 0
        self.action_sizes = np.zeros(task.n_actions, np.int64)
        if below:
            self.action_sizes = np.array([below.subtree(r).n_instructions for r in below.roots])
        self.symbionts, self.hosts = Symbionts.empty(settings), Hosts.empty(settings)
        inputs = task.sample_inputs(rng, settings.n_profile_points)
        self.profiles = Profiles.on(inputs, len(self.symbionts.code))
        self.parents, self.children = np.split(np.arange(settings.n_teams), [-settings.team_gap])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "arena"}

    def retune(self, settings: ThesisSettings) -> None:
        """Carry on under new settings, which must keep the populations' shapes."""
        for name in ("n_teams", "team_gap", "max_team_size", "max_program_length", "n_registers"):
            if getattr(settings, name) != getattr(self.settings, name):
                raise ValueError(f"warm_start cannot change {name}")
        self.settings = settings

    def start(self, task: Task, max_size: int) -> None:
        """Begin with new points. The hosts and symbionts carry on."""
        self.arena, self.max_size = task.arena(self.settings.n_points, self.below), max_size
        self.shortlists: list[Hierarchy] = []
        self.vacant_points = self.points = np.arange(self.arena.n_points)
        # A task with fewer points than asked for keeps the same share of turnover.
        self.point_gap = max(
            1, self.settings.point_gap * len(self.points) // self.settings.n_points
        )

    def step(self) -> np.ndarray:
        """Run one generation, and return its outcomes."""
        settings, rng, hosts, symbionts = self.settings, self.rng, self.hosts, self.symbionts
        self.arena.renew(rng, self.vacant_points)
        living, free = symbionts.references.nonzero()[0], (symbionts.references == 0).nonzero()[0]
        n_new = breed(
            rng, hosts, symbionts, self.profiles, settings, len(self.action_sizes),
            self.parents, self.children, living, free,
        )  # fmt: skip
        outcomes = self.arena.play(hosts, symbionts, free[:n_new])

        host_fitness, point_fitness = fitness(outcomes, settings.sharing_exponent)
        if settings.max_instructions < UNLIMITED:
            excess = self._host_sizes() - self.max_size
            host_fitness = np.where(excess > 0, -excess, host_fitness)
        # Of equally fit points the newer goes, and of equally fit hosts the older.
        points = rank(self.points, point_fitness)
        self.vacant_points = points[: self.point_gap]
        self.points = points
        ranked = rank(np.concatenate([self.parents, self.children]), host_fitness)
        self.children, self.parents = ranked[: settings.team_gap], ranked[settings.team_gap :]
        remove_and_prune(rng, hosts, symbionts, self.children, settings.max_team_size)
        self.generation += 1
        return outcomes

    def freeze(self, chosen: np.ndarray | None = None) -> Hierarchy:
        """The surviving or `chosen` hosts, pruned, on top of the levels below. Nothing changes."""
        hosts = copy.deepcopy(self.hosts)
        symbionts = self.symbionts._replace(references=self.symbionts.references.copy())
        dropped = (
            self.children if chosen is None else np.delete(np.arange(len(hosts.sizes)), chosen)
        )
        remove_and_prune(self.rng.copy(), hosts, symbionts, dropped, 0)
        living, members = np.unique(hosts.members[hosts.seated], return_inverse=True)
        teams = Teams(members, hosts.sizes[hosts.sizes > 0])
        programs = Programs(symbionts.effective[living]).without_introns()
        top = Hierarchy(programs, teams, symbionts.actions[living], np.arange(len(teams)))
        return self.below.with_level(top) if self.below else top

    def _host_sizes(self) -> np.ndarray:
        symbionts = self.symbionts
        sizes = symbionts.effective_lengths + 1 + self.action_sizes[symbionts.actions]
        return (sizes[self.hosts.members] * self.hosts.seated).sum(axis=1)
