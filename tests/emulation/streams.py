"""Streams and memory. Work runs at once here, so a missing wait is found by bookkeeping."""

import numpy as np


class Stream:
    """Its work up to `n_done` has been waited for. No two are ordered otherwise."""

    def __init__(self, gpu):
        self._gpu, self.n_queued, self.n_done = gpu, 0, 0

    def __enter__(self):
        self._gpu.streams.append(self)
        return self

    def __exit__(self, *fault):
        self._gpu.streams.pop()

    def synchronize(self):
        self._gpu.waits.append(self)
        self.n_done = self.n_queued


class Allocation:
    def __init__(self, gpu, size):
        self.gpu, self.device, self.home = gpu, gpu.current, gpu.stream
        self.bytes = np.zeros(size, np.uint8)
        self._reads, self._writes = {}, {}  # by stream: the number of the latest

    def use(self, writes=False):
        """Queue an access on the thread's stream."""
        stream = self.gpu.stream
        self._check(self._writes, stream, "used before another stream has written it")
        if writes:
            self._check(self._reads, stream, "written before another stream has read it")
        stream.n_queued += 1
        (self._writes if writes else self._reads)[stream] = stream.n_queued

    def __del__(self):
        for accesses in (self._reads, self._writes):
            self._check(accesses, self.home, "back in the pool before another stream has used it")

    def _check(self, accesses, own, fault):
        if any(stream is not own and n > stream.n_done for stream, n in list(accesses.items())):
            self.gpu.races.append(f"an array of {self.bytes.size:,} bytes is {fault}")
