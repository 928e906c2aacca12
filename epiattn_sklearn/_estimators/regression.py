"""The half of a regressor that knows about a numeric target."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from .._checks.arguments import RULES, SHARE, number, one_of
from .._models.passes import stack_array
from .._objectives.quantities import LOSSES, Quantities
from .._tables import read_weights
from .._training.schedule import Schedule, plan_polish
from .base import NetworkEstimator
from .lessons import HeldOut, Lesson


class NetworkRegressor(RegressorMixin, NetworkEstimator):
    """The methods of a regressor that do not depend on what a row is."""

    _rules = RULES | {
        "loss": one_of(*LOSSES),
        "quantile": SHARE,
        "power": number("a number from 1 to 2", lambda v: 1 <= v <= 2),
    }
    _fitted_state = (*NetworkEstimator._fitted_state, "_coding")  # noqa: SLF001

    #: Whether to train on for the last few percent of the error.
    _polishes = True

    loss: str
    quantile: float
    power: float
    _partial_fit: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in LOSSES[3:]
        return tags

    def _lesson(
        self,
        source: Any,
        y: Any,
        sample_weight: Any,
        read_target: Callable[..., np.ndarray],
        *,
        whole: bool,
    ) -> Lesson:
        """Let the weights count in y's scale too."""
        weight = read_weights(sample_weight, source.n_rows)
        read = partial(read_target, weight=weight[weight > 0])
        lesson = super()._lesson(source, y, sample_weight, read, whole=whole)
        self._coding = asdict(lesson.objective)
        return lesson

    def _schedule(self, model: Any, n_rows: int) -> Schedule:
        schedule = super()._schedule(model, n_rows)
        if not self._polishes or model.objective.has_log_link:
            return schedule
        return plan_polish(self, schedule)

    def _learn_target(self, y: Any, n_rows: int, weight: Any = None) -> np.ndarray:
        blank = Quantities.of(self.loss, self.quantile, self.power)
        numbers = blank.read(y, n_rows, "y")
        self._coding = asdict(blank.scaled_to(numbers, weight))
        return self._objective().scale(numbers)

    def _objective(self) -> Quantities:
        return Quantities(**self._coding)

    def _learn_stream_target(
        self, y: Any, n_rows: int, weight: np.ndarray, *, first: bool
    ) -> np.ndarray:
        if first:
            return self._learn_target(y, n_rows, weight)
        objective = self._objective()
        asked = Quantities.of(self.loss, self.quantile, self.power)
        if (asked.quantile, asked.power) != (objective.quantile, objective.power):
            raise ValueError(
                "loss, quantile or power has changed since training began. Set it "
                "back, or start again with fit or a clone."
            )
        numbers = objective.read(y, n_rows, "y")
        if objective.is_constant:
            # Until y varies, nothing tells its scale.
            earlier = objective.link(np.array([objective.origin]))
            objective = objective.scaled_to(
                np.append(earlier, numbers), np.append(weight.max(), weight)
            )
            self._coding = asdict(objective)
        return objective.scale(numbers)

    def _describe(
        self,
        lesson: Lesson,
        values: np.ndarray,
        held_out: HeldOut | None,
        rng: np.random.Generator,
    ) -> None:
        model, objective = self._model, lesson.objective
        self._coding = asdict(objective)
        if objective.has_log_link and not hasattr(self, "_progress"):
            # The mean of logs is below the log of the mean, so totals would fall short.
            means = (model.draws(v)[:, 0].mean(axis=0) for v in model.split(values))
            outputs = stack_array(means, len(values))
            model.shift(objective.best_shift(outputs, lesson.target, lesson.weight))
        super()._describe(lesson, values, held_out, rng)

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
