"""Reversing a cab and semi round an obstacle to a dock: section 6.2 of the thesis."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbbgpu.programs.arithmetic import cos, maximum, sin, sqrt
from sbbgpu.programs.tracing import Value, equal, fma, select
from sbbgpu.tasks.control import Hints, normals
from sbbgpu.tasks.traced import SEARCH, State, TracedTask, flag, wrap
from sbbgpu.variation.random import uniforms

CAB, SEMI = 6.0, 14.0  # metres; the front wheels travel one per step
OBSTACLE_X, OBSTACLE_HALF_WIDTH, OBSTACLE_HALF_HEIGHT = 50.0, 5.0, 50.0
_CAB_TURN = 0.08314123  # atan(sin(30 degrees) / CAB)
_MUTATION = (5.0, 10.0, math.pi / 10)


@dataclass(frozen=True)
class Truck(TracedTask):
    """`reward` is "real" (equation 6.2) or "binary" (6.1)."""

    reward: str = "real"

    name = "truck"
    input_names = ("x", "y", "semi_angle", "cab_angle")
    action_names = ("steer -30", "steer 0", "steer +30")
    start_size = 4
    max_steps = 600
    n_validation = 2000
    is_pass_fail = True
    is_structured = True

    def __post_init__(self) -> None:
        if self.reward not in ("real", "binary"):
            raise ValueError(f"reward must be 'real' or 'binary', not {self.reward!r}")

    def parameters(self, preset: str) -> Mapping[str, Any]:
        if preset == "thesis":
            return {"levels": 2}
        first = {"n_generations": 4000, "patience": 1200, "min_gain": 0.002}
        higher = {"n_generations": 400, "patience": 200, "min_gain": 0.005}
        return SEARCH | higher | {"level_parameters": [first]}

    def scaling(self) -> tuple[Sequence[float], Sequence[float]]:
        return (0, 0, 0, 0), (32, 32, 1, 1)

    def hints(self) -> Hints:
        """Programs also read |y|, the hitch, and the cosine and sine of the dock's bearing."""
        prelude = """
            r0 = cos(x2); r1 = sin(x2); r2 = x3; r2 = r2 - x2; r2 = sin(r2)
            r3 = r3 + abs(x1 - 0)
            r4 = x0; r4 = r4 * x0; r5 = x1; r5 = r5 * x1; r4 = r4 + r5; r4 = sqrt(r4)
            r5 = x0; r5 = r5 * r0; r6 = x1; r6 = r6 * r1; r5 = r5 + r6; r5 = r5 / r4
            r6 = x1; r6 = r6 * r0; r7 = x0; r7 = r7 * r1; r7 = r7 - r6; r7 = r7 / r4
            r8 = r8 - x1; r9 = r9 - r1; r10 = r10 - r2; r11 = r11 - r6; r12 = r12 - r7
        """
        views = ("x0 r0 r3 r5 x1 r1 r2 r6 r7", "x0 r0 r3 r5 r8 r9 r10 r11 r12")
        return Hints(
            [view.split() for view in views],
            [(0, 1, 2), (2, 1, 0)],
            prelude,
            parameters={"max_team_size": 5},
            stand_in=_Guided() if self.reward == "real" else None,
        )

    def advance(self, state: State, action: Value, steps: Value) -> tuple[State, Value]:
        """The thesis's equations turn the cab by atan(sin u / CAB), the semi by atan(C / SEMI)."""
        x, y, semi, cab = state
        travel = select(equal(action, 1.0), 1.0, math.sqrt(3) / 2)
        along, t = travel * cos(cab - semi), travel * sin(cab - semi) * (1 / SEMI)
        x, y = x - along * cos(semi), y - along * sin(semi)
        semi = wrap(semi - t * fma(t * t, fma(t * t, 1 / 5, -1 / 3), 1.0))
        cab = wrap(fma(action - 1.0, -_CAB_TURN, cab))

        hits = (abs(x - OBSTACLE_X) < OBSTACLE_HALF_WIDTH) & (abs(y) < OBSTACLE_HALF_HEIGHT)
        left = float(self.max_steps) - steps
        is_late = fma(x, x, y * y) > left * left
        ends = flag(x < 0.0) + flag(hits) + flag(_is_jackknifed(semi, cab)) + flag(is_late)
        return (x, y, semi, cab), ends

    def finish(self, state: State, steps: Value) -> tuple[Value, Value]:
        x, y, semi, cab = state
        is_docked = flag((abs(x) < 1.0) & (abs(y) < 1.0) & (abs(semi) < math.pi / 4))
        is_whole = 1.0 - flag(_is_jackknifed(semi, cab))
        solved = is_whole * is_docked
        if self.reward == "binary":
            return solved, solved
        return is_whole / sqrt(x * x + y * y + semi * semi + 1.0), solved

    def starts(self, rng: np.ndarray, count: int) -> np.ndarray:
        places, redo = np.zeros((count, 2)), np.ones(count, bool)
        while redo.any():
            places[redo] = uniforms(rng, 2 * redo.sum()).reshape(-1, 2) * (100, 200) - (0, 100)
            redo = _is_blocked(places)
        return _aligned(places, uniforms(rng, count) * math.tau)

    def test_starts(self, rng: np.ndarray, count: int) -> np.ndarray:
        """No truck starts on a straight course for the obstacle (section 6.3.2)."""
        starts = self.starts(rng, count)
        while (redo := _faces_obstacle(starts)).any():
            starts[redo] = _aligned(starts[redo, :2], uniforms(rng, redo.sum()) * math.tau)
        return starts

    def vary(self, rng: np.ndarray, starts: np.ndarray) -> np.ndarray:
        moved, redo = starts[:, :3].astype(np.float64), np.ones(len(starts), bool)
        while redo.any():
            moved[redo] = starts[redo, :3] + normals(rng, 3 * redo.sum()).reshape(-1, 3) * _MUTATION
            redo = _is_blocked(moved[:, :2])
        return _aligned(moved[:, :2], moved[:, 2])

    def distances(self, starts: np.ndarray) -> np.ndarray:
        x, y, angle = (abs(v[:, None] - v) for v in starts[:, :3].T.astype(np.float64))
        angle = np.minimum(angle, math.tau - angle)
        return np.square(x / 100) + np.square(y / 200) + np.square(angle / math.pi)


