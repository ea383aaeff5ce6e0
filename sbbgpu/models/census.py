"""What a model did on its training rows, kept with it so that it can be read without them."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from sbbgpu.backends.arrays import off_gpu
from sbbgpu.models.auctions import Auctions, Bidding
from sbbgpu.models.model import Form
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.stack import Stack
from sbbgpu.tables.features import Features

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
MAX_ROWS = 8192
_MIN_ROWS = 512
_BUDGET = 1 << 22  # bids, over all the models of a front
_MIX = np.uint64(0x9E3779B97F4A7C15)  # odd, and spreads a word's bits
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, and follow no period in the rows


class Tally(NamedTuple):
    """One model's auctions, summed over rows."""

    wins: np.ndarray  # per seat
    chosen: np.ndarray  # per action, up to the last that any row got
    margins: np.ndarray  # (chosen actions, QUANTILES)

    @classmethod
    def of(cls, form: Form, chunks: Iterable[Auctions]) -> Tally:
        wins, choices, margins = np.zeros(len(form.teams.members), np.int64), [], []
        for auctions in chunks:
            wins += auctions.wins.sum(axis=1, dtype=np.int32)
            choices.append(auctions.choices)
            margins.append(auctions.margins)
        choice, margin = np.concatenate(choices), np.concatenate(margins)
        chosen = np.bincount(choice)
        sizes = chosen[chosen > 0, None]
        ranks = sizes.cumsum(axis=0) - sizes + (sizes * QUANTILES).astype(np.intp)
        return cls(wins, chosen, margin[np.lexsort((margin, choice))[ranks]].astype(float).round(4))

    @property
    def n_rows(self) -> int:
        return int(self.chosen.sum())


@dataclass(frozen=True, eq=False)
class Census:
    """A tally for each model of a fit, and its population's coverage. It holds no row's values."""

    tallies: dict[str, Tally] = field(default_factory=dict)  # by the form's fingerprint
    # Per member of the population, best first: its mean outcome, and that of the best so far.
    coverage: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))

    def tally(self, form: Form) -> Tally | None:
        tally = self.tallies.get(_fingerprint(form, _contents(form)))
        return tally if tally and len(tally.wins) == len(form.teams.members) else None

    def to_json(self) -> dict[str, Any]:
        tallies = {key: [part.tolist() for part in tally] for key, tally in self.tallies.items()}
        return {"tallies": tallies, "coverage": self.coverage.tolist()}

    @classmethod
    def from_json(cls, document: Any) -> Census:
        """The inverse of `to_json`. None, from a file without a census, gives an empty one."""
        if document is None:
            return cls()
        tallies = {}
        for key, (wins, chosen, margins) in document["tallies"].items():
            shape = (np.count_nonzero(chosen), len(QUANTILES))
            tally = Tally(_numbers(wins, -1), _numbers(chosen, -1), _numbers(margins, shape))
            if not tally.n_rows:
                raise ValueError("the census counts no rows")
            tallies[key] = tally
        return cls(tallies, _numbers(document["coverage"], (-1, 2), signed=True))


