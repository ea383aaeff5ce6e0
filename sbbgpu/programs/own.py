"""Users' own operators as data: checking them, giving them opcodes, and storing them with code.

An own operator is a body: a short program of built-in instructions. It finds `r`, `y` and `k` in
r0, r1 and r2, and leaves its result in r0. Lowering puts it in the place of each use, so no kernel
knows of it.
"""

from __future__ import annotations

import json
import keyword
import re
import threading
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from sbbgpu.programs.arithmetic import SMALLEST
from sbbgpu.programs.encoding import BODIES, FEATURE, INSTRUCTION, REGISTER, inspect
from sbbgpu.programs.operators import OPCODES, OPERATORS, OWN, OWN_K, OWN_R, OWN_Y, Operator
from sbbgpu.programs.text import format_program, parse_program
from sbbgpu.programs.tracing import literal

MAX_BODY = 256  # instructions
MAX_STORED = 256  # operators in one file or pickle
_FLAGS = {"r": OWN_R, "y": OWN_Y, "k": OWN_K}
_N_HASHES = 2**10  # the opcode's bits above the low six
_RESERVED = {*OPCODES, "abs", "clip"}  # the text form's own words
_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False, repr=False)
class OwnOperator(Operator):
    """An operator from `define_operator`. It pickles with its definition."""

    opcode: int = 0
    arguments: str = "y"  # which of r, y and k it takes
    python: list[Callable] = field(default_factory=list)  # its function, where it was defined

    @cached_property
    def reads(self) -> set[str]:
        return set(self.arguments)

    @cached_property
    def definition(self) -> tuple[str, str, str]:
        return self.name, self.arguments, format_program(self.body)

    def __call__(self, *arguments: Any) -> Any:
        if not self.python:
            raise TypeError(f"{self.name} was loaded without its function; use it in Programs")
        return self.python[0](*arguments)

    def __reduce__(self) -> tuple:
        return register, self.definition

    def __repr__(self) -> str:
        return f"<operator {self.text.format(r='r', y='y', k='k')}>"


def _compose(body: np.ndarray, arguments: str, *values: Any) -> Any:
    """The body's graph, from those of the built-in operators."""
    zero = literal(0)
    registers = {i: values[i] for i, name in enumerate("ryk") if name in arguments}
    for op, dest, mode, source, constant in body.tolist():
        k = literal(constant if abs(constant) >= SMALLEST else 0)
        y = registers.get(source, zero) if mode == REGISTER else k
        registers[dest] = OPERATORS[op].function(registers.get(dest, zero), y, k)
    return registers.get(0, zero)


def _check(name: str, arguments: str, text: str) -> np.ndarray:
    """Return the body, or raise ValueError."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,39}", name) or keyword.iskeyword(name):
        raise ValueError(f"an operator's name must be an identifier of up to 40 letters: {name!r}")
    if name.lower() in _RESERVED:
        raise ValueError(f"{name!r} is the name of a built-in operator; choose another")
    if arguments not in ("y", "ry", "yk", "ryk"):
        raise ValueError(f"{name} must take (y), (r, y), (y, k) or (r, y, k)")
    body = parse_program(text)
    if len(body) > MAX_BODY:
        raise ValueError(f"{name} needs {len(body)} instructions, and the limit is {MAX_BODY}")
    is_plain = not np.any((body["op"] & OWN != 0) | (body["mode"] == FEATURE))
    if not is_plain or not np.any(body["dest"] == 0) or inspect(_frozen(body))[1]:
        raise ValueError(f"{name} must set r0, by built-in operators on registers and numbers")
    return _frozen(body)


def _frozen(body: np.ndarray) -> np.ndarray:
    return np.frombuffer(body.tobytes(), INSTRUCTION)


def register(name: str, arguments: str, text: str, rename: bool = False) -> OwnOperator:
    """Make an operator known to this process, for good. Raises ValueError for a faulty one.

    The opcode is a hash of the definition, so processes agree on it unless two collide. A name
    that is in use keeps its meaning in text, unless `rename` is set.
    """
    body = _check(name, arguments, text)
    definition = (name, arguments, format_program(body))
    start = zlib.crc32(" ".join(definition).encode())
    flags = OWN | sum(_FLAGS[argument] for argument in arguments)
    with _LOCK:
        for probe in range(start, start + _N_HASHES):
            opcode = probe % _N_HASHES << 6 | flags
            if opcode not in OPERATORS.own:
                form = f"{name}({', '.join(f'{{{argument}}}' for argument in arguments)})"
                function = partial(_compose, body, arguments)
                BODIES[opcode] = BODIES[0] = body.ctypes.data, len(body)
                OPERATORS.own[opcode] = OwnOperator(
                    name, form, function, body=body, opcode=opcode, arguments=arguments
                )
            if OPERATORS[opcode].definition == definition:
                _bind(name, opcode, rename)
                return OPERATORS[opcode]
    raise ValueError(f"a process can hold {_N_HASHES:,} operators with the same arguments")


def _bind(name: str, opcode: int, rename: bool) -> None:
    rivals = [other for other in OPCODES.own if other.lower() == name.lower()]  # text ignores case
    if rename or not rivals:
        for rival in rivals:
            del OPCODES.own[rival]
        OPCODES.own[name] = opcode


def own_opcodes(code: np.ndarray) -> list[int]:
    return np.unique(code["op"][code["op"] & OWN != 0]).tolist()


def _check_count(operators: list) -> None:
    if len(operators) > MAX_STORED:
        raise ValueError(f"at most {MAX_STORED} own operators can be stored together")


def pack_code(code: np.ndarray, also: Iterable[int] = ()) -> dict[str, np.ndarray]:
    """`code`, and as JSON the own operators that occur in it or in `also`, if there are any."""
    opcodes = sorted({*own_opcodes(code), *(int(opcode) for opcode in also if opcode & OWN)})
    _check_count(opcodes)
    keys = ("opcode", "name", "arguments", "body")
    entries = [dict(zip(keys, (op, *OPERATORS[op].definition), strict=True)) for op in opcodes]
    listing = np.frombuffer(json.dumps(entries).encode(), np.uint8)
    return {"code": code, "operators": listing} if opcodes else {"code": code}


def unpack_code(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """The inverse of `pack_code`, with this process's opcodes. Raises ValueError if faulty."""
    stored, opcodes = arrays["code"], {}
    if stored.dtype != INSTRUCTION:
        raise ValueError("the code is not an array of instructions")
    try:
        entries = json.loads(arrays["operators"].tobytes()) if "operators" in arrays else []
        _check_count(entries)
        for entry in entries:
            operator = register(entry["name"], entry["arguments"], entry["body"])
            opcodes[entry["opcode"]] = operator.opcode
        code = stored.copy() if opcodes else stored
        for opcode in own_opcodes(stored):
            code["op"][stored["op"] == opcode] = opcodes[opcode]
    except (TypeError, KeyError, RecursionError):
        raise ValueError("an operator's definition is malformed or missing") from None
    return code
