"""The commands that show a model."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import sbbgpu
from sbbgpu.cli.group import INPUT, main
from sbbgpu.writing import check_writable


def model_arguments(command: Callable[..., None]) -> Callable[..., None]:
    """What `open_model` takes."""
    for decorate in (
        click.option("--levels", type=int, help="Use the front's best model within these levels."),
        click.option("--max-instructions", type=int, help="Use the front's best within this size."),
        click.argument("model", type=INPUT),
    ):
        command = decorate(command)
    return command


def open_model(path: Path, levels: int | None, max_instructions: int | None) -> Any:
    model: Any = sbbgpu.load(path)
    if levels is None and max_instructions is None:
        return model
    if not hasattr(model, "select"):
        raise ValueError("a policy has no front to choose from")
    return model.select(max_instructions, levels=levels)


def _read(model: Any, file: Path | None, labels: bool) -> tuple[Any, Any]:
    """The file's rows and labels, or None for those."""
    if file is None:
        return None, None
    from sbbgpu.workflow import read_for_model

    return read_for_model(model, file, labels)


@main.command()
@model_arguments
@click.argument("file", type=INPUT, required=False)
@click.option("--row", type=int, help="Show who bid what on this row of FILE, counted from 0.")
@click.option("--top", type=int, help="List so many teams or levels; 0 gives only the summary.")
@click.option("--digits", type=int, default=4, show_default=True, help="Significant digits.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "latex", "sympy"]),
    default="text",
    show_default=True,
)
def explain(
    model: Path,
    file: Path | None,
    levels: int | None,
    max_instructions: int | None,
    row: int | None,
    top: int | None,
    digits: int,
    form: str,
) -> None:
    """Print a model's bidders as formulas. Wins are counted on FILE, or else on training rows."""
    if row is not None and file is None:
        raise click.UsageError("--row needs the FILE that holds the row")
    if (form != "text" and file) or (form == "sympy" and top is not None):
        raise click.UsageError(f"--format {form} takes no {'FILE' if file else '--top'}")
    fitted = open_model(model, levels, max_instructions)
    X, _ = _read(fitted, file, labels=False)
    if form == "text":
        text = fitted.explain(X, row=row, top=top, digits=digits)
    elif form == "latex":
        text = fitted.to_latex(top=top, digits=digits)
    else:
        text = _sympy_text(fitted.to_sympy())
    # A long listing would scroll its summary out of sight.
    is_paged = sys.stdout.isatty() and text.count("\n") > 200
    (click.echo_via_pager if is_paged else click.echo)(text)


def _sympy_text(result: Any) -> str:
    from sympy import sstr

    if isinstance(result, dict):
        return "\n".join(f"{key!r}: {_sympy_text(value)}" for key, value in result.items())
    return sstr(result, order="none")  # sorting the terms takes far longer


@main.command()
@model_arguments
@click.argument("file", type=INPUT, required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="report.html",
    show_default=True,
)
def report(
    model: Path, file: Path | None, levels: int | None, max_instructions: int | None, output: Path
) -> None:
    """Write one self-contained HTML page on a model, and on how it does on FILE."""
    check_writable(output, model, file)
    fitted = open_model(model, levels, max_instructions)
    fitted.report(output, *_read(fitted, file, labels=True))
    click.echo(f"Wrote {output}", err=True)
