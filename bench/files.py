"""Time and memory of `sbbgpu convert` on each format: python bench/files.py [ROWS]"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

N_FEATURES = 28
SLOW_SHARE = 10  # Formats that are parsed value by value get a tenth of the rows.


def write_files(folder: Path, n_rows: int) -> None:
    import h5py
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.csv
    from sklearn.datasets import dump_svmlight_file

    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n_rows, N_FEATURES)).round(4), rng.integers(2, size=n_rows)
    frame, few = pd.DataFrame(X).add_prefix("c").assign(y=y), n_rows // SLOW_SHARE

    def write_text(name: str, frame: pd.DataFrame, head: str = "", **options: object) -> None:
        with (folder / name).open("wb") as file:
            file.write(head.encode())
            pyarrow.csv.write_csv(pa.table(frame), file, pyarrow.csv.WriteOptions(**options))

    write_text("tiny.csv", frame[:100])
    write_text("plain.csv", frame)
    write_text("quoted.csv", frame.assign(y=np.where(y, "yes", "no")))
    write_text("spaces.txt", frame, delimiter=" ")
    attributes = "".join(f"@attribute {name} real\n" for name in frame)
    write_text("dense.arff", frame[:few], f"@relation r\n{attributes}@data\n", include_header=False)
    dump_svmlight_file(X[:few], y[:few], str(folder / "rows.libsvm"))
    frame.to_parquet(folder / "rows.parquet")
    np.save(folder / "rows.npy", frame.to_numpy())
    with h5py.File(folder / "rows.h5", "w") as file:
        file.update(X=X, y=y)


def in_child(function: Callable[[], object]) -> None:
    """A child inherits its parent's peak memory, so the parent stays small."""
    if not (pid := os.fork()):
        function()
        os._exit(0)
    os.waitpid(pid, 0)


def main(n_rows: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_child(lambda: write_files(folder, n_rows))
        print("| File | MB | CPU seconds | Peak MB |\n|---|---|---|---|")
        for path in sorted(folder.iterdir()):
            command = [sys.executable, "-m", "sbbgpu", "convert", path, "-o", folder / "store"]
            _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
            assert status == 0, path
            size, seconds = path.stat().st_size / 1e6, usage.ru_utime + usage.ru_stime
            print(f"| {path.name} | {size:.0f} | {seconds:.1f} | {usage.ru_maxrss / 1e3:.0f} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
