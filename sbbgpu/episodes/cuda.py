"""The CUDA engine: trees and starts go up, one launch plays all episodes, and results come down."""

from typing import Any

import numpy as np

from sbbgpu.backends import cuda_source
from sbbgpu.backends.cuda_plan import WARP
from sbbgpu.episodes.forest import Forest
from sbbgpu.episodes.rules import N_RESULTS, Graph, Rules
from sbbgpu.programs import tape

_BLOCK = 64  # threads; small blocks spread a small batch over more multiprocessors
_FEWEST_SLOTS = 64


def play_source(rules: Rules, n_slots: int) -> str:
    """The source of the kernel `play`, for tapes of up to `n_slots` slots."""
    names = ("FEATURE", "CONSTANT", "PREVIOUS", "OPEN", "OFFER")
    constants = {name: getattr(tape, name) for name in names} | {
        "STATE_SIZE": rules.sense.n_inputs,
        "N_FEATURES": len(rules.sense.outputs),
        "N_SLOTS": n_slots,
        "N_RESULTS": N_RESULTS,
    }
    functions = [_device_function(name, graph) for name, graph in rules._asdict().items()]
    generated = [*cuda_source.operator_sources(), *functions]
    return cuda_source.assemble(constants, generated, "play.cu")


def _device_function(name: str, graph: Graph) -> str:
    return cuda_source.device_function(
        f"void {name}(const float* in, float* out)",
        graph.outputs,
        [f"out[{i}] = {{}};" for i in range(len(graph.outputs))],
        {str(i): f"in[{i}]" for i in range(graph.n_inputs)},
    )


class CudaEngine:
    def __init__(self, rules: Rules, backend: Any) -> None:
        self._rules, self._backend = rules, backend
        self._n_slots, self._source = 0, ""

    def play(self, forest: Forest, roots: np.ndarray, states: np.ndarray) -> np.ndarray:
        """As `CpuEngine.play`."""
        if not self._source or forest.n_slots > self._n_slots:
            self._n_slots = max(_FEWEST_SLOTS, 2 * forest.n_slots)
            self._source = play_source(self._rules, self._n_slots)
        gpu, n_threads = self._backend, len(roots) * -(-len(states) // WARP) * WARP
        with gpu.device():
            has_won = gpu.upload(forest.has_won)
            results = gpu.cupy.empty((N_RESULTS, len(roots), len(states)), np.float32)
            arguments = (
                gpu.upload(forest.steps.view(np.int64)),
                gpu.upload(forest.firsts),
                gpu.upload(forest.actions),
                has_won,
                gpu.upload(roots.astype(np.int64)),
                len(roots),
                gpu.upload(states.T),
                len(states),
                results,
            )
            gpu.launch("play", self._source, -(-n_threads // _BLOCK), _BLOCK, *arguments)
            has_won.get(out=forest.has_won)
            return results.get()
