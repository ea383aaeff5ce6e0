"""Running a round's tasks on several threads. It changes only how long they take."""

from collections.abc import Callable, Sequence
from typing import Any

from sbbgpu.backends.backend import Backend
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.threads import run_all


def side_by_side(
    tasks: Sequence[Callable[[], Any]], backend: Backend, n_threads: int, are_alike: bool
) -> list[Any]:
    """The tasks' results. Those that `are_alike` divide the threads, so the last ones get more."""
    cpu = backend.near
    if not isinstance(cpu, Cpu):  # a GPU's work must stay on the calling thread's stream
        return [task() for task in tasks]
    results: dict[int, Any] = {}

    def divide_threads() -> None:
        n_left = len(tasks) - len(results) if are_alike else 1
        cpu.n_threads = max(1, n_threads // max(1, n_left))

    def work(index: int) -> None:
        results[index] = tasks[index]()
        divide_threads()

    divide_threads()
    run_all(work, range(len(tasks)), n_threads)
    return [results[index] for index in range(len(tasks))]
