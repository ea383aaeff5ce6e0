"""A level as plain arrays, for checkpoints. The levels below it are the caller's to save."""

from collections.abc import Mapping

import numpy as np

from sbbgpu.coevolution.arena import Task
from sbbgpu.coevolution.level import Level
from sbbgpu.programs.programs import Programs

_ARRAYS = (
    "inputs", "parents", "children", "breeders", "points", "vacant_points", "point_fitness",
    "outcomes",
)  # fmt: skip


def level_state(level: Level) -> dict[str, np.ndarray]:
    """All that the coming generations depend on."""
    return {
        **{name: getattr(level, name) for name in _ARRAYS},
        **_populations(level),
        "generation": np.array([level.generation]),
        "arena": level.arena.points,
    }


def restore_level(level: Level, task: Task, max_size: int, state: Mapping[str, np.ndarray]) -> None:
    """Make a new `level` the one whose `state` this is. That must have had the same settings."""
    if state["inputs"].shape[1:] != level.inputs.shape[1:]:
        raise ValueError("its inputs have another shape")
    level.inputs, level.generation = state["inputs"], int(state["generation"][0])
    level.start(task, max_size, state["arena"])
    for name, array in _populations(level).items():
        np.copyto(array, state[name], "no")
    for name in _ARRAYS:
        setattr(level, name, state[name])
    if not is_sound(level):
        raise ValueError("its populations are inconsistent")


def is_sound(level: Level) -> bool:
    """Whether compiled code, which checks no index, can rely on the populations."""
    hosts, symbionts, n_points = level.hosts, level.symbionts, len(level.arena.points)
    n_slots, width = symbionts.code.shape
    ranges = [
        (hosts.sizes[level.parents], 1, hosts.members.shape[1]),
        (hosts.sizes[level.children], 0, 0),
        (hosts.sizes[level.breeders], 1, hosts.members.shape[1]),
        (hosts.members, 0, n_slots - 1),
        (symbionts.lengths, 0, width),
        (symbionts.effective_lengths, 0, width),
        (symbionts.actions, 0, level.n_actions - 1),
    ]
    counts = np.bincount(hosts.members[hosts.seated], minlength=n_slots)
    programs = Programs(np.concatenate([symbionts.code, symbionts.effective]))
    lengths = np.concatenate([symbionts.lengths, symbionts.effective_lengths])
    return bool(
        all(low <= values.min() and values.max() <= high for values, low, high in ranges)
        and np.array_equal(counts, symbionts.references)
        and programs.code["op"][np.arange(width) < lengths[:, None]].all()
        and programs.n_features <= level.inputs.shape[1]
        and sorted([*level.parents, *level.children]) == list(range(len(hosts.sizes)))
        and sorted(level.points) == list(range(n_points))
        and np.array_equal(level.vacant_points, level.points[: len(level.vacant_points)])
        and level.point_fitness.shape == (n_points,)
    )


def _populations(level: Level) -> dict[str, np.ndarray]:
    return level.hosts._asdict() | level.symbionts._asdict()
