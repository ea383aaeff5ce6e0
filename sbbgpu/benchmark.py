"""The throughput benchmark behind `sbbgpu bench`."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from sbbgpu.backends.cuda_setup import DeviceError
from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.programs.encoding import FEATURE, REGISTER
from sbbgpu.programs.operators import OPCODES, OPERATORS
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.teams import Teams

ARITHMETIC = ("add", "sub", "mul", "div")
MIXED = (*ARITHMETIC, "cos", "log", "exp", "negif")

_MIXES = {"mixed": MIXED, "arithmetic": ARITHMETIC}
_POINTS = (128, 4096, 100_000)
_N_PROGRAMS, _LENGTH, _N_FEATURES, _TEAM_SIZE = 1000, 20, 10, 10
_CHECKED = 1000  # points


def random_programs(
    n_programs: int, length: int, n_features: int, operators: Sequence[str], seed: int
) -> Programs:
    """Random programs without introns, built from the last instruction back.

    Each register starts by loading a feature, so that no work folds away into constants.
    """
    rng = np.random.default_rng(seed)
    opcodes = [OPCODES[name] for name in operators]
    code = np.zeros((n_programs, length), Programs.dtype)
    for program in code:
        needed = {0}
        for position in range(length - 1, -1, -1):
            dest = sorted(needed)[rng.integers(len(needed))]
            op, feature = opcodes[rng.integers(len(opcodes))], rng.integers(n_features)
            register = (dest + 1 + int(rng.integers(3))) % 4
            if position < len(needed):
                program[position] = (OPCODES["add"], dest, FEATURE, feature, 0)
                needed.remove(dest)
            elif "r" not in OPERATORS[op].reads:
                program[position] = (op, dest, REGISTER, dest, 0)
            elif position > len(needed) and rng.random() < 0.3:
                program[position] = (op, dest, REGISTER, register, 0)
                needed.add(register)
            else:
                program[position] = (op, dest, FEATURE, feature, 0)
    return Programs(code)


def best_seconds(call: Callable[[], object], budget: float = 0.5) -> float:
    """The shortest of at least three timed calls, after one to warm up."""
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def throughput(devices: Sequence[str], n_jobs: int | None) -> Iterator[dict[str, Any]]:
    """Time the bid matrix and fused scores, after checking that all devices give the same bits.

    Nominal rates count the programs' effective instructions, and executed rates the steps left
    after folding and sharing. Every timed call includes lowering.
    """
    rng = np.random.default_rng(0)
    teams = Teams(np.arange(_N_PROGRAMS), np.full(_N_PROGRAMS // _TEAM_SIZE, _TEAM_SIZE))
    actions = np.arange(_N_PROGRAMS) % 2
    for mix, n_points in itertools.product(_MIXES, _POINTS):
        programs = random_programs(_N_PROGRAMS, _LENGTH, _N_FEATURES, _MIXES[mix], seed=0)
        X, labels = rng.normal(size=(n_points, _N_FEATURES)), rng.integers(2, size=n_points)
        expected = Evaluator(X[:_CHECKED], "cpu").bids(programs)
        for device in devices:
            evaluator = Evaluator(X, device, n_jobs, labels=labels)
            if not np.array_equal(Evaluator(X[:_CHECKED], device).bids(programs), expected):
                raise DeviceError(f"{device} does not compute the same bids as the CPU")
            executed = programs.tapes[evaluator.device].n_operations
            out = np.empty((_N_PROGRAMS, n_points), np.float32)
            calls: dict[str, Callable[[], object]] = {
                "bids": partial(_fresh_bids, evaluator, programs, out),
                "scores": partial(evaluator.scores, programs, teams, actions),
            }
            for operation, call in calls.items():
                rate = n_points / best_seconds(call, 0.2)
                yield {
                    "device": evaluator.device,
                    "operation": operation,
                    "operators": mix,
                    "points": n_points,
                    "executed_per_second": executed * rate,
                    "nominal_per_second": int(programs.lengths.sum()) * rate,
                }


def _fresh_bids(evaluator: Evaluator, programs: Programs, out: np.ndarray) -> None:
    programs.tapes.clear()
    evaluator.bids(programs, out)
