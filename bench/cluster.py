"""What travels in a fit on a Dask cluster, and how long it takes: `python -m bench.cluster`.

It starts its own cluster of processes on the loopback interface.
"""

import argparse
import time
from unittest import mock

import numpy as np
from distributed import LocalCluster

from bench.generated import dense
from sbbgpu import SBBClassifier
from sbbgpu.backends.workers import Workers, connect

SEARCHES = {
    "default": {"effort": 0.02},
    "large": {"effort": 0.2, "n_points": 250_000, "n_teams": 500},
}


def timed_fit(X: np.ndarray, y: np.ndarray, **parameters: object) -> tuple[SBBClassifier, float]:
    """The model, and the seconds from the first record to the last, which leaves out the set-up."""
    times = []
    model = SBBClassifier(n_jobs=1, random_state=0, **parameters)
    model.set_params(callback=lambda _: times.append(time.perf_counter())).fit(X, y)
    return model, times[-1] - times[0]


def idle_trip(address: str) -> float:
    """The median seconds of a trip that does no work."""
    with connect(address) as client:
        workers, times = Workers(client, "cpu", 1, None), []
        for _ in range(300):
            started = time.perf_counter()
            workers.ask("describe")
            times.append(time.perf_counter() - started)
        workers.close()
    return float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    n_workers = parser.parse_args().workers
    (X, y), trips, send = dense(500_000, 28, 0), [], Workers._send

    def count(workers: Workers, messages: list[bytes]) -> list[bytes]:
        replies = send(workers, messages)
        trips.append((len(messages[0]), len(replies[0])))
        return replies

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=n_workers, **options) as cluster:
        address = cluster.scheduler_address
        for scheduler in (None, address):  # loads the compiled code
            timed_fit(X[:1000], y[:1000], effort=0.001, scheduler=scheduler)
        print(f"An idle trip to {n_workers} workers: {1000 * idle_trip(address):.2f} ms")
        for name, parameters in SEARCHES.items():
            local, alone = timed_fit(X, y, **parameters)
            trips.clear()
            with mock.patch.object(Workers, "_send", count):
                spread, together = timed_fit(X, y, scheduler=address, **parameters)
            if spread.history_ != local.history_ or spread.explain() != local.explain():
                raise SystemExit("the cluster's model differs")
            rounds = np.array([trip for trip in trips if trip[0] < 10**6])  # not the rows
            n_rounds, (out, back) = len(local.history_), rounds.sum(axis=0)
            print(
                f"{name} searches, per round: {len(rounds) / n_rounds:.0f} trips; "
                f"{out / n_rounds / 1e3:.0f} kB to and {back / n_rounds / 1e3:.0f} kB from each "
                f"worker; {1000 * together / n_rounds:.0f} ms, against "
                f"{1000 * alone / n_rounds:.0f} on one core. "
                f"Work per trip: {1000 * alone / len(rounds):.2f} ms"
            )


if __name__ == "__main__":
    main()
