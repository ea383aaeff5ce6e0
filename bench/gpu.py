"""The GPU tests and a verified benchmark. It needs the checkout, NumPy, Numba, CuPy and pytest.

    python -m bench.gpu results.json

Rates are per second of whole `Evaluator` calls, repeated on the same programs. "executed" counts
the steps that the tape really runs, and "nominal" the programs' instructions without introns.
"""

import argparse
import importlib.util
import json
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding

from sbbgpu import DeviceError, Evaluator
from sbbgpu.backends.cuda import Cuda
from sbbgpu.backends.cuda_plan import Tuning
from sbbgpu.backends.cuda_setup import describe_cuda, open_cuda
from sbbgpu.backends.threads import count_threads
from sbbgpu.benchmark import ARITHMETIC, MIXED, best_seconds, random_programs
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.teams import Teams

Record = dict[str, Any]

TEST_SECONDS = 270
TEAM_SIZE = 10
N_ACTIONS = 5
COMPARED_VALUES = 1 << 26  # bids on the host at once


class Shape(NamedTuple):
    name: str
    programs: int
    points: int
    features: int = 32
    length: int = 24
    operators: Sequence[str] = MIXED


class Suite(NamedTuple):
    """What to measure. The sweep uses the first shape."""

    shapes: Sequence[Shape] = (
        Shape("mixed", 1000, 1_000_000),
        Shape("arithmetic", 1000, 1_000_000, operators=ARITHMETIC),
        Shape("short programs", 1000, 1_000_000, length=6),
        Shape("wide data", 1000, 100_000, features=2000),
        Shape("few points", 5000, 8192),
        Shape("few programs", 20, 10_000_000, features=8),
    )
    tunings: Sequence[Tuning] = (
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
    break_even_shapes: Sequence[Shape] = (
        Shape("200 short programs", 200, 0, length=6),
        Shape("1,000 long programs", 1000, 0),
    )
    break_even_points: Sequence[int] = (2 ** np.arange(7, 19)).tolist()
    seconds: float = 0.25  # spent on repeating each measurement


class Workload:
    """Random programs, teams and data of one shape, on the CPU and on the GPU."""

    def __init__(self, shape: Shape, seconds: float) -> None:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((shape.points, shape.features), np.float32)
        labels = rng.integers(N_ACTIONS, size=shape.points)
        self.shape, self.seconds = shape, seconds
        self.cpu, self.gpu = (Evaluator(X, device, labels=labels) for device in ("cpu", "cuda"))
        self.programs = random_programs(
            shape.programs, shape.length, shape.features, shape.operators, seed=0
        )
        members = np.arange(shape.programs, dtype=np.int32)
        self.teams = Teams.of(members.reshape(-1, TEAM_SIZE), shape.programs)
        self.actions = members % N_ACTIONS
        roots = ~np.arange(len(self.teams), dtype=np.int32)
        self.bid_jobs = Jobs(self.programs.code, members)
        self.team_jobs = Jobs(self.programs.code, roots, members, self.teams.starts, self.actions)
        self.expected_scores = self._scores(self.cpu)

    def cpu_seconds(self) -> float:
        return best_seconds(lambda: self._scores(self.cpu), self.seconds)

    def fused(self) -> Record:
        different = _bits_different(self._scores(self.gpu), self.expected_scores)
        return self._rates(lambda: self._scores(self.gpu), self.team_jobs, different)

    def matrix(self) -> Record:
        out = self.gpu.backend.empty((self.shape.programs, self.shape.points), np.float32)
        out[:] = np.nan

        def call() -> None:
            self.gpu.bids(self.programs, out)
            out[0, :1].get()  # waits for the kernel

        call()
        rows = max(1, COMPARED_VALUES // self.shape.points)
        different = sum(
            _bits_different(out[i : i + rows].get(), self.cpu.bids(self.programs[i : i + rows]))
            for i in range(0, self.shape.programs, rows)
        )
        return self._rates(call, self.bid_jobs, different)

    def _scores(self, evaluator: Evaluator) -> np.ndarray:
        return evaluator.scores(self.programs, self.teams, self.actions)

    def _rates(self, call: Callable[[], object], jobs: Jobs, bits_different: int) -> Record:
        backend, points = self.gpu.backend, self.shape.points
        tape = backend.lower(jobs)
        seconds = best_seconds(call, self.seconds)
        effective = int(self.programs.without_introns().lengths.sum())
        return {
            "bits_different": bits_different,
            "seconds": seconds,
            "lowering_seconds": best_seconds(lambda: backend.lower(jobs), 0),
            "executed_per_second": tape.n_operations * points / seconds,
            "nominal_per_second": effective * points / seconds,
            "slots": tape.n_slots,
        }


def _bits_different(actual: np.ndarray, expected: np.ndarray) -> int:
    return int(np.bitwise_count(actual.view(np.uint32) ^ expected.view(np.uint32)).sum())


def measure(suite: Suite) -> Iterator[tuple[str, Record]]:
    """Yield each measurement as it ends, with the section that it belongs to."""
    for shape in suite.shapes:
        work = Workload(shape, suite.seconds)
        yield "fused", shape._asdict() | work.fused() | {"cpu_seconds": work.cpu_seconds()}
        yield "matrix", shape._asdict() | work.matrix()
    work = Workload(suite.shapes[0], suite.seconds)
    default: Any = work.gpu.backend
    for tuning in suite.tunings:
        work.gpu.backend = Cuda(default.cupy, default.index, tuning)
        yield "sweep", {"name": str(tuple(tuning[:-1])), "tuning": tuning._asdict()} | work.fused()
    for shape in suite.break_even_shapes:
        for points in suite.break_even_points:
            work = Workload(shape._replace(points=points), suite.seconds)
            yield "sizes", work.shape._asdict() | work.fused() | {"cpu_seconds": work.cpu_seconds()}


def break_even(sizes: Sequence[Record]) -> dict[str, int | None]:
    """Per workload, the fewest points from which on the GPU was always the faster."""
    found: dict[str, int | None] = {}
    for record in sizes:
        is_faster = record["seconds"] < record["cpu_seconds"]
        found[record["name"]] = found.get(record["name"]) or record["points"] if is_faster else None
    return found


def run_tests() -> Record:
    """Run the tests marked `gpu`; only the back ends' if the estimators' packages are missing."""
    complete = all(map(importlib.util.find_spec, ("click", "h5py", "pandas", "sklearn", "tqdm")))
    arguments = ["-m", "pytest", "-q", "-m", "gpu", "tests" if complete else "tests/backends"]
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


def describe_machine(backend: Any) -> Record:
    return {
        "gpu": describe_cuda()[backend.index][2],
        **backend.hardware._asdict(),
        "cpu": binding.get_host_cpu_name(),
        "cpu_threads": count_threads(None),
        "system": platform.platform(),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "numba": numba.__version__,
        "nvrtc": backend.cupy.cuda.nvrtc.getVersion(),
    }


def run(path: Path, suite: Suite) -> bool:
    """Write the results to `path`, also if stopped early. Return whether everything was right."""
    results: Record = {"machine": describe_machine(open_cuda(None))}

    def save() -> None:
        path.write_text(json.dumps(results, indent=1) + "\n")

    save()
    results["tests"] = run_tests()
    print(results["tests"]["output"][-4000:], results["machine"]["gpu"], sep="\n", flush=True)
    save()
    bits_different = 0
    for section, record in measure(suite):
        results.setdefault(section, []).append(record)
        bits_different += record["bits_different"]
        save()
        print(
            f"{section:6} {record['name']:24} {1e3 * record['seconds']:9.3f} ms, "
            f"{record['executed_per_second']:.2e} executed/s, "
            f"{record['nominal_per_second']:.2e} nominal/s, {record['bits_different']} bits off",
            flush=True,
        )
    results["break_even_points"] = break_even(results["sizes"])
    results["verified"] = results["tests"]["passed"] and bits_different == 0
    save()
    print("break-even points:", results["break_even_points"], "verified:", results["verified"])
    return results["verified"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Run the GPU tests and a verified benchmark.")
    parser.add_argument("results", type=Path, nargs="?", default="gpu-results.json")
    try:
        verified = run(parser.parse_args(arguments).results, Suite())
    except DeviceError as error:
        raise SystemExit(f"This benchmark needs a working GPU. {error}") from None
    if not verified:
        raise SystemExit("A test failed, or the GPU's results differ from the CPU's.")


if __name__ == "__main__":
    main()
