"""A model as text."""

from collections.abc import Iterator, Sequence

import numpy as np

from sbbgpu.models.model import Model
from sbbgpu.programs.arithmetic import BID_LIMIT
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.stack import Stack
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import IS_CATEGORY, IS_MISSING, RATED, SCALED, Features


def explain(model: Model, columns: Columns, outputs: Sequence[str], rule: str) -> str:
    """List the teams and the features. `outputs` names the actions, and `rule` the last step."""
    form = model.form
    labels, legend = [""] * len(model.features), []
    for index in form.programs.features:
        labels[index], meaning = _describe(model.features, index, columns)
        legend += [f"  {labels[index]} = {meaning}"] if meaning else []
    texts = [text or "r0 = 0.0" for text in form.programs.to_text(labels)]
    n_used = len(set(model.features.specs["column"][form.programs.features]))
    lines = [
        f"Levels: {form.n_levels}. Bidders: {len(form.teams.members)}. "
        f"Instructions: {form.n_instructions}. Columns used: {n_used} of {len(columns.names)}.",
        "Registers start at 0, and a program bids its r0.",
    ]
    if isinstance(form, Stack):
        lines += _stack_lines(form, texts, outputs, rule)
    else:
        lines += _hierarchy_lines(form, texts, outputs)
    return "\n".join(lines + (["", "Features", *legend] if legend else []))


def _hierarchy_lines(form: Hierarchy, texts: list[str], outputs: Sequence[str]) -> Iterator[str]:
    yield "The highest bid wins, and the first of equal ones."
    for index, team in reversed(list(enumerate(form.teams))):
        yield f"\nTeam {index}" + (" (start here)" if index in form.roots else "")
        for member in team:
            action = form.actions[member]
            yield f"  {outputs[action] if action >= 0 else f'ask team {~action}'}: {texts[member]}"


def _stack_lines(form: Stack, texts: list[str], outputs: Sequence[str], rule: str) -> Iterator[str]:
    yield f"A level adds a multiple of its highest bid, clipped to +-{BID_LIMIT:g}, to a score."
    yield rule
    yield "\nScores start at"
    yield from (f"  {name}: {offset!s}" for name, offset in zip(outputs, form.offsets, strict=True))
    teams, levels = list(form.teams), form.levels
    for level in range(form.n_levels):
        yield f"\nLevel {level + 1}"
        for index in sorted(np.flatnonzero(levels == level), key=lambda i: form.outputs[i]):
            yield f"  {outputs[form.outputs[index]]} += {form.scales[index]!s} * highest of"
            yield from (f"    {texts[member]}" for member in teams[index])


def _describe(features: Features, index: int, columns: Columns) -> tuple[str, str]:
    """A feature's name in programs, and its definition unless the name says it all."""
    column, kind, center, spread, fill = features.specs[index].tolist()
    name, categories = columns.names[column], columns.categories.get(column, [])
    name = name if name.isidentifier() and not name.lstrip("r").isdigit() else repr(name)
    if kind == IS_MISSING:
        return f"missing[{name}]", ""
    if kind == IS_CATEGORY:
        return f"[{name} == {categories[int(center)]!r}]", ""
    if kind == RATED:
        rates = zip(categories, features.rates[int(center) :], strict=False)
        table = "".join(f"{category!r}: {rate:.4g}, " for category, rate in rates)
        return f"rate{int(fill) or ''}[{name}]", f"{table}otherwise 0"
    if categories:
        codes = "".join(f"{category!r}: {code}, " for code, category in enumerate(categories))
        return f"code[{name}]", f"{codes}otherwise {fill:g}"
    if kind == SCALED and (center, spread) == (0, 1):
        return name, ""
    z = f"({name} {'+' if center < 0 else '-'} {abs(center):.9g}) / {spread:.9g}"
    return f"z[{name}]", z if kind == SCALED else f"sign(u) * log(1 + abs(u)), with u = {z}"
