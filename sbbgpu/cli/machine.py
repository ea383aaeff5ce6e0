"""The commands about this machine."""

import json
import platform
from importlib import metadata

import click

import sbbgpu
from sbbgpu.cli.group import jobs_option, json_option, main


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
@jobs_option
@json_option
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
