"""From files to a trained model, its scores and its predictions, for the command line."""

import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from tqdm import tqdm

from sbbgpu.estimators.classifier import SBBClassifier
from sbbgpu.estimators.regressor import SBBRegressor
from sbbgpu.models.checkpoint import rules_of
from sbbgpu.progress import progress_bar
from sbbgpu.tables.cells import MISSING_LABEL
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.formats.source import Options, listing
from sbbgpu.tables.output import csv_line, csv_lines
from sbbgpu.tables.reading import Table
from sbbgpu.tables.summary import as_number, count_classes, describe, lookalikes

Estimator = SBBClassifier | SBBRegressor


def train_on_files(
    file: Path,
    options: Options,
    test: Path | None,
    test_options: Options,
    output: Path | None,
    parameters: dict[str, Any],
) -> dict[str, Any]:
    """Train, save and score. Both files are checked before training starts."""
    old_rules = rules_of(parameters.get("checkpoint"), parameters.get("resume", False)) == 1
    table = Table.for_training(file, replace(options, old_rules=old_rules))
    X, y = table.rows()
    plan, regresses = table.plan, table.plan.target_type is float
    counts = count_classes(table, y)
    if regresses and parameters.pop("class_weight"):
        raise ValueError(
            f"--class-weight needs classes, but {y.name!r} is taken for real values; see --task"
        )
    _say(describe(table, X.shape[0], counts))
    if test:
        test_table, y_test = _open_test(test, table, test_options, counts)

    estimator = (SBBRegressor if regresses else SBBClassifier)(**parameters)
    seconds = _fit(estimator, X, y)
    estimator.columns_ = replace(
        estimator.columns_,
        names=list(plan.features),
        in_file=plan.in_file,
        dates=plan.named_dates(),
    )
    if output and output.exists() and estimator.interrupted_ and not estimator.n_instructions_:
        _say(f"Warning: nothing was learned yet, so {output} is left as it was")
    elif output:
        estimator.save(output)
    results = {
        "n_rows": X.shape[0],
        "n_features": X.shape[1],
        "n_classes": None if regresses else len(estimator.classes_),
        "n_instructions": estimator.n_instructions_,
        "device": estimator.device_,
        "seconds": round(seconds, 3),
    }
    if estimator.preset == "auto":
        results["validation_score"] = _validation_score(estimator)
    if test:
        results |= _score(estimator, test_table, y_test)
    return results | ({"interrupted": True} if estimator.interrupted_ else {})


def read_for_model(model: Any, file: Path, with_labels: bool = True) -> tuple[Any, Any]:
    """A file's rows as a fitted estimator or policy takes them, and their labels or None.

    With labels, rows that lack one are left out.
    """
    has_labels = with_labels and hasattr(model, "target_name_")
    target_type = (str if is_classifier(model) else float) if has_labels else None
    classes = {str(label).casefold() for label in getattr(model, "classes_", [])}
    options = Options(skip_unlabelled=classes.isdisjoint(MISSING_LABEL))
    X, y = (table := _open_for(model, file, options, target_type)).read()
    _note_skipped(table)
    if y is not None and target_type is str:
        y = _as_classes(y, model.classes_.tolist())
    return _present(model, X), y


def predict_csv(estimator: Estimator, file: Path, options: Options, proba: bool) -> Iterator[str]:
    """The output in parts: a header, then a line for each of the file's rows."""
    if proba and not is_classifier(estimator):
        raise ValueError("--proba needs a classifier, but this model is a regressor")
    classes = estimator.classes_.tolist() if is_classifier(estimator) else []
    header = csv_line(["prediction", *(f"p_{label}" for label in classes if proba)]) + "\n"
    for X in _feature_batches(estimator, _open_for(estimator, file, options, None)):
        probabilities = estimator.predict_proba(X) if proba else None
        # The header waits for the first rows, so that a fault in a small file leaves no output.
        yield header + csv_lines(estimator.predict(X), classes, probabilities)
        header = ""


def _note_skipped(table: Table) -> None:
    if table.n_skipped:
        _say(f"Note: left out {table.n_skipped:,} rows of {table.path} that have no label")


def _say(message: object) -> None:
    tqdm.write(str(message), file=sys.stderr)


