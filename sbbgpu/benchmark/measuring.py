"""The measurements. A result that differs from the CPU's in any bit raises `DeviceError`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sbbgpu.backends.cuda_setup import DeviceError
from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.benchmark.host import measure_host
from sbbgpu.benchmark.limits import peak_of
from sbbgpu.benchmark.timing import best_seconds, timed
from sbbgpu.benchmark.workloads import N_FEATURES, Sizes, Workload, problem, sweeps
from sbbgpu.estimators.classifier import SBBClassifier
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.teams import Teams

Record = dict[str, Any]

_TEAM_SIZE = 10
_MAX_BIDS = 1 << 27  # larger matrices are not timed
_N_COMPARED = 1024  # points whose bids are checked
_KNOWN_PROGRAM = "r0 = cos(x0); r1 = exp(x1); r0 = r0 / r1; r1 = log(x2); r0 = r0 + r1"


def measure_all(devices: Sequence[str], n_jobs: int | None, sizes: Sizes) -> Iterator[Record]:
    """Each measurement as it ends, with its `section`. The first device must be the CPU."""
    for device in devices:
        yield _start_up(device)
    evolved: dict[str, Programs] = {}
    for preset in ("thesis", "auto"):
        yield from _train(preset, devices, n_jobs, sizes, evolved)
    workloads = list(sweeps(sizes))
    for name, programs in evolved.items():
        workloads += [Workload("evolved", name, programs, n) for n in sorted(sizes.points[:2])]
    for workload in workloads:
        for device in devices:
            yield from Trial(workload, device, n_jobs).measure(sizes.seconds)


def summarise(records: Sequence[Record]) -> Record:
    """The records by section, and the size at which each GPU starts to win."""
    sections: dict[str, list[Record]] = defaultdict(list)
    for record in map(dict, records):
        sections[record.pop("section")].append(record)
    results = sections["evaluator"]
    gpus = sorted({record["device"] for record in results} - {"cpu"})
    return {
        "results": results,
        "training": sections["training"],
        "host": sections["host"],
        "compile_seconds": {r["device"]: r["compile_seconds"] for r in sections["start"]},
        "break_even_points": {gpu: break_even(results, gpu) for gpu in gpus},
    }


def break_even(records: Sequence[Record], device: str) -> int | None:
    """The fewest points from which on `device` always scored faster than the CPU."""
    sweep = [r for r in records if (r["sweep"], r["operation"]) == ("points", "scores")]
    on_cpu = {r["points"]: r["seconds"] for r in sweep if r["device"] == "cpu"}
    found = None
    for record in sorted((r for r in sweep if r["device"] == device), key=lambda r: -r["points"]):
        if record["seconds"] >= on_cpu[record["points"]]:
            break
        found = record["points"]
    return found


class Trial:
    """One workload on one device. Every timed call includes lowering."""

    def __init__(self, workload: Workload, device: str, n_jobs: int | None) -> None:
        self.workload, self.programs = workload, workload.programs
        self.X, self.labels = problem(workload.n_points, workload.n_features)
        self.evaluator, self.upload_seconds = timed(
            lambda: Evaluator(self.X, device, n_jobs, labels=self.labels)
        )
        members = np.arange(len(self.programs), dtype=np.int32)
        self.teams = Teams(members, np.bincount(members // _TEAM_SIZE).astype(np.int32))
        self.actions = members % 3

    def measure(self, budget: float) -> Iterator[Record]:
        """Verify and time fused scores, and then the bid matrix if it is not too large."""
        evaluator, programs, teams = self.evaluator, self.programs, self.teams
        backend, arguments = evaluator.backend, (programs, teams, self.actions)
        cpu = Evaluator(self.X, "cpu", labels=self.labels)
        # The CPU's own fused scores are checked against its stored choices.
        if evaluator.device == "cpu":
            first = cpu.choices(*arguments, roots=[0])
            is_right = abs(cpu.scores(*arguments, roots=[0]) - np.mean(first == self.labels)) < 1e-9
        else:
            is_right = np.array_equal(evaluator.scores(*arguments), cpu.scores(*arguments))
        _require(is_right, evaluator.device, "scores")
        jobs = Jobs.choices(programs.code, teams, self.actions, None)
        yield self._time("scores", lambda: evaluator.scores(*arguments), jobs, budget)
        if len(programs) * len(self.X) > _MAX_BIDS:
            return
        out = evaluator.bids(programs, on_device=True)
        found, download_seconds = timed(lambda: backend.fetch(out))
        expected = Evaluator(self.X[-_N_COMPARED:], "cpu", 1).bids(programs)
        _require(np.array_equal(found[:, -_N_COMPARED:], expected), evaluator.device, "bids")

        def store() -> None:
            programs.tapes.clear()
            backend.fetch(evaluator.bids(programs, out)[0, :1])  # waits for the kernel

        record = self._time("bids", store, Jobs.bids(programs.code), budget)
        yield record | {"download_seconds": download_seconds}

    def _time(
        self, operation: str, call: Callable[[], object], jobs: Jobs, budget: float
    ) -> Record:
        backend, workload = self.evaluator.backend, self.workload
        tape, seconds, n_points = backend.lower(jobs), best_seconds(call, budget), workload.n_points
        effective = int(self.programs.without_introns().lengths.sum())
        return {
            "section": "evaluator",
            "device": backend.name,
            "sweep": workload.sweep,
            "operators": workload.name,
            "operation": operation,
            "programs": len(self.programs),
            "points": n_points,
            "features": workload.n_features,
            "seconds": seconds,
            "executed_per_second": tape.n_operations * n_points / seconds,
            "nominal_per_second": effective * n_points / seconds,
            "share_of_limit": peak_of(backend).seconds(tape, n_points) / seconds,
            "lowering_seconds": best_seconds(lambda: backend.lower(jobs), 0),
            "upload_seconds": self.upload_seconds,
        }


def _require(condition: object, device: str, what: str) -> None:
    if not condition:
        raise DeviceError(f"{device} does not compute the right {what}")


def _start_up(device: str) -> Record:
    """The first call, which compiles the kernel or loads it, checked against NumPy."""
    X = problem(_N_COMPARED)[0]

    def call() -> np.ndarray:
        return Evaluator(X, device).bids(Programs.parse(_KNOWN_PROGRAM))[0]

    bids, seconds = timed(call)
    expected = np.cos(X[:, 0]) / np.exp(X[:, 1]) + np.log(abs(X[:, 2]))
    _require(np.allclose(bids, expected, 1e-4, 1e-4), device, "bids")
    return {"section": "start", "device": device, "compile_seconds": seconds - timed(call)[1]}


def _train(
    preset: str,
    devices: Sequence[str],
    n_jobs: int | None,
    sizes: Sizes,
    evolved: dict[str, Programs],
) -> Iterator[Record]:
    """Time whole fits, and add the programs that they evolved to `evolved`."""
    X, y = problem(sizes.training_rows, N_FEATURES)
    name, full, brief = ("effort", sizes.effort, 0.001)
    if preset == "thesis":
        name, full, brief = ("n_generations", sizes.generations, 1)
    expected: tuple = ()
    for device in devices:

        def fit(amount: Any, device: str = device) -> SBBClassifier:
            model = SBBClassifier(
                preset=preset, device=device, n_jobs=n_jobs, warm_start=True, random_state=0
            )
            return model.set_params(**{name: amount}).fit(X, y)

        fit(brief)  # compiles
        model, seconds = timed(lambda: fit(full))
        form = model.model_.form
        programs = form.programs
        if isinstance(form, Stack):
            programs = Programs.from_rows([*programs.code, *form.trees.programs.code])
        expected = expected or (programs, model.history_)
        _require((programs, model.history_) == expected, device, "model")
        yield {
            "section": "training",
            "device": model.device_,
            "preset": preset,
            "rows": len(X),
            "rounds": len(model.history_),
            "seconds": seconds,
            "training_accuracy": model.score(X, y),
        }
    if preset == "auto":
        measure_host(X, y, effort=brief)  # compiles
        yield {"section": "host", "rows": len(X)} | measure_host(X, y, effort=full)._asdict()
    population = model._run.population().programs if preset == "thesis" and model._run else programs
    evolved[f"{preset} preset"] = population
