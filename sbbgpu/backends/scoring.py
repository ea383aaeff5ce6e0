"""`Scorer`: a stack, lowered for one device."""

from collections.abc import Iterator

from sbbgpu.backends.backend import Array, Backend
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.tape import Tape
from sbbgpu.programs.trees import Trees

_PART_PROGRAMS = 160  # whose bids on a tile stay in a CPU's second cache


def _parts(trees: Trees) -> Iterator[Trees]:
    """Consecutive trees share most of their programs, so a part needs only a few."""
    first, programs, starts = 0, set[int](), trees.starts.tolist()
    used = trees.splits["program"].tolist()
    for tree in range(len(trees)):
        programs |= (own := set(used[starts[tree] : starts[tree + 1]]))
        if len(programs) > _PART_PROGRAMS and tree > first:
            yield trees[first:tree]
            first, programs = tree, own
    if len(trees):
        yield trees[first:]


def lower_trees(backend: Backend, trees: Trees) -> list[tuple[Trees, Tape]]:
    """The trees as `Backend.add_trees` takes them."""
    return [(part, backend.lower(Jobs.bids(part.programs.code))) for part in _parts(trees)]


class Scorer:
    def __init__(self, backend: Backend, stack: Stack) -> None:
        self._tape = backend.lower(Jobs.bids(stack.scorers))
        self._trees = lower_trees(backend, stack.trees)

    def __call__(self, backend: Backend, table: Array, scores: Array) -> None:
        """Write a row of `scores` per output. `backend` is on the same device as the first."""
        backend.store(self._tape, table, scores)
        if self._trees:
            backend.add_trees(self._trees, table, scores)
