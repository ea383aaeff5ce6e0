"""What a fitted estimator does: predict, choose from its front, and save itself."""

import copy
import math
import os
import warnings
from collections.abc import Callable, Container
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted, validate_data

from sbbgpu.backends.arrays import beside, off_gpu
from sbbgpu.boosting.front import FrontPoint
from sbbgpu.estimators.inputs import as_rows, checked, is_plain, to_numbers
from sbbgpu.estimators.parameters import Parameters
from sbbgpu.models.container import write_container
from sbbgpu.models.model import Form, Model
from sbbgpu.models.storage import to_arrays
from sbbgpu.programs.operators import opcodes_of
from sbbgpu.reports.readable import Readable
from sbbgpu.reports.subject import Outputs, Subject
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.rows import BATCH_VALUES, join

Finish = Callable[[np.ndarray], np.ndarray]  # from (outputs, rows) results to a value per row

_NAMELESS = "X does not have valid feature names, but {} was fitted with feature names"


class FittedSBB(Readable, Parameters):
    model_: Model
    columns_: Columns
    history_: list[dict[str, Any]]
    target_name_: str | None
    device_: str
    _seed: int
    _front: list[FrontPoint]

    def select(self, max_instructions: int | None = None, *, levels: int | None = None) -> Self:
        """A copy that predicts with the best model on `front_` within the given limits.

        `levels=1` gives a single team of bidders. Nothing is trained.
        """
        check_is_fitted(self)
        if not self._front:
            raise ValueError("only preset='auto' has a front to choose from")
        front = self.front_
        size = math.inf if max_instructions is None else max_instructions
        depth = math.inf if levels is None else levels
        fitting = front[(front["n_instructions"] <= size) & (front["n_levels"] <= depth)]
        if fitting.empty:
            raise ValueError(f"no model on the front is that small:\n{front.head(3)}")
        chosen = copy.copy(self)
        stack = self._front[fitting["validation_loss"].idxmin()].stack
        chosen.model_ = Model(self.model_.features, stack)
        return chosen

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its front to an HDF5 file, atomically. `sbbgpu.load` reads it."""
        check_is_fitted(self)
        forms: list[Form] = [point.stack for point in self._front] or [self.model_.form]
        document = {
            "estimator": type(self).__name__,
            "parameters": self._saved_parameters(),
            **self.columns_.describe(),
            "has_names": hasattr(self, "feature_names_in_"),
            "target": self._describe_target() | {"name": self.target_name_},
            "front": [(point.loss, point.score) for point in self._front],
            "chosen": forms.index(self.model_.form),
            "seed": self._seed,
            "device": self.device_,
            "history": self.history_,
            "census": self._census.to_json(),
        }
        # With the operators that were allowed but went unused, a loaded model can fit again.
        listed: Any = [] if self.operators is None else self.operators
        is_one = isinstance(listed, str) or hasattr(listed, "opcode")
        opcodes = opcodes_of([listed] if is_one else listed)
        write_container(Path(path), document, to_arrays(self.model_.features, forms, opcodes))

    @property
    def n_instructions_(self) -> int:
        """The distinct programs' instructions, plus one per bidder, threshold, action and rate."""
        check_is_fitted(self)
        return self.model_.n_instructions

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the training gain. Unused columns have 0."""
        check_is_fitted(self)
        return self.model_.importances(self.n_features_in_)

    @property
    def front_(self) -> pd.DataFrame:
        """The models that `select` can choose from, smallest first."""
        check_is_fitted(self)
        if not self._front:
            raise AttributeError("only preset='auto' has a front")
        return pd.DataFrame(
            [(p.size, p.stack.n_levels, p.score, p.loss) for p in self._front],
            columns=["n_instructions", "n_levels", "validation_score", "validation_loss"],
        )

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def _name_outputs(self) -> Outputs:
        raise NotImplementedError

    def _subject(self) -> Subject:
        check_is_fitted(self)
        results = (self._census, self.history_, self._front)
        return Subject(self.model_, self.columns_, self._name_outputs(), self._to_numbers, *results)

    def _describe_target(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore_target(self, description: dict[str, Any]) -> int:
        """The inverse of `_describe_target`. Returns the number of outputs."""
        raise NotImplementedError

    def _to_numbers(self, X: Any) -> Any:
        rows = as_rows(off_gpu(X))
        return self._part_to_numbers(rows.read(0, len(rows)))

    def _learn_columns(self, part: Any, old_rules: bool = False) -> Any:
        """Take the columns from `part`, and return its numbers."""
        validate_data(self, part := checked(part), skip_check_array=True)
        self.columns_ = Columns.of(part, old_rules)
        return to_numbers(self.columns_, part)

    def _part_to_numbers(self, part: Any, needed: Container[int] | None = None) -> Any:
        self._check_columns(part := checked(part))
        return to_numbers(self.columns_, part, needed)

    def _check_columns(self, part: Any) -> None:
        """scikit-learn's check takes longer than predicting a row, so the usual cases skip it."""
        names, is_frame = vars(self).get("feature_names_in_"), isinstance(part, pd.DataFrame)
        if is_frame:
            is_usual = names is not None and part.columns.tolist() == names.tolist()
        else:
            is_usual = part.shape[1] == self.n_features_in_
        if not is_usual:
            validate_data(self, part, reset=False, skip_check_array=True)
        elif names is not None and not is_frame:
            warnings.warn(_NAMELESS.format(type(self).__name__), stacklevel=4)

    def _run_model(self, X: Any, finish: Finish) -> np.ndarray:
        """`finish` of the model's results, a part of `X` at a time."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

        if is_plain(X) and not self.columns_.categories:
            self._check_columns(X)
            if X.size <= BATCH_VALUES:  # `as_rows` would double a row's time
                return self._run_part(self.columns_.to_numbers(X), finish)
            convert: Callable[[Any], Any] = self.columns_.to_numbers
        else:
            convert = partial(self._part_to_numbers, needed=self.model_.used_columns)
        X = off_gpu(X) if self.device == "cpu" else X
        with beside(X):
            return join(as_rows(X).map(lambda part: self._run_part(convert(part), finish)))

    def _run_part(self, X: Any, finish: Finish) -> np.ndarray:
        step = BATCH_VALUES // len(self.model_.jobs.roots)  # many classes can outweigh the input
        if X.shape[0] <= step:
            return finish(self.model_.run(X, self.device, self.n_jobs))
        return join([self._run_part(X[i : i + step], finish) for i in range(0, X.shape[0], step)])
