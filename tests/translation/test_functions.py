"""Users' own operators: what they compute, what is refused, and where they travel."""

import functools
import json
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

from sbbgpu import Evaluator, Programs, define_operator
from sbbgpu.backends.cpu import Cpu, zero_table
from sbbgpu.backends.cpu_direct import REGISTER_ROWS, run_program
from sbbgpu.jit import jit
from sbbgpu.programs.operators import OPERATORS, opcodes_of
from sbbgpu.programs.own import pack_code, register, unpack_code
from sbbgpu.programs.tracing import render
from tests import reference
from tests.backends import samples
from tests.backends.samples import assert_same_bits


@define_operator
def blend(r, y, k):
    return np.where(r > y, k * r - y, np.abs(y) + 0.25)


@define_operator
def excess(y, k):
    return max(y - k, 0)


@define_operator
def cube(y):
    return y**3


@define_operator
def ratio(r, y):
    try:
        return r / y
    except ZeroDivisionError:
        return 1


OWN = tuple(opcodes_of([blend, "excess", "cube", ratio]).tolist())
PROGRAMS = samples.programs(150, opcodes=(1, 2, 3, 9, *OWN))


def branches(r, y):
    if r < 0 and y != 0:
        return -1 if abs(y) >= 1 else r
    try:
        return math.log(y) + math.sqrt(r)
    except ValueError:
        return 7.0


def masks(r, y):
    quotient = np.divide(r, y)
    return 2 if np.isinf(quotient) else 3 if np.isnan(quotient) else quotient


def wave(y, turns):
    return math.cos(y) if turns == 0 else wave(math.sin(y), turns - 1)


def closing_over(function):
    return lambda r, y: function(y)


class Waves:
    def second(self, r, y):
        return math.sin(y)


FUNCTIONS = [
    branches,
    lambda r, y: wave(y, 2),
    functools.partial(lambda r, y, turns: wave(y, turns), turns=1),
    closing_over(math.cos),
    Waves().second,
    lambda r, y: math.log(2 + abs(y), 3) + sum(range(math.floor(3.5))),
    masks,
    lambda r, y: np.sqrt(r * r + y * y),
    lambda r, y: 1 / (1 + np.exp(-100 * y)),
    lambda r, y: np.tanh(y * 1e-3) + 0 * r,
    lambda r, y: math.tanh(y) + math.pi,
    lambda r, y: np.sign(y) * np.log1p(abs(y) * 1e-6),
    lambda r, y: np.tan(y / 4) * np.log10(1 + abs(r)),
    lambda r, y: abs(r) ** abs(y),
    lambda r, y: (1 + y * y) ** -2 + 2**r,
    lambda r, y: (r == y) + 2 * (r <= y) + 4 * ((r > 0) ^ (y > 0)) + 8 * ((r >= 1) | (y < -1)),
    lambda r, y: np.clip(r, -0.5, abs(y)),
    lambda r, y: excess(cube(y), r),
    lambda r, y: np.where(y, r, y - 1),
    lambda r, y: np.divide(r, y, out=np.ones_like(r), where=y != 0),
    lambda r, y: np.hypot(r * 1e30, y * 1e30),
    lambda r, y: np.floor(3 * r) + 100 * math.ceil(y) + float(r > y) + 2 * int(y > 0),
    lambda r, y: r,
    lambda r, y: 2.5,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_an_operator_computes_what_its_function_does(function):
    X = samples.points(400)
    operator = define_operator(function, name="tried")
    actual = Evaluator(X, "cpu").bids(samples.one_instruction(operator.opcode))[0]
    with np.errstate(all="ignore"):
        expected = [float(function(r, y)) for r, y in X[:, :2].tolist()]
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-30)


