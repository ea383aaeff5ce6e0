"""`Population`: ask for teams, play them in your own simulator, and tell their rewards."""

from __future__ import annotations

import operator
import secrets
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from sbbgpu.coevolution.arena import Arena
from sbbgpu.coevolution.level import Level
from sbbgpu.coevolution.seeding import seed_teams
from sbbgpu.episodes.deciding import decide
from sbbgpu.episodes.forest import Forest
from sbbgpu.models.census import MAX_ROWS, spread_rows, take_census
from sbbgpu.models.model import Model
from sbbgpu.policies.policy import Policy, check_fit
from sbbgpu.policies.presets import policy_schedule, preset_parameters
from sbbgpu.policies.scaling import centers_and_scales, choose_features
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.teams import as_indices
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import Features
from sbbgpu.tasks.checks import check_integer, check_names, check_numbers, check_seed
from sbbgpu.tasks.control import MAX_ACTIONS, ControlTask, integers, name_actions, name_inputs
from sbbgpu.variation.random import generator

# The caller chooses the cases, and when to stop or to add a level.
_NOT_OURS = (
    "levels", "level_parameters", "n_generations", "n_points", "point_gap", "point_interval",
    "point_selection", "p_mutate_point", "n_neighbours", "n_shortlists", "validation_interval",
    "patience", "min_gain", "target_score", "prune",
)  # fmt: skip


class Population:
    """SBB's teams and programs, for a simulator that you run yourself.

    Parameters
    ----------
    states : (n, inputs) typical states. They set the inputs' scales and suggest constants.
    actions : how many there are, or their names.
    input_names : a name per column of `states`.
    preset, reuse, initial_programs, random_state, parameters : as for `train_policy`.
    """

    def __init__(
        self,
        states: Any,
        actions: int | Sequence[str],
        *,
        input_names: Sequence[str] | None = None,
        preset: str = "auto",
        reuse: Policy | None = None,
        initial_programs: Any = None,
        random_state: int | None = None,
        **parameters: Any,
    ) -> None:
        states = _numbers("states", states)
        if states.ndim != 2 or not states.size:
            raise ValueError(f"states must have shape (n, inputs), not {states.shape}")
        if refused := [name for name in parameters if name in _NOT_OURS]:
            raise ValueError(f"{refused[0]} does not apply to ask and tell")
        self._task = task = _describe(states.shape[1], input_names, actions)
        defaults = {k: v for k, v in preset_parameters(preset, task).items() if k not in _NOT_OURS}
        settings = policy_schedule(defaults | parameters)[0]
        if reuse is None:
            is_scaled = preset == "auto" and initial_programs is None
            self._features = choose_features(task, states, is_scaled)
        else:
            check_fit(reuse, task)
            self._features = reuse.model_.features

        self._states = states[spread_rows(len(states), MAX_ROWS)]  # on which wins are counted
        outside = _Outside(self._features.compute(states), len(task.action_names))
        rng = generator(secrets.randbits(48) if random_state is None else check_seed(random_state))
        self._level = level = Level(outside, settings, rng, reuse.population_ if reuse else None)
        level.start(outside, settings.max_instructions)
        self._seeds = None
        if initial_programs is not None:
            self._seeds = seed_teams(initial_programs, level.n_actions, states.shape[1], settings)
        self._asked: Candidates | None = None
        self._told: tuple[Candidates, np.ndarray, np.ndarray, np.ndarray] | None = None
        self.history_: list[dict[str, Any]] = []

    def ask(self) -> Candidates:
        """The next generation's teams: the survivors of the last one, and their children."""
        if self._asked is not None:
            raise RuntimeError("ask was called twice: tell the rewards of the last teams first")
        self._level.breed(self._seeds)
        trees = self._level.as_hierarchy(self._level.hosts)
        self._asked = Candidates(trees, self._features, self._task)
        return self._asked

    def tell(self, rewards: Any) -> None:
        """Take each team's reward, or its rewards on the same cases as (teams, cases).

        Higher is better. After an error nothing has changed, and `tell` may be called again.
        """
        level, asked = self._level, self._asked
        if asked is None:
            raise RuntimeError("tell needs teams to be waiting for their rewards: call ask first")
        rewards = _numbers("rewards", rewards)
        if rewards.ndim not in (1, 2) or len(rewards) != len(asked) or not rewards.size:
            n = len(asked)
            raise ValueError(f"rewards must have shape ({n},) or ({n}, cases), not {rewards.shape}")
        hosts, seated = level.hosts, level.hosts.seated
        has_won = np.zeros_like(seated)
        has_won[seated] = asked._forest.has_won[-seated.sum() :]  # the top level's seats come last
        has_won |= ~has_won.any(axis=1, keepdims=True)  # a team that acted elsewhere keeps all
        hosts.has_won[seated] |= has_won[seated]
        rewards = rewards.reshape(len(asked), -1)
        level.select(rewards)
        survivors = np.sort(level.parents)
        self._asked, self._told = None, (asked, level.merits, survivors, rewards[survivors])
        self.history_.append(level.record(1))

    def best(self) -> Policy:
        """The team of the highest mean reward in the last `tell`, within `max_instructions`.

        The policy holds the surviving teams too, so `reuse=` can put a level on top of them.
        """
        if self._told is None:
            raise RuntimeError("there is no best team before the first tell")
        asked, merits, survivors, rewards = self._told
        fitting = np.flatnonzero(asked.trees.sizes() <= self._level.max_size)
        if not len(fitting):
            raise ValueError("no team fits max_instructions yet")
        population = replace(asked.trees, roots=asked.trees.roots[survivors])
        policy = asked[fitting[merits[fitting].argmax()]]
        policy = replace(policy, population_=population, history_=list(self.history_))
        policy._census = take_census(self._features, [policy.tree], self._states, outcomes=rewards)
        return policy


