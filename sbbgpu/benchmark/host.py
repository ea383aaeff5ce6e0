"""What a default fit would ask of a GPU's host. It is measured on any machine, without a GPU."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sbbgpu.backends.backend import Backend
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.histograms import Limits
from sbbgpu.backends.levelwise import grow_from_histograms
from sbbgpu.backends.placement import Placement
from sbbgpu.benchmark.timing import timed
from sbbgpu.estimators.base import Training
from sbbgpu.estimators.classifier import SBBClassifier

LAUNCH_SECONDS, WAIT_SECONDS = 20e-6, 70e-6  # CuPy's cost; a round trip is one of each
_DEVICE_BYTES = 80 << 30
# The launches and waits of each call of the CUDA back end, but for trees, which are counted.
_COSTS = {
    "place": (1, 1), "take": (1, 0), "fetch": (0, 1), "nonzero": (0, 1), "store": (1, 0),
    "sums": (1, 1), "new_bins": (0, 0), "bin": (1, 0), "add_binned": (1, 0),
    "threshold_gains": (1, 1), "empty": (0, 0),
}  # fmt: skip


class HostWork(NamedTuple):
    launches: int
    waits: int
    host_seconds: float  # with CuPy's cost
    host_share: float  # of the same fit on one CPU thread


class _StandIn:
    """One CPU thread in a GPU's place. It counts the calls, and times them apart from all else."""

    def __init__(self) -> None:
        self._cpu, self.near = Cpu(1), self
        self.name, self.lower = "cuda:0", self._cpu.lower
        self.launches, self.waits, self.seconds = 0, 0, 0.0

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method, cost = getattr(self._cpu, name), _COSTS[name]
        return lambda *arguments: self._call(*cost, method, *arguments)

    def add_trees(self, parts: Sequence[Any], *rest: Any) -> None:
        self._call(2 * len(parts), 0, self._cpu.add_trees, parts, *rest)

    def grow(self, bins: Any, derivatives: np.ndarray, limits: Sequence[Limits]) -> Any:
        def divide(divisions: np.ndarray) -> np.ndarray:
            self.launches, self.waits = self.launches + 3, self.waits + 2
            return nodes.divide(divisions)

        nodes = self._call(0, -1, self._cpu.nodes, bins, derivatives)  # roots need no counts
        return self._call(0, 0, grow_from_histograms, divide, limits)

    def _call(self, launches: int, waits: int, method: Callable[..., Any], *arguments: Any) -> Any:
        start, result = time.thread_time(), method(*arguments)
        self.launches, self.waits = self.launches + launches, self.waits + waits
        if method != self._cpu.place:  # which threads of its own call, beside the learner's
            self.seconds += time.thread_time() - start
        return result


def measure_host(X: np.ndarray, y: np.ndarray, **parameters: Any) -> HostWork:
    """Fit twice: on one CPU thread, and as on a GPU."""
    stand_in: Any = _StandIn()

    class OnStandIn(Placement):
        def run(self, attempt: Callable[[Backend, int], None]) -> None:
            attempt(stand_in, _DEVICE_BYTES)

    class Watched(SBBClassifier):
        def _train(self, training: Training) -> None:
            training.data.placement = OnStandIn(*training.data.placement)
            super()._train(training)

    parameters.update(device="cpu", n_jobs=1, random_state=0)
    alone, start = timed(lambda: SBBClassifier(**parameters).fit(X, y))[1], time.thread_time()
    Watched(**parameters).fit(X, y)
    seconds = time.thread_time() - start - stand_in.seconds
    seconds += stand_in.launches * LAUNCH_SECONDS + stand_in.waits * WAIT_SECONDS
    return HostWork(stand_in.launches, stand_in.waits, seconds, seconds / alone)
