"""The training loop of algorithm 3.1, and the stacking of levels, for any task."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from sbbgpu.evolution.breeding import breed
from sbbgpu.evolution.population import Hosts, Symbionts
from sbbgpu.evolution.profiles import Profiles
from sbbgpu.evolution.selection import fitness, rank, remove_and_prune
from sbbgpu.evolution.settings import Settings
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


# Called after each generation with the level, the generation and the outcomes. True stops the run.
Observer = Callable[[int, int, np.ndarray], bool]


def evolve(task: Task, settings: Settings, rng: np.ndarray, observe: Observer) -> Hierarchy:
    """Evolve all levels, and return the champion of the top one."""
    hierarchy = None
    for level in range(settings.levels):
        run = Level(task, settings, rng, hierarchy)
        stopped = False
        while run.generation < settings.n_generations and not stopped:
            outcomes = run.step()
            stopped = observe(level, run.generation, outcomes)
        hierarchy = run.freeze() if hierarchy is None else hierarchy.with_level(run.freeze())
        if stopped:
            break
    assert hierarchy is not None
    return hierarchy.subtree(int(hierarchy.roots[np.argmax(task.score(hierarchy))]))


class Level:
    """The three populations of one level."""

    def __init__(
        self, task: Task, settings: Settings, rng: np.ndarray, below: Hierarchy | None
    ) -> None:
        self.settings, self.rng = settings, rng
        self.generation = 0
        self.n_actions = task.n_actions if below is None else len(below.roots)
        self.symbionts, self.hosts = Symbionts.empty(settings), Hosts.empty(settings)
        inputs = task.sample_inputs(rng, settings.n_profile_points)
        self.profiles = Profiles.on(inputs, len(self.symbionts.code), settings.n_registers)
        self.arena = task.arena(settings.n_points, below)
        # A task with fewer points than asked for keeps the same share of turnover.
        self.point_gap = max(1, settings.point_gap * self.arena.n_points // settings.n_points)
        self.vacant_points = self.points = np.arange(self.arena.n_points)
        self.parents, self.children = np.split(np.arange(settings.n_teams), [-settings.team_gap])

    def step(self) -> np.ndarray:
        """Run one generation, and return its outcomes."""
        settings, rng, hosts, symbionts = self.settings, self.rng, self.hosts, self.symbionts
        self.arena.renew(rng, self.vacant_points)
        living, free = symbionts.references.nonzero()[0], (symbionts.references == 0).nonzero()[0]
        n_new = breed(
            rng, hosts, symbionts, self.profiles, settings, self.n_actions,
            self.parents, self.children, living, free,
        )  # fmt: skip
        outcomes = self.arena.play(hosts, symbionts, free[:n_new])

        # Newcomers are listed last, so they survive a tie.
        host_fitness, point_fitness = fitness(outcomes, settings.sharing_exponent)
        points = rank(self.points, point_fitness)
        self.vacant_points = points[: self.point_gap]
        self.points = points
        ranked = rank(np.concatenate([self.parents, self.children]), host_fitness)
        self.children, self.parents = ranked[: settings.team_gap], ranked[settings.team_gap :]
        remove_and_prune(rng, hosts, symbionts, self.children, settings.max_team_size)
        self.generation += 1
        return outcomes

    def freeze(self) -> Hierarchy:
        """Prune every surviving host, and return them as one flat level."""
        hosts, symbionts = self.hosts, self.symbionts
        remove_and_prune(self.rng, hosts, symbionts, self.children, 0)
        seated = np.arange(self.settings.max_team_size) < hosts.sizes[:, None]
        living, members = np.unique(hosts.members[seated], return_inverse=True)
        sizes = hosts.sizes[hosts.sizes > 0]
        programs = Programs(symbionts.effective[living]).without_introns()
        return Hierarchy(
            programs, Teams(members, sizes), symbionts.actions[living], np.arange(len(sizes))
        )
