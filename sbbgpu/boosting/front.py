"""The front of size against held-out loss, from all the states that a fit went through."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sbbgpu.boosting.state import Candidate, RunState
from sbbgpu.programs.stack import Stack

_SIZE_PRICE = 0.005  # at 1,000 instructions, a model twice as large must cut the loss by this share
_NO_LOSS = 1e-7  # below this is rounding
_SPACING = 1.15  # the least ratio of sizes between neighbours on the front


class FrontPoint(NamedTuple):
    stack: Stack
    loss: float
    score: float
    size: int  # with the rates that it reads


def _improvements(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those with a lower loss than any of their size or less, smallest first."""
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda c: (c.size, c.loss)):
        if not kept or candidate.loss < kept[-1].loss:
            kept.append(candidate)
    return kept


def _thin(improvements: list[Candidate]) -> list[Candidate]:
    kept, limit = [], math.inf
    for candidate in reversed(improvements):
        if candidate.size <= limit:
            kept.append(candidate)
            limit = candidate.size / _SPACING
    return kept


def carry_over(
    front: Sequence[FrontPoint], start: Stack, candidates: Sequence[Candidate]
) -> list[Candidate]:
    """Join a warm start's candidates, the first of which is `start`, to the front below it.

    `start` has been judged twice, and may have trained on rows that are now held out. The fit that
    judged it more kindly has its figures moved to agree with the other.
    """
    then, now = next(point for point in front if point.stack is start), candidates[0]
    earlier = [
        Candidate("", size, stack.n_levels, loss, score, RunState.of(stack))
        for stack, loss, score, size in front
        if size < then.size
    ]
    loss_gap, score_gap = now.loss - then.loss, then.score - now.score
    return [
        c._replace(loss=c.loss + max(0, sign * loss_gap), score=c.score - max(0, sign * score_gap))
        for sign, group in [(1, earlier), (-1, candidates)]
        for c in group
    ]


def _cost(candidate: Candidate) -> float:
    """The loss plus a price on size. Under a user's fitness a loss may be negative."""
    loss = candidate.loss if abs(candidate.loss) > _NO_LOSS else _NO_LOSS
    return loss + abs(loss) * _SIZE_PRICE * math.sqrt(math.sqrt(candidate.size))


def default_of(candidates: Sequence[Candidate]) -> Candidate:
    """The one with the lowest loss after a price on size."""
    return min(_improvements(candidates), key=_cost)


def make_front(
    candidates: Sequence[Candidate], size_of: Callable[[Stack], int]
) -> tuple[list[FrontPoint], int]:
    """The front by size, with the best one-level stacks added, and the default's index."""
    candidates = [
        c for c in candidates if c.n_levels > 1 or not c.run.n_trees
    ]  # or it is no one team
    best = _improvements(candidates)
    last = [id(c) for c in best].index(id(default_of(best)))
    single = _improvements([c for c in candidates if c.n_levels <= 1])
    chosen = {id(c): c for c in [best[-1], *_thin(best[: last + 1]), *_thin(single)]}
    stacks = {key: candidate.run.stack for key, candidate in chosen.items()}
    points = {
        k: FrontPoint(stacks[k], c.loss, c.score, size_of(stacks[k])) for k, c in chosen.items()
    }
    order = sorted(points, key=lambda key: points[key].size)
    return [points[key] for key in order], order.index(id(best[last]))
