"""The scorecards as scikit-learn estimators."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from .._base.arguments import NONE, RULES, Rule, check_parameters, integer, number
from .._base.batches import stack_array
from .._base.messages import each_warning_once
from .._base.migrations import stamp, upgrade
from .._data.rows import means_counts
from .._data.vectors import read_labels, read_weights
from .._estimators import routing
from .._estimators.base import model_of, read_batches, read_rows
from .._estimators.classifiers import (
    LabelScoreMixin,
    SelfEpiAttentionClassifier,
    TableClassifier,
)
from .._estimators.docstrings import estimator_class, fill_docstring
from .._estimators.regressors import SelfEpiAttentionRegressor, TableRegressor
from .._estimators.table import AdditiveEstimator, TableEstimator
from .._estimators.wrappers import is_search, resolve
from .._glm.objectives import Classes
from .._glm.objectives.quantities import Quantities
from .._network.fitting.data import Given, TrainingData
from ..nn._ambient import plain_torch
from . import editing, frames
from .building import build, refit
from .model import PointScale, ScorecardModel
from .request import Request, check_names, read_keep, used_columns

_RULES = {
    "max_pairs": integer(0),
    "pairs": NONE | Rule("a list of pairs", lambda v: isinstance(v, list | tuple)),
    "max_bins": integer(2, 64),
    "min_bin_share": number("a number from 0 to 0.5", lambda v: 0 <= v <= 0.5),
    "bins": NONE | Rule("a dict by column", lambda v: isinstance(v, Mapping)),
    "random_state": RULES["random_state"],
}

_POINTS = """
    points : dict, optional
        As in ``{"base": 600, "odds": 50, "pdo": 20}``: a row scores ``base`` points
        where the odds against ``classes_[1]`` are ``odds`` to 1, and ``pdo`` more each
        time that they double. Every line is then a whole number of points, from which
        all predictions, reasons and exports follow."""

_SHARED = """Parameters
    ----------
    estimator : estimator, optional
        A table {kind} of this package, or a search over one. By default it is
        `SelfEpiAttention{Kind}`. One in a ``FrozenEstimator`` is not fitted
        again. The scorecard takes over its columns, constraints, special values,
        offset and loss.
    max_pairs : int, default=10
        The most pairs that get a table. A pair that would add little gets none.
    pairs : list of pairs of columns, optional
        Exactly these pairs, in place of those that would be chosen.
    max_bins : int, default=16
        The most ranges, or pools of levels, in a column's table, from 2 to 64. A pair
        has at most half as many of each column. Missing values, special values and
        unseen levels have further lines.
    min_bin_share : float, default=0.02
        No chosen range holds a smaller share of the weight, or under five rows. Levels,
        missing values, special values and the user's `bins` are exempt from the share.
    bins : dict, optional
        By column, its edges, as in ``{{"age": [25, 40, 65]}}``, or its pools, as in
        ``{{"region": [["north", "east"], "west"]}}``. Levels that are not listed share
        one line. As in a GLM, these bins' predictions add up to their y.{points}
    random_state : int, RandomState or Generator, optional
        Seeds the copies of rows that the tables are fitted on, and whatever in
        `estimator` has no seed of its own.

    Attributes
    ----------
    estimator_ : estimator
        The fitted network, to compare with. It plays no part in any prediction.
    fidelity_ : float
        The share of the variance of the network's output, less any offset, that the
        tables keep on the training rows. It is NaN once they are edited.
    edits_ : DataFrame of shape (edited cells, 4)
        The ``term`` and ``cell``, with the effect ``before`` any edit and ``after``.
        A new bin has no ``before``.
    feature_importances_ : ndarray of shape (columns,)
        Each column's share of how far the output moves when it is shuffled.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (columns,)
        Their names, if they are all text."""


def _documented(cls: Any) -> Any:
    kind = cls.__name__.removeprefix("Scorecard")
    points = _POINTS * (kind == "Classifier")
    shared = _SHARED.format(kind=kind.lower(), Kind=kind, points=points)
    fill_docstring(cls, {"shared": shared})
    return cls


@estimator_class
class Scorecard(AdditiveEstimator, BaseEstimator):
    """What the two scorecards share."""

    estimator: Any = field(default=None, kw_only=False)
    max_pairs: int = 10
    pairs: Any = None
    max_bins: int = 16
    min_bin_share: float = 0.02
    bins: Any = None
    random_state: Any = None

    __metadata_request__fit: ClassVar = {"groups": True}
    _default: ClassVar[type[TableEstimator]]
    _kind: ClassVar[type[TableEstimator]]
    _model: ScorecardModel = field(init=False)

    @each_warning_once()
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the network, choose bins from it, and estimate their effects.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            The training rows, raw. With a frozen network, pass those that it saw.
        y : array-like of shape (rows,)
            Their targets.
        sample_weight : array-like of shape (rows,), optional
            Weights, such as exposure, as the network reads them.
        groups : array-like of shape (rows,), optional
            Rows of one group, such as a patient, are not taken to be independent.
        X_val, y_val, sample_weight_val : optional
            Rows for the network to stop early on.

        Returns
        -------
        self
            The fitted scorecard. A call that raises leaves it as it was.
        """
        check_parameters(self, _RULES)
        seed, scale = self.random_state, PointScale.read(getattr(self, "points", None))
        if isinstance(seed, np.random.RandomState | np.random.Generator):
            seed = int.from_bytes(seed.bytes(4))
        check_names(self.pairs, self.bins, X)
        held_out = {"X_val": X_val, "y_val": y_val}
        held_out["sample_weight_val"] = sample_weight_val
        held_out = {name: v for name, v in held_out.items() if v is not None}
        outer = self._fit_network(X, y, sample_weight, groups, held_out, seed)
        network = resolve(outer).estimator
        teacher, table = model_of(network), read_rows(network, X)
        self._check_outputs(teacher.objective.n_outputs)
        request = Request.read(self, table, teacher)
        with plain_torch():
            data = _training_data(network, teacher, table, y, sample_weight, groups)
            model = build(network, data, request, scale, np.random.default_rng(seed))

        self.__dict__.pop("feature_names_in_", None)
        for name in ("n_features_in_", "feature_names_in_", "classes_"):
            if hasattr(network, name):
                setattr(self, name, getattr(network, name))
        self.estimator_ = outer
        self._frequency_weights = means_counts(network.frequency_weights)
        self._adopt(model)
        return self

    @each_warning_once()
    def refit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        keep: Any = (),
        groups: Any = None,
    ) -> Self:
        """Return a new scorecard with these bins, and effects estimated on these rows.

        It is a GLM under the same constraints, in which a line of few rows stays near
        its present effect. A term with no effect stays out. The new scorecard has
        intervals and no `edits_`, even if this one was edited.

        Parameters
        ----------
        X, y, sample_weight, groups
            As in `fit`.
        keep : list of str, default=()
            The terms whose effects stay as they are, named as in `to_frame`.

        Returns
        -------
        scorecard
            A fitted copy. This one stays as it is.
        """
        old, network = model_of(self), resolve(self.estimator_).estimator
        table, kept = read_rows(self, X), read_keep(keep, old)
        own = used_columns(list(self.bins or ()), table, old, "bins")
        with plain_torch():
            data = _training_data(network, old, table, y, sample_weight, groups)
            return self._with(refit(old, network, data, own, kept))

    def set_params(self, **params: Any) -> Self:
        """Set arguments. Those named ``estimator__...`` reach the default one too."""
        is_nested = any(name.startswith("estimator__") for name in params)
        if is_nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = self._default()
        return super().set_params(**params)

    def _fit_network(
        self, X: Any, y: Any, weight: Any, groups: Any, held_out: Any, seed: Any
    ) -> Any:
        outer = self._default() if self.estimator is None else self.estimator
        layers = resolve(outer, need="nothing").layers
        inner = next(v for v in layers if not _adds_nothing(v))
        if not isinstance(inner, self._kind):
            advice = " Put the scorecard itself at the end of the Pipeline."
            raise TypeError(
                f"The estimator of a {type(self).__name__} must be a table estimator "
                f"like {self._default.__name__}, got {type(inner).__name__}."
                + advice
                * isinstance(inner, Pipeline)
            )
        if getattr(self, "points", None) and inner.offset_column is not None:
            raise ValueError(
                "An offset is no whole number of points. Omit points, or let the "
                "column have bins like any other."
            )
        if isinstance(outer, FrozenEstimator):
            if held_out:
                raise ValueError("A frozen network is not trained, so omit X_val.")
            return outer
        self._check_target(y, weight)
        outer = routing.seeded_clone(outer, seed)
        # A network takes this for its `Settings`. A search's copies do not.
        outer.by_content = True
        outer.fit(X, y, **routing.route(outer, weight, groups), **held_out)
        del outer.by_content
        # Without routing, a search keeps the groups from the network that it chose.
        if groups is not None and is_search(outer) and not resolve(outer).had_groups:
            best = outer.best_estimator_
            best.fit(X, y, **routing.route(best, weight, groups), **held_out)
        return outer

    def _check_target(self, y: Any, sample_weight: Any) -> None:
        """Refuse what no scorecard can predict, before the network is trained."""

    def _check_outputs(self, n_outputs: int) -> None:
        if n_outputs > 1:
            raise ValueError(
                f"Only binary classification is supported. y has {n_outputs} classes, "
                "so fit a scorecard for one class against the rest."
            )

    def _adopt(self, model: ScorecardModel) -> None:
        shares = np.zeros(self.n_features_in_)
        shares[model.schema.positions] = model.importances()
        self._model, self.feature_importances_ = model, shares / shares.sum()
        self.fidelity_ = model.fidelity

    def _with(self, model: ScorecardModel) -> Self:
        card = object.__new__(type(self))
        card.__dict__.update(vars(self))
        if model.scale != self._model.scale:
            card.set_params(points=model.scale and model.scale._asdict())
        card._adopt(model)
        return card

    @property
    def frequency_weights(self) -> bool:  # type: ignore[override]
        """Whether weights are counts, as they were for the network."""
        return bool(self._frequency_weights)

    @property
    def edits_(self) -> pd.DataFrame:
        """The cells that are not as they were fitted."""
        return frames.edits(model_of(self))

    def _predict(self, X: Any, method: str = "predict") -> np.ndarray:
        table, batches = read_batches(self, X)
        return stack_array(map(getattr(self._model, method), batches), table.n_rows)

    def to_frame(self, *, points: Mapping[str, float] | None = None) -> pd.DataFrame:
        """Return the whole model, with a line for each cell.

        A row's output is the intercept plus the effect of its one line in each other
        term, plus any offset. Whatever has no line scores 0: a column that was dropped,
        or a missing or unseen value of which training had none.

        Parameters
        ----------
        points : dict, optional
            For a classifier, a scale like its argument `points`, on which to show the
            effects without rounding them. By default it is that argument.

        Returns
        -------
        DataFrame of shape (cells, 14 to 17)
            - ``term``: "intercept", a column's name, or two joined by " & ".
            - ``lower``, ``upper``: a range that includes its lower edge. The outer ones
              reach infinity. Dates and time spans are text.
            - ``level``: a level, a special value, "(missing)", "(unseen)" or
              "(offset)". Pooled levels are a JSON list. So is any single level, or name
              in ``term``, that a spreadsheet might change, such as ``["007"]``. The
              intercept has the scale of any points.
            - ``lower_2``, ``upper_2``, ``level_2``: the same for a second column.
            - ``rows``: the training rows in the cell, or NaN if an edit made it.
            - ``effect``: on the scale of `explain`. An offset's is 1 for each unit.
            - ``factor``, under a log link, or ``points``: the same on those scales.
            - ``low``, ``high``: the effect's 95% interval, given the bins.
            - ``weight``, ``observed``, ``predicted``: the rows' total weight, and their
              weighted means of y, or shares of ``classes_[1]``, and of the prediction.
            - ``woe``, ``iv``: for two classes, the log of the line's share of
              ``classes_[0]`` over that of ``classes_[1]``, and its information value.

            Statistics that would tell of under five rows are NaN. So are ``low``,
            ``high`` and ``predicted`` after an edit.
        """
        return frames.to_frame(model_of(self), points).drop(columns=["table", "cell"])

    def edited(
        self, frame: pd.DataFrame, *, points: Mapping[str, float] | None = None
    ) -> Self:
        """Return a new scorecard with the edges, pools and sizes of a frame.

        Its `edits_` and its report say what differs from the fit. It has no confidence
        intervals, since no rows vouch for an edit. Fitting it again discards the edits.

        Parameters
        ----------
        frame : DataFrame
            As from `to_frame`, perhaps by way of a CSV or Excel file. Lines may be
            split, joined and reordered. Whichever of a line's ``effect``, ``points``
            and ``factor`` was changed is applied. If all the points are whole, so is
            the new scorecard. One in whole points rounds a new effect to them.
        points : dict, optional
            The scale of the frame's points, if its intercept's line does not state it.

        Returns
        -------
        scorecard
            A fitted copy. This one stays as it is.

        Raises
        ------
        ValueError
            Naming the line, if bins overlap or leave a hole, a term or level is
            unknown, a number is not one, two changes disagree, points of no known scale
            were changed, or a monotonic constraint is broken.
        """
        return self._with(editing.edited(model_of(self), frame, points))

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        if isinstance(self.estimator, TableEstimator):
            tags.target_tags = copy.copy(get_tags(self.estimator).target_tags)
        tags.target_tags.required = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if "_model" in state:
            state["_model"] = self._model.to_state()
            if not is_classifier(self):
                state["_coding"] = asdict(self._model.objective)  # type: ignore[call-overload]
        return stamp(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade(state, type(self))
        if "_model" in state:
            coding = state.pop("_coding", None)
            objective = Quantities(**coding) if coding else Classes(state["classes_"])
            state["_model"] = ScorecardModel.from_state(state["_model"], objective)
        self.__dict__.update(state)


def _training_data(
    network: Any, model: Any, table: Any, y: Any, weight: Any, groups: Any
) -> TrainingData:
    """Read y and the weights as the network does, and the rows as `model` does."""
    are_counts = network.frequency_weights
    if weight is None and model.support.is_weighted and not means_counts(are_counts):
        raise ValueError(
            "The network was fitted with weights, such as exposure, and the tables "
            "would be wrong without them. Pass sample_weight, or ones if these rows "
            "have none."
        )
    given = Given.read(table, y, weight, are_counts=are_counts)
    objective = copy.copy(model_of(network).objective)
    data = TrainingData.of(given, objective, given.encoded(objective), groups)
    return replace(data, values=model.encode(data.rows))


def _adds_nothing(layer: Any) -> bool:
    return isinstance(layer, FrozenEstimator) or is_search(layer)


def find_scorecard(model: Any, caller: str) -> Scorecard:
    """Return the fitted scorecard inside wrappers that change nothing it computes."""
    *wrappers, card = resolve(model, need="fitted").layers
    if not isinstance(card, Scorecard):
        raise TypeError(
            f"{caller} takes a ScorecardClassifier or a ScorecardRegressor, got "
            f"{type(card).__name__}. Pass a network to one of those as its estimator."
        )
    for layer in wrappers:
        if not _adds_nothing(layer):
            raise TypeError(
                f"{caller} would leave out what this {type(layer).__name__} adds. Pass "
                "the scorecard itself, as in pipeline[-1] or wrapper.estimator_. The "
                "first takes the columns as the earlier steps put them out, so a table "
                "must then hold those, and not the raw ones."
            )
    check_is_fitted(card)
    return card


@estimator_class
@_documented
class ScorecardClassifier(LabelScoreMixin, Scorecard):
    """Two classes from tables alone: one of bins for each column, and a few of pairs.

    It fits a network and rewrites it as tables whose effects add up to the log-odds of
    ``classes_[1]``. They can be read with `to_frame`, changed with `edited`, drawn with
    `plotting.plot_scorecard` and run in a database with `to_sql`.

    $shared
    classes_ : ndarray of shape (2,)
        The sorted labels.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import ScorecardClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> bins = {"petal width (cm)": [1, 1.75]}
    >>> card = ScorecardClassifier(max_pairs=0, bins=bins, random_state=0)
    >>> frame = card.fit(X, y == 2).to_frame().query("term == 'petal width (cm)'")
    >>> frame["lower"].tolist(), frame["rows"].tolist()
    ([-inf, 1.0, 1.75], [50, 54, 46])
    """

    points: Any = None

    _default, _kind = SelfEpiAttentionClassifier, TableClassifier

    def _check_target(self, y: Any, sample_weight: Any) -> None:
        if y is not None and len(labels := read_labels(y)):
            n_classes = len(
                pd.unique(labels[read_weights(sample_weight, len(labels)) > 0])
            )
            self._check_outputs(n_classes * (n_classes > 2))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class, (rows, 2)."""
        return self._predict(X)

    def predict_points(self, X: Any) -> np.ndarray:
        """Return each row's whole points, (rows,). More speak against `classes_[1]`."""
        if not (scale := model_of(self).scale):
            raise ValueError(
                "This scorecard has no points. Fit it with, say, "
                'points={"base": 600, "odds": 50, "pdo": 20}.'
            )
        return np.asarray(scale.whole(self._predict(X, "output"), total=True))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the log probability of each class, (rows, 2)."""
        return -np.logaddexp(0, self._predict(X, "output")[:, None] * [1, -1])

    def predict(self, X: Any) -> np.ndarray:
        """Return the more probable class of each row, (rows,)."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


@_documented
class ScorecardRegressor(RegressorMixin, Scorecard):
    """A number from tables alone: one of bins for each column, and a few of pairs.

    It fits a network and rewrites it as tables whose effects add up to the prediction.
    Under the losses "poisson", "gamma" and "tweedie" they add up to its log, so the
    tables are a tariff of factors. It has the methods of `ScorecardClassifier`.

    $shared

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from epiattn_sklearn import ScorecardRegressor, SelfEpiAttentionRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> network = SelfEpiAttentionRegressor(loss="gamma", max_iter=3)
    >>> card = ScorecardRegressor(network, random_state=0).fit(X[["bmi", "sex"]], y)
    >>> list(card.to_frame())[7:10]
    ['rows', 'effect', 'factor']
    """

    _default, _kind = SelfEpiAttentionRegressor, TableRegressor

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's prediction, (rows,), in y's units."""
        return self._predict(X)