def take_census(
    features: Features,
    forms: Sequence[Form],
    X: Any,
    labels: np.ndarray | None = None,
    *,
    population: Hierarchy | None = None,
    outcomes: np.ndarray | None = None,
) -> Census:
    """Tally `forms` on up to `MAX_ROWS` rows spread over `X`, which `Columns.to_numbers` gave.

    The coverage comes from `outcomes` (hosts, points). With `labels`, it comes from the hits of
    the roots of `population`, or else of `forms`.
    """
    size = max(_MIN_ROWS, _BUDGET // (1 + sum(len(form.teams.members) for form in forms)))
    has_trees = any(isinstance(form, Stack) and form.trees for form in forms)
    rows = spread_rows(X.shape[0], _MIN_ROWS if has_trees else min(size, MAX_ROWS))
    bidding = Bidding(features, [*forms, *filter(None, [population])], off_gpu(X[rows]))
    tallies, choices, sums = {}, [], _TreeSums(bidding)
    for form in forms:
        contents = _contents(form)
        auctions = bidding.hold(form, sums.of(cast(Stack, form), contents) if contents else None)
        tallies[_fingerprint(form, contents)] = Tally.of(form, [auctions])
        choices.append(auctions.choices)
    if population:
        programs, roots = bidding.renumber(population.programs), population.roots
        choices = bidding.evaluator.choices(
            programs, population.teams, population.actions, roots=roots
        )
    if labels is not None:
        outcomes = np.equal(choices, labels[rows])
    return Census(tallies) if outcomes is None else Census(tallies, cumulative_coverage(outcomes))


class _TreeSums:
    """What stacks' trees add to the scores. A stack goes on from an earlier one that it extends."""

    def __init__(self, bidding: Bidding) -> None:
        self._bidding = bidding
        self._done: list[tuple[list[bytes], int, np.ndarray]] = []  # contents, trees and sums

    def of(self, stack: Stack, contents: list[bytes]) -> np.ndarray:
        first = 0
        sums = np.zeros((len(stack.offsets), self._bidding.evaluator.n_points), np.float32)
        for earlier, n_trees, earlier_sums in reversed(self._done):
            if all(map(bytes.startswith, contents, earlier)):
                first, sums = n_trees, earlier_sums.copy()
                break
        self._bidding.add(stack.trees[first:], sums)
        self._done.append((contents, len(stack.trees), sums))
        return sums


def cumulative_coverage(outcomes: np.ndarray) -> np.ndarray:
    """Figure 4.20 of the thesis, from the (hosts, points) `outcomes`. See `Census.coverage`."""
    means = outcomes.mean(axis=1, dtype=float)
    order = np.argsort(-means, kind="stable")
    together = np.maximum.accumulate(outcomes[order]).mean(axis=1, dtype=float)
    return np.stack([means[order], together], axis=1).round(5)


def spread_rows(n_rows: int, count: int) -> np.ndarray:
    """All rows, or one from each of `count` equal stretches of them."""
    if n_rows <= count:
        return np.arange(n_rows)
    edges = np.arange(count + 1) * n_rows // count
    return edges[:-1] + (np.arange(count) * _GOLDEN % 1 * np.diff(edges)).astype(np.intp)


def _contents(form: Form) -> list[bytes]:
    """Its trees, if any, whatever their programs' order and padding, which a file does not keep."""
    if not isinstance(form, Stack) or not (trees := form.trees):
        return []
    code = trees.programs.code
    hashes = (is_real := code["op"] != 0).cumsum(axis=1, dtype=np.uint64)  # from their places
    for name in ("op", "dest", "mode", "source"):
        hashes = (hashes + code[name]) * _MIX
    hashes = (hashes + code["constant"].view("<u4")) * _MIX
    programs = ((hashes ^ hashes >> 32) * _MIX >> 32).sum(axis=1, where=is_real).astype("<u4")
    leaves, used, thresholds, _ = trees.splits.view("<u4").reshape(-1, 4).T
    splits = programs.take(used) + thresholds + leaves * 0x9E3779B1
    return [array.tobytes() for array in (trees.outputs, trees.sizes, trees.actions, splits)]


def _fingerprint(form: Form, contents: list[bytes]) -> str:
    code = form.programs.code
    rest = (form.scales, form.outputs, form.offsets) if isinstance(form, Stack) else (form.actions,)
    checksums = list(map(zlib.crc32, contents))
    numbers = np.concatenate([form.teams.members, form.teams.sizes, *rest, checksums]).astype("<f8")
    return hashlib.sha256(code[code["op"] != 0].tobytes() + numbers.tobytes()).hexdigest()[:16]


def _numbers(values: Any, shape: Any, signed: bool = False) -> np.ndarray:
    array = np.array(values, float).reshape(shape)
    if not (abs(array) < 1e300).all() or not (signed or (array >= 0).all()):
        raise ValueError("the census has an impossible number")
    return array
