"""A plain float64 interpreter, which shares no arithmetic with the back ends.

An operator means what its text form says, with the functions below. A new function needs a line.
"""

import numpy as np

from sbbgpu.programs.encoding import FEATURE, REGISTER
from sbbgpu.programs.operators import OPERATORS

FUNCTIONS = {
    "cos": lambda y: np.where(np.abs(y) > 2.0**20, 0.0, np.cos(y)),
    "sin": lambda y: np.where(np.abs(y) > 2.0**20, 0.0, np.sin(y)),
    "sqrt": lambda y: np.sqrt(np.abs(y)),
    "log": lambda y: np.log(np.abs(y)),
    "exp": np.exp,
    "negif": lambda r, y: np.where(r < y, -r, r),
    "min": np.minimum,
    "max": np.maximum,
    "abs": lambda y: np.abs(np.float32(y)),  # its argument is a difference, rounded on its own
    "clip": lambda y: np.clip(y, -8.0, 8.0),
}


def clean(values):
    """0 for whatever, as float32, would be undefined, infinite or below 2^-124."""
    with np.errstate(all="ignore"):
        magnitude = np.abs(np.float32(values))
    return np.where((magnitude >= 2.0**-124) & (magnitude < np.inf), values, 0.0)


def as_stored(values):
    """The clean float32 nearest to each value, as float64."""
    return clean(values).astype(np.float32).astype(np.float64)


def apply(operator, r, y, k):
    """An operator's result, not yet rounded to float32."""
    if operator.body is not None:
        given = {i: x for i, x in enumerate((r, y, k)) if "ryk"[i] in operator.arguments}
        return _run(operator.body, given, np.zeros((len(y), 0)))
    expression = operator.text.format(r="r", y="y", k="k")
    with np.errstate(all="ignore"):
        return clean(eval(expression, FUNCTIONS | {"r": r, "y": y, "k": k}))


def _run(program, registers, X):
    zeros = np.zeros(len(X))
    for op, dest, mode, source, constant in program[program["op"] != 0].tolist():
        y = k = as_stored(zeros + constant)
        if mode == REGISTER:
            y = registers.get(source, zeros)
        elif mode == FEATURE:
            y = X[:, source]
        registers[dest] = as_stored(apply(OPERATORS[op], registers.get(dest, zeros), y, k))
    return registers.get(0, zeros)


def bids(programs, X):
    """Run every instruction, introns too, rounding each result to float32."""
    X = as_stored(X)
    return np.float32([_run(program, {}, X) for program in programs.code]).reshape(-1, len(X))


def winners(bids, teams):
    """Of equal bids, the first in the team wins."""
    return np.array([np.array(team)[np.argmax(bids[team], axis=0)] for team in teams])


def choices(bids, teams, actions):
    result = np.array(actions)[winners(bids, teams)]
    for row in result:
        for point in np.flatnonzero(row < 0):
            row[point] = result[~row[point], point]
    return result
