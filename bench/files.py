"""Reading each kind of file, beside the usual libraries: python -m bench.files [ROWS] [NAME ...]"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

N_FEATURES = 28


def write_files(folder: Path, n_rows: int) -> None:
    """Most files hold the same table. The rest hold about as many bytes."""
    import h5py
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.csv

    rng = np.random.default_rng(0)

    def numbers(n_rows: int, n_columns: int) -> pd.DataFrame:
        X = pd.DataFrame(rng.normal(size=(n_rows, n_columns)).round(4)).add_prefix("c")
        return X.assign(y=(X["c0"] > 0).astype(int))

    def write(name: str, frame: pd.DataFrame, head: str = "", **options: Any) -> None:
        with (folder / name).open("wb") as file:
            file.write(head.encode())
            options["include_header"] = not head
            pyarrow.csv.write_csv(pa.table(frame), file, pyarrow.csv.WriteOptions(**options))

    def arff_head(n_columns: int) -> str:
        attributes = "".join(f"@attribute c{i} real\n" for i in range(n_columns))
        return f"@relation r\n{attributes}@attribute y {{0,1}}\n@data\n"

    frame = numbers(n_rows, N_FEATURES)
    X, y = frame.drop(columns="y"), frame["y"]
    write("tiny.csv", frame[:100])
    write("plain.csv", frame)
    write("gaps.csv", X.mask(rng.random(X.shape) < 0.05).assign(y=y))
    write("narrow.csv", numbers(7 * n_rows, 3))
    write("wide.csv", numbers(n_rows * N_FEATURES // 10_000, 10_000))
    words = np.array([f"word {i}" for i in range(1000)], object)
    texts = {f"t{i}": words[rng.integers(2 + 5 * i * i, size=n_rows)] for i in range(14)}
    times = np.datetime64("2020-01-01") + rng.integers(10**8, size=n_rows).astype("m8[s]")
    keys = [f"k{i}" for i in range(n_rows)]
    write("text.csv", pd.DataFrame({"key": keys, "time": times, **texts, "y": y}))
    write("dense.arff", frame, arff_head(N_FEATURES))
    frame.to_parquet(folder / "rows.parquet")
    np.save(folder / "rows.npy", frame.to_numpy())
    with h5py.File(folder / "rows.h5", "w") as file:
        file.update(X=X, y=y)

    indices = rng.integers(1, 1000, (n_rows // 2, N_FEATURES)).cumsum(axis=1)
    parts = (pa.array(part.ravel()).cast(pa.string()) for part in (indices, X.values[::2]))
    pairs = np.reshape(pa.compute.binary_join_element_wise(*parts, ":").tolist(), indices.shape)
    rows = list(zip(y, map(" ".join, pairs.tolist()), strict=False))
    (folder / "sparse.libsvm").write_text("".join(f"{label} {row}\n" for label, row in rows))
    width = 1000 * N_FEATURES
    lines = "".join(f"{{{row.replace(' ', ',')},{width}:{label}}}\n" for label, row in rows)
    (folder / "sparse.arff").write_text(arff_head(width) + lines.replace(":", " "))


def time_reading(path: Path) -> None:
    """Print the seconds to read the file as `train` does, then those of its peers."""
    import pandas as pd
    import pyarrow.csv
    from sklearn.datasets import load_svmlight_file

    from sbbgpu.tables.formats.source import Options
    from sbbgpu.tables.reading import Table

    readers = {
        ".csv": [pd.read_csv, pyarrow.csv.read_csv],
        ".parquet": [pd.read_parquet],
        ".libsvm": [load_svmlight_file],
    }
    seconds = []
    for read in [
        lambda _: Table.for_training(path, Options()).rows(),
        *readers.get(path.suffix, []),
    ]:
        started = time.process_time()
        read(str(path))
        seconds.append(f"{time.process_time() - started:.2f}")
    print(f" {seconds[0]} | {', '.join(seconds[1:])} |", end="", flush=True)


def fit_model(path: Path, output: Path) -> None:
    """A small model of the file's first rows, for `predict`."""
    from dataclasses import replace

    from sbbgpu import SBBClassifier
    from sbbgpu.tables.formats.source import Options
    from sbbgpu.tables.reading import Table

    table = Table.for_training(path, Options())
    X, y = next(table.batches())
    model = SBBClassifier(effort=0.01, random_state=0).fit(X[:200], y[:200])
    model.columns_ = replace(model.columns_, names=list(table.plan.features))
    model.save(output)


def in_child(function: Callable[..., object], *arguments: object) -> None:
    """A child inherits its parent's peak memory, so the parent stays small."""
    if not (pid := os.fork()):
        function(*arguments)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0


def time_command(*arguments: str | Path) -> tuple[float, float]:
    """The CPU seconds and the peak MB of a fresh process."""
    command = [sys.executable, "-m", "sbbgpu", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


def main(n_rows: str = "200000", *names: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store, model = folder / "store", folder / "model"
        in_child(write_files, folder, int(n_rows))
        print("| File | MB | Reading | Peers | `convert` | `predict --proba` | Peak, MB |")
        print("|---" * 7 + "|")
        for path in [folder / name for name in names] or sorted(folder.iterdir()):
            print(f"| {path.name} | {path.stat().st_size / 1e6:.0f} |", end="", flush=True)
            in_child(time_reading, path)
            in_child(fit_model, path, model)
            converting, peak = time_command("convert", path, "-o", store)
            predicting, _ = time_command("predict", model, path, "--proba")
            print(f" {converting:.1f} | {predicting:.1f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
