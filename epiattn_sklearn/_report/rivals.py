"""The models that a report compares ours with."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from .._checks.messages import show, some, warn
from .._tables.labels import as_objects, find_labels
from .._tables.table import take_rows
from .._validation.arrays import read_predictions
from .._validation.comparison import differences
from .._validation.estimates import mean_of
from .._validation.thresholds import benefits
from .rows import Scored

#: By name, numbers, (rows,), or probabilities in the order of our classes.
Rivals = dict[Any, np.ndarray]


def read_rivals(compare: Any, X: Any, scored: Scored) -> Rivals:
    """Return each rival's predictions for the rows that are scored."""
    if compare is None:
        return {}
    if not isinstance(compare, Mapping):
        raise TypeError(
            "compare must be a dict of fitted models or of predictions, got "
            f"{type(compare).__name__}. Name each, as in compare={{'in use': model}}."
        )
    n_classes, found = scored.classes and len(scored.classes), {}
    for key, rival in compare.items():
        name = f"compare[{show(key)}]"
        if hasattr(type(rival), "predict") or hasattr(type(rival), "fit"):
            rows = (
                X if len(scored.kept) == scored.n_given else take_rows(X, scored.kept)
            )
            stated = _predict(rival, rows, name, scored.classes)
            found[key] = read_predictions(
                stated, len(scored.kept), name, n_classes or None
            )
            continue
        stated = read_predictions(rival, scored.n_given, name, n_classes or None)
        if isinstance(rival, pd.DataFrame) and scored.classes:
            places = find_labels(scored.classes, rival.columns)
            stated = stated if min(places) < 0 else stated[:, places]
        if n_classes and np.isin(stated, [0, 1]).all():
            warn(
                f"{name} holds only 0 and 1, which are read as sure probabilities and "
                "get a huge log loss. If they are labels, pass predict_proba's result."
            )
        found[key] = stated[scored.kept]
    return found


def _predict(rival: Any, X: Any, name: str, classes: list[Any] | None) -> Any:
    if classes is None:
        if hasattr(rival, "__sklearn_tags__") and is_classifier(rival):
            raise TypeError(
                f"{name} is a classifier, and the model a regressor. Pass a regressor "
                "of the same y, or its predictions."
            )
        return rival.predict(X)
    if not hasattr(rival, "predict_proba"):
        raise TypeError(
            f"{name} has no predict_proba. Pass a classifier that has, for example by "
            "wrapping this one in CalibratedClassifierCV, or an array of probabilities."
        )
    probability = np.asarray(rival.predict_proba(X))
    theirs = as_objects(getattr(rival, "classes_", classes)).tolist()
    places = find_labels(classes, theirs)
    if len(theirs) != len(classes) or min(places) < 0:
        raise ValueError(
            f"{name} has the classes {some(theirs, 10)}, and the model has "
            f"{some(classes, 10)}. Fit both on the same labels, or pass the rival's "
            "probabilities in the order of the model's classes_."
        )
    return probability[:, places]


def compare_with(scored: Scored, rivals: Rivals, level: float = 0.95) -> pd.DataFrame:
    """Return our measures less each rival's, with the model's own loss first."""
    weights, threshold, lines = scored.weights, scored.threshold, []
    ours = scored.answer if scored.classes is None else scored.probability
    for name, theirs in rivals.items():
        found = differences(
            ours, theirs, scored.truth, weights, scored.outcomes.objective, level
        )
        if threshold is not None and threshold < 1:
            own, other = (
                benefits(p[:, scored.positive] >= threshold, scored.event, threshold)
                for p in (ours, theirs)
            )
            found["net benefit"] = mean_of(own - other, weights, level)
        lines += [(name, measure, *each) for measure, each in found.items()]
    fields = ["name", "measure", "difference", "low", "high"]
    return pd.DataFrame(lines, columns=fields).set_index(fields[:2]).astype(float)
