"""The instruction record, its limits, and the compiled passes over instruction arrays."""

import numpy as np

from sbbgpu.jit import helper, jit, pick
from sbbgpu.programs.operators import OPERATORS, READS_K, READS_R

INSTRUCTION = np.dtype(
    [("op", "<u2"), ("dest", "u1"), ("mode", "u1"), ("source", "<u4"), ("constant", "<f4")]
)
REGISTER, FEATURE, CONSTANT = range(3)  # the modes: what an instruction's `y` is

MAX_REGISTERS = 64
MAX_FEATURES = 2**31 - 1
MAX_LENGTH = 2**16

_LAST_OPCODE = max(OPERATORS)

# Why an instruction is malformed, in the order of the bits that `_faults` returns.
FAULTS = (
    f"the opcode must be 0 to {_LAST_OPCODE}",
    f"registers are r0 to r{MAX_REGISTERS - 1}",
    "the mode must be 0 (register), 1 (feature) or 2 (constant)",
    f"features are x0 to x{MAX_FEATURES - 1}",
    "the constant must be a finite float32",
    "an operator with a constant of its own needs a register or a feature as its source",
)


@helper
def _faults(instruction: np.void) -> int:
    op, mode, source = instruction["op"], instruction["mode"], np.int64(instruction["source"])
    bad_source = (mode == REGISTER) & (source >= MAX_REGISTERS)
    return (op != 0) * (
        (op > _LAST_OPCODE)
        | ((instruction["dest"] >= MAX_REGISTERS) | bad_source) << 1
        | (mode > CONSTANT) << 2
        | ((mode == FEATURE) & (source >= MAX_FEATURES)) << 3
        | (not abs(instruction["constant"]) < np.inf) << 4
        | ((mode == CONSTANT) & (READS_K >> (op & 63)) & 1) << 5
    )


@jit
def inspect(instructions: np.ndarray) -> tuple[int, int, int]:
    """Return the first malformed instruction's position and faults, and the features needed."""
    n_features = 0
    for position in range(len(instructions)):
        instruction = instructions[position]
        faults = _faults(instruction)
        if faults:
            return position, faults, 0
        reads_feature = (instruction["op"] != 0) & (instruction["mode"] == FEATURE)
        n_features = max(n_features, reads_feature * (np.int64(instruction["source"]) + 1))
    return 0, 0, n_features


@helper
def find_effective(program: np.ndarray, positions: np.ndarray) -> int:
    """Count the instructions that can affect r0, and list them in `positions`, last first.

    The main loop has no branches, because which instructions are introns is unpredictable.
    """
    length = len(program)
    while length and program[np.uint64(length - 1)]["op"] == 0:
        length -= 1
    needed = 1  # a bit per register
    count = 0
    for position in range(length - 1, -1, -1):
        instruction = program[np.uint64(position)]
        op, dest = np.int64(instruction["op"]) & 63, np.int64(instruction["dest"]) & 63
        bit = np.int64(op != 0) << dest
        read = np.int64(instruction["mode"] == REGISTER) << (instruction["source"] & 63)
        read |= ((READS_R >> op) & 1) << dest
        effective = needed & bit != 0
        positions[np.uint64(count)] = position
        count += effective
        needed = pick(effective, needed ^ bit | read, needed)
    return count


@helper
def differ(a: np.void, b: np.void) -> bool:
    """Whether two instructions differ in any field."""
    kind = (a["op"] != b["op"]) | (a["dest"] != b["dest"]) | (a["mode"] != b["mode"])
    return kind | (a["source"] != b["source"]) | (a["constant"] != b["constant"])


@jit
def strip_introns(code: np.ndarray, target: np.ndarray, positions: np.ndarray) -> int:
    """Copy each row's effective instructions to the front of `target`'s. Return the most in one."""
    longest = 0
    for row in range(len(code)):
        count = find_effective(code[row], positions)
        for i in range(count):
            target[row, i] = code[row, positions[count - 1 - i]]
        longest = max(longest, count)
    return longest
