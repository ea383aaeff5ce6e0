"""The `policy` command."""

import json
import time
from pathlib import Path
from typing import Any

import click

import sbbgpu
from sbbgpu.cli.group import (
    INPUT,
    OUTPUT,
    device_option,
    finish_run,
    jobs_option,
    json_option,
    main,
)


def _assignments(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    if faulty := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"expected NAME=VALUE, not {faulty[0]!r}")
    return {name: _value(value) for name, value in (text.split("=", 1) for text in texts)}


def _value(text: str) -> Any:
    """JSON, or else a word, or else several between commas."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text.split(",") if "," in text else text


@main.command()
@click.argument("task")
@click.option("-o", "--output", type=OUTPUT, help="Save the policy here.")
@click.option("--preset", type=click.Choice(["auto", "thesis"]), default="auto", show_default=True)
@click.option("--levels", type=_value, metavar="N|auto", help="[default: the preset's]")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@click.option("--time-limit", type=float, help="Stop evolving after this many seconds.")
@click.option(
    "--option", "options", multiple=True, callback=_assignments, metavar="NAME=VALUE",
    help="An option of the task, such as reward=binary.",
)  # fmt: skip
@click.option(
    "--set", "parameters", multiple=True, callback=_assignments, metavar="NAME=VALUE",
    help="A parameter of the algorithm, such as n_teams=60.",
)  # fmt: skip
@click.option("--hints/--no-hints", default=True, help="Use a built-in task's symmetries.")
@click.option("--reuse", type=INPUT, help="A policy file whose teams serve as the actions.")
@click.option(
    "--episodes", type=click.IntRange(1, 10**6),
    help="How many fresh starts to test on.  [default: as many as validate]",
)  # fmt: skip
@click.option("--checkpoint", type=OUTPUT, help="Keep the run's state in this file.")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint.")
@device_option
@jobs_option
@json_option
def policy(
    task: str,
    output: Path | None,
    seed: int,
    options: dict[str, Any],
    parameters: dict[str, Any],
    reuse: Path | None,
    episodes: int | None,
    device: str,
    jobs: int | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Evolve a policy for TASK: truck, rubik, acrobot, tictactoe or a Gymnasium id."""
    from sbbgpu.policies.policy import Policy
    from sbbgpu.policies.training import train_policy
    from sbbgpu.progress import progress_bar
    from sbbgpu.settings import PARAMETERS, make_schedule
    from sbbgpu.writing import check_writable

    for path, other in ((output, arguments["checkpoint"]), (arguments["checkpoint"], None)):
        if path:
            check_writable(path, other, reuse)
    if unknown := parameters.keys() - {*PARAMETERS, "level_parameters", "n_validation"}:
        make_schedule(dict.fromkeys(unknown, 0))  # names the first, with a hint
    base = sbbgpu.load(reuse) if reuse else None
    if not isinstance(base, Policy | None):
        raise ValueError(f"--reuse needs a policy, but {reuse} holds an estimator")

    started = time.perf_counter()
    with progress_bar("generations") as show:
        trained = train_policy(
            task, task_options=options, reuse=base, random_state=seed, callback=show,
            device=device, n_jobs=jobs, **(arguments | parameters),
        )  # fmt: skip
    seconds = time.perf_counter() - started
    if output:
        trained.save(output)

    tested = trained.evaluate(task, episodes, task_options=options, device=device, n_jobs=jobs)
    results = {
        "task": task,
        "n_levels": trained.n_levels_,
        "n_instructions": trained.n_instructions_,
        "n_generations": len(trained.history_),
        "device": trained.device_,
        "seconds": seconds,
        "interrupted": trained.interrupted_,
        "n_test_episodes": len(tested.rewards),
        "test_mean_reward": float(tested.rewards.mean()),
    }
    if tested.solved is not None:
        results["test_solved"] = int(tested.solved.sum())
    finish_run(results, as_json)
