"""`Checkpoint`: the state of a run in a file, written early and often."""

import hashlib
import json
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from sbbgpu.backends.arrays import off_gpu
from sbbgpu.models.container import read_container, write_container
from sbbgpu.programs.programs import Programs
from sbbgpu.writing import AnyPath

State = tuple[Any, dict[str, np.ndarray]]  # a JSON document and named arrays

_INTERVAL = 0.5  # the least seconds between writes
_PATIENCE = 30  # a run works this many times as long as it writes
_BLOCK_VALUES = 1 << 20
RULES = 3  # by which data is read; a file without the entry has 1


class Checkpoint:
    """One run's file. With `path=None` nothing is read or written.

    `settings` are all that decides the result, and `data` gives its arrays, sparse matrices and
    JSON values. When resuming, `seed` and `state` are the file's; a missing file starts the run.
    A new file is written at once, so that a bad path is reported before the work.
    """

    def __init__(
        self,
        path: AnyPath | None,
        resume: bool,
        seed: int,
        settings: Mapping[str, Any],
        data: Iterable[Any] = (),
    ) -> None:
        self.path, self.seed = None if path is None else Path(path), seed
        self.state: State | None = None
        self._due = 0.0
        if self.path is None:
            if resume:
                raise ValueError("resume needs a checkpoint file")
            return
        described = json.loads(json.dumps(settings, default=_describe))
        self._identity = {"settings": described, "data": fingerprint(data), "rules": RULES}
        if not (self.path.is_file() and self.path.stat().st_size):
            self._write(self.path, (None, {}), False)
            return
        try:
            self._open(self.path, resume)
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"cannot use the checkpoint {path}: it is damaged") from error
        except ValueError as error:
            raise ValueError(f"cannot use the checkpoint {path}: {error}") from None

    def offer(self, snapshot: Callable[[], State]) -> None:
        """Call this at every point from which the run could go on. It saves when one is due."""
        if time.perf_counter() >= self._due:
            self.save(snapshot)

    def save(self, snapshot: Callable[[], State], is_finished: bool = False) -> None:
        """Save now. A failure, such as a full disk, keeps the last file and lets the run go on."""
        if self.path is None:
            return
        started = time.perf_counter()
        try:
            self._write(self.path, snapshot(), is_finished)
        except OSError as error:
            warnings.warn(f"the checkpoint was not renewed: {error}", stacklevel=2)
        now = time.perf_counter()
        self._due = now + max(_INTERVAL, _PATIENCE * (now - started))

    def _write(self, path: Path, state: State, is_finished: bool) -> None:
        header = self._identity | {"seed": self.seed, "is_finished": is_finished}
        write_container(path, {"checkpoint": header, "state": state[0]}, state[1])

    def _open(self, path: Path, resume: bool) -> None:
        document, arrays = read_container(path)
        if "checkpoint" not in document:
            raise ValueError("it is a model file, not a checkpoint")
        header, has_state = document["checkpoint"], document["state"] is not None
        if not resume:
            if has_state and not header["is_finished"]:
                raise ValueError("it holds an unfinished run; resume that, or delete the file")
            self._write(path, (None, {}), False)
            return
        then, now = header["settings"], self._identity["settings"]
        for name in sorted({*then, *now}):
            if then.get(name) != now.get(name):
                raise ValueError(
                    f"it was made with other settings: {name} was {then.get(name)!r}, "
                    f"and is now {now.get(name)!r}"
                )
        if header["data"] != self._identity["data"]:
            raise ValueError("it was made with other data")
        self._identity["rules"] = header.get("rules", 1)
        self.seed = int(header["seed"])
        if not 0 <= self.seed < 2**64:
            raise ValueError("its seed is out of range")
        self.state = (document["state"], arrays) if has_state else None


def rules_of(path: AnyPath | None, resume: bool) -> int:
    """The rules by which a run reads its data: today's, or those of the checkpoint that it resumes.

    Under 1, dates were text unless they had a time's type, and more whole-number targets were
    classes. Up to 2, working sets were smaller.
    """
    if path is None or not resume or not Path(path).is_file():
        return RULES
    try:
        return int(read_container(Path(path))[0]["checkpoint"].get("rules", 1))
    except (LookupError, TypeError, AttributeError, ValueError):  # `Checkpoint` names the fault.
        return RULES


def fingerprint(parts: Iterable[Any]) -> str:
    """A hash of arrays, sparse matrices and JSON values, whatever their order in memory."""
    digest = hashlib.sha256()
    for part in parts:
        if sparse.issparse(part):
            part = part.tocsr()
            part = [part.shape, fingerprint([part.indptr, part.indices, part.data])]
        part = off_gpu(part)
        if not isinstance(part, np.ndarray) or part.dtype.hasobject:
            digest.update(json.dumps(part, default=_describe).encode())
            continue
        digest.update(repr((part.dtype.descr, part.shape)).encode())
        for block in np.array_split(np.atleast_1d(part), part.size // _BLOCK_VALUES + 1):
            digest.update(block.tobytes())
    return digest.hexdigest()


def _describe(value: Any) -> Any:
    """What stands for a value in JSON. Of a function or other object, only the name is known."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Programs):
        return fingerprint([value.code])
    if isinstance(value, set | frozenset):
        return sorted(value)
    return getattr(value, "__qualname__", type(value).__qualname__)
