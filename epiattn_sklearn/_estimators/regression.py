"""What the regressors share: reading a numeric target, and predicting it."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from .._base.arguments import RULES, SHARE, number, one_of
from .._base.batches import stack_array
from .._glm.objectives.quantities import LOSSES, Quantities
from .._network.fitting.data import Fitted, Given
from .base import read_batches
from .docstrings import estimator_class
from .table import TableEstimator


@estimator_class
class TableRegressor(RegressorMixin, TableEstimator):
    """The arguments and methods of every network that predicts a number."""

    loss: str = "squared_error"
    quantile: float = 0.5
    power: float = 1.5

    _rules = RULES | {
        "loss": one_of(*LOSSES),
        "quantile": SHARE,
        "power": number("a number from 1 to 2", lambda v: 1 <= v <= 2),
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in LOSSES[3:]
        return tags

    def _learn_target(self, given: Given) -> tuple[Quantities, np.ndarray]:
        """Scale y by these rows, or in a stream as the earlier rows did."""
        asked = Quantities.of(self.loss, self.quantile, self.power)
        is_first, weight = not self.__sklearn_is_fitted__(), given.kept.weight
        objective = asked if is_first else self._objective()
        if (asked.quantile, asked.power) != (objective.quantile, objective.power):
            raise ValueError(
                "loss, quantile or power has changed since training began. Set it "
                "back, or start again with fit or a clone."
            )
        numbers = objective.read(given.kept.target(given.y), len(weight), "y")
        if is_first:
            objective = objective.scaled_to(numbers, weight, given.offset)
        elif objective.is_constant:
            # Until y varies, nothing tells its scale.
            earlier = objective.link(np.array([objective.origin]))
            objective = objective.scaled_to(
                np.append(earlier, numbers), np.append(weight.max(), weight)
            )
        elif objective.is_outgrown(objective.scale(numbers)):
            raise ValueError(
                "y in these rows is on a far larger scale than in the first training "
                "rows, and the model would take very long to follow. Check y's unit, "
                "or start again from rows that cover its whole range."
            )
        return objective, objective.scale(numbers)

    def _objective(self) -> Quantities:
        return Quantities(**self._coding)

    def _keep(self, fitted: Fitted) -> None:
        super()._keep(fitted)
        self._coding = asdict(fitted.model.objective)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows, going on from any earlier training.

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
        self._partial_fit(X, y, sample_weight, self._learn_target)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's prediction, (rows,), in y's units.

        A row's answer never depends on the rows beside it.
        """
        data, batches = read_batches(self, X)
        return stack_array(map(self._model.predict, batches), data.n_rows)
