"""The size, speed and agreement of exported models: `python -m bench.export DATA`.

Times are CPU times on one thread, over the test rows. `--models` keeps the trained models.
"""

import argparse
import runpy
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd

import sbbgpu
from bench.datasets import REGRESSION, load_split

MODELS = {
    "satimage": {"max_instructions": 128},
    "thyroid": {"preset": "thesis", "n_generations": 1000},
    "adult": {"class_weight": "balanced"},
    "electricity": {},
    "california_housing": {},
    "letter": {},
}
FILES = {"C": "model.c", "Python": "model.py", "ONNX": "model.onnx"}
# Predicts the rows on standard input one by one, then again and again for 0.3 s.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#define sbb_declarations_only
#include "model.c"

int main(int argc, char **argv) {
    const long n = atol(argv[1]);
    double *rows = malloc(n * sbb_n_columns * sizeof(double));
    long i, calls = 0;
    clock_t start;
    if (fread(rows, sizeof(double), n * sbb_n_columns, stdin) == 0) return 1;
    for (i = 0; i < n; i++) printf("%.17g\n", (double)sbb_predict(rows + i * sbb_n_columns));
    for (start = clock(); clock() - start < 0.3 * CLOCKS_PER_SEC; calls += n)
        for (i = 0; i < n; i++) sbb_predict(rows + i * sbb_n_columns);
    printf("%g\n", (double)(clock() - start) / CLOCKS_PER_SEC / calls);
    return 0;
}
"""


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def time_c(model: Any, X: pd.DataFrame, folder: Path, flags: str) -> tuple:
    """The predictions, and seconds to export, to build, for one row, and per row of a batch."""
    writing = timed(sbbgpu.export, model, folder / "model.c")[1]
    (folder / "driver.c").write_text(DRIVER)
    start = time.perf_counter()
    subprocess.run(["cc", *flags.split(), "driver.c", "model.c"], cwd=folder, check=True)
    building = time.perf_counter() - start
    rows = model.columns_.to_numbers(X).tobytes()
    printed = subprocess.check_output([folder / "a.out", str(len(X))], input=rows)
    *values, per_row = map(float, printed.split())
    results = model.classes_[np.int64(values)] if hasattr(model, "classes_") else values
    return results, writing, building, per_row, per_row


def time_python(model: Any, X: pd.DataFrame, folder: Path) -> tuple:
    writing = timed(sbbgpu.export, model, folder / "model.py")[1]
    module, loading = timed(runpy.run_path, str(folder / "model.py"))
    results, batch = timed(module["predict"], X)
    one = min(timed(module["predict"], X[:1].to_numpy())[1] for _ in range(5))
    return results, writing, loading, one, batch / len(X)


def time_onnx(model: Any, X: pd.DataFrame, folder: Path) -> tuple:
    writing = timed(sbbgpu.export, model, folder / "model.onnx")[1]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, loading = timed(onnxruntime.InferenceSession, folder / "model.onnx", options)
    texts = X.columns[sorted(model.columns_.categories)]
    tables = {"X": X.drop(columns=texts).to_numpy(np.float32), "text": X[texts].to_numpy(object)}
    feeds = {each.name: tables[each.name] for each in session.get_inputs()}
    outputs, batch = timed(session.run, None, feeds)
    first = {name: table[:1] for name, table in feeds.items()}
    one = min(timed(session.run, None, first)[1] for _ in range(5))
    return outputs[0], writing, loading, one, batch / len(X)


def report(name: str, model: Any, X: pd.DataFrame, folder: Path) -> None:
    expected = model.predict(X)
    runs = {
        "C, -O2": time_c(model, X, folder, "-O2"),
        "C, -O2 -march=native": time_c(model, X, folder, "-O2 -march=native"),
        "Python": time_python(model, X, folder),
        "ONNX": time_onnx(model, X, folder),
    }
    for label, (results, writing, loading, one, per_row) in runs.items():
        size = (folder / FILES[label.split(",")[0]]).stat().st_size
        same = results == expected
        if label == "ONNX" and name in REGRESSION:  # its input was rounded to float32
            same = abs(results - expected) < 1e-4 * expected.std()
        print(
            f"| {name} | {model.n_instructions_:,} | {label} | {size:,} | {writing:.2f} "
            f"| {loading:.2f} | {one * 1e6:,.2f} | {per_row * 1e6:.2f} | {same.mean():.3%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=MODELS)
    parser.add_argument("--models", type=Path)
    arguments = parser.parse_args()
    print(
        "| Set | Instructions | Format | Bytes | Export, s | Build or load, s | One row, µs "
        "| Batch, µs a row | Rows that agree |\n" + "|---" * 9 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.sets:
            X_train, X_test, y_train, _ = load_split(arguments.data, name)
            saved = (arguments.models or Path(folder)) / f"{name}.h5"
            if not saved.exists():
                learner = sbbgpu.SBBRegressor if name in REGRESSION else sbbgpu.SBBClassifier
                learner(random_state=0, **MODELS.get(name, {})).fit(X_train, y_train).save(saved)
            report(name, sbbgpu.load(saved), X_test, Path(folder))


if __name__ == "__main__":
    main()
