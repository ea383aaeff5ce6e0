"""`Pool`: the programs that the teams of new deep levels may take their bidders from."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sbbgpu.backends.histograms import N_BINS
from sbbgpu.jit import jit
from sbbgpu.programs.encoding import FEATURE, INSTRUCTION

POOL_SIZE = 64
_N_PLAIN = 32  # so many of the programs that just bid a feature cannot be crowded out
_FADING, _WELCOME = 0.6, 0.3  # of usage per round; a newcomer's, beside the median


class Pool(NamedTuple):
    """A place for each column of bins. An empty one has no instructions."""

    code: np.ndarray
    edges: np.ndarray  # of each program's bins
    usage: np.ndarray  # what each has gained lately, in nats

    @classmethod
    def empty(cls, max_length: int) -> Pool:
        edges = np.full((POOL_SIZE, N_BINS), np.inf, np.float32)
        return cls(np.zeros((POOL_SIZE, max_length), INSTRUCTION), edges, np.zeros(POOL_SIZE))

    @property
    def lengths(self) -> np.ndarray:
        return (self.code["op"] != 0).sum(axis=1)

    def shares(self, handicap: float, is_allowed: np.ndarray) -> np.ndarray:
        """How much of each program's gain counts, at a `handicap` per further instruction.

        It is 0 for one that reads a feature which is not allowed.
        """
        reads = self.code["mode"] == FEATURE
        is_barred = (reads & ~is_allowed[self.code["source"] * reads]).any(axis=1)
        return (~is_barred / (1 + handicap * np.maximum(self.lengths - 1, 0))).astype(np.float32)

    def credited(self, gains: np.ndarray) -> Pool:
        return self._replace(usage=self.usage * _FADING + gains)

    def joined_by(self, code: np.ndarray, edges: np.ndarray) -> tuple[Pool, np.ndarray]:
        """The pool with these programs in the places of the least used, and those places.

        A program that is there already keeps its place, and gets the new edges.
        """
        pool, lengths = Pool(*(array.copy() for array in self)), self.lengths
        ranks, plain = np.where(lengths, self.usage, -1.0), np.flatnonzero(lengths == 1)
        ranks[plain[np.argsort(-ranks[plain], kind="stable")[:_N_PLAIN]]] = np.inf
        known = {row.tobytes(): place for place, row in enumerate(self.code)}
        keys = [row.tobytes() for row in code]
        taken = {known[key] for key in keys if key in known}
        free = (place for place in ranks.argsort(kind="stable").tolist() if place not in taken)
        welcome = _WELCOME * np.sort(self.usage)[POOL_SIZE // 2]
        for key in keys:
            if key not in known:
                known[key] = place = next(free)
                pool.usage[place] = welcome
        places = np.array([known[key] for key in keys])
        pool.code[places], pool.edges[places] = code, edges
        return pool, np.unique(places)


@jit
def choose_edges(bids: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """For each row of sorted bids, edges between about equally many.

    A frequent value counts for one bin at most. The phases, in [0, 1), shift the edges, so that a
    program which comes back to the pool offers other thresholds.
    """
    edges = np.full((len(bids), N_BINS), np.inf, np.float32)
    ends = np.empty(bids.shape[1] + 1, np.int64)
    for row in range(len(bids)):
        values, n_values, ends[0] = bids[row], 0, 0
        for i in range(1, len(values) + 1):
            ends[n_values + 1] = i
            n_values += i == len(values) or values[i] != values[i - 1]
        most = float(len(values))  # that one bin holds
        for _ in range(6):
            total = 0.0
            for j in range(n_values):
                total += min(ends[j + 1] - ends[j], most)
            most = max(1.0, total / (N_BINS - 1))
        filled, count = phases[row], 0
        for j in range(1, n_values):
            filled += min(ends[j] - ends[j - 1], most) / most
            if (filled >= 1 or n_values <= N_BINS) and count < N_BINS - 1:
                low, high = values[ends[j] - 1], values[ends[j]]
                middle = np.float32(0.5 * low + 0.5 * high)
                is_between = low <= middle < high and abs(middle) > 1e-30  # and is clean
                edges[row, count] = middle if is_between else 0 if low < 0 < high else low
                filled, count = filled - 1, count + 1
    return edges
