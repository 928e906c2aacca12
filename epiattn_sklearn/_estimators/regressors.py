"""The three table regressors, of which one learns the size of its errors."""

import math
from collections.abc import Iterator
from dataclasses import asdict, field
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from .._base.arguments import RULES, SHARE, number, one_of
from .._base.batches import stack_array, stack_rows
from .._base.messages import counted
from .._glm.objectives.quantities import LOSSES, Quantities
from .._network.fitting.data import Fitted, Given
from .._network.models.spread import Errors, Spread, measure_answers
from .._network.models.table import TableModel
from ..nn._ambient import plain_torch
from .abstention.labels import uncertainty_frame, uncertainty_limit
from .base import fitted_of, read_batches, withholds_novel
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


@estimator_class
class EpiAttentionRegressor(TableRegressor):
    """A regressor in which context columns decide how much each feature counts.

    With no spec, the categorical columns gate the numeric ones. A table of only one
    kind is gated as in `SelfEpiAttentionRegressor`, with a warning.

    Parameters
    ----------
    $loss
    $specs
    $parameters_and_attributes

    Examples
    --------
    >>> from epiattn_sklearn import EpiAttentionRegressor
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = EpiAttentionRegressor(context_columns="sex", max_iter=5, random_state=0)
    >>> model = model.fit(X, y)
    >>> model.feature_relevance(X[:3]).shape
    (3, 9)
    """

    context_columns: Any = None


@estimator_class
class SelfEpiAttentionRegressor(TableRegressor):
    """A regressor in which each column is gated by all the others.

    Parameters
    ----------
    $loss
    $self
    $parameters_and_attributes

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from epiattn_sklearn import SelfEpiAttentionRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionRegressor(max_iter=5, random_state=0).fit(X, y)
    >>> model.feature_relevance_.shape
    (442, 10)
    """

    _default_context = "features"