class _Guided(Truck):
    """Behind the obstacle, the distance that counts is roughly that of the way round it."""

    def finish(self, state: State, steps: Value) -> tuple[Value, Value]:
        reward, solved = super().finish(state, steps)
        depth = maximum(OBSTACLE_HALF_HEIGHT + 5 - abs(state[1]), 0.0)
        detour = select(state[0] > OBSTACLE_X, depth * 2.0, 0.0)
        return reward / fma(reward, detour, 1.0), solved


def _is_jackknifed(semi: Value, cab: Value) -> Value:
    return abs(wrap(cab - semi)) > math.pi / 2


def _aligned(places: np.ndarray, angles: np.ndarray) -> np.ndarray:
    angles = angles - np.rint(angles / math.tau) * math.tau
    return np.column_stack([places, angles, angles]).astype(np.float32)


def _is_blocked(places: np.ndarray) -> np.ndarray:
    """Whether a place is in the obstacle, or outside the area of the starts."""
    x, y = places.T
    inside = (abs(x - OBSTACLE_X) <= OBSTACLE_HALF_WIDTH) & (abs(y) <= OBSTACLE_HALF_HEIGHT)
    return inside | (abs(x - 50) >= 50) | (abs(y) >= 100)


def _faces_obstacle(starts: np.ndarray) -> np.ndarray:
    x, y, angle = starts[:, :3].T.astype(np.float64)
    sides = np.array([[-1.0], [1.0]])
    with np.errstate(divide="ignore", invalid="ignore"):  # how far it backs to reach each side
        to_x = (x - OBSTACLE_X + sides * OBSTACLE_HALF_WIDTH) / np.cos(angle)
        to_y = (y + sides * OBSTACLE_HALF_HEIGHT) / np.sin(angle)
    enters = np.maximum(np.maximum(to_x.min(axis=0), to_y.min(axis=0)), 0)
    return enters < np.minimum(to_x.max(axis=0), to_y.max(axis=0))
