"""Writing output files so that a failure, such as a full disk, never damages an earlier one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

AnyPath = str | os.PathLike[str]


def check_writable(path: AnyPath, *inputs: AnyPath | None) -> None:
    """Before long work, raise OSError or ValueError if `path` cannot or must not be written.

    `inputs` are the other files that the work reads or writes. They need not exist.
    """
    path = Path(path)
    for other in map(Path, filter(None, inputs)):
        both_exist = path.exists() and other.exists()
        if path.samefile(other) if both_exist else path.resolve() == other.resolve():
            raise ValueError(f"writing {path} would overwrite {other}")
    try:
        with _temporary_beside(path) as temporary:
            temporary.write_bytes(b"\0")  # one byte finds a disk that is already full
    except FileNotFoundError:
        raise FileNotFoundError(f"cannot write {path}: its folder is missing") from None


@contextmanager
def replacing(path: AnyPath) -> Iterator[Path]:
    """Yield a new path to write and close. It becomes `path` only if the block succeeds."""
    destination = Path(path).resolve()
    with _temporary_beside(Path(path)) as temporary:
        yield temporary
        with temporary.open("rb+") as stream:
            os.fsync(stream.fileno())
        if destination.exists():
            shutil.copymode(destination, temporary)
        temporary.replace(destination)


def write_atomically(path: AnyPath, content: bytes | memoryview | str) -> None:
    """Whatever fails, `path` is left either as it was or complete. Text is written as UTF-8."""
    with replacing(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def _temporary_beside(path: Path) -> Iterator[Path]:
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    if path.exists() and not os.access(path, os.W_OK):  # renaming over it would succeed
        raise PermissionError(f"cannot write {path}: it is read-only")
    temporary = path.resolve().with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise  # It concerns another file.
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from None
    finally:
        if temporary.exists():
            temporary.unlink()
