"""`UserFitness`: the user's own fitness function, applied to held-out rows."""

import inspect
import itertools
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


class UserFitness:
    """Rates each state of a stack, and meanwhile climbs to the offsets that the fitness prefers.

    Searches need a smooth loss, so this is how costs that differ by class or sign reach the model.
    """

    def __init__(self, rate: Rate, n_outputs: int) -> None:
        self.rate, self.shift = rate, np.zeros(n_outputs)
        self._moves = itertools.cycle(itertools.product(_STEPS, range(n_outputs)))

    def __call__(self, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
        """The fitness of (outputs, rows) `scores` plus `shift`, after one more step on that."""

        def fitness(shift: np.ndarray) -> float:
            shifted = scores + shift[:, None]
            return self.rate(targets, shifted.argmax(0) if len(shift) > 1 else shifted[0], weights)

        step, output = next(self._moves)
        move = step * (np.arange(len(self.shift)) == output)
        options = [self.shift, self.shift + move, self.shift - move, self.shift / 2]
        values = list(map(fitness, options))
        self.shift = options[values.index(max(values))]
        return max(values)
