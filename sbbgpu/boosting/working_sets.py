"""The learner's rows. Large data comes as a cycle of working sets, with the same held-out rows."""

import itertools
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sbbgpu.backends.backend import Backend
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.streamed import prefetched
from sbbgpu.boosting.losses import FIRST_SCORE, Loss
from sbbgpu.boosting.residuals import LossFormulas, Residuals
from sbbgpu.tables.division import RARE
from sbbgpu.variation.random import generator, spawn, uniforms

_USE_PER_RENEWAL = 5  # a working set gets this many times the work that bringing it in takes
_MOST_LOADERS = 4  # threads that bring in sets which are to stay
_SIBLING_SCORES = 30_000  # rows times classes up to which sibling runs are affordable


class WorkingSet(NamedTuple):
    X: Any  # float32 features; it need offer only `shape` and slices of rows
    targets: np.ndarray
    weights: np.ndarray  # positive
    held_out: np.ndarray | None = None  # a mask; None leaves it to the learner
    originals: np.ndarray | None = None  # per row, the one with which it is then held out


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
        self, backend: Backend, room: int, n_threads: int, loss: Loss, seed: int, first: int
    ) -> Generator[list[Residuals], None, None]:
        """Each set in turn from `first` on, without end, as the residuals of each run.

        The sets stay on the device if they fit in half of `room` bytes. Unless there is only one
        CPU thread, the next set is brought in while the learner works.
        """
        formulas = LossFormulas(backend, loss)

        def place(index: int) -> list[Residuals]:
            rng = spawn(generator((seed + 1 + index) % 2**64))
            X, targets, weights, held_out, originals = self.load(index)
            features, noise = backend.place(X), uniforms(rng, len(targets))
            masks: Any = [held_out]
            if held_out is None:
                masks = hold_out(rng, targets, loss.n_outputs, originals)
            return [Residuals(formulas, features, targets, weights, mask, noise) for mask in masks]

        if self.n_sets == 1:
            yield place(0)
            return
        indices = [*range(first, self.n_sets), *range(first)]
        n_values = self.n_sets * self.n_rows * (self.n_features + FIRST_SCORE + loss.n_outputs)
        makers = [partial(place, index) for index in indices]
        if 8 * n_values <= room:
            with closing(prefetched(makers, backend, min(n_threads, _MOST_LOADERS))) as sets:
                yield from itertools.cycle(sets)
        elif isinstance(backend, Cpu) and n_threads == 1:
            yield from (make() for make in itertools.cycle(makers))
        else:
            yield from prefetched(itertools.cycle(makers), backend)


def affords_siblings(n_rows: int, n_outputs: int) -> bool:
    return n_rows * max(2, n_outputs) <= _SIBLING_SCORES


def hold_out(
    rng: np.ndarray, targets: np.ndarray, n_outputs: int, originals: np.ndarray | None
) -> list[np.ndarray]:
    """Stratified masks of held-out rows, one per run. The first run's stack is the one delivered.

    Where it is affordable that run trains on every row, and its siblings vouch for it.
    """
    none, has_siblings = np.zeros(len(targets), bool), affords_siblings(len(targets), n_outputs)
    n_folds = 1 if len(targets) > 2500 or not has_siblings else 2 if len(targets) > 1000 else 3
    places: Any = slice(None)
    if originals is not None:
        distinct, places = np.unique(originals, return_inverse=True)
        targets = targets[distinct]
    n_rows = len(targets)
    ranks = np.empty(n_rows, np.int64)
    ranks[np.lexsort((uniforms(rng, n_rows), targets))] = np.arange(n_rows)
    period = 5 if has_siblings else max(10, n_rows // 50_000)
    spare = np.full(n_rows, n_rows >= 2 * period)
    if n_outputs > 1:
        spare &= np.bincount(targets)[targets] >= RARE
    masks = [(spare & (ranks % period == fold))[places] for fold in range(n_folds)]
    masks = [mask for mask in masks if mask.any()]
    return [none, *masks] if has_siblings or not masks else masks
