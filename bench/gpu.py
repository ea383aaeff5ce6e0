"""Large fits, the evaluator, the GPU tests and a sweep of the launch parameters, in that order.

python -m bench.gpu results.json
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from bench.generated import classes
from sbbgpu import DeviceError, SBBClassifier
from sbbgpu.backends.cuda import Cuda
from sbbgpu.backends.cuda_plan import Tuning
from sbbgpu.backends.cuda_setup import open_cuda
from sbbgpu.benchmark.machine import describe_machine
from sbbgpu.benchmark.measuring import Record, Trial, measure_all, summarise
from sbbgpu.benchmark.showing import to_text
from sbbgpu.benchmark.timing import timed
from sbbgpu.benchmark.workloads import Sizes, sweeps

SECONDS = 440  # after which nothing new is begun
FITS = ((10_000_000, 2), (1_000_000, 9), (1_000_000, 2), (100_000, 2))  # rows and classes
SIZES = Sizes(points=(1 << 20, *(1 << n for n in range(7, 20, 2))), features=(16, 256), seconds=0.1)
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


def run_tests(seconds: float) -> Record:
    arguments = ["-m", "pytest", "-q", "-m", "gpu"]
    try:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=Path(__file__).parents[1],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=seconds,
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


def kernel_seconds(work: Callable[[], object]) -> tuple[int, float]:
    """The launches that `work` makes, and the time between an event before and after each."""
    cuda, launch, events = open_cuda(None).cupy.cuda, Cuda.launch, []

    def watched(*arguments: Any, **options: Any) -> None:
        events.append(pair := (cuda.Event(), cuda.Event()))
        pair[0].record()
        launch(*arguments, **options)
        pair[1].record()

    with mock.patch.object(Cuda, "launch", watched):
        work()
    cuda.runtime.deviceSynchronize()
    return len(events), sum(cuda.get_elapsed_time(*pair) for pair in events) / 1000


def race(fits: Sequence[tuple[int, int]], effort: float) -> Iterator[Record]:
    """Default fits on the GPU and on all the cores. Both start from rows on the host."""
    for n_rows, n_classes in fits:
        X, y = classes(n_rows, n_classes)

        def fit(device: str, effort: float = effort, X: Any = X, y: Any = y) -> list:
            return SBBClassifier(device=device, effort=effort, random_state=0).fit(X, y).history_

        if (n_rows, n_classes) == fits[0]:  # compiles
            for device in ("cuda", "cpu"):
                fit(device, 0.005, X[:100_000], y[:100_000])
        (found, on_gpu), (expected, on_cpu) = timed(lambda: fit("cuda")), timed(lambda: fit("cpu"))
        if found != expected:
            raise DeviceError("the GPU does not compute the right model")
        n_launches, busy = kernel_seconds(lambda: fit("cuda"))
        sizes = {"rows": n_rows, "classes": n_classes, "launches": n_launches}
        yield sizes | {"cpu_seconds": on_cpu, "gpu_seconds": on_gpu, "kernel_seconds": busy}


def run(
    path: Path,
    fits: Sequence[tuple[int, int]],
    effort: float,
    sizes: Sizes,
    tunings: Sequence[Tuning],
) -> bool:
    """Write the results to `path`, also if stopped early. Return whether the tests passed."""
    device, end = open_cuda(None).name, time.monotonic() + SECONDS
    report: Record = {"machine": describe_machine(None)}

    def save(**parts: object) -> None:
        report.update(parts)
        path.write_text(json.dumps(report, indent=1) + "\n")

    def collect(name: str, records: Iterator[Record], is_shown: bool = True) -> list[Record]:
        found: list[Record] = []
        while time.monotonic() < end and (record := next(records, None)):
            save(**{name: (found := [*found, record])})
            if is_shown:
                print(record, flush=True)
        return found

    collect("fits", race(fits, effort))
    records = collect("unfinished", measure_all(["cpu", device], None, sizes), is_shown=False)
    if time.monotonic() < end:
        del report["unfinished"]
        save(**summarise(records))
        print(to_text(report), flush=True)
    save(tests=run_tests(max(1, end - time.monotonic())))
    print(report["tests"]["output"][-4000:], flush=True)
    collect("tunings", tune(sizes, tunings))
    return report["tests"]["passed"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Run the GPU tests and a verified benchmark.")
    parser.add_argument("results", type=Path, nargs="?", default="gpu-results.json")
    try:
        passed = run(parser.parse_args(arguments).results, FITS, 1.0, SIZES, TUNINGS)
    except DeviceError as error:
        raise SystemExit(f"This benchmark needs a working GPU. {error}") from None
    if not passed:
        raise SystemExit("The tests failed or ran out of time.")


if __name__ == "__main__":
    main()
