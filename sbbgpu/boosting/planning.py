"""How the default learner spends its rows and its work. Nothing here looks at the machine.

Work is counted in simple steps on one point. Two ordinary cores do about 2e10 a second.
"""

import math
from typing import NamedTuple

import numpy as np

from sbbgpu.boosting.search import CALL_COST, Effort, program_cost
from sbbgpu.settings import AutoSettings
from sbbgpu.variation.random import uniforms

_ROW_BUDGET = 2.2e7
_MIN_ROWS, _PLATEAU_END = 1000, 100_000
_PLATEAU = 2e11  # up to twice this with many classes
_BROAD_ROWS = 50  # per feature; with more, a linear model is not worth trying
_DOUBT = 1.5  # revised stacks vary more between runs, so their best state is often a lucky one
LARGE_ROWS = 50_000  # from here on a fit takes long enough for an early model to matter
_HEAT_POINTS, _HEAT_SHARES = 2048, (1 / 8, 1 / 3)  # the fewest, and their least and most share
_MIN_POINTS = 1024
_WORK_PER_POINT = 20_000  # of a sample, which leaves room for a few thousand programs
_SIBLING_SCORES = 30_000  # rows times classes up to which sibling runs are affordable
_RARE = 5  # a class with fewer rows needs all of them for training


class Stage(NamedTuple):
    name: str  # "team", "compact", "broad" or "deep"
    share: float  # of the work
    max_size: int
    max_levels: int
    doubt: float = 0.0  # its held-out loss is raised by this share over the root of the rows
    warms_up: bool = False  # whether its first rounds are quick and bold


def plan_stages(
    settings: AutoSettings,
    n_rows: int,
    n_features: int,
    n_outputs: int,
    is_warm: bool,
    is_deep_first: bool,
) -> list[Stage]:
    cap, levels = settings.max_instructions, settings.levels
    small = max(128, 12 * n_outputs)
    if is_warm:
        cap = min(cap, 4 * small) if levels == 1 else cap
        return [Stage("compact" if cap <= 4 * small else "deep", 1.0, cap, levels)]
    if levels == 1:
        return [Stage("team", 1.0, min(cap, 2 * small), 1)]
    if cap <= 4 * small:  # the rest of the work would find little
        shares, sizes = (0.2, 0.5, 0.15), (cap, cap)
    else:
        shares, sizes = (0.05, 0.1, 0.85), (small, 2 * small)
    stages = [
        Stage("team", shares[0], sizes[0], 1, _DOUBT),
        Stage("compact", shares[1], sizes[1], levels, _DOUBT),
        Stage("deep", shares[2], cap, levels),
    ]
    if n_rows <= _BROAD_ROWS * n_features:
        stages.insert(2, Stage("broad", 0.25, cap, levels))
    if is_deep_first and cap > 4 * small:
        stages.insert(0, stages.pop()._replace(warms_up=True))
    return stages


def total_budget(n_rows: int, n_features: int, n_outputs: int) -> float:
    """The work for a fit at `effort=1`. It never grows faster than the rows."""
    size = n_rows * math.sqrt(max(1.0, n_features / 100))
    rising = _ROW_BUDGET * max(size, _MIN_ROWS) * max(1.0, n_outputs / 16)
    plateau = _PLATEAU * min(2.0, math.sqrt(max(1.0, n_outputs / 2)))
    return min(rising, plateau * max(1.0, n_rows / _PLATEAU_END))


def plan_effort(
    settings: AutoSettings, n_rows: int, n_outputs: int, work_per_search: float
) -> Effort:
    """The search that the work pays for, within bounds. Its batches grow with the rows."""
    wanted = n_rows / math.sqrt(2 * max(2, n_outputs))  # with many classes, few rows matter to one
    affordable = max(work_per_search / _WORK_PER_POINT, n_rows / 64)
    n_points = settings.n_points or int(max(_MIN_POINTS, min(wanted, affordable, 1 << 18)))
    n_programs = work_per_search / program_cost(9, 0.7 * min(n_points, n_rows))
    n_programs = max(384, min(n_programs, 32768 * settings.effort))
    n_generations = max(6, int(math.sqrt(n_programs / 6)))
    n_children = int(n_programs / n_generations)
    n_heat_points = max(_HEAT_POINTS, int(n_points * _HEAT_SHARES[0]))
    has_heat = n_rows >= LARGE_ROWS and n_heat_points <= n_points * _HEAT_SHARES[1]
    return Effort(
        n_points,
        settings.n_teams or n_children,
        settings.n_generations or n_generations,
        n_heat_points if has_heat else 0,
    )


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
