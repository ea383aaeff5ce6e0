"""`TracedTask`: dynamics written once over traced values, and compiled for the CPU and CUDA."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sbbgpu.episodes.native import compile_graph
from sbbgpu.episodes.rules import REWARD, Graph, Rules, inputs
from sbbgpu.programs.arithmetic import ROUNDER, clean
from sbbgpu.programs.encoding import FEATURE, REGISTER
from sbbgpu.programs.operators import OPERATORS
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.tracing import Value, fma, literal, select
from sbbgpu.tasks.control import ControlTask

State = Sequence[Value]

# Compiled episodes are cheap in bulk, so the default preset plays more and renews them together.
SEARCH: dict[str, Any] = {"n_points": 128, "point_interval": 5, "validation_interval": 50}


class TracedTask(ControlTask):
    """Subclasses are frozen dataclasses. An episode's whole reward comes at its end.

    A state is a start, then `n_hidden` numbers that begin at 0, then the count of steps taken.
    The traced methods get that count apart.
    """

    start_size: int
    n_hidden = 0

    @property
    def state_size(self) -> int:
        return self.start_size + self.n_hidden + 1

    def sense(self, state: State) -> State:
        """The observation."""
        return state[: len(self.input_names)]

    def advance(self, state: State, action: Value, steps: Value) -> tuple[State, Value]:
        """The next state, and a number that is above 0 if it is the last. `steps` counts it."""
        raise NotImplementedError

    def finish(self, state: State, steps: Value) -> tuple[Value, Value]:
        """From an episode's last state: its reward in [0, 1], and 1 if it is solved or else 0."""
        raise NotImplementedError

    def rules(self, centers: Iterable[float], scales: Iterable[float], prelude: str = "") -> Rules:
        """The graphs, for programs that read `(observation - centers) * scales`.

        The registers that the program `prelude` fills from those follow, as further features.
        """
        return Rules(_sensing(self, tuple(centers), tuple(scales), prelude), *_dynamics(self))

    def reset(self, starts: np.ndarray) -> np.ndarray:
        states = np.zeros((len(starts), self.state_size), np.float32)
        states[:, : self.start_size] = starts
        return states

    def observe(self, states: np.ndarray) -> np.ndarray:
        n_inputs = len(self.input_names)
        return compile_graph(_sensing(self, (0,) * n_inputs, (1,) * n_inputs, ""))(states)

    def step(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        advance, finish = map(compile_graph, _dynamics(self))
        stepped = advance(np.column_stack([states, actions]))
        states, ended = stepped[:, :-1], stepped[:, -1] != 0
        rewards = np.zeros(len(states), np.float32)
        rewards[ended] = finish(states[ended])[:, REWARD]
        return states, rewards, ended


# Graphs are remembered, so that each is compiled once.
@functools.lru_cache(64)
def _sensing(
    task: TracedTask, centers: Sequence[float], scales: Sequence[float], prelude: str
) -> Graph:
    *state, _ = inputs(task.state_size)
    seen = zip(task.sense(state), centers, scales, strict=True)
    features = tuple(clean((x - float(center)) * float(scale)) for x, center, scale in seen)
    return Graph(task.state_size, (*features, *_registers(prelude, features)))


def _registers(program: str, features: State) -> list[Value]:
    """What a program leaves in each register, up to the last that it writes."""
    code = [step for step in Programs.parse(program).code[0] if step["op"]]
    registers = [literal(0.0)] * max((step["dest"] + 1 for step in code), default=0)
    for step in code:
        k = literal(step["constant"])
        sources = {REGISTER: registers, FEATURE: features}.get(step["mode"])
        y = k if sources is None else sources[step["source"]]
        registers[step["dest"]] = OPERATORS[step["op"]].function(registers[step["dest"]], y, k)
    return registers


@functools.lru_cache(64)
def _dynamics(task: TracedTask) -> tuple[Graph, Graph]:
    *state, steps, action = inputs(task.state_size + 1)
    following, ends = task.advance(state, action, steps + 1.0)
    ends = select(steps + 1.0 < float(task.max_steps), flag(ends > 0.0), 1.0)
    advance = Graph(task.state_size + 1, (*following, steps + 1.0, ends))
    return advance, Graph(task.state_size, (*task.finish(state, steps), steps))


def flag(condition: Value) -> Value:
    return select(condition, 1.0, 0.0)


def total(values: Sequence[Value]) -> Value:
    return sum(values[1:], values[0])


def wrap(angle: Value) -> Value:
    """The same direction, between -pi and pi."""
    turns = fma(angle, 1 / math.tau, ROUNDER) - ROUNDER
    return clean(fma(turns, -math.tau, angle))
