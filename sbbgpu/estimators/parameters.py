"""The parameters that the classifier and the regressor share."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

# A model file leaves out those that describe this process or machine, and those that may hold code.
_LOCAL = {"callback", "checkpoint", "device", "n_jobs", "resume", "scheduler"}
HOLD_CODE = {"fitness", "initial_programs"}


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters(BaseEstimator):
    """`SBBClassifier` describes them."""

    preset: str = "auto"
    max_instructions: int | None = None
    time_limit: float | None = None
    device: str = "auto"
    n_jobs: int | None = None
    warm_start: bool = False
    random_state: int | np.random.RandomState | None = None
    callback: Callable[[dict[str, Any]], object] | None = None
    checkpoint: str | os.PathLike[str] | None = None
    resume: bool = False
    scheduler: str | None = None
    working_rows: int | None = None
    initial_programs: Any = None
    fitness: Callable[..., Any] | None = None
    operators: Sequence[Any] | None = None
    effort: float | None = None
    learning_rate: float | None = None
    levels: int | None = None
    n_generations: int | None = None
    n_points: int | None = None
    n_teams: int | None = None
    max_team_size: int | None = None
    max_program_length: int | None = None
    n_registers: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _saved_parameters(self) -> dict[str, Any]:
        unsaved = _LOCAL | HOLD_CODE
        parameters = {k: v for k, v in self.get_params(deep=False).items() if k not in unsaved}
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        return _plain(parameters)


def _plain(value: Any) -> Any:
    """`value` in JSON's types. An operator becomes its name."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Collection) and not isinstance(value, str):
        return [
            _plain(item)
            for item in (sorted(value, key=_plain) if isinstance(value, Set) else value)
        ]
    return value.item() if isinstance(value, np.generic) else getattr(value, "name", value)
