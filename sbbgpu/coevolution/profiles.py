"""Bid profiles: each symbiont's bids on a few fixed points, which no two may share.

A weighted sum of the profile picks a bucket, so a newcomer meets only its near neighbours. Most
failed mutants compute something that was tried before, so a memo of those saves running them.
"""

from typing import NamedTuple

import numpy as np

from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.cpu_direct import REGISTER_ROWS, run_program
from sbbgpu.jit import entry, helper, inline, pick
from sbbgpu.programs.encoding import CONSTANT, FEATURE, INSTRUCTION, MAX_REGISTERS
from sbbgpu.programs.llvm import apply_operator
from sbbgpu.programs.operators import OPCODES, READS_R, opcode_set
from sbbgpu.variation.drafts import Draft
from sbbgpu.variation.random import high_product

_TOLERANCE = np.float32(1e-4)
_N_BUCKETS = 8192  # fewer than 1 / _TOLERANCE, so duplicates are at most a bucket apart
_EXP = OPCODES["exp"]
_N_MEMOS = 2048
_MEMO = np.dtype([("key", "i8"), ("twin", "i8"), ("twin_key", "i8")])
_UNLISTED, _NO_KEY = -2, -1

_GIVES_Y = opcode_set(lambda operator: operator.if_r_zero == "y")
_GIVES_R = opcode_set(lambda operator: operator.if_y_zero == "r")
_ZERO_IF_R = opcode_set(lambda operator: operator.if_r_zero == "0")
_ZERO_IF_Y = opcode_set(lambda operator: operator.if_y_zero == "0")


class Profiles(NamedTuple):
    """A key is a 64-bit hash of an expression. Equal keys mean equal values, and key 0 zeros."""

    n_points: int
    is_blank: bool  # whether every input is 0, so that profiles cannot tell programs apart
    table: np.ndarray  # the points, repeated to fill whole vectors
    registers: np.ndarray  # scratch for `run_program`
    weights: np.ndarray  # per point, adding up to less than _N_BUCKETS
    bids: np.ndarray  # per symbiont and point, after the sigmoid
    buckets: np.ndarray  # per symbiont
    heads: np.ndarray  # per bucket, with a spare at each end: its first symbiont, or -1
    links: np.ndarray  # per symbiont: the next in its bucket, -1, or _UNLISTED
    keys: np.ndarray  # per symbiont
    operand_keys: np.ndarray  # per register, as scratch, and then per feature
    steps: np.ndarray  # the program that `simplify` leaves
    memos: np.ndarray  # keys that were measured, and the symbiont that had the same profile

    @classmethod
    def on(cls, X: np.ndarray, capacity: int, max_length: int) -> "Profiles":
        table = Cpu().place(X)
        width = table.shape[1]
        table[:] = table[:, np.arange(width) % len(X)]
        ramp = np.arange(width, 2 * width)  # uneven, since many bids are exactly 0 or 1
        known = {bytes(table.strides[0]): 0}
        feature_keys = [known.setdefault(values.tobytes(), len(known)) for values in table]
        return cls(
            len(X),
            not table.any(),
            table,
            np.zeros((REGISTER_ROWS, width), np.float32),
            (ramp * (_N_BUCKETS - 1) / ramp.sum()).astype(np.float32),
            np.zeros((capacity, width), np.float32),
            np.zeros(capacity, np.int32),
            np.full(_N_BUCKETS + 2, -1, np.int32),
            np.zeros(capacity, np.int32),
            np.zeros(capacity, np.int64),
            np.array([0] * MAX_REGISTERS + feature_keys, np.int64),
            np.zeros(max_length, INSTRUCTION),
            np.full(_N_MEMOS, np.array((_NO_KEY, 0, _NO_KEY), _MEMO)),
        )


@helper
def _combine(op: int, r: int, y: int, k: int) -> int:
    """The key of an operator's result, from the keys of its operands and its constant's bits."""
    a, b = r + (op | k << 16) * 0x369DEA0F31A53F85, y + 0x5851F42D4C957F2D
    r_is_zero, y_is_zero, bit = -np.int64(r == 0), -np.int64(y == 0), 1 << (op & 63)
    is_other = bit & (r_is_zero & _GIVES_Y | y_is_zero & _GIVES_R)
    is_zero = bit & (r_is_zero & _ZERO_IF_R | y_is_zero & _ZERO_IF_Y)
    return pick(is_other | is_zero, pick(is_zero, 0, r | y), a * b ^ high_product(np.uint64(a), b))


