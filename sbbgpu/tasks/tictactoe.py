"""Tic-tac-toe against a pool of opponents. A win pays 1, a draw 0.5 and a loss 0."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbbgpu.programs.arithmetic import maximum
from sbbgpu.programs.tracing import Value, equal, fma, select
from sbbgpu.tasks.control import Hints, integers
from sbbgpu.tasks.traced import SEARCH, State, TracedTask, flag, total
from sbbgpu.variation.random import uniforms

OPPONENTS = ("random", "greedy", "blocking")  # the second takes a win, and the third blocks too
_LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))
_CELLS = tuple(
    f"{row}_{column}"
    for row in ("top", "middle", "bottom")
    for column in ("left", "centre", "right")
)


@dataclass(frozen=True)
class TicTacToe(TracedTask):
    """A cell is 1 for the policy's mark, -1 for the opponent's, or 0. Playing a taken cell loses.

    Each game draws a kind from `opponents`, and who opens. The opponent ranks the cells at random
    and plays its best free one, which is the same as choosing among them uniformly. A start is the
    board, that ranking and the skill.
    """

    opponents: Sequence[str] = ("random",)

    name = "tictactoe"
    input_names = action_names = _CELLS
    start_size, n_hidden = 19, 1
    max_steps = 5
    n_validation = 10_000

    def __post_init__(self) -> None:
        is_list = isinstance(self.opponents, list | tuple)
        kinds = tuple(self.opponents) if is_list else (self.opponents,)
        if not kinds or not all(kind in OPPONENTS for kind in kinds):
            raise ValueError(f"opponents must list some of {OPPONENTS}, not {self.opponents!r}")
        object.__setattr__(self, "opponents", kinds)

    def parameters(self, preset: str) -> Mapping[str, Any]:
        if preset == "thesis":
            return {}
        operators = ["match", "only", "mul", "addmul"] * 2 + ["add", "sub", "min", "max"]
        sizes = {"n_points": 512, "max_team_size": 24, "max_program_length": 12}
        return SEARCH | sizes | {"operators": operators, "n_generations": 1500, "patience": 400}

    def scaling(self) -> tuple[Sequence[float], Sequence[float]]:
        return [0] * 9, [1] * 9

    def hints(self) -> Hints:
        """The board's eight rotations and reflections."""
        grid = np.arange(9).reshape(3, 3)
        cells = np.array([np.rot90(side, i).ravel() for side in (grid, grid.T) for i in range(4)])
        return Hints(
            [[f"x{cell}" for cell in view] for view in cells],
            cells,
            parameters={"max_team_size": 8},
        )

    def advance(self, state: State, action: Value, steps: Value) -> tuple[State, Value]:
        board, ranks, skill = state[:9], state[9:18], state[18]
        marks = [flag(equal(action, float(cell))) for cell in range(9)]
        legal = 1.0 - total([mark * abs(x) for mark, x in zip(marks, board, strict=True)])
        board = [fma(mark, legal, x) for mark, x in zip(marks, board, strict=True)]
        sums = _line_sums(board)
        won = flag(_highest(sums) > 2.5)

        winning, blocking = flag(skill > 0.5) * 64.0, flag(skill > 1.5) * 16.0
        urges = [select(s < -1.5, winning, select(s > 1.5, blocking, 0.0)) for s in sums]
        wishes = []
        for cell in range(9):
            urge = _highest([u for u, line in zip(urges, _LINES, strict=True) if cell in line])
            wishes.append(select(equal(board[cell], 0.0), ranks[cell] + urge, -1.0))
        best = select(legal > won, maximum(_highest(wishes), 0.0), -2.0)
        board = [x - flag(equal(wish, best)) for x, wish in zip(board, wishes, strict=True)]

        lost = maximum(1.0 - legal, flag(_highest([0.0 - s for s in _line_sums(board)]) > 2.5))
        is_full = total([abs(x) for x in board]) > 8.5
        return [*board, *ranks, skill, won - lost], won + lost + flag(is_full)

    def finish(self, state: State, steps: Value) -> tuple[Value, Value]:
        return fma(state[19], 0.5, 0.5), flag(state[19] > 0.0)

    def starts(self, rng: np.ndarray, count: int) -> np.ndarray:
        ranks = uniforms(rng, 9 * count).reshape(-1, 9).argsort(axis=1)
        board = 0 - (ranks == 8) * integers(rng, 2, count)[:, None]
        skills = np.array([OPPONENTS.index(kind) for kind in self.opponents])
        drawn = skills[integers(rng, len(skills), count)]
        return np.column_stack([board, ranks, drawn]).astype(np.float32)


def _line_sums(board: State) -> State:
    return [total([board[cell] for cell in line]) for line in _LINES]


def _highest(values: State) -> Value:
    return functools.reduce(maximum, values)
