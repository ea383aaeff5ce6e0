"""The wall time of a small `sbbgpu train`, first and later: `python -m bench.startup`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SAMPLE = Path(__file__).parent.parent / "data" / "breast_cancer_train.csv"


def time_training(preset: str, cache: str) -> float:
    command = [sys.executable, "-m", "sbbgpu", "train", str(SAMPLE), "--preset", preset]
    start = time.perf_counter()
    subprocess.run(
        [*command, "-o", str(Path(cache) / "model.h5")],
        env=os.environ | {"NUMBA_CACHE_DIR": cache},
        capture_output=True,
        check=True,
    )
    return time.perf_counter() - start


def main() -> None:
    print("| Preset | First run, s | Later runs, s |\n|---|---|---|")
    for preset in ("auto", "thesis"):
        with tempfile.TemporaryDirectory() as cache:
            first, *later = (time_training(preset, cache) for _ in range(6))
        print(f"| {preset} | {first:.1f} | {statistics.median(later):.2f} |")


if __name__ == "__main__":
    main()
