"""Chapter 7, two levels against one and against NEAT: `python -m bench.studies.levels`."""

from pathlib import Path

from bench.studies.common import Row, collect, plot_boxes, print_table, study
from bench.studies.control import MEASURES, count_solved, train, train_above
from bench.studies.networks import run_neat
from sbbgpu.tasks.truck import Truck

EPISODES = 60 * 120 + 60 * 20  # an SBB generation: new hosts on all points, the rest on new ones


@study(seeds=8, generations=200)
def main(seeds: int, generations: int, jobs: int, out: Path) -> None:
    """Count the solved of 1,000 test starts. All but "level 1" train on as many episodes."""

    def run(case: str, seed: int) -> list[Row]:
        task = Truck("real")
        first = train(task, generations, seed, point_selection="rss")
        policies = {
            "level 2": train_above(task, generations, seed, first, point_selection="rss"),
            "level 1": first,
            "twice as long": train(task, 2 * generations, seed, point_selection="rss"),
        }
        rows = {name: count_solved(task, policy, 1000) for name, policy in policies.items()}
        rows["NEAT"] = run_neat(task, 2 * generations * EPISODES, seed)
        return [{"case": case, "method": name} | row for name, row in rows.items()]

    results = collect(run, ["truck"], seeds, jobs, out / "levels.csv")
    print_table(results, MEASURES, "level 2")
    plot_boxes(results, MEASURES, out / "levels.png")


if __name__ == "__main__":
    main()
