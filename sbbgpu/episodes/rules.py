"""`Rules`: a task's dynamics as traced graphs, from which both engines are generated."""

from typing import NamedTuple

from sbbgpu.programs.tracing import Value, variable

N_RESULTS = 3  # what an engine reports of an episode: its reward, 1 if solved, and its steps
REWARD = 0


class Graph(NamedTuple):
    """A function from one row of float32 numbers to another. It reads `inputs(n_inputs)`."""

    n_inputs: int
    outputs: tuple[Value, ...]


class Rules(NamedTuple):
    sense: Graph  # the state -> the features that programs read
    advance: Graph  # the state and an action -> the next state, and 1 if that ends the episode
    finish: Graph  # the last state -> the results


def inputs(count: int) -> list[Value]:
    return [variable(str(index)) for index in range(count)]
