"""The text form of a program, such as `r0 = r0 + x3; r1 = cos(x0); r0 = r0 * r1`."""

import functools
import re
import textwrap
from collections.abc import Sequence

import numpy as np

from sbbgpu.programs.encoding import (
    CONSTANT,
    FEATURE,
    INSTRUCTION,
    MAX_FEATURES,
    MAX_LENGTH,
    MAX_REGISTERS,
    REGISTER,
)
from sbbgpu.programs.operators import OPCODES, OPERATORS

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_FIELDS = {"{r}": r"r(?P=dest)", "{y}": rf"(?P<y>[rx]\d+|{_NUMBER})", "{k}": rf"(?P<k>{_NUMBER})"}
_LARGEST = 2.0**128 - 2.0**103  # anything below rounds to a finite float32
_MAX_CHARACTERS = 200


@functools.cache
def _pattern(form: str) -> re.Pattern[str]:
    tokens = [_FIELDS.get(token, re.escape(token)) for token in re.findall(r"{.}|\w+|\S", form)]
    return re.compile(r"\s*".join([r"r(?P<dest>\d+)", "=", *tokens]), re.ASCII | re.IGNORECASE)


def _parse_instruction(text: str) -> tuple[int, int, int, int, float]:
    if len(text) > _MAX_CHARACTERS:
        raise ValueError(f"an instruction has at most {_MAX_CHARACTERS} characters")
    named = OPERATORS | {opcode: OPERATORS[opcode] for opcode in list(OPCODES.own.values())}
    for opcode, operator in named.items():
        if match := _pattern(operator.text).fullmatch(text):
            return _encode(opcode, int(match["dest"]), match["y"], match.groupdict().get("k"))
    forms = ", ".join(operator.text.format(r="rD", y="y", k="k") for operator in named.values())
    raise ValueError(f"expected 'rD = ' and then one of {forms}")


def _encode(opcode: int, dest: int, y: str, k: str | None) -> tuple[int, int, int, int, float]:
    mode = {"r": REGISTER, "x": FEATURE}.get(y[0].lower(), CONSTANT)
    source, constant = (0, float(y)) if mode == CONSTANT else (int(y[1:]), float(k or 0))
    if dest >= MAX_REGISTERS or (mode == REGISTER and source >= MAX_REGISTERS):
        raise ValueError(f"registers are r0 to r{MAX_REGISTERS - 1}")
    if source >= MAX_FEATURES:
        raise ValueError(f"features are x0 to x{MAX_FEATURES - 1}")
    if abs(constant) >= _LARGEST:
        raise ValueError("the constant is too large for float32")
    return opcode, dest, mode, source, constant


def parse_program(text: str) -> np.ndarray:
    """Turn text into a row of instructions. Raises ValueError, quoting the faulty one."""
    lines = [line for part in re.split(r"[;\r\n]", text) if (line := part.strip())]
    if len(lines) > MAX_LENGTH:
        raise ValueError(f"a program has at most {MAX_LENGTH:,} instructions")
    program = np.zeros(len(lines), INSTRUCTION)
    for position, line in enumerate(lines):
        try:
            program[position] = _parse_instruction(line)
        except ValueError as error:
            quoted = textwrap.shorten(line[:_MAX_CHARACTERS], 60)
            raise ValueError(f"instruction {position} ({quoted!r}): {error}") from None
    return program


def format_program(program: np.ndarray, feature_names: Sequence[str] | None = None) -> str:
    """The inverse of `parse_program`. Constants get the fewest digits that restore their bits."""
    lines = []
    for op, dest, mode, source, constant in program[program["op"] != 0].tolist():
        k = str(np.float32(constant))
        if mode == FEATURE:
            y = f"x{source}" if feature_names is None else feature_names[source]
        else:
            y = f"r{source}" if mode == REGISTER else k
        lines.append(f"r{dest} = " + OPERATORS[op].text.format(r=f"r{dest}", y=y, k=k))
    return "; ".join(lines)
