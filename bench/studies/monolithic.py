"""Chapter 4, teams against one program: `python -m bench.studies.monolithic DATA_FOLDER`."""

from pathlib import Path

import click
import numpy as np

from bench.studies.common import Row, collect, plot_boxes, print_table, study
from bench.studies.tables import Split, run_sbb, split
from sbbgpu import Evaluator
from sbbgpu.coevolution.classification import Classification
from sbbgpu.coevolution.level import Level
from sbbgpu.coevolution.population import Hosts
from sbbgpu.settings import UNLIMITED, ThesisSettings
from sbbgpu.variation.random import generator

SETS = ("census_kdd", "basehock", "bupa", "pima")


def run_monolithic(data: Split, generations: int, seed: int) -> Row:
    """The same loop on hosts of one long program, which says class 1 unless it bids below 0."""
    task = Classification(data.X, data.y, 2, np.ones(len(data.X)), "cpu", 1)
    level = Level(task, ThesisSettings(max_team_size=3, max_program_length=480), generator(seed))
    level.start(task, UNLIMITED)
    level.variation = level.variation._replace(max_team_size=1, p_mutate_action=0.0)
    hosts, symbionts = level.hosts, level.symbionts
    rival = len(symbionts.code) - 1  # this slot stays empty, so it bids 0

    def with_rival() -> Hosts:
        members = np.column_stack([hosts.members[:, 0], np.full(len(hosts.sizes), rival)])
        return Hosts(members, 2 * hosts.sizes, np.zeros(members.shape, bool))

    for _ in range(generations):
        fresh = level.breed()
        hosts.sizes[:] = 1  # founders come in pairs
        symbionts.references[:] = np.bincount(hosts.members[:, 0], minlength=rival + 1)
        symbionts.actions[:rival] = 1
        level.select(level.arena.play(with_rival(), symbionts, fresh, level.children))
    population = level.as_hierarchy(with_rival())
    best = population.subtree(task.score(population).argmax())
    predictions = Evaluator(data.X_test, "cpu", 1).choices(best.programs, best.teams, best.actions)
    sizes = {"size": best.programs.lengths.sum(), "features": len(best.programs.features)}
    return {"method": "monolithic"} | data.rate(predictions[0]) | sizes


@study(seeds=20, generations=1000)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder: Path, seeds: int, generations: int, jobs: int, out: Path) -> None:
    """Compare teams of up to ten programs of 48 instructions with one program of 480."""

    def run(name: str, seed: int) -> list[Row]:
        data = split(folder, name, seed)
        return [{"case": name} | f(data, generations, seed) for f in (run_sbb, run_monolithic)]

    results = collect(run, SETS, seeds, jobs, out / "monolithic.csv")
    print_table(results, ["accuracy", "balanced accuracy", "size", "features"], "SBB")
    plot_boxes(results, ["balanced accuracy", "size"], out / "monolithic.png")


if __name__ == "__main__":
    main()
