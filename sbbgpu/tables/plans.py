"""`Plan`: which of a file's columns are read, and as what, for training or for a model."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from unicodedata import normalize

from scipy import sparse

from sbbgpu.tables.cells import INTEGER, Tally, is_spelled, plain_columns, to_categories
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.formats.source import Block, Options, Source, find, listing, locate
from sbbgpu.tables.formats.typed import STORE

_KEY = re.compile(r"(.*[_ .])?id", re.IGNORECASE)
_ROW_NUMBER = re.compile(r"index|unnamed: 0", re.IGNORECASE)
_MAX_SEARCHES = 2000  # for names in another letter case
_MAX_LABELS = 2000  # more than a classifier takes
_NO_TALLY = Tally()  # of a column whose type says that it holds numbers


@dataclass
class Plan:
    features: dict[str, int | None]  # each one's position in the file; None for an identifier
    texts: set[str]  # the features that hold categories
    target: int | None = None
    target_name: str | None = None
    target_type: type = str  # float for real values, int where that loses no spelling, or str
    decimal_comma: bool = False
    in_file: tuple[str, ...] = ()  # as in `Columns`
    blank: range = range(0)  # columns that only come from separators at the line ends
    identifiers: set[int] = field(default_factory=set)  # whose values might yet come back
    tallies: dict[int, Tally] = field(default_factory=dict)  # of text that might prove numeric
    labels: Tally | None = None  # of classes that might prove to be real values


def plan_training(source: Source, blocks: Iterable[Block], options: Options) -> Plan:
    """Choose the columns and their kinds, by the options and by what `blocks` hold."""
    names, n_used = _full_names(source), _used_width(source, source.head)
    target = _find_target(source, names[:n_used], options)
    suspects = _find_suspects(source)
    tallies: dict[int, Tally] = defaultdict(Tally)
    close = suspects | ({target} if target is not None else set())
    labels: set[str] = set()
    for block in blocks:
        n_used = max(n_used, _used_width(source, [block]))
        _tally(block, tallies, close)
        if target is None or len(labels) > _MAX_LABELS:
            continue
        if not _regresses(tallies[target], options):
            labels.update(to_categories(block.column(target)).categories)
    names = names[:n_used]
    if target != _find_target(source, names, options):
        raise ValueError("the last column is empty at first; name the target with --target")
    named, forced = _select(options.columns, names), _select(options.categorical, names)
    ignored = _select(options.ignore, names)
    if options.target is None and target in ignored:
        raise ValueError(f"--ignore covers the default target {names[target]!r}; give --target")
    kept = (named or set(range(n_used))) - ignored - {target}
    if not kept:
        raise ValueError("found one column to use, but training needs features and a target")

    plan = Plan({}, set(), target, blank=range(n_used, len(source.names)))
    leaves_out = len(kept) + (target is not None) < n_used
    plan.in_file = source.in_file or (tuple(names) if leaves_out else ())
    if source.form != STORE:  # whose columns were chosen when it was written
        unsure = (kept & tallies.keys()) - named - forced
        plan.identifiers = {i for i in unsure if _identifies(names[i], tallies[i], i in suspects)}
    if plan.identifiers == kept:
        raise ValueError(
            f"every row has its own {listing([names[i] for i in sorted(kept)])}, so no feature "
            "is left; to train on such a column, name it in --columns"
        )
    numeric = []
    for i in sorted(kept):
        name, tally = names[i], tallies.get(i, _NO_TALLY)
        plan.features[name] = None if i in plan.identifiers else i
        if not (tally.is_text or i in forced):
            numeric.append(tally)
            continue
        plan.texts.add(name)
        if not (tally.is_declared or i in forced or i in plan.identifiers):
            plan.tallies[i] = tally
    if target is not None:
        plan.target_name = names[target]
        if _regresses(tallies[target], options):
            plan.target_type = float
            numeric.append(tallies[target])
        elif not options.task and tallies[target].is_text and tallies[target].is_unique:
            raise ValueError(
                f"the target {names[target]!r} is text that differs in every row; choose another "
                "with --target, write plain numbers, or insist with --task classification"
            )
        else:
            plan.target_type = int if all(map(INTEGER.fullmatch, labels)) else str
            plan.labels = None if options.task else tallies[target]
    plan.decimal_comma = any(tally.has_decimal_commas for tally in numeric)
    return plan


def plan_matching(
    source: Source, columns: Columns, options: Options, target_type: type | None
) -> Plan:
    """Find a model's columns in a file, and its target too unless `target_type` is None."""
    target = options.target or options.model_target
    names = _full_names(source) if source.has_header else _line_up(source, columns, target)
    positions = {name: position for position, name in enumerate(names)}
    wanted = [*columns.names, target or ""]
    unclaimed = set(names) - set(wanted)
    for name in [name for name in wanted if name and name not in positions][:_MAX_SEARCHES]:
        position = find(name, names)
        if position is not None and names[position] in unclaimed:
            unclaimed.remove(names[position])
            positions[name] = position
    unused = {columns.names[i] for i, values in columns.categories.items() if not values}
    unread = {name for name in options.model_unread if name == "x0" or _may_identify(name)}
    unused |= unread - positions.keys()
    if absent := [name for name in columns.names if name not in positions and name not in unused]:
        raise ValueError(f"missing column {listing(absent)}; the file has {listing(names)}")
    features = {name: None if name in unused else positions[name] for name in columns.names}
    plan = Plan(features, {columns.names[i] for i in columns.categories}, target_name=target)
    numeric = [i for name, i in features.items() if name not in plan.texts]
    label = positions.get(target or "")
    if not target and source.target is not None and unclaimed == {names[source.target]}:
        label = source.target % len(names)  # The model knows no name, but one column is to spare.
    if target_type and label is not None:
        if any(len(to_categories(block.column(label)).categories) for block in source.head):
            plan.target, plan.target_type = label, target_type
        numeric += [label] * (target_type is float)
    tallies: dict[int, Tally] = defaultdict(Tally)
    for block in source.head:
        cells = {i: block.cells[i][:1000] for i in block.cells.keys() & numeric}
        _tally(Block(block.places[:1000], cells), tallies, set())
    plan.decimal_comma = any(tally.has_decimal_commas for tally in tallies.values())
    return plan


