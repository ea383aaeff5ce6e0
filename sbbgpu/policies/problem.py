"""A control task as the evolutionary loop sees it: points are start states."""

import hashlib
import math

import numpy as np

from sbbgpu.coevolution.arena import Arena
from sbbgpu.coevolution.population import Hosts, Symbionts
from sbbgpu.episodes.forest import Forest
from sbbgpu.policies.expansion import OPAQUE, Expansion
from sbbgpu.policies.player import Player, Results
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.teams import Teams
from sbbgpu.tasks.control import integers
from sbbgpu.variation.random import generator

_MARGIN = 3  # standard errors by which a policy must clear a task's target
_NEAR_MISS = 0.25  # what an unsolved episode's reward counts for, where only solving matters
_RACE = (16, 4, 1)  # where episodes are dear, each round plays this fraction of the starts
_MAX_REMEMBERED = 1 << 24  # validation outcomes
_NOTHING = Hierarchy(Programs.parse([]), Teams.of([], 0), np.zeros(0, int), np.zeros(0, int))


class Problem:
    """The loop's `Task`. With `is_pass_fail`, all solved episodes have the outcome 1.

    Selection then spends nothing on how neatly a start is solved, and turns to those that are not.
    """

    def __init__(
        self,
        player: Player,
        expansion: Expansion,
        observations: np.ndarray,
        validation: np.ndarray,
        is_pass_fail: bool,
    ) -> None:
        self.player, self.task, self.validation = player, player.task, validation
        self.n_actions, self._is_pass_fail = len(player.task.action_names), is_pass_fail
        self.expansion = expansion
        self._inputs = expansion.terms(player.features.compute(observations))
        self._remembered: dict[tuple[bytes, int], np.ndarray] = {}  # by tree and first start

    def sample_inputs(self, rng: np.ndarray, count: int) -> np.ndarray:
        return self._inputs[integers(rng, len(self._inputs), count)]

    def arena(self, n_points: int, below: Hierarchy | None, points: np.ndarray | None) -> Arena:
        return _Starts(self, n_points, below, points)

    def forest(self, code: np.ndarray, teams: Teams, actions: np.ndarray) -> Forest:
        return Forest.of(*self.expansion.expand(code, teams, actions), self.player.n_features)

    def outcomes(self, results: Results) -> np.ndarray:
        rewards, solved, _ = results
        if solved is not None and self._is_pass_fail:
            rewards = np.where(solved, 1, rewards * _NEAR_MISS)
        return rewards.astype(np.float32)

    def score(self, candidates: Hierarchy) -> np.ndarray:
        """The mean outcome on the validation starts, less a margin if there is a target.

        Where the task steps in Python the roots race, and those that drop out rank below the rest.
        """
        forest = self.forest(candidates.programs.code, candidates.teams, candidates.actions)
        keys = [_fingerprint(candidates.subtree(root)) for root in candidates.roots]
        scores, running = np.zeros(len(keys)), np.arange(len(keys))
        outcomes = np.zeros((len(running), 0))
        for fraction in (1,) if self.player.is_compiled else _RACE:
            first, last = outcomes.shape[1], math.ceil(len(self.validation) / fraction)
            if first < last:
                entrants = [(keys[i], candidates.roots[i]) for i in running]
                outcomes = np.hstack([outcomes, self._validate(forest, entrants, first, last)])
            scores[running] = outcomes.mean(axis=1)
            if fraction > 1:
                leaders = np.argsort(-scores[running], kind="stable")[: 1 + len(running) // 4]
                running, outcomes = running[leaders], outcomes[leaders]
        if self.task.target is not None:
            scores[running] -= _MARGIN * outcomes.std(axis=1) / outcomes.shape[1] ** 0.5
        ranked = np.minimum(scores, np.nextafter(scores[running].min(), -np.inf))
        ranked[running] = scores[running]
        return ranked

    def _validate(
        self, forest: Forest, entrants: list[tuple[bytes, int]], first: int, last: int
    ) -> np.ndarray:
        """The outcomes of (fingerprint, root) pairs on a stretch of the validation starts.

        They are remembered, since leaders often last from one validation to the next.
        """
        known = self._remembered
        if len(known) * len(self.validation) > _MAX_REMEMBERED:
            known.clear()
        if new := {(key, first): root for key, root in entrants if (key, first) not in known}:
            roots = np.array(list(new.values()))
            results = self.player.play(forest, roots, self.validation[first:last])
            known.update(zip(new, self.outcomes(results), strict=True))
        return np.array([known[key, first] for key, _ in entrants])


def _fingerprint(tree: Hierarchy) -> bytes:
    parts = tree.programs.code, tree.teams.members, tree.teams.sizes, tree.actions
    return hashlib.sha256(b"".join(repr(x.shape).encode() + x.tobytes() for x in parts)).digest()


class _Starts(Arena):
    """The point population. A host plays a point once, since the result cannot change."""

    def __init__(
        self, problem: Problem, n_points: int, below: Hierarchy | None, points: np.ndarray | None
    ) -> None:
        self._problem, self._task, self._below = problem, problem.task, below or _NOTHING
        self.is_structured = self._task.is_structured
        self.points = self._task.starts(generator(0), n_points)  # only for their shape and type
        if points is not None:
            np.copyto(self.points, points, "no")
        self._is_new = np.ones(n_points, bool)
        self._outcomes = np.zeros((0, n_points), np.float32)

    def renew(self, rng: np.ndarray, slots: np.ndarray, parents: np.ndarray) -> None:
        if (is_random := parents < 0).any():
            self.points[slots[is_random]] = self._task.starts(rng, int(is_random.sum()))
        if not is_random.all():
            self.points[slots[~is_random]] = self._task.vary(rng, self.points[parents[~is_random]])
        self._is_new[slots] = True

    def distances(self) -> np.ndarray:
        return self._task.distances(self.points)

    def play(
        self, hosts: Hosts, symbionts: Symbionts, fresh: np.ndarray, children: np.ndarray
    ) -> np.ndarray:
        everyone, seated = np.arange(len(hosts.sizes)), hosts.seated
        if not len(self._outcomes):
            self._outcomes = np.zeros((len(everyone), len(self.points)), np.float32)
        forest = self._forest(hosts, symbionts)
        blocks = [(children, np.arange(len(self.points)))]
        if self._is_new.any():
            blocks.append((np.delete(everyone, children), np.flatnonzero(self._is_new)))
        grids = [(len(self._below.teams) + rows, self.points[columns]) for rows, columns in blocks]
        played = self._problem.player.play_all(forest, grids)
        for block, results in zip(blocks, played, strict=True):
            self._outcomes[np.ix_(*block)] = self._problem.outcomes(results)
        self._is_new[:] = False
        has_won = forest.has_won.reshape(-1, self._problem.expansion.n_views)
        hosts.has_won[seated] |= has_won[len(self._below.teams.members) :].any(axis=1)
        return self._outcomes.copy()

    def _forest(self, hosts: Hosts, symbionts: Symbionts) -> Forest:
        """The levels below, and then every host."""
        below, n_below = self._below, len(self._below.programs)
        living, members = np.unique(hosts.members[hosts.seated], return_inverse=True)
        lower, width = below.programs.code, int(symbionts.effective_lengths[living].max())
        code = np.zeros((n_below + len(living), max(1, width, lower.shape[1])), lower.dtype)
        code.view(OPAQUE)[:n_below, : lower.shape[1]] = lower.view(OPAQUE)
        code.view(OPAQUE)[n_below:, :width] = symbionts.effective.view(OPAQUE)[living, :width]
        teams = Teams(
            np.concatenate([below.teams.members, n_below + members]),
            np.concatenate([below.teams.sizes, hosts.sizes]),
        )
        actions = symbionts.actions[living]
        actions = np.concatenate([below.actions, ~below.roots[actions] if n_below else actions])
        return self._problem.forest(code, teams, actions)