@pytest.mark.parametrize(
    "risky",
    [
        lambda r, y: math.exp(r),
        lambda r, y: math.log2(r) + math.log10(y),
        lambda r, y: math.log1p(r),
        lambda r, y: math.pow(r, y),
        lambda r, y: math.pow(-2, y) + math.pow(r, -1.5),
        lambda r, y: abs(r) ** y,
        lambda r, y: 3**r + y**-2,
    ],
)
def test_protection_by_catching_is_kept(risky):
    def protected(r, y):
        try:
            return risky(r, y)
        except (ValueError, ArithmeticError):
            return 7

    pairs = [(r, y) for r in (0, -1, -3, 0.25, 5) for y in (0, 1, -2, 3, -3, 0.5, -1.5)]
    X = np.array([*pairs, (1000, 1000), (-1000, 1001), (-1000, -1000)], float)
    programs = samples.one_instruction(define_operator(protected).opcode)
    expected = [protected(r, y) for r, y in X.tolist()]
    is_finite = np.abs(expected) < 1e38
    actual = Evaluator(X, "cpu").bids(programs)[0]
    np.testing.assert_allclose(actual[is_finite], np.compress(is_finite, expected), rtol=1e-5)


def test_a_returned_nan_is_zero():
    operator = define_operator(lambda y: math.nan if y < 0 else y, name="tried")
    bids = Evaluator([[0, -2], [0, 2]]).bids(samples.one_instruction(operator.opcode))
    assert bids.tolist() == [[0, 2]]


def test_programs_equal_the_reference(device):
    X = samples.points(150)
    assert_same_bits(Evaluator(X, device).bids(PROGRAMS), reference.bids(PROGRAMS, X))


def test_compiled_callers_give_the_same_bids():
    X = samples.points(70)
    run = jit(lambda program, table, registers: run_program(program, table, registers))
    table, registers = Cpu().place(X), zero_table(REGISTER_ROWS, len(X))
    for program, expected in zip(PROGRAMS.code, reference.bids(PROGRAMS, X), strict=True):
        run(program[program["op"] != 0], table, registers)
        assert_same_bits(registers[0, :70], expected)


def test_a_long_body_fits_the_lowering_and_has_a_graph():
    def long(y):
        for i in range(120):
            y = np.cos(y) + i / 64
        return y

    operator, X = define_operator(long), samples.points(9)
    programs = Programs.parse([f"r0 = long(x{i}); r0 = long(r0)" for i in range(5)])
    assert_same_bits(
        Evaluator(X, "cpu").bids(programs)[:1],
        Evaluator(X, "cpu").bids(
            Programs.parse("r1 = x0; {0}; r1 = r0; {0}".format(operator.definition[2]))
        ),
    )
    assert render([operator.graph], {"y": 1}, lambda node, depths: 1 + max(depths, default=0)) > [
        999
    ]


def test_text_and_introns():
    text = "r0 = x1; r0 = blend(r0, x0, -2.0); r1 = excess(r0, 0.5); r0 = cube(r1)"
    text += "; r0 = ratio(r0, 3.0)"
    assert Programs.parse(text).without_introns().to_text() == [text]
    assert Programs.parse("r0 = x1; r0 = cube(x0)").without_introns().to_text() == ["r0 = cube(x0)"]
    assert Programs.parse(PROGRAMS.to_text()) == PROGRAMS
    assert not set(OWN) & set(OPERATORS)  # kernels are compiled from this list


def test_a_new_definition_leaves_old_programs_alone():
    define_operator(lambda y: y + 1, name="shift")
    old = Programs.parse("r0 = shift(x0)")
    define_operator(lambda y: y + 2, name="shift")
    old, new = pickle.loads(pickle.dumps(old)), Programs.parse("r0 = shift(x0)")
    assert [Evaluator([[0.0]]).bids(each).item() for each in (old, new)] == [1, 2]
    assert old != new


