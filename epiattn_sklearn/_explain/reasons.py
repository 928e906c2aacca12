"""The columns that speak for a decision, against a reference population."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._base.arguments import COUNT, one_of
from .._base.messages import show
from .._data.tables.cells import as_objects, find_labels
from .._data.tables.lookup import find_columns
from .._estimators.explanation import given_cells, predicted_classes, values_of
from .._estimators.shap_format import cell_text
from .._estimators.wrappers import THRESHOLDS, resolve
from .._scorecard.model import ScorecardModel
from .shapley import read_background, shapley_values

#: An impact below this, in the network's own units, is no reason. On a scorecard it is
#: one point, or without points what would round to about one.
_LEAST, _LEAST_ON_CARD = 1e-3, 0.02


def reasons(
    model: Any,
    X: Any,
    *,
    target: Any = None,
    reference: Any = None,
    k: int = 4,
    codes: Mapping[Any, Any] | None = None,
) -> pd.DataFrame:
    """List the columns that push each row towards a class, strongest first.

    A column's impact is its Shapley value against the reference rows, so a column that
    acts through the gates of others gets its due. It is exact for a scorecard, and for
    a model with no context or with one context column that is not a feature. Otherwise
    it is a close estimate. A column is left out if it pushes the other way, or so
    little that its direction is uncertain. So is an inferred cell, which is filled in
    to explain the others. A row's reasons repeat, and never depend on the rest of `X`.

    Parameters
    ----------
    $model
    $rows
    target : class label, or {"higher", "lower"} for a regressor, optional
        What the reasons speak for. By default it is each row's predicted class, or
        the side of the reference's mean output on which the row's output lies.
    reference : array-like of shape (reference rows, columns), optional
        The rows to compare with, such as all applicants or those just accepted. Time
        grows with their number; of more than 1,000, a fixed sample of 1,000 is used.
        The default is 100 made-up rows in which each column, independently of the
        others, is spread as in training.
    k : int, default=4
        The most reasons for a row.
    codes : dict, optional
        ``{"wording": [columns]}``. The columns under one wording are one reason, whose
        impact is the sum of theirs. Other columns keep their names.

    Returns
    -------
    DataFrame of shape (at most rows * k, 4 or 5)
        Indexed as the rows, with ``rank`` (from 1), ``reason``, ``value`` and
        ``impact``, which is positive and on the scale of `explain`. The value of
        several pooled columns is a text that gives each. A row with no reason has no
        line. A scorecard with `points` adds the impact in ``points``, at least 1.

    Examples
    --------
    $iris
    >>> from epiattn_sklearn import reasons
    >>> found = reasons(model, X[:2], target=0, reference=X[::6], k=3)
    >>> list(found), list(found.index)
    (['rank', 'reason', 'value', 'impact'], [0, 0, 0, 1, 1, 1])
    """
    COUNT.check(k, "k")
    found = resolve(model, X)
    fitted, explanation = found.fitted, found.estimator.explain(found.rows)
    pools = _read_pools(codes, explanation.columns)
    others = read_background(model, reference, "reference")
    chosen = predicted_classes(explanation)
    if (classes := fitted.objective.classes) is not None:
        if target is not None:
            chosen[:] = class_position(target, classes, "target")
        elif any(isinstance(layer, THRESHOLDS) for layer in found.layers):
            chosen[:] = find_labels(as_objects(model.predict(X)), classes)
        sign = 2 * chosen - 1 if len(classes) == 2 else np.ones_like(chosen)
    else:
        sign = np.where(explanation.output < fitted.output(others).mean(), -1, 1)
        if target is not None:
            one_of("higher", "lower").check(target, "For a regressor, target")
            sign[:] = 1 if target == "higher" else -1

    values, is_given = values_of(explanation), ~explanation.inferred.to_numpy()
    impact, error = (
        np.column_stack([part[:, columns].sum(axis=1) for columns in pools.values()])
        for part in np.multiply(
            shapley_values(fitted, values, others, chosen), is_given
        )
    )
    impact *= sign[:, None]
    least, scale = _LEAST * fitted.objective.step, None
    if isinstance(fitted, ScorecardModel):
        scale = fitted.scale
        least = 0.999 * scale.unit if scale else _LEAST_ON_CARD * fitted.objective.step
    counts = impact > np.maximum(error, least)
    order = np.argsort(np.where(counts, -impact, np.inf), axis=1, kind="stable")[:, :k]
    row, place = np.nonzero(np.take_along_axis(counts, order, axis=1))
    pool, members = order[row, place], list(pools.values())
    cells = given_cells(explanation)

    def value(row: Any, pool: Any) -> Any:
        if len(columns := members[pool]) == 1:
            return cells[row, columns[0]]
        return ", ".join(
            f"{explanation.columns[j]} = {cell_text(values[row, j], cells[row, j])}"
            for j in columns
            if is_given[row, j]
        )

    lines = {
        "rank": place + 1,
        "reason": np.fromiter(pools, object)[pool],
        "value": np.fromiter(map(value, row, pool), object),
        "impact": impact[row, pool],
    }
    if scale:
        lines["points"] = lines["impact"] / scale.unit
    return pd.DataFrame(lines, index=explanation.relevance.index[row])


def class_position(label: Any, classes: np.ndarray, argument: str) -> int:
    """Return the position of the class that an argument names."""
    known = as_objects(classes).tolist()
    (place,) = find_labels([label], known) if pd.api.types.is_scalar(label) else (-1,)
    if place < 0:
        raise ValueError(
            f"{argument}={show(label)} is not a class. Choose among {show(known)}."
        )
    return place


def _read_pools(codes: Any, names: list[str]) -> dict[Any, list[int]]:
    """Return the columns of each possible reason, by its wording."""
    if not isinstance(codes, Mapping | None):
        raise TypeError(
            f"codes must be a dict such as {{'wording': [columns]}}, got {show(codes)}."
        )
    owners: dict[int, Any] = {}
    for wording, listed in (codes or {}).items():
        is_one = str(listed) in names or not pd.api.types.is_list_like(listed)
        keys, argument = [listed] if is_one else list(listed), f"codes[{wording!r}]"
        if not keys:
            raise ValueError(f"{argument} names no column. Give it one, or drop it.")
        for j in find_columns(keys, names, argument, among="a column of the model"):
            if owners.setdefault(j, wording) != wording:
                raise ValueError(
                    f"codes lists {names[j]!r} under both {owners[j]!r} and "
                    f"{wording!r}, so its impact would count twice. Keep it under one."
                )
    pools: dict[Any, list[int]] = {}
    for j, name in enumerate(names):
        if j not in owners and name in (codes or {}):
            raise ValueError(
                f"codes has the wording {name!r}, which is also the name of a column "
                "that it does not list. List that column, or change the wording."
            )
        pools.setdefault(owners.get(j, name), []).append(j)
    return pools
