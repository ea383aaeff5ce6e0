"""Traced graphs as LLVM code, scalar or vector, and the scalar operators for compiled code."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from sbbgpu.programs.arithmetic import clean
from sbbgpu.programs.operators import OPERATORS
from sbbgpu.programs.tracing import Value, in_order, render, variable

FLOAT, INT = ir.FloatType(), ir.IntType(32)

_FEATURES = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
).split(",")
REGISTER_LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4


class Emitter:
    """Emits graphs at a builder's position, over `lanes` values at a time (1: plain scalars)."""

    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self.builder = builder
        self.lanes = lanes
        self.float = ir.VectorType(FLOAT, lanes) if lanes > 1 else FLOAT
        self.int = ir.VectorType(INT, lanes) if lanes > 1 else INT
        self._has_psign = lanes >= REGISTER_LANES == 8 and "+avx2" in _FEATURES
        self._held: dict[tuple, Any] = {}

    def emit(self, outputs: Sequence[Value], inputs: Mapping[str, Any]) -> list[Any]:
        return render(outputs, inputs, self._node)

    def holding(self, outputs: Sequence[Value]) -> "Emitter":
        """An emitter for a loop that starts here, with the graphs' literals put in registers.

        In a function with many loops, LLVM would otherwise load them again in every turn.
        """
        emitter = copy.copy(self)
        emitter._held = {}
        for node in in_order(outputs):
            is_immediate = not node.label or (node.kind == "int" and node.label in range(32))
            if node.primitive == "literal" and not is_immediate:
                word = node.label if node.kind == "int" else np.float32(node.label).view(np.int32)
                vector = self.splat(self.hide(INT(int(word))))
                kind = getattr(self, node.kind)
                emitter._held[node.kind, node.label] = self.builder.bitcast(vector, kind)
        return emitter

    def hide(self, integer: Any) -> Any:
        """The same integer or pointer, about which LLVM may assume nothing. It costs no code."""
        signature = ir.FunctionType(integer.type, [integer.type])
        return self.builder.asm(signature, "", "=r,0", [integer], side_effect=True)

    def splat(self, scalar: Any) -> Any:
        vector = ir.Constant(ir.VectorType(scalar.type, self.lanes), None)
        return self._pick(self.builder.insert_element(vector, scalar, INT(0)), [0] * self.lanes)

    def call(self, name: str, result: ir.Type, *operands: Any) -> Any:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, operands)

    def _node(self, node: Value, x: list[Any]) -> Any:
        b = self.builder
        match node.primitive, node.kind:
            case "literal", kind if (kind, node.label) in self._held:
                return self._held[kind, node.label]
            case "literal", "float":
                return ir.Constant(self.float, float(np.float32(node.label)))
            case "literal", "int":
                return ir.Constant(self.int, node.label)
            case "add" | "sub" | "mul" | "div", "float":
                return getattr(b, "f" + node.primitive)(*x)
            case "add" | "sub" | "shl" | "select", _:
                return getattr(b, node.primitive)(*x)
            case "fma" | "abs", _:
                name = "fma" if node.primitive == "fma" else "fabs"
                suffix = f"v{self.lanes}f32" if self.lanes > 1 else "f32"
                return self.call(f"llvm.{name}.{suffix}", self.float, *x)
            case "less" | "equal", _:
                return b.fcmp_ordered("<" if node.primitive == "less" else "==", *x)
            case "and" | "both", _:
                return b.and_(*x)
            case "shr", _:
                return b.ashr(*x)
            case "bits" | "from_bits", kind:
                return b.bitcast(x[0], self.int if kind == "int" else self.float)
            case "to_float", _:
                return b.sitofp(x[0], self.float)
            case "to_int", _:
                return b.fptosi(x[0], self.int)
            case "gate", _:
                return self._gate(*x)
        raise NotImplementedError(node.primitive)

    def _gate(self, x: Any, flags: Any) -> Any:
        b = self.builder
        if not self._has_psign:
            is_open = b.icmp_signed("!=", flags, ir.Constant(self.int, 0))
            return b.select(is_open, x, ir.Constant(self.float, 0.0))
        # AVX2 does this in one instruction, which LLVM does not find by itself.
        parts = []
        for first in range(0, self.lanes, 8):
            pair = [self._pick(v, range(first, first + 8)) for v in (b.bitcast(x, self.int), flags)]
            parts.append(self.call("llvm.x86.avx2.psign.d", ir.VectorType(INT, 8), *pair))
        while len(parts) > 1:
            low, high, *parts = parts
            parts.append(self._pick(low, range(2 * low.type.count), high))
        return b.bitcast(parts[0], self.float)

    def _pick(self, vector: Any, lanes: Sequence[int], second: Any = None) -> Any:
        mask = ir.Constant(ir.VectorType(INT, len(lanes)), list(lanes))
        return self.builder.shuffle_vector(vector, second or vector, mask)


def switch(builder: ir.IRBuilder, selector: Any, cases: Mapping[int, Any]) -> Iterator[Any]:
    """Yield each case's value with the builder inside that case's branch.

    It is a tree of comparisons. A jump table is slower, as many hosts predict no indirect jump.
    """
    numbers = sorted(cases)
    if len(numbers) == 1:
        with builder.if_then(builder.icmp_signed("==", selector, selector.type(numbers[0]))):
            yield cases[numbers[0]]
        return
    halves = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    is_low = builder.icmp_signed("<", selector, selector.type(halves[1][0]))
    with builder.if_else(is_low) as branches:
        for branch, half in zip(branches, halves, strict=True):
            with branch:
                yield from switch(builder, selector, {number: cases[number] for number in half})


@intrinsic
def apply_operator(typing_context: Any, op: Any, r: Any, y: Any, k: Any) -> Any:
    """`OPERATORS[op]` on three float32 scalars."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        emitter = Emitter(builder, 1)
        inputs = dict(zip("ryk", arguments[1:], strict=True))
        result = cgutils.alloca_once_value(builder, FLOAT(0.0))
        for operator in switch(builder, arguments[0], OPERATORS):
            builder.store(emitter.emit([operator.graph], inputs)[0], result)
        return builder.load(result)

    return types.float32(types.int64, types.float32, types.float32, types.float32), generate


def scalar_function(graph: Value) -> Any:
    """A graph of the variable `x`, for compiled code to call on a float32 scalar."""

    def function(typing_context: Any, x: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
            return Emitter(builder, 1).emit([graph], {"x": arguments[0]})[0]

        return types.float32(types.float32), generate

    return intrinsic(function)


clean_scalar = scalar_function(clean(variable("x")))
