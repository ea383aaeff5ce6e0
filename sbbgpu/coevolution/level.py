"""One level's three populations, and a generation of algorithm 3.1."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any

import numpy as np

from sbbgpu.coevolution.arena import Task
from sbbgpu.coevolution.breeding import breed
from sbbgpu.coevolution.diversity import lexicase, with_novelty
from sbbgpu.coevolution.mutation import Variation
from sbbgpu.coevolution.points import choose_parents, point_fitness
from sbbgpu.coevolution.population import Hosts, Symbionts
from sbbgpu.coevolution.profiles import Profiles, measure_given
from sbbgpu.coevolution.seeding import plant
from sbbgpu.coevolution.selection import (
    binary_fitness,
    fitness,
    rank,
    remove_and_prune,
    to_unit_interval,
)
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.operators import OPERATORS, OWN
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.teams import Teams
from sbbgpu.settings import UNLIMITED, ThesisSettings
from sbbgpu.variation.drafts import Draft
from sbbgpu.variation.edits import make_palette
from sbbgpu.variation.random import uniforms

_SHAPING = ("n_teams", "team_gap", "max_team_size", "max_program_length", "n_registers")
# A level pickled by 0.2.0 holds shorter tuples of these kinds. They load, and are then dropped.
for _kind in (Profiles, Variation):
    _kind.__new__.__defaults__ = (None,) * len(_kind._fields)

_DERIVED = ("profiles", "variation", "_scratch")
_MAX_MEASURED = 10_000  # points, for a matrix of their distances


class Level:
    """Between generations, the hosts `parents` live and the slots `children` are empty."""

    def __init__(
        self, task: Task, settings: ThesisSettings, rng: np.ndarray, below: Hierarchy | None = None
    ) -> None:
        self.settings, self.rng, self.below, self.generation = settings, rng, below, 0
        self.n_actions = len(below.roots) if below else task.n_actions
        self.symbionts, self.hosts = Symbionts.empty(settings), Hosts.empty(settings)
        self.inputs = task.sample_inputs(rng, settings.n_profile_points)
        self.parents, self.children = np.split(np.arange(settings.n_teams), [-settings.team_gap])
        self.breeders = self.parents  # from which each child's parent is drawn

    def __getstate__(self) -> dict[str, Any]:
        """What is derived stays behind: its layout depends on the CPU and on the release."""
        return {name: value for name, value in vars(self).items() if name not in _DERIVED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    def retune(self, settings: ThesisSettings) -> None:
        """Carry on under new settings, which must keep the populations' shapes."""
        for name in _SHAPING:
            if getattr(settings, name) != getattr(self.settings, name):
                raise ValueError(f"warm_start cannot change {name}")
        self.settings = settings

    def start(self, task: Task, max_size: int, points: np.ndarray | None = None) -> None:
        """Begin in a new arena. The hosts and symbionts carry on."""
        settings = self.settings
        self.arena, self.max_size = task.arena(settings.n_points, self.below, points), max_size
        is_measured = self.arena.is_structured and settings.point_selection in ("sbb", "dst")
        if is_measured and settings.n_points > _MAX_MEASURED:
            raise ValueError(
                f"n_points over {_MAX_MEASURED:,} needs point_selection='raw' or 'rss'"
            )
        self._forget()
        # A pickle of these brings their definitions to another process.
        self.own_operators = [OPERATORS[op] for op in settings.operators if op & OWN]
        self.palette = None
        if settings.variation == "edits":
            anchors = np.array(self.inputs.T, np.float32, order="C")
            self.palette = make_palette(anchors, settings.operators, settings.n_registers)
        self.vacant_points = self.points = np.arange(len(self.arena.points))
        self.point_fitness = np.zeros(len(self.points))  # 0 for the vacant
        # A task with fewer points than asked for keeps the same share of turnover.
        self.point_gap = max(1, settings.point_gap * len(self.points) // settings.n_points)
        if settings.point_selection == "sss":
            self.point_gap = 0

    def step(self, seeds: Hierarchy | None = None) -> np.ndarray:
        """Run one generation, and return its outcomes."""
        fresh = self.breed(seeds)
        outcomes = self.arena.play(self.hosts, self.symbionts, fresh, self.children)
        self.select(outcomes)
        return outcomes

    def breed(self, seeds: Hierarchy | None = None) -> np.ndarray:
        """Fill the vacant points and hosts, and return the new symbionts.

        In the first generation the parents are made too, and `seeds` are among them.
        """
        rng, arena, vacant = self.rng, self.arena, self.vacant_points
        parents = choose_parents(rng, arena, self.point_fitness, len(vacant), self.settings)
        arena.renew(rng, vacant, parents)
        if not self.generation:
            self._fill(self.parents, self.parents[:0])
            if seeds:
                plant(seeds, self.hosts, self.symbionts, self.profiles)
        return self._fill(self.children, self.breeders)

    def _fill(self, children: np.ndarray, parents: np.ndarray) -> np.ndarray:
        draft, living, free = self._scratch
        n_new = breed(
            self.rng, self.hosts, self.symbionts, self.profiles, self.variation, self.palette,
            draft, self.n_actions, parents, children, living, free,
        )  # fmt: skip
        return free[:n_new]

    def select(self, outcomes: np.ndarray) -> None:
        """Remove the least fit. Of equally fit points the newer goes, and of hosts the older."""
        settings = self.settings
        self.outcomes, self.merits = outcomes, self.arena.merits(outcomes)
        if self.arena.is_binary:
            shared, raw = binary_fitness(outcomes, settings.sharing_exponent)
        else:
            outcomes = to_unit_interval(outcomes)
            shared, raw = fitness(outcomes, settings.sharing_exponent)
        self._remove_points(outcomes, raw)
        self._remove_hosts(outcomes, shared)
        self.generation += 1

    def _remove_points(self, outcomes: np.ndarray, raw: np.ndarray) -> None:
        settings = self.settings
        self.vacant_points = self.points[:0]
        if len(self.points) and (self.generation + 1) % settings.point_interval == 0:
            self.point_fitness = point_fitness(self.rng, self.arena, outcomes, raw, settings)
            self.points = rank(self.points, self.point_fitness)
            self.vacant_points = self.points[: self.point_gap]
            self.point_fitness[self.vacant_points] = 0

    def _remove_hosts(self, outcomes: np.ndarray, shared: np.ndarray) -> None:
        settings, rng, measures = self.settings, self.rng, self.settings.diversity
        measure = measures[int(uniforms(rng, 1)[0] * len(measures)) if len(measures) > 1 else 0]
        by_age = np.concatenate([self.parents, self.children])
        rivals = self._without_clones(by_age, outcomes) if measure == "lexicase" else by_age
        scores = shared if measure == "sharing" else self._scores(measure, outcomes, rivals)
        if settings.max_instructions < UNLIMITED:
            excess = self._host_sizes() - self.max_size
            scores = np.where(excess > 0, -excess, scores)
        if settings.n_elites:
            leaders, count = rank(rivals, self.merits), min(settings.n_elites, len(self.parents))
            scores[leaders[scores[leaders] >= 0][-count:]] = np.inf
        ranked = rank(by_age, scores)
        self.children, self.parents = ranked[: settings.team_gap], ranked[settings.team_gap :]
        self.breeders = self.parents
        if measure == "lexicase":
            chosen = lexicase(rng, outcomes[self.parents], 2 * settings.team_gap, replace=True)
            self.breeders = self.parents[chosen]
        remove_and_prune(rng, self.hosts, self.symbionts, self.children, settings.max_team_size)

    def _without_clones(self, by_age: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """Of hosts with the same outcomes, the smallest, and of those the newest."""
        firsts: dict[bytes, int] = {}
        for host in rank(by_age[::-1], self._host_sizes()).tolist():
            firsts.setdefault(outcomes[host].tobytes(), host)
        return np.array(list(firsts.values()))

    def _scores(self, measure: str, outcomes: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """Each host's claim to survive, which is never negative."""
        settings, merits = self.settings, self.merits.astype(np.float64)
        if measure == "novelty":
            n_symbionts = len(self.symbionts.code)
            return with_novelty(merits, self.hosts, n_symbionts, settings.novelty_weight)
        if measure == "lexicase":
            scores, count = np.zeros(len(merits)), min(len(rivals), len(self.parents))
            chosen = rivals[lexicase(self.rng, outcomes[rivals], count, replace=False)]
            scores[chosen] = np.arange(count, 0, -1)
            return scores
        return merits - merits.min()

    def record(self, number: int) -> dict[str, Any]:
        """The last generation's entry in a history, in which this is level `number`."""
        best = self.merits[self.merits.argmax()]  # quicker than `max`
        return {"level": number, "generation": self.generation, "score": float(best)}

    def leaders(self, count: int) -> Hierarchy:
        """The survivors of most merit in the last generation."""
        return self.freeze(rank(self.parents, self.merits)[-count:])

    def freeze(self, chosen: np.ndarray | None = None) -> Hierarchy:
        """The surviving or `chosen` hosts, pruned, on top of the levels below. Nothing changes.

        The roots are in the order of the hosts' slots.
        """
        hosts = copy.deepcopy(self.hosts)
        symbionts = self.symbionts._replace(references=self.symbionts.references.copy())
        dropped = (
            self.children if chosen is None else np.delete(np.arange(len(hosts.sizes)), chosen)
        )
        remove_and_prune(self.rng.copy(), hosts, symbionts, dropped, 0)
        return self.as_hierarchy(hosts)

    def as_hierarchy(self, hosts: Hosts) -> Hierarchy:
        """A root for each of `hosts` that is not empty, on top of the levels below."""
        living, members = np.unique(hosts.members[hosts.seated], return_inverse=True)
        teams = Teams(members, hosts.sizes[hosts.sizes > 0])
        programs = Programs(self.symbionts.effective[living]).without_introns()
        top = Hierarchy(programs, teams, self.symbionts.actions[living], np.arange(len(teams)))
        return self.below.with_level(top) if self.below else top

    @cached_property
    def profiles(self) -> Profiles:
        symbionts = self.symbionts
        profiles = Profiles.on(self.inputs, *symbionts.code.shape)
        for symbiont in symbionts.references.nonzero()[0]:
            program = symbionts.effective[symbiont, : symbionts.effective_lengths[symbiont]]
            measure_given(profiles, symbiont, program)
        return profiles

    @cached_property
    def variation(self) -> Variation:
        return Variation.of(self.settings)

    @cached_property
    def _scratch(self) -> tuple[Draft, np.ndarray, np.ndarray]:
        living, free = np.empty((2, len(self.symbionts.code)), np.int64)
        return Draft.empty(self.settings.max_program_length), living, free

    def _forget(self) -> None:
        for name in _DERIVED:
            vars(self).pop(name, None)

    @cached_property
    def _action_sizes(self) -> np.ndarray:
        return self.below.sizes() if self.below else np.zeros(self.n_actions, np.int64)

    def _host_sizes(self) -> np.ndarray:
        symbionts = self.symbionts
        sizes = symbionts.effective_lengths + 1 + self._action_sizes[symbionts.actions]
        return (sizes[self.hosts.members] * self.hosts.seated).sum(axis=1)
