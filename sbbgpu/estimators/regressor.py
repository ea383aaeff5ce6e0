"""`SBBRegressor`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from sbbgpu.backends.arrays import off_gpu
from sbbgpu.boosting.losses import SquaredLoss
from sbbgpu.estimators.base import Training
from sbbgpu.estimators.streams import StreamSBB
from sbbgpu.programs.stack import Stack
from sbbgpu.reports.subject import Outputs


class SBBRegressor(RegressorMixin, StreamSBB):
    """Piecewise regression by evolved programs that bid in teams.

    In each team the highest bid claims the row, and adds its bid times the team's real-valued
    action to the prediction. The parameters and attributes are those of `SBBClassifier` with
    `preset="auto"`, less what concerns classes.
    """

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Go on evolving, on this batch and the rows just before it. The model follows drift."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        return self._run_model(X, lambda scores: self._decode_targets(scores[0]))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the variance that is explained."""
        return super().score(X, off_gpu(y), off_gpu(sample_weight))

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray, is_warm: bool) -> None:
        if not is_warm:
            y = _as_reals(y)
            unit = float(abs(y[weights > 0]).max()) or 1.0  # keeps the squares in range
            mean = np.average(y / unit, weights=weights)
            spread = np.sqrt(np.average(np.square(y / unit - mean), weights=weights))
            self._center, self._spread = float(mean) * unit, float(spread) * unit or 1.0

    def _decode_targets(self, targets: np.ndarray) -> np.ndarray:
        return targets.astype(np.float64) * self._spread + self._center

    def _encode_targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (_as_reals(y) - self._center) / self._spread, weights

    def _follow_targets(self, y: np.ndarray, weights: np.ndarray, stack: Stack) -> Stack:
        center, spread = self._center, self._spread
        self._learn_targets(y, weights, is_warm=False)
        ratio, shift = spread / self._spread, (center - self._center) / self._spread
        if not (ratio < 1e6 and abs(shift) < 1e6):  # nothing of the old scale is of use
            return Stack.of([], [0.0])
        return replace(stack, scales=stack.scales * ratio, offsets=stack.offsets * ratio + shift)

    def _loss(self) -> SquaredLoss:
        return SquaredLoss()

    def _train(self, training: Training) -> None:
        if self.preset != "auto":
            raise ValueError(f"regression has only preset='auto', not {self.preset!r}")
        self._train_stacks(training)

    def _name_outputs(self) -> Outputs:
        return Outputs("regressor", [self.target_name_ or "y"], self._center, self._spread)

    def _describe_target(self) -> dict[str, Any]:
        return {"center": self._center, "spread": self._spread}

    def _restore_target(self, description: dict[str, Any]) -> int:
        self._center, self._spread = float(description["center"]), float(description["spread"])
        if not np.isfinite([self._center, self._spread]).all():
            raise ValueError("the target's scale is not finite")
        return 1


def _as_reals(y: np.ndarray) -> np.ndarray:
    try:
        y = y.astype(np.float64) if y.dtype.kind in "OSU" else y
    except ValueError as error:
        raise ValueError(f"y must be numbers ({error}); for classes, use SBBClassifier") from None
    return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
