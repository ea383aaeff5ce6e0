"""Dropping teams and members that add nothing to a hierarchy."""

from dataclasses import replace

import numpy as np

from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.coevolution.arena import Task
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.teams import Teams


def distinct_roots(population: Hierarchy, inputs: np.ndarray, outcomes: np.ndarray) -> Hierarchy:
    """Keep the smallest of roots that act alike on `inputs` and have the same `outcomes`."""
    h = population
    choices = Evaluator(inputs, "cpu", 1).choices(h.programs, h.teams, h.actions, roots=h.roots)
    kept: dict[bytes, int] = {}
    for i in h.sizes().argsort(kind="stable"):
        kept.setdefault(choices[i].tobytes() + outcomes[i].tobytes(), h.roots[i])
    return replace(h, roots=np.sort(list(kept.values())))


def prune(task: Task, champion: Hierarchy, score: float) -> Hierarchy:
    """Unseat each member, from the top down, without which the champion scores no lower.

    A member that defers takes with it the lower teams that no other member reaches.
    """
    teams = [team.tolist() for team in champion.teams]
    reached = champion.reached(champion.roots[0])
    for index in reversed(range(len(teams))):
        for member in teams[index][::-1] if reached[index] else []:
            trial = teams.copy()
            trial[index] = [other for other in teams[index] if other != member]
            if not trial[index]:
                break
            smaller = replace(champion, teams=Teams.of(trial, len(champion.programs)))
            if (new_score := task.score(smaller)[0]) >= score:
                teams, champion, score = trial, smaller, new_score
                reached = champion.reached(champion.roots[0])
    return champion.subtree(champion.roots[0])
