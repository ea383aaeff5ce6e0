"""The `sbbgpu` command. Heavy modules load inside the commands, so that `--help` is instant."""

import csv
import gc
import json
import os
import platform
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import click

import sbbgpu

_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_device = click.option(
    "--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N."
)
_jobs = click.option("--jobs", type=int, help="CPU threads.  [default: all]")
_json = click.option(
    "--json", "as_json", is_flag=True, help="Print the results as one JSON object."
)


class _Commands(click.Group):
    """Reports a user's mistake in a line, and says why the first run is slow."""

    def invoke(self, ctx: click.Context) -> Any:
        from sbbgpu.jit import on_first_compilation

        notice = "Compiling the kernels for this machine. That happens only once."
        try:
            with on_first_compilation(lambda: click.echo(notice, err=True)):
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, MemoryError, sbbgpu.DeviceError) as error:
            raise click.ClickException(str(error) or "out of memory") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sbbgpu")
def main() -> None:
    """Symbiotic Bid-Based genetic programming on SIMD CPUs and CUDA GPUs."""


@main.command()
@click.argument("file", type=_INPUT)
@click.option(
    "--target", help="The column to predict, by name or position from 0.  [default: last]"
)
@click.option("--test", type=_INPUT, help="A file to score the model on.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Save here.")
@click.option("--preset", type=click.Choice(["auto", "thesis"]), default="auto", show_default=True)
@click.option(
    "--task", type=click.Choice(["classification", "regression"]), help="[default: by target]"
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@click.option("--class-weight", type=click.Choice(["balanced"]), help="Count all classes equally.")
@click.option("--max-instructions", type=int, help="A cap on the model's size.")
@click.option("--levels", type=int, help="The most levels; 1 gives a single team.")
@click.option("--effort", type=float, help="A multiple of the default amount of search.")
@click.option("--time-limit", type=float, help="Stop after this many seconds.")
@_device
@_jobs
@_json
def train(
    file: Path,
    target: str | None,
    test: Path | None,
    output: Path | None,
    task: str | None,
    seed: int,
    jobs: int | None,
    as_json: bool,
    **parameters: Any,
) -> None:
    """Evolve a model on the rows of FILE."""
    from sbbgpu.workflow import train_on_files

    if output:
        if not os.access(output.resolve().parent, os.W_OK) or not output.resolve().parent.is_dir():
            raise OSError(f"cannot write {output}: its folder is missing or read-only")
        if output.exists() and any(output.samefile(data) for data in (file, test) if data):
            raise ValueError(f"saving the model as {output} would overwrite the data")
    parameters |= {"random_state": seed, "n_jobs": jobs}
    results = train_on_files(file, target, test, output, task, parameters)
    if as_json:
        click.echo(json.dumps(results))
        return
    for name, value in results.items():
        shown = f"{value:.4g}" if isinstance(value, float) else value
        click.echo(f"{name.removeprefix('n_').replace('_', ' '):24}{shown}")


@main.command()
@click.argument("model", type=_INPUT)
@click.argument("file", type=_INPUT)
@click.option("--proba", is_flag=True, help="Add each class's probability.")
@_device
@_jobs
def predict(model: Path, file: Path, proba: bool, device: str, jobs: int | None) -> None:
    """Write CSV with a prediction for each row of FILE."""
    from sbbgpu.workflow import prediction_rows

    estimator = sbbgpu.load(model).set_params(device=device, n_jobs=jobs)
    csv.writer(sys.stdout, lineterminator="\n").writerows(prediction_rows(estimator, file, proba))


@main.command()
@click.argument("model", type=_INPUT)
@click.option("--levels", type=int, help="Show the front's best model with at most so many levels.")
@click.option("--max-instructions", type=int, help="Show the front's best model within this size.")
def explain(model: Path, levels: int | None, max_instructions: int | None) -> None:
    """Print a model's teams and programs."""
    estimator = sbbgpu.load(model)
    if levels is not None or max_instructions is not None:
        estimator = estimator.select(max_instructions, levels=levels)
    click.echo(estimator.explain())


@main.command()
def doctor() -> None:
    """Say which back ends work here, and how to fix those that don't."""
    import llvmlite.binding as llvm

    from sbbgpu.backends.cuda_setup import describe_cuda
    from sbbgpu.backends.threads import count_threads

    versions = [f"{name} {metadata.version(name)}" for name in ("sbbgpu", "numpy", "numba")]
    click.echo(", ".join([*versions, f"Python {platform.python_version()}"]))
    sbbgpu.Evaluator([[0.0]], "cpu").bids(sbbgpu.Programs.parse("r0 = exp(x0)"))
    cpu = ("cpu", True, f"{llvm.get_host_cpu_name()}, {count_threads(None)} threads")
    for name, works, description in [cpu, *describe_cuda()]:
        click.echo(f"{name}: {'works' if works else 'unavailable'}. {description}")


@main.command()
@click.option("--device", help="Time only this one, beside the CPU.  [default: all that work]")
@_jobs
@_json
def bench(device: str | None, jobs: int | None, as_json: bool) -> None:
    """Measure the evaluator's throughput, CPU beside GPU."""
    from sbbgpu.backends.cuda_setup import describe_cuda
    from sbbgpu.benchmark import throughput

    others = [device] if device else [name for name, works, _ in describe_cuda() if works]
    if not others:
        click.echo("No GPU works here; `sbbgpu doctor` says why.", err=True)
    rows = list(throughput(list(dict.fromkeys(["cpu", *others])), jobs))
    if as_json:
        click.echo(json.dumps({"results": rows}))
        return
    line = "{:8}{:11}{:12}{:>8}{:>14}{:>13}".format
    click.echo(line("device", "operation", "operators", "points", "executed G/s", "nominal G/s"))
    for *labels, executed, nominal in map(dict.values, rows):
        click.echo(line(*labels, f"{executed / 1e9:.2f}", f"{nominal / 1e9:.2f}"))


def run() -> None:
    """The process's entry point. Collecting garbage among the libraries' objects costs 0.5 s."""
    gc.set_threshold(200_000)
    try:
        main(prog_name="sbbgpu")
    finally:
        gc.freeze()
