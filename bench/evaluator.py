"""The CPU evaluator beside pyoperon 0.4.0, on the same expressions: `python -m bench.evaluator`.

Both sides write every result into an array that exists already. Our time is a whole
`Evaluator.bids` call: the first on a batch of programs, which lowers them, and a repeated one.
Nominal rates count each expression's operators, and executed rates only the steps left after
folding and sharing. Evolved expressions are the last generation of a symbolic regression in DEAP.
"""

import argparse
import functools
import operator
import random
from collections.abc import Callable, Iterator

import numpy as np
import pyoperon
from deap import algorithms, base, creator, gp, tools

from sbbgpu import Evaluator, Programs
from sbbgpu.benchmark.timing import best_seconds
from sbbgpu.benchmark.workloads import ARITHMETIC
from sbbgpu.programs.encoding import FEATURE, REGISTER

N_EXPRESSIONS, N_NODES, N_FEATURES = 1000, 20, 10
UNARY = ("cos", "log", "exp")  # pyoperon has no counterpart of negif
NODE_TYPES = {
    name: getattr(pyoperon.NodeType, name.title()) for name in (*ARITHMETIC, "cos", "exp")
}
NODE_TYPES["log"] = pyoperon.NodeType.Logabs
UFUNCS: dict[str, Callable] = {"cos": np.cos, "exp": np.exp, "log": lambda x: np.log(abs(x))}
UFUNCS |= {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}

Expression = int | tuple  # a feature, or (operator, operand, ...)


def random_expression(rng: np.random.Generator, size: int, names: tuple[str, ...]) -> Expression:
    fitting = [name for name in names if size > (1 if name in UNARY else 2)]
    if not fitting:
        return int(rng.integers(N_FEATURES))
    name = fitting[rng.integers(len(fitting))]
    if name in UNARY:
        return name, random_expression(rng, size - 1, names)
    left = int(rng.integers(1, size - 1)) | (names == ARITHMETIC)  # odd sizes use every node
    return name, random_expression(rng, left, names), random_expression(rng, size - 1 - left, names)


def evolved_expressions(names: tuple[str, ...], seed: int, n_generations: int) -> list[Expression]:
    pset = gp.PrimitiveSet("main", N_FEATURES, prefix="")
    for name in names:
        pset.addPrimitive(None, 1 if name in UNARY else 2, name)
    X = np.random.default_rng(1).uniform(-1, 1, (1000, N_FEATURES))
    evaluator = Evaluator(X, "cpu", targets=np.sin(3 * X[:, :3].sum(axis=1)) + X[:, 3] * X[:, 4])

    def read(nodes: Iterator) -> Expression:
        node = next(nodes)
        return (node.name, *(read(nodes) for _ in node.args)) if node.arity else int(node.name)

    def evaluate(trees: list) -> np.ndarray:
        return evaluator.squared_errors(to_programs([read(iter(tree)) for tree in trees]))[:, None]

    toolbox, limit = base.Toolbox(), gp.staticLimit(operator.attrgetter("height"), 17)
    subtree = functools.partial(gp.genFull, min_=0, max_=2)
    toolbox.register("evaluate", evaluate)
    toolbox.register("map", operator.call)
    toolbox.register("select", tools.selTournament, tournsize=3)
    toolbox.register("mate", limit(gp.cxOnePoint))
    toolbox.register("mutate", limit(gp.mutUniform), expr=subtree, pset=pset)
    random.seed(seed)
    trees = [creator.Tree(gp.genHalfAndHalf(pset, 2, 6)) for _ in range(N_EXPRESSIONS)]
    algorithms.eaSimple(trees, toolbox, 0.9, 0.2, n_generations, verbose=False)
    return [read(iter(tree)) for tree in trees]


def to_rows(expression: Expression, register: int) -> list[tuple]:
    """Instructions that leave the expression's value in a register."""
    if isinstance(expression, int):
        return [(Programs.opcodes["copy"], register, FEATURE, expression, 0)]
    name, *operands = expression
    op, rows = Programs.opcodes[name], to_rows(operands[0], register)
    if name in UNARY:
        return [*rows, (op, register, REGISTER, register, 0)]
    if isinstance(operands[1], int):
        return [*rows, (op, register, FEATURE, operands[1], 0)]
    return [*rows, *to_rows(operands[1], register + 1), (op, register, REGISTER, register + 1, 0)]


