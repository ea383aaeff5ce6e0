"""Bid profiles: each symbiont's bids on a few fixed points, which no two may share.

A weighted sum of the profile picks a bucket, so a newcomer meets only its near neighbours.
"""

from typing import NamedTuple

import numpy as np

from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.cpu_direct import REGISTER_ROWS, run_program
from sbbgpu.backends.cpu_loops import run_operator
from sbbgpu.jit import helper
from sbbgpu.programs.operators import OPCODES

_TOLERANCE = np.float32(1e-4)
_N_BUCKETS = 8192  # fewer than 1 / _TOLERANCE, so duplicates are at most a bucket apart
_EXP = OPCODES["exp"]


class Profiles(NamedTuple):
    table: np.ndarray  # the points
    registers: np.ndarray  # scratch for `run_program`
    weights: np.ndarray  # per point, adding up to less than _N_BUCKETS
    bids: np.ndarray  # per symbiont and point, after the sigmoid
    buckets: np.ndarray  # per symbiont
    heads: np.ndarray  # per bucket, with a spare at each end: its first symbiont, or -1
    links: np.ndarray  # per symbiont: the next in its bucket, or -1

    @classmethod
    def on(cls, X: np.ndarray, capacity: int) -> "Profiles":
        table = Cpu().place(X)
        ramp = np.arange(len(X), 2 * len(X))  # uneven, since many bids are exactly 0 or 1
        return cls(
            table,
            np.zeros((REGISTER_ROWS, table.shape[1]), np.float32),
            (ramp * (_N_BUCKETS - 1) / ramp.sum()).astype(np.float32),
            np.zeros((capacity, len(X)), np.float32),
            np.zeros(capacity, np.int32),
            np.full(_N_BUCKETS + 2, -1, np.int32),
            np.zeros(capacity, np.int32),
        )


@helper
def measure_profile(profiles: Profiles, symbiont: int, program: np.ndarray) -> None:
    run_program(program, profiles.table, profiles.registers)
    raw, bids = profiles.registers[0], profiles.bids[symbiont]
    for point in range(len(raw)):
        raw[point] = min(-raw[point], np.float32(80))
    address = np.int64(raw.ctypes.data)
    run_operator((_EXP, address, address, 4, address, 4, np.float32(0), len(raw), address))
    position = np.int32(0)
    for point in range(len(bids)):
        bids[point] = np.float32(1) / (np.float32(1) + raw[point])
    for point in range(len(bids)):
        position += np.int32(bids[point] * profiles.weights[point] * np.float32(1024))
    profiles.buckets[symbiont] = 1 + position // 1024


@helper
def is_duplicate(profiles: Profiles, symbiont: int) -> bool:
    """Whether a listed symbiont's bids are all within the tolerance of this one's."""
    bids = profiles.bids
    for bucket in range(profiles.buckets[symbiont] - 1, profiles.buckets[symbiont] + 2):
        other = profiles.heads[bucket]
        while other >= 0:
            n_different = np.int32(0)  # 32 bits keep the vectors as wide as the bids'
            for point in range(bids.shape[1]):
                is_apart = abs(bids[symbiont, point] - bids[other, point]) >= _TOLERANCE
                n_different = np.int32(n_different | np.int32(is_apart))
            if n_different == 0:
                return True
            other = profiles.links[other]
    return False


@helper
def list_profile(profiles: Profiles, symbiont: int) -> None:
    profiles.links[symbiont] = profiles.heads[profiles.buckets[symbiont]]
    profiles.heads[profiles.buckets[symbiont]] = symbiont
