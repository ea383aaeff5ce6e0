"""The plan for a file that is read for a model: where the model's columns are in it."""

from collections import defaultdict

from sbbgpu.tables.cells import to_categories
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.formats.source import Options, Source, find, listing
from sbbgpu.tables.plans import Plan, full_names, may_identify, used_width
from sbbgpu.tables.tallies import Tally, add_block

_MAX_SEARCHES = 2000  # for names in another letter case


def plan_matching(
    source: Source, columns: Columns, options: Options, target_type: type | None
) -> Plan:
    """Find a model's columns in a file, and its target too unless `target_type` is None."""
    target = options.target or options.model_target
    names = full_names(source) if source.has_header else _line_up(source, columns, target)
    positions = {name: position for position, name in enumerate(names)}
    wanted = [*columns.names, target or ""]
    unclaimed = set(names) - set(wanted)
    for name in [name for name in wanted if name and name not in positions][:_MAX_SEARCHES]:
        position = find(name, names)
        if position is not None and names[position] in unclaimed:
            unclaimed.remove(names[position])
            positions[name] = position
    unused = {columns.names[i] for i, values in columns.categories.items() if not values}
    unread = {name for name in options.model_unread if name == "x0" or may_identify(name)}
    unused |= unread - positions.keys()
    if absent := [name for name in columns.names if name not in positions and name not in unused]:
        raise ValueError(f"missing column {listing(absent)}; the file has {listing(names)}")
    features = {name: None if name in unused else positions[name] for name in columns.names}
    plan = Plan(features, {columns.names[i] for i in columns.categories}, target_name=target)
    numeric = [i for name, i in features.items() if name not in plan.texts and i is not None]
    label = positions.get(target or "")
    if not target and source.target is not None and unclaimed == {names[source.target]}:
        label = source.target % len(names)  # The model knows no name, but one column is to spare.
    if target_type and label is not None:
        if any(len(to_categories(block.column(label)).categories) for block in source.head):
            plan.target, plan.target_type = label, target_type
        numeric += [label] * (target_type is float)
    tallies: dict[int, Tally] = defaultdict(Tally)
    for block in source.head:
        add_block(tallies, block, numeric)
    plan.learn_spellings(tallies, columns.dates, options)
    return plan


def _line_up(source: Source, columns: Columns, target: str | None) -> list[str]:
    """Name the columns of a file without a header after those of the training data."""
    names, width = full_names(source), used_width(source, source.head)
    if source.names[-1]:  # an array of targets beside the features
        names[-1], width = "", width - 1
    without = [name for name in columns.in_file if name != target]
    for layout in (without, columns.names):
        if source.names[-1] and len(layout) == width:
            return [*layout, target or ""]
    for layout in (list(columns.in_file), without):
        if len(layout) == width:
            return layout
    if width <= len(columns.names) <= len(names) and not source.names[-1]:
        return columns.names
    if width != len(columns.names) + 1:
        raise ValueError(
            f"found {width} columns and no header, but expected {len(columns.names)}, "
            "or one more with the target"
        )
    spare = set(names[:width]) - set(columns.names)
    if len(spare) == 1 and target in {*spare, None}:
        return names[:width]  # Training had no header either: the names place the target.
    return [*columns.names, target or ""]