def to_programs(expressions: list[Expression]) -> Programs:
    return Programs.from_rows([np.array(to_rows(e, 0), Programs.dtype) for e in expressions])


def to_nodes(expression: Expression, hashes: list[int]) -> list[pyoperon.Node]:
    """Postfix order, in which pyoperon wants the first operand last."""
    if isinstance(expression, int):
        node = pyoperon.Node.Variable(1.0)
        node.HashValue = hashes[expression]
        return [node]
    name, *operands = expression
    nodes = [node for operand in operands[::-1] for node in to_nodes(operand, hashes)]
    return [*nodes, pyoperon.Node(NODE_TYPES[name])]


def count_operators(expression: Expression) -> int:
    return 0 if isinstance(expression, int) else 1 + sum(map(count_operators, expression[1:]))


def with_numpy(expression: Expression, X: np.ndarray) -> np.ndarray:
    """The values, with NaN wherever any part of the expression is not finite."""
    if isinstance(expression, int):
        return X[:, expression]
    name, *operands = expression
    values = UFUNCS[name](*(with_numpy(operand, X) for operand in operands))
    return np.where(np.isfinite(values), values, np.nan)


def compare(label: str, expressions: list[Expression], n_points: int) -> None:
    rng = np.random.default_rng(0)
    X = np.asfortranarray(rng.uniform(-1, 1, (n_points, N_FEATURES)), np.float32)
    programs = to_programs(expressions)
    dataset, rows = pyoperon.Dataset(X), pyoperon.Range(0, n_points)
    hashes = [variable.Hash for variable in sorted(dataset.Variables, key=lambda v: v.Index)]
    trees = [pyoperon.Tree(to_nodes(e, hashes)).UpdateNodes() for e in expressions]
    ours, theirs = np.zeros((2, N_EXPRESSIONS, n_points), np.float32)
    one, two = Evaluator(X, "cpu", n_jobs=1), Evaluator(X, "cpu", n_jobs=2)

    def first_call(evaluator: Evaluator) -> None:
        programs.tapes.clear()
        evaluator.bids(programs, ours)

    calls = (
        lambda: pyoperon.EvaluateTrees(trees, dataset, rows, theirs.ravel(), 1),
        lambda: first_call(one),
        lambda: one.bids(programs, ours),
        lambda: first_call(two),
    )
    times = [[best_seconds(call, 0.1) for call in calls] for _ in range(2)]
    peer, single, repeated, double = np.min(times, axis=0)

    # pyoperon lets NaN and infinities spread, where we give 0 and go on.
    with np.errstate(all="ignore"):
        finite = np.isfinite([with_numpy(expression, X[:120]) for expression in expressions])
    agreement = np.isclose(ours[:, :120], theirs[:, :120], 1e-2, 1e-3)[finite].mean()
    if agreement < 0.95:
        raise SystemExit(f"only {agreement:.1%} of the results agree")
    nominal = sum(map(count_operators, expressions)) * n_points / 1e9
    executed = programs.tapes["cpu"].n_operations * n_points / 1e9
    print(
        f"| {label} | {n_points:,} | {nominal / peer:.2f} | {nominal / single:.2f} "
        f"| {executed / single:.2f} | {peer / single:.1f}x | {peer / repeated:.1f}x "
        f"| {single / double:.2f}x "
        f"| {agreement:.1%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="The CPU evaluator beside pyoperon.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--generations", type=int, default=30, help="more give larger trees")
    options = parser.parse_args()
    print(
        "| Expressions | Points | pyoperon, G/s | Nominal, G/s | Executed, G/s | Speed-up "
        "| Repeated | Two threads | Results agree |\n|---|---|---|---|---|---|---|---|---|"
    )
    creator.create("Error", base.Fitness, weights=(-1.0,))
    creator.create("Tree", gp.PrimitiveTree, fitness=creator.Error)
    for mix, names in {"mixed": ARITHMETIC + UNARY, "arithmetic": ARITHMETIC}.items():
        rng = np.random.default_rng(options.seed)
        populations = {
            "random": [random_expression(rng, N_NODES, names) for _ in range(N_EXPRESSIONS)],
            "evolved": evolved_expressions(names, options.seed, options.generations),
        }
        for origin, expressions in populations.items():
            for n_points in (100_000, 4096, 120):
                compare(f"{origin}, {mix}", expressions, n_points)


if __name__ == "__main__":
    main()
