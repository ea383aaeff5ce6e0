"""The throughput benchmark behind `sbbgpu bench`."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from sbbgpu.programs.encoding import FEATURE, REGISTER
from sbbgpu.programs.operators import OPCODES, OPERATORS
from sbbgpu.programs.programs import Programs

ARITHMETIC = ("add", "sub", "mul", "div")
MIXED = (*ARITHMETIC, "cos", "log", "exp", "negif")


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
            register = (dest + 1 + rng.integers(3)) % 4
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
