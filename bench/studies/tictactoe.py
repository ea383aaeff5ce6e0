"""The three diversity cases of Bonson et al.: `python -m bench.studies.tictactoe`."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bench.studies.common import Row, collect, print_table, save, study
from bench.studies.control import play, train, train_above
from sbbgpu.models.census import cumulative_coverage
from sbbgpu.programs.tracing import Value, equal, select
from sbbgpu.tasks.tictactoe import TicTacToe
from sbbgpu.tasks.traced import State

N_TEAMS = 50  # that survive a generation


class Lenient(TicTacToe):
    """Choosing a taken cell plays the next free one. The paper does not say what it does then."""

    def advance(self, state: State, action: Value, steps: Value) -> tuple[State, Value]:
        played = action
        for offset in reversed(range(9)):
            for cell in range(9):
                is_next = equal(action, float((cell - offset) % 9)) & equal(state[cell], 0.0)
                played = select(is_next, float(cell), played)
        return super().advance(state, played, steps)


RULES = {"a taken cell loses": TicTacToe(), "the next free cell is played": Lenient()}


def plot_curves(results: pd.DataFrame, path: Path) -> None:
    """Teams from the best down: each one's mean reward, and that of the best so far per game."""
    figure, ranks = Figure((8, 4), layout="constrained"), 1 + np.arange(N_TEAMS)
    panels = figure.subplots(len(RULES), results.method.nunique(), sharex=True, sharey=True)
    groups = results.groupby(["case", "method"], sort=False)
    for axes, ((case, method), rows) in zip(panels.flat, groups, strict=True):
        low, middle, high = np.percentile(np.stack(rows["curves"]), [25, 50, 75], axis=0)
        for column, label in enumerate(["individual", "cumulative"]):
            axes.plot(ranks, middle[:, column], label=label)
            axes.fill_between(ranks, low[:, column], high[:, column], alpha=0.3)
        axes.set_title(f"{case}\n{method}", fontsize=9)
        axes.set(xlabel="team", ylabel="mean reward", ylim=(0, 1))
        axes.label_outer()
    panels[0, 0].legend(fontsize=8)
    save(figure, path)


@study(seeds=20, generations=50)
def main(seeds: int, generations: int, jobs: int, out: Path) -> None:
    """Measure the mean reward in 1,000 games against random play."""

    def run(case: str, seed: int) -> list[Row]:
        task, plain = RULES[case], {"n_teams": 2 * N_TEAMS, "point_selection": "rss"}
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

    results = collect(run, RULES, seeds, jobs, out / "tictactoe.csv")
    print_table(results, ["best team", "median team", "cumulative"], "no diversity")
    plot_curves(results, out / "tictactoe.png")


if __name__ == "__main__":
    main()
