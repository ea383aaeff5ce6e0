"""Trees give the values that their own libraries compute."""

import functools
import math
import operator
import pickle
import random

import numpy as np
import pytest
from deap import gp
from gplearn.functions import _function_map, make_function
from gplearn.genetic import SymbolicRegressor

from sbbgpu import Evaluator, compile_trees
from tests.backends import samples

X = samples.points(60)[:, :2].astype(float)
X[:6] = [[0, 0], [1, 0], [0, -1], [2, 0.001], [-1, -0.0009], [3, 0.0011]]


def protected_div(left, right):
    try:
        return left / right
    except ZeroDivisionError:
        return 1


def array_div(left, right):
    with np.errstate(divide="ignore", invalid="ignore"):
        x = np.divide(left, right)
        if isinstance(x, np.ndarray):
            x[~np.isfinite(x)] = 1
        elif np.isinf(x) or np.isnan(x):
            x = 1
    return x


def if_then_else(condition, a, b):
    return a if condition else b


def primitive_set():
    pset = gp.PrimitiveSet("main", 2)
    binary = [operator.add, operator.sub, np.multiply, protected_div, array_div, max, operator.lt]
    for arity, functions in enumerate(
        [[operator.neg, math.cos, np.sin], binary, [if_then_else]], 1
    ):
        for function in functions:
            pset.addPrimitive(function, arity)
    pset.addEphemeralConstant("small", _SMALL)
    pset.addTerminal(0.5)
    pset.addTerminal(math.e, "e")
    pset.renameArguments(ARG0="ARG2", ARG1="x")
    return pset


_SMALL = functools.partial(random.randint, -1, 1)


def assert_near(programs, expected, device="cpu"):
    near = np.isclose(Evaluator(X, device).bids(programs), expected, 1e-3, 1e-5)
    assert near.mean() > 0.99  # a few points are ill-conditioned in float32
    assert near.mean(axis=1).min() > 0.5


def test_deap(device):
    random.seed(0)
    pset = primitive_set()
    trees = [gp.PrimitiveTree(gp.genHalfAndHalf(pset, 0, 4)) for _ in range(200)]
    trees.append(gp.PrimitiveTree.from_string("add(x, sub(2.5, ARG2))", pset))
    plain = primitive_set()  # NumPy's scalars would not raise ZeroDivisionError
    for name in ("multiply", "sin", "array_div"):
        plain.context[name] = lambda *x, name=name: float(pset.context[name](*x))
    functions = [gp.compile(tree, plain) for tree in trees]
    expected = [[function(*row) for row in X.tolist()] for function in functions]
    assert_near(compile_trees(pickle.loads(pickle.dumps(trees)), pset), expected, device)


@pytest.mark.parametrize("name", ["protected_div", "array_div"])
def test_protected_division_is_exact_and_short(name):
    pset = primitive_set()
    programs = compile_trees([gp.PrimitiveTree.from_string(f"{name}(ARG2, x)", pset)], pset)
    assert Evaluator([[0, 0], [5, 0], [0, 5], [1, 4]]).bids(programs).tolist() == [[1, 1, 0, 0.25]]
    assert programs.tapes["cpu"].n_operations == 2


@pytest.mark.parametrize("name", _function_map)
def test_each_function_of_gplearn(name):
    function = _function_map[name]
    programs = compile_trees([[function, *[0, 1][-function.arity :]]])
    expected = function(*X.T[-function.arity :])
    np.testing.assert_allclose(Evaluator(X).bids(programs)[0], expected, 1e-5, 1e-7)


def test_a_population_of_gplearn():
    own = make_function(function=lambda a, b, c: np.where(a > b, c, b), name="own", arity=3)
    search = SymbolicRegressor(
        population_size=200, generations=1, function_set=[*_function_map, own], random_state=0
    )
    trees = search.fit(X, X[:, 0])._programs[-1]
    assert_near(compile_trees(trees), [tree.execute(X) for tree in trees])


@pytest.mark.parametrize("side", ["left", "right"])
def test_deep_trees(side):
    sub, neg, depth = _function_map["sub"], _function_map["neg"], 3000
    if side == "left":
        tree, expected = [sub] * depth + [0] + [neg, 1] * depth, 2 + depth
    else:
        tree, expected = [sub, neg, 1] * depth + [0], 2
    assert Evaluator([[2.0, 1.0]]).bids(compile_trees([tree])).item() == expected


def test_no_trees():
    assert len(compile_trees([])) == len(compile_trees([], primitive_set())) == 0


ADD = _function_map["add"]


@pytest.mark.parametrize(
    ("trees", "message"),
    [
        ([[0], [ADD, 0]], "tree 1 is malformed"),
        ([[0, 1]], "tree 0 is malformed"),
        ([[]], "tree 0 is malformed"),
        ([None], "must be from DEAP or gplearn"),
        ([[ADD, 0, 1e39]], "finite"),
        ([[ADD] * 70_000 + [0] * 70_001], "the limit is 65,536"),
        ([gp.PrimitiveTree.from_string("neg(x)", primitive_set())], "pass pset"),
    ],
)
def test_faulty_trees_are_refused(trees, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compile_trees(trees)


def test_a_primitive_that_cannot_be_translated_is_named():
    pset = primitive_set()
    pset.addPrimitive(math.gamma, 1)
    with pytest.raises(TypeError, match="cannot translate gamma"):
        compile_trees([], pset)
