"""The tape: the flat list of steps that the CPU and CUDA kernels interpret.

A tape answers a list of jobs, each one program's bid or one team's choice. It is cut into
segments that share nothing, so they can run in any order. A step reads operands `a` and `b`:

| `op` | Effect |
|---|---|
| an opcode | result = operator(r=a, y=b, k) |
| `OPEN` | start an auction, whose best bid so far is `a`, for action `b` |
| `OFFER` | where `a` exceeds the best bid, it becomes the best bid and `b` the action |
| `CLOSE` | result = the winning action |
| `EMIT` | `a` answers the job whose index is the integer `b` |

Auctions do not nest, but operator steps come between the steps of one. A result goes to slot
`dest`, unless that is `NO_SLOT`. An operand's kind is `SLOT`, `FEATURE`, `CONSTANT` (the field
holds float32 bits) or, on tapes lowered for an accumulator, `PREVIOUS`: the result of the step just
before. Unused operands are the constant 0.
"""

from typing import NamedTuple

import numpy as np

STEP = np.dtype(
    [("op", "u1"), ("kinds", "u1"), ("dest", "<i2"), ("a", "<i4"), ("b", "<i4"), ("k", "<f4")]
)  # `kinds` holds a's kind in its low four bits and b's in the high four
SLOT, FEATURE, CONSTANT, PREVIOUS = range(4)  # the first three match an instruction's modes
CLOSE, OPEN, OFFER, EMIT = range(60, 64)
NO_SLOT, MAX_SLOTS = -1, 2**15 - 1


class Target(NamedTuple):
    """How a back end wants its tapes."""

    segment_steps: int  # a segment ends with the job that brings it to this many steps
    accumulator: bool = False  # whether operands may be `PREVIOUS`
    share: bool = True  # whether equal sub-expressions in a segment are computed once


class Tape(NamedTuple):
    steps: np.ndarray
    segments: np.ndarray  # int64 (segments + 1, 2): each one's first step and job, then the totals
    n_slots: int

    @property
    def n_jobs(self) -> int:
        return int(self.segments[-1, 1])

    @property
    def n_operations(self) -> int:
        """The instructions really executed per point."""
        return int(np.count_nonzero(self.steps["op"] < CLOSE))
