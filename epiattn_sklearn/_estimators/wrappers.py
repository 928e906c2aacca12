"""The one walk through Pipelines, searches and other wrappers."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._data.tables.cells import find_labels
from .._data.tables.table import as_table
from .base import NetworkEstimator, model_of, read_rows
from .routing import splits_by_group
from .selective import SelectiveClassifier
from .siamese import SiameseEpiAttentionEncoder
from .table import AdditiveEstimator, with_names

THRESHOLDS = (FixedThresholdClassifier, TunedThresholdClassifierCV)
WRAPPERS_ADVICE = (
    "Pass one bare, or inside Pipeline, a search such as GridSearchCV, "
    "FrozenEstimator, SelectiveClassifier or a threshold classifier."
)


@dataclass
class Resolved:
    """A user's model taken apart, with the rows that reach each of its layers."""

    #: The wrappers from the outside in, and last whatever they hold.
    layers: list[Any]
    #: Rows as the outermost layer takes them, or None.
    X: Any

    def walk(self, *, named: bool = True) -> Iterator[tuple[Any, Any]]:
        """Yield each layer with the rows that reach it.

        With `named`, column names and an index that an earlier step drops are put back.
        """
        X, names, stepped = self.X, None, False
        index = X.index if isinstance(X, pd.DataFrame) else None
        for layer in self.layers:
            if named and stepped and isinstance(layer, AdditiveEstimator):
                layer, X = _named(layer, X, names, index)
            yield layer, X
            has_steps = isinstance(layer, Pipeline) and self.X is not None
            for _, step in layer.steps[:-1] if has_steps else ():
                # Resamplers act in fit alone.
                is_skipped = step in (None, "passthrough")
                if not (is_skipped or hasattr(step, "fit_resample")):
                    X, stepped = step.transform(X), True
                    names = _names_out(step, names, X)

    def outermost(self, kind: Any) -> tuple[Any, Any]:
        """Return the first layer of this kind with its rows, or two Nones.

        A calibrator replaces the answers of the layers inside it, so those are ignored.
        """
        for depth, layer in enumerate(self.layers):
            if isinstance(layer, kind):
                return next(islice(self.walk(), depth, None))
            if isinstance(layer, CalibratedClassifierCV):
                break
        return None, None

    @cached_property
    def reached(self) -> tuple[Any, Any]:
        """The innermost layer, and the rows that reach it."""
        return [*self.walk()][-1]

    @property
    def estimator(self) -> Any:
        """The innermost layer."""
        return self.reached[0]

    @property
    def rows(self) -> Any:
        """The rows that reach the estimator."""
        return self.reached[1]

    @property
    def fitted(self) -> Any:
        """The estimator's fitted model, with no intervals if it `lost_groups`."""
        found = model_of(self.estimator)
        if self.lost_groups:
            found = copy.copy(found)
            found.covariance = None
        return found

    @property
    def had_groups(self) -> bool | None:
        """Whether the estimator's intervals allow for groups, or None without any."""
        covariance = getattr(model_of(self.layers[-1]), "covariance", None)
        return covariance and covariance.has_groups

    @property
    def lost_groups(self) -> bool:
        """Whether a search split by groups, and kept them from the estimator."""
        is_grouped = any(is_search(v) and splits_by_group(v.cv) for v in self.layers)
        return is_grouped and self.had_groups is False

    def check_groups(self) -> None:
        """Refuse to give the intervals of an estimator that `lost_groups`."""
        if self.lost_groups:
            raise ValueError(
                "The search kept groups from the estimator, whose intervals are then "
                "too narrow. Call sklearn.set_config(enable_metadata_routing=True) and "
                "search again, or fit best_estimator_ with the groups."
            )

    @cached_property
    def values(self) -> np.ndarray:
        """The rows as that model encodes them, (rows, columns)."""
        return np.asarray(self.fitted.encode(read_rows(*self.reached)))


def resolve(
    model: Any,
    X: Any = None,
    *,
    need: Literal["table", "ours", "fitted", "nothing"] = "table",
    gates_for: str | None = None,
    calibrated: bool = False,
) -> Resolved:
    """Find the estimator inside any nesting of wrappers.

    `need` says what it must be: one of our fitted table estimators, any of our fitted
    predictors, anything in fitted wrappers, or anything at all. `gates_for` names a
    caller that refuses a scorecard. No terms add up to a recalibrated probability, so
    only with `calibrated` is a `CalibratedClassifierCV` entered, to its first fit.
    """
    layers = [model]
    while (inner := _inner(layers[-1], calibrated, need != "nothing")) is not None:
        layers.append(inner)
    found = layers[-1]
    is_table = isinstance(found, AdditiveEstimator)
    if gates_for and is_table and not hasattr(found, "feature_relevance"):
        raise TypeError(
            f"{gates_for} is about a network's gates, and a {type(found).__name__} has "
            "none. Use explain or effects, or pass the network that it came from."
        )
    if need in ("table", "ours"):
        _check_ours(found)
    if need == "table" and not is_table:
        raise TypeError(
            f"This needs a table classifier or regressor, got {type(found).__name__}. "
            "Its own explain method takes its predictions apart."
        )
    return Resolved(layers, X)


