"""The kernels' source: CUDA C generated from the traced graphs, then the files in kernels/."""

import functools
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from sbbgpu.backends import feature_kinds
from sbbgpu.backends.measures import (
    BIN_SHIFT,
    FIRST_SCALE_BITS,
    MEASURES,
    OFFER_GRAPH,
    OFFER_INPUTS,
    OUTCOMES,
    Measure,
)
from sbbgpu.programs import tape
from sbbgpu.programs.arithmetic import LARGEST, ROUNDER_BITS, clean
from sbbgpu.programs.operators import OPERATORS, READS_R
from sbbgpu.programs.tracing import Value, render, variable

OPTIONS = ("--std=c++17", "--fmad=false")  # CuPy adds flush-to-zero
STORE_FLOATS, STORE_INTEGERS = -1, -2  # sinks, beside `OUTCOMES`; those from 0 up index `MEASURES`
PLACE_COLUMNS = 8

_TYPES = {"float": "float", "int": "unsigned", "bool": "bool"}  # unsigned, so that integers wrap
_INTEGER_FORMS = {"add": "{} + {}", "sub": "{} - {}"}
_FORMS = {
    "add": "__fadd_rn({}, {})",
    "sub": "__fsub_rn({}, {})",
    "mul": "__fmul_rn({}, {})",
    "div": "divide({}, {})",
    "fma": "__fmaf_rn({}, {}, {})",
    "abs": "fabsf({})",
    "less": "{} < {}",
    "equal": "{} == {}",
    "both": "{} && {}",
    "select": "{} ? {} : {}",
    "and": "{} & {}",
    "shl": "{} << {}",
    "shr": "(int){} >> {}",
    "bits": "__float_as_uint({})",
    "from_bits": "__uint_as_float({})",
    "to_float": "__int2float_rn({})",
    "to_int": "__float2int_rz({})",
    "gate": "{1} ? {0} : 0.0f",
}


@functools.cache
def tables_source() -> str:
    """The source of the kernels that make tables."""
    kinds = {name: getattr(feature_kinds, name) for name in ("SQUASHED", "IS_MISSING", "RATED")}
    graphs = {"clean": clean(variable("x")), "squash": feature_kinds.SQUASH_GRAPH}
    functions = [scalar_function(name, graph, "x") for name, graph in graphs.items()]
    constants = kinds | {"PLACE_COLUMNS": PLACE_COLUMNS, "LARGEST": float(LARGEST)}
    return assemble(constants, functions, "tables.cu")


@functools.cache
def interpret_source(points: int, max_warps: int) -> str:
    """The source of the kernel `interpret`, for `points` per thread and blocks of `max_warps`."""
    names = ("SLOT", "FEATURE", "CONSTANT", "PREVIOUS", "CLOSE", "OPEN", "OFFER")
    constants = {name: getattr(tape, name) for name in names} | {
        "POINTS": points,
        "MAX_WARPS": max_warps,
        "STORE_INTEGERS": STORE_INTEGERS,
        "READS_R": f"{READS_R:#x}ull",
        "BIN_SHIFT": BIN_SHIFT,
        "FIRST_SCALE_BITS": f"{FIRST_SCALE_BITS:#x}u",
        "ROUNDER_BITS": f"{ROUNDER_BITS:#x}u",
    }
    outcomes = {sink: f"outcome{-sink}" for sink in OUTCOMES}
    measures = {number: f"Measure{number}" for number in range(len(MEASURES))}
    generated = [
        *operator_sources(),
        *(
            scalar_function(name, OUTCOMES[sink], ("value", "target"))
            for sink, name in outcomes.items()
        ),
        *(_measure(name, MEASURES[number]) for number, name in measures.items()),
        _list_macro("FOR_OUTCOMES", outcomes),
        _list_macro("FOR_MEASURES", measures),
    ]
    return assemble(constants, generated, "interpret.cu")


def operator_sources() -> list[str]:
    """A function per operator, `offer`, and the macro `FOR_OPERATORS`."""
    names = {opcode: f"operator_{operator.name}" for opcode, operator in OPERATORS.items()}
    functions = [
        scalar_function(name, OPERATORS[opcode].graph, "ryk") for opcode, name in names.items()
    ]
    return [*functions, _offer(), _list_macro("FOR_OPERATORS", names)]


def assemble(constants: Mapping[str, object], generated: Sequence[str], file: str) -> str:
    """A whole source: constants, generated parts, and a file from kernels/."""
    declarations = [f"constexpr auto {name} = {value};" for name, value in constants.items()]
    return "\n".join([_read("primitives.cuh"), *declarations, *generated, _read(file)])


def _read(name: str) -> str:
    try:
        folder = resources.files("sbbgpu.kernels")
    except ModuleNotFoundError:  # a checkout that is not installed
        folder = Path(__file__).parents[2] / "kernels"
    return (folder / name).read_text(encoding="utf-8")


def scalar_function(name: str, graph: Value, inputs: Sequence[str]) -> str:
    head = f"float {name}({', '.join(f'float {each}' for each in inputs)})"
    return device_function(head, [graph], ["return {};"], {each: each for each in inputs})


def _offer() -> str:
    head = "void offer(float bid, float action, float& best, float& choice)"
    endings = ["best = {};", "choice = {};"]
    return device_function(head, OFFER_GRAPH, endings, {name: name for name in OFFER_INPUTS})


def _measure(name: str, measure: Measure) -> str:
    inputs = {"value": "value"} | {name: f"columns[{i}]" for i, name in enumerate(measure.columns)}
    endings = [f"sums[{i}] += {{}};" for i in range(len(measure.graph))]
    second = "float scale" if measure.size else "const float* columns"
    head = f"static void add(float value, {second}, unsigned* sums)"
    parts = [
        f"struct {name} {{  // {measure.name}",
        f"static constexpr int COLUMNS = {len(measure.columns)}, TERMS = {len(measure.graph)};",
        f"static constexpr bool FLOATING = {int(bool(measure.size))};",
        device_function(head, measure.graph, endings, inputs | {"scale": "scale"}),
    ]
    if measure.size:
        head = "static float size(float value, const float* columns)"
        parts.append(device_function(head, [measure.size_graph], ["return {};"], inputs))
    return "\n".join([*parts, "};"])


def _list_macro(name: str, entries: Mapping[int, str]) -> str:
    return f"#define {name}(X) " + " ".join(f"X({key}, {entry})" for key, entry in entries.items())


def device_function(
    head: str, outputs: Sequence[Value], endings: Sequence[str], inputs: Mapping[str, str]
) -> str:
    """A device function that computes `outputs`, and then hands each one to its ending."""
    lines: list[str] = []

    def emit(node: Value, operands: list[str]) -> str:
        name = f"v{len(lines)}"
        lines.append(f"const {_TYPES[node.kind]} {name} = {_expression(node, operands)};")
        return name

    results = render(outputs, inputs, emit)
    lines += [ending.format(result) for ending, result in zip(endings, results, strict=True)]
    return "\n    ".join([f"INLINE {head} {{", *lines]) + "\n}"


def _expression(node: Value, operands: list[str]) -> str:
    if node.primitive != "literal":
        forms = _FORMS | _INTEGER_FORMS if node.kind == "int" else _FORMS
        return forms[node.primitive].format(*operands)
    if node.kind == "int":
        return f"{int(node.label) & 0xFFFFFFFF:#x}u"
    return f"__uint_as_float({np.float32(node.label).view(np.uint32):#x}u)"
