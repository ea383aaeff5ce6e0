"""HDF5 files of plain arrays and one JSON document, written atomically and checked on reading."""

import hashlib
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sbbgpu.tables.hdf5 import MAX_EXPANSION, own_dataset
from sbbgpu.writing import write_atomically

FORMAT_VERSION = 3
_DOCUMENT = "document"


def _digest(arrays: Mapping[str, np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(json.dumps([name, array.dtype.descr, array.shape]).encode() + array.tobytes())
    return digest.hexdigest().encode()


def write_container(path: Path, document: Any, arrays: Mapping[str, np.ndarray]) -> None:
    """Whatever fails, `path` is left either as it was or complete."""
    arrays = {**arrays, _DOCUMENT: np.frombuffer(json.dumps(document).encode(), np.uint8)}
    image = io.BytesIO()
    with h5py.File(image, "w", libver=("v110", "v110")) as file:  # checksums all its metadata
        file.attrs.update(format=np.bytes_("sbbgpu"), version=FORMAT_VERSION)
        file.attrs["sha256"] = np.bytes_(_digest(arrays))
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip" if array.size else None)
    write_atomically(path, image.getbuffer())


def read_container(path: Path) -> tuple[Any, dict[str, np.ndarray]]:
    """Raises OSError if the file cannot be opened, and ValueError if it is not a sound one."""
    path.open("rb").close()
    try:
        # By its name: given a file object that it fails to read, HDF5 can crash Python at exit.
        with h5py.File(path, "r") as file:
            arrays = _read_arrays(file, path.stat().st_size * MAX_EXPANSION)
        return json.loads(arrays.pop(_DOCUMENT).tobytes()), arrays
    except (OSError, KeyError, RuntimeError, TypeError, OverflowError) as error:
        raise ValueError(f"it is damaged, or not an HDF5 file ({error})") from None


def _read_arrays(file: h5py.File, room: int) -> dict[str, np.ndarray]:
    if str(file.attrs.get("format")) != str(np.bytes_("sbbgpu")):
        raise ValueError("it is not an sbbgpu model")
    if not 1 <= (version := int(file.attrs["version"])) <= FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, but this release reads versions 1 to "
            f"{FORMAT_VERSION}; upgrade sbbgpu"
        )
    arrays = {}
    for name in file:
        data = own_dataset(file, name)
        if data.dtype.hasobject or (room := room - data.nbytes) < 0:
            raise ValueError(f"{name!r} has an impossible type or size")
        arrays[name] = np.asarray(data[()])
    if _DOCUMENT not in arrays or _digest(arrays) != file.attrs["sha256"]:
        raise ValueError("it is damaged: its contents do not match their checksum")
    return arrays
