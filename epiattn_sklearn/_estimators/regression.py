"""The half of a regressor that knows about a numeric target."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from .._base.arguments import RULES, SHARE, number, one_of
from .._base.batches import stack_array
from .._base.messages import warn
from .._glm.objectives.quantities import LOSSES, Quantities
from .._network.training.data import FitState, HeldOut
from .base import NetworkEstimator


class NetworkRegressor(RegressorMixin, NetworkEstimator):
    """The methods of a regressor that do not depend on what a row is."""

    _rules = RULES | {
        "loss": one_of(*LOSSES),
        "quantile": SHARE,
        "power": number("a number from 1 to 2", lambda v: 1 <= v <= 2),
    }
    _fitted_state = (*NetworkEstimator._fitted_state, "_coding")  # noqa: SLF001

    loss: str
    quantile: float
    power: float
    _partial_fit: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in LOSSES[3:]
        return tags

    @property
    def _is_precise(self) -> bool:
        """Whether to spend longer on the last few percent of the error."""
        return not self._objective().has_log_link

    def _learn_target(
        self, y: Any, weight: np.ndarray, offset: Any = None
    ) -> np.ndarray:
        blank = Quantities.of(self.loss, self.quantile, self.power)
        numbers = blank.read(y, len(weight), "y")
        self._coding = asdict(blank.scaled_to(numbers, weight, offset))
        return self._objective().scale(numbers)

    def _objective(self) -> Quantities:
        return Quantities(**self._coding)

    def _learn_stream_target(
        self, y: Any, weight: np.ndarray, offset: Any, *, first: bool
    ) -> np.ndarray:
        if first:
            return self._learn_target(y, weight, offset)
        objective = self._objective()
        asked = Quantities.of(self.loss, self.quantile, self.power)
        if (asked.quantile, asked.power) != (objective.quantile, objective.power):
            raise ValueError(
                "loss, quantile or power has changed since training began. Set it "
                "back, or start again with fit or a clone."
            )
        numbers = objective.read(y, len(weight), "y")
        if objective.is_constant:
            # Until y varies, nothing tells its scale.
            earlier = objective.link(np.array([objective.origin]))
            objective = objective.scaled_to(
                np.append(earlier, numbers), np.append(weight.max(), weight)
            )
            self._coding = asdict(objective)
        elif objective.is_outgrown(objective.scale(numbers)):
            warn(
                "y in these rows is on a far larger scale than in the first training "
                "rows, and the model would take very long to follow. Check y's unit, "
                "or start again from rows that cover its whole range."
            )
        return objective.scale(numbers)

    def _calibrate(self, fit: FitState, held_out: HeldOut | None) -> None:
        model, data = self._model, fit.data
        self._coding = asdict(data.objective)
        if (row := data.objective.dominant_row(data.target)) is not None:
            warn(
                f"y is {data.objective.decode(data.target.values[row]):.6g} at row "
                f"position {data.origin[row]}, which is so far from all other rows "
                "that it can decide the fit. If it is a total or a mistake, remove "
                "it. If it is real, loss='absolute_error' resists it."
            )
        if data.objective.has_log_link and data.whole:
            # The mean of logs is below the log of the mean, so totals would fall short.
            means = (
                model.draws(v)[:, 0].mean(axis=0) for v in model.split(data.values)
            )
            outputs = stack_array(means, len(data.values))
            model.shift(data.objective.best_shift(outputs, *data.weighted[:2]))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one pass over these rows, going on from any earlier training.

        The scale of y, and the columns' roles, knots and levels, are those of the
        first call, or of an earlier `fit`, so make the first rows many and typical.
        Nothing is held out and nothing stops early.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            The next rows.
        y : array-like of shape (rows,)
            Their targets.
        sample_weight : array-like of shape (rows,), optional
            Only their ratios within the call matter, unless `frequency_weights`.

        Returns
        -------
        self
            The regressor, without a `feature_relevance_`. A call that raises leaves
            it as it was.
        """
        self._partial_fit(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's prediction, (rows,), in y's units.

        A row's answer never depends on the rows beside it.
        """
        data, passes = self._passes(X)
        model = self._model
        return stack_array((model.combine(model.draws(v)) for v in passes), data.n_rows)
