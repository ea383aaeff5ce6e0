"""The loop's parameters for policies."""

from collections.abc import Mapping
from typing import Any

from sbbgpu.tasks.control import ControlTask

_AUTO = {
    "levels": "auto",
    "variation": "edits",
    "max_program_length": 16,
    "n_registers": 2,
    "diversity": "lexicase",
    "n_elites": 4,
    "n_shortlists": 0,
    "prune": True,
    "validation_interval": 25,
}
_PRESETS: dict[str, Mapping[str, Any]] = {"auto": _AUTO, "thesis": {}}


def preset_parameters(preset: str, task: ControlTask, is_hinted: bool) -> dict[str, Any]:
    if not isinstance(preset, str) or preset not in _PRESETS:
        raise ValueError(f"preset must be 'auto' or 'thesis', not {preset!r}")
    return {**_PRESETS[preset], **task.parameters(preset), "target_score": task.target}
