"""`Formulas`: expressions lowered once for a device, and run with changing numbers."""

from collections.abc import Sequence

import numpy as np

from sbbgpu.backends.backend import Array, Backend
from sbbgpu.backends.measures import TERM_LIMIT, TOTAL
from sbbgpu.programs.arithmetic import SMALLEST
from sbbgpu.programs.expressions import Expression, compile_expressions
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.tape import Tape

# Constants that stand for a call's numbers. Each must meet an operand that is not constant, or
# lowering would fold it away. Their bits are consecutive, and far beyond any slot or table row.
_FIRST_BITS, _N_PARAMETERS = int(np.float32(1e30).view(np.int32)), 256
PARAMETERS = (_FIRST_BITS + np.arange(_N_PARAMETERS, dtype=np.int32)).view(np.float32).tolist()


class Formulas:
    def __init__(self, backend: Backend, *expressions: Expression) -> None:
        self._backend = backend
        self._tape = backend.lower(Jobs.bids(compile_expressions(expressions)))
        numbers = self._tape.steps.view(np.int32) - np.int64(_FIRST_BITS)
        numbers[::4] = -1  # a step's first word holds no operand
        self._places = np.flatnonzero((numbers >= 0) & (numbers < _N_PARAMETERS))
        self._which = numbers[self._places]

    def store(self, table: Array, out: Array, *numbers: float) -> None:
        """Write each expression's values to a row of `out`."""
        self._backend.store(self._bind(numbers), table, out)

    def totals(self, table: Array, weight_row: int, *numbers: float) -> list[float]:
        """Each expression's sum over the points, weighted by a row of the table."""
        weights = table[weight_row : weight_row + 1]
        sums = self._backend.sums(self._bind(numbers), table, TOTAL, weights)
        return [whole + fraction / TERM_LIMIT for whole, fraction in sums.tolist()]

    def _bind(self, numbers: Sequence[float]) -> Tape:
        if not numbers:
            return self._tape
        values = np.array([x if SMALLEST <= abs(x) < 3e38 else 0 for x in numbers], np.float32)
        words = self._tape.steps.view(np.float32).copy()
        words[self._places] = values[self._which]
        return self._tape._replace(steps=words.view(self._tape.steps.dtype))
