"""A model as a Python module that imports only NumPy."""

import math
from typing import Any

import numpy as np

from sbbgpu.exports.plan import Function, Wave, is_constant
from sbbgpu.exports.predictor import Predictor
from sbbgpu.exports.source import fill, functions_of, listed, read_template, statements
from sbbgpu.programs.tracing import Value

_BLOCK_VALUES = 1 << 20  # slots times rows, in one pass over the waves
_FORMS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "fma": "_fma({}, {}, {})",
    "abs": "abs({})",
    "less": "{} < {}",
    "equal": "{} == {}",
    "both": "{} & {}",
    "select": "np.where({}, {}, {})",
    "and": "{} & {}",
    "shl": "{} << {}",
    "shr": "{} >> {}",
    "bits": "{}.view(_int)",
    "from_bits": "{}.view(_float)",
    "to_float": "{}.astype(_float)",
    "to_int": "{}.astype(_int)",
    "gate": "({}.view(_int) * ({} != 0)).view(_float)",
}


def python_source(model: Predictor) -> str:
    plan, n_slots = model.plan.in_slots()
    labels = model.labels
    return fill(
        read_template("model.py.jinja"),
        model,
        {"literal": _literal},
        functions="\n\n\n".join(map(_function, functions_of(plan))),
        labels=labels.astype(np.int64) if labels.dtype.kind in "mM" else labels,
        waves=map(_wave, plan.waves),
        n_slots=n_slots,
        block=min(max(_BLOCK_VALUES // n_slots, 256), 4096),
        outputs=plan.outputs,
    )


def _function(function: Function) -> str:
    body = statements(function, _constant, _assign)
    return "\n    ".join([f"def _{function.name}({', '.join(function.parameters)}):", *body])


def _assign(name: str, node: Value, operands: list[str]) -> str:
    return f"{name} = {_FORMS[node.primitive].format(*operands)}"


def _constant(node: Value) -> str:
    if node.kind == "int":
        return f"_int({np.int64(node.label).astype(np.int32):#x})"
    return f"_float({_literal(np.float32(node.label))})"


def _wave(wave: Wave) -> str:
    arrays = [
        f"_k([{listed(map(_literal, x))}])" if is_constant(x) else f"_v([{listed(x)}])"
        for x in (wave.results, *wave.operands)
    ]
    return f"(_{wave.function.name}, {', '.join(arrays)})"


def _literal(value: Any) -> str:
    """An ASCII expression for a number, a string, or a tuple of numbers."""
    if isinstance(value, np.float32) and np.float32(float(str(value))) == value:
        value = float(str(value))  # fewer digits, where reading them as a double does no harm
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if type(value) in (bool, int, float, str, bytes, tuple):
        return ascii(value)
    raise ValueError(f"only classes that are text, numbers or times can be exported: {value!r}")
