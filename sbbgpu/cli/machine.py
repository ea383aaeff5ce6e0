"""The commands about this machine."""

import json
import platform
from importlib import metadata
from pathlib import Path

import click

import sbbgpu
from sbbgpu.cli.group import jobs_option, json_option, main
from sbbgpu.extras import require


@main.command()
def doctor() -> None:
    """Say which back ends work here, and how to fix those that don't."""
    import llvmlite.binding as llvm

    from sbbgpu.backends.cuda_setup import describe_cuda
    from sbbgpu.backends.threads import count_threads

    versions = [f"{name} {metadata.version(name)}" for name in ("sbbgpu", "numpy", "numba")]
    click.echo(", ".join([*versions, f"Python {platform.python_version()}"]))
    sbbgpu.Evaluator([[0.0]], "cpu").bids(sbbgpu.Programs.parse("r0 = exp(x0)"))
    cpu = ("cpu", True, f"{llvm.get_host_cpu_name()}, threads: {count_threads(None)}")
    for name, works, description in [cpu, *describe_cuda()]:
        click.echo(f"{name}: {'works' if works else 'unavailable'}. {description}")


@main.command()
@click.option("--device", help="Time only this one, beside the CPU.  [default: all that work]")
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), help="A .png, .svg or .pdf to draw."
)
@jobs_option
@json_option
def bench(device: str | None, plot: Path | None, jobs: int | None, as_json: bool) -> None:
    """Measure the evaluator and whole fits, CPU beside GPU. It takes about a minute."""
    from tqdm import tqdm

    from sbbgpu.benchmark.machine import describe_machine
    from sbbgpu.benchmark.measuring import measure_all, summarise
    from sbbgpu.benchmark.showing import to_picture, to_text
    from sbbgpu.benchmark.workloads import Sizes
    from sbbgpu.writing import check_writable, write_atomically

    if plot:
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"--plot must end in .png, .svg or .pdf, not {plot.name!r}")
        require("matplotlib", "--plot")
        check_writable(plot)
    machine = describe_machine(jobs)
    others = [device] if device else list(machine["gpus"])
    if not others:
        click.echo("No GPU works here; `sbbgpu doctor` says why.", err=True)
    records = measure_all(list(dict.fromkeys(["cpu", *others])), jobs, Sizes())
    progress = tqdm(records, "Measuring", unit=" results", leave=False, disable=None)
    report = {"machine": machine} | summarise(list(progress))
    click.echo(json.dumps(report) if as_json else to_text(report))
    if plot:
        write_atomically(plot, to_picture(report, plot.suffix[1:].lower()))