def _open_for(model: Any, file: Path, options: Options, target_type: type | None) -> Table:
    read = set(model.model_.features.specs["column"].tolist())
    unread = [name for i, name in enumerate(model.columns_.names) if i not in read]
    target = getattr(model, "target_name_", None)
    options = replace(options, model_target=target, model_unread=unread)
    return Table.for_model(file, model.columns_, options, target_type)


def _present(model: Any, X: Any) -> Any:
    """Columns have been matched by name already, so silence scikit-learn's own check."""
    if not isinstance(X, pd.DataFrame):
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return X
    return X if hasattr(model, "feature_names_in_") else X.set_axis(range(X.shape[1]), axis=1)


def _feature_batches(estimator: Estimator, table: Table) -> Iterator[Any]:
    """The table's features. Unseen categories are pointed out, once for each column."""
    columns = estimator.columns_
    known = {i: set(values) for i, values in columns.categories.items() if values}
    for X, _ in table.batches():
        for i in list(known):
            if unseen := [v for v in X.iloc[:, i].cat.categories if v not in known[i]]:
                _say(f"Note: training never saw {listing(unseen, most=3)} in {columns.names[i]!r}")
                del known[i]
        yield _present(estimator, X)


def _as_classes(labels: pd.Series, classes: list[Any]) -> pd.Series:
    """Each spelling as the class that it names, where +1 and 1.0 name the class 1."""
    by_spelling = {str(label): label for label in classes}
    by_value = {as_number(spelling): label for spelling, label in by_spelling.items()}
    if None in by_value or len(by_value) < len(classes):
        by_value = {}
    codes, spellings = pd.factorize(labels)
    found = [by_spelling.get(text, by_value.get(as_number(text), text)) for text in spellings]
    return pd.Series(np.array(found, object)[codes], name=labels.name).infer_objects()


def _open_test(
    file: Path, training: Table, options: Options, classes: Iterable[Any] | None
) -> tuple[Table, pd.Series]:
    """Check every row of a test file, and return its targets too."""
    plan = training.plan
    # Only the kind of a text column matters here, and whether it is used: then it has a category.
    categories = {
        i: [] if position is None else [""]
        for i, (name, position) in enumerate(plan.features.items())
        if name in plan.texts
    }
    columns = Columns(list(plan.features), categories, plan.in_file, plan.named_dates())
    is_alike = options.dataset == training.options.dataset
    target = options.target or (plan.target_name if is_alike else None)
    unread = [name for name, position in plan.features.items() if position is None]
    options = replace(options, target=target, model_target=plan.target_name, model_unread=unread)
    table = Table.for_model(file, columns, options, str if classes else float)
    if table.plan.target is None:
        raise ValueError(f"{file}: the target column {table.plan.target_name!r} is missing")
    y = pd.concat([y for _, y in table.batches()], ignore_index=True)
    _note_skipped(table)
    if classes:
        y = _as_classes(y, list(classes))
        if unseen := sorted(map(str, set(y.unique()).difference(classes))):
            alike = [label for label in lookalikes([*unseen, *classes]) if label not in unseen]
            hint = f" (it has {listing(alike)})" if alike else ""
            _say(f"Warning: {file} has labels that training lacks: {listing(unseen)}{hint}")
    return table, y


def _validation_score(estimator: Estimator) -> float:
    front = estimator.front_
    is_chosen = front["n_instructions"] == estimator.n_instructions_
    return float(front["validation_score"][front["validation_loss"][is_chosen].idxmin()])


def _score(estimator: Estimator, table: Table, y: pd.Series) -> dict[str, float | None]:
    predictions = np.concatenate([*map(estimator.predict, _feature_batches(estimator, table))])
    if not is_classifier(estimator):
        from sklearn.metrics import r2_score

        return {"test_r2": float(r2_score(y, predictions)) if len(y) > 1 else None}
    hits = y == predictions
    balanced = hits.groupby(y, sort=False).mean().mean()
    return {"test_accuracy": float(hits.mean()), "test_balanced_accuracy": float(balanced)}


def _fit(estimator: Estimator, X: Any, y: Any) -> float:
    """Fit under a progress bar, and return the seconds taken."""
    unit = "generations" if estimator.preset == "thesis" else "rounds"
    with progress_bar(unit) as show:
        started = time.perf_counter()
        estimator.set_params(callback=show).fit(X, y)
        return time.perf_counter() - started
