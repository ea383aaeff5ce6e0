"""Peak memory past 2^31 program-point pairs: `python -m bench.memory` (Linux; needs 9 GB free)."""

import resource
import time

import numpy as np

from sbbgpu import Evaluator
from sbbgpu.benchmark.workloads import MIXED, random_programs

N = 47_000


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    rng = np.random.default_rng(0)
    X, programs = rng.normal(size=(N, 1)), random_programs(N, 4, 1, MIXED, seed=0)
    evaluator = Evaluator(X, labels=rng.integers(2, size=N))
    teams, actions = np.arange(N).reshape(-1, 10), np.arange(N) % 2
    evaluator.scores(programs[:10], teams[:1], actions[:10])  # loads the compiled code
    calls = {
        "scores": lambda: evaluator.scores(programs, teams, actions),
        "bids": lambda: evaluator.bids(programs),
    }
    for name, call in calls.items():
        before, start = peak_megabytes(), time.perf_counter()
        result = call()
        print(
            f"{name}, {N:,} x {N:,}: {time.perf_counter() - start:.1f} s; the peak grew by "
            f"{peak_megabytes() - before:,.0f} MiB, with a result of {result.nbytes / 2**20:,.0f}"
        )
    if not np.array_equal(result[-5:], evaluator.bids(programs[-5:])):
        raise SystemExit("the last rows of the bid matrix are wrong")


if __name__ == "__main__":
    main()