def is_search(model: Any) -> bool:
    """Recognise a search over parameters, of scikit-learn or written like those."""
    is_like = hasattr(model, "refit") and hasattr(model, "return_train_score")
    return is_like and not isinstance(model, FrozenEstimator)


def threshold_of(wrapper: Any) -> tuple[int, float]:
    """Return the position of the class that a threshold is for, and the threshold."""
    if isinstance(wrapper, FixedThresholdClassifier):
        label = wrapper.classes_[1] if wrapper.pos_label is None else wrapper.pos_label
        threshold = 0.5 if wrapper.threshold == "auto" else wrapper.threshold
    else:
        # The class is private to its scorer, but is the answer where all scores pass.
        probe, rows = copy.copy(wrapper), np.zeros((2, 1))
        probe.estimator_ = DummyClassifier().fit(rows, wrapper.classes_)
        probe.best_threshold_ = -np.inf
        label, threshold = probe.predict(rows)[0], wrapper.best_threshold_
    return find_labels([label], wrapper.classes_)[0], float(threshold)


def _check_ours(found: Any) -> None:
    if isinstance(found, SiameseEpiAttentionEncoder):
        raise TypeError(
            "SiameseEpiAttentionEncoder is no classifier or regressor. Call its own "
            "methods: feature_relevance, context_embedding and transform."
        )
    if isinstance(found, TransformedTargetRegressor):
        raise TypeError(
            "TransformedTargetRegressor transforms the prediction, so no terms add up "
            "to it. Pass its regressor_ for results on the transformed scale. For the "
            "mean of a positive y, loss='gamma' gives factors and needs no wrapper."
        )
    if isinstance(found, CalibratedClassifierCV):
        raise TypeError(
            "CalibratedClassifierCV transforms the probability, so no terms add up to "
            "it. Pass the classifier inside, calibrated_classifiers_[0].estimator. "
            "model_report and drift_report take the wrapper itself."
        )
    if not isinstance(found, NetworkEstimator | AdditiveEstimator):
        raise TypeError(
            "Cannot reach an epiattn_sklearn estimator through "
            f"{type(found).__name__}. {WRAPPERS_ADVICE}"
        )
    check_is_fitted(found)


def _named(
    estimator: AdditiveEstimator,
    X: Any,
    names: list[str] | None,
    index: pd.Index | None,
) -> tuple[AdditiveEstimator, Any]:
    check_is_fitted(estimator)
    if hasattr(X, "columns") or hasattr(estimator, "feature_names_in_"):
        return estimator, X
    rows = X.toarray() if sparse.issparse(X) else np.asarray(X)
    if names is None or len(set(names)) != rows.shape[1]:
        names = [f"x{column}" for column in range(rows.shape[1])]
    return with_names(estimator, names), pd.DataFrame(rows, index=index, columns=names)


def _inner(model: Any, calibrated: bool, must_be_fitted: bool) -> Any:
    """Return what a wrapper holds, or None if `model` is no wrapper."""
    # FrozenEstimator comes first, since it has all the attributes of what it holds.
    if isinstance(model, FrozenEstimator):
        return model.estimator
    # scikit-survival's scorers wrap a model, and change nothing but its score.
    is_scorer = type(model).__module__ == "sksurv.metrics"
    if isinstance(model, Pipeline):
        inner = model.steps[-1][1]
    elif is_scorer or isinstance(model, (SelectiveClassifier, *THRESHOLDS)):
        inner = getattr(model, "estimator_", model.estimator)
    elif is_search(model):
        if not model.refit:
            raise ValueError(
                f"This {type(model).__name__} has refit=False, so it keeps no fitted "
                "model. Search with refit=True, or pass the estimator that it chose."
            )
        inner = getattr(model, "best_estimator_", model.estimator)
    elif calibrated and isinstance(model, CalibratedClassifierCV):
        inner = getattr(model, "calibrated_classifiers_", [model])[0].estimator
    else:
        return None
    # A fixed threshold learns nothing, and may be put round a fitted classifier.
    if must_be_fitted and not isinstance(model, FixedThresholdClassifier):
        check_is_fitted(model)
    return inner


def _names_out(step: Any, names: list[str] | None, output: Any) -> list[str] | None:
    """Return the names of a step's output, if it can tell them."""
    if hasattr(output, "columns"):
        return as_table(output).names
    if hasattr(step, "feature_names_in_"):
        names = None
    try:
        return [str(name) for name in step.get_feature_names_out(names)]
    except (AttributeError, ValueError):
        return None
