"""Chapter 8, two levels against one on Rubik's Cube: `python -m bench.studies.cube`."""

from pathlib import Path

from bench.studies.common import Row, collect, plot_boxes, print_table, study
from bench.studies.control import MEASURES, count_solved, train, train_above
from sbbgpu.tasks.rubik import Rubik


@study(seeds=8, generations=100)
def main(seeds: int, generations: int, jobs: int, out: Path) -> None:
    """Count the solved of 5,000 test cubes, for the configurations of table 8.2."""

    def run(case: str, seed: int) -> list[Row]:
        task = Rubik()
        first = train(task, generations, seed)
        policies = {
            "level 2": train_above(task, generations, seed, first),
            "level 1": first,
            "big host": train(task, 2 * generations, seed, max_team_size=36),
            "big program": train(task, 2 * generations, seed, max_program_length=36),
        }
        return [
            {"case": case, "method": name} | count_solved(task, policy, 5000)
            for name, policy in policies.items()
        ]

    results = collect(run, ["cube"], seeds, jobs, out / "cube.csv")
    print_table(results, MEASURES, "level 2")
    plot_boxes(results, MEASURES, out / "cube.png")


if __name__ == "__main__":
    main()
