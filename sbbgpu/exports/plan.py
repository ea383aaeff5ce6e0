"""`Plan`: a model's float32 work, as waves that each apply one traced function many times.

Waves let NumPy and ONNX work on whole blocks, and C run a tight loop over each.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sbbgpu.backends.feature_kinds import IS_CATEGORY, IS_MISSING, RATED, SCALED, SQUASHED, squash
from sbbgpu.backends.measures import OFFER_GRAPH
from sbbgpu.models.model import Model
from sbbgpu.programs import tape
from sbbgpu.programs.arithmetic import clean
from sbbgpu.programs.lowering import Jobs, lower
from sbbgpu.programs.operators import OPERATORS
from sbbgpu.programs.tracing import Value, input_names, select, variable
from sbbgpu.programs.trees import Trees
from sbbgpu.tables.features import Features

_Operand = int | np.float32  # a value's number, or a constant


@dataclass(frozen=True)
class Function:
    name: str
    graph: Value

    @cached_property
    def parameters(self) -> list[str]:
        return sorted(input_names(self.graph))


# Lowering replaces users' own operators by these.
_OPERATORS = {op: Function(f"op_{each.name}", each.graph) for op, each in OPERATORS.items()}
_y = variable("y")
_LOAD = Function("load", clean(_y))
_SQUASH = Function("squash", clean(squash(_y)))
# By kind, the float32 end of a feature. Each format writes the float64 start in its own language.
_INPUTS = dict.fromkeys([SCALED, IS_MISSING, IS_CATEGORY, RATED], _LOAD) | {SQUASHED: _SQUASH}
_REPEAT = Function("repeat", select(_y < _y, _y, variable("k")))  # `k` in the shape of `y`
_BEST, _CHOICE = Function("best_bid", OFFER_GRAPH[0]), Function("best_action", OFFER_GRAPH[1])


class Wave(NamedTuple):
    """`function` on many sets of operands. It reads only values of lower levels."""

    level: int
    function: Function
    results: np.ndarray  # the numbers of the values that it defines
    operands: list[np.ndarray]  # per parameter: values' numbers, or else float32 constants


class Plan(NamedTuple):
    """Values are numbered. The first are the `features`, on level 0, not squashed or cleaned."""

    features: Features
    waves: list[Wave]
    outputs: (
        np.ndarray
    )  # the values that are a stack's scores before its trees, or a hierarchy's choice
    bids: np.ndarray  # the values that are the bids of the trees' programs

    @property
    def last_value(self) -> int:
        return int(self.bids.max(initial=self.outputs.max()))

    def in_slots(self) -> tuple["Plan", int]:
        """The plan with reusable slots in place of values, and how many slots it needs."""
        steps = []  # each one's result, and the values that it reads
        for wave in self.waves:
            values = [x for x in wave.operands if not is_constant(x)]
            steps += np.column_stack([wave.results, *values]).tolist()
        last_reader = {value: result for result, *reads in steps for value in reads}
        last_reader |= dict.fromkeys([*self.outputs.tolist(), *self.bids.tolist()])
        slots, n_slots = np.arange(self.last_value + 1), len(self.features)
        free: list[int] = []
        for result, *reads in steps:
            free += {slots[value] for value in reads if last_reader[value] == result}
            if not free:
                free.append(n_slots)
                n_slots += 1
            slots[result] = free.pop()
        waves = [
            wave._replace(
                results=slots[wave.results],
                operands=[x if is_constant(x) else slots[x] for x in wave.operands],
            )
            for wave in self.waves
        ]
        return Plan(self.features, waves, slots[self.outputs], slots[self.bids]), n_slots


def is_constant(operand: np.ndarray | _Operand) -> bool:
    return not isinstance(operand, int) and operand.dtype == np.float32


class _Steps:
    """Calls of functions, each of which defines the next value."""

    def __init__(self, n_features: int) -> None:
        self.calls: dict[int, tuple[Function, list[_Operand]]] = {}
        self.levels = [0] * n_features

    def call(self, function: Function, **arguments: _Operand) -> int:
        operands = [arguments[name] for name in function.parameters]
        if all(map(is_constant, operands)):
            operands[0] = self.as_value(operands[0])
        self.calls[len(self.levels)] = function, operands
        self.levels.append(1 + max(self.levels[x] for x in operands if isinstance(x, int)))
        return len(self.levels) - 1

    def as_value(self, operand: _Operand) -> int:
        return operand if isinstance(operand, int) else self.call(_REPEAT, y=0, k=operand)

    def waves(self, outputs: list[int]) -> list[Wave]:
        """The calls that the outputs need, grouped."""
        needed: set[_Operand] = set(outputs)
        groups: dict[tuple, list[tuple]] = {}
        for value, (function, operands) in reversed(self.calls.items()):
            if value in needed:
                needed.update(x for x in operands if isinstance(x, int))
                key = (self.levels[value], function, *map(is_constant, operands))
                groups.setdefault(key, []).append((value, *operands))
        waves = []
        for (level, function, *_), calls in groups.items():
            results, *columns = map(np.array, zip(*reversed(calls), strict=True))
            waves.append(Wave(level, function, results, columns))
        return sorted(waves, key=lambda wave: wave.level)


def make_plan(model: Model, trees: Trees) -> Plan:
    """`trees` are those of the model's `compact_form`."""
    features = model.used_features
    steps = _Steps(len(features))
    inputs = [steps.call(_INPUTS[kind], y=j) for j, kind in enumerate(features.specs["kind"])]
    outputs = _follow(model.jobs, steps, inputs)
    bids = _follow(Jobs.bids(trees.programs.code), steps, inputs) if trees else []
    return Plan(features, steps.waves(outputs + bids), np.array(outputs), np.array(bids, int))


def _follow(jobs: Jobs, steps: _Steps, inputs: list[int]) -> list[int]:
    """Add the steps of the back ends' tape, with its folding and sharing. Return the answers."""
    lowered = lower(jobs, tape.Target(segment_steps=2**30)).steps
    slots: dict[int, _Operand] = {}

    def operand(kind: int, field: int) -> _Operand:
        if kind == tape.CONSTANT:
            return np.int32(field).view(np.float32)
        return inputs[field] if kind == tape.FEATURE else slots[field]

    outputs = []
    for op, kind, dest, a, b, k in lowered.tolist():
        a, b = operand(kind & 15, a), operand(kind >> 4, b)
        if op == tape.OPEN:
            best, choice = a, b
        elif op == tape.OFFER:
            offer = {"bid": a, "action": b, "best": best, "choice": choice}
            best, choice = steps.call(_BEST, **offer), steps.call(_CHOICE, **offer)
        elif op == tape.CLOSE:
            slots[dest] = choice
        elif op == tape.EMIT:
            outputs.append(steps.as_value(a))
        else:
            slots[dest] = steps.call(_OPERATORS[op], r=a, y=b, k=np.float32(k))
    return outputs
