"""Accuracy, size and fit time beside the peers: `python -m bench.accuracy DATA_FOLDER`.

Each fit appends a row to the results file, and rows already there are not run again.
`python -m bench.accuracy_report` turns that file into the tables and the plot.
"""

import itertools
import time
import warnings
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, log_loss

from bench.datasets import CLASSIFICATION, REGRESSION, load_split
from bench.peers import LEARNERS

RESULTS = Path(__file__).parent / "results" / "accuracy.csv"
UNWEIGHTED = ("sbbgpu", "LightGBM")  # fitted once more without class weights, for the log loss
_KEYS = ["set", "learner", "weighted", "seed"]


def measure(split: tuple, name: str, learner: str, weighted: bool, seed: int) -> dict[str, Any]:
    X, X_test, y, y_test = split
    make, make_regressor, count, _ = LEARNERS[learner]
    if name in CLASSIFICATION:
        model = make(class_weight="balanced" if weighted else None, random_state=seed)
    else:
        assert make_regressor
        model = make_regressor(random_state=seed)
    start = time.perf_counter()
    model.fit(X, y)
    row = {"rows": len(X), "seconds": time.perf_counter() - start, "size": count(model)}
    importances = getattr(model[-1] if learner == "LightGBM" else model, "feature_importances_", [])
    row |= {"columns": np.count_nonzero(importances), "log_loss": np.nan}
    if name in REGRESSION:
        return row | {"score": model.score(X_test, y_test)}
    if not weighted:
        row["log_loss"] = log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
    return row | {"score": balanced_accuracy_score(y_test, model.predict(X_test))}


def plan(name: str, learners: tuple[str, ...], n_seeds: int) -> list[tuple[str, str, bool, int]]:
    runs = []
    for learner, seed in itertools.product(learners, range(n_seeds)):
        spec = LEARNERS[learner]
        if (spec.is_random or seed == 0) and (name in CLASSIFICATION or spec.regressor):
            runs.append((name, learner, True, seed))
            if name in CLASSIFICATION and learner in UNWEIGHTED and seed == 0:
                runs.append((name, learner, False, seed))
    return runs


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--set", "names", multiple=True, default=CLASSIFICATION + REGRESSION)
@click.option("--learner", "learners", multiple=True, default=tuple(LEARNERS))
@click.option("--seeds", default=3, show_default=True)
@click.option("--results", type=click.Path(path_type=Path), default=RESULTS)
def main(
    folder: Path, names: tuple[str, ...], learners: tuple[str, ...], seeds: int, results: Path
) -> None:
    """Fit every learner on every set, with all cores."""
    warnings.filterwarnings("ignore", module="sklearn")  # convergence, and absent classes
    done = set(pd.read_csv(results)[_KEYS].itertuples(False, None)) if results.exists() else set()
    results.parent.mkdir(exist_ok=True)
    warm = pd.DataFrame({"x": np.arange(40.0)})
    for learner in learners:  # loads the compiled code
        LEARNERS[learner].classifier().fit(warm, np.arange(40) % 2)
    for name in names:
        runs = [run for run in plan(name, learners, seeds) if run not in done]
        split = load_split(folder, name) if runs else ()
        for run in runs:
            row = pd.DataFrame([dict(zip(_KEYS, run, strict=True)) | measure(split, *run)]).round(5)
            row.to_csv(results, mode="a", header=not results.exists(), index=False)
            print(row.to_string(header=False, index=False), flush=True)


if __name__ == "__main__":
    main()
