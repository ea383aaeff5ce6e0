"""Telling a file's format from its contents, since names such as `adult.test` say nothing."""

import re
import shutil
import tempfile
import zipfile
from pathlib import Path

import h5py

from sbbgpu.tables.formats.arff import open_arff
from sbbgpu.tables.formats.arrays import open_hdf5, open_npy, open_npz
from sbbgpu.tables.formats.delimited import open_delimited
from sbbgpu.tables.formats.libsvm import open_libsvm
from sbbgpu.tables.formats.source import Options, Source, open_text
from sbbgpu.tables.formats.typed import open_parquet, open_store, open_workbook
from sbbgpu.tables.store import is_store

_SIGNATURES = {b"PAR1": open_parquet, b"\x93NUM": open_npy, b"\xd0\xcf\x11\xe0": open_workbook}
_ARFF = re.compile(r"\s*@relation\s", re.IGNORECASE)
_LIBSVM = re.compile(r"\s*[-+\d.,eE]+(\s+qid:\d+)?(\s+\d+:[-+\d.eE]+)*\s*(#.*\s*)?")
_JSON = re.compile(r'[\[\s]*\{\s*("|$)|\[\s*(\[|$)')


def open_source(path: Path, options: Options) -> Source:
    if path.is_fifo() or path.is_char_device():  # It can be read only once.
        folder = tempfile.TemporaryDirectory()
        with path.open("rb") as pipe, (copy := Path(folder.name, path.name)).open("wb") as file:
            shutil.copyfileobj(pipe, file)
        source = open_source(copy, options)
        source.scratch.append(folder)
        return source
    with path.open("rb") as file:
        signature = file.read(4)
    if signature in _SIGNATURES:
        return _SIGNATURES[signature](path, options)
    if h5py.is_hdf5(path):
        return (open_store if is_store(path) else open_hdf5)(path, options)
    if signature == b"PK\x03\x04":
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        if all(member.endswith(".npy") for member in members):
            return open_npz(path, options)
        if {"[Content_Types].xml", "mimetype"}.intersection(members):
            return open_workbook(path, options)
    return _open_text(path, options)


def _open_text(path: Path, options: Options) -> Source:
    with open_text(path, options) as file:
        rows = (line for line in file if line.lstrip()[:1] not in "%#")
        opening = [line for _, line in zip(range(20), rows, strict=False)]
    if opening and _ARFF.match(opening[0]):
        return open_arff(path, options)
    if opening and _JSON.match(opening[0]):
        raise ValueError("JSON files cannot be read; export the table as CSV")
    if any(":" in line for line in opening) and all(map(_LIBSVM.fullmatch, opening[:3])):
        return open_libsvm(path, options)
    return open_delimited(path, options)
