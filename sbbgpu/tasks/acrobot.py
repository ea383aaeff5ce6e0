"""The Acrobot: two links, with a motor at the elbow. The dynamics are those of Acrobot-v1."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbbgpu.programs.arithmetic import clean, cos, maximum, minimum, sin
from sbbgpu.programs.tracing import Value, fma, literal, select
from sbbgpu.tasks.control import Hints
from sbbgpu.tasks.traced import SEARCH, State, TracedTask, flag, wrap
from sbbgpu.variation.random import uniforms

_DT, _GRAVITY = 0.2, 9.8
_TOP_SPEEDS = (4 * math.pi, 9 * math.pi)
_START = 0.1  # the largest angle or speed
_HANDSTAND = (0.3, 0.3, 1.0, 1.0)  # the largest errors in the angles, and the largest speeds


@dataclass(frozen=True)
class Acrobot(TracedTask):
    """`goal` is "swing-up" or "handstand".

    A state is two angles, their speeds, and how close the episode has come to the goal (0 to 1).
    Reaching it pays from 1 down to 0.5 with the time taken, and failing pays half that closeness.
    """

    goal: str = "swing-up"

    name = "acrobot"
    input_names = (
        "cos_shoulder", "sin_shoulder", "cos_elbow", "sin_elbow", "shoulder_speed", "elbow_speed",
    )  # fmt: skip
    action_names = ("torque -1", "torque 0", "torque +1")
    start_size, n_hidden = 4, 1
    max_steps = 500

    def __post_init__(self) -> None:
        if self.goal not in ("swing-up", "handstand"):
            raise ValueError(f"goal must be 'swing-up' or 'handstand', not {self.goal!r}")

    def parameters(self, preset: str) -> Mapping[str, Any]:
        return {} if preset == "thesis" else SEARCH | {"n_points": 64, "patience": 150}

    def scaling(self) -> tuple[Sequence[float], Sequence[float]]:
        return [0] * 6, (1, 1, 1, 1, 2, 4)

    def hints(self) -> Hints:
        """Left and right are alike."""
        views = ("x0 x1 x2 x3 x4 x5", "x0 r0 x2 r1 r2 r3")
        prelude = "r0 = r0 - x1; r1 = r1 - x3; r2 = r2 - x4; r3 = r3 - x5"
        return Hints([view.split() for view in views], [(0, 1, 2), (2, 1, 0)], prelude)

    def sense(self, state: State) -> State:
        return cos(state[0]), sin(state[0]), cos(state[1]), sin(state[1]), state[2], state[3]

    def advance(self, state: State, action: Value, steps: Value) -> tuple[State, Value]:
        motion, torque = state[:4], action - 1.0

        def moved(rates: State, time: float) -> State:
            return [fma(rate, time, x) for x, rate in zip(motion, rates, strict=True)]

        k1 = _rates(motion, torque)  # one step of the classical Runge-Kutta method
        k2 = _rates(moved(k1, _DT / 2), torque)
        k3 = _rates(moved(k2, _DT / 2), torque)
        k4 = _rates(moved(k3, _DT), torque)
        means = [a + (b + c) * 2.0 + d for a, b, c, d in zip(k1, k2, k3, k4, strict=True)]
        shoulder, elbow, *speeds = moved(means, _DT / 6)
        motion = [wrap(shoulder), wrap(elbow)]
        for speed, top in zip(speeds, _TOP_SPEEDS, strict=True):
            motion.append(maximum(minimum(clean(speed), top), -top))
        closeness, is_there = self._progress(motion)
        return [*motion, maximum(closeness, state[4])], flag(is_there)

    def finish(self, state: State, steps: Value) -> tuple[Value, Value]:
        is_there = self._progress(state)[1]
        reward = select(is_there, fma(steps, -0.5 / self.max_steps, 1.0), state[4] * 0.5)
        return reward, flag(is_there)

    def starts(self, rng: np.ndarray, count: int) -> np.ndarray:
        return ((uniforms(rng, 4 * count).reshape(-1, 4) * 2 - 1) * _START).astype(np.float32)

    def _progress(self, motion: State) -> tuple[Value, Value]:
        """The closeness to the goal, and whether it is reached."""
        shoulder, elbow, *speeds = motion[:4]
        if self.goal == "swing-up":
            height = 0.0 - cos(shoulder) - cos(shoulder + elbow)
            return minimum((height + 2.0) * (1 / 3), 1.0), height > 1.0
        errors = [math.pi - abs(shoulder), abs(elbow), *map(abs, speeds)]
        worst = errors[0] * (1 / _HANDSTAND[0])
        for error, limit in zip(errors[1:], _HANDSTAND[1:], strict=True):
            worst = maximum(worst, error * (1 / limit))
        return literal(1.0) / maximum(worst, 1.0), worst < 1.0


def _rates(motion: State, torque: Value) -> State:
    """Sutton and Barto's equations, with unit masses, lengths and moments of inertia."""
    shoulder, elbow, speed1, speed2 = motion
    bend, lever = cos(elbow), sin(elbow) * 0.5
    d1, d2 = bend + 3.5, fma(bend, 0.5, 1.25)
    phi2 = sin(shoulder + elbow) * (0.5 * _GRAVITY)
    phi1 = sin(shoulder) * (1.5 * _GRAVITY) + phi2 - lever * speed2 * fma(speed1, 2.0, speed2)
    ratio = d2 / d1
    push2 = (torque + ratio * phi1 - lever * speed1 * speed1 - phi2) / (1.25 - d2 * ratio)
    return speed1, speed2, (0.0 - d2 * push2 - phi1) / d1, push2
