"""The two estimators of a time to an event."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._base.arguments import NON_NEGATIVE, POSITIVE
from .._base.messages import each_warning_once
from .._data.rows import WeightedRows
from .._data.tables import Table, read_table
from .._glm.objectives import Hazards
from .._glm.objectives.hazards import concordance
from .._glm.objectives.periods import Periods
from .._network.fitting.data import Fitted, Given
from .._network.fitting.hazards import fit_hazards
from .._network.models.hazards import HazardModel, at_time, log_factors, of_period
from .._network.models.table import TableModel
from .base import model_of
from .docstrings import estimator_class
from .hazard import HazardAtTime
from .table import TableEstimator


@dataclass(frozen=True, eq=False, repr=False)
class SurvivalFunction:
    """One subject's chance of having had no event, as a function of time."""

    periods: Periods
    #: (periods, completions) the subject's factors on the baseline hazard.
    factors: np.ndarray

    def __call__(self, time: Any) -> Any:
        """Return the chance at one time, or at each of several."""
        parts = self.periods.cumulative(self.periods.read_times(time, "time"))
        chance = np.exp(-parts @ self.factors).reshape(len(parts), -1).mean(axis=1)
        return chance if np.ndim(time) else chance[0]

    @property
    def domain(self) -> tuple[float, float]:
        """The first and the last time that may be asked for."""
        return 0.0, float(self.periods.ends[-1])

    @property
    def x(self) -> np.ndarray:
        """The times between which the hazard is constant, and at which it may jump."""
        return np.union1d(0.0, self.periods.ends)

    @property
    def y(self) -> np.ndarray:
        """The chances at `x`."""
        return np.asarray(self(self.x))

    def __repr__(self) -> str:
        return f"<Survival function of the times from 0 to {self.domain[1]:g}>"


class SurvivalEstimator(TableEstimator):
    """A table network for the hazard in each period, with time as context."""

    _model_type = HazardModel

    def _read(self, X: Any, *, reset: bool) -> Table:
        if self.__sklearn_is_fitted__():
            raise TypeError(
                f"The effects of {type(self).__name__} may change with time, so this "
                "needs its view at one time. Pass model.at(time); of a Pipeline, "
                "make_pipeline(pipeline[:-1], pipeline[-1].at(time)). That gives a "
                "hazard. For a risk, use predict_survival_function or horizon."
            )
        return super()._read(X, reset=reset)

    def _learn_target(self, given: Given) -> tuple[Hazards, np.ndarray]:
        events, weight = given.kept.events(given.y), given.kept.weight
        periods = Periods.learn(events, weight, are_counts=given.kept.are_counts)
        self._cuts = asdict(periods)
        return Hazards(), periods.exits(events)

    def _objective(self) -> Hazards:
        return Hazards()

    def _fit(self, *arguments: Any) -> Fitted:
        fitted, periods = fit_hazards(Periods(**self._cuts), *arguments)
        self._cuts = asdict(periods)
        return fitted

    def _name_roles(self, model: TableModel) -> None:
        self.feature_columns_ = model.feature_names
        self.context_columns_ = model.context_names[:-1]

    @property
    def follow_up_(self) -> float:
        """The longest time in the y of `fit`. No later one may be asked for."""
        return float(periods_of(self).ends[-1])

    def _factors(self, X: Any) -> np.ndarray:
        """Return the factors on the baseline, (rows, completions, periods)."""
        whole, values = model_of(self), subject_values(self, X)
        logs = of_period(whole, 0).completed(values, partial(log_factors, whole))
        return np.asarray(np.exp(logs))

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's risk score, (rows,), which is higher for earlier events.

        It is the log of the row's cumulative hazard over the baseline's, each averaged
        over the times of the training events. Under proportional hazards, the
        difference between two scores is a log hazard ratio.
        """
        periods = periods_of(self)
        shares = periods.n_events @ periods.cumulative(periods.ends)
        return np.asarray(
            np.log((self._factors(X).mean(axis=1) * shares).sum(axis=1) / shares.sum())
        )

    def predict_survival_function(self, X: Any, times: Any = None) -> np.ndarray:
        """Return the chance that each row has had no event by each time.

        Parameters
        ----------
        $rows_like_fit
        times : array-like of shape (times,), optional
            From 0 to `follow_up_`, in the unit of y and in any order.

        Returns
        -------
        ndarray of shape (rows, times), or of shape (rows,)
            Without `times`, a function of time for each row, as scikit-survival's
            scorers expect.
        """
        periods = periods_of(self)
        if times is None:
            functions = (SurvivalFunction(periods, row.T) for row in self._factors(X))
            return np.fromiter(functions, object)
        parts = periods.cumulative(periods.read_times(times, "times"))
        # Not a matrix product, whose rounding depends on the number of rows.
        each = self._factors(X).swapaxes(0, 1)
        chances = (np.exp(-np.einsum("ik,tk->it", own, parts)) for own in each)
        return np.asarray(sum(chances) / len(each))

    def predict_median_time(self, X: Any) -> np.ndarray:
        """Return the first time by which each row has an even chance of the event.

        Parameters
        ----------
        $rows_like_fit

        Returns
        -------
        ndarray of shape (rows,)
            In the unit of y. It is infinite where `follow_up_` does not reach it.
        """
        periods, factors = periods_of(self), self._factors(X)

        def is_reached(places: np.ndarray) -> np.ndarray:
            hazards = (factors * periods.parts(places)[:, None]).sum(axis=2)
            return np.asarray(np.exp(-hazards).mean(axis=1) <= 0.5)

        places = np.full(len(factors), float(len(periods.ends)))
        for stride in len(periods.ends) * 0.5 ** np.arange(1, 45):
            places -= stride * is_reached(places - stride)
        return np.where(is_reached(places), periods.time_at(places), np.inf)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return Harrell's concordance of `predict`: 0.5 by chance, and 1 at best.

        It is the share of pairs in which the subject with the earlier event has the
        higher score. A pair weighs as the product of its two `sample_weight`.
        """
        risk = self.predict(X)
        kept = WeightedRows.read(sample_weight, len(risk))
        weight = kept.weight / kept.weight.max()
        found = concordance(kept.events(y), risk[kept.origin], weight)
        if np.isnan(found):
            raise ValueError(
                "y has no event that another subject outlasts, so no pair can be "
                "compared. Score more rows, or split them by the event."
            )
        return found

    def at(self, time: float) -> HazardAtTime:
        """Return a fitted view whose output is the log hazard at one time.

        `explain`, `feature_relevance`, `reasons`, `effects` and the figures take it, so
        an effect is a log hazard ratio among the subjects who are still at risk. Its
        `predict` gives the hazard.

        Parameters
        ----------
        time : float
            From 0 to `follow_up_`, in the unit of y.

        Returns
        -------
        estimator
            It takes the same X, and cannot be refitted.
        """
        periods = periods_of(self)
        NON_NEGATIVE.check(time, "time")
        (time,) = periods.read_times(time, "time").tolist()
        return HazardAtTime.of(self, at_time(model_of(self), periods, time), time)

    @each_warning_once()
    def feature_relevance(
        self, X: Any, *, kind: str = "row", return_std: bool = False
    ) -> Any:
        """Return each feature's relevance in each row, as a mean over the periods.

        The periods hold about equally many events. For one time, ask `at`.

        Parameters
        ----------
        $rows_like_fit
        kind : {"row", "context"}, default="row"
            As in the table estimators' `feature_relevance`.
        return_std : bool, default=False
            Also return the mean of the standard deviations over members.

        Returns
        -------
        DataFrame of shape (rows, feature columns), or a pair of them
            With the index of `X`.
        """
        views = (HazardAtTime.of(self, own, None) for own in model_of(self).by_period())
        found = [
            v.feature_relevance(X, kind=kind, return_std=return_std) for v in views
        ]
        if return_std:
            return tuple(sum(each) / len(found) for each in zip(*found, strict=True))
        return sum(found) / len(found)

    def explain(self, X: Any) -> Any:
        """Refuse, since terms may change with time. Call ``at(time).explain(X)``."""
        return super().explain(X)


