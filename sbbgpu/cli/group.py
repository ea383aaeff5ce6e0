"""The group of commands, and the options that they share."""

import json
import sys
from pathlib import Path
from typing import Any

import click

import sbbgpu

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)
_INTERRUPTED = 130  # the shell's status for Ctrl-C
device_option = click.option(
    "--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N."
)
jobs_option = click.option("--jobs", type=int, help="CPU threads.  [default: all]")
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the results as one JSON object."
)


def finish_run(results: dict[str, Any], as_json: bool) -> None:
    """Print a run's results, and give Ctrl-C's status if that ended it."""
    if as_json:
        click.echo(json.dumps(results))
    else:
        for name, value in results.items():
            shown = f"{value:.4g}" if isinstance(value, float) else value
            if value is not None:
                click.echo(f"{name.removeprefix('n_').replace('_', ' '):24}{shown}")
    if results.get("interrupted"):
        sys.exit(_INTERRUPTED)


class _Command(click.Command):
    """Reports a user's mistake in a line, and says why the first run is slow."""

    def invoke(self, ctx: click.Context) -> Any:
        from sbbgpu.jit import on_first_compilation

        notice = "Compiling the kernels for this machine. That happens only once."
        try:
            with on_first_compilation(lambda: click.echo(notice, err=True)):
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, MemoryError, ImportError, sbbgpu.DeviceError) as error:
            raise click.ClickException(str(error) or "out of memory") from None


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sbbgpu")
def main() -> None:
    """Symbiotic Bid-Based genetic programming on SIMD CPUs and CUDA GPUs."""


main.command_class = _Command
