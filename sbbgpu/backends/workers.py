"""`Workers`: a `Shard` on each Dask worker, and calls to all of them in few round trips."""

import pickle
import threading
import time
from collections import deque
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import distributed

from sbbgpu.backends.cuda_setup import DeviceError
from sbbgpu.backends.devices import Work
from sbbgpu.backends.shard import Shard

_POLL = 0.25  # seconds between looks at whether a silent worker still lives
_N_LOOKS = 20  # after an error
_WAIT_FOR_WORKER = 60


class WorkerLost(DeviceError):
    """A worker died, and its points with it."""


@contextmanager
def connect(address: str) -> Iterator[distributed.Client]:
    """The program's own client if it is that scheduler's, since it may hold the data."""
    try:
        own = distributed.default_client()
    except ValueError:
        own = None
    if own and own.scheduler and own.scheduler.address == distributed.comm.resolve_address(address):
        yield own
        return
    with distributed.Client(address, set_as_default=False, direct_to_workers=True) as client:
        yield client


@dataclass
class _Call:
    parts: Sequence[tuple[Any, ...]]  # per worker: a method of `Shard`, and its arguments
    results: Sequence[Any] | None = None


class Workers:
    """Calls that need no answer wait, and travel with the next that does. Threads share trips."""

    def __init__(
        self,
        client: distributed.Client,
        device: str,
        n_jobs: int | None,
        work: Work | None,
        streaming: Container[str] = (),
    ) -> None:
        """The workers with the `streaming` addresses keep their tables off their GPUs."""
        self.client = client
        self._waiting: deque[_Call] = deque()
        self._lock = threading.Lock()
        self._failure: Exception | None = None
        self._living()
        try:
            client.wait_for_workers(1, _WAIT_FOR_WORKER)
        except TimeoutError:
            raise DeviceError("the Dask cluster has no workers") from None
        known = self._living()
        self.addresses = sorted(known)
        self.memory = [known[address]["memory_limit"] or 0 for address in self.addresses]
        self._futures = [
            client.submit(
                Shard, device, n_jobs or known[address]["nthreads"], work,
                address in streaming, address, actor=True, workers=[address], pure=False,
            )
            for address in self.addresses
        ]  # fmt: skip
        self._wait(self._futures)
        with client.as_current():  # or the actors would go through the default client
            self._actors = [
                distributed.Actor(Shard, address, future.key)
                for address, future in zip(self.addresses, self._futures, strict=True)
            ]

    def __len__(self) -> int:
        return len(self.addresses)

    def tell(self, parts: Sequence[tuple[Any, ...]]) -> None:
        """Queue a call for each worker. It takes no lock, so finalisers may use it."""
        self._waiting.append(_Call(parts))

    def ask(self, *part: Any) -> Sequence[Any]:
        """Each worker's result of one call."""
        self._waiting.append(call := _Call([part] * len(self)))
        with self._lock:
            if call.results is None:
                self._exchange()
        assert call.results is not None
        return call.results

    def place(self, key: int, parts: Sequence[Any]) -> None:
        """Compute a Dask array for each worker, and place it there."""
        futures = [
            self.client.submit(_place, actor, key, part, workers=[address], pure=False)
            for actor, part, address in zip(
                self._futures, self.client.compute(list(parts)), self.addresses, strict=True
            )
        ]
        self._wait(futures)

    def close(self) -> None:
        self._waiting.clear()
        self._actors.clear()
        self._futures.clear()

    def _exchange(self) -> None:
        if self._failure:  # another thread's trip failed, and took this thread's call with it
            raise self._failure
        calls = [self._waiting.popleft() for _ in range(len(self._waiting))]
        messages = [pickle.dumps([call.parts[i] for call in calls]) for i in range(len(self))]
        try:
            replies = self._send(messages)
        except Exception as error:
            self._failure = error
            raise
        for call, *results in zip(calls, *map(pickle.loads, replies), strict=True):
            call.results = results

    def _send(self, messages: list[bytes]) -> list[bytes]:
        with self._watching():
            with self.client.as_current():
                replies = [actor.run(m) for actor, m in zip(self._actors, messages, strict=True)]
            return [self._result(reply) for reply in replies]

    def _wait(self, futures: list[distributed.Future]) -> None:
        with self._watching():
            for future in futures:
                self._result(future)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Turn an error into `WorkerLost` if that is its cause, which may take a while to show."""
        try:
            yield
        except DeviceError:
            raise
        except (distributed.KilledWorker, OSError, RuntimeError, KeyError, CancelledError):
            for _ in range(_N_LOOKS):
                self._check()
                time.sleep(_POLL)
            raise

    def _result(self, future: Any) -> Any:
        while True:
            try:
                return future.result(_POLL)
            except TimeoutError:
                self._check()

    def _living(self) -> dict[str, Any]:
        try:
            if self.client.status == "running":
                return self.client.scheduler_info(n_workers=-1)["workers"]
        except (OSError, CancelledError):
            pass
        raise DeviceError("the connection to the Dask scheduler was lost")

    def _check(self) -> None:
        living = self._living()
        if lost := [address for address in self.addresses if address not in living]:
            raise WorkerLost(f"the Dask worker {lost[0]} was lost")


def _place(actor: Any, key: int, X: Any) -> None:
    actor.call("place", key, X).result()
