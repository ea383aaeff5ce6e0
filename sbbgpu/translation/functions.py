"""A Python function of numbers, as instructions that have been checked against it."""

import functools
import inspect
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.programs.encoding import CONSTANT, FEATURE, INSTRUCTION, MAX_REGISTERS, REGISTER
from sbbgpu.programs.operators import OPCODES, OPERATORS
from sbbgpu.programs.own import register
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.text import format_program
from sbbgpu.translation.stand_ins import Function, traceable
from sbbgpu.translation.traced import Number, Trace, Traced, as_number, where

_COPY = OPCODES["copy"]
_MAX_RUNS = 256
_TRIALS = (0.0, 1.0, -1.0, 0.5, -2.5, 3.0)
_UNDEFINED = (ArithmeticError, ValueError)


def define_operator(function: Any = None, *, name: str | None = None) -> Any:
    """Make an operator of a Python function, for every device and export. Also a decorator.

    The function takes `(y)`, `(r, y)` or `(r, y, k)`: the destination's old value, the source and
    the instruction's constant. Of two parameters, a second that is called `k` is the constant.
    It may use arithmetic, comparisons, `if`, and the common functions of NumPy and `math`.

    Raises
    ------
    TypeError
        If the function does something that cannot be translated.
    ValueError
        If the name is unusable, or a trial on zeros and negatives fails.
    """
    if function is None:
        return functools.partial(define_operator, name=name)
    name = name or getattr(function, "__name__", "")
    if isinstance(function, np.ufunc):
        parameters = [""] * function.nin
    else:
        declared = inspect.signature(function).parameters.values()
        parameters = [each.name for each in declared if each.default is each.empty]
    if not 1 <= len(parameters) <= 3:
        raise TypeError(f"{name} must take (y), (r, y), (y, k) or (r, y, k)")
    arguments = "yk" if parameters[1:] == ["k"] else ("y", "ry", "ryk")[len(parameters) - 1]
    body = translate(function, name, ["ryk".index(each) for each in arguments], strict=True)
    operator = register(name, arguments, format_program(body), rename=True)
    operator.python[:] = [function]
    return operator


def translate(function: Function, name: str, registers: Sequence[int], strict: bool) -> np.ndarray:
    """Instructions that take the function's arguments in `registers`, and leave its result in r0.

    Where the function is undefined they may give anything, or only 0 if `strict`.
    """
    trace = Trace()
    arguments = [trace.add("argument", 0.0, float(number)) for number in registers]
    try:
        run = functools.partial(traceable(function), *arguments)
        result = _explore(run, trace, {}, itertools.count())
        if result is None:
            raise TypeError("it always raises an error")
        body = _allocate(trace, result)
    except (TypeError, AttributeError) as error:
        raise TypeError(f"cannot translate {name}: {error}") from error
    _try(function, name, registers, body, strict)
    return body


def _explore(run: Function, trace: Trace, given: dict[int, bool], runs: Any) -> Number | None:
    """Merge the results of all ways through the `if`s that begin as `given`. None if all raise."""
    if next(runs) == _MAX_RUNS:
        raise TypeError(f"it branches more than {_MAX_RUNS} ways; use numpy.where")
    trace.path = dict(given)
    try:
        result = as_number(run())
    except _UNDEFINED:
        result = None
    path = list(trace.path.items())
    for i in reversed(range(len(given), len(path))):
        test = path[i][0]
        other = _explore(run, trace, dict(path[:i]) | {test: True}, runs)
        if other is not None:
            result = other if result is None else where(trace.steps[test], other, result)
    return result


def _allocate(trace: Trace, result: Number) -> np.ndarray:
    """Write the steps that lead to `result`, using each register again after its last reader."""
    last_reader = {result.index: len(trace.steps)} if isinstance(result, Traced) else {}
    for step in reversed(trace.steps):
        for operand in (step.r, step.y):
            if step.index in last_reader and isinstance(operand, Traced):
                last_reader.setdefault(operand.index, step.index)
    homes: dict[int, int] = {}  # the register of each value that is still needed
    body: list[tuple] = []

    def source(x: Number, k: float = 0.0) -> tuple[int, int, float]:
        return (REGISTER, homes[x.index], k) if isinstance(x, Traced) else (CONSTANT, 0, x)

    for step in (trace.steps[index] for index in sorted(last_reader)):
        if step.name == "argument":
            homes[step.index] = int(float(step.y))
            continue
        opcode = OPCODES[step.name]
        reads_r = "r" in OPERATORS[opcode].reads
        old = step.r if reads_r else step.y
        if isinstance(old, Traced) and last_reader[old.index] == step.index:
            dest = homes[old.index]
        else:
            dest = min(set(range(MAX_REGISTERS + 1)).difference(homes.values()))
            if dest == MAX_REGISTERS:
                raise TypeError(f"it needs more than {MAX_REGISTERS} values at once")
            body += [(_COPY, dest, *source(old))] if reads_r else []
        body.append((opcode, dest, *source(step.y, step.k)))
        homes = {index: home for index, home in homes.items() if last_reader[index] > step.index}
        homes[step.index] = dest
    if not body or source(result)[:2] != (REGISTER, 0):
        body.append((_COPY, 0, *source(result)))
    return np.array(body, INSTRUCTION)


def _try(
    function: Function, name: str, registers: Sequence[int], body: np.ndarray, strict: bool
) -> None:
    """Compare the instructions with the function itself, on zeros, ones and negatives."""
    if len(registers) <= 3:
        trials = np.array(list(itertools.product(_TRIALS, repeat=len(registers))))
    else:
        trials = np.random.default_rng(0).choice(_TRIALS, (200, len(registers)))
    loads = [(_COPY, dest, FEATURE, feature, 0) for feature, dest in enumerate(registers)]
    program = Programs(np.array([loads + body.tolist()], INSTRUCTION))
    results = Evaluator(trials, "cpu", 1).bids(program)[0]
    for trial, actual in zip(trials.tolist(), results.tolist(), strict=True):
        expected, shown = _value(function, trial), f"{name}({', '.join(map(str, trial))})"
        if not math.isfinite(expected):
            if strict and actual != 0:
                raise ValueError(f"{shown} is undefined; give it a value, as with numpy.where")
        elif not math.isclose(actual, expected, rel_tol=1e-3, abs_tol=1e-4):
            raise ValueError(f"{shown} is {expected:g}, but its translation gives {actual:g}")


def _value(function: Function, trial: list[float]) -> float:
    """The result on Python's floats or, where those raise an error, on NumPy's."""
    for kind in (float, np.float64):
        try:
            with np.errstate(all="ignore"):
                return float(function(*map(kind, trial)))
        except (*_UNDEFINED, TypeError):
            continue
    return math.nan
