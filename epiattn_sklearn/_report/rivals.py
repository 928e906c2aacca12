"""The models that a report compares ours with."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from .._base.estimates import mean_of
from .._base.messages import counted, show, some, warn
from .._data.tables.labels import as_objects, find_labels
from .._data.tables.table import as_frame, as_table, take_rows
from .._estimators.wrappers import walk
from ..metrics._arrays import read_predictions
from ..metrics._censoring import Censored
from ..metrics._comparison import differences, differences_at_horizon
from ..metrics._ranking import auc_of
from ..metrics._thresholds import benefits
from .rows import Scored

#: By name, numbers, (rows,), or probabilities in the order of our classes. A
#: survival model's have its risk score as a third column.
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
            rows = _own_columns(rival, rows, name)
            if scored.censored is not None:
                found[key] = _at_horizon(rival, rows, name, scored.censored)
                continue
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
        found[key] = stated = stated[scored.kept]
        if scored.censored is not None:
            found[key] = stated[:, [0, 1, 1]]
            if auc_of(stated[:, 1], scored.event, scored.censored.known).high < 0.5:
                warn(
                    f"{name} is read as risks of the event, but is higher for those "
                    "who stay free of it. If it holds chances of survival, pass 1 "
                    "less them."
                )
    return found


def _own_columns(rival: Any, X: Any, name: str) -> Any:
    """Return the columns of X on which a rival was fitted, in its order."""
    table, width = as_table(X), getattr(rival, "n_features_in_", None)
    known = [str(column) for column in getattr(rival, "feature_names_in_", ())]
    remedy = "Pass its predictions for these rows instead."
    # LightGBM makes up names for an array, and writes a space as an underscore.
    if table.labels is None or known == [f"Column_{j}" for j in range(len(known))]:
        if width and width != table.n_columns:
            raise ValueError(
                f"{name} was fitted on {counted(width, 'column')}, and X has "
                f"{table.n_columns:,}. {remedy}"
            )
        return X
    places = {column: at for at, column in enumerate(table.names)}
    places = {column.replace(" ", "_"): at for column, at in places.items()} | places
    if absent := [column for column in known if column not in places]:
        raise ValueError(
            f"{name} was fitted on {some(absent)}, which X lacks. {remedy}"
        )
    chosen = [places[column] for column in known]
    is_whole = chosen == list(range(table.n_columns))
    return X if is_whole else as_frame(X)[:, chosen].to_native()


def _at_horizon(rival: Any, X: Any, name: str, outcomes: Censored) -> np.ndarray:
    """Return a survival model's chances of no event and of the event, and its score."""
    # A Pipeline or a search does not pass this method on.
    *_, (rival, X) = walk(rival, X, named=False)
    predict = getattr(rival, "predict_survival_function", None)
    if predict is None or not isinstance(curves := predict(X), np.ndarray | list):
        raise TypeError(
            f"{name} has no predict_survival_function like scikit-survival's. Pass its "
            "risk of the event by the horizon for each row instead."
        )
    risk = [1 - curve(outcomes.horizon) for curve in curves]
    chances = read_predictions(risk, len(outcomes.seen), name, 2)
    return np.column_stack([chances, rival.predict(X)])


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
        if scored.censored is None:
            found = differences(
                ours, theirs, scored.truth, weights, scored.outcomes.objective, level
            )
        else:
            found = differences_at_horizon(
                scored.censored, scored.risk_score, theirs[:, 1], theirs[:, 2], level
            )
        if threshold is not None and threshold < 1:
            own, other = (
                benefits(p[:, scored.positive] >= threshold, scored.event, threshold)
                for p in (ours, theirs)
            )
            found["net benefit"] = mean_of(own - other, scored.outcomes.known, level)
        lines += [(name, measure, *each) for measure, each in found.items()]
    fields = ["name", "measure", "difference", "low", "high"]
    return pd.DataFrame(lines, columns=fields).set_index(fields[:2]).astype(float)
