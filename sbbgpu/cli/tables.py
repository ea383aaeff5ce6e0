"""The commands that read data files."""

import csv
import json
import os
import sys
from pathlib import Path
from typing import Any

import click

import sbbgpu
from sbbgpu.cli.group import INPUT, device_option, jobs_option, json_option, main


@main.command()
@click.argument("file", type=INPUT)
@click.option(
    "--target", help="The column to predict, by name or position from 0.  [default: last]"
)
@click.option("--test", type=INPUT, help="A file to score the model on.")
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
@device_option
@jobs_option
@json_option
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
@click.argument("model", type=INPUT)
@click.argument("file", type=INPUT)
@click.option("--proba", is_flag=True, help="Add each class's probability.")
@device_option
@jobs_option
def predict(model: Path, file: Path, proba: bool, device: str, jobs: int | None) -> None:
    """Write CSV with a prediction for each row of FILE."""
    from sbbgpu.workflow import prediction_rows

    estimator = sbbgpu.load(model).set_params(device=device, n_jobs=jobs)
    csv.writer(sys.stdout, lineterminator="\n").writerows(prediction_rows(estimator, file, proba))
