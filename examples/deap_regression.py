"""Symbolic regression with DEAP. Only the evaluation is ours: see `evaluate`."""

import functools
import math
import operator
import random

import numpy as np
from deap import algorithms, base, creator, gp, tools

from sbbgpu import Evaluator, compile_trees


def protected_div(left: float, right: float) -> float:
    try:
        return left / right
    except ZeroDivisionError:
        return 1


pset = gp.PrimitiveSet("main", 2)
pset.renameArguments(ARG0="u", ARG1="v")
for function in (operator.add, operator.sub, operator.mul, protected_div):
    pset.addPrimitive(function, 2)
for function in (operator.neg, math.cos, math.sin):
    pset.addPrimitive(function, 1)
pset.addEphemeralConstant("small", functools.partial(random.randint, -1, 1))

X = np.random.default_rng(0).uniform(-2, 2, (10_000, 2))
evaluator = Evaluator(X, targets=X[:, 0] ** 2 + X[:, 0] * np.sin(X[:, 1]))


def evaluate(trees: list) -> list[tuple[float]]:
    """The mean squared error of every tree, in one call."""
    return [(error,) for error in evaluator.squared_errors(compile_trees(trees, pset))]


creator.create("Error", base.Fitness, weights=(-1.0,))
creator.create("Tree", gp.PrimitiveTree, fitness=creator.Error)
limit = gp.staticLimit(operator.attrgetter("height"), 10)
toolbox = base.Toolbox()
toolbox.register("evaluate", evaluate)
toolbox.register("map", operator.call)  # hands `evaluate` all the trees at once
toolbox.register("select", tools.selTournament, tournsize=3)
toolbox.register("mate", limit(gp.cxOnePoint))
subtree = functools.partial(gp.genFull, min_=0, max_=2)
toolbox.register("mutate", limit(gp.mutUniform), expr=subtree, pset=pset)

random.seed(0)
population = [creator.Tree(gp.genHalfAndHalf(pset, 1, 3)) for _ in range(500)]
best = tools.HallOfFame(1)
algorithms.eaSimple(population, toolbox, 0.5, 0.2, 20, halloffame=best, verbose=False)
print(best[0])
print(f"mean squared error {best[0].fitness.values[0]:.4f}")
