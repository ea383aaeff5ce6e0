"""The CPU's tile interpreter, which dispatches once per step, or pair of steps, per tile."""

from typing import NamedTuple

import numpy as np

from sbbgpu.backends.cpu_loops import (
    CACHE_LINE,
    CONVERT,
    COPY,
    PAIRS,
    fill_constant,
    prefetch_line,
    run_offer,
    run_operator,
    run_outcome,
    run_pair,
    store_row,
)
from sbbgpu.backends.cpu_sums import add_measure
from sbbgpu.backends.cpu_vectors import LANES
from sbbgpu.backends.measures import BLOCK
from sbbgpu.jit import folded, jit, pick
from sbbgpu.programs.tape import (
    CLOSE,
    CONSTANT,
    EMIT,
    FEATURE,
    NO_SLOT,
    OFFER,
    OPEN,
    PREVIOUS,
    Target,
)

TARGET = Target(segment_steps=8192, accumulator=True)
TILE = 1024  # points; a slot is then 4 KiB, so the busy ones stay in L1

_SLOT_VALUES = 1 << 20  # tiles shrink to keep all slots together below this
_WIDE = 64  # a tile of more features does not stay in L2
_BURST = 16 * CACHE_LINE  # bytes of the next output row that each step prefetches


class _Rows(NamedTuple):
    """Where a tile's rows begin, and the bytes from one to the next."""

    slots: int
    slot_pitch: int
    features: int
    pitch: int


@folded
def _locate(kind: int, field: int, rows: _Rows, latest: int, buffer: int) -> tuple[int, int]:
    """An operand's address and stride."""
    if kind == CONSTANT:
        fill_constant((buffer, field))
        return buffer, 0
    feature, slot = rows.features + field * rows.pitch, rows.slots + field * rows.slot_pitch
    return pick(kind == PREVIOUS, latest, pick(kind == FEATURE, feature, slot)), 4


@folded
def _pair(step: np.void, following: np.void) -> tuple[int, int, int]:
    """Two steps' number in `PAIRS` or 0, and the kind and field of the second's other operand."""
    a_kind, b_kind = np.int64(following["kinds"]) & 15, np.int64(following["kinds"]) >> 4
    as_y = b_kind == PREVIOUS
    number = PAIRS[step["op"], following["op"], np.uint8(as_y)]
    is_passed_on = (step["dest"] == NO_SLOT) & ((a_kind == PREVIOUS) != as_y)
    field = pick(as_y, following["a"], following["b"])
    return pick(is_passed_on, number, 0), pick(as_y, a_kind, b_kind), field


@folded
def _feature_of(step: np.void, rows: _Rows, otherwise: int) -> int:
    """The address of a feature that a step reads."""
    address = pick(step["kinds"] & 15 == FEATURE, rows.features + step["a"] * rows.pitch, otherwise)
    return pick(step["kinds"] >> 4 == FEATURE, rows.features + step["b"] * rows.pitch, address)


@jit
def interpret(
    steps: np.ndarray,
    n_slots: int,
    table: np.ndarray,
    start: int,
    stop: int,
    sink: int,
    out: int,
    out_pitch: int,
    columns: int,
) -> None:
    """Run whole segments on points `start` (a multiple of `BLOCK`) to `stop`.

    Job `j` goes to the row at address `out + j * out_pitch`: for a negative `sink`, its values or
    outcomes, stored in that manner; otherwise its int64 sums of `MEASURES[sink]`. Outcomes and
    measures read the table at address `columns`. The scratch memory is this call's own.
    """
    tile = min(TILE, max(BLOCK, _SLOT_VALUES // (n_slots + 3) & -BLOCK))
    tile = min(tile, (stop - start + LANES - 1) & -LANES)
    slot_pitch, pitch = 4 * tile, table.strides[0]
    scratch = np.empty((n_slots + 3) * tile + 4 * LANES, np.float32)
    a_buffer = (int(np.int64(scratch.ctypes.data)) + CACHE_LINE - 1) & -CACHE_LINE
    b_buffer, z_buffer, best = a_buffer + 4 * LANES, a_buffer + 8 * LANES, a_buffer + 12 * LANES
    choice, slots = best + slot_pitch, best + 3 * slot_pitch  # between them lies slot `NO_SLOT`
    latest = ahead = limit = best  # `ahead` to `limit` is output that is still to be prefetched
    for first in range(start, stop, tile):
        count = min(tile, stop - first)
        padded = (count + LANES - 1) & -LANES
        rows = _Rows(slots, slot_pitch, int(np.int64(table.ctypes.data)) + 4 * first, pitch)
        stores_directly = sink == COPY and count == padded
        index = 0
        while index < len(steps):
            step = steps[np.uint64(index)]
            index += 1
            op, kinds, k = np.int64(step["op"]), np.int64(step["kinds"]), step["k"]
            a, a_stride = _locate(kinds & 15, np.int64(step["a"]), rows, latest, a_buffer)
            if op == EMIT:  # no auction is open, so `best` is free
                row, targets = out + step["b"] * out_pitch, columns + 4 * first
                if sink >= 0:
                    add_measure((sink, row, a, a_stride, targets, pitch, padded, best))
                    continue
                row, manner = row + 4 * first, sink
                if sink < CONVERT:
                    run_outcome((sink, best, a, a_stride, targets, padded))
                    a, a_stride, manner = best, 4, COPY
                if a != row or manner != COPY:
                    store_row((row, a, a_stride, count, manner))
                ahead, limit = row + out_pitch, row + out_pitch + 4 * padded
                continue
            b, b_stride = _locate(kinds >> 4, np.int64(step["b"]), rows, latest, b_buffer)
            if op < CLOSE:  # then a step follows, since a segment ends with `EMIT`
                following = steps[np.uint64(index)]
                pair, z_kind, z_field = _pair(step, following)
                z = z_stride = 0
                if pair:
                    z, z_stride = _locate(z_kind, z_field, rows, latest, z_buffer)
                    index += 1
                    step, following = following, steps[np.uint64(index)]
                latest = slots + step["dest"] * slot_pitch
                if stores_directly:
                    is_emitted = (following["op"] == EMIT) & (following["kinds"] & 15 == PREVIOUS)
                    row = out + following["b"] * out_pitch + 4 * first
                    latest = pick(is_emitted & (step["dest"] == NO_SLOT), row, latest)
                if ahead < limit:
                    for offset in range(0, _BURST, CACHE_LINE):
                        prefetch_line((ahead + offset,))
                    ahead += _BURST
                if pair:
                    run_pair(
                        (pair, latest, a, a_stride, b, b_stride, k, z, z_stride, step["k"], padded)
                    )
                else:
                    needed = _feature_of(following, rows, latest) if len(table) > _WIDE else latest
                    run_operator((op, latest, a, a_stride, b, b_stride, k, padded, needed))
            elif op == OFFER:
                run_offer((a, a_stride, b, b_stride, best, choice, padded))
            elif op == OPEN:
                store_row((best, a, a_stride, padded, COPY))
                store_row((choice, b, b_stride, padded, COPY))
            else:
                latest = slots + step["dest"] * slot_pitch
                store_row((latest, choice, 4, padded, COPY))
    scratch[0] = 0  # keeps the array alive until here; all other uses go by address
