"""Which stages a fit runs, and with how much work. Nothing here looks at the machine.

Work is counted in simple steps on one point. Two ordinary cores do about 2e10 a second.
"""

import math

from sbbgpu.boosting.deep_stage import Deep
from sbbgpu.boosting.learner import Problem, StagePlan
from sbbgpu.boosting.stages import Broad, Revising, Smooth
from sbbgpu.programs.stack import Stack

_ROW_BUDGET = 2.2e7
_MIN_ROWS, _PLATEAU_END = 1000, 100_000
_PLATEAU = 2e11  # up to twice this with many classes
_BROAD_ROWS = 50  # per feature; with more, a linear model is not worth trying
_DOUBT = 1.5  # revised stacks vary more between runs, so their best state is often a lucky one
SHARES = (0.05, 0.1, 0.85)
DEEP_ROWS = 0


def plan_stages(problem: Problem, start: Stack | None) -> list[StagePlan]:
    settings, n_outputs = problem.settings, problem.loss.n_outputs
    n_rows, n_features = problem.working_sets.n_rows, problem.working_sets.n_features
    cap, levels, small = settings.max_instructions, settings.levels, max(128, 12 * n_outputs)
    total = settings.effort * _total_budget(n_rows, n_features, n_outputs)

    def plan(name: str, share: float, max_size: int, max_levels: int = levels) -> StagePlan:
        make = {"deep": Deep, "smooth": Smooth, "broad": Broad}.get(name, Revising)
        doubt = _DOUBT if make is Revising and not start else 0.0
        return StagePlan(name, make, share, total * share, max_size, max_levels, doubt, start)

    if start and start.trees:
        return [plan("deep", 1.0, cap)]
    if start:
        cap = min(cap, 4 * small) if levels == 1 else cap
        return [plan("compact" if cap <= 4 * small else "smooth", 1.0, cap)]
    if levels == 1:
        return [plan("team", 1.0, min(cap, 2 * small))]
    if cap <= 4 * small:  # the rest of the work would find little
        shares, sizes = (0.2, 0.5, 0.15), (cap, cap)
    else:
        shares, sizes = SHARES, (small, 2 * small)
    plans = [plan("deep", 2.0, cap)] if cap > small and n_rows >= DEEP_ROWS else []
    plans += [plan("team", shares[0], sizes[0], 1), plan("compact", shares[1], sizes[1])]
    if n_rows <= _BROAD_ROWS * n_features:
        plans.append(plan("broad", 0.25, cap))
    return [*plans, plan("smooth", shares[2], cap)]


def _total_budget(n_rows: int, n_features: int, n_outputs: int) -> float:
    """The work of the stages of voters at `effort=1`. It never grows faster than the rows."""
    size = n_rows * math.sqrt(max(1.0, n_features / 100))
    rising = _ROW_BUDGET * max(size, _MIN_ROWS) * max(1.0, n_outputs / 16)
    plateau = _PLATEAU * min(2.0, math.sqrt(max(1.0, n_outputs / 2)))
    return min(rising, plateau * max(1.0, n_rows / _PLATEAU_END))
