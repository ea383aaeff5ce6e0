"""The commands that read data files."""

import logging
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import sbbgpu
from sbbgpu.cli.group import (
    INPUT,
    OUTPUT,
    device_option,
    finish_run,
    jobs_option,
    json_option,
    main,
)
from sbbgpu.writing import check_writable, replacing

_LAYOUT_OPTIONS = {
    "dataset": click.option("--dataset", help="The array of features, or the sheet, to read."),
    "header": click.option(
        "--header/--no-header",
        default=None,
        help="Whether a row names the columns.  [default: by sight]",
    ),
    "encoding": click.option("--encoding", help="Of a text file.  [default: UTF-8]"),
    "day_first": click.option(
        "--day-first/--month-first",
        default=None,
        help="How to read a date such as 01/02/2024.  [default: by the file's other dates]",
    ),
}
_COLUMN_OPTIONS = {
    "target": click.option(
        "--target", help="The column to predict, by name or position from 0.  [default: last]"
    ),
    "task": click.option(
        "--task", type=click.Choice(["classification", "regression"]), help="[default: by target]"
    ),
    "skip_unlabelled": click.option(
        "--skip-unlabelled", is_flag=True, help="Leave out rows whose target is empty, ? or NA."
    ),
    "columns": click.option(
        "--columns", multiple=True, help="The features, as in 'age,3-7,word_*'.  [default: all]"
    ),
    "ignore": click.option("--ignore", multiple=True, help="Columns to leave out."),
    "categorical": click.option(
        "--categorical", multiple=True, help="Columns of numbers or dates that are codes."
    ),
}


def _with(options: dict[str, Any]) -> Callable[[Any], Any]:
    def add_options(command: Any) -> Any:
        for option in reversed(options.values()):
            command = option(command)
        return command

    return add_options


def _take_options(arguments: dict[str, Any]) -> Any:
    """Remove the arguments that describe the file, and return them as `Options`."""
    from sbbgpu.tables.formats.source import Options

    given = {name: arguments.pop(name, None) for name in _LAYOUT_OPTIONS | _COLUMN_OPTIONS}
    return Options(**{name: value for name, value in given.items() if value is not None})


@main.command()
@click.argument("file", type=INPUT)
@_with(_COLUMN_OPTIONS | _LAYOUT_OPTIONS)
@click.option("--test", type=INPUT, help="A file to score the model on.")
@click.option("--test-dataset", help="Its array or sheet, if not that of --dataset.")
@click.option("--test-target", help="Its target, if that has another name.")
@click.option("-o", "--output", type=OUTPUT, help="Save the model here.")
@click.option("--preset", type=click.Choice(["auto", "thesis"]), default="auto", show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@click.option("--class-weight", type=click.Choice(["balanced"]), help="Count all classes equally.")
@click.option("--max-instructions", type=int, help="A cap on the model's size.")
@click.option("--levels", type=int, help="The most levels; 1 gives a single team.")
@click.option("--effort", type=float, help="A multiple of the default amount of search.")
@click.option("--time-limit", type=float, help="Stop after this many seconds.")
@click.option("--checkpoint", type=OUTPUT, help="Keep the state of the run in this file.")
@click.option("--resume", is_flag=True, help="Carry on from the checkpoint, if it exists.")
@click.option("--scheduler", help="Evaluate on a Dask cluster, such as tcp://host:8786.")
@click.option("--working-rows", type=int, help="The most rows to train on at a time.")
@device_option
@jobs_option
@json_option
def train(
    file: Path,
    test: Path | None,
    test_dataset: str | None,
    test_target: str | None,
    output: Path | None,
    seed: int,
    jobs: int | None,
    as_json: bool,
    **parameters: Any,
) -> None:
    """Evolve a model on the rows of FILE. Ctrl-C keeps the best model so far."""
    checkpoint = parameters["checkpoint"]
    if parameters["resume"] and not checkpoint:
        raise click.UsageError("--resume needs --checkpoint FILE")
    if output:
        check_writable(output, file, test, checkpoint)
    if checkpoint:
        check_writable(checkpoint, file, test)
    from sbbgpu.workflow import train_on_files

    # Dask logs a traceback beside the error that it raises for a lost scheduler.
    logging.getLogger("distributed.client").disabled = True
    options = _take_options(parameters)
    for_test = replace(
        options, dataset=test_dataset or options.dataset, target=test_target, header=None
    )
    parameters |= {"random_state": seed, "n_jobs": jobs}
    results = train_on_files(file, options, test, for_test, output, parameters)
    finish_run(results, as_json)


@main.command()
@click.argument("model", type=INPUT)
@click.argument("file", type=INPUT)
@click.option("-o", "--output", type=OUTPUT, help="The CSV file.  [default: standard output]")
@click.option("--proba", is_flag=True, help="Add each class's probability.")
@_with(_LAYOUT_OPTIONS)
@device_option
@jobs_option
def predict(
    model: Path,
    file: Path,
    output: Path | None,
    proba: bool,
    device: str,
    jobs: int | None,
    **layout: Any,
) -> None:
    """Write CSV with a prediction for each row of FILE."""
    if output:
        check_writable(output, model, file)
    from sbbgpu.workflow import predict_csv

    estimator = sbbgpu.load(model)
    if not hasattr(estimator, "predict"):
        raise ValueError(f"{model} is a policy, which acts through Policy.act in Python")
    estimator.set_params(device=device, n_jobs=jobs)
    parts = predict_csv(estimator, file, _take_options(layout), proba)
    if not output:
        sys.stdout.writelines(parts)
        return
    with replacing(output) as temporary, temporary.open("w", encoding="utf-8") as stream:
        stream.writelines(parts)


@main.command()
@click.argument("file", type=INPUT)
@click.option("-o", "--output", type=OUTPUT, required=True, help="The store to write.")
@click.option("--no-target", is_flag=True, help="The file holds only features, to predict on.")
@_with(_COLUMN_OPTIONS | _LAYOUT_OPTIONS)
def convert(file: Path, output: Path, no_target: bool, **given: Any) -> None:
    """Turn FILE into a store, for large data.

    A store is a chunked HDF5 file, from which train and predict stream.
    """
    check_writable(output, file)
    from sbbgpu.tables.reading import Table
    from sbbgpu.tables.summary import count_classes, describe

    table = Table.for_training(file, replace(_take_options(given), has_target=not no_target))
    store = table.convert(output)
    click.echo(describe(table, len(store), count_classes(table, store.target)), err=True)
