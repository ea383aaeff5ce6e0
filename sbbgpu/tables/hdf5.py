"""Reading HDF5 files without being led to any other file, and writing them on a filling disk."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py

MAX_EXPANSION = 1100  # more than gzip can reach
# A filter outside these makes HDF5 look for a plugin, which is a shared library.
_BUILT_IN_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_SHUFFLE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_SZIP,
    h5py.h5z.FILTER_NBIT,
    h5py.h5z.FILTER_SCALEOFFSET,
    h5py.h5z.FILTER_LZF,
}


def own_dataset(group: h5py.Group, path: str) -> h5py.Dataset:
    """The data set at `path`. Raises ValueError unless its values lie in the file itself."""
    item = group
    for name in filter(None, path.split("/")):
        link = item.get(name, getlink=True) if isinstance(item, h5py.Group) else None
        item = item[name] if isinstance(link, h5py.HardLink) else None
    if not isinstance(item, h5py.Dataset) or item.external or item.is_virtual:
        raise ValueError(f"{path!r} is not an array stored in the file itself")
    creation = item.id.get_create_plist()
    if any(
        creation.get_filter(i)[0] not in _BUILT_IN_FILTERS for i in range(creation.get_nfilters())
    ):
        raise ValueError(f"{path!r} is compressed by an HDF5 plugin; save it with gzip instead")
    return item


@contextmanager
def creating(path: Path) -> Iterator[h5py.File]:
    """A new file, in which a failed write raises OSError."""
    # With a chunk cache, writes would wait until a data set is freed, where a failure crashes HDF5.
    file = h5py.File(path, "w", libver=("v110", "v110"), rdcc_nbytes=0)
    try:
        yield file
    except BaseException:
        with suppress(OSError, RuntimeError):
            file.close()
        raise
    try:
        file.close()
    except RuntimeError as error:
        raise OSError(errno.EIO, str(error)) from None
