"""`Expansion`: from the teams that evolve under a task's hints to plain teams over its inputs."""

import numpy as np

from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.programs.encoding import FEATURE, INSTRUCTION, MAX_REGISTERS, REGISTER
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.operators import OPCODES
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.teams import Teams
from sbbgpu.tasks.control import Hints

OPAQUE = np.dtype(f"V{INSTRUCTION.itemsize}")  # NumPy copies these faster than records


class Expansion:
    """Each evolved bidder becomes one per view. `n_registers` are those of evolved programs.

    In training the engine runs the prelude once a step, and its registers follow the `n_inputs`
    inputs as features. In a delivered tree each program begins with the part that it needs.
    """

    def __init__(self, hints: Hints, n_inputs: int, n_registers: int) -> None:
        self.n_views, self._hints = len(hints.views), hints
        self._n_inputs, self._n_registers = n_inputs, n_registers
        self._prelude = Programs.parse(hints.prelude).code[0].copy()
        n_used = int(self._prelude["dest"].max(initial=0)) + 1
        if n_registers + n_used > MAX_REGISTERS:
            raise ValueError(f"n_registers must be at most {MAX_REGISTERS - n_used} for this task")
        self._prelude["dest"] += n_registers
        self._prelude["source"][self._prelude["mode"] == REGISTER] += n_registers
        first = {"x": 0, "r": n_inputs}
        features = [[first[name[0]] + int(name[1:]) for name in view] for view in hints.views]
        self._features = np.transpose(features)  # (terms, views)

    def terms(self, inputs: np.ndarray) -> np.ndarray:
        """What evolved programs read, from the scaled (points, inputs)."""
        copies = Programs.parse([f"r0 = x{feature}" for feature in self._features[:, 0]])
        bids = Evaluator(inputs, "cpu", 1).bids(self._with_prelude(copies.code))
        return np.ascontiguousarray(bids.T)

    def expand(
        self, code: np.ndarray, teams: Teams, actions: np.ndarray
    ) -> tuple[np.ndarray, Teams, np.ndarray]:
        """Seat `s` becomes `n_views` seats from `s * n_views`. Teams keep their numbers."""
        n = self.n_views
        members = teams.members[:, None] * n + np.arange(n)
        turned = np.asarray(self._hints.actions).T[np.maximum(actions, 0)]
        actions = np.where(actions[:, None] < 0, actions[:, None], turned)
        return self._images(code), Teams(members.ravel(), teams.sizes * n), actions.ravel()

    def plain(self, trees: Hierarchy) -> Hierarchy:
        code, teams, actions = self.expand(trees.programs.code, trees.teams, trees.actions)
        return Hierarchy(self._with_prelude(code).without_introns(), teams, actions, trees.roots)

    def _images(self, code: np.ndarray) -> np.ndarray:
        images = code.view(OPAQUE)[:, None].repeat(self.n_views, axis=1).view(INSTRUCTION)
        rows, places = ((code["mode"] == FEATURE) & (code["op"] != 0)).nonzero()
        reading = code[rows, places]
        images["source"][rows, :, places] = self._features[reading["source"]]
        if (labels := self._hints.labels) is not None:
            tests = np.isin(reading["op"], (OPCODES["match"], OPCODES["only"]))
            tests &= np.isin(reading["constant"], np.arange(labels.shape[1]))
            named = reading["constant"][tests].astype(np.intp)
            images["constant"][rows[tests], :, places[tests]] = labels.T[named]
        return images.reshape(len(code) * self.n_views, -1)

    def _with_prelude(self, code: np.ndarray) -> Programs:
        code = np.hstack([np.tile(self._prelude, (len(code), 1)), code])
        reads_prelude = (code["mode"] == FEATURE) & (code["source"] >= self._n_inputs)
        code["mode"][reads_prelude] = REGISTER
        code["source"][reads_prelude] -= self._n_inputs
        code["source"][reads_prelude] += self._n_registers
        return Programs(code)
