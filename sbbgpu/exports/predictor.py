"""`Predictor`: all that an export needs to know about an estimator or a policy."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.recfunctions import append_fields
from sklearn.utils.validation import check_is_fitted

from sbbgpu.estimators.classifier import SBBClassifier
from sbbgpu.estimators.regressor import SBBRegressor
from sbbgpu.exports.plan import Plan, make_plan
from sbbgpu.models.model import Model
from sbbgpu.policies.policy import Policy
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import RATED, SQUASHED
from sbbgpu.tables.scaling import MAX_OFFSET


@dataclass(frozen=True)
class Predictor:
    kind: str  # "classifier", "regressor" or "policy"
    columns: Columns
    has_names: bool  # whether it was trained on named columns
    plan: Plan
    chooses: bool  # whether the plan gives a label's index, rather than scores
    n_instructions: int
    labels: np.ndarray  # the classes, or the actions' names
    needs_float64: bool  # whether it reads a column that float32 would blur
    center: float = 0.0  # a regressor predicts `score * spread + center`
    spread: float = 1.0
    action_values: np.ndarray | None = None

    @classmethod
    def of(cls, source: Any) -> "Predictor":
        own: dict[str, Any]
        if isinstance(source, Policy):
            labels = np.array(source.action_names, object)
            own = {"kind": "policy", "labels": labels, "action_values": source.action_values}
        elif isinstance(source, SBBClassifier):
            check_is_fitted(source)
            own = {"kind": "classifier", "labels": source.classes_}
        elif isinstance(source, SBBRegressor):
            check_is_fitted(source)
            own = {"kind": "regressor", "labels": np.zeros(0), **source._describe_target()}
        else:
            raise TypeError(
                "only an SBBClassifier, an SBBRegressor or a Policy can be exported, "
                f"not a {type(source).__name__}"
            )
        return cls(
            columns=source.columns_,
            has_names=hasattr(source, "feature_names_in_"),
            plan=make_plan(source.model_),
            chooses=isinstance(source.model_.form, Hierarchy),
            n_instructions=source.model_.form.n_instructions,
            needs_float64=own["kind"] != "policy" and _reads_fine_detail(source.model_),
            **own,
        )

    @cached_property
    def used_columns(self) -> list[int]:
        return np.unique(self.plan.features.specs["column"]).tolist()

    @cached_property
    def categories(self) -> dict[int, list[str]]:
        """Those of the text columns in use. Nothing of the others is exported."""
        known = self.columns.categories
        return {column: known[column] for column in self.used_columns if column in known}

    @cached_property
    def features(self) -> tuple[np.ndarray, np.ndarray]:
        """The specifications, with a field `rounded`, and the rates that they read, then a 0."""
        features, rates = self.plan.features, self.plan.features.rates
        is_rounded = np.isin(features.specs["column"], features.rounded) | (self.kind == "policy")
        specs = append_fields(features.specs, "rounded", is_rounded, usemask=False)
        rated = specs["kind"] == RATED
        starts, sizes = specs["center"][rated].astype(int), specs["spread"][rated].astype(int)
        tables = [rates[start : start + size] for start, size in zip(starts, sizes, strict=True)]
        specs["center"][rated] = np.cumsum(sizes) - sizes
        return specs, np.concatenate([*tables, np.zeros(1, np.float32)])

    @property
    def label_texts(self) -> list[str]:
        return [x.decode("latin-1") if isinstance(x, bytes) else str(x) for x in self.labels]


def _reads_fine_detail(model: Model) -> bool:
    """Whether a column in use lies so far from 0 that training left it unrounded."""
    specs = model.features.specs[model.form.programs.features]
    specs = specs[(specs["kind"] <= SQUASHED) & ~np.isin(specs["column"], model.features.rounded)]
    return bool((abs(specs["center"]) >= MAX_OFFSET * specs["spread"]).any())