@estimator_class
class UncertaintyAttentionRegressor(TableRegressor):
    """A regressor that learns how far it errs in each row, and gives intervals.

    With no spec each column is gated by all the others, and with one the roles are
    as in `EpiAttentionRegressor`. A prediction is the mean output over draws
    of the gates and of dropout. The draws are fixed in `fit` and shared by all rows,
    so predictions repeat. A second, smaller network learns the size of the errors.

    Parameters
    ----------
    $loss
    $specs
    $draws
    $parameters_and_attributes

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from epiattn_sklearn import UncertaintyAttentionRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = UncertaintyAttentionRegressor(max_iter=5, random_state=0).fit(X, y)
    >>> model.predict_interval(X[:3], confidence_level=0.8).shape
    (3, 2)
    """

    context_columns: Any = None
    variant: str = "ua"
    n_draws: int = 30
    cell_error_rate: float = 0.005

    _default_context = "all"
    _model: Any = field(init=False)
    _spread: Any = field(init=False)
    _errors: Errors = field(init=False)

    def _in_units(
        self, aleatoric: np.ndarray, epistemic: np.ndarray, total: np.ndarray
    ) -> dict[str, Any]:
        """Return the measures of uncertainty as users see them."""
        scale = self._model.objective.unit * math.sqrt(self._errors.factor)
        variances = {"aleatoric": aleatoric, "epistemic": epistemic, "total": total}
        # The square of a huge unit may be infinite where the unit is not.
        with np.errstate(over="ignore"):
            found = {name: v * scale * scale for name, v in variances.items()}
        return found | {"std": np.sqrt(total) * scale}

    def _uncertainty(
        self, batches: Iterator[np.ndarray], n_rows: int, *, novel: bool = False
    ) -> dict[str, Any]:
        """Return each row's "prediction", its uncertainty and, if asked, "novel"."""
        model = self._model
        each = (
            measure_answers(model, self._spread, v)
            | ({"novel": model.novel(v)} if novel else {})
            for v in batches
        )
        found = stack_rows(each, n_rows)
        # The errors on held-out rows scale the other variances, but not these two.
        factor = self._errors.factor or np.inf
        added = found["inferred"] / factor
        epistemic = found["epistemic"] + added + found["trend"] / factor
        total = found["aleatoric"] + epistemic
        found["inferred"] = added / total
        return found | self._in_units(found["aleatoric"], epistemic, total)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_spread" in state:
            coding = asdict(self._spread.objective)
            state["_spread"] = {"model": self._spread.to_state(), "coding": coding}
            state["_errors"] = self._errors.summarised()._asdict()
        return state

    @plain_torch(building=True)
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_spread" in state:
            objective = Quantities(**self._spread["coding"])
            self._spread = TableModel.from_state(self._spread["model"], objective)
            self._errors = Errors(**vars(self)["_errors"])

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return each row's prediction in y's units, and perhaps its likely error.

        A row's answer never depends on the rows beside it.

        Parameters
        ----------
        $rows_like_fit
        return_std : bool, default=False
            Also return the spread.

        Returns
        -------
        prediction : ndarray of shape (rows,)
        std : ndarray of shape (rows,)
            The root mean square of y less the prediction, in rows like this one. Only
            with `return_std`.
        """
        if not return_std:
            return super().predict(X)
        data, batches = read_batches(self, X)
        found = self._uncertainty(batches, data.n_rows)
        return found["prediction"], found["std"]

    def predict_interval(self, X: Any, confidence_level: float = 0.9) -> np.ndarray:
        """Return a range for each row that should hold its y.

        The width follows the row's spread. The shape and scale are those of the errors
        on the rows that `fit` held out, so skewed errors give a skewed interval. That
        is an estimate: for a guarantee, wrap the regressor in MAPIE.

        Parameters
        ----------
        $rows_like_fit
        confidence_level : float, default=0.9
            The share of rows, by their training weights, that the ranges should hold.
            It is refused if too few rows were held out to tell.

        Returns
        -------
        ndarray of shape (rows, 2)
            The lower and upper ends, with the prediction between them. Under a log
            link they are never negative.
        """
        SHARE.check(confidence_level, "confidence_level")
        data, batches = read_batches(self, X)
        found = self._uncertainty(batches, data.n_rows)
        if cause := shortfall(self, confidence_level):
            raise ValueError(cause)
        # What inferred cells add is normal, whatever the shape of the errors.
        share = found["inferred"][:, None]
        bounds = self._errors.bounds(confidence_level)
        normal = ndtri(0.5 + confidence_level / 2)
        reach = np.hypot(np.sqrt(1 - share) * bounds, np.sqrt(share) * normal)
        reach = found["std"][:, None] * reach * [-1, 1]
        ends = np.asarray(found["prediction"][:, None] + reach)
        return ends.clip(0) if self._model.objective.has_log_link else ends

    def predict_uncertainty(self, X: Any) -> pd.DataFrame:
        """Measure the uncertainty about each row.

        Parameters
        ----------
        $rows_like_fit

        Returns
        -------
        DataFrame of shape (rows, 5)
            ``aleatoric`` is the variance of the error that is usual in such rows, and
            ``epistemic`` that of the prediction over members and draws. Both are in
            y's units squared, and are scaled together so that their sum, ``total``,
            matches the squared errors on held-out rows. ``std`` is its root.
            Inferred cells add their variance to ``epistemic``. ``novel`` is true where
            a row has a surprising new level, no value at all, or a number far outside
            its training range. A later date counts only past the end of a trend. It is
            also true where, in a column that matters, a number conflicts with its row
            or a missing value cannot be inferred.
        """
        data, batches = read_batches(self, X)
        found = self._uncertainty(batches, data.n_rows, novel=True)
        return uncertainty_frame(found, data.index)

    def predict_with_abstain(
        self,
        X: Any,
        *,
        coverage: float | None = None,
        max_uncertainty: float | None = None,
        criterion: str = "std",
        abstain_on_novel: bool | str = "auto",
        return_mask: bool = False,
    ) -> Any:
        """Predict, but answer NaN for the most uncertain rows.

        Give at most one of `coverage` and `max_uncertainty`.

        Parameters
        ----------
        $rows_like_fit
        coverage : float, optional
            About this share of rows is answered, 0.9 if no rule is given, or more where
            rows tie. The threshold comes from the rows that `fit` held out, never from
            `X`.
        max_uncertainty : float, optional
            Answer where the criterion is at most this.
        criterion : {"std", "total", "aleatoric", "epistemic"}, default="std"
            The measure of uncertainty, a column of `predict_uncertainty`.
        abstain_on_novel : bool or "auto", default="auto"
            Also withhold the rows that `predict_uncertainty` calls novel. "auto" does,
            unless the model was fitted by a release before 0.4.0.
        return_mask : bool, default=False
            Also return where the answer was withheld.

        Returns
        -------
        prediction : ndarray of shape (rows,)
            NaN in a withheld row.
        withheld : boolean ndarray of shape (rows,)
            Only with `return_mask`.
        """
        data, batches = read_batches(self, X)
        variances = self._errors.variances
        limit = uncertainty_limit(
            self._in_units(*variances),
            criterion,
            ("std", "total", "aleatoric", "epistemic"),
            can_rank=bool(variances[1].any()) or criterion != "epistemic",
            coverage=coverage,
            max_uncertainty=max_uncertainty,
        )
        found = self._uncertainty(batches, data.n_rows, novel=True)
        withheld = found[criterion] > limit
        if withholds_novel(self, abstain_on_novel):
            withheld |= found["novel"]
        prediction = np.where(withheld, np.nan, found["prediction"])
        return (prediction, withheld) if return_mask else prediction


def shortfall(estimator: UncertaintyAttentionRegressor, level: float) -> str:
    """Say why intervals at this level would be too narrow, if they would."""
    fitted = fitted_of(estimator)
    assert fitted.errors is not None
    n_rows, needed = fitted.errors.n_rows, round(2 / (1 - level)) - 1
    if not fitted.model.objective.step:
        return ""
    if not fitted.errors_are_held_out:
        return (
            "No rows were held out, and intervals from training errors would be too "
            "narrow. Fit on more rows or, in a stream, call partial_fit again on new "
            "ones."
        )
    return (n_rows < needed) * (
        f"A confidence_level of {level:g} needs {needed:,} held-out rows, and this "
        f"model has {counted(n_rows, 'row')}. Lower the level, or hold out more rows."
    )


def spread_of(estimator: Any) -> tuple[Spread, Errors] | None:
    """Return what sets a fitted estimator's spread and intervals, if it has any."""
    if not isinstance(estimator, UncertaintyAttentionRegressor):
        return None
    scale = estimator._in_units(*np.ones((3, 1)))["std"].item()  # noqa: SLF001
    return Spread(estimator._spread, scale), estimator._errors  # noqa: SLF001
