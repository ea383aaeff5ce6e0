"""Evolving programs for the pool. A program is paid only where it gains more than the others.

The first teams of an output's latest tree divide a sample into cells. In each cell, a program is
worth what its best threshold gains there.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sbbgpu.backends.backend import Array
from sbbgpu.backends.histograms import GROUP, Limits
from sbbgpu.boosting.pool import POOL_SIZE, Pool, choose_edges
from sbbgpu.boosting.residuals import Residuals
from sbbgpu.boosting.samples import Derivatives
from sbbgpu.boosting.search import Effort, Material
from sbbgpu.jit import jit
from sbbgpu.programs.encoding import FEATURE, INSTRUCTION
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.operators import OPCODES
from sbbgpu.programs.trees import Trees
from sbbgpu.variation.edits import breed_edits, draw_pairs, make_palette
from sbbgpu.variation.random import uniforms

N_CELLS = GROUP
_OPERATORS = [
    OPCODES[name] for name in ["add", "sub", "mul", "addmul", "addmul", "distance", "min", "max"]
]
_N_WINNERS, _N_PARENTS, _N_ANCHORS = 6, 8, 32
_N_DRAWN = (32, 128)  # of a wide table's features, a search tries a sixth within these bounds
_CELL_POINTS = 48  # on average, at least
_BAR = 0.5  # the share of the pool's best gain in a cell that a program must pass
_THRIFT = 0.015  # the share of its gain that each instruction costs a program
_P_FRESH = 0.5  # in the first generation
_RIDGE, _LEAST_CURVATURE = 2.0, 1.0  # in sampled points


class Newcomers(NamedTuple):
    code: np.ndarray
    edges: np.ndarray


@jit
def choose_cover(gains: np.ndarray, code: np.ndarray, bars: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` programs, each of which gains most beyond the bars and those before it."""
    bars, chosen = bars.copy(), np.empty(min(count, len(gains)), np.int64)
    costs, totals = np.ones(len(gains)), np.zeros(len(gains))
    for i in range(len(gains)):
        for j in range(code.shape[1]):
            costs[i] += _THRIFT * (code[i, j]["op"] != 0)
        for cell in range(N_CELLS):
            totals[i] += gains[i, cell]
    for place in range(len(chosen)):
        best = -1.0
        for i in range(len(gains)):
            if totals[i] >= 0 and totals[i] * 1.0001 > best * costs[i]:
                excess = 1e-4 * totals[i]
                for cell in range(N_CELLS):
                    excess += max(gains[i, cell] - bars[cell], 0)
                if excess / costs[i] > best:
                    best, chosen[place] = excess / costs[i], i
        totals[chosen[place]] = -1
        for cell in range(N_CELLS):
            bars[cell] = max(bars[cell], gains[chosen[place], cell])
    return chosen


