"""`DeepGrowth`: one run's deep levels. Each round grows a tree per output, and renews the pool."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from sbbgpu.backends.histograms import Limits
from sbbgpu.boosting.pool import POOL_SIZE, Pool
from sbbgpu.boosting.pool_search import N_CELLS, Newcomers, PoolSearch, plain_bidders
from sbbgpu.boosting.residuals import Residuals
from sbbgpu.boosting.samples import MAX_OUTPUTS, Sampler
from sbbgpu.boosting.search import Effort, Material
from sbbgpu.boosting.tree_log import TreeLog
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.programs import pad_rows
from sbbgpu.programs.trees import SMALLEST_ACTION, SPLIT, Trees
from sbbgpu.variation.random import draw, spawn

_RIDGE, _LEAST_CURVATURE, _LEAST_GAIN = 16.0, 4.0, 3.0  # in sampled points
_MOST_RIDGES = 13
_USUAL_NEED = 0.5  # per row; where rows need more, as in regression, a gain counts for more
# Trees are small where rows are noisy, and there a longer program's gain is more often chance.
_HANDICAP = 12.0  # per instruction, times the leaves of a round's trees
_MIN_SAMPLE = 1024
_N_SCREENS = 8  # outputs for which the first pool's features are chosen
_BINNED_AT_ONCE = 16  # programs


class Grown(NamedTuple):
    """A tree before it is damped. Its splits name places in the pool, and bins."""

    output: int
    splits: np.ndarray  # of dtype GROWN
    ridge: float
    nat: float

    @property
    def late_gain(self) -> float:
        """In proportion to what the later half of the splits gain."""
        return len(self.splits) * float(self.splits["gain"][-1]) / self.nat

    def steps(self, n_splits: int) -> np.ndarray:
        """Each leaf's Newton step, in units of the noise, if only so many splits are made."""
        splits, sums = self.splits[:n_splits], np.zeros(n_splits + 1, np.int64)
        sums[1:] = splits["right"]
        last = n_splits - 1 - np.unique(splits["leaf"][::-1], return_index=True)[1]
        sums[splits["leaf"][last]] = splits["left"][last]
        return -(sums >> 32) / ((sums & 0xFFFFFFFF) + self.ridge)

    def binned(self, n_splits: int) -> np.ndarray:
        """Those splits as `Backend.add_binned` takes them."""
        own, splits = self.splits[:n_splits], np.empty(n_splits, SPLIT)
        splits["leaf"], splits["program"] = own["leaf"], own["column"]
        splits["threshold"], splits["gain"] = own["bin"], own["gain"] / (2 * self.nat)
        return splits


