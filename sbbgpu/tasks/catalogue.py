"""From what a user names or passes to a `ControlTask`."""

import copy
import dataclasses
import difflib
import functools
import sys
from collections.abc import Mapping
from typing import Any

from sbbgpu.tasks.acrobot import Acrobot
from sbbgpu.tasks.control import ControlTask
from sbbgpu.tasks.custom import CustomTask
from sbbgpu.tasks.gym import GymTask
from sbbgpu.tasks.rubik import Rubik
from sbbgpu.tasks.tictactoe import TicTacToe
from sbbgpu.tasks.truck import Truck

BUILT_IN: dict[str, Any] = {kind.name: kind for kind in (Truck, Rubik, Acrobot, TicTacToe)}


def make_task(task: Any, options: Mapping[str, Any] | None = None) -> ControlTask:
    """`task` is a built-in's name, a Gymnasium id or environment, or a task object."""
    if not isinstance(options, Mapping | None):
        raise ValueError(f"task_options must be a dict, not {options!r}")
    if isinstance(task, str):
        if task.lower() in BUILT_IN:
            return _built_in(task.lower(), options or {})
        return _registered(task, options or {})
    if options:
        raise ValueError("task_options apply only to a task that is given by name")
    if isinstance(task, ControlTask):
        return task
    if isinstance(task, type):
        raise TypeError(f"task must be an object, not a class: pass {task.__name__}()")
    if "gymnasium" in sys.modules and isinstance(task, sys.modules["gymnasium"].Env):
        return GymTask(lambda: copy.deepcopy(task))
    return CustomTask(task)


def _built_in(name: str, options: Mapping[str, Any]) -> ControlTask:
    known = [field.name for field in dataclasses.fields(BUILT_IN[name])]
    for option in options:
        if option not in known:
            raise ValueError(
                f"{name} has no option {option!r}; it has {', '.join(known) or 'none'}"
            )
    return BUILT_IN[name](**options)


def _registered(name: str, options: Mapping[str, Any]) -> ControlTask:
    unknown = f"{name!r} is not one of the tasks {', '.join(BUILT_IN)}"
    if near := difflib.get_close_matches(name, BUILT_IN, 1, 0.75):
        unknown += f" (did you mean {near[0]!r}?)"
    try:
        import gymnasium
    except ModuleNotFoundError:
        raise ValueError(f'{unknown}, and Gymnasium needs `pip install ".[all]"`') from None

    options = {"disable_env_checker": True, **options}
    try:
        first = gymnasium.make(name, **options)
    except Exception as error:  # an environment may raise anything at a bad option
        if name in gymnasium.registry:
            raise ValueError(f"Gymnasium cannot make {name}: {error!r}") from error
        raise ValueError(f"{unknown}, and Gymnasium cannot make it: {error}") from None
    # Unlike the name, the registry's entry holds in a process that has not registered it.
    entry = gymnasium.spec(first.unwrapped.spec.id) if first.unwrapped.spec else name
    first.close()
    return GymTask(functools.partial(gymnasium.make, entry, **options))
