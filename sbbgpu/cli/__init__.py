"""The `sbbgpu` command. Heavy modules load inside the commands, so that `--help` is instant."""

import gc

from sbbgpu.cli import explain, export, machine, policy, tables  # noqa: F401  (they add commands)
from sbbgpu.cli.group import main


def run() -> None:
    """The process's entry point. Collecting garbage among the libraries' objects costs 0.5 s."""
    gc.set_threshold(200_000)
    try:
        main(prog_name="sbbgpu")
    finally:
        gc.freeze()