@inline
def simplify(profiles: Profiles, draft: Draft) -> tuple[int, int]:
    """Return the key of a traced draft's bids, and how many instructions it leaves in `steps`.

    Those are the effective ones, less any that change nothing on the profile's points.
    """
    keys, n_steps = profiles.operand_keys, 0
    for register in range(MAX_REGISTERS):
        keys[register] = 0
    slot = draft.notes[0]["next"]
    while slot:
        instruction, slot = draft.pool[slot], draft.notes[slot]["next"]
        op, mode = np.int64(instruction["op"]), instruction["mode"]
        dest, k = instruction["dest"], np.int64(np.float32(instruction["constant"]).view(np.uint32))
        source = np.uint64(instruction["source"] + MAX_REGISTERS * (mode == FEATURE))
        old, y = keys[dest], k << 32 if mode == CONSTANT else keys[source]
        new = _combine(op, pick((READS_R >> (op & 63)) & 1, old, 0), y, k)
        keys[dest], profiles.steps[np.uint64(n_steps)] = new, instruction
        n_steps += new != old
    return keys[0], n_steps


@helper
def _memo(memos: np.ndarray, key: int) -> np.void:
    return memos[np.uint64(key & (len(memos) - 1))]


@inline
def has_known_twin(profiles: Profiles, key: int) -> bool:
    """Whether a program with this key was found to bid like a symbiont that is still listed."""
    memo = _memo(profiles.memos, key)
    twin = np.uint64(memo["twin"])
    is_same = (memo["key"] == key) & (memo["twin_key"] == profiles.keys[twin])
    return is_same & (profiles.links[twin] != _UNLISTED)


@inline
def measure_profile(profiles: Profiles, symbiont: int, key: int, program: np.ndarray) -> None:
    run_program(program, profiles.table, profiles.registers)
    raw, bids, position = profiles.registers[0], profiles.bids[symbiont], np.int32(0)
    for point in range(len(bids)):
        x = min(-raw[point], np.float32(80))
        bid = bids[point] = np.float32(1) / (np.float32(1) + apply_operator(_EXP, x, x, x))
        position = np.int32(position + np.int32(bid * profiles.weights[point] * np.float32(1024)))
    profiles.buckets[symbiont], profiles.keys[symbiont] = 1 + position // 1024, key


@entry
def measure_given(profiles: Profiles, symbiont: int, program: np.ndarray) -> None:
    """Measure a program that was not bred: one of the user's, or of a checkpoint's."""
    measure_profile(profiles, symbiont, _NO_KEY, program)


@inline
def find_twin(profiles: Profiles, symbiont: int) -> bool:
    """Whether a listed symbiont's bids are all within the tolerance of this one's. Note which."""
    bids, twin = profiles.bids, np.int64(symbiont)
    for bucket in range(profiles.buckets[symbiont] - 1, profiles.buckets[symbiont] + 2):
        other = profiles.heads[bucket]
        while other >= 0 and twin == symbiont:
            n_different = np.int32(0)  # 32 bits keep the vectors as wide as the bids'
            for point in range(bids.shape[1]):
                is_apart = abs(bids[symbiont, point] - bids[other, point]) >= _TOLERANCE
                n_different = np.int32(n_different | np.int32(is_apart))
            twin = pick(n_different, twin, other)
            other = profiles.links[other]
    memo = _memo(profiles.memos, profiles.keys[symbiont])
    memo["key"], memo["twin"], memo["twin_key"] = profiles.keys[symbiont], twin, profiles.keys[twin]
    return twin != symbiont


@inline
def list_profile(profiles: Profiles, symbiont: int) -> None:
    profiles.links[symbiont] = profiles.heads[profiles.buckets[symbiont]]
    profiles.heads[profiles.buckets[symbiont]] = symbiont


@inline
def unlist_profiles(profiles: Profiles) -> None:
    for bucket in range(len(profiles.heads)):
        profiles.heads[bucket] = -1
    for symbiont in range(len(profiles.links)):
        profiles.links[symbiont] = _UNLISTED
