"""`train_policy`."""

import json
import math
import os
import secrets
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from sbbgpu.backends.devices import Work
from sbbgpu.clock import clock
from sbbgpu.coevolution.loop import Run
from sbbgpu.coevolution.resuming import evolve_safely
from sbbgpu.episodes.forest import Forest
from sbbgpu.interrupts import catching_interrupt
from sbbgpu.models.census import take_census
from sbbgpu.models.checkpoint import Checkpoint
from sbbgpu.models.model import Model
from sbbgpu.policies.expansion import Expansion
from sbbgpu.policies.exploring import explore, sample_observations
from sbbgpu.policies.player import Player
from sbbgpu.policies.policy import Policy, check_fit, count_starts
from sbbgpu.policies.presets import overridden, policy_schedule, preset_parameters
from sbbgpu.policies.problem import Problem
from sbbgpu.policies.scaling import choose_features
from sbbgpu.settings import ThesisSettings
from sbbgpu.tables.columns import Columns
from sbbgpu.tasks.catalogue import BUILT_IN, make_task
from sbbgpu.tasks.checks import check_seed
from sbbgpu.tasks.control import Hints
from sbbgpu.tasks.traced import TracedTask
from sbbgpu.variation.random import generator, spawn

_N_CENSUS_EPISODES = 16
_N_COVERAGE_EPISODES = 1000


def train_policy(
    task: Any,
    *,
    preset: str = "auto",
    levels: int | str | None = None,
    time_limit: float | None = None,
    random_state: int | None = None,
    task_options: Mapping[str, Any] | None = None,
    hints: bool = True,
    reuse: Policy | None = None,
    initial_programs: Any = None,
    n_validation: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    callback: Callable[[dict[str, Any]], object] | None = None,
    device: str = "auto",
    n_jobs: int | None = None,
    **parameters: Any,
) -> Policy:
    """Evolve a policy tree. Ctrl-C ends the run, and returns the best policy so far.

    Parameters
    ----------
    task : "truck", "rubik", "acrobot", "tictactoe", a Gymnasium id or environment, or an object.
    preset : "auto", or "thesis" for the published algorithm and parameters.
    levels : a number, or "auto" to add levels for as long as they help. None is the preset's.
    time_limit : seconds after which evolution stops. Without one, the seed decides the result.
    task_options : for a task given by name, such as `{"reward": "binary"}`.
    hints : whether the default preset uses what it knows of a built-in task's geometry. It does
        not with `reuse`, `initial_programs` or `max_instructions`.
    reuse : a policy whose population serves as the actions of the first new level.
    initial_programs : teams to start from.
    n_validation : how many fixed starts choose the champion.
    checkpoint, resume : a file that keeps the run's state, and whether to go on from it.
    callback : gets a record of each generation, and ends the run by returning True.
    device, n_jobs : where built-in tasks play. For Gymnasium, `n_jobs` asks for processes.
    parameters : those of the loop, as in docs/thesis.md.
    """
    started = clock()
    if not (time_limit is None or (isinstance(time_limit, Real) and time_limit > 0)):
        raise ValueError(f"time_limit must be a positive number of seconds, not {time_limit!r}")
    if not (callback is None or callable(callback)):
        raise ValueError(f"callback must be a function or None, not {callback!r}")
    seed = secrets.randbits(48) if random_state is None else check_seed(random_state)
    given, task = task, make_task(task, task_options)
    n_validation = count_starts("n_validation", n_validation, task)
    if reuse is not None:
        check_fit(reuse, task)
    changes = {k: v for k, v in {**parameters, "levels": levels}.items() if v is not None}
    is_auto = preset == "auto"
    is_from_scratch = reuse is None and initial_programs is None
    uses_hints = hints and is_auto and is_from_scratch and "max_instructions" not in changes
    known = (uses_hints and task.hints()) or Hints.plain(task)
    defaults = {**preset_parameters(preset, task), **known.parameters}
    parameters = overridden(defaults, changes)
    schedule = policy_schedule(parameters)

    below = reuse.population_ if reuse else None
    name, options = _recipe(given, task_options or {})
    identity = {
        "task": task.name, "task_options": options, "preset": preset, "hints": hints,
        "random_state": random_state, "n_validation": n_validation,
        "initial_programs": initial_programs, **parameters,
    }  # fmt: skip
    data = [task.starts(generator(0), 4), *(below.to_arrays("").values() if below else ())]
    saved = Checkpoint(checkpoint, resume, seed, identity, data)

    rng = generator(saved.seed)
    observations, rewards = explore(task, spawn(rng))
    if not isinstance(task, TracedTask) and 0 < (size := abs(rewards).max()) < 1:
        # Otherwise no gain in such small rewards would count as progress.
        defaults["min_gain"] = size * defaults.get("min_gain", ThesisSettings().min_gain)
        schedule = policy_schedule(overridden(defaults, changes))
    is_scaled = is_auto and initial_programs is None  # a user's programs are in the task's units
    features = reuse.model_.features if reuse else choose_features(task, observations, is_scaled)
    work = Work.of_episodes(schedule[0].n_generations, schedule[0].team_gap * schedule[0].n_points)
    player = Player(known.stand_in or task, features, device, n_jobs, work, known.prelude)
    validation = task.test_starts(spawn(rng), n_validation)
    expansion = Expansion(known, len(features), max(settings.n_registers for settings in schedule))
    problem = Problem(player, expansion, observations, validation, task.is_pass_fail and is_auto)
    run = Run(problem, schedule, rng, below, initial_programs)
    history: list[dict[str, Any]] = []

    def observe(record: dict[str, Any]) -> bool:
        history.append(record)
        return callback is not None and bool(callback(dict(record)))

    with catching_interrupt() as interrupt:
        deadline = started + (time_limit or math.inf)
        evolve_safely(run, saved, history, deadline, observe, interrupt)
        if not player.is_compiled and (interrupt.is_set() or clock() > deadline):
            # Pruning validates once per bidder, which in Python would keep the user waiting.
            run.schedule = tuple(settings._replace(prune=False) for settings in schedule)
        policy = Policy(
            model_=Model(features, expansion.plain(run.champion())),
            columns_=Columns(list(task.input_names), {}),
            action_names=list(task.action_names),
            action_values=task.action_values,
            native_actions=task.native_actions,
            population_=expansion.plain(run.population()),
            task=name,
            task_options=options,
            history_=history,
            device_=player.device,
            interrupted_=interrupt.is_set(),
        )
        _take_census(policy, problem)
    return policy


def _recipe(task: Any, options: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """The name and options that make a task again, if plain data can say them."""
    if type(task) in BUILT_IN.values():
        task, options = task.name, vars(task)
    try:
        options = json.loads(json.dumps(dict(options)))
    except (TypeError, ValueError):
        return None, {}
    if not isinstance(task, str):
        return None, {}
    return task.rpartition(":")[2], options  # a file may not name a module to import


def _take_census(policy: Policy, problem: Problem) -> None:
    """Record, for explanations, what the tree does in a few episodes and what the rest cover."""
    player, tree, outcomes = problem.player, policy.tree, None
    forest = Forest.of_hierarchy(tree, len(player.features))
    starts = problem.validation[:_N_CENSUS_EPISODES]
    moments = player.stepper.moments(forest, np.full(len(starts), tree.roots[0], np.int64), starts)
    if player.is_compiled:
        shared = problem.validation[:_N_COVERAGE_EPISODES]
        outcomes = player.results(policy.population_, shared).rewards
    visited = sample_observations(moments)
    policy._census = take_census(player.features, [tree], visited, outcomes=outcomes)