class DeepGrowth:
    def __init__(
        self, run: Residuals, sampler: Sampler, log: TreeLog, pool: Pool, max_size: int, n_sets: int
    ) -> None:
        self.sampler, self.log, self.pool, self.max_size = sampler, log, pool, max_size
        # A tree sees one working set, and long steps there would undo what the others taught.
        self._ridge = _RIDGE * min(2 * n_sets - 1, _MOST_RIDGES)
        n_outputs = run.loss.n_outputs
        self.outputs = range(n_outputs == 2, n_outputs)  # two classes need only one score
        self.move_to(run)

    def move_to(self, run: Residuals) -> None:
        """Go on with these points, whose scores must be the stack's."""
        self.run, self.backend, self._bins = run, run.backend, None  # frees the old bins first
        self._bins = self.backend.new_bins(POOL_SIZE, run.features)
        self._bin(np.flatnonzero(self.pool.lengths))

    def fill_pool(self, effort: Effort, material: Material, rng: np.ndarray) -> None:
        """Start with the user's programs, the latest trees', and the features that gain most."""
        features, needs = np.arange(len(self.run.features)), self._needs()
        gains, search = np.zeros(len(features)), None
        count = _N_SCREENS if len(features) > POOL_SIZE else 1
        for i in np.argsort(-needs, kind="stable")[:count][::-1].tolist():
            if other := self._search(i, needs, 2 * effort.n_points, rng):
                search, gains = other, gains + other.screen(features) * needs[i]
        if search:
            width = self.pool.code.shape[1]
            known = [*material.seeds, *self.log.latest_programs()]
            seeds = [seed for seed in known if len(seed) < width]
            gains[~self._affordable()] = -1
            plain = plain_bidders(np.argsort(-gains, kind="stable")[:POOL_SIZE], width)
            code = pad_rows([*seeds[: POOL_SIZE // 2], *plain])[:POOL_SIZE]
            self.admit(search.newcomers(code))

    def tasks(
        self, max_splits: int, n_searches: int, effort: Effort, material: Material, rng: np.ndarray
    ) -> list[Callable[[], list[Grown] | Newcomers | None]]:
        """A round's work, which may run side by side: growing the trees, then each search."""
        needs = self._needs()

        def evolve(i: int, rng: np.ndarray) -> Newcomers | None:
            search = self._search(i, needs, effort.n_points, rng)
            cells = self.log.top(self.outputs[i], N_CELLS - 1)
            terms = (effort, material, self._affordable())
            return search.evolve(self.pool, cells, *terms) if search else None

        chosen = draw(rng, needs, n_searches if self.pool.lengths.any() else 0).tolist()
        grow = partial(self._grow, needs, max_splits, spawn(rng))
        return [grow, *(partial(evolve, i, spawn(rng)) for i in chosen)]

    def reliability(self, tree: Grown) -> np.ndarray:
        """How the later half of a tree's splits fare on held-out points, as a fraction's two parts.

        It is the best multiple of their steps: 1 if they are all signal, and 0 if all noise.
        """
        size = len(tree.splits)
        origins = np.arange(size + 1)  # each leaf's, in the tree of the earlier half
        for new, leaf in enumerate(tree.splits["leaf"][size // 2 :].tolist(), size // 2 + 1):
            origins[new] = origins[leaf]
        change = (tree.steps(size) - tree.steps(size // 2)[origins]) * self.run.spread
        trees = Trees.of([0], [tree.binned(size)], [change.astype(np.float32)])
        return self.run.try_change(tree.output, partial(self.backend.add_binned, trees, self._bins))

    def add(self, trees: list[Grown], rate: float, max_levels: int) -> bool:
        """Add a share `rate` of each tree's steps. Say whether the limits leave room for more."""
        log, pool = self.log, self.pool
        added, gains, has_room = [], np.zeros(POOL_SIZE), not trees
        for tree in trees:
            size = log.n_fitting(tree.splits["column"], pool.code, self.max_size - log.size)
            if size and log.levels[tree.output] < max_levels:
                actions = (tree.steps(size) * (rate * self.run.spread)).astype(np.float32)
                actions[abs(actions) < SMALLEST_ACTION] = 0
                splits, has_room = tree.binned(size), True
                added.append((tree.output, splits.copy(), actions))
                gains += np.bincount(splits["program"], splits["gain"], POOL_SIZE)
                splits["threshold"] = pool.edges[splits["program"], tree.splits["bin"][:size]]
                splits["gain"] *= rate * (2 - rate)
                log.add(tree.output, splits, actions, pool.code)
        self.pool = pool.credited(gains)
        if added:
            self.backend.add_binned(
                Trees.of(*zip(*added, strict=True)), self._bins, self.run.scores
            )
            self.run.summarise()
        return has_room

    def admit(self, newcomers: Newcomers) -> None:
        self.pool, places = self.pool.joined_by(*newcomers)
        self._bin(places)

    def _affordable(self) -> np.ndarray:
        return self.log.affordable(self.max_size - self.log.size)

    def _groups(self) -> list[range]:
        return [self.outputs[i : i + MAX_OUTPUTS] for i in range(0, len(self.outputs), MAX_OUTPUTS)]

    def _needs(self) -> np.ndarray:
        return np.concatenate([self.sampler.needs(self.run, group) for group in self._groups()])

    def _search(self, i: int, needs: np.ndarray, size: int, rng: np.ndarray) -> PoolSearch | None:
        one = slice(i, i + 1)
        sample = self.sampler.draw(self.run, self.outputs[one], needs[one], np.array([size]), rng)
        search = PoolSearch(self.run, sample, rng)
        return search if search.n_points > 1 else None

    def _grow(self, needs: np.ndarray, max_splits: int, rng: np.ndarray) -> list[Grown]:
        """Outputs share the sample in proportion to their need. A row matters to about two."""
        trees: list[Grown] = []
        run, handicap = self.run, _HANDICAP / (max_splits + 1) / len(needs)
        shares = self.pool.shares(handicap, self._affordable())
        n_points = run.n_training * min(len(needs), 2)
        sizes = np.maximum(n_points * needs / needs.sum(), min(_MIN_SAMPLE, run.n_training))
        least_gain = _LEAST_GAIN * min(1.0, _USUAL_NEED * n_points / needs.sum())
        for group in self._groups():
            own = slice(group.start - self.outputs.start, group.stop - self.outputs.start)
            sample = self.sampler.draw(run, group, needs[own], sizes[own], rng)
            limits = [
                Limits(
                    self._ridge * unit,
                    _LEAST_CURVATURE * unit,
                    least_gain * unit,
                    max_splits,
                    shares,
                )
                for unit in sample.points.tolist()
            ]
            grown = self.backend.grow(self._bins, sample.table, limits)
            trees += map(Grown, group, grown, self._ridge * sample.points, sample.nats)
        return [tree for tree in trees if len(tree.splits)]

    def _bin(self, places: np.ndarray) -> None:
        backend, table = self.backend, self.run.features
        for start in range(0, len(places), _BINNED_AT_ONCE):
            own = places[start : start + _BINNED_AT_ONCE]
            bids = backend.empty((len(own), table.shape[1]), np.float32)
            backend.store(backend.lower(Jobs.bids(self.pool.code[own])), table, bids)
            backend.bin(bids, self.pool.edges[own], self._bins, own)
