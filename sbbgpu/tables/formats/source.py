"""`Source`: a file of any format as blocks of rows, before its columns are interpreted."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
from pandas.io.common import get_handle
from scipy import sparse

from sbbgpu.tables.cells import has_label, plain_columns

BLOCK_SIZE = 1 << 23  # about this many bytes of a file are handled at a time
_N_PROBES, _PROBE_ROWS = 32, 64


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user says about a file; see docs/files.md."""

    target: str | None = None
    has_target: bool = True
    skip_unlabelled: bool = False
    task: str | None = None
    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    dataset: str | None = None
    header: bool | None = None
    day_first: bool | None = None
    encoding: str = "utf-8-sig"
    old_rules: bool = False  # read as version 0.2.0 did, to resume one of its checkpoints
    # When the file is read for a model, the names that the model knows:
    model_columns: Sequence[str] = ()
    model_unread: Sequence[str] = ()  # those of its columns that no feature reads
    model_target: str | None = None


@dataclass
class Block:
    """Consecutive rows. A column lies in `cells` if its position is there, else in `matrix`."""

    places: np.ndarray  # each row's line or number in the file, from 1
    cells: dict[int, pa.Array]  # A dictionary array is a column declared to hold categories.
    matrix: Any = None  # numbers, as an array or a CSR matrix
    _plain: dict[int, np.ndarray | None] = field(default_factory=dict)

    def column(self, position: int) -> pa.Array:
        if position in self.cells:
            return self.cells[position]
        values = self.matrix[:, [position]]
        return pa.array((values.toarray() if sparse.issparse(values) else values).ravel())

    def plain(self, positions: Iterable[int]) -> dict[int, np.ndarray]:
        """The values of those columns that spell out nothing but numbers. Each is parsed once."""
        texts = [i for i in positions if i in self.cells and self.cells[i].type == pa.string()]
        new = [i for i in texts if i not in self._plain]
        self._plain.update(zip(new, plain_columns([self.cells[i] for i in new]), strict=True))
        return {i: values for i in texts if (values := self._plain[i]) is not None}

    def keep(self, is_kept: np.ndarray) -> "Block":
        if is_kept.all():
            return self
        cells = {i: column.filter(is_kept) for i, column in self.cells.items()}
        matrix = None if self.matrix is None else self.matrix[is_kept]
        return Block(self.places[is_kept], cells, matrix)

    def labelled(self, target: int) -> "Block":
        return self.keep(has_label(self.column(target)))


@dataclass
class Source:
    form: str  # the format in words, such as "comma-separated text with a header"
    names: list[str]  # "" where a column has none
    read: Callable[[], Iterator[Block]]  # starts afresh at each call
    has_header: bool = True
    target: int | None = -1  # the default target's position, if there is a natural one
    unit: str = "row"  # what `Block.places` counts
    in_file: tuple[str, ...] = ()  # as in `Columns`, if this file was made from another
    task: str | None = None  # as in `Options`, likewise
    dates: dict[str, bool | None] = field(default_factory=dict)  # as in `Columns`, if declared
    # Where rows can be read in any order: their number, and `cut(start, stop, last_only)`, which
    # may leave out all but the last column if asked.
    n_rows: int = 0
    cut: Callable[[int, int, bool], Block] | None = None
    scratch: list[Any] = field(default_factory=list)  # temporary files that must outlive reading
    _rest: Iterator[Block] | None = None  # the blocks after the head, until they are read

    @cached_property
    def head(self) -> list[Block]:
        """The first two blocks, which are all of a small file."""
        self._rest = self._filled_blocks()
        if head := list(islice(self._rest, 2)):
            return head
        raise ValueError("the file has no data rows")

    def sample(self) -> Iterator[Block]:
        """The head and, where they can be reached, some rows from all over the rest."""
        yield from self.head
        start = sum(len(block.places) for block in self.head)
        if self.cut and start < self.n_rows:
            step = -(-(self.n_rows - start) // _N_PROBES)
            for stop in range(self.n_rows, start, -step):
                yield self.cut(max(start, stop - min(step, _PROBE_ROWS)), stop, False)

    def blocks(self) -> Iterator[Block]:
        if len(self.head) == 1:
            return iter(self.head)
        rest, self._rest = self._rest, None
        return chain(self.head, rest) if rest else self._filled_blocks()

    def _filled_blocks(self) -> Iterator[Block]:
        return (block for block in self.read() if len(block.places))


def cut_up(
    form: str, names: list[str], cut: Callable[[int, int, bool], Block], n_rows: int, step: int
) -> Source:
    """The source of a file whose rows can be read in any order."""

    def read() -> Iterator[Block]:
        return (cut(at, min(at + step, n_rows), False) for at in range(0, n_rows, step))

    return Source(form, names, read, n_rows=n_rows, cut=cut)


def block_rows(n_columns: float) -> int:
    """How many rows make a block. Each column has a fixed cost, so wide blocks are larger."""
    return int(max(1, BLOCK_SIZE / 8 / max(8, n_columns), min(256, BLOCK_SIZE / 2 / n_columns)))


def split_columns(cells: pa.Array, width: int) -> list[pa.Array]:
    """The columns of cells that are listed row by row."""
    n_rows = len(cells) // width
    by_column = cells.take(np.arange(len(cells)).reshape(n_rows, width).T.ravel())
    return [by_column.slice(i * n_rows, n_rows) for i in range(width)]


@contextmanager
def open_text(path: Path, options: Options) -> Iterator[IO[str]]:
    """Open a file that may be compressed, as its name's ending says."""
    # An absolute path keeps pandas from taking the name for a URL.
    with get_handle(path.absolute(), "r", encoding=options.encoding, compression="infer") as file:
        yield file.handle


def find(name: str, names: list[str]) -> int | None:
    """Find a name exactly, or else ignoring case and surrounding spaces."""
    if name in names:
        return names.index(name)
    key = normalize("NFC", name).strip().casefold()
    matches = [position for position, other in enumerate(names) if other.casefold() == key]
    if len(matches) > 1:
        raise ValueError(f"{name!r} could be any of {listing([names[i] for i in matches])}")
    return matches[0] if matches else None


def locate(name: str, names: list[str]) -> int | None:
    """Find a column by name, or else by position."""
    position = find(name, names)
    if position is None and name.strip().isdecimal() and int(name) < len(names):
        return int(name)
    return position


def listing(
    names: Sequence[str], show: Callable[[str], str] = lambda name: repr(name[:40]), most: int = 8
) -> str:
    shown = ", ".join(map(show, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
