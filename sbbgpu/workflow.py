"""From files to a trained model, its scores and its predictions, for the command line."""

import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from tqdm import tqdm

from sbbgpu.estimators.classifier import SBBClassifier
from sbbgpu.estimators.regressor import SBBRegressor
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.reading import read_matching_table, read_training_table

Estimator = SBBClassifier | SBBRegressor

_FORMULA = re.compile(r"[=@].|[-+].*[(|!]", re.DOTALL)  # what a spreadsheet would run
_MAX_FRACTIONAL_CLASSES, _MAX_NUMBERED_CLASSES = 10, 100


def train_on_files(
    file: Path,
    target: str | None,
    test: Path | None,
    output: Path | None,
    task: str | None,
    parameters: dict[str, Any],
) -> dict[str, Any]:
    """Train, save and score. Both files are checked before training starts."""
    X, y = read_training_table(file, target)
    regresses = task == "regression" if task else _looks_continuous(y)
    if regresses and parameters.pop("class_weight"):
        raise ValueError(f"--class-weight needs classes, but {y.name!r} is taken for real values")
    if test:
        X_test, y_test = _read_like(test, Columns.of(X), str(y.name), with_labels=True)
        if y_test is None:
            raise ValueError(f"{test}: the target column {y.name!r} is missing")
        y_test = _as_numbers(y_test) if regresses else y_test.astype(str)
        if not regresses and (unseen := sorted(set(y_test) - set(y.astype(str)))):
            _say(f"Warning: {test} has labels that training lacks: {str(unseen[:5])[1:-1]}")
    if not regresses and (alike := _lookalikes(y)):
        _say(f"Warning: these labels look alike, but are separate classes: {str(alike[:6])[1:-1]}")
    goal = "real values" if regresses else f"{y.nunique():,} classes"
    _say(f"{len(X):,} rows, {X.shape[1]:,} columns; predicting {y.name!r} ({goal})")

    estimator = (SBBRegressor if regresses else SBBClassifier)(**parameters)
    seconds = _fit(estimator, X, _as_numbers(y) if regresses else y)
    if output:
        estimator.save(output)
    results = {
        "n_rows": len(X),
        "n_features": X.shape[1],
        "n_classes": None if regresses else len(estimator.classes_),
        "n_instructions": estimator.n_instructions_,
        "device": estimator.device_,
        "seconds": round(seconds, 3),
    }
    if test and regresses:
        results["test_r2"] = estimator.score(X_test, y_test) if len(X_test) > 1 else None
    elif test:
        hits = y_test == estimator.predict(X_test).astype(str)
        results["test_accuracy"] = float(hits.mean())
        results["test_balanced_accuracy"] = float(hits.groupby(y_test).mean().mean())
    return results


def read_for_model(estimator: Estimator, file: Path) -> tuple[Any, pd.Series | None]:
    """A file's rows as `estimator.predict` takes them, and their labels if it has any."""
    X, y = _read_like(file, estimator.columns_, estimator.target_name_, with_labels=True)
    if not hasattr(estimator, "feature_names_in_"):
        X = X.set_axis(range(X.shape[1]), axis=1)
    return X, _as_numbers(y) if y is not None and isinstance(estimator, SBBRegressor) else y


def prediction_rows(estimator: Estimator, file: Path, proba: bool) -> Iterator[tuple[Any, ...]]:
    """A header, then a row for each of the file's."""
    X, _ = _read_like(file, estimator.columns_, estimator.target_name_, with_labels=False)
    if not hasattr(estimator, "feature_names_in_"):
        X = X.set_axis(range(X.shape[1]), axis=1)
    header, columns = ["prediction"], [estimator.predict(X).tolist()]
    if isinstance(estimator, SBBClassifier):
        cells = {c: f"'{c}" if _FORMULA.match(str(c)) else c for c in estimator.classes_.tolist()}
        columns = [[cells[label] for label in columns[0]]]
        if proba:
            header += [f"p_{label}" for label in cells]
            columns += estimator.predict_proba(X).T.round(6).tolist()
    elif proba:
        raise ValueError("--proba needs a classifier, but this model is a regressor")
    return iter([tuple(header), *zip(*columns, strict=True)])


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _read_like(
    file: Path, columns: Columns, target: str | None, with_labels: bool
) -> tuple[pd.DataFrame, Any]:
    texts = {columns.names[i] for i in columns.categories}
    return read_matching_table(file, columns.names, texts, target, with_labels=with_labels)


def _looks_continuous(y: pd.Series) -> bool:
    values = _parse_numbers(pd.Series(y.unique()))
    most = _MAX_FRACTIONAL_CLASSES if (values % 1 > 0).any() else _MAX_NUMBERED_CLASSES
    return bool(values.notna().mean() > 0.9 and len(values) > most)


def _lookalikes(y: pd.Series) -> list[str]:
    """Labels that differ from another only in letter case, letter width or a final full stop."""
    labels = pd.Series(sorted(map(str, y.unique())))
    keys = labels.map(lambda label: normalize("NFKC", label).casefold().rstrip("."))
    return labels[keys.duplicated(keep=False)].tolist()


def _parse_numbers(y: pd.Series) -> pd.Series:
    return pd.to_numeric(y, errors="coerce")


def _as_numbers(y: pd.Series) -> pd.Series:
    values = _parse_numbers(y)
    if (faulty := ~np.isfinite(values.to_numpy(float))).any():
        row = int(faulty.argmax())
        raise ValueError(
            f"the target {y.name!r} must be a number, but is {y.iloc[row]!r} in row {row + 1}"
        )
    return values


def _fit(estimator: Estimator, X: pd.DataFrame, y: pd.Series) -> float:
    """Fit under a progress bar, and return the seconds taken."""
    unit = " generations" if estimator.preset == "thesis" else " rounds"
    with tqdm(desc="Evolving", unit=unit, leave=False, disable=None, delay=0.2) as bar:

        def show(record: dict[str, Any]) -> None:
            bar.set_postfix(level=record["level"], score=f"{record['score']:.3f}", refresh=False)
            bar.update()

        started = time.perf_counter()
        estimator.set_params(callback=show).fit(X, y)
        return time.perf_counter() - started
