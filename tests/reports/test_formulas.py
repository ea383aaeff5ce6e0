"""A simplified formula has the value of its program."""

import numpy as np
import pandas as pd
import pytest

from sbbgpu import Evaluator, Programs
from sbbgpu.backends import feature_kinds as kinds
from sbbgpu.programs.encoding import CONSTANT, FEATURE, REGISTER
from sbbgpu.programs.operators import OPERATORS
from sbbgpu.reports.formulas import Formulas
from sbbgpu.reports.latex import Latex
from sbbgpu.reports.notation import Notation
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import FEATURE as SPEC
from sbbgpu.tables.features import Features
from tests.reports.by_hand import Sheet

COLUMNS = Columns(["a", "b", "age", "pay", "city"], {4: ["Oslo", "Pisa", "Riga"]})
SPECS = [
    (0, kinds.SCALED, 0, 1, 0),
    (1, kinds.SCALED, 0, 1, 0),
    (2, kinds.SCALED, 40, 10, 0),
    (3, kinds.SQUASHED, 20, 5, 0),
    (4, kinds.IS_CATEGORY, 1, 1, 0),
    (4, kinds.IS_MISSING, 0, 1, 0),
    (4, kinds.RATED, 0, 3, 0),
]
FEATURES = Features(np.array(SPECS, SPEC), np.float32([-1.5, 0.25, 2]))
KEY = ["rate[city] = 'Oslo': -1.5, 'Pisa': 0.25, 'Riga': 2, otherwise 0"]


def write(text, notation=Notation, digits=4):
    node = Formulas(FEATURES, COLUMNS).of(Programs.parse(text).code[0])
    return notation(COLUMNS, digits).write(node)


@pytest.mark.parametrize(
    "program, formula",
    [
        ("r0 = x2; r0 = r0 + x2; r0 = r0 + 1", "0.2*age - 7"),
        ("r0 = r0 + (x2 > 0.3)", "[age > 43]"),
        ("r0 = x2; r0 = min(r0, 0.7)", "0.1*min(age, 47) - 4"),
        ("r0 = r0 + abs(x2 - -1.1)", "0.1*abs(age - 29)"),
        ("r0 = x2; r0 = r0 * r0", "0.01*(age - 40)^2"),
        ("r0 = r0 + (x3 > 0.6931472)", "[pay > 25]"),
        ("r0 = x0; r0 = r0 * (x4 < 0.5)", "a*[city != 'Pisa']"),
        ("r0 = r0 + (x6 > 0.25)", "[city == 'Riga']"),
        ("r0 = r0 + (x6 > -1)", "[city != 'Oslo']"),
        ("r0 = r0 + abs(x5 - 0.25)", "0.5*[city is missing] + 0.25"),
        ("r0 = x0; r0 = r0 * (x1 > 1); r0 = r0 * (x2 < 0); r0 = r0 * (x1 > 2)",
         "a*[b > 2 and age < 40]"),
        ("r0 = r0 + (x2 == 0.3)", "[age == 43]"),
        ("r0 = x0; r0 = r0 / x0", "[a != 0]"),
        ("r0 = x0; r0 = r0 / r1", "0"),
        ("r0 = exp(x0); r0 = log(r0)", "log(exp(a))"),
        ("r0 = x0; r0 = negif(r0, r1); r1 = cos(r1); r0 = r0 - r1", "abs(a) - 1"),
    ],
)  # fmt: skip
def test_simplifying(program, formula):
    assert write(program) == (formula, [])


def random_programs(rng, count, length):
    code = np.zeros((count, length), Programs.dtype)
    code["op"], code["dest"] = rng.choice(list(OPERATORS), code.shape), rng.random(code.shape) < 0.3
    code["mode"] = rng.choice([REGISTER, FEATURE, FEATURE, CONSTANT], code.shape)
    has_k = np.isin(code["op"], [op for op in OPERATORS if "k" in OPERATORS[op].reads])
    code["mode"][has_k & (code["mode"] == CONSTANT)] = FEATURE
    code["source"] = rng.integers(np.where(code["mode"] == FEATURE, len(SPECS), 2))
    code["constant"] = rng.normal(size=code.shape).round(1)  # often exactly a column's value
    return Programs(code)


def test_random_programs_on_zeros_gaps_and_overflow():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a": rng.choice([0, 0, 1, -1, 0.5, -3, 60, 100, -100], 100),
            "b": rng.normal(size=100),
            "age": rng.integers(25, 55, 100),
            "pay": rng.choice([20, 20, 0, 21.5, 25, 3000], 100),
            "city": rng.choice(np.array(["Oslo", "Pisa", "Riga", "Bern", None]), 100),
        }
    )
    programs = random_programs(rng, 800, 8)
    bids = Evaluator(FEATURES.compute(COLUMNS.to_numbers(frame)), "cpu").bids(programs)
    values = [Sheet(frame, KEY).value(*write(text, digits=9)) for text in programs.to_text()]
    agreement = np.isclose(values, bids, 1e-3, 1e-3).mean(axis=1)
    # The rest are exact ties between computed values, which float32 and float64 break differently.
    assert np.mean(agreement == 1) > 0.99 and agreement.min() > 0.8


@pytest.mark.parametrize("digits", [2, 4, 9])
def test_a_threshold_on_a_value_keeps_that_value_on_its_side(digits):
    frame = pd.DataFrame({"a": 0, "b": 0, "age": range(100), "pay": range(100), "city": "Oslo"})
    table = FEATURES.compute(COLUMNS.to_numbers(frame))
    for feature in (2, 3):
        exact = table[::7, feature]
        beside = [np.nextafter(exact, 9), np.nextafter(exact, -9), exact - np.float32(1e-4)]
        for k in np.concatenate([exact, *beside]):
            for sign, expected in ((">", table[:, feature] > k), ("<", table[:, feature] < k)):
                formula = write(f"r0 = 1; r0 = r0 * (x{feature} {sign} {k!s})", digits=digits)
                np.testing.assert_array_equal(Sheet(frame).value(*formula), expected)


@pytest.mark.parametrize("step", ["r1 = cos(r0); r0 = r0 + r1", "r1 = cos(r0); r0 = max(r0, r1)"])
def test_reused_registers_do_not_blow_up(step):
    frame = pd.DataFrame({"a": np.linspace(-1, 2, 9)})
    text = "r0 = x0" + f"; {step}" * 600
    formula, parts = write(text)
    assert len(formula) + sum(len(part) for _, part in parts) < 4 * len(text)
    expected = Evaluator(frame, "cpu").bids(Programs.parse(text))[0]
    np.testing.assert_allclose(Sheet(frame).value(formula, parts), expected, atol=1e-3)


def test_latex():
    text = "r0 = x2; r0 = r0 / x0; r0 = r0 * 1e-6; r0 = r0 * (x4 < 0.5)"
    assert write(text, Latex)[0] == (
        r"1 \times 10^{-7} \cdot \frac{\text{age} - 40}{\text{a}}"
        r" \cdot \left[\text{city} \ne \text{`Pisa'}\right]"
    )
