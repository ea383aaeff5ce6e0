"""Finding rows that are copies of others, as after oversampling, so that no split parts them."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sbbgpu.backends.arrays import library_of, to_host
from sbbgpu.backends.backend import is_on_gpu
from sbbgpu.jit import entry, helper
from sbbgpu.tables.features import BLOCK_VALUES, dense_columns
from sbbgpu.variation.random import generator, uniforms

_FEWEST = 0.01  # a smaller share of copies changes too little to matter
_CHANCE = 0.05  # if chance explains this share of the equal rows, new rows will repeat them too
_AGREEMENT = 0.95  # of equal rows' targets; with less, they are observations of their own
_FREQUENT = (20, 1 / 200)  # a row with more copies than both, the latter a share, will come again
_N_PAIRS = 4096
_EXPONENT = 0x7F800000  # is 0 in zeros, and in the subnormal numbers that a GPU takes for them


@helper
def _mixed(bits: Any, column: Any) -> Any:
    """Of a float32's bits and its column, both uint64. A GPU calls it on whole arrays."""
    z = (bits << np.uint64(32) | column) * np.uint64(0xBF58476D1CE4E5B9)
    return (z ^ z >> np.uint64(29)) * np.uint64(0x94D049BB133111EB)


@entry
def _hash_rows(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """Of a CSR matrix, or without `columns` of a dense one. Zeros add nothing, so both agree."""
    for row in range(len(out)):
        for i in range(starts[row], starts[row + 1]):
            bits = np.float32(values[i] if values[i] == values[i] else np.inf).view(np.uint32)
            column = np.uint64(columns[i] if len(columns) else i - starts[row])
            out[row] += _mixed(np.uint64(bits), column) * np.uint64(bits & _EXPONENT != 0)


def _hash_on_gpu(X: Any) -> np.ndarray:
    xp = library_of(X)
    bits = xp.where(X == X, X, np.inf).astype(np.float32).view(np.uint32).astype(np.uint64)
    terms = _mixed.py_func(bits, xp.arange(X.shape[1], dtype=np.uint64))
    return to_host((terms * (bits & _EXPONENT != 0)).sum(axis=1))


def _hashes(X: Any) -> np.ndarray:
    hashes, step = np.zeros(X.shape[0], np.uint64), max(1, BLOCK_VALUES // X.shape[1])
    if sparse.issparse(X):
        starts, columns = X.indptr.astype(np.int64), X.indices.astype(np.int64)
        _hash_rows(starts, columns, X.data.astype(np.float32), hashes)
        return hashes
    for start in range(0, len(X), step):
        if is_on_gpu(X):
            hashes[start : start + step] = _hash_on_gpu(X[start : start + step])
            continue
        block = np.array(X[start : start + step], np.float32, order="C")
        starts = np.arange(len(block) + 1) * X.shape[1]
        _hash_rows(starts, starts[:0], block.ravel(), hashes[start : start + step])
    return hashes


def _chance_of_equality(X: Any) -> float:
    """That two rows are equal, if the columns were independent."""
    n_rows, chance = X.shape[0], 1.0
    pairs = X[(uniforms(generator(0), 2 * _N_PAIRS) * n_rows).astype(np.int64)]
    for start in range(0, X.shape[1], 256):
        values = to_host(dense_columns(pairs, np.arange(start, min(start + 256, X.shape[1]))))
        a, b = np.split(np.nan_to_num(values.astype(np.float32), nan=np.inf), 2, axis=1)
        chance *= float(np.prod(((a == b).sum(axis=1) + 1) / (_N_PAIRS + 1)))
    return chance


def find_originals(X: Any, targets: np.ndarray) -> np.ndarray | None:
    """For each row, the first row that it is a copy of, or itself. None if copies do not matter.

    `X` is from `Columns.to_numbers`. Rows can also be equal because the columns take few values.
    Those are no copies: a model has to learn them, and held-out rows should say so.
    """
    groups, n_rows = pd.factorize(_hashes(X))[0], len(targets)
    rows, counts = np.arange(n_rows), np.bincount(groups)
    originals = np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))[groups]
    is_rare = counts[groups] <= max(_FREQUENT[0], _FREQUENT[1] * n_rows)
    is_copy = is_rare & (originals < rows)
    if is_copy.mean() < _FEWEST or (targets == targets[originals])[is_copy].mean() < _AGREEMENT:
        return None
    n_partners = (counts[groups] - 1)[is_rare].sum() / n_rows
    is_chance = _chance_of_equality(X) * n_rows > _CHANCE * n_partners
    return None if is_chance else np.where(is_copy, originals, rows)
