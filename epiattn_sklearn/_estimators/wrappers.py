"""The one walk through Pipelines, searches and other wrappers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._data.tables.table import as_table
from .additive import AdditiveEstimator, with_names
from .base import NetworkEstimator, model_of, read_rows
from .selective import SelectiveClassifier
from .siamese import SiameseEpiAttentionEncoder

THRESHOLDS = (FixedThresholdClassifier, TunedThresholdClassifierCV)


def layers(model: Any, *, calibrated: bool = False) -> Iterator[Any]:
    """Yield each fitted wrapper from the outside in, and last whatever they hold.

    No terms add up to a recalibrated probability, so only with `calibrated` does it go
    into a `CalibratedClassifierCV`, to the first of its fits.
    """
    while model is not None:
        inner = _inner(model)
        if calibrated and isinstance(model, CalibratedClassifierCV):
            check_is_fitted(model)
            inner = model.calibrated_classifiers_[0].estimator
        yield model
        model = inner


def walk(
    model: Any, X: Any, *, named: bool = True, calibrated: bool = False
) -> Iterator[tuple[Any, Any]]:
    """Yield each of the `layers` with the rows that reach it.

    With `named`, column names and an index that an earlier step drops are put back.
    """
    index = X.index if isinstance(X, pd.DataFrame) else None
    names, stepped = None, False
    for layer in layers(model, calibrated=calibrated):
        if named and stepped and isinstance(layer, AdditiveEstimator):
            layer, X = _named(layer, X, names, index)
        yield layer, X
        for _, step in layer.steps[:-1] if isinstance(layer, Pipeline) else ():
            # Resamplers act in fit alone.
            if step not in (None, "passthrough") and not hasattr(step, "fit_resample"):
                X, stepped = step.transform(X), True
                names = _names_out(step, names, X)


def find_calibrator(model: Any, X: Any) -> tuple[CalibratedClassifierCV | None, Any]:
    """Return the outermost `CalibratedClassifierCV` with its rows, or two Nones."""
    if not isinstance([*layers(model)][-1], CalibratedClassifierCV):
        return None, None
    return [*walk(model, X)][-1]


def find_estimator(model: Any, *, calibrated: bool = False) -> Any:
    """Return the fitted estimator of this package inside `model`."""
    *_, found = layers(model, calibrated=calibrated)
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
            f"{type(found).__name__}. Pass one bare, or inside Pipeline, a search such "
            "as GridSearchCV, FrozenEstimator, SelectiveClassifier or a threshold "
            "classifier."
        )
    check_is_fitted(found)
    return found


def unwrap(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the estimator inside `model`, and X as it reaches that estimator."""
    find_estimator(model)
    *_, (estimator, rows) = walk(model, X)
    return estimator, rows


def find_table(model: Any, *, calibrated: bool = False) -> Any:
    """Do as `find_estimator`, for the table estimators alone."""
    estimator = find_estimator(model, calibrated=calibrated)
    if not isinstance(estimator, AdditiveEstimator):
        raise TypeError(
            f"This needs a table classifier or regressor, got "
            f"{type(estimator).__name__}. Its own explain method takes its predictions "
            "apart."
        )
    return estimator


def reach_table(model: Any, X: Any, *, calibrated: bool = False) -> tuple[Any, Any]:
    """Do as `unwrap`, for the table estimators alone."""
    find_table(model, calibrated=calibrated)
    return [*walk(model, X, calibrated=calibrated)][-1]


def reach_values(model: Any, X: Any) -> tuple[Any, np.ndarray]:
    """Return the `AdditiveModel` inside `model`, and the values it makes of X."""
    estimator, rows = reach_table(model, X)
    fitted = model_of(estimator)
    return fitted, fitted.encode(read_rows(estimator, rows))


def require_gates(model: Any, caller: str) -> None:
    """Refuse, in the name of `caller`, a model of a table that has no gates."""
    *_, found = layers(model)
    if isinstance(found, AdditiveEstimator) and not hasattr(found, "feature_relevance"):
        raise TypeError(
            f"{caller} is about a network's gates, and a {type(found).__name__} has "
            "none. Use explain or effects, or pass the network that it came from."
        )


def is_search(model: Any) -> bool:
    """Recognise a search over parameters, of scikit-learn or written like those."""
    is_like = hasattr(model, "refit") and hasattr(model, "return_train_score")
    return is_like and not isinstance(model, FrozenEstimator)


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


def _inner(model: Any) -> Any:
    """Return what a wrapper holds, or None if `model` is no wrapper."""
    # FrozenEstimator comes first, since it has all the attributes of what it holds.
    if isinstance(model, FrozenEstimator):
        return model.estimator
    if isinstance(model, Pipeline):
        check_is_fitted(model)
        return model.steps[-1][1]
    if isinstance(model, FixedThresholdClassifier):
        return getattr(model, "estimator_", model.estimator)
    # scikit-survival's scorers wrap a model, and change nothing but its score.
    is_scorer = type(model).__module__ == "sksurv.metrics"
    if is_scorer or isinstance(model, SelectiveClassifier | TunedThresholdClassifierCV):
        check_is_fitted(model)
        return model.estimator_
    if is_search(model):
        check_is_fitted(model)
        if not model.refit:
            raise ValueError(
                f"This {type(model).__name__} has refit=False, so it kept no fitted "
                "model. Search again with refit=True."
            )
        return model.best_estimator_
    return None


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
