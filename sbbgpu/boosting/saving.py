"""A fit's `State` as a checkpoint's document and arrays, and back. Reading checks every index."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from sbbgpu.boosting.learner import Problem
from sbbgpu.boosting.pool import Pool
from sbbgpu.boosting.state import Candidate, Progress, RunState, State
from sbbgpu.programs.encoding import INSTRUCTION
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.stack import Members, Voter
from sbbgpu.programs.teams import as_indices
from sbbgpu.programs.trees import Trees

STATE_VERSION = 2  # raise it when a state would go on differently; 1 was a journal of searches

Arrays = Mapping[str, np.ndarray]


def write_state(state: State) -> tuple[Any, dict[str, np.ndarray]]:
    """Stacks share most of their voters, which are therefore listed once."""
    inherited = tuple(Voter(output, members, 0.0) for output, members in state.inherited)
    groups = [inherited, *(run.voters for run in (*state.runs, *(c.run for c in state.candidates)))]
    voters = {id(voter): voter for group in groups for voter in group}
    numbers = {key: number for number, key in enumerate(voters)}
    members = [member for voter in voters.values() for member in voter.members]
    arrays = {
        "code": np.frombuffer(b"".join(member.tobytes() for member in members), INSTRUCTION),
        "lengths": np.array(list(map(len, members)), np.int32),
        "members": np.array([len(voter.members) for voter in voters.values()], np.int32),
        "outputs": np.array([voter.output for voter in voters.values()], np.int32),
        "scales": np.array([voter[2:] for voter in voters.values()], np.float64).reshape(-1, 2),
        "voters": np.array([numbers[id(voter)] for group in groups for voter in group], np.int32),
        "group_sizes": np.array(list(map(len, groups)), np.int32),
    }
    # Within a stage, each candidate's trees are the first ones of the last candidate's.
    last: dict[Any, RunState] = {c.stage: c.run for c in state.candidates}
    for name, run in (last | dict(enumerate(state.runs))).items():
        if trees := run.first_trees():
            arrays |= trees.to_arrays(f"{name}.") | {f"{name}.code": trees.programs.code}
    for index, run in enumerate(state.runs):
        if run.pool:
            arrays |= {f"{index}.pool.{name}": array for name, array in run.pool._asdict().items()}
    document = {
        "version": STATE_VERSION,
        **{name: getattr(state, name) for name in ("rng", "stage", "set_index")},
        "progress": asdict(state.progress),
        "runs": [run.offsets for run in state.runs],
        "candidates": [(*c[:5], c.run.offsets, c.run.n_trees) for c in state.candidates],
    }
    return document, arrays


def read_state(document: Any, arrays: Arrays, problem: Problem) -> State:
    """The inverse of `write_state`. Raises ValueError for a faulty or a newer one."""
    try:
        version = document.get("version", 1)
        if version <= STATE_VERSION:
            return (_read if version == STATE_VERSION else _migrate)(document, arrays, problem)
    except (LookupError, TypeError, ValueError, OverflowError, AttributeError) as error:
        raise ValueError(f"the checkpoint is damaged: {error}") from None
    raise ValueError(
        f"the checkpoint's state has version {version}, but this release reads versions 1 to "
        f"{STATE_VERSION}; upgrade sbbgpu"
    )


def _migrate(document: Any, arrays: Arrays, problem: Problem) -> State:
    """A journal lists what each search of each round found. A new fit takes over those teams."""
    rounds = _split(_read_teams(arrays, problem), arrays["searches"])
    found = [(seat % problem.loss.n_outputs, t) for teams in rounds for seat, t in enumerate(teams)]
    return State(problem.seed, inherited=[(output, team) for output, team in found if team])


def _read(document: Any, arrays: Arrays, problem: Problem) -> State:
    n_outputs, teams = problem.loss.n_outputs, _read_teams(arrays, problem)
    outputs = as_indices(arrays["outputs"], "outputs", 0, n_outputs).tolist()
    scales = _finite(arrays["scales"], (len(teams), 2))
    voters = [Voter(o, team, *s) for o, team, s in zip(outputs, teams, scales, strict=True)]
    listed = [voters[i] for i in as_indices(arrays["voters"], "voters", 0, len(voters)).tolist()]
    inherited, *groups = map(tuple, _split(listed, arrays["group_sizes"]))
    runs, trees_of = [], functools.cache(lambda stage: _read_trees(arrays, f"{stage}.", problem))
    for index, offsets in enumerate(document["runs"]):
        own, pool = _read_trees(arrays, f"{index}.", problem), _read_pool(arrays, index, problem)
        runs.append(RunState(groups[index], _finite(offsets, n_outputs), own, len(own), pool))
    candidates = []
    for group, entry in zip(groups[len(runs) :], document["candidates"], strict=True):
        stage, size, n_levels, loss, score, offsets, n_trees = entry
        figures = (str(stage), int(size), int(n_levels), float(loss), float(score))
        trees = trees_of(stage)
        n_trees = range(len(trees) + 1).index(n_trees)
        candidates.append(
            Candidate(*figures, RunState(group, _finite(offsets, n_outputs), trees, n_trees))
        )
    progress = Progress(**document["progress"])
    for name, default in vars(Progress()).items():
        value = getattr(progress, name)
        _finite(value, -1 if isinstance(default, list) else 1)
        setattr(progress, name, type(default)(value))
    rng, stage = int(np.uint64(document["rng"])), int(np.uint8(document["stage"]))
    set_index = range(problem.working_sets.n_sets).index(document["set_index"])
    return State(rng, stage, set_index, progress, runs, candidates, [v[:2] for v in inherited])


def _read_teams(arrays: Arrays, problem: Problem) -> list[Members]:
    code = _programs(arrays["code"][:, None], problem).code[:, 0].copy()
    if not code["op"].all():
        raise ValueError("a program is malformed")
    return list(map(tuple, _split(_split(code, arrays["lengths"]), arrays["members"])))


def _read_trees(arrays: Arrays, prefix: str, problem: Problem) -> Trees:
    if f"{prefix}code" not in arrays:
        return Trees()
    programs = _programs(arrays[f"{prefix}code"], problem)
    return Trees.from_arrays(arrays, prefix, programs, problem.loss.n_outputs)


def _read_pool(arrays: Arrays, index: int, problem: Problem) -> Pool | None:
    if f"{index}.pool.code" not in arrays:
        return None
    pool = Pool(*(arrays[f"{index}.pool.{name}"] for name in Pool._fields))
    empty = Pool.empty(problem.settings.max_program_length + 1)
    is_alike = [(a.shape, a.dtype) == (b.shape, b.dtype) for a, b in zip(pool, empty, strict=True)]
    if not all(is_alike) or not (pool.edges[:, 1:] >= pool.edges[:, :-1]).all():
        raise ValueError("a pool is malformed")
    _programs(pool.code, problem)
    _finite(pool.usage, -1)
    return pool


def _programs(code: np.ndarray, problem: Problem) -> Programs:
    if (programs := Programs(code)).n_features > problem.working_sets.n_features:
        raise ValueError("a program reads a feature that is not defined")
    return programs


def _finite(values: Any, shape: Any) -> tuple:
    array = np.array(values, np.float64).reshape(shape)
    if not (abs(array) < 1e38).all():
        raise ValueError("a number is impossible")
    return tuple(array.tolist())


def _split(items: Sequence | np.ndarray, sizes: np.ndarray) -> list[Any]:
    ends = [0, *itertools.accumulate(as_indices(sizes, "sizes", 0, len(items) + 1).tolist())]
    if ends[-1] != len(items):
        raise ValueError("its parts do not add up")
    return [items[start:stop] for start, stop in itertools.pairwise(ends)]
