"""`Plan`: which of a file's columns are read, and as what, and the plan for training."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from unicodedata import normalize

from scipy import sparse

from sbbgpu.tables.cells import INTEGER, to_categories
from sbbgpu.tables.formats.source import Block, Options, Source, listing, locate
from sbbgpu.tables.formats.typed import STORE
from sbbgpu.tables.tallies import Tally, add_block

_KEY = re.compile(r"(.*[_ .])?id", re.IGNORECASE)
_ROW_NUMBER = re.compile(r"index|unnamed: 0", re.IGNORECASE)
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
    dates: set[int] = field(default_factory=set)  # features that hold dates
    day_first: bool | None = None  # None if neither the options nor the dates tell
    in_file: tuple[str, ...] = ()  # as in `Columns`
    blank: range = range(0)  # columns that only come from separators at the line ends
    identifiers: set[int] = field(default_factory=set)  # whose values might yet come back
    tallies: dict[int, Tally] = field(default_factory=dict)  # of text that might prove numeric
    labels: Tally | None = None  # of classes that might prove to be real values

    def learn_spellings(
        self, numeric: dict[int, Tally], known_dates: dict[str, bool | None], options: Options
    ) -> None:
        """Note how the numeric columns write their numbers and dates."""
        self.decimal_comma = any(tally.has_decimal_commas for tally in numeric.values())
        seen = {i: tally.day_first for i, tally in sorted(numeric.items()) if tally.is_dates}
        self.dates = {
            i
            for name, i in self.features.items()
            if i is not None and name not in self.texts and (i in seen or name in known_dates)
        }
        orders = [options.day_first, *seen.values(), *known_dates.values()]
        self.day_first = next((order for order in orders if order is not None), None)

    def named_dates(self) -> dict[str, bool | None]:
        """As in `Columns`."""
        return {name: self.day_first for name, i in self.features.items() if i in self.dates}


def plan_training(source: Source, blocks: Iterable[Block], options: Options) -> Plan:
    """Choose the columns and their kinds, by the options and by what `blocks` hold."""
    names, n_used = full_names(source), used_width(source, source.head)
    target = _find_target(source, names[:n_used], options)
    suspects = _find_suspects(source)
    tallies: dict[int, Tally] = defaultdict(lambda: Tally(old_rules=options.old_rules))
    close = suspects | ({target} if target is not None else set())  # Their every value counts.
    labels: set[str] = set()
    for block in blocks:
        n_used = max(n_used, used_width(source, [block]))
        if options.skip_unlabelled and target is not None:
            block = block.labelled(target)
        add_block(tallies, block, block.cells.keys() - close)
        for i in close:
            tallies[i].add(block.column(i))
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
    numeric = {}
    for i in sorted(kept):
        name, tally = names[i], tallies.get(i, _NO_TALLY)
        plan.features[name] = None if i in plan.identifiers else i
        if not (tally.is_text or i in forced):
            numeric[i] = tally
            continue
        plan.texts.add(name)
        if not (tally.is_declared or i in forced or i in plan.identifiers):
            plan.tallies[i] = tally
    if target is not None:
        plan.target_name = names[target]
        plan.target_type = _target_type(names[target], tallies[target], labels, options)
        if plan.target_type is float:
            numeric[target] = tallies[target]
        elif not options.task:
            plan.labels = tallies[target]
    plan.learn_spellings(numeric, source.dates, options)
    return plan


def _target_type(name: str, tally: Tally, labels: set[str], options: Options) -> type:
    if _regresses(tally, options):
        return float
    if not options.task and (tally.is_text or tally.is_dates) and tally.is_unique:
        raise ValueError(
            f"the target {name!r} is text that differs in every row; choose another "
            "with --target, write plain numbers, or insist with --task classification"
        )
    return int if all(map(INTEGER.fullmatch, labels)) else str


def _regresses(target: Tally, options: Options) -> bool:
    return options.task == "regression" if options.task else target.is_continuous


def full_names(source: Source) -> list[str]:
    names = [normalize("NFC", name) or f"x{i}" for i, name in enumerate(source.names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"duplicate column name {listing(repeated)}")
    return names


def may_identify(name: str) -> bool:
    return bool(_KEY.fullmatch(name) or _ROW_NUMBER.fullmatch(name))


def _find_suspects(source: Source) -> set[int]:
    """The columns whose numbers may identify rows. pandas and R write theirs first, unnamed."""
    if not source.has_header or sparse.issparse(source.head[0].matrix):
        return set()
    named = {i for i, name in enumerate(source.names) if may_identify(name)}
    return named if source.names[0] else named | {0}


def _identifies(name: str, tally: Tally, is_suspect: bool) -> bool:
    """An index of years, times or prices is no row number, since it starts far from 0."""
    if tally.is_text or not tally.is_unique:
        return tally.is_unique
    is_candidate = is_suspect and not tally.has_fractions
    return is_candidate and bool(_KEY.fullmatch(name) or tally.counts_up())


def used_width(source: Source, blocks: Sequence[Block]) -> int:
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