def test_colliding_opcodes_are_told_apart():
    operators = [register("many", "y", f"r0 = r1; r0 = r0 + {i}") for i in range(120)]
    programs = Programs.from_rows([samples.one_instruction(x.opcode).code[0] for x in operators])
    assert Evaluator([[0.0, 0.0]]).bids(programs).ravel().tolist() == list(range(120))
    arrays = pack_code(programs.code[:1].copy())
    [entry] = json.loads(arrays["operators"].tobytes())
    arrays["code"]["op"][0, 1] = entry["opcode"] = operators[7].opcode  # as another process had it
    arrays["operators"] = np.frombuffer(json.dumps([entry]).encode(), np.uint8)
    assert Programs(unpack_code(arrays)) == programs[0]


def test_a_new_process_unpickles_and_compiles_nothing():
    X = samples.points(20)
    expected = Evaluator(X, "cpu").bids(PROGRAMS)
    script = """
import pickle, sys
from sbbgpu import Evaluator
from sbbgpu.jit import on_first_compilation
with on_first_compilation(lambda: sys.exit("compiling")):
    X, programs = pickle.load(sys.stdin.buffer)
    sys.stdout.buffer.write(Evaluator(X, "cpu").bids(programs).tobytes())
"""
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, input=pickle.dumps((X, PROGRAMS))) == expected.tobytes()


def swallows(y):
    try:
        return np.arctan(y)
    except Exception:
        return 1.0


@pytest.mark.parametrize(
    ("function", "name", "message"),
    [
        (lambda r, y: 1 + r / y, "f", r"f\(0.0, 0.0\) is undefined"),
        (lambda y: np.log(y + 1) - 1, "f", r"f\(-1.0\) is undefined"),
        (swallows, "f", "but its translation gives 1"),
        (lambda y: np.arctan(y), "f", "numpy.arctan is not among"),
        (lambda y: math.erf(y), "f", "use NumPy's functions"),
        (lambda y: None, "f", "returns NoneType"),
        (lambda y: sum(np.cos(y + i) for i in range(200)), "f", "the limit is 256"),
        (lambda y: sum(1 if y > i else 0 for i in range(20)), "f", "branches more than"),
        (lambda a, b, c, d: a, "f", "must take"),
        (lambda y: y, "Cos", "built-in"),
        (lambda y: y, None, "identifier"),
    ],
)
def test_faulty_functions_are_refused(function, name, message):
    with pytest.raises((TypeError, ValueError), match=message):
        define_operator(function, name=name)


@pytest.mark.parametrize(
    "change",
    [
        {"name": "f(); */"},
        {"name": 3},
        {"arguments": "kr"},
        {"body": "r0 = x0"},
        {"body": "r0 = cube(r1)"},
        {"body": "r1 = r1"},
        {"body": "r0 = r0 + 2 * 3"},
        {"body": "import os"},
        {"body": None},
        {"opcode": 1},
    ],
    ids=str,
)
def test_faulty_stored_definitions_are_refused(change):
    arrays = pack_code(Programs.parse("r0 = cube(x0)").code)
    [entry] = json.loads(arrays["operators"].tobytes())
    arrays["operators"] = np.frombuffer(json.dumps([entry | change]).encode(), np.uint8)
    with pytest.raises(ValueError):
        unpack_code(arrays)


def test_too_many_stored_definitions_are_refused():
    arrays = pack_code(Programs.parse("r0 = cube(x0)").code)
    listing = json.dumps(json.loads(arrays["operators"].tobytes()) * 257)
    with pytest.raises(ValueError, match="at most 256"):
        unpack_code(arrays | {"operators": np.frombuffer(listing.encode(), np.uint8)})


def test_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match=r"no operator 'cubed'.*cube"):
        opcodes_of(["add", "cubed"])


def test_an_argument_passes_for_a_float():
    @define_operator
    def capped_if_scalar(y):
        return 0.0 if isinstance(y, float) and 70 < y < 80 else y

    bids = Evaluator([[75.0], [3.0]]).bids(Programs.parse("r0 = capped_if_scalar(x0)"))
    assert bids.tolist() == [[0, 3]]
