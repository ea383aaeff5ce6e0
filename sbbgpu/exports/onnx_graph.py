"""`Graph`: an ONNX graph under construction, and traced functions as its nodes.

ONNX has neither reinterpretation nor FMA, so both are rebuilt from float64 arithmetic. Its own Exp,
Log and Cos would not do: an evolved `cos(exp(x))` turns their last bit into a different answer.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sbbgpu.exports.plan import Function
from sbbgpu.programs.arithmetic import SMALLEST, clean
from sbbgpu.programs.tracing import Value, render

_NATIVE = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "abs": "Abs",
    "less": "Less",
    "equal": "Equal",
    "both": "And",
    "select": "Where",
    "and": "BitwiseAnd",
}
_POWERS = np.ldexp(1.0, 149 - np.arange(255))  # what makes a significand whole, by exponent
_FIELDS = np.arange(512) % 256  # the exponent field, by a float32's top nine bits
_LEADS = np.where(_FIELDS > 0, 2.0**23, 0.0)
_UNITS = np.ldexp(np.repeat([1.0, -1.0], 256), np.maximum(_FIELDS, 1) - 150)


class Graph:
    """Tensors are known by name. Any other input is a constant; a Python float is a float64."""

    def __init__(self, serials: Iterator[int] | None = None) -> None:
        self.serials = serials or itertools.count()  # for names; a subgraph shares its parent's
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple, onnx.TensorProto] = {}

    def __call__(self, op: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        name = name or f"t{next(self.serials)}"
        names = [x if isinstance(x, str) else self._constant(np.asarray(x)) for x in inputs]
        self._nodes.append(helper.make_node(op, names, [name], **attributes))
        return name

    def cast(self, x: Any, dtype: type) -> str:
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def join(self, tensors: Sequence[str], axis: int = 0) -> str:
        return self("Concat", *tensors, axis=axis) if len(tensors) > 1 else tensors[0]

    def finish(self, name: str, inputs: list, outputs: list) -> onnx.GraphProto:
        """Drop what no output needs."""
        needed, nodes = {output.name for output in outputs}, []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                inner = (inner for attribute in node.attribute for inner in attribute.g.node)
                needed.update(node.input, *(reader.input for reader in inner))
                nodes.append(node)
        constants = [tensor for tensor in self._constants.values() if tensor.name in needed]
        return helper.make_graph(nodes[::-1], name, inputs, outputs, constants)

    def apply(self, function: Function, operands: Iterable[Any]) -> str:
        inputs = dict(zip(function.parameters, operands, strict=True))
        return render([function.graph], inputs, self._primitive)[0]

    def _constant(self, array: np.ndarray) -> str:
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"t{next(self.serials)}")
        return self._constants[key].name

    def _primitive(self, node: Value, x: list[Any]) -> Any:
        match node.primitive:
            case "literal":
                return np.array(node.label).astype(np.int32 if node.kind == "int" else np.float32)
            case "fma":  # it rounds twice, which on rare ties changes the last bit
                a, b, c = (self._widen(operand) for operand in x)
                return self.cast(self("Add", self("Mul", a, b), c), np.float32)
            case "shl":
                return self("Mul", x[0], np.int32(1) << x[1])
            case "shr":
                return self._shift_right(*x)
            case "bits":
                return self._bits(*x)
            case "from_bits":
                return self._from_bits(*x)
            case "to_float" | "to_int":
                return self.cast(x[0], np.int32 if node.kind == "int" else np.float32)
            case "gate" if _alike(node, clean(node.operands[0])):  # a shortcut for the commonest
                size = self("Abs", x[0])
                is_large = self("GreaterOrEqual", size, np.float32(SMALLEST))
                is_clean = self("And", is_large, self("Less", size, np.float32(np.inf)))
                return self("Where", is_clean, x[0], np.float32(0))
            case "gate":
                return self("Where", self("Equal", x[1], np.int32(0)), np.float32(0), x[0])
        return self(_NATIVE[node.primitive], *x)

    def _widen(self, x: Any) -> Any:
        return self.cast(x, np.float64) if isinstance(x, str) else x.astype(np.float64)

    def _shift_right(self, x: Any, count: Any) -> str:
        return self.cast(self("Floor", self("Mul", self._widen(x), 0.5 ** int(count))), np.int32)

    def _bits(self, x: Any) -> str:
        """NaN gives the bits of infinity."""
        x = self._widen(x)
        size = self("Abs", x)
        size = self("Where", self("Less", size, 2.0**128), size, 2.0**128)
        # Float32s lie so far apart that a float64 logarithm tells their exponent for certain.
        octaves = self("Div", self("Log", self("Max", size, 2.0**-126)), np.log(2.0))
        exponent = self("Floor", self("Add", octaves, 126 + 1e-9))
        significand = self("Mul", size, self("Gather", _POWERS, self.cast(exponent, np.int32)))
        magnitude = self("Add", self("Mul", exponent, 2.0**23), significand)
        is_negative = self("Less", self("Add", x, self("Reciprocal", x)), 0.0)  # -0 is, too
        sign = self("Mul", self.cast(is_negative, np.float64), -(2.0**31))
        return self.cast(self("Add", magnitude, sign), np.int32)

    def _from_bits(self, x: Any) -> str:
        """The bits of NaN give infinity."""
        top = self._shift_right(x, 23)  # where negative, it counts from the tables' end
        fraction = self._widen(self("BitwiseAnd", x, np.int32(0x7FFFFF)))
        significand = self("Add", fraction, self("Gather", _LEADS, top))
        return self.cast(self("Mul", significand, self("Gather", _UNITS, top)), np.float32)


def _alike(a: Value, b: Value) -> bool:
    same_node = (a.primitive, a.kind, a.label) == (b.primitive, b.kind, b.label)
    return a is b or (same_node and all(map(_alike, a.operands, b.operands)))
