"""A wrapper that abstains so that its answers meet a certified error bound."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from pandas.api.types import infer_dtype
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._base.arguments import SHARE, integer, is_integer
from .._base.messages import ReliabilityWarning, each_warning_once, warn
from .._base.migrations import stamp, upgrade
from .._base.splits import one_row_each, random_holdout, read_splits
from .._data.tables.table import take_rows
from .._data.vectors import encode_labels, read_groups, read_labels, read_weights
from . import routing
from .abstention.labels import withhold
from .abstention.planning import Predictions
from .abstention.requests import read_request, shortfall
from .abstention.risk import certify
from .classifiers import LabelScoreMixin
from .docstrings import estimator_class


@estimator_class
class SelectiveClassifier(LabelScoreMixin, MetaEstimatorMixin, BaseEstimator):
    """Answer only the rows on which a bound on the error can be guaranteed.

    `fit` trains `estimator` on some rows and chooses a probability threshold for
    each class on the others. With probability `confidence_level`, all the bounds
    then hold together on independent rows like those calibration rows. Where the
    rows cannot certify the request, `fit` warns and every row is withheld.

    Parameters
    ----------
    estimator : classifier
        Any classifier with `predict_proba`, including a Pipeline or a search. A
        `FrozenEstimator` is calibrated on all the rows given to `fit`, which it must
        not have seen in training, early stopping or tuning.
    max_error : float, dict or None, default=0.05
        The largest share of answered rows that may be wrong. ``{label: share}``
        bounds the answers of each named class apart, and leaves the others free.
    max_miss : dict, default=None
        ``{label: share}``: the largest share of that class's rows that may get a
        wrong answer. An abstention is not a miss.
    confidence_level : float, default=0.9
        The probability, over samples of calibration rows, that every bound holds.
    calibration_fraction : float, default=0.25
        The share of rows, or of groups, drawn at random for calibration.
    cv : int, splitter or iterable of splits, default=None
        Replaces the random draw: the last split's first part trains and its second
        calibrates. There is no refit, which would void the guarantee. An integer k
        means ``calibration_fraction=1 / k``.
    random_state : int, RandomState or None, default=None
        Decides which rows calibrate. It does not seed `estimator`.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    certified_ : bool
        Whether a rule met the request. If not, every row is withheld.
    thresholds_ : ndarray of shape (n_classes,)
        A row predicted as ``classes_[k]`` is answered if its probability of that
        class is at least ``thresholds_[k]``. Infinity means never.
    coverage_ : float
        The share of calibration rows answered: an estimate, not a bound.
    class_coverage_ : ndarray of shape (n_classes,)
        The same for the rows of each true class; NaN for a class with none.
    n_calibration_ : int
        The number of calibration rows.
    n_features_in_, feature_names_in_
        Those of `estimator_`, where it has them.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = make_classification(5000, random_state=0)
    >>> model = SelectiveClassifier(LogisticRegression(), random_state=0)
    >>> model.fit(X[:4000], y[:4000]).certified_
    True
    >>> sorted(set(model.predict_with_abstain(X[4000:]).tolist()))
    [-1, 0, 1]
    """

    # Pickles then name the public path, which holds wherever this file moves.
    __module__ = "epiattn_sklearn"
    __metadata_request__fit: ClassVar = {"groups": True, "sample_weight": True}

    estimator: Any = field(kw_only=False)
    max_error: float | Mapping[Any, float] | None = 0.05
    max_miss: Mapping[Any, float] | None = None
    confidence_level: float = 0.9
    calibration_fraction: float = 0.25
    cv: Any = None
    random_state: int | np.random.RandomState | None = None

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Train the model on some rows and certify its thresholds on the others.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (n_rows, n_columns)
            Anything that `estimator` takes. Its rows are passed on unchanged.
        y : array-like of shape (n_rows,)
            The class labels.
        sample_weight : array-like of shape (n_rows,), default=None
            Weights for training. The bounds count each row once, whatever its
            weight, except that rows of weight zero are left out.
        groups : array-like of shape (n_rows,), default=None
            Rows that are not independent, such as one patient's visits. No group
            both trains and calibrates, and one random row of each calibration group
            is used, so the bounds are for a random row of a new group.
        **fit_params
            Passed to ``estimator.fit``; those with a value for each row are cut to
            the training rows. A validation set must share no row with X.

        Returns
        -------
        self : SelectiveClassifier
            The fitted wrapper.
        """
        if not hasattr(self.estimator, "predict_proba"):
            raise TypeError(
                f"estimator must have predict_proba, and {self.estimator!r} has none. "
                "If it is a classifier, wrap it in CalibratedClassifierCV."
            )
        labels = read_labels(y)
        if not len(labels):
            raise ValueError("Found 0 sample(s); fit needs rows to calibrate on.")
        X, labels = indexable(X, labels)
        weights = read_weights(sample_weight, len(labels))
        units = read_groups(groups, len(labels))
        if units is None:
            units = np.arange(len(labels))
        elif not _splitters_can_read(groups):
            groups = units
        frozen = isinstance(self.estimator, FrozenEstimator)
        if frozen:
            check_is_fitted(self.estimator)
        classes = np.asarray(self.estimator.classes_) if frozen else np.unique(labels)
        bounds = (self.max_error, self.max_miss, self.confidence_level)
        read_request(*bounds, classes)  # Fail before the slow part.
        fraction = self._calibration_fraction()
        seed = self.random_state
        rng = np.random.default_rng(
            seed.randint(2**31 - 1) if isinstance(seed, np.random.RandomState) else seed
        )

        kept = np.flatnonzero(weights)
        if frozen:
            _check_nothing_to_train(weights[kept], self.cv, fit_params)
            model, calibration = self.estimator, kept
        else:
            params, split_params = self._route(
                None if sample_weight is None else weights, groups, fit_params
            )
            if self.cv is None or is_integer(self.cv):
                truth = np.searchsorted(classes, labels)
                training, calibration = random_holdout(
                    truth, units, kept, fraction, rng
                )
            else:
                splits = check_cv(self.cv).split(X, labels, **split_params)
                [(training, calibration)] = read_splits(splits, len(labels), units, 1)
                calibration = np.intersect1d(calibration, kept)
            model = clone(self.estimator)
            if (
                hasattr(model, "__sklearn_tags__")
                and get_tags(model).input_tags.pairwise
            ):
                raise ValueError(
                    "A precomputed kernel or distance matrix cannot be split by rows. "
                    "Fit the estimator yourself and pass it as a FrozenEstimator."
                )
            model.fit(
                take_rows(X, training),
                labels[training],
                **routing.take_params(params, len(labels), training),
            )
            classes = np.asarray(model.classes_)

        request = read_request(*bounds, classes)
        calibration = one_row_each(units, calibration, rng)
        rows = _calibration_rows(model, X, labels, calibration)
        thresholds = certify(rows, request)
        self._store(model, rows, thresholds)
        if message := shortfall(rows, request, classes, thresholds):
            if groups is not None:
                message += " With groups, each calibration group counts as one row."
            warn(message, ReliabilityWarning)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the model's label for every row, shape (n_rows,), with no bound."""
        check_is_fitted(self)
        return np.ravel(self.estimator_.predict(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the model's probabilities, shape (n_rows, n_classes)."""
        check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    @available_if(lambda self: hasattr(self.estimator, "predict_log_proba"))
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the model's log probabilities, shape (n_rows, n_classes)."""
        check_is_fitted(self)
        return self.estimator_.predict_log_proba(X)

    def predict_with_abstain(
        self, X: Any, *, abstain_label: Any = "auto", return_mask: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the labels of `predict` where the certified rule answers.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (n_rows, n_columns)
            The rows to classify.
        abstain_label : object, default="auto"
            Marks withheld rows: by default -1 for numbers and booleans, and
            ``"abstain"`` for text. It may not be a class.
        return_mask : bool, default=False
            Whether to return `withheld` too.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
            In a dtype that holds the classes and `abstain_label`.
        withheld : ndarray of bool, shape (n_rows,)
            True where the model does not answer. Only with `return_mask`.
        """
        check_is_fitted(self)
        proba, predicted = _predictions(self.estimator_, X)
        score = proba[np.arange(len(proba)), predicted]
        withheld = ~(score >= self.thresholds_[predicted])
        labels = withhold(
            self.classes_[predicted], withheld, self.classes_, abstain_label
        )
        return (labels, withheld) if return_mask else labels

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how `fit` routes metadata to `estimator` and `cv`."""
        fit = MethodMapping().add(caller="fit", callee="fit")
        split = MethodMapping().add(caller="fit", callee="split")
        return (
            MetadataRouter(owner=type(self).__name__)
            .add_self_request(self)
            .add(estimator=self.estimator, method_mapping=fit)
            .add(splitter=self.cv, method_mapping=split)
        )

    def __getstate__(self) -> dict[str, Any]:
        return stamp(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(upgrade(state, type(self)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            inner = get_tags(self.estimator)
            tags.input_tags = deepcopy(inner.input_tags)
            tags.non_deterministic = inner.non_deterministic
            if inner.classifier_tags is not None:
                tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
                tags.classifier_tags.poor_score = inner.classifier_tags.poor_score
        return tags

    def _calibration_fraction(self) -> float:
        SHARE.check(self.calibration_fraction, "calibration_fraction")
        if not is_integer(self.cv):
            return float(self.calibration_fraction)
        integer(2).check(self.cv, "A number as cv")
        return 1 / int(self.cv)

    def _route(
        self, weights: np.ndarray | None, groups: Any, fit_params: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the keywords for the estimator's `fit` and the splitter's `split`."""
        given = {"sample_weight": weights, "groups": groups}
        given = {name: value for name, value in given.items() if value is not None}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **given, **fit_params)
            return dict(routed.estimator.fit), dict(routed.splitter.split)
        params = routing.route(self.estimator, weights, groups) | fit_params
        by_group = groups is not None and routing.splits_by_group(self.cv)
        return params, {"groups": groups} if by_group else {}

    def _store(self, model: Any, rows: Predictions, thresholds: np.ndarray) -> None:
        self.estimator_ = model
        self.classes_ = np.asarray(model.classes_)
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))
            elif hasattr(self, name):
                delattr(self, name)
        answered = rows.score >= thresholds[rows.predicted]
        members = np.bincount(rows.truth, minlength=len(thresholds))
        self.thresholds_ = thresholds
        self.certified_ = bool(np.isfinite(thresholds).any())
        self.n_calibration_ = len(answered)
        self.coverage_ = float(answered.sum() / max(len(answered), 1))
        self.class_coverage_ = np.bincount(
            rows.truth[answered], minlength=len(thresholds)
        ) / np.where(members > 0, members, np.nan)


# doctest passes over a class whose __module__ is not this one.
__test__ = {"SelectiveClassifier": SelectiveClassifier}


def _splitters_can_read(groups: Any) -> bool:
    """Tell whether `groups` is one vector of labels that can be sorted."""
    return np.ndim(groups) == 1 and not infer_dtype(list(groups)).startswith("mixed")


def _check_nothing_to_train(
    weights: np.ndarray, cv: Any, fit_params: dict[str, Any]
) -> None:
    if cv is not None:
        raise ValueError(
            "cv cannot split the rows for a FrozenEstimator, which is not trained. "
            "Leave cv out, and pass only rows that played no part in its training."
        )
    if unused := list(fit_params) + ["sample_weight"] * bool(np.ptp(weights)):
        warn(
            f"{unused} cannot affect a FrozenEstimator, which is not trained: every "
            "row given calibrates, and counts once. Pass only the rows that should."
        )


@each_warning_once()
def _predictions(model: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return probabilities, and the position of the class that `predict` gives."""
    proba = np.asarray(model.predict_proba(X), dtype=np.float64)
    # Not the most probable class: the model may have its own decision threshold.
    predicted = np.ravel(model.predict(X))
    return proba, encode_labels(predicted, model.classes_, len(proba), "predict")


def _calibration_rows(
    model: Any, X: Any, labels: np.ndarray, rows: np.ndarray
) -> Predictions:
    if not len(rows):
        return Predictions(np.empty((0, len(model.classes_))), rows, rows)
    proba, predicted = _predictions(model, take_rows(X, rows))
    if n_bad := np.sum(~((proba >= 0) & (proba <= 1 + 1e-6)).all(axis=1)):
        raise ValueError(
            f"predict_proba gave NaN or values outside [0, 1] for {n_bad} calibration "
            "rows. Check the estimator and its input."
        )
    truth = encode_labels(labels[rows], model.classes_, len(rows), "y")
    return Predictions(proba, predicted, truth)
