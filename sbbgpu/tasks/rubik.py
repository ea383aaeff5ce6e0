"""Rubik's Cube by quarter turns: section 8.2 of the thesis."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbbgpu.programs.tracing import Value, equal, select
from sbbgpu.tasks.control import Hints, integers, normals
from sbbgpu.tasks.traced import SEARCH, State, TracedTask, flag

# In the state's order: each face's outward direction, and the direction that is up when it is read
# row by row. x points right, y up and z to the front.
_FACES = {
    "F": ((0, 0, 1), (0, 1, 0)),
    "R": ((1, 0, 0), (0, 1, 0)),
    "D": ((0, -1, 0), (0, 0, 1)),
    "L": ((-1, 0, 0), (0, 1, 0)),
    "U": ((0, 1, 0), (0, 0, -1)),
    "B": ((0, 0, -1), (0, 1, 0)),
}
_TURNS = "FBUDLR"
_INITIAL_TWISTS, _VARYING_TWISTS = 10, 3
_CENTRES = np.arange(4, 54, 9)
SOLVED = np.repeat(np.arange(6, dtype=np.float32), 9)
_PLACES = np.array(
    [
        3 * np.array(out) + 2 * (row * np.array(up) + column * np.cross(up, out))
        for out, up in _FACES.values()
        for row, column in itertools.product((1, 0, -1), (-1, 0, 1))
    ]
)


def _facelets_at(places: np.ndarray) -> np.ndarray:
    return (places[:, None] == _PLACES).all(axis=2).argmax(axis=1)


def _permutations() -> np.ndarray:
    """After move `m`, facelet `i` has the colour that was at `result[m, i]`."""
    clockwise = []
    for face in _TURNS:
        axis = np.array(_FACES[face][0])
        heights = (_PLACES * axis).sum(axis=1, keepdims=True)
        origins = np.where(heights > 0, np.cross(axis, _PLACES) + heights * axis, _PLACES)
        clockwise.append(_facelets_at(origins))
    return np.concatenate([clockwise, np.argsort(clockwise)])


MOVES = _permutations()


@functools.cache
def _near() -> dict[tuple[int, ...], int]:
    """The 127 permutations within two twists, the farthest first, with equation 8.1's distance."""
    twice = {tuple(first[second]): 4 for first in MOVES for second in MOVES}
    return twice | {tuple(move): 1 for move in MOVES} | {tuple(range(54)): 0}


@dataclass(frozen=True)
class Rubik(TracedTask):
    name = "rubik"
    input_names = tuple(f"{face}{i}" for face in _FACES for i in range(9))
    action_names = (*_TURNS, *(f"{face}'" for face in _TURNS))
    start_size = 54
    max_steps = 20
    n_validation = 2000
    is_pass_fail = True
    is_structured = True

    def parameters(self, preset: str) -> Mapping[str, Any]:
        if preset == "thesis":
            return {"levels": 2, "max_team_size": 24, "max_program_length": 24}
        operators = ["match"] * 6 + ["only", "add", "sub", "addmul"]
        sizes = {"n_points": 256, "max_team_size": 24, "max_program_length": 24}
        return SEARCH | sizes | {"operators": operators, "n_generations": 400, "patience": 150}

    def scaling(self) -> tuple[Sequence[float], Sequence[float]]:
        return [0] * 54, [1] * 54

    def hints(self) -> Hints:
        """The cube's 48 rotations and reflections, each with the colours renamed to match."""
        images = np.array(
            [
                _facelets_at(_PLACES[:, axes] * signs)
                for axes in itertools.permutations(range(3))
                for signs in itertools.product((1, -1), repeat=3)
            ]
        )
        turns = [(image[MOVES][:, None] == MOVES[:, image]).all(2).argmax(1) for image in images]
        views = [[f"x{i}" for i in np.delete(image, _CENTRES)] for image in images]
        return Hints(views, np.array(turns), "", images[:, _CENTRES] // 9, {"max_team_size": 3})

    def advance(self, state: State, action: Value, steps: Value) -> tuple[State, Value]:
        following = list(state)
        for number, move in enumerate(MOVES):
            is_chosen = equal(action, float(number))
            for i in np.flatnonzero(move != np.arange(54)):
                following[i] = select(is_chosen, state[move[i]], following[i])
        return following, flag(_matches(_pack(following), SOLVED))

    def finish(self, state: State, steps: Value) -> tuple[Value, Value]:
        faces, reward = _pack(state), steps * 0.0 + 1 / (16**2 + 1)
        for permutation, distance in _near().items():
            is_there = _matches(faces, SOLVED[list(permutation)])
            reward = select(is_there, 1 / (distance**2 + 1), reward)
        return reward, flag(equal(reward, 1.0))

    def starts(self, rng: np.ndarray, count: int) -> np.ndarray:
        counts = 1 + integers(rng, _INITIAL_TWISTS, count)
        return _scramble(rng, np.tile(SOLVED, (count, 1)), counts)

    def test_starts(self, rng: np.ndarray, count: int) -> np.ndarray:
        """No two are alike (section 8.3.2)."""
        unique: dict[bytes, np.ndarray] = {}
        while len(unique) < count:
            unique |= {cube.tobytes(): cube for cube in self.starts(rng, count - len(unique))}
        return np.array(list(unique.values())).reshape(count, 54)

    def vary(self, rng: np.ndarray, starts: np.ndarray) -> np.ndarray:
        counts = 1 + abs(normals(rng, len(starts)) * _VARYING_TWISTS).astype(np.int64)
        return _scramble(rng, starts.copy(), counts)

    def distances(self, starts: np.ndarray) -> np.ndarray:
        """Two cubes are within two twists of each other if they have a neighbour in common."""
        around = starts.astype(np.uint8)[:, np.vstack([np.arange(54), MOVES])]
        keys = np.ascontiguousarray(around).view("V54").ravel()
        names = np.unique(keys, return_inverse=True)[1].reshape(-1, 13)
        is_beside = np.zeros((names.size, len(starts)), bool)
        is_beside[names[:, 1:], np.arange(len(starts))[:, None]] = True
        own = names[:, 0]
        cases = [own[:, None] == own, is_beside[own], is_beside[names[:, 1:]].any(axis=1)]
        return np.select(cases, [0.0, 1.0, 4.0], 16.0)


def _scramble(rng: np.ndarray, cubes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Twist each cube in place so many times, and again if that solves it."""
    while counts.any():
        for twist in range(counts.max()):
            rows = np.flatnonzero(counts > twist)
            cubes[rows] = cubes[rows[:, None], MOVES[integers(rng, len(MOVES), len(rows))]]
        counts = counts * (cubes == SOLVED).all(axis=1)
    return cubes


def _pack(cube: Any) -> list[Any]:
    """Each face as one number. Nine digits in base 6 are exact in float32."""
    faces = [cube[first : first + 9] for first in range(0, 54, 9)]
    return [functools.reduce(lambda number, digit: number * 6.0 + digit, face) for face in faces]


def _matches(faces: Sequence[Value], cube: np.ndarray) -> Value:
    tests = [equal(face, float(number)) for face, number in zip(faces, _pack(cube), strict=True)]
    return functools.reduce(Value.__and__, tests)
