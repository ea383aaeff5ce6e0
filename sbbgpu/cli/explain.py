"""The commands that show a model."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import sbbgpu
from sbbgpu.cli.group import INPUT, main
from sbbgpu.writing import check_writable


def _model_arguments(command: Callable[..., None]) -> Callable[..., None]:
    for decorate in (
        click.option("--levels", type=int, help="Use the front's best model within these levels."),
        click.option("--max-instructions", type=int, help="Use the front's best within this size."),
        click.argument("file", type=INPUT, required=False),
        click.argument("model", type=INPUT),
    ):
        command = decorate(command)
    return command


def _open(
    path: Path, file: Path | None, levels: int | None, max_instructions: int | None, labels: bool
) -> tuple[Any, Any, Any]:
    """The model, and the file's rows and labels, or None for those."""
    model: Any = sbbgpu.load(path)
    if levels is not None or max_instructions is not None:
        if not hasattr(model, "select"):
            raise ValueError("a policy has no front to choose from")
        model = model.select(max_instructions, levels=levels)
    if file is None:
        return model, None, None
    from sbbgpu.workflow import read_for_model

    return model, *read_for_model(model, file, labels)


@main.command()
@_model_arguments
@click.option("--row", type=int, help="Show who bid what on this row of FILE, counted from 0.")
@click.option("--top", type=int, help="List only so many teams; 0 gives only the summary.")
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
    fitted, X, _ = _open(model, file, levels, max_instructions, labels=False)
    if form == "text":
        text = fitted.explain(X, row=row, top=top, digits=digits)
    elif form == "latex":
        text = fitted.to_latex(top=top, digits=digits)
    elif isinstance(result := fitted.to_sympy(), dict):
        text = "\n".join(f"{key!r}: {expression}" for key, expression in result.items())
    else:
        text = str(result)
    # A long listing would scroll its summary out of sight.
    (click.echo_via_pager if sys.stdout.isatty() and text.count("\n") > 200 else click.echo)(text)


@main.command()
@_model_arguments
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
    fitted, X, y = _open(model, file, levels, max_instructions, labels=True)
    fitted.report(output, X, y)
    click.echo(f"Wrote {output}", err=True)
