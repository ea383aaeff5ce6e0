"""Chapter 6, five ways to manage the truck's start states: `python -m bench.studies.points`."""

from pathlib import Path

from bench.studies.common import Row, collect, plot_boxes, print_table, study
from bench.studies.control import MEASURES, count_solved, train
from sbbgpu.tasks.truck import Truck


@study(seeds=8, generations=200)
def main(seeds: int, generations: int, jobs: int, out: Path) -> None:
    """Count the solved of 1,000 test starts, after one level under either reward."""

    def run(reward: str, seed: int) -> list[Row]:
        task, rows = Truck(reward), []
        for kind in ("sbb", "raw", "dst", "rss", "sss"):
            policy = train(task, generations, seed, point_selection=kind)
            row = {"case": f"{reward} reward", "method": kind.upper()}
            rows.append(row | count_solved(task, policy, 1000))
        return rows

    results = collect(run, ("binary", "real"), seeds, jobs, out / "points.csv")
    print_table(results, MEASURES, "SBB")
    plot_boxes(results, MEASURES, out / "points.png")


if __name__ == "__main__":
    main()
