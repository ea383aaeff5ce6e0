"""The instruction record, its limits, and the compiled passes over instruction arrays."""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import from_dtype, types
from numba.extending import intrinsic

from sbbgpu.jit import folded, helper, jit, pick
from sbbgpu.programs.operators import OPERATORS, OWN, READS_K, READS_R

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
    f"the opcode must be 0 to {_LAST_OPCODE}, or that of an operator defined in this process",
    f"registers are r0 to r{MAX_REGISTERS - 1}",
    "the mode must be 0 (register), 1 (feature) or 2 (constant)",
    f"features are x0 to x{MAX_FEATURES - 1}",
    "the constant must be a finite float32",
    "an operator with a constant of its own needs a register or a feature as its source",
)


# Per opcode, the address and length of an own operator's body; row 0 is set once there is any.
# Compiled code finds the table by name, so it stays valid in the cache whatever is defined.
BODIES = np.zeros((2**16, 2), np.int64)
_BODIES_SYMBOL = "sbbgpu_bodies"
binding.add_symbol(_BODIES_SYMBOL, BODIES.ctypes.data)


@intrinsic
def body_of(typing_context: Any, opcode: Any) -> Any:
    """The instructions in a row of `BODIES`."""
    result = types.Array(from_dtype(INSTRUCTION), 1, "C", readonly=True)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        long, module = ir.IntType(64), builder.module
        table = module.globals.get(_BODIES_SYMBOL)
        table = table or ir.GlobalVariable(module, ir.ArrayType(long, 2), _BODIES_SYMBOL)
        address, length = (builder.load(builder.gep(table, [*arguments, long(i)])) for i in (0, 1))
        body, size = context.make_array(result)(context, builder), long(INSTRUCTION.itemsize)
        data = builder.inttoptr(address, body.data.type)
        context.populate_array(
            body, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None
        )
        return body._getvalue()

    return result(types.int64), generate


@helper
def expanded_width(code: np.ndarray) -> int:
    """A bound on a program's length once its own operators are replaced by their bodies."""
    most = 0
    if len(body_of(0)):
        for row in range(len(code)):
            added = 0
            for position in range(code.shape[1]):
                op = code[np.uint64(row), np.uint64(position)]["op"]
                if op & OWN:
                    added += len(body_of(op))
            most = max(most, added)
    return code.shape[1] + most


@helper
def _faults(instruction: np.void) -> int:
    op, mode, source = instruction["op"], instruction["mode"], np.int64(instruction["source"])
    bad_source = (mode == REGISTER) & (source >= MAX_REGISTERS)
    return (op != 0) * (
        (op > _LAST_OPCODE and len(body_of(op)) == 0)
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


@folded
def _is_padding(eight: np.ndarray) -> bool:
    ops = 0
    for i in range(8):
        ops |= eight[i]["op"]
    return ops == 0


@folded
def trimmed_length(program: np.ndarray) -> int:
    """A program's length without most of the padding at its end."""
    length = len(program)
    while length >= 8 and _is_padding(program[length - 8 : length]):
        length -= 8
    return length


@folded
def find_effective(program: np.ndarray, positions: np.ndarray) -> int:
    """Count the instructions that can affect r0, and list them in `positions`, last first.

    The loop has no branches, because which instructions are introns is unpredictable.
    """
    needed = 1  # a bit per register
    count = 0
    for position in range(len(program) - 1, -1, -1):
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
def seems_to_have_introns(code: np.ndarray, positions: np.ndarray) -> bool:
    """Judged by four programs. `positions` is scratch for `find_effective`."""
    for row in range(0, len(code), len(code) // 4 + 1):
        program = code[row][: trimmed_length(code[row])]
        n_introns = -find_effective(program, positions)
        for i in range(len(program)):
            n_introns += program[i]["op"] != 0
        if n_introns:
            return True
    return False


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
