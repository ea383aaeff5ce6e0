"""Which stages a fit runs, and with how much work. Nothing here looks at the machine.

Work is counted in simple steps on one point. Two ordinary cores do about 2e10 a second.
"""

import math
from typing import Any

from sbbgpu.boosting.deep_stage import Deep, refit
from sbbgpu.boosting.learner import Problem, StagePlan
from sbbgpu.boosting.stages import Broad, Revising, Smooth
from sbbgpu.boosting.working_sets import affords_siblings
from sbbgpu.programs.stack import Stack
from sbbgpu.settings import UNLIMITED

_STAGES: dict[str, Any] = {"deep": Deep, "refit": refit, "smooth": Smooth, "broad": Broad}
_ROW_BUDGET = 2.2e7
_MIN_ROWS, _PLATEAU_END, _MOST_ROWS = 1000, 100_000, 500_000
_PLATEAU = 2e11  # up to twice this with many classes
_BROAD_ROWS = 50  # per feature; with more, a linear model is not worth trying
_DOUBT = 1.5  # revised stacks vary more between runs, so their best state is often a lucky one
_DEEP_MARGIN = 3.0  # nats on the held-out rows by which deep levels, being large, must win
_SCORE_BUDGET, _LEAST_BUDGET = 2.2e4, 1.5e9  # of a single team: per row and output, and in all
_TIGHT = 16  # times a single team's size: up to this limit, revised stacks may be the best


def plan_stages(problem: Problem, start: Stack | None) -> list[StagePlan]:
    """`start` is the model that a warm start carries on from."""
    settings, n_outputs = problem.settings, problem.loss.n_outputs
    n_sets, n_rows, n_features, _ = problem.working_sets
    cap, levels, small = settings.max_instructions, settings.levels, max(128, 12 * n_outputs)
    width = math.sqrt(max(1.0, n_features / 100))
    total = _total_budget(n_rows, width, n_outputs)
    has_siblings = n_sets == 1 and affords_siblings(n_rows, n_outputs)

    def plan(name: str, share: float, max_size: int, max_levels: int = levels) -> StagePlan:
        make = _STAGES.get(name, Revising)
        doubts = (_DOUBT * (make is Revising), _DEEP_MARGIN * (make is Deep))
        limits = (total * share * settings.effort, max_size, max_levels)
        return StagePlan(name, make, share, *limits, *((0.0, 0.0) if start else doubts), start)

    if start and start.trees:
        return [plan("deep", 1.0, cap)]
    if levels == 1:  # without a limit, a team stays readable
        largest = n_outputs * settings.max_team_size * (settings.max_program_length + 1)
        usual = max(2 * small, start.n_instructions + small if start else 0)
        size = usual if cap == UNLIMITED else min(cap, max(largest, usual))
        return [plan("compact" if start else "team", 1.0, size)]
    if start and cap <= 4 * small:
        return [plan("compact", 1.0, cap)]
    if start:
        return [plan("deep", 2.0, cap), plan("smooth", 1.0, cap)]
    sizes = (min(cap, small), min(cap, 2 * small))
    if cap <= _TIGHT * small:  # searches keep their size, so that more room does no harm
        shares = (0.2, 0.5 * max(1.0, sizes[1] / small))
    else:
        brief = max(_LEAST_BUDGET, _SCORE_BUDGET * n_rows * max(2, n_outputs)) * width / total
        shares = (min(0.05, brief), min(0.1, 1.7 * brief))
    plans = [plan("deep", 2.0, cap)] if cap > small else []
    plans += [plan("team", shares[0], sizes[0], 1), plan("compact", shares[1], sizes[1])]
    if n_rows <= _BROAD_ROWS * n_features:
        plans.append(plan("broad", 0.25, cap))
    plans.append(plan("smooth", 0.4 if cap > small else 0.15, cap))
    if cap > small and n_sets == 1 and not (has_siblings or problem.fitness):
        plans.append(plan("refit", 0.1, cap))
    return plans


def _total_budget(n_rows: int, width: float, n_outputs: int) -> float:
    """The work of the stages of voters at `effort=1`. It never grows faster than the rows."""
    rising = _ROW_BUDGET * max(n_rows * width, _MIN_ROWS) * max(1.0, n_outputs / 16)
    plateau = _PLATEAU * min(2.0, math.sqrt(max(1.0, n_outputs / 2)))
    return min(rising, plateau * max(1.0, min(n_rows, _MOST_ROWS) / _PLATEAU_END))
