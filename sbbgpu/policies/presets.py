"""The loop's parameters for policies. Tasks adjust them through `ControlTask.parameters`."""

from collections.abc import Mapping
from typing import Any

from sbbgpu.settings import PARAMETERS, Schedule, ThesisSettings, make_schedule
from sbbgpu.tasks.control import ControlTask

_OPERATORS = "add sub mul div min max addmul addmul addmul above below distance step"
_AUTO = {
    "levels": "auto",
    "n_generations": 500,
    "patience": 100,
    "min_gain": 0.002,
    "validation_interval": 25,
    "n_teams": 64,
    "n_points": 32,
    "point_selection": "rss",
    "diversity": "lexicase",
    "n_elites": 4,
    "n_shortlists": 0,
    "variation": "edits",
    "operators": _OPERATORS.split(),
    "max_team_size": 8,
    "max_program_length": 10,
    "n_registers": 2,
    "n_profile_points": 128,
    "prune": True,
}
_PRESETS: dict[str, Mapping[str, Any]] = {"auto": _AUTO, "thesis": {}}


def preset_parameters(preset: str, task: ControlTask) -> dict[str, Any]:
    if not isinstance(preset, str) or preset not in _PRESETS:
        raise ValueError(f"preset must be 'auto' or 'thesis', not {preset!r}")
    return {**_PRESETS[preset], **task.parameters(preset), "target_score": task.target}


def policy_schedule(parameters: Mapping[str, Any]) -> Schedule:
    for name in parameters:
        if name in PARAMETERS and name not in ThesisSettings._fields:
            raise ValueError(f"{name} applies to estimators, not to policies")
    return make_schedule(parameters)


def overridden(defaults: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A user's value holds on every level, whatever the defaults say of single levels."""
    per_level = [
        {name: value for name, value in level.items() if name not in changes}
        for level in defaults.get("level_parameters", [])
    ]
    return {**defaults, "level_parameters": per_level, **changes}
