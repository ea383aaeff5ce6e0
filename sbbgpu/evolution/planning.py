"""How the default learner spends its rows and its work. Nothing here looks at the machine.

Work is counted in simple steps on one point. Two ordinary cores do about 2e10 a second.
"""

import math
from typing import NamedTuple

import numpy as np

from sbbgpu.evolution.random import uniforms
from sbbgpu.evolution.search import CALL_COST, Effort, program_cost
from sbbgpu.evolution.settings import AutoSettings

_SMALL_BUDGET, _LARGE_BUDGET = 1.8e10, 4e11  # up to 1,000 rows; from about 6,000 to 100,000
_SIBLING_SCORES = 30_000  # rows times classes up to which sibling runs are affordable
_RARE = 5  # a class with fewer rows needs all of them for training


class Stage(NamedTuple):
    name: str  # "team", "compact" or "deep"
    share: float  # of the work
    max_size: int
    max_levels: int


def plan_stages(settings: AutoSettings, n_outputs: int, is_warm: bool) -> list[Stage]:
    cap, levels = settings.max_instructions, settings.levels
    small = max(128, 12 * n_outputs)
    if is_warm:
        return [Stage("compact" if levels == 1 or cap <= 4 * small else "deep", 1.0, cap, levels)]
    if levels == 1:
        return [Stage("team", 1.0, min(cap, 2 * small), 1)]
    if cap <= 4 * small:  # the rest of the work would find little
        shares, sizes = (0.15, 0.35, 0.1), (cap, cap, cap)
    else:
        shares, sizes = (0.05, 0.1, 0.85), (small, 2 * small, cap)
    return list(map(Stage, ("team", "compact", "deep"), shares, sizes, (1, levels, levels)))


def total_budget(n_rows: int, n_features: int, n_outputs: int) -> float:
    """The work for a fit at `effort=1`. Past 100,000 rows it grows in step with them."""
    size = n_rows * math.sqrt(max(1.0, n_features / 100)) * max(1.0, n_outputs / 25)
    rising = _SMALL_BUDGET * max(1.0, n_outputs / 25, (size - 750) / 250)
    return max(min(rising, _LARGE_BUDGET), _LARGE_BUDGET * n_rows / 100_000)


def plan_effort(settings: AutoSettings, n_rows: int, work_per_search: float) -> Effort:
    """The search that the work pays for, within bounds. Its batches grow with the rows."""
    n_points = settings.n_points or min(max(4096, n_rows // 32), 1 << 18)
    n_programs = work_per_search / program_cost(9, 0.7 * min(n_points, n_rows))
    n_programs = max(384, min(n_programs, 32768 * settings.effort))
    n_generations = max(6, int(math.sqrt(n_programs / 6)))
    n_children = int(n_programs / n_generations)
    return Effort(n_points, settings.n_teams or n_children, settings.n_generations or n_generations)


def upkeep(n_rows: int, n_outputs: int) -> float:
    """The work, beside a search, of drawing its sample and trying its result on all rows."""
    return n_rows * (120 + 12 * n_outputs) + 35 * CALL_COST


def hold_out(rng: np.ndarray, targets: np.ndarray, n_outputs: int) -> list[np.ndarray]:
    """Stratified masks of held-out rows, one per run. The first run's stack is the one delivered.

    Where it is affordable that run trains on every row, and its siblings vouch for it.
    """
    n_rows = len(targets)
    ranks = np.empty(n_rows, np.int64)
    ranks[np.lexsort((uniforms(rng, n_rows), targets))] = np.arange(n_rows)
    has_siblings = n_rows * max(2, n_outputs) <= _SIBLING_SCORES
    period = 5 if has_siblings else max(10, n_rows // 50_000)
    n_folds = 1 if n_rows > 2500 or not has_siblings else 2 if n_rows > 1000 else 3
    spare = np.full(n_rows, n_rows >= 2 * period)
    if n_outputs > 1:
        spare &= np.bincount(targets)[targets] >= _RARE
    masks = [spare & (ranks % period == fold) for fold in range(n_folds)]
    masks = [mask for mask in masks if mask.any()]
    return [np.zeros(n_rows, bool), *masks] if has_siblings or not masks else masks
