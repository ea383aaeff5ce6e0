"""The user's own fitness function, applied to held-out rows."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

Rate = Callable[[np.ndarray, np.ndarray, np.ndarray], float]  # of targets, predictions and weights

_STEPS = (1.0, 0.25, 0.5, 0.0625)


def with_weights(fitness: Callable[..., Any]) -> Rate:
    """`fitness` as a `Rate`, whether it takes weights third, by keyword or not at all."""
    signature = inspect.signature(fitness)
    if "sample_weight" in signature.parameters:
        return lambda truth, guess, weights: fitness(truth, guess, sample_weight=weights)
    try:
        signature.bind(None, None, None)
    except TypeError:
        return lambda truth, guess, _: fitness(truth, guess)
    return fitness


def tune_offsets(
    rate: Rate,
    scores: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    shift: np.ndarray,
    turn: int,
) -> tuple[float, np.ndarray]:
    """One more step towards the `shift` of (outputs, rows) `scores` that the fitness prefers.

    Returns the fitness and the shift. Searches need a smooth loss, so this is how costs that differ
    by class or sign reach the model.
    """

    def fitness(shift: np.ndarray) -> float:
        shifted = scores + shift[:, None]
        return rate(targets, shifted.argmax(0) if len(shift) > 1 else shifted[0], weights)

    step, output = divmod(turn, len(shift))
    move = _STEPS[step % len(_STEPS)] * (np.arange(len(shift)) == output)
    options = [shift, shift + move, shift - move, shift / 2]
    values = list(map(fitness, options))
    return max(values), options[values.index(max(values))]
