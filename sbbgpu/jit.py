"""Numba compilation, with a disk cache that notices edits to imported modules."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys
from numba.extending import intrinsic

_PACKAGE = Path(__file__).parent


@functools.cache
def _fingerprint(path: Path) -> bytes:
    """Hash a module together with every module of ours that it imports, however indirectly."""
    source = path.read_text(encoding="utf-8")
    digest = hashlib.sha256(source.encode())
    for module in re.findall(r"^from sbbgpu\.([\w.]+) import", source, re.MULTILINE):
        digest.update(_fingerprint(_PACKAGE / (module.replace(".", "/") + ".py")))
    return digest.digest()


class _Cache(caching.FunctionCache):
    """Numba's cache, which on its own looks only at the function's file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _fingerprint(Path(function.__code__.co_filename))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba's own first imports the whole compiler, which takes 0.3 s and is not needed."""
        rtsys.initialize(target_context)
        with contextlib.suppress(OSError):
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only the next process's time
            super().save_overload(sig, data)


def jit(function: Callable[..., Any]) -> Any:
    """Compile an entry point: serial, free of the GIL, and cached where a folder is writable."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    with contextlib.suppress(RuntimeError):  # no writable folder: compile in every process
        dispatcher._cache = _Cache(function)
    return dispatcher


def entry(function: Callable[..., Any]) -> Any:
    """A `jit` function that creates and returns no array, and so skips reference counting."""
    dispatcher = jit(function)
    dispatcher.targetoptions["_nrt"] = False
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls, and that creates no array.

    It skips reference counting, which costs more than a small function's own work.
    """
    return numba.njit(
        function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
    )


def folded(function: Callable[..., Any]) -> Any:
    """A `helper` that LLVM always copies into its callers, for calls in the hottest loops."""
    dispatcher = helper(function)
    dispatcher.targetoptions["forceinline"] = True
    return dispatcher


def inline(function: Callable[..., Any]) -> Any:
    """Compile a function into its callers, which lets it take another function as an argument."""
    return numba.njit(function, inline="always")


class _Notice(event.Listener):
    def __init__(self, notify: Callable[[], object]) -> None:
        self._notify = functools.cache(notify)

    def on_start(self, _: event.Event) -> None:
        self._notify()

    def on_end(self, _: event.Event) -> None:
        pass


def on_first_compilation(notify: Callable[[], object]) -> contextlib.AbstractContextManager[Any]:
    """A context in which `notify` is called once, should anything be missing from the cache."""
    return event.install_listener("numba:compile", _Notice(notify))


@intrinsic
def pick(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A choice between integers that never becomes a branch, for unpredictable conditions."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choice = builder.select(context.is_true(builder, condition, arguments[0]), *arguments[1:])
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return numba.int64(condition, numba.int64, numba.int64), generate
