"""`Subject`: all that explanations and reports know of a classifier, a regressor or a policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sbbgpu.boosting.front import FrontPoint
from sbbgpu.models.census import Census
from sbbgpu.models.model import Model
from sbbgpu.tables.columns import Columns


class Outputs(NamedTuple):
    """What a model's actions stand for. A regressor predicts `center + spread * score`."""

    kind: Literal["classifier", "regressor", "policy"]
    names: Sequence[Any]  # the classes, the target's name, or the actions' names
    center: float = 0.0
    spread: float = 1.0


@dataclass(frozen=True, eq=False)
class Subject:
    model: Model
    columns: Columns
    outputs: Outputs
    to_numbers: Callable[[Any], Any]  # checks a user's rows, and gives what `Model.run` takes
    census: Census
    history: Sequence[dict[str, Any]]
    front: Sequence[FrontPoint] = ()
