"""How tapes and trees, and their points, are spread over a GPU's blocks and warps."""

from typing import NamedTuple

import numpy as np

from sbbgpu.jit import jit
from sbbgpu.programs.lowering import Jobs, lower
from sbbgpu.programs.tape import Tape, Target

WARP = 32
POINTS = (16, 8, 4)  # per thread. More spreads the cost of dispatch; fewer makes slots smaller.
LARGEST_TILE, SMALLEST_TILE = WARP * POINTS[0], WARP * POINTS[-1]
CHUNK = 2048  # of a node's points, per block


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
    n_segments = len(tape.segments) - 1
    # Scarce work goes into smaller blocks, so that it reaches every multiprocessor.
    warps = min(warps, n_segments, -(-n_segments * tiles // hardware.multiprocessors))
    groups = min(-(-n_segments // warps), max(1, tuning.waves * hardware.multiprocessors // tiles))
    shared_bytes = warps * tape.n_slots * 4 * WARP * points
    return Plan(points, warps, groups, tiles * groups, shared_bytes)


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


@jit
def pack_parts(words: np.ndarray, segments: np.ndarray, n_parts: int) -> np.ndarray:
    """The kernel's `cuts`, and the steps behind them. `words` has two for each step of the tape.

    The parts are whole segments, and have about equally many steps.
    """
    first, n_segments = segments[0, 0], len(segments) - 1
    n_steps, head = segments[n_segments, 0] - first, n_parts // 2 + 1
    packed, segment = np.zeros(2 * (head + n_steps + 1), np.int64), 0
    for part in range(n_parts + 1):
        goal = 2 * (first + part * n_steps / n_parts)
        if n_parts >= n_segments:
            segment = min(part, n_segments)
        while n_parts < n_segments > segment and segments[segment : segment + 2, 0].sum() < goal:
            segment += 1
        packed[part] = head + segments[segment, 0] - first
    source, target = words[2 * first :], packed[2 * head :]
    for i in range(2 * n_steps):
        target[i] = source[i]
    return packed


@jit
def plan_chunks(
    divisions: np.ndarray, earlier: np.ndarray, counts: np.ndarray, length: int
) -> tuple[np.ndarray, int]:
    """The `plan` of trees.cu and its number of chunks, from the last plan and its `counts`."""
    n_words = 8 * len(divisions)
    tasks, n_chunks = np.zeros((len(divisions), 8), np.int32), 0
    for i, task in enumerate(tasks):
        for field in range(5):
            task[field] = divisions[i, field]
        parent = task[0]
        task[6] = length if parent < 0 else counts[parent]
        if parent >= 0:
            start, size = earlier[parent // 2 * 8 + 5], earlier[parent // 2 * 8 + 6]
            task[5] = start + parent % 2 * (size - task[6])
        n_chunks += (task[6] + CHUNK - 1) // CHUNK
    plan = np.zeros(n_words + 2 * n_chunks + 2 * len(divisions), np.int32)
    for i, task in enumerate(tasks):
        for field in range(8):
            plan[8 * i + field] = task[field]
        for first in range(0, task[6], CHUNK):
            plan[n_words], plan[n_words + 1] = i, first
            n_words += 2
    return plan, n_chunks
