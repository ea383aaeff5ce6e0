"""Large data beside boosted trees that stop early: `python -m bench.large DATA_FOLDER`.

Each fit appends a row to the results file, and rows already there are not run again.
`python -m bench.large_report` turns that file into tables.
"""

import itertools
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from bench.boosted import PEERS, hold_out, with_categories
from bench.datasets import LARGE, load_split
from sbbgpu import SBBClassifier, export
from sbbgpu.benchmark.timing import timed

RESULTS = Path(__file__).parent / "results" / "large.csv"
KEYS = ["set", "learner", "seed"]
_FIGURES = [
    "rows",
    "seconds",
    "size",
    "bytes",
    "loss",
    "accuracy",
    "validation_loss",
    "batch_us",
    "row_us",
]
_FIGURES += ["seconds_to_peer", "size_at_peer"]
_BATCH_ROWS = 20_000


def judge(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    own = probabilities[np.arange(len(labels)), labels].astype(float)
    accuracy = np.mean(probabilities.argmax(axis=1) == labels)
    return {"loss": -np.log(own.clip(1e-15)).mean(), "accuracy": accuracy}


def microseconds(predict: Callable[[Any], Any], X: Any) -> float:
    """Per row, the best of a few calls."""
    first = timed(lambda: predict(X))[1]
    count = int(np.clip(0.5 / first, 1, 200))
    return 1e6 * min(timeit.repeat(lambda: predict(X), number=1, repeat=count)) / len(X)


def speeds(predict: Callable[[Any], Any], X: pd.DataFrame) -> dict:
    """Numbers come as an array, and a table with text as a frame of categories."""
    has_text = X.select_dtypes("category").shape[1] > 0
    rows = X.iloc[np.arange(_BATCH_ROWS) % len(X)]
    rows = rows if has_text else np.ascontiguousarray(rows, float)
    return {"batch_us": microseconds(predict, rows), "row_us": microseconds(predict, rows[:1])}


def run_peer(split: tuple, learner: str, seed: int) -> dict[str, float]:
    X, X_test, y, y_test = split
    fitted = PEERS[learner](hold_out(X, y, seed), seed)
    row = dict(zip(("seconds", "size", "validation_loss"), fitted, strict=False))
    if learner.startswith("LightGBM"):  # its `Booster` is its quickest interface
        row |= speeds(partial(fitted.model.predict, num_threads=1), X_test)
        row["bytes"] = len(fitted.model.model_to_string())
    return row | judge(fitted.probabilities(X_test), y_test)


def run_ours(split: tuple, seed: int, peer_loss: float) -> dict[str, float]:
    X, X_test, y, y_test = split
    times: list[float] = []
    model = SBBClassifier(random_state=seed, callback=lambda _: times.append(time.perf_counter()))
    start = time.perf_counter()
    row = {"seconds": timed(lambda: model.fit(X, y))[1], "size": model.n_instructions_}
    with tempfile.TemporaryDirectory() as folder:
        export(model, path := Path(folder) / "model.onnx")
        row["bytes"] = path.stat().st_size
    # The first model of the front to match the peer on the test rows, and when it was there.
    reached = {record["loss"]: at - start for record, at in zip(model.history_, times, strict=True)}
    for size, loss in model.front_[["n_instructions", "validation_loss"]].itertuples(False):
        if judge(model.select(size).predict_proba(X_test), y_test)["loss"] <= peer_loss:
            seconds = min(reached[loss], row.get("seconds_to_peer", np.inf))
            row = {"size_at_peer": size} | row | {"seconds_to_peer": seconds}
    row |= judge(model.predict_proba(X_test), y_test)
    return row | speeds(model.set_params(n_jobs=1).predict_proba, X_test)


def best_peers(results: pd.DataFrame) -> pd.DataFrame:
    """Per set and seed, the LightGBM with the lower loss on its held-out rows."""
    rows = results[results["learner"].str.startswith("LightGBM")]
    return rows.sort_values("validation_loss").drop_duplicates(["set", "seed"])


def load_coded(folder: Path, name: str) -> tuple:
    X, X_test, y, y_test = load_split(folder, name)
    classes = np.unique(y)
    return *with_categories(X, X_test), classes.searchsorted(y), classes.searchsorted(y_test)


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--set", "names", multiple=True, default=LARGE)
@click.option("--learner", "learners", multiple=True, default=(*PEERS, "sbbgpu"))
@click.option("--seeds", default=3, show_default=True)
@click.option("--results", type=click.Path(path_type=Path), default=RESULTS)
def main(
    folder: Path, names: tuple[str, ...], learners: tuple[str, ...], seeds: int, results: Path
) -> None:
    """Fit every learner on every set, with all cores."""
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    if not results.exists():
        pd.DataFrame(columns=KEYS + _FIGURES).to_csv(results, index=False)
    if "sbbgpu" in learners:  # loads the compiled code
        SBBClassifier(effort=0.05).fit(np.arange(30_000.0)[:, None], np.arange(30_000) // 99 % 2)
    for name in names:
        split: tuple = ()
        for learner, seed in itertools.product(learners, range(seeds)):
            done = pd.read_csv(results)
            if (name, learner, seed) in set(done[KEYS].itertuples(False, None)):
                continue
            split = split or load_coded(folder, name)
            if learner in PEERS:
                row = run_peer(split, learner, seed)
            else:
                row = run_ours(split, seed, best_peers(done[done["set"] == name])["loss"].mean())
            row |= {"set": name, "learner": learner, "seed": seed, "rows": len(split[0])}
            line = pd.DataFrame([row], columns=KEYS + _FIGURES)
            line.to_csv(results, mode="a", header=False, index=False, float_format="%.6g")
            print(line.to_string(header=False, index=False), flush=True)


if __name__ == "__main__":
    main()
