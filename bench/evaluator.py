"""The CPU evaluator beside pyoperon 0.4.0, on the same expressions: `python -m bench.evaluator`.

Both sides write every result into an array that exists already. Our time is a whole
`Evaluator.bids` call: the first on a batch of programs, which lowers them, and a repeated one.
 Nominal rates count each expression's operators, and
executed rates only the steps left after folding and sharing.
"""

import numpy as np
import pyoperon

from sbbgpu import Evaluator, Programs
from sbbgpu.benchmark import ARITHMETIC, best_seconds

N_EXPRESSIONS, N_NODES, N_FEATURES = 1000, 20, 10
BINARY = dict(zip(ARITHMETIC, "+-*/", strict=True))
UNARY = ("cos", "log", "exp")  # pyoperon has no counterpart of negif
NODE_TYPES = {name: getattr(pyoperon.NodeType, name.title()) for name in (*BINARY, "cos", "exp")}
NODE_TYPES["log"] = pyoperon.NodeType.Logabs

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


def to_text(expression: Expression, register: int, unused: list[int]) -> list[str]:
    """Instructions that leave the expression's value in a register that is still 0."""
    r = f"r{register}"
    if isinstance(expression, int):
        return [f"{r} = {r} + x{expression}"]
    name, *operands = expression
    lines = to_text(operands[0], register, unused)
    if name in UNARY:
        return [*lines, f"{r} = {name}({r})"]
    if isinstance(operands[1], int):
        return [*lines, f"{r} = {r} {BINARY[name]} x{operands[1]}"]
    other = unused.pop()
    return [*lines, *to_text(operands[1], other, unused), f"{r} = {r} {BINARY[name]} r{other}"]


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


def compare(label: str, names: tuple[str, ...], n_points: int) -> None:
    rng = np.random.default_rng(0)
    X = np.asfortranarray(rng.uniform(-1, 1, (n_points, N_FEATURES)), np.float32)
    expressions = [random_expression(rng, N_NODES, names) for _ in range(N_EXPRESSIONS)]
    programs = Programs.parse(";".join(to_text(e, 0, list(range(1, 20)))) for e in expressions)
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
    times = [[best_seconds(call, 0.3) for call in calls] for _ in range(3)]
    peer, single, repeated, double = np.min(times, axis=0)

    # pyoperon lets NaN and infinities spread, where we give 0 and go on.
    finite = np.isfinite(theirs[:, :1000])
    agreement = np.isclose(ours[:, :1000], theirs[:, :1000], 1e-2, 1e-3)[finite].mean()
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
    print(
        "| Operators | Points | pyoperon, G/s | Nominal, G/s | Executed, G/s | Speed-up "
        "| Repeated | Two threads | Results agree |\n|---|---|---|---|---|---|---|---|---|"
    )
    for n_points in (100_000, 120):
        compare("mixed", ARITHMETIC + UNARY, n_points)
        compare("arithmetic", ARITHMETIC, n_points)


if __name__ == "__main__":
    main()
