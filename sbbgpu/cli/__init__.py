"""The `sbbgpu` command. Heavy modules load inside the commands, so that `--help` is instant."""

import gc
import importlib
import sys
from types import ModuleType
from typing import Any

from sbbgpu.cli import explain, export, machine, policy, tables  # noqa: F401  (they add commands)
from sbbgpu.cli.group import main


class _Deferred(ModuleType):
    """Stands in for a module until something in it is used."""

    __file__ = None  # `inspect` asks every module for it

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def run() -> None:
    """The process's entry point, which can cut corners that a library must not."""
    gc.set_threshold(1_000_000)  # collecting among the libraries' objects costs 0.5 s
    # scikit-learn spends as long on this import, which few commands use.
    sys.modules.setdefault("scipy.stats", _Deferred("scipy.stats"))
    try:
        main(prog_name="sbbgpu")
    finally:
        gc.freeze()
