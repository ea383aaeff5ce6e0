"""Formats that have one row on each line: reading them in blocks, and naming a faulty line."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sbbgpu.tables.formats.source import BLOCK_SIZE, Block, Options, open_text

Parse = Callable[[list[str]], tuple[dict[int, pa.Array], Any]]  # gives a block's cells and matrix


def line_chunks(
    path: Path, options: Options, clean: Callable[[str], str], n_skipped: int = 0
) -> Iterator[tuple[np.ndarray, list[str]]]:
    """The numbers and the cleaned text of the lines that `clean` does not empty."""
    with open_text(path, options) as file:
        start = 1 + sum(1 for _ in islice(file, n_skipped))
        while lines := list(map(clean, file.readlines(BLOCK_SIZE))):
            if any(lines):
                yield start + np.flatnonzero([*map(bool, lines)]), [*filter(None, lines)]
            start += len(lines)


def parse_lines(parse: Parse, places: np.ndarray, lines: list[str]) -> Block:
    """If `parse` raises ValueError, halving the lines finds the first faulty one."""
    try:
        return Block(places, *parse(lines))
    except ValueError as error:
        if len(lines) == 1:
            raise ValueError(f"line {places[0]}: {error}") from None
        half = len(lines) // 2
        parse_lines(parse, places[:half], lines[:half])
        parse_lines(parse, places[half:], lines[half:])
        raise
