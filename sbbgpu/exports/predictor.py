"""`Predictor`: all that an export needs to know about an estimator or a policy."""

from typing import Any

import numpy as np
from numpy.lib.recfunctions import append_fields

from sbbgpu.backends.feature_kinds import RATED, SQUASHED
from sbbgpu.exports.plan import make_plan
from sbbgpu.models.model import Model
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.trees import Trees
from sbbgpu.reports.readable import Readable
from sbbgpu.tables.features import Features
from sbbgpu.tables.scaling import MAX_OFFSET


class Predictor:
    def __init__(self, source: Any) -> None:
        if not isinstance(source, Readable):
            raise TypeError(
                "only an SBBClassifier, an SBBRegressor or a Policy can be exported, "
                f"not a {type(source).__name__}"
            )
        subject = source._subject()
        model, self.columns = subject.model, subject.columns
        self.kind, names, self.center, self.spread = subject.outputs
        actions = names if self.kind == "policy" else []
        self.labels: np.ndarray = getattr(source, "classes_", np.array(actions, object))
        self.action_values: np.ndarray | None = getattr(source, "action_values", None)
        self.has_names = hasattr(source, "feature_names_in_")
        self.n_instructions = model.n_instructions
        self.needs_float64 = self.kind != "policy" and _reads_fine_detail(model)

        form = model.compact_form
        self.trees = form.trees if isinstance(form, Stack) else Trees()
        self.plan = make_plan(model, self.trees)
        self.chooses = isinstance(form, Hierarchy)  # the plan gives an index, and no scores
        self.specs, self.rates = _pack(self.plan.features, rounds_all=self.kind == "policy")
        self.used_columns: list[int] = np.unique(self.specs["column"]).tolist()
        known = self.columns.categories  # those of idle columns are not exported
        self.categories = {column: known[column] for column in self.used_columns if column in known}

    @property
    def label_texts(self) -> list[str]:
        return [x.decode("latin-1") if isinstance(x, bytes) else str(x) for x in self.labels]


def _pack(features: Features, rounds_all: bool) -> tuple[np.ndarray, np.ndarray]:
    """The specifications, with a field `rounded`, and only the rates that they read, then a 0."""
    is_rounded = np.isin(features.specs["column"], features.rounded) | rounds_all
    specs = append_fields(features.specs, "rounded", is_rounded, usemask=False)
    rated = specs["kind"] == RATED
    starts, sizes = specs["center"][rated].astype(int), specs["spread"][rated].astype(int)
    tables = [features.rates[at : at + size] for at, size in zip(starts, sizes, strict=True)]
    specs["center"][rated] = np.cumsum(sizes) - sizes
    return specs, np.concatenate([*tables, np.zeros(1, np.float32)])


def _reads_fine_detail(model: Model) -> bool:
    """Whether a column in use lies so far from 0 that training left it unrounded."""
    specs = model.features.specs[model.form.features]
    specs = specs[(specs["kind"] <= SQUASHED) & ~np.isin(specs["column"], model.features.rounded)]
    return bool((abs(specs["center"]) >= MAX_OFFSET * specs["spread"]).any())
