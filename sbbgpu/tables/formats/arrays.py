"""Files of named arrays: HDF5, `.npy` and `.npz`, read by h5py, NumPy and SciPy."""

import math
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from scipy import sparse

from sbbgpu.tables.formats.source import Block, Options, Source, block_rows, cut_up, listing
from sbbgpu.tables.hdf5 import MAX_EXPANSION, own_dataset

MAX_COLUMNS = 1 << 24
_SPARSE_PARTS = {"format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets"}
# Attributes that mark arrays laid out in another program's own way.
_FOREIGN = {
    "MATLAB_class": "MATLAB stores arrays transposed; export the table as CSV",
    "pandas_type": "this is pandas' own layout; save the frame with to_parquet",
}


def open_hdf5(path: Path, options: Options) -> Source:
    file, links, arrays = h5py.File(path, "r"), [], {}
    if str(file.attrs.get("format")) == str(np.bytes_("sbbgpu")):
        raise ValueError("this is a model, not data")
    file.visititems_links(lambda name, link: links.append((name, link)))
    for name, link in links:
        if isinstance(link, h5py.SoftLink):
            continue
        item = file[name] if isinstance(link, h5py.HardLink) else None
        for mark in _FOREIGN.keys() & (set() if item is None else set(item.attrs)):
            raise ValueError(_FOREIGN[mark])
        if not isinstance(item, h5py.Group | h5py.Datatype):
            arrays[name] = own_dataset(file, name)
            if arrays[name].nbytes > MAX_EXPANSION * path.stat().st_size:
                raise ValueError(f"{name!r} is declared larger than the file can hold")
    return _open_arrays("HDF5", arrays, options)


class _Mapped:
    """A `.npy` file, mapped anew for each slice so that its pages do not pile up in memory."""

    def __init__(self, path: Path) -> None:
        whole = np.load(path, mmap_mode="r")
        self.path, self.shape, self.dtype = path, whole.shape, whole.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.array(np.load(self.path, mmap_mode="r")[index])


def open_npy(path: Path, options: Options) -> Source:
    return _open_arrays("NumPy", {"": _Mapped(path)}, options)


def open_npz(path: Path, options: Options) -> Source:
    folder, arrays = tempfile.TemporaryDirectory(), {}
    with zipfile.ZipFile(path) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        if {"format", "shape", "data"} <= members.keys():
            matrix = sparse.load_npz(path)
            if hasattr(matrix, "check_format"):
                matrix.check_format()  # Loading does not check the indices.
            arrays["data"] = sparse.csr_array(matrix)
            members = {name: m for name, m in members.items() if name not in _SPARSE_PARTS}
        for name, member in members.items():
            arrays[name] = _Mapped(Path(archive.extract(member, folder.name)))
    source = _open_arrays("NumPy", arrays, options)
    source.scratch.append(folder)
    return source


def _open_arrays(form: str, arrays: dict[str, Any], options: Options) -> Source:
    """One table and a vector of targets, or else vectors that are the columns of a table."""
    arrays = {name: array for name, array in arrays.items() if array.shape}
    vectors = {name: math.prod(array.shape) for name, array in arrays.items() if _is_vector(array)}
    tables = [name for name in arrays if name not in vectors]
    tables = tables or [name for name, array in arrays.items() if len(array.shape) > 1][:1]
    shapes = listing(list(arrays), lambda name: f"{name!r} {arrays[name].shape}") or "no arrays"
    if options.dataset is not None:
        if options.dataset.strip("/") not in arrays:
            raise ValueError(f"no data set {options.dataset!r}; the file has {shapes}")
        main = options.dataset.strip("/")
    elif len(tables) == 1:
        main = tables[0]
    elif tables or len(set(vectors.values())) != 1:
        raise ValueError(f"choose the features with --dataset; the file has {shapes}")
    else:
        return _join(form, None, {name: arrays[name] for name in vectors}, max(vectors.values()))

    n_rows = arrays[main].shape[0]
    labels = [name for name, length in vectors.items() if length == n_rows and name != main]
    wanted = options.target or (options.model_target if len(tables) < 2 else None) or ""
    labels = [wanted.strip("/")] if wanted.strip("/") in labels else labels
    form = f"{form}, data set {main!r}" if main else form
    source = _join(form, arrays[main], {n: arrays[n] for n in labels if len(labels) == 1}, n_rows)
    if len(labels) != 1 and len(arrays) > 1:  # The last column is then no safe guess.
        source.target, source.form = None, f"{form}, among {shapes}"
    return source


def _is_vector(array: Any) -> bool:
    is_thin = max(array.shape) == math.prod(array.shape)
    return is_thin and not array.dtype.names and not sparse.issparse(array)


def _join(form: str, table: Any, vectors: dict[str, Any], n_rows: int) -> Source:
    fields = () if table is None else table.dtype.names or ()
    width = 0 if table is None else len(fields) or math.prod(table.shape[1:])
    if width > MAX_COLUMNS:
        raise ValueError(f"a table has at most {MAX_COLUMNS:,} columns")
    row_values = table.nnz / max(1, n_rows) if sparse.issparse(table) else width
    step = block_rows(max(1, row_values + len(vectors)))

    def cut(start: int, stop: int, last_only: bool) -> Block:
        block, columns = Block(np.arange(start, stop) + 1, {}), []
        if table is not None and not (last_only and vectors):
            part = table[start:stop]
            if fields:
                columns = [part[name] for name in fields]
            elif part.dtype.kind in "biuf":
                block.matrix = _native(part.reshape(stop - start, width))
            else:
                columns = list(part.reshape(stop - start, width).T)
        block.cells = dict(enumerate(map(_to_arrow, columns)))
        for position, vector in enumerate(vectors.values(), width):
            along = (slice(None),) * vector.shape.index(n_rows)
            block.cells[position] = _to_arrow(vector[(*along, slice(start, stop))].ravel())
        return block

    source = cut_up(form, [*(fields or [""] * width), *vectors], cut, n_rows, step)
    source.has_header = table is None or bool(fields)
    return source


def _native(values: Any) -> Any:
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder())


def _to_arrow(values: np.ndarray) -> pa.Array:
    if values.dtype.kind == "S":
        values = np.char.decode(values)
    cells = pa.array(_native(values))
    return cells.cast(pa.string()) if pa.types.is_binary(cells.type) else cells
