"""What happens to bids inside the kernels: the auction, and the sums taken over points.

Like the operators, these are traced once and emitted for every back end.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sbbgpu.programs.arithmetic import LARGEST, ROUNDER, clean, clip, minimum
from sbbgpu.programs.tracing import Operand, Value, bits, equal, fma, select, variable

TERM_LIMIT = 2**22  # the largest magnitude of one point's term

# A floating measure scales each block of points by its largest size, whose top bits pick a bin.
# In bin `b` the scale is 2^(122 - 8b), which brings the block's sizes below 8.
BLOCK, N_BINS, BIN_SHIFT = 128, 32, 26
FIRST_SCALE_BITS = (127 + 122) << 23


def _offer(bid: Value, action: Value, best: Value, choice: Value) -> list[Value]:
    """The new best bid and choice. Only a higher bid wins, so the earliest member takes a tie."""
    return [select(bid > best, bid, best), select(bid > best, action, choice)]


OFFER_INPUTS = ("bid", "action", "best", "choice")
OFFER_GRAPH = _offer(*map(variable, OFFER_INPUTS))


@dataclass(frozen=True)
class Measure:
    """Sums over points, per job, of terms computed from the job's value and per-point columns.

    `function(value, *columns)` gives each term as two factors. Their product, at most `TERM_LIMIT`
    in magnitude, is rounded to an integer, so the order of summing cannot matter. Every term must
    be 0 where all columns are 0, as they are on the padding after the last point.

    A floating measure has a `size(value, *columns)`, which is clean and never negative. Its
    `function` gets only the scaled size, and each bin has its own sums.
    """

    name: str
    columns: tuple[str, ...]
    function: Callable[..., list[tuple[Operand, Operand]]]
    size: Callable[..., Value] | None = None

    @property
    def width(self) -> int:
        """The sums per job."""
        return len(self.graph) * (N_BINS if self.size else 1)

    @cached_property
    def size_graph(self) -> Value:
        assert self.size
        return self.size(variable("value"), *map(variable, self.columns))

    @cached_property
    def graph(self) -> list[Value]:
        """The int32 terms, each too large by `ROUNDER_BITS`, which kernels take off in bulk."""
        if self.size:
            factors = self.function(variable("value") * variable("scale"))
        else:
            factors = self.function(variable("value"), *map(variable, self.columns))
        return [bits(fma(a, b, ROUNDER)) for a, b in factors]


def _hits(choice: Value, label: Value, high: Value, low: Value) -> list[tuple[Operand, Operand]]:
    hit = select(equal(choice, label), 1.0, 0.0)
    return [(hit, high), (hit, low)]


# The weight of the points whose label is chosen. A weight comes as two digits in base TERM_LIMIT.
HITS = Measure("hits", ("label", "high", "low"), _hits)


def _moments(value: Value, slope: Value, curvature: Value) -> list[tuple[Operand, Operand]]:
    bid = clip(value)
    weighted = curvature * bid
    return [(slope, bid), (curvature, bid), (weighted, bid)]


# What a Newton step on a clipped bid's scale and offset needs.
MOMENTS = Measure("moments", ("slope", "curvature"), _moments)


def _total(value: Value, weight: Operand) -> list[tuple[Operand, Operand]]:
    minus_whole = ROUNDER - fma(value, weight, ROUNDER)
    return [(value, weight), (fma(value, weight, minus_whole), float(TERM_LIMIT))]


# The weighted sum of the values, as a whole part and a fraction in units of 1 / TERM_LIMIT.
TOTAL = Measure("total", ("weight",), _total)


def _half_error(value: Value, target: Value) -> Value:
    return abs(fma(value, 0.5, target * -0.5))  # the whole could overflow


# Weighted errors at any magnitude. `root` is the square root of a weight, and at most 1.
SQUARED = Measure(
    "squared",
    ("target", "root"),
    lambda size: _total(size, size * 2.0**16),
    lambda value, target, root: clean(_half_error(value, target) * root),
)
ABSOLUTE = Measure(
    "absolute",
    ("target", "root"),
    lambda size: _total(size, 2.0**19),
    lambda value, target, root: clean(_half_error(value, target) * root * root),
)

MEASURES = (HITS, MOMENTS, TOTAL, SQUARED, ABSOLUTE)

# What a kernel can store in place of a job's value: its error against a target. Keyed by sink.
DISTANCE, MISMATCH = -3, -4
OUTCOMES = {
    DISTANCE: clean(minimum(abs(variable("value") - variable("target")), LARGEST)),
    MISMATCH: select(equal(variable("value"), variable("target")), 0.0, 1.0),
}


class Outcome(NamedTuple):
    sink: int  # a key of `OUTCOMES`
    targets: Any  # a table, whose first row is read
