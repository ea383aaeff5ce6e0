"""What every back end shares in growing trees: the layout of histograms, and a split's gain.

A bid is sorted into one of `N_BINS` bins. A bin of a histogram is one int64, which holds the sum of
its points' slopes in the high half and of their curvatures in the low half. Both are whole numbers,
so the order of adding cannot matter. Histograms lie `GROUP` abreast, as (groups, N_BINS, GROUP).
"""

from typing import NamedTuple

import numpy as np

from sbbgpu.programs.tracing import Value, select, variable

N_BINS, GROUP = 64, 16
TOTAL_UNITS = 2**29  # the expected sum of |slope| + curvature over a sample; 2^31 would overflow
NARROWEST, WIDEST = 1e-20, 1e20  # a range of bids beyond these gains nothing in a search

# A split as it is grown: the leaf that it divides, the column of bins that it cuts, its gain, the
# last bin that goes left, and the sums on both sides.
GROWN = np.dtype([
    ("leaf", "<i4"), ("column", "<i4"), ("gain", "<f4"), ("bin", "<i4"),
    ("left", "<i8"), ("right", "<i8"),
])  # fmt: skip


class Limits(NamedTuple):
    """On one tree's splits, in the units of its derivatives."""

    ridge: float  # added to each leaf's curvature
    least_curvature: float  # a leaf has more
    least_gain: float  # a split gains more
    max_splits: int
    shares: np.ndarray  # float32 per column: how much of a split's gain counts


def _gain(g_left: Value, h_left: Value, g: Value, h: Value, ridge: Value, least: Value) -> Value:
    """Twice the drop in loss, by a quadratic model, or 0 where a side is too light."""
    g_right, h_right = g - g_left, h - h_left
    left, right = h_left + ridge, h_right + ridge
    after = (g_left * g_left * right + g_right * g_right * left) / (left * right)
    return select((h_left > least) & (h_right > least), after - g * g / (h + ridge), 0.0)


GAIN_INPUTS = ("g_left", "h_left", "g", "h", "ridge", "least")
GAIN_GRAPH = _gain(*map(variable, GAIN_INPUTS))
