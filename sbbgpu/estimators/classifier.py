"""`SBBClassifier`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from sbbgpu.backends.arrays import off_gpu
from sbbgpu.boosting.losses import LogLoss
from sbbgpu.estimators.base import Training
from sbbgpu.estimators.streams import StreamSBB, has_streams
from sbbgpu.estimators.thesis import ThesisSBB
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.reports.subject import Outputs

MAX_CLASSES = 1000


@dataclass(kw_only=True, eq=False, repr=False)
class SBBClassifier(ClassifierMixin, ThesisSBB, StreamSBB):
    """A classifier made of evolved programs that bid in teams.

    Parameters
    ----------
    preset : "auto" or "thesis"
        "auto" grows a stack of teams against held-out rows. "thesis" is the published algorithm.
    max_instructions : int or None
        A cap on `n_instructions_`.
    class_weight : "balanced", dict or None
        Multiplies `sample_weight`. The thesis preset always treats classes equally.
    time_limit : float or None
        Seconds after which to stop. Without it, a seed fixes the model.
    device : "auto", "cpu", "cuda" or "cuda:N"
    n_jobs : int or None
        CPU threads. Neither this nor `device` changes the model.
    warm_start : bool
        Whether `fit` carries on from the fitted model.
    random_state : int, RandomState or None
    callback : callable or None
        Called with each new record of `history_`. Returning True ends the fit.
    checkpoint : path or None
        A file that is renewed as the fit goes on.
    resume : bool
        Whether to go on from `checkpoint`, to the model of an undisturbed fit.
    working_rows : int or None
        The most rows to train on at a time.
    scheduler : str or None
        The address of a Dask cluster over which to spread the rows.

    The others set the search, and None means the preset's value; see docs/estimators.md.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_, feature_importances_ : as in scikit-learn.
    n_instructions_ : the size of the model.
    front_ : a data frame of sizes and validation scores, from which `select` chooses.
    history_ : a dict per round or generation.
    device_ : where the full training set was evaluated.
    """

    class_weight: str | dict[Any, float] | None = None

    @available_if(has_streams)
    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Go on evolving, on this batch and the rows just before it. The model follows drift.

        The first call needs `classes` if its batch lacks some of them.
        """
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row. Of equal scores or bids, the first wins."""
        return self._run_model(X, self._to_classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """A softmax of the scores, as (rows, classes). The thesis preset gives only 0 and 1."""
        return self._run_model(X, self._to_probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        return super().score(X, off_gpu(y), off_gpu(sample_weight))

    def _to_classes(self, results: np.ndarray) -> np.ndarray:
        return self.classes_[results[0] if self._chooses else results.argmax(axis=0)]

    def _to_probabilities(self, results: np.ndarray) -> np.ndarray:
        if self._chooses:
            return (np.arange(len(self.classes_)) == results.T).astype(np.float64)
        scores = results.astype(np.float64)  # SciPy's softmax is slow on one row
        scores -= np.maximum.reduce(scores)
        odds = np.exp(scores.T, order="C")
        odds /= np.add.reduce(odds, axis=1, keepdims=True)
        return odds

    @property
    def _chooses(self) -> bool:
        return isinstance(self.model_.form, Hierarchy)

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray, is_warm: bool) -> None:
        if not is_warm:
            self.classes_: np.ndarray = _find_classes(y)
        if isinstance(self.class_weight, dict):
            self._factors = _class_factors(self.class_weight, self.classes_)
        elif self.class_weight == "balanced":
            totals = np.bincount(self._labels(y), weights, len(self.classes_))
            self._factors = 1 / np.where(totals > 0, totals, 1)
        elif self.class_weight is None:
            self._factors = np.ones(len(self.classes_))
        else:
            raise ValueError(
                f"class_weight must be 'balanced', a dict or None, not {self.class_weight!r}"
            )

    def _decode_targets(self, targets: np.ndarray) -> np.ndarray:
        return self.classes_[targets]

    def _encode_targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels = self._labels(y)
        return labels, weights * self._factors[labels]

    def _learn_classes(
        self, y: np.ndarray, weights: np.ndarray, classes: Any, is_warm: bool
    ) -> None:
        if classes is not None:
            classes = _find_classes(np.asarray(classes).ravel())
            if is_warm and classes.tolist() != self.classes_.tolist():
                raise ValueError(f"classes must stay {self.classes_.tolist()}")
            self.classes_, is_warm = classes, True
        super()._learn_classes(y, weights, classes, is_warm)

    def _labels(self, y: np.ndarray) -> np.ndarray:
        """Each row's position in `classes_`."""
        codes, distinct = pd.factorize(y)
        known = pd.Index(self.classes_.tolist(), object)
        labels = known.get_indexer(pd.Index(distinct.tolist(), object))
        if labels.min() < 0:
            raise ValueError(
                f"training cannot add the class {distinct.item(labels.argmin())!r} to a model; "
                "fit afresh, or give the first partial_fit all the classes"
            )
        return labels[codes]

    def _loss(self) -> LogLoss:
        return LogLoss(len(self.classes_))

    def _train(self, training: Training) -> None:
        if self.preset == "auto":
            self._train_stacks(training)
        elif self.preset == "thesis":
            self._train_hierarchy(training, len(self.classes_))
        else:
            raise ValueError(f"preset must be 'auto' or 'thesis', not {self.preset!r}")

    def _name_outputs(self) -> Outputs:
        return Outputs("classifier", pd.Series(self.classes_).tolist())  # times stay times

    def _saved_parameters(self) -> dict[str, Any]:
        parameters = super()._saved_parameters()
        if isinstance(self.class_weight, dict):  # JSON has only text keys
            parameters["class_weight"] = _class_factors(self.class_weight, self.classes_).tolist()
        return parameters

    def _describe_target(self) -> dict[str, Any]:
        classes = self.classes_
        values = classes.astype(np.int64) if classes.dtype.kind in "mM" else classes
        if classes.dtype.kind == "S":
            values = np.char.decode(classes, "latin-1")
        labels = [v.item() if isinstance(v, np.generic) else v for v in values]
        if not all(isinstance(label, str | int | float) for label in labels):
            raise ValueError("only classes that are text, numbers or times can be saved")
        return {"classes": labels, "dtype": classes.dtype.str}

    def _restore_target(self, description: dict[str, Any]) -> int:
        labels, dtype = description["classes"], np.dtype(description["dtype"])
        if dtype.kind not in "biufmMOSU":
            raise ValueError(f"classes cannot be of type {dtype}")
        if dtype.kind == "S":
            labels = np.char.encode(labels, "latin-1")
        self.classes_ = np.array(labels, dtype).ravel()
        if isinstance(self.class_weight, list):
            self.class_weight = dict(zip(self.classes_, self.class_weight, strict=True))
        return len(self.classes_)


def _class_factors(class_weight: dict[Any, float], classes: np.ndarray) -> np.ndarray:
    """1 for a class without a weight. scikit-learn's helper would mistake "007" for 7."""
    n_matched = sum(label in class_weight for label in classes)
    if n_matched < min(len(classes), len(class_weight)):
        strays = set(class_weight).difference(classes)
        raise ValueError(f"class_weight names {strays}, but the classes are {classes}")
    return np.array([class_weight.get(label, 1) for label in classes], np.float64)


def _find_classes(y: np.ndarray) -> np.ndarray:
    distinct = y[~pd.Series(y).duplicated().to_numpy()]
    try:
        classes = np.sort(distinct)
    except TypeError:  # labels of mixed types
        classes = distinct[np.argsort([repr(label) for label in distinct])]
    if y.dtype.kind == "f" and not np.isfinite(classes).all():
        raise ValueError("y contains infinity")
    if y.dtype.kind == "f" and (classes % 1).any() and len(classes) > min(20, len(y) // 2):
        raise ValueError("Unknown label type: continuous. For real values, use SBBRegressor")
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(
            f"y must have 2 to {MAX_CLASSES:,} classes, but has {len(classes):,} class(es)"
        )
    return classes
