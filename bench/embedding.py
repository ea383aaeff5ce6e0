"""What embedding the evaluator costs and gains, on one core: `python -m bench.embedding`.

A generation is DEAP's own selection and variation of 1,000 trees, and then the mean squared error
of every one on 100,000 rows. Both sides get the same trees, and ours includes their conversion.
"""

import functools
import operator
import random
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from deap import algorithms, base, creator, gp, tools

from sbbgpu import Evaluator, Programs, compile_trees

N_TREES, N_ROWS, N_FEATURES, N_GENERATIONS = 1000, 100_000, 5, 20
TIMED = (1, 10, 20)  # generations


def protected_div(left: Any, right: Any) -> Any:
    quotient = np.divide(left, right)
    return np.where(np.isfinite(quotient), quotient, 1)


ARITHMETIC = {np.add: 2, np.subtract: 2, np.multiply: 2, protected_div: 2, np.negative: 1}
PRIMITIVES = {"mixed": ARITHMETIC | {np.cos: 1, np.sin: 1}, "arithmetic": ARITHMETIC}
_CONSTANT = functools.partial(random.uniform, -1, 1)


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return call(*arguments), time.process_time() - start


def with_numpy(trees: list, pset: Any, columns: np.ndarray, y: np.ndarray) -> list[float]:
    with np.errstate(all="ignore"):
        residuals = (np.asarray(gp.compile(tree, pset)(*columns), y.dtype) - y for tree in trees)
        return [float(each @ each) / len(y) for each in residuals]


def compare(label: str) -> None:
    pset = gp.PrimitiveSet("main", N_FEATURES)
    for function, arity in PRIMITIVES[label].items():
        pset.addPrimitive(function, arity)
    pset.addEphemeralConstant("constant", _CONSTANT)
    toolbox, limit = base.Toolbox(), gp.staticLimit(operator.attrgetter("height"), 17)
    subtree = functools.partial(gp.genFull, min_=0, max_=2)
    toolbox.register("mate", limit(gp.cxOnePoint))
    toolbox.register("mutate", limit(gp.mutUniform), expr=subtree, pset=pset)
    columns = np.random.default_rng(0).uniform(-2, 2, (N_FEATURES, N_ROWS))
    y = columns[0] * np.exp(columns[1]) + np.abs(columns[2] * columns[3]) - columns[4] ** 3
    evaluator = Evaluator(columns.T, "cpu", n_jobs=1, targets=y)

    def breed(parents: list) -> list:
        return algorithms.varAnd(tools.selTournament(parents, N_TREES, 3), toolbox, 0.5, 0.1)

    random.seed(0)
    trees, breeding = [creator.Tree(gp.genHalfAndHalf(pset, 2, 6)) for _ in range(N_TREES)], 0.0
    for generation in range(N_GENERATIONS + 1):
        programs, converting = timed(compile_trees, trees, pset)
        errors, ours = timed(evaluator.squared_errors, programs)
        if generation in TIMED:
            exact, double = timed(with_numpy, trees, pset, columns, y)
            _, single = timed(with_numpy, trees, pset, np.float32(columns), np.float32(y))
            ours += converting + breeding
            print(
                f"| {label} | {generation} | {statistics.mean(map(len, trees)):.0f} "
                f"| {converting * 1e3:.0f} | {ours * 1e3:.0f} | {(double + breeding) / ours:.1f}x "
                f"| {(single + breeding) / ours:.1f}x "
                f"| {np.isclose(errors, exact, 0.01).mean():.1%} |"
            )
        for tree, error in zip(trees, errors, strict=True):
            tree.fitness.values = (error,)
        trees, breeding = timed(breed, trees)


def import_seconds() -> float:
    """The wall time of a whole process that imports the evaluator."""
    script = "from sbbgpu import Evaluator; import sys; sys.exit('pandas' in sys.modules)"
    run = functools.partial(subprocess.run, [sys.executable, "-c", script], check=True)
    return min(timeit.repeat(run, number=1, repeat=5))


def small_calls() -> dict[str, float]:
    """Microseconds for two programs on 32 points, where the work itself is nothing."""
    evaluator = Evaluator(np.ones((32, 4)), "cpu")
    programs = Programs.parse(["r0 = r0 + x3; r1 = cos(x0); r0 = r0 * r1", "r0 = exp(x2)"])
    calls = {
        "repeated": lambda: evaluator.bids(programs),
        "first, which lowers": lambda: (programs.tapes.clear(), evaluator.bids(programs)),
        "with Programs(code)": lambda: evaluator.bids(Programs(programs.code)),
    }
    return {
        name: min(timeit.repeat(call, number=20, repeat=500)) / 20 * 1e6
        for name, call in calls.items()
    }


def main() -> None:
    print(f"from sbbgpu import Evaluator: {import_seconds():.2f} s")
    for name, microseconds in small_calls().items():
        print(f"a small bids call, {name}: {microseconds:.1f} microseconds")
    creator.create("Error", base.Fitness, weights=(-1.0,))
    creator.create("Tree", gp.PrimitiveTree, fitness=creator.Error)
    print(
        "\n| Primitives | Generation | Nodes a tree | Conversion, ms | Generation, ms "
        "| Against float64 | Against float32 | Errors agree |\n|---|---|---|---|---|---|---|---|"
    )
    for label in PRIMITIVES:
        compare(label)


if __name__ == "__main__":
    main()
