"""What the benchmark runs: programs, random or really evolved, and their data."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sbbgpu.programs.encoding import FEATURE, REGISTER
from sbbgpu.programs.operators import OPCODES, OPERATORS
from sbbgpu.programs.programs import Programs

ARITHMETIC = ("add", "sub", "mul", "div")
MIXED = (*ARITHMETIC, "cos", "log", "exp", "negif")
N_FEATURES = 16


class Workload(NamedTuple):
    sweep: str  # what varies between the workloads of this name
    name: str
    programs: Programs
    n_points: int
    n_features: int = N_FEATURES


class Sizes(NamedTuple):
    """Each sweep changes one thing in a workload of the first size listed."""

    programs: Sequence[int] = (1000, 10, 100, 10_000)
    points: Sequence[int] = (65_536, 128, 1024, 8192, 1 << 20)
    features: Sequence[int] = (N_FEATURES, 256, 2048)
    training_rows: int = 100_000
    generations: int = 1000
    effort: float = 0.25
    seconds: float = 0.3  # spent on repeating each measurement


def sweeps(sizes: Sizes) -> Iterator[Workload]:
    """Random programs of 20 effective instructions."""

    def draw(
        count: int = sizes.programs[0], width: int = N_FEATURES, operators: Sequence[str] = MIXED
    ) -> Programs:
        return random_programs(count, 20, width, operators, seed=0)

    usual, n_points = draw(), sizes.points[0]
    for count in sorted(sizes.points):
        yield Workload("points", "mixed", usual, count)
    for count in sizes.programs[1:]:
        yield Workload("programs", "mixed", draw(count), n_points)
    for width in sizes.features[1:]:
        yield Workload("features", "mixed", draw(width=width), n_points, width)
    yield Workload("operators", "arithmetic", draw(operators=ARITHMETIC), n_points)
    yield Workload("operators", "cos log exp", draw(operators=MIXED[4:7]), n_points)


def problem(n_points: int, n_features: int = N_FEATURES) -> tuple[np.ndarray, np.ndarray]:
    """Normal features, and three noisy classes with curved borders."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_points, n_features), np.float32)
    signal = X[:, 0] * X[:, 1] + abs(X[:, 2]) - X[:, 3] + rng.standard_normal(n_points) / 4
    return X, np.digitize(signal, [0.1, 1.4])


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
