"""A model as a Python module that imports only NumPy."""

import base64
import math
import zlib
from typing import Any

import numpy as np

from sbbgpu.exports.plan import Function, Wave, is_constant
from sbbgpu.exports.predictor import Predictor
from sbbgpu.exports.source import fill, functions_of, listed, local_links, read_template, statements
from sbbgpu.programs.tracing import Value

_BLOCK_VALUES = 1 << 20  # slots times rows, in one pass over the waves
_PACKED_LINE = 92  # characters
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
        {"literal": _literal, "packed": _packed},
        functions="\n\n\n".join(map(_function, functions_of(plan))),
        labels=labels.astype(np.int64) if labels.dtype.kind in "mM" else labels,
        waves=(_wave(wave, packs=bool(model.trees)) for wave in plan.waves),
        n_slots=n_slots,
        block=min(max(_BLOCK_VALUES // n_slots, 256), 4096),
        outputs=plan.outputs,
        bids=plan.bids[model.trees.splits["program"]],
        links=local_links(model.trees),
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


def _wave(wave: Wave, packs: bool) -> str:
    arrays = []
    for x in (wave.results, *wave.operands):
        numbers = _packed(x) if packs else f"[{listed(map(_literal, x))}]"
        arrays.append(f"_k({numbers})" if is_constant(x) else f"_v({numbers})")
    return f"(_{wave.function.name}, {', '.join(arrays)})"


def _packed(array: np.ndarray) -> str:
    """An expression for the flat array, as float32 or int32. Python compiles long lists slowly."""
    dtype = "<f4" if array.dtype.kind == "f" else "<i4"
    planes = array.astype(dtype).ravel().view(np.uint8).reshape(-1, 4).T
    text = base64.b64encode(zlib.compress(planes.tobytes())).decode()
    lines = "\n".join(text[i : i + _PACKED_LINE] for i in range(0, len(text), _PACKED_LINE))
    return f'_unpack("{dtype}", """\n{lines}""")'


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
