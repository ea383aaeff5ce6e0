"""`Expansion`: from the teams that evolve under a task's hints to plain teams over its inputs."""

import numpy as np

from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.programs.encoding import FEATURE, INSTRUCTION, MAX_REGISTERS, REGISTER
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.operators import OPCODES
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.teams import Teams
from sbbgpu.tasks.control import Hints

_OPAQUE = np.dtype(f"V{INSTRUCTION.itemsize}")  # NumPy copies these faster than records


class Expansion:
    """Each evolved bidder becomes one per view. `n_registers` are those of evolved programs."""

    def __init__(self, hints: Hints, n_registers: int) -> None:
        self.n_views, self._hints = len(hints.views), hints
        self._prelude = Programs.parse(hints.prelude).code[0].copy()
        if n_registers + (used := int(self._prelude["dest"].max(initial=0)) + 1) > MAX_REGISTERS:
            raise ValueError(f"with hints, n_registers must be at most {MAX_REGISTERS - used}")
        self._prelude["dest"] += n_registers
        self._prelude["source"][self._prelude["mode"] == REGISTER] += n_registers
        is_register = np.array([[name[0] == "r" for name in view] for view in hints.views])
        numbers = np.array([[int(name[1:]) for name in view] for view in hints.views])
        self._modes = np.where(is_register, REGISTER, FEATURE)
        self._sources = numbers + n_registers * is_register

    def terms(self, features: np.ndarray) -> np.ndarray:
        """What evolved programs read, from the (points, inputs) features."""
        copies = Programs.parse([f"r0 = x{i}" for i in range(self._modes.shape[1])])
        programs = Programs(self._code(copies.code)[:: self.n_views])
        return np.ascontiguousarray(Evaluator(features, "cpu", 1).bids(programs).T)

    def expand(
        self, code: np.ndarray, teams: Teams, actions: np.ndarray
    ) -> tuple[np.ndarray, Teams, np.ndarray]:
        """Seat `s` becomes `n_views` seats from `s * n_views`. Teams keep their numbers."""
        n = self.n_views
        members = teams.members[:, None] * n + np.arange(n)
        turned = np.asarray(self._hints.actions).T[np.maximum(actions, 0)]
        actions = np.where(actions[:, None] < 0, actions[:, None], turned)
        return self._code(code), Teams(members.ravel(), teams.sizes * n), actions.ravel()

    def plain(self, trees: Hierarchy) -> Hierarchy:
        code, teams, actions = self.expand(trees.programs.code, trees.teams, trees.actions)
        return Hierarchy(Programs(code).without_introns(), teams, actions, trees.roots)

    def _code(self, code: np.ndarray) -> np.ndarray:
        start = len(self._prelude)
        result = np.empty((len(code), self.n_views, start + code.shape[1]), INSTRUCTION)
        result.view(_OPAQUE)[..., :start] = self._prelude.view(_OPAQUE)
        result.view(_OPAQUE)[..., start:] = code.view(_OPAQUE)[:, None]
        rows, places = ((code["mode"] == FEATURE) & (code["op"] != 0)).nonzero()
        reading, places = code[rows, places], start + places
        result["mode"][rows, :, places] = self._modes.T[reading["source"]]
        result["source"][rows, :, places] = self._sources.T[reading["source"]]
        if (labels := self._hints.labels) is not None:
            tests = np.isin(reading["op"], (OPCODES["match"], OPCODES["only"]))
            tests &= np.isin(reading["constant"], np.arange(labels.shape[1]))
            named = reading["constant"][tests].astype(np.intp)
            result["constant"][rows[tests], :, places[tests]] = labels.T[named]
        return result.reshape(len(code) * self.n_views, -1)
