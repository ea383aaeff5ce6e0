"""The commands that show a model."""

from pathlib import Path

import click

import sbbgpu
from sbbgpu.cli.group import INPUT, main


@main.command()
@click.argument("model", type=INPUT)
@click.option("--levels", type=int, help="Show the front's best model with at most so many levels.")
@click.option("--max-instructions", type=int, help="Show the front's best model within this size.")
def explain(model: Path, levels: int | None, max_instructions: int | None) -> None:
    """Print a model's teams and programs."""
    estimator = sbbgpu.load(model)
    if levels is not None or max_instructions is not None:
        estimator = estimator.select(max_instructions, levels=levels)
    click.echo(estimator.explain())
