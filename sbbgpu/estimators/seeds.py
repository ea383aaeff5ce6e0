"""The user's `initial_programs`, fitted to the default preset's features and range of bids."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sbbgpu.backends.arrays import off_gpu
from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.coevolution.seeding import parse_programs
from sbbgpu.programs.arithmetic import BID_LIMIT
from sbbgpu.programs.encoding import FEATURE
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.stack import Members
from sbbgpu.programs.text import parse_program
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import Features
from sbbgpu.tables.scaling import plain_features

_N_ROWS = 10_000  # on which the range of bids is measured


def add_seeds(
    given: Any, features: Features, X: Any, columns: Columns, max_length: int
) -> tuple[Features, Members]:
    """The programs read the user's columns unscaled, so those join the end of `features`."""
    rows = [
        row
        for value in (given.values() if isinstance(given, Mapping) else [given])
        for row in parse_programs(value, len(columns.names), max_length).code
    ]
    if not rows:
        raise ValueError("initial_programs is empty")
    programs = Programs.from_rows(rows)
    used, programs = programs.features, programs.compact(programs.features)
    plain = plain_features(X, columns, used if len(used) else np.arange(1))
    sample = plain.compute(off_gpu(X[:: 1 + X.shape[0] // _N_ROWS]))
    bids = Evaluator(sample, "cpu").bids(programs).astype(np.float64)
    code = programs.code.copy()
    code["source"][code["mode"] == FEATURE] += len(features)
    seeds = tuple(_rescale(row[row["op"] != 0], b) for row, b in zip(code, bids, strict=True))
    return replace(features, specs=np.concatenate([features.specs, plain.specs])), seeds


def _rescale(program: np.ndarray, bids: np.ndarray) -> np.ndarray:
    """Bring the bids to about unit size, unless they already fit within the limit."""
    mean, spread = float(bids.mean()), float(bids.std())
    if spread == 0 or (abs(bids).max() < BID_LIMIT and spread > 0.25):
        return program
    spread = max(spread, float(abs(bids - mean).max()) / (BID_LIMIT - 1))
    return np.append(program, parse_program(f"r0 = r0 - {mean!r}; r0 = r0 / {spread!r}"))
