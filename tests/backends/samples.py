"""Seeded inputs for the back ends' tests, and small helpers."""

import numpy as np

from sbbgpu import Programs
from sbbgpu.programs.encoding import CONSTANT, FEATURE, REGISTER
from sbbgpu.programs.operators import OPERATORS

N_FEATURES = 5
N_ACTIONS = 4
ULP_BUDGETS = {"cos": 2.5, "log": 4.0, "exp": 2.5, "sin": 2.5, "sqrt": 0.501}  # others: 0.5
EXACT_OPCODES = tuple(op for op, operator in OPERATORS.items() if operator.name not in ULP_BUDGETS)


def points(n_points, seed=0):
    """Normal values, with enough zeros and repeats to cause ties."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_points, N_FEATURES)).astype(np.float32)
    return np.where(rng.random(X.shape) < 0.2, np.rint(X), X)


def awkward_values():
    """Both signs of the values where an operator changes its behaviour, and their neighbours."""
    edges = [1e-45, 2.0**-126, 2.0**-125, 2.0**-124, 2.0**-62, 1e-20, 0.5, 0.5**0.5, 1, np.pi / 2]
    edges += [2, np.pi, 85.950256, 88.72284, 2.0**20, 2.0**24, 2.0**64, 2.0**126, 3.4028233e38]
    bits = np.array(edges, np.float32).view(np.int32)[:, None] + np.int32([-1, 0, 1])
    values = bits.ravel().view(np.float32)
    return np.concatenate([values, -values])


def programs(n_programs, seed=0, opcodes=tuple(OPERATORS), width=20):
    """Programs with every mode, introns, padding, and work that they have in common."""
    rng = np.random.default_rng(seed)
    shape = (n_programs, width)
    code = np.zeros(shape, Programs.dtype)
    code["op"] = rng.choice([0, *opcodes], shape)
    code["dest"] = rng.choice([0, 0, 1, 2, 63], shape)
    reads_k = np.isin(code["op"], [op for op in opcodes if "k" in OPERATORS[op].reads])
    modes = rng.choice([REGISTER, FEATURE, CONSTANT], shape, p=[0.35, 0.55, 0.1])
    code["mode"] = np.where(reads_k & (modes == CONSTANT), FEATURE, modes)
    registers = rng.choice([0, 1, 2, 63], shape)
    code["source"] = np.where(modes == REGISTER, registers, rng.integers(N_FEATURES, size=shape))
    code["constant"] = np.round(rng.normal(size=shape), 1)
    code[1::3, : width - 4] = code[0, : width - 4]
    return Programs(code)


def teams(n_teams, n_programs, seed=0):
    """Overlapping teams, and an action per program. Some defer to earlier teams."""
    rng = np.random.default_rng(seed)
    members = [rng.choice(n_programs, rng.integers(1, 8)).tolist() for _ in range(n_teams)]
    actions = rng.integers(N_ACTIONS, size=n_programs)
    for program in range(0, n_programs, 2):
        first = next((t for t, team in enumerate(members) if program in team), 0)
        if first:
            actions[program] = ~rng.integers(first)
    return members, actions


def one_instruction(opcode, k=0.75):
    """The program that applies an operator to r = x0 and y = x1."""
    code = [(Programs.opcodes["add"], 0, FEATURE, 0, 0), (opcode, 0, FEATURE, 1, k)]
    return Programs(np.array([code], Programs.dtype))


def deferring_to(n_teams):
    """Programs, teams and actions, where the last team needs `n_teams` choices at once."""
    texts = [
        f"r0 = r0 + x{i % N_FEATURES}; r0 = r0 * {i + 1}; r0 = cos(r0)" for i in range(n_teams)
    ]
    members = [[i, (i + 1) % n_teams] for i in range(n_teams)]
    members.append(list(range(n_teams, 2 * n_teams)))
    return Programs.parse(texts * 2), members, [*range(n_teams), *~np.arange(n_teams)]


def to_host(array):
    return array if isinstance(array, np.ndarray) else array.get()


def to_device(backend, array):
    return array.copy() if backend.name == "cpu" else backend.cupy.asarray(array)


def assert_same_bits(actual, expected):
    actual = to_host(actual)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.view(np.int32), expected.view(np.int32), strict=True)


class Foreign:
    """Another library's device array: all it offers is a shape and DLPack."""

    def __init__(self, array):
        self.shape = array.shape
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
