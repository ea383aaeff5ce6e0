"""What travels in a fit on a Dask cluster, and how long it takes: `python -m bench.cluster`.

It starts its own cluster of one-thread processes on the loopback interface.
"""

import argparse
import time
from unittest import mock

import numpy as np
from distributed import LocalCluster

from bench.generated import classes
from sbbgpu import SBBClassifier
from sbbgpu.backends.workers import Workers, connect
from sbbgpu.benchmark.timing import timed


def idle_trip(address: str) -> float:
    """The median seconds of a trip that does no work."""
    with connect(address) as client:
        workers = Workers(client, "cpu", 1, None)
        times = [timed(lambda: workers.ask("describe"))[1] for _ in range(300)]
        workers.close()
    return float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--classes", type=int, default=2)
    arguments = parser.parse_args()
    (X, y), trips, send = classes(arguments.rows, arguments.classes), [], Workers._send

    def fit(n_rows: int | None = None, **parameters: object) -> list:
        model = SBBClassifier(device="cpu", random_state=0, **parameters)
        return model.fit(X[:n_rows], y[:n_rows]).history_

    def count(workers: Workers, messages: list[bytes]) -> list[bytes]:
        start, replies = time.perf_counter(), send(workers, messages)
        trips.append((len(messages[0]), len(replies[0]), time.perf_counter() - start))
        return replies

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=arguments.workers, **options) as cluster:
        address = cluster.scheduler_address
        for scheduler in (None, address):  # loads the compiled code
            fit(30_000, effort=0.01, scheduler=scheduler)
        print(f"An idle trip to {arguments.workers} workers: {1000 * idle_trip(address):.2f} ms")
        expected, alone = timed(lambda: fit(n_jobs=1))
        with mock.patch.object(Workers, "_send", count):
            found, together = timed(lambda: fit(scheduler=address))
    if found != expected:
        raise SystemExit("the cluster's model differs")
    out, back, waited = np.sum(trips, axis=0)
    print(
        f"{together:.1f} s, against {alone:.1f} s on one thread. {len(found)} rounds made "
        f"{len(trips):,} trips, which took {waited:.1f} s. {out / 1e6:,.0f} MB went to each "
        f"worker, and {back / 1e6:,.0f} MB came back."
    )


if __name__ == "__main__":
    main()