class Candidates:
    """One generation's teams. `candidates[i]` is team `i` as a `Policy`."""

    def __init__(self, trees: Hierarchy, features: Features, task: ControlTask) -> None:
        self.trees, self._features, self._task = trees, features, task
        self._forest = Forest.of_hierarchy(trees, len(features))
        self._roots, self._scaling = trees.roots.astype(np.int64), centers_and_scales(features)

    def __len__(self) -> int:
        return len(self._roots)

    def __getitem__(self, team: int) -> Policy:
        tree = self.trees.subtree(self._roots[operator.index(team)])
        columns, names = list(self._task.input_names), list(self._task.action_names)
        return Policy(Model(self._features, tree), Columns(columns, {}), names, None, tree)

    def act(self, states: Any, teams: Any = None) -> np.ndarray:
        """The actions, in the shape of `states` less its last axis.

        `states` is (teams, cases, inputs). With `teams`, one index or an index per row, it is
        (n, inputs), which suits episodes that end at different times.
        """
        states, width = _numbers("states", states), len(self._features)
        if teams is None:
            if states.ndim != 3 or states.shape[::2] != (len(self), width):
                raise ValueError(
                    f"without `teams`, states must have shape ({len(self)}, cases, {width}), "
                    f"not {states.shape}"
                )
            roots = self._roots.repeat(states.shape[1])
        elif states.shape[-1:] != (width,):
            raise ValueError(f"states must have shape (n, {width}), not {states.shape}")
        elif isinstance(teams, Integral):
            roots = self._roots[check_integer("teams", teams, 0, len(self) - 1), None]
        elif np.shape(teams) in ((), states.shape[:-1]):
            roots = self._roots[as_indices(np.ravel(teams), "teams", 0, len(self))]
        else:
            raise ValueError(
                f"teams must be an index, or have shape {states.shape[:-1]}, not {np.shape(teams)}"
            )
        actions = decide(self._forest, roots, states.reshape(-1, width), *self._scaling)
        return actions.reshape(states.shape[:-1])[()]


class _Outside(Arena):
    """The task and the arena of a level whose points are the caller's business."""

    def __init__(self, inputs: np.ndarray, n_actions: int) -> None:
        self.inputs, self.n_actions, self.points = inputs, n_actions, np.zeros(0)

    def sample_inputs(self, rng: np.ndarray, count: int) -> np.ndarray:
        return self.inputs[integers(rng, len(self.inputs), count)]

    def arena(self, n_points: int, below: Hierarchy | None, points: np.ndarray | None) -> Arena:
        return self

    def score(self, candidates: Hierarchy) -> np.ndarray:
        raise NotImplementedError("only the caller can score teams")

    def renew(self, rng: np.ndarray, slots: np.ndarray, parents: np.ndarray) -> None:
        pass

    def merits(self, outcomes: np.ndarray) -> np.ndarray:
        return outcomes.mean(axis=1, dtype=np.float64)


def _describe(n_inputs: int, input_names: Sequence[str] | None, actions: Any) -> ControlTask:
    task = ControlTask()
    task.name = "this population"
    names = name_inputs(n_inputs) if input_names is None else input_names
    task.input_names = check_names("input_names", names, n_inputs)
    count = len(actions) if isinstance(actions, list | tuple | range | np.ndarray) else actions
    if not (isinstance(count, Integral) and 2 <= int(count) <= MAX_ACTIONS):
        raise ValueError(f"actions must number or name 2 to {MAX_ACTIONS:,}, not {actions!r}")
    names = name_actions(int(count)) if isinstance(actions, Integral) else actions
    task.action_names = list(map(str, names))
    return task


def _numbers(what: str, values: Any) -> np.ndarray:
    return np.array(check_numbers(what, values), np.float32, order="C")