def _regresses(target: Tally, options: Options) -> bool:
    return options.task == "regression" if options.task else target.is_continuous


def _tally(block: Block, tallies: dict[int, Tally], close: set[int]) -> None:
    """Tally the columns that hold text, and look at every value of those in `close`."""
    for i, values in (plain := plain_columns(block.cells)).items():
        if i not in close:
            tallies[i].add_some(values)
    for i in block.cells.keys() - plain.keys() - close:
        if is_spelled(block.cells[i]):
            tallies[i].add(block.cells[i], brief=True)
    for i in close:
        tallies[i].add(block.column(i))


def _full_names(source: Source) -> list[str]:
    names = [normalize("NFC", name) or f"x{i}" for i, name in enumerate(source.names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"duplicate column name {listing(repeated)}")
    return names


def _may_identify(name: str) -> bool:
    return bool(_KEY.fullmatch(name) or _ROW_NUMBER.fullmatch(name))


def _find_suspects(source: Source) -> set[int]:
    """The columns whose numbers may identify rows. pandas and R write theirs first, unnamed."""
    if not source.has_header or sparse.issparse(source.head[0].matrix):
        return set()
    named = {i for i, name in enumerate(source.names) if _may_identify(name)}
    return named if source.names[0] else named | {0}


def _identifies(name: str, tally: Tally, is_suspect: bool) -> bool:
    """An index of years, times or prices is no row number, since it starts far from 0."""
    if tally.is_text or not tally.is_unique:
        return tally.is_unique
    is_candidate = is_suspect and not tally.has_fractions
    return is_candidate and bool(_KEY.fullmatch(name) or tally.counts_up())


def _used_width(source: Source, blocks: Sequence[Block]) -> int:
    """The number of columns, less the unnamed and empty ones at the right."""
    width = len(source.names)
    while width > 1 and not source.names[width - 1] and all(is_blank(b, width - 1) for b in blocks):
        width -= 1
    return width


def is_blank(block: Block, position: int) -> bool:
    cells = block.cells.get(position)
    return cells is not None and not any(str(cell).strip() for cell in cells.unique().to_pylist())


def _find_target(source: Source, names: list[str], options: Options) -> int | None:
    if not options.has_target:
        return None
    if options.target is not None:
        if (position := locate(options.target.removeprefix("/"), names)) is not None:
            return position
        raise ValueError(f"no target column {options.target!r}; the columns are {listing(names)}")
    if source.target is None:
        raise ValueError(f"name the target with --target ({source.form})")
    return source.target % len(names)


def _select(requests: Sequence[str], names: list[str]) -> set[int]:
    """The columns meant by names, positions, ranges such as 2-5, or patterns such as Class-*."""
    chosen: set[int] = set()
    for request in requests:
        for item in [request] if request in names else request.split(","):
            span = re.fullmatch(r"\s*(\d+)-(\d+)\s*", item)
            if (position := locate(item, names)) is not None:
                found = [position]
            elif span and int(span[2]) < len(names):
                found = list(range(int(span[1]), int(span[2]) + 1))
            else:
                found = [i for i, name in enumerate(names) if fnmatchcase(name, item.strip())]
            if not found:
                raise ValueError(f"no column {item!r}; the columns are {listing(names)}")
            chosen.update(found)
    return chosen


def _line_up(source: Source, columns: Columns, target: str | None) -> list[str]:
    """Name the columns of a file without a header after those of the training data."""
    names, width = _full_names(source), _used_width(source, source.head)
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
