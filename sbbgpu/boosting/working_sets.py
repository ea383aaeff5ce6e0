"""The learner's rows. Large data comes as a cycle of working sets, with the same held-out rows."""

import itertools
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np

from sbbgpu.backends.backend import Backend
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.streamed import prefetched
from sbbgpu.boosting.losses import FIRST_SCORE, Loss
from sbbgpu.boosting.planning import hold_out
from sbbgpu.boosting.residuals import LossFormulas, Residuals
from sbbgpu.variation.random import generator, spawn, uniforms

_USE_PER_RENEWAL = 5  # a working set gets this many times the work that bringing it in takes


class WorkingSet(NamedTuple):
    X: Any  # float32 features; it need offer only `shape` and slices of rows
    targets: np.ndarray
    weights: np.ndarray  # positive
    held_out: np.ndarray | None = None  # a mask; None leaves it to the learner


class WorkingSets(NamedTuple):
    n_sets: int
    n_rows: int  # the size to plan for, which no set exceeds by much
    n_features: int
    load: Callable[[int], WorkingSet]

    @classmethod
    def of(cls, only: WorkingSet) -> "WorkingSets":
        return cls(1, only.X.shape[0], only.X.shape[1], lambda _: only)

    def is_due(self, work: float, model_size: int) -> bool:
        """Whether a working set that has had `work` should make way for the next."""
        renewal = self.n_rows * (model_size + 400 + 40 * self.n_features)
        return self.n_sets > 1 and work >= _USE_PER_RENEWAL * renewal

    def cycle(
        self, backend: Backend, room: int, loss: Loss, rng: np.ndarray
    ) -> Generator[list[Residuals], None, None]:
        """Each set in turn, without end, as the residuals of each run.

        The sets stay on the device if they fit in half of `room` bytes. Unless there is only one
        CPU thread, the next set is brought in while the learner works.
        """
        formulas = LossFormulas(backend, loss)

        def place(index: int, rng: np.ndarray) -> list[Residuals]:
            X, targets, weights, held_out = self.load(index)
            features, noise = backend.place(X), uniforms(rng, len(targets))
            masks = hold_out(rng, targets, loss.n_outputs) if held_out is None else [held_out]
            return [Residuals(formulas, features, targets, weights, mask, noise) for mask in masks]

        if self.n_sets == 1:
            yield place(0, rng)
            return
        seed, indices = int(spawn(rng)[0]), range(self.n_sets)
        n_values = self.n_sets * self.n_rows * (self.n_features + FIRST_SCORE + loss.n_outputs)
        if 8 * n_values <= room:
            sets: Any = itertools.cycle(place(i, generator(seed + i)) for i in indices)
        else:
            sets = (place(i, generator(seed + i)) for i in itertools.cycle(indices))
        is_serial = isinstance(backend, Cpu) and backend.n_threads == 1
        yield from sets if is_serial else prefetched(sets, backend)
