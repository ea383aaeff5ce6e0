"""What the two exports to source code share: traced functions as statements, and the templates."""

from collections.abc import Callable, Iterable
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from sbbgpu.backends import feature_kinds
from sbbgpu.exports.plan import Function, Plan
from sbbgpu.exports.predictor import Predictor
from sbbgpu.programs.tracing import Value, render
from sbbgpu.programs.trees import Trees

_WIDTH = 96


def functions_of(plan: Plan) -> list[Function]:
    return sorted({wave.function for wave in plan.waves}, key=lambda function: function.name)


def statements(
    function: Function, literal: Callable[[Value], str], assign: Callable[[str, Value, list], str]
) -> list[str]:
    """A function's body. `assign(name, node, operands)` gives the line that computes a node."""
    lines: list[str] = []

    def emit(node: Value, operands: list[str]) -> str:
        if node.primitive == "literal":
            return literal(node)
        lines.append(assign(name := f"v{len(lines)}", node, operands))
        return name

    [result] = render([function.graph], {name: name for name in function.parameters}, emit)
    return [*lines, f"return {result}"]


def local_links(trees: Trees) -> np.ndarray:
    """`Trees.links`, but each tree numbers its own splits and leaves from 0."""
    owners = np.arange(len(trees)).repeat(trees.sizes)[:, None]
    starts = trees.starts[owners]
    return np.where(trees.links < 0, trees.links + starts + owners, trees.links - starts)


def listed(items: Iterable[object], comma: str = ", ") -> str:
    """Items with commas between them, wrapped to indented lines."""
    lines = [""]
    for item in map(str, items):
        if lines[-1] and len(lines[-1]) + len(item) >= _WIDTH:
            lines.append("")
        lines[-1] += item + comma
    return "\n    ".join(map(str.rstrip, lines)).removesuffix(",")


def read_template(name: str) -> str:
    return (resources.files("sbbgpu.exports") / "templates" / name).read_text(encoding="utf-8")


def fill(template: str, model: Predictor, filters: dict[str, Callable], **values: Any) -> str:
    """Users' text must reach a template only through a filter that makes a literal of it."""
    environment = jinja2.Environment(
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(filters, listed=listed)
    return environment.from_string(template).render(model=model, kinds=feature_kinds, **values)