@jit
def _renumbered(code: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    code = code.copy()
    for instruction in code.ravel():
        if instruction["op"] and instruction["mode"] == FEATURE:
            instruction["source"] = numbers[instruction["source"]]
    return code


def _reads(code: np.ndarray) -> np.ndarray:
    return code["source"][(code["op"] != 0) & (code["mode"] == FEATURE)]


def _stacked(parts: list[np.ndarray]) -> np.ndarray:
    """NumPy joins bytes many times faster than records."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(INSTRUCTION)


def plain_bidders(features: np.ndarray, width: int) -> np.ndarray:
    """For each feature, the program that bids it."""
    code = np.zeros((len(features), width), INSTRUCTION)
    first = code[:, 0]
    first["op"], first["mode"], first["source"] = OPCODES["copy"], FEATURE, features
    return code


class PoolSearch:
    """One output's sample, with some of the features, which its programs number afresh."""

    def __init__(self, run: Residuals, sample: Derivatives, rng: np.ndarray) -> None:
        self.run, self.backend, self.rng = run, run.backend.near, rng
        self.points = run.backend.nonzero(sample.table[1])
        self.n_points, unit = len(self.points), float(sample.points[0])
        self._sample = sample.table
        self._limits = Limits(_RIDGE * unit, _LEAST_CURVATURE * unit, 0.0, 0, np.ones(1, "f4"))

    def screen(self, features: np.ndarray) -> np.ndarray:
        """What each of the features gains on the whole sample."""
        self._gather(features, Trees())
        return self._gains(self.table)[:, 0]

    def newcomers(self, code: np.ndarray) -> Newcomers:
        """Programs that read features already gathered, with edges that suit the sample."""
        bids = self.backend.fetch(self._bids(_renumbered(code, self._numbers)))[:, : self.n_points]
        return Newcomers(code, choose_edges(np.sort(bids), uniforms(self.rng, len(code))))

    def evolve(
        self, pool: Pool, cells: Trees, effort: Effort, material: Material, is_allowed: np.ndarray
    ) -> Newcomers:
        """A few programs that add most to the pool, and one plain bidder at random."""
        is_member = (pool.lengths > 0) & (pool.shares(0.0, is_allowed) > 0)
        rng, features = self.rng, np.flatnonzero(is_allowed)
        members = pool.code[is_member if is_member.any() else pool.lengths > 0]
        drawn, n_drawn = features, min(max(len(features) // 6, _N_DRAWN[0]), _N_DRAWN[1])
        if len(features) > POOL_SIZE + n_drawn:
            drawn = features[(uniforms(rng, n_drawn) * len(features)).astype(np.int64)]
        features = np.unique(np.concatenate([drawn, _reads(members), cells.programs.features]))
        self._gather(features, cells)
        width = members.shape[1]
        members = _renumbered(members, self._numbers)
        member_gains = self._gains(self._bids(members))
        bars = member_gains.max(axis=0) * np.float32(_BAR)
        elders = members[choose_cover(member_gains, members, 0 * bars, _N_PARENTS)]

        code, gains = plain_bidders(np.arange(len(features)), width), self._gains(self.table)
        gains[_reads(members[members["op"][:, 1] == 0])] = 0  # those that the pool bids already
        palette = self._palette(material)
        for generation in range(effort.n_generations):
            best = code[choose_cover(gains, code, bars, _N_PARENTS)]
            blank = np.zeros((effort.n_children, width), INSTRUCTION)
            family = _stacked([best, elders, blank] if generation else [elders, best, blank])
            lengths, n_parents = (family["op"] != 0).sum(axis=1), len(best) + len(elders)
            n_bred = len(family) - (0 if generation else int(_P_FRESH * len(blank)))
            homes = np.zeros(len(family), np.int64)
            breed_edits(rng, family[:n_bred], lengths, homes, n_parents, palette, 0.0)
            draw_pairs(rng, family[n_bred:], _reads(family[:n_parents]), palette)
            children = family[n_parents:]
            code = _stacked([code, children])
            gains = np.concatenate([gains, self._gains(self._bids(children))])
        lucky = int(uniforms(rng, 1)[0] * len(features))
        winners = code[np.append(choose_cover(gains, code, bars, _N_WINNERS), lucky)]
        return self.newcomers(_renumbered(winners, features))

    def _gather(self, features: np.ndarray, cells: Trees) -> None:
        """Take the table of `features`, and the `columns` with each point's leaf in `cells`."""
        backend, self._numbers = self.backend, np.zeros(len(self.run.features), np.int64)
        self._numbers[features] = np.arange(len(features))
        self.table = self.run.backend.take(self.run.features, features, self.points)
        self._columns = self.run.backend.take(self._sample, np.array([0, 1, 1]), self.points)
        self.run.formulas.zero_near.store(self.table, self._columns[2:])
        if size := min(len(cells.splits), self.n_points // _CELL_POINTS):
            numbers, sizes = np.arange(size + 1, dtype=np.float32), np.array([size], np.int32)
            cells = replace(cells, sizes=sizes, splits=cells.splits[:size], actions=numbers)
            tape = backend.lower(Jobs.bids(_renumbered(cells.programs.code, self._numbers)))
            backend.add_trees([(cells, tape)], self.table, self._columns[2:])

    def _palette(self, material: Material) -> tuple:
        backend, features = self.backend, np.arange(len(self.table))
        points = (uniforms(self.rng, _N_ANCHORS) * self.n_points).astype(np.int64)
        anchors = backend.fetch(backend.take(self.table, features, points))[:, :_N_ANCHORS]
        opcodes = material.opcodes or _OPERATORS
        return make_palette(np.ascontiguousarray(anchors), opcodes, material.n_registers)

    def _bids(self, code: np.ndarray) -> Array:
        bids = self.backend.empty((len(code), self.table.shape[1]), np.float32)
        self.backend.store(self.backend.lower(Jobs.bids(code)), self.table, bids)
        return bids

    def _gains(self, bids: Array) -> np.ndarray:
        columns = (self._columns, self.n_points, N_CELLS)
        return self.backend.threshold_gains(bids, *columns, self._limits)
