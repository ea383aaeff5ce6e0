"""`SBBRegressor`."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from sbbgpu.estimators.base import Training
from sbbgpu.estimators.stacks import StackSBB
from sbbgpu.reports.subject import Outputs
from sbbgpu.tasks.losses import SquaredLoss


class SBBRegressor(RegressorMixin, StackSBB):
    """Piecewise regression by evolved programs that bid in teams.

    In each team the highest bid claims the row, and adds its bid times the team's real-valued
    action to the prediction. The parameters and attributes are those of `SBBClassifier` with
    `preset="auto"`, less what concerns classes.
    """

    def predict(self, X: Any) -> np.ndarray:
        return self._run_model(
            X, lambda scores: scores[0].astype(float) * self._spread + self._center
        )

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray, is_warm: bool) -> None:
        if not is_warm:
            y = _as_reals(y)
            unit = float(abs(y[weights > 0]).max()) or 1.0  # keeps the squares in range
            mean = np.average(y / unit, weights=weights)
            spread = np.sqrt(np.average(np.square(y / unit - mean), weights=weights))
            self._center, self._spread = float(mean) * unit, float(spread) * unit or 1.0

    def _encode_targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (_as_reals(y) - self._center) / self._spread, weights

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
    return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
