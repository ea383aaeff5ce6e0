"""The text form, both ways."""

import numpy as np
import pytest

from sbbgpu import Evaluator, Programs
from sbbgpu.programs.encoding import CONSTANT, FEATURE, MAX_FEATURES, MAX_LENGTH, REGISTER
from tests.backends import samples
from tests.backends.samples import assert_same_bits


@pytest.mark.parametrize("seed", range(5))
def test_random_programs_survive_a_round_trip(seed):
    programs, X = samples.programs(100, seed), samples.points(50, seed)
    parsed = Programs.parse(programs.to_text())
    assert parsed.to_text() == programs.to_text()
    for field in ("op", "dest", "mode"):
        before, after = (p.code[field][p.code["op"] != 0] for p in (programs, parsed))
        np.testing.assert_array_equal(after, before)
    evaluator = Evaluator(X, "cpu")
    assert_same_bits(evaluator.bids(parsed), evaluator.bids(programs))


@pytest.mark.parametrize(("name", "mode"), [("sub", CONSTANT), ("distance", FEATURE)])
def test_constants_keep_their_bits(name, mode):
    patterns = np.random.default_rng(0).integers(2**32, size=2000, dtype=np.uint32).view("f4")
    values = np.r_[patterns[np.isfinite(patterns)], samples.awkward_values(), np.float32([0, -0.0])]
    code = np.zeros((1, len(values)), Programs.dtype)
    code["op"], code["mode"], code["constant"] = Programs.opcodes[name], mode, values
    assert_same_bits(Programs.parse(Programs(code).to_text()).code["constant"][0].copy(), values)


def test_the_fields_of_an_instruction():
    text = f"r63 = r63 + x{MAX_FEATURES - 1}; r1 = cos(r63); r0 = r0 * -2.5; r0 = r0 + .5 * x7"
    assert Programs.parse(text).code.tolist() == [
        [
            (1, 63, FEATURE, MAX_FEATURES - 1, 0.0),
            (5, 1, REGISTER, 63, 0.0),
            (3, 0, CONSTANT, 0, -2.5),
            (12, 0, FEATURE, 7, 0.5),
        ]
    ]


@pytest.mark.parametrize(
    "text",
    [
        "r0=r0+x3;r1=cos(x0)",
        "r0 = r0 + x3\r\n\r\n\tr1 = cos( x0 ) ;\n",
        "R0 = R0 + X3; r1 = COS(x0)",
    ],
)
def test_spacing_and_case_are_free(text):
    assert Programs.parse(text).to_text() == ["r0 = r0 + x3; r1 = cos(x0)"]


def test_features_can_be_named():
    assert Programs.parse("r0 = negif(r0, x1)").to_text(["a", "age"]) == ["r0 = negif(r0, age)"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("r0 = r1 + x0", "expected 'rD = '"),
        ("r0 = sec(x0)", r"expected .* cos\(y\)"),
        ("x0 = r0", "expected"),
        ("r0 = nan", "expected"),
        ("r0 = x-1", "expected"),
        ("r64 = x0", "registers are r0 to r63"),
        ("r0 = r300", "registers are r0 to r63"),
        ("r0 = x4294967296", "features are x0 to"),
        ("r0 = 1e39", "too large for float32"),
        ("r0 = r0 + 1e999 * x0", "too large for float32"),
        ("r0 = r0 + 2 * 3", "needs a register or a feature"),
        ("r0 = x" + "1" * 5000, "at most 200 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_instruction_is_located(text, message):
    with pytest.raises(ValueError, match=f"program 1, instruction 2 .*{message}"):
        Programs.parse(["r0 = x0", f"r1 = x0; r2 = x0; {text}"])


def test_an_overlong_program_is_refused():
    with pytest.raises(ValueError, match="at most 65,536 instructions"):
        Programs.parse("r0 = x0;" * (MAX_LENGTH + 1))


def test_only_strings_are_parsed():
    with pytest.raises(TypeError, match="program 1 must be a string"):
        Programs.parse(["r0 = x0", 3])
