"""`DeepLevels`: a stack's trees, as conditions on the user's columns."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sbbgpu.models.model import Model
from sbbgpu.programs.encoding import FEATURE
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.trees import Trees
from sbbgpu.reports.formulas import Formulas
from sbbgpu.reports.nodes import Node


class Tree(NamedTuple):
    root: int  # its first split
    size: int  # in splits, each of which is a team
    output: int
    level: int  # from 1
    weight: float  # its share of the training gain


class TreeBidder(NamedTuple):
    """A distinct program, which may bid in many teams of many trees."""

    number: int  # after those of the voters' bidders, by falling share
    program: int
    n_teams: int
    share: float  # of the training gain
    n_instructions: int
    columns: list[int]


class Fork(NamedTuple):
    """A split. It leads to another, or to `~i` for action i."""

    condition: Node
    yes: int
    no: int


def columns_read(model: Model, programs: Programs) -> list[list[int]]:
    """By each program."""
    code, column_of = programs.code, model.features.specs["column"]
    reads = (code["op"] != 0) & (code["mode"] == FEATURE)
    rows = zip(code["source"], reads, strict=True)
    return [sorted(set(column_of[sources[own]].tolist())) for sources, own in rows]


class DeepLevels:
    """Formulas are made only when asked for, because there may be 250,000 splits."""

    def __init__(self, model: Model, formulas: Formulas, spread: float) -> None:
        self._model, self._formulas, self._spread = model, formulas, spread
        self._stack = model.form if isinstance(model.form, Stack) else Stack.of([], [])
        self.trees: Trees = self._stack.trees
        self._gains = self.trees.splits["gain"].clip(0).astype(float)
        # That of the whole stack, which shares are of.
        self.total_gain = self._stack.gains.clip(0).astype(float).sum() + self._gains.sum() or 1.0
        self._bids: dict[int, Node] = {}

    def __len__(self) -> int:
        return len(self.trees)

    @cached_property
    def levels(self) -> list[Tree]:
        """In the order in which they are run."""
        trees, roots, levels = self.trees, self.trees.starts[:-1], []
        counts = np.bincount(self._stack.outputs, minlength=len(self._stack.offsets)).tolist()
        weights = np.add.reduceat(self._gains, roots) / self.total_gain
        arrays = (roots, trees.sizes, trees.outputs, weights)
        for root, size, output, weight in zip(*(a.tolist() for a in arrays), strict=True):
            counts[output] += 1
            levels.append(Tree(root, size, output, counts[output], weight))
        return levels

    @cached_property
    def bidders(self) -> list[TreeBidder]:
        programs, seen = self.trees.programs, dict[bytes, int]()
        texts = (row[row["op"] != 0].tobytes() for row in programs.code)
        firsts = np.array([seen.setdefault(text, i) for i, text in enumerate(texts)], np.intp)
        used = firsts[self.trees.splits["program"]]
        counts, shares = np.bincount(used), np.bincount(used, self._gains) / self.total_gain
        order = sorted(seen.values(), key=lambda program: -shares[program])
        lengths, columns = programs.lengths.tolist(), columns_read(self._model, programs)
        return [
            TreeBidder(number, p, int(counts[p]), float(shares[p]), lengths[p], columns[p])
            for number, p in enumerate(order, len(self._stack.teams.members) + 1)
        ]

    def formula(self, bidder: TreeBidder) -> Node:
        """Its bid without an outer scale and shift, which only move the thresholds."""
        return self._unscaled(self._bid(bidder.program))

    def fork(self, split: int) -> Fork:
        _, program, threshold, _ = self.trees.splits[split].tolist()
        algebra, bid, side = self._formulas, self._bid(program), 1
        if bid.kind == "sum" and len(bid.args) > 1 and not bid.can_overflow:  # `compare` does one
            scale = bid.data[1][0]
            threshold, side = (threshold - bid.constant) / scale, 1 if scale > 0 else -1
            bid = self._unscaled(bid)
        condition = algebra.compare(bid, algebra.number(threshold), side)
        no, yes = self.trees.links[split].tolist()
        if condition.kind == "sum" and condition.args:  # 1 - [condition]
            return Fork(condition.args[0], no, yes)
        return Fork(condition, yes, no)

    def action(self, link: int) -> float:
        """What a leaf adds, in the user's units."""
        return self._spread * float(self.trees.actions[~link])

    def path(self, tree: Tree, bids: np.ndarray) -> list[int]:
        """The splits that a row with these `bids` passes, and then its leaf."""
        splits, links, path = self.trees.splits, self.trees.links, [tree.root]
        while path[-1] >= 0:
            _, program, threshold, _ = splits.item(path[-1])
            path.append(links.item(path[-1], int(bids.item(program) > threshold)))
        return path

    def columns(self, splits: list[int]) -> set[int]:
        """Those that the splits' programs read."""
        programs = self.trees.programs[self.trees.splits["program"][splits]]
        return set(self._model.features.specs["column"][programs.features].tolist())

    def _bid(self, program: int) -> Node:
        if program not in self._bids:
            self._bids[program] = self._formulas.of(self.trees.programs.code[program])
        return self._bids[program]

    def _unscaled(self, bid: Node) -> Node:
        if bid.kind != "sum" or bid.is_number or bid.can_overflow:
            return bid
        return self._formulas.sum((c / bid.data[1][0], term) for c, term in bid.terms)
