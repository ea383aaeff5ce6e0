"""How a tape and its points are spread over a GPU's blocks and warps."""

from typing import NamedTuple

import numpy as np

from sbbgpu.programs.lowering import Jobs, lower
from sbbgpu.programs.tape import Tape, Target

WARP = 32
POINTS = (16, 8, 4)  # per thread. More spreads the cost of dispatch; fewer makes slots smaller.
LARGEST_TILE, SMALLEST_TILE = WARP * POINTS[0], WARP * POINTS[-1]


class Tuning(NamedTuple):
    """Launch parameters. They change the speed, never a result."""

    points: int = 16  # the most per thread
    warps: int = 16  # the most per block; 16 warps of 128 registers fill a multiprocessor
    waves: int = 8  # blocks per multiprocessor to aim for, so that the last ones matter little
    segment_steps: int = 64  # short segments balance well and need few slots
    share: bool = True  # sharing sub-expressions saves steps, and costs slots
    chunk_values: int = 1 << 24  # the most that travel to or from the host at once


class Hardware(NamedTuple):
    multiprocessors: int
    shared_bytes: int  # the most that one block can have

    @property
    def max_slots(self) -> int:
        return self.shared_bytes // (4 * SMALLEST_TILE)


class Plan(NamedTuple):
    """One launch. Each tile gets `groups` blocks, and each of their warps one part of the tape."""

    points: int
    warps: int
    groups: int
    blocks: int
    shared_bytes: int
    cuts: np.ndarray  # each part's first step, then the end, counted from the first segment


def padded_length(n_points: int) -> int:
    """The length of a table's rows: whole tiles, of the smallest kind that holds a short row."""
    tile = min((WARP * p for p in POINTS if WARP * p >= n_points), default=LARGEST_TILE)
    return max(1, -(-n_points // tile)) * tile


def lower_within(jobs: Jobs, tuning: Tuning, max_slots: int) -> Tape:
    """A tape for a GPU whose blocks have room for `max_slots`."""
    for share in (tuning.share, False):
        tape = lower(jobs, Target(tuning.segment_steps, accumulator=True, share=share))
        if tape.n_slots <= max_slots:
            return tape
    raise ValueError(
        f"a team needs {tape.n_slots} values at once, but the GPU's shared memory "
        f"holds {max_slots}; defer to fewer teams, or use device='cpu'"
    )


def plan_launch(
    tape: Tape, table_shape: tuple[int, int], n_points: int, hardware: Hardware, tuning: Tuning
) -> Plan:
    """Plan for the first `n_points` of a table. The tape has at most `hardware.max_slots`."""
    points, warps = _block_shape(tape.n_slots, table_shape, hardware, tuning)
    tiles = -(-n_points // (WARP * points))
    starts = tape.segments[:, 0] - tape.segments[0, 0]
    n_segments = len(starts) - 1
    # Scarce work goes into smaller blocks, so that it reaches every multiprocessor.
    warps = min(warps, n_segments, -(-n_segments * tiles // hardware.multiprocessors))
    groups = min(-(-n_segments // warps), max(1, tuning.waves * hardware.multiprocessors // tiles))
    shared_bytes = warps * tape.n_slots * 4 * WARP * points
    return Plan(points, warps, groups, tiles * groups, shared_bytes, _cut(starts, groups * warps))


def _block_shape(
    n_slots: int, table_shape: tuple[int, int], hardware: Hardware, tuning: Tuning
) -> tuple[int, int]:
    """The most points per thread at which nearly all warps find room for their slots."""
    n_features, length = table_shape
    for points in POINTS:
        tile = WARP * points
        # Shared memory is carved out of L1, which has to keep the tile's features.
        room = hardware.shared_bytes - min(4 * tile * n_features, hardware.shared_bytes // 3)
        warps = min(tuning.warps, room // max(1, 4 * tile * n_slots))
        if points <= tuning.points and length % tile == 0 and 4 * warps >= 3 * tuning.warps:
            break
    # A multiprocessor deals warps to four schedulers, and a block waits for the busiest.
    return points, warps // 4 * 4 or max(1, warps)


def _cut(starts: np.ndarray, n_parts: int) -> np.ndarray:
    """Choose among the segments' `starts`, so that the parts have about equally many steps."""
    if n_parts >= len(starts) - 1:
        return starts[np.minimum(np.arange(n_parts + 1), len(starts) - 1)]
    middles = (starts[:-1] + starts[1:]) / 2
    return starts[np.searchsorted(middles, np.arange(n_parts + 1) * (starts[-1] / n_parts))]
