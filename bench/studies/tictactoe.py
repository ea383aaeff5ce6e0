"""The three diversity cases of Bonson et al.: `python -m bench.studies.tictactoe`."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bench.studies.common import Row, collect, print_table, save, study
from bench.studies.control import play, train, train_above
from sbbgpu.models.census import cumulative_coverage
from sbbgpu.tasks.tictactoe import TicTacToe

N_TEAMS = 50  # that survive a generation


def plot_curves(results: pd.DataFrame, path: Path) -> None:
    """Teams from the best down: each one's mean reward, and that of the best so far per game."""
    figure, ranks = Figure((8, 2.4), layout="constrained"), 1 + np.arange(N_TEAMS)
    groups = results.groupby("method", sort=False)
    for axes, (method, rows) in zip(
        figure.subplots(1, len(groups), sharey=True), groups, strict=True
    ):
        low, middle, high = np.percentile(np.stack(rows["curves"]), [25, 50, 75], axis=0)
        for column, label in enumerate(["individual", "cumulative"]):
            axes.plot(ranks, middle[:, column], label=label)
            axes.fill_between(ranks, low[:, column], high[:, column], alpha=0.3)
        axes.set(title=method, xlabel="team", ylim=(0, 1))
    figure.axes[0].set_ylabel("mean reward")
    figure.axes[0].legend(fontsize=8)
    save(figure, path)


@study(seeds=20, generations=50)
def main(seeds: int, generations: int, jobs: int, out: Path) -> None:
    """Measure the mean reward in 1,000 games against random play."""

    def run(case: str, seed: int) -> list[Row]:
        task, plain = TicTacToe(), {"n_teams": 2 * N_TEAMS, "point_selection": "rss"}
        initial = train(task, 1, seed, n_teams=N_TEAMS + 1, team_gap=1)
        evolved = train(task, generations, seed, diversity="none", **plain)
        policies = {"initial teams": initial}
        for name, below, diversity in [
            ("no diversity", evolved, "none"),
            ("medium", initial, "none"),
            ("maximum", initial, "novelty"),
        ]:
            policies[name] = train_above(
                task, generations, seed, below, diversity=diversity, **plain
            )
        rows = []
        for name, policy in policies.items():
            curves = cumulative_coverage(play(task, policy, 1000)[1].rewards)
            measures = {"best team": curves[0, 0], "median team": np.median(curves[:, 0])}
            measures |= {"cumulative": curves[-1, 1], "curves": curves}
            rows.append({"case": case, "method": name} | measures)
        return rows

    results = collect(run, ["tic-tac-toe"], seeds, jobs, out / "tictactoe.csv")
    print_table(results, ["best team", "median team", "cumulative"], "no diversity")
    plot_curves(results, out / "tictactoe.png")


if __name__ == "__main__":
    main()
