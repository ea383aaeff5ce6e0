"""`SearchPool`: the threads that run a round's searches. It changes only how long they take."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sbbgpu.backends.backend import Backend
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.threads import run_all

_FEW_ROWS = 20_000
_LONGEST_WAIT = 0.1  # seconds for a turn, which an exception such as Ctrl-C may have lost


class SearchPool:
    """Searches run side by side on `backend`, and the last ones get the threads of the others.

    On few rows, a search's many brief kernels would pass the GIL to and fro, which costs more than
    they do. There the searches take turns, and step `aside` only for their generations.
    """

    def __init__(self, backend: Backend, n_threads: int, n_rows: int) -> None:
        # A GPU's work must stay on the caller's stream, which belongs to the caller's thread.
        is_gpu = backend.name.startswith("cuda")
        self.backend, self._n_threads = backend.near, 1 if is_gpu else n_threads
        takes_turns = isinstance(backend, Cpu) and n_rows < _FEW_ROWS
        self._turn = threading.Lock() if takes_turns else None

    def run(self, search: Callable[[int], None], count: int) -> None:
        """Call `search` on each index below `count`."""
        unfinished = set(range(count))

        def share_threads() -> None:
            if isinstance(self.backend, Cpu):
                self.backend.n_threads = max(1, self._n_threads // max(1, len(unfinished)))

        def work(index: int) -> None:
            self._take_turn()
            try:
                search(index)
            finally:
                self._end_turn()
            unfinished.remove(index)
            share_threads()

        share_threads()
        run_all(work, range(count), self._n_threads)

    def call_all(self, groups: Sequence[Sequence[Callable[[], Any]]]) -> list[list[Any]]:
        """Each group's results. The tasks share the threads, and none takes turns."""
        tasks = [task for group in groups for task in group]
        results: dict[int, Any] = {}
        n_threads = 1 if self._turn else self._n_threads
        run_all(lambda i: results.update({i: tasks[i]()}), range(len(tasks)), n_threads)
        numbers = itertools.count()
        return [[results[next(numbers)] for _ in group] for group in groups]

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Let another search have its turn meanwhile."""
        self._end_turn()
        yield
        self._take_turn()

    def _take_turn(self) -> None:
        if self._turn:
            self._turn.acquire(timeout=_LONGEST_WAIT)

    def _end_turn(self) -> None:
        if self._turn:
            with suppress(RuntimeError):  # the turn never came, and has since ended
                self._turn.release()
