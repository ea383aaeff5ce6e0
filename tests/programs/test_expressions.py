"""Compiled formulas against the same formulas in NumPy."""

import numpy as np

from sbbgpu import Evaluator, Programs
from sbbgpu.programs.expressions import apply, compile_expressions, feature

X = np.random.default_rng(0).uniform(0.5, 2, (50, 3)).astype(np.float32)


def evaluate(*expressions):
    return Evaluator(X, "cpu").bids(Programs(compile_expressions(expressions)))


def test_arithmetic():
    def formulas(a, b, c):
        return [a, (a - b) * (c + 2.0) / (a * (b + c * (a + 1.0))), abs(a - b).clip(0.25, 0.5)]

    np.testing.assert_array_equal(evaluate(*formulas(*map(feature, range(3)))), formulas(*X.T))


def test_constants_and_operators_by_name():
    (a, b, c), (x, y, z) = map(feature, range(3)), X.T
    actual = evaluate(2.5, apply("exp", a - b), a.then("addmul", b * c, 3), apply("step", c, 1))
    np.testing.assert_allclose(actual, [x * 0 + 2.5, np.exp(x - y), x + 3 * y * z, z > 1], 1e-6)


def test_a_long_sum_needs_no_recursion():
    total = sum((feature(0) * 2.0 for _ in range(3000)), feature(1))
    np.testing.assert_allclose(evaluate(total)[0], 6000 * X[:, 0] + X[:, 1], 1e-3)
