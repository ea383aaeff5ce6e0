"""Time and peak memory of default fits on generated data: `python -m bench.scale [CASE ...]`.

Linux only. Each fit has a process of its own. The `store` case writes 6 GB to `--folder`.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bench.generated import BATCH, dense, log_odds
from sbbgpu import SBBClassifier
from sbbgpu.tables.store import Store, write_store

CASES = {  # the kind of input, rows and columns of each fit
    "store": [("store", 50_000_000, 28)],
    "memory": [
        ("array", 500_000, 28),
        ("array", 10_000_000, 28),
        ("frame", 10_000_000, 28),
        ("array", 100_000, 1000),
        ("frame", 100_000, 1000),
        ("array", 110_000, 1000),
    ],
    "sparse": [("sparse", 20_000, 100_000)],
    "growth": [("array", 10**power, 28) for power in range(2, 8)],
}
WORDS = 100  # in a sparse row


def documents(n_rows: int, n_columns: int, seed: int) -> tuple[Any, np.ndarray]:
    """Counts of words whose frequency falls as 1 / rank. One word in a hundred matters."""
    rng = np.random.default_rng(seed)
    words = (n_columns ** rng.random(n_rows * WORDS)).astype(np.int32)
    places = (np.arange(n_rows, dtype=np.int32).repeat(WORDS), words)
    X = sparse.csr_array((np.ones(len(words), np.float32), places), (n_rows, n_columns))
    signs = np.zeros(n_columns)
    signs[20::200], signs[21::200] = 3, -3
    return X, X @ signs + rng.logistic(size=n_rows) > 0


def measure(kind: str, n_rows: int, n_columns: int, path: Path, parameters: dict) -> dict:
    SBBClassifier(effort=0.01).fit(
        *dense(200, n_columns if kind != "sparse" else 99, 0)
    )  # warms up
    make = documents if kind == "sparse" else dense
    X, y = (Store(path), None) if kind == "store" else make(n_rows, n_columns, 0)
    if kind == "frame":
        X = pd.DataFrame(X, copy=False)
    wall, cpu = time.perf_counter(), time.process_time()
    model = SBBClassifier(random_state=0, **parameters).fit(X, y)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    X_test, y_test = make(20_000, n_columns, 10**6)
    return {
        "input": kind,
        "rows": n_rows,
        "columns": n_columns,
        "as float32, MB": round(4e-6 * n_rows * n_columns),
        "peak, MB": round(peak / 1e6),
        "seconds": round(wall, 1),
        "CPU seconds": round(cpu, 1),
        "instructions": model.n_instructions_,
        "accuracy": round(model.score(X_test, y_test), 4),
        "best possible": None if kind == "sparse" else np.mean((log_odds(X_test) > 0) == y_test),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--folder", help="for the store (default: the temporary folder)")
    parser.add_argument("--n-jobs", type=int)
    parser.add_argument("--effort", type=float)
    parser.add_argument("--max-rows", type=int, default=10**9, help="shrinks the larger fits")
    arguments = parser.parse_args()
    parameters = {"n_jobs": arguments.n_jobs, "effort": arguments.effort}
    for kind, n_rows, n_columns in (fit for case in arguments.cases for fit in CASES[case]):
        n_rows = min(n_rows, arguments.max_rows)
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            path = Path(folder) / "store.h5"
            if kind == "store":
                write_store(path, (dense(BATCH, n_columns, i) for i in range(n_rows // BATCH)))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                row = pool.submit(measure, kind, n_rows, n_columns, path, parameters).result()
        print("; ".join(f"{name}: {value}" for name, value in row.items()), flush=True)


if __name__ == "__main__":
    main()
