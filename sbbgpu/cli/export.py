"""The `export` command."""

from pathlib import Path
from typing import Any

import click

import sbbgpu
from sbbgpu.cli.explain import model_arguments, open_model
from sbbgpu.cli.group import main


@main.command()
@model_arguments
@click.option(
    "--format",
    type=click.Choice(["c", "python", "onnx"], case_sensitive=False),
    help="[default: by the output's suffix]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="Save here.",
)
@click.option("--prefix", default="sbb", show_default=True, help="C: what all names start with.")
@click.option(
    "--float64/--float32",
    default=None,
    help="ONNX: the input's type.  [default: float32, unless it blurs a column]",
)
def export(
    model: Path, levels: int | None, max_instructions: int | None, output: Path, **options: Any
) -> None:
    """Write a model as C99, as a NumPy-only Python module, or as ONNX."""
    sbbgpu.export(open_model(model, levels, max_instructions), output, **options)
