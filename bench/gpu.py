"""The GPU tests, `sbbgpu bench` at a GPU's sizes, and a sweep of the launch parameters.

python -m bench.gpu results.json
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from sbbgpu import DeviceError
from sbbgpu.backends.cuda import Cuda
from sbbgpu.backends.cuda_plan import Tuning
from sbbgpu.backends.cuda_setup import open_cuda
from sbbgpu.benchmark.machine import describe_machine
from sbbgpu.benchmark.measuring import Record, Trial, measure_all, summarise
from sbbgpu.benchmark.showing import to_text
from sbbgpu.benchmark.workloads import Sizes, sweeps

TEST_SECONDS = 240
SIZES = Sizes(
    points=(1 << 20, *(1 << n for n in range(7, 20, 2))),
    features=(16, 256),
    training_rows=10_000_000,
    effort=1.0,
)
TUNINGS = (
    Tuning(),
    Tuning(share=False),
    Tuning(share=False, warps=12),
    Tuning(warps=8),
    Tuning(points=8),
    Tuning(points=8, warps=24),
    Tuning(points=8, warps=32, share=False),
    Tuning(points=4, warps=32),
    Tuning(waves=32),
    Tuning(segment_steps=512),
)


def run_tests() -> Record:
    arguments = ["-m", "pytest", "-q", "-m", "gpu", "--continue-on-collection-errors"]
    try:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=Path(__file__).parents[1],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=TEST_SECONDS,
        )
        passed, output = done.returncode == 0, done.stdout
    except subprocess.TimeoutExpired as error:
        passed, output = False, (error.stdout or b"") + b"\nout of time"
    return {"arguments": arguments, "passed": passed, "output": output.decode(errors="replace")}


def tune(sizes: Sizes, tunings: Sequence[Tuning]) -> Iterator[Record]:
    """Fused scores on the sweeps' usual workload, under each tuning."""
    usual = next(workload for workload in sweeps(sizes) if workload.n_points == sizes.points[0])
    trial = Trial(usual, "cuda", None)
    default = trial.evaluator.backend
    for tuning in tunings:
        trial.evaluator.backend = Cuda(default.cupy, default.index, tuning)
        yield {"tuning": tuning._asdict()} | next(trial.measure(sizes.seconds))


def run(path: Path, sizes: Sizes, tunings: Sequence[Tuning]) -> bool:
    """Write the results to `path`, also if stopped early. Return whether the tests passed."""
    device = open_cuda(None).name
    report: Record = {"machine": describe_machine(None)}

    def save(**parts: object) -> None:
        report.update(parts)
        path.write_text(json.dumps(report, indent=1) + "\n")

    save(tests=run_tests())
    print(report["tests"]["output"][-4000:], flush=True)
    save(tunings=list(tune(sizes, tunings)))
    records: list[Record] = []
    for record in measure_all(["cpu", device], None, sizes):
        records.append(record)
        save(unfinished=records)
    del report["unfinished"]
    save(**summarise(records))
    print(to_text(report))
    return report["tests"]["passed"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Run the GPU tests and a verified benchmark.")
    parser.add_argument("results", type=Path, nargs="?", default="gpu-results.json")
    try:
        passed = run(parser.parse_args(arguments).results, SIZES, TUNINGS)
    except DeviceError as error:
        raise SystemExit(f"This benchmark needs a working GPU. {error}") from None
    if not passed:
        raise SystemExit("A test failed.")


if __name__ == "__main__":
    main()