@estimator_class
class EpiAttentionSurvival(SurvivalEstimator):
    """A model of the time to an event, in which time decides how much a feature counts.

    y is scikit-survival's structured array, or a frame of two columns: whether the
    event was seen, and the time of the event or of censoring. Follow-up time is always
    context, and with no spec it is the only one. The hazards stay proportional unless
    the rows show otherwise. There is no provision for competing risks or late entry.

    Parameters
    ----------
    $specs
    $parameters_and_attributes

    Examples
    --------
    $wards
    >>> model.predict_survival_function(X[:3], [0.5, 1.0]).shape
    (3, 2)
    """

    context_columns: Any = None

    _default_context = "none"


@estimator_class
class SelfEpiAttentionSurvival(SurvivalEstimator):
    """A model of the time to an event, with each column gated by time and the others.

    y, and the limits, are as in `EpiAttentionSurvival`.

    Parameters
    ----------
    $self
    $parameters_and_attributes

    Examples
    --------
    $doses
    >>> from epiattn_sklearn import SelfEpiAttentionSurvival
    >>> model = SelfEpiAttentionSurvival(max_iter=3, random_state=0).fit(X, y)
    >>> model.at(1.0).explain(X[:3]).contributions.shape
    (3, 2)
    """

    _default_context = "features"


def periods_of(estimator: SurvivalEstimator) -> Periods:
    """Return how a fitted estimator cuts follow-up, and its baseline hazard."""
    check_is_fitted(estimator)
    return Periods(**estimator._cuts)  # noqa: SLF001


def as_survival(estimator: Any, user: str = "This") -> SurvivalEstimator:
    """Refuse any other estimator than a survival model."""
    if not isinstance(estimator, SurvivalEstimator):
        raise TypeError(
            f"{user} needs a survival model, got {type(estimator).__name__}. Pass the "
            "survival model itself, and not its view at one time."
        )
    return estimator


def read_horizon(estimator: Any, horizon: Any) -> float:
    """Check the time by which a survival model is asked for its risks."""
    periods = periods_of(as_survival(estimator, "horizon"))
    if horizon is None:
        raise ValueError(
            "A survival model gives the risk of the event by some time. Pass that time "
            "as horizon, in the unit of y."
        )
    POSITIVE.check(horizon, "horizon")
    return float(periods.read_times(horizon, "horizon")[0])


def subject_values(estimator: SurvivalEstimator, X: Any) -> np.ndarray:
    """Check new rows, and return their values with no column for time."""
    model = of_period(model_of(estimator), 0)
    return model.encode(read_table(X, estimator, reset=False))
