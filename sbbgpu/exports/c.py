"""A model as one C99 file."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from sbbgpu.exports.plan import Function, Plan, is_constant
from sbbgpu.exports.predictor import Predictor
from sbbgpu.exports.source import fill, functions_of, local_links, read_template, statements
from sbbgpu.programs.tracing import Value
from sbbgpu.programs.trees import Trees

# Plain statements run 1.5 times as fast as a table of steps, but 1,000 take 4 s to compile.
_LONGEST_UNROLLED = 512
_LONGEST_LITERAL = 4095  # the bytes that C99 promises
_TYPES = {"float": "float", "int": "uint32_t", "bool": "int"}  # unsigned, so that integers wrap
_FORMS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "sbb_rounded({} * {})",
    "div": "{} / {}",
    "fma": "sbb_fma({}, {}, {})",
    "abs": "sbb_from_bits(sbb_bits({}) & 0x7fffffffu)",
    "less": "{} < {}",
    "equal": "{} == {}",
    "both": "{} & {}",
    "select": "sbb_select({}, {}, {})",
    "and": "{} & {}",
    "shl": "{} << {}",
    "shr": "(uint32_t)((int32_t){} >> {})",
    "bits": "sbb_bits({})",
    "from_bits": "sbb_from_bits({})",
    "to_float": "(float)(int32_t){}",
    "to_int": "(uint32_t)(int32_t){}",
    "gate": "sbb_select({1} != 0, {0}, 0.0f)",
}


def c_source(model: Predictor, prefix: str) -> str:
    """Every name that the file defines starts with `prefix` and an underscore."""
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", prefix):
        raise ValueError(f"the prefix must be a letter, then letters, digits or _, not {prefix!r}")
    plan, n_slots = model.plan.in_slots()
    n_steps = sum(len(wave.results) for wave in plan.waves)
    code = "\n\n".join(map(_function, functions_of(plan)))
    categories = sorted(
        (column, _encode(text), index)
        for column, texts in model.categories.items()
        for index, text in enumerate(texts)
    )
    return fill(
        read_template("model.c.jinja").replace("sbb_", f"{prefix}_"),
        model,
        {"double": _double, "float": _float, "bytes": _bytes, "text": lambda x: _bytes(_encode(x))},
        functions=code.replace("sbb_", f"{prefix}_"),
        categories=categories,
        steps=_unroll(plan),
        table=_tabulate(plan) if n_steps > _LONGEST_UNROLLED else None,
        trees=_tree_tables(model.trees, plan.bids) if model.trees else None,
        n_slots=n_slots,
        outputs=plan.outputs,
    )


def _unroll(plan: Plan) -> Iterator[tuple[int, str]]:
    """Each step's slot and call."""
    for wave in plan.waves:
        arguments = [map(_float if is_constant(x) else "v[{}]".format, x) for x in wave.operands]
        for result, *operands in zip(wave.results, *arguments, strict=True):
            yield result, f"{wave.function.name}({', '.join(operands)})"


def _tabulate(plan: Plan) -> dict[str, Any]:
    """A case per function and pattern of constant operands, and the tables that the cases read."""
    cases: dict[tuple[str, int, int], int] = {}
    waves, all_slots, all_constants = [], [], []
    for wave in plan.waves:
        slots, arguments = [wave.results], []
        constants: list[np.ndarray] = []
        for x in wave.operands:
            arguments.append(f"k[{len(constants)}]" if is_constant(x) else f"v[s[{len(slots)}]]")
            (constants if is_constant(x) else slots).append(x)
        call = f"{wave.function.name}({', '.join(arguments)})"
        case = cases.setdefault((call, len(slots), len(constants)), len(cases))
        waves.append(f"{{{case}, {len(wave.results)}}}")
        all_slots += np.ravel(slots, "F").tolist()
        all_constants += np.ravel(constants, "F").tolist()
    return {"cases": cases, "waves": waves, "slots": all_slots, "constants": all_constants or [0]}


def _tree_tables(trees: Trees, bids: np.ndarray) -> dict[str, Any]:
    """Floats are given by their bits, which are exact and shorter than hexadecimal floats."""
    ahead = local_links(trees).clip(0)
    thresholds, slots = trees.splits["threshold"].view(np.uint32), bids[trees.splits["program"]]
    fields = (x.tolist() for x in (thresholds, slots, ahead[:, 0] | ahead[:, 1] << 8))
    return {
        "trees": map("{{{},{}}}".format, trees.outputs, trees.sizes),
        "splits": map("{{{},{},{}}}".format, *fields),
        "actions": trees.actions.view(np.uint32).tolist(),
    }


def _function(function: Function) -> str:
    parameters = ", ".join(f"float {name}" for name in function.parameters)
    body = "".join(f"    {line};\n" for line in statements(function, _literal, _assign))
    return f"static inline float sbb_{function.name}({parameters}) {{\n{body}}}"


def _assign(name: str, node: Value, operands: list[str]) -> str:
    return f"const {_TYPES[node.kind]} {name} = {_FORMS[node.primitive].format(*operands)}"


def _literal(node: Value) -> str:
    if node.kind == "int":
        return f"{int(node.label) & 0xFFFFFFFF:#x}u"
    return _float(np.float32(node.label))


def _double(value: float) -> str:
    """In hexadecimal, which every compiler must read exactly."""
    return re.sub(r"\.?0*p", "p", float(value).hex(), count=1)


def _float(value: float | np.float32) -> str:
    return _double(float(value)) + "f"


def _encode(text: object) -> bytes:
    """UTF-8, but for NUL, which would end a C string."""
    return str(text).encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80")


def _bytes(text: bytes) -> str:
    """An expression in printable ASCII. `?` is escaped because it starts trigraphs."""
    if len(text) > _LONGEST_LITERAL:
        return "(const char[]){" + "".join(f"'\\{byte:o}'," for byte in text) + "0}"
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % ord(match[0]), text)
    return f'"{escaped.decode()}"'
