"""What changing one column does, without shrinkage."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from .._base.arguments import SHARE
from .._base.disclosure import is_thin
from .._base.messages import ReliabilityWarning, quiet_of_unseen, show, some, warn
from .._data.grouping import grouping_name, in_quartiles, read_grouping
from .._data.rows import WeightedRows, means_counts
from .._data.tables.lookup import find_columns
from .._data.tables.table import as_table, take_rows
from .._estimators.survival import read_horizon
from .._estimators.wrappers import resolve
from .._glm.adjusted import Sample
from .._glm.objectives import Target
from .._network.models.interface import AdditiveModel
from .comparable import Comparison
from .estimates import DIFFERENCES, estimate, p_proportional, risk_differences
from .observations import Expanded, encode, expand, expand_until, n_own_columns

#: The most subgroups, and the most values that a column of numbers keeps apart.
_MAX_GROUPS, _FEW_VALUES = 50, 12
#: Below this p-value, a lone hazard ratio comes with a warning.
_NOT_PROPORTIONAL = 0.01


def contrast(
    model: Any,
    X: Any,
    y: Any,
    column: Any,
    values: Any,
    *,
    by: Any = None,
    horizon: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate what changing a column from one value to another does, unshrunk.

    A GLM of the model's loss adjusts for every other column, and takes the model's own
    curves and interactions where those fit clearly better. The result is a cause only
    if the column was assigned at random, or if the other columns hold all that
    confounds it and nothing that follows from it. A column that the others determine
    is refused.

    Parameters
    ----------
    model : estimator
        A fitted table regressor, classifier of two classes or survival model, bare or
        wrapped.
    X : array-like of shape (rows, columns)
    y : array-like of shape (rows,)
        The training rows and their target.
    column : column name or label
        The column to change. The others stay as they are.
    values : pair
        It changes from ``values[0]`` to ``values[1]``: two levels, or two numbers
        within the training range.
    by : column name or label, or array-like of shape (rows,), optional
        The name of a column of `X`, or each row's group: at most 50 subgroups. A
        column of more than 12 numbers or dates is cut at its quartiles.
    horizon : float, optional
        For a survival model: the time by which the event's risk is compared. Some
        subjects in `y` must have been followed so long.
    sample_weight, groups : array-like of shape (rows,), optional
        As given to `fit`, and required if it had them. Rows that share one of `groups`
        count as dependent.
    $confidence_level

    Returns
    -------
    DataFrame of shape (1 + subgroups, 9)
        Indexed by ``"all"`` and then each subgroup. ``effect``, ``low``, ``high`` and
        ``p_value`` are for the mean change of the output, such as a log odds ratio.
        ``difference``, ``difference_low`` and ``difference_high`` are for the mean
        change of the probability of ``classes_[1]``, or of y. ``p_heterogeneity``, the
        same in every line, tests whether ``effect`` differs between the subgroups.
        ``rows`` counts the rows of positive weight, and under five give NaN. A survival
        model's ``effect`` is Cox's log hazard ratio over all follow-up, and
        ``p_proportional`` tests that the ratio is constant. With a `horizon` it has a
        ``difference``, in the risk by then, which assumes no constant ratio.

    Examples
    --------
    $diabetes
    >>> from epiattn_sklearn import contrast
    >>> found = contrast(model, X, y, "bmi", (25, 30), by="sex")
    >>> found["rows"].tolist(), bool((found["low"] > 0).all())
    ([442, 235, 207], True)
    """
    SHARE.check(confidence_level, "confidence_level")
    n_given = X.shape[0] if hasattr(X, "shape") else len(X)
    are_counts = resolve(model).estimator.frequency_weights
    kept = WeightedRows.read(
        sample_weight, n_given, are_counts=are_counts, groups=groups
    )
    subgroup, names = read_grouping(by, X, n_given)
    resolved = resolve(model, kept.take(X))
    if horizon is not None:
        horizon = read_horizon(resolved.estimator, horizon)
    fitted, cells, _, subject, link = whole = expand(*resolved.reached, y, kept)
    objective = fitted.objective
    if objective.n_outputs > 1:
        raise ValueError(
            f"contrast needs two classes, got {objective.n_outputs}. Fit one class "
            "against the rest, or read the intervals of effects."
        )
    place, ends = read_change(fitted, model, resolved.X, column, values)
    had_weights = fitted.support.is_weighted
    if means_counts(are_counts):
        had_weights = round(fitted.support.n_rows) != n_given
    if sample_weight is None and had_weights:
        raise ValueError(
            "This model was fitted with weights, and contrast would be wrong without "
            "them. Pass the same sample_weight, or ones if these rows have none."
        )
    if kept.groups is None and (resolved.had_groups or resolved.lost_groups):
        raise ValueError(
            "This model was fitted with groups, and contrast would be too sure without "
            "them. Pass the same groups, or range(len(X)) for independent rows."
        )
    subgroup, names = _subgroups(
        fitted, grouping_name(by, X), subgroup[kept.origin], names
    )
    names = names[:0] if by is None else names
    n_rows = np.bincount(subgroup, kept.weights.count)
    n_rows = np.append(n_rows.sum(), n_rows).round().astype(int)

    comparison, sample = _compare(whole, kept, place, ends, subgroup[subject])
    comparison.check(names, sample.groups)
    frame = estimate(comparison, sample, link, confidence_level)
    if horizon is not None:
        early, baseline = expand_until(*resolved.reached, y, kept, horizon)
        parts = np.add.outer(subgroup * len(baseline), range(len(baseline))).ravel()
        rows = _compare(early, kept, place, ends, parts)
        frame[DIFFERENCES] = risk_differences(*rows, baseline, confidence_level)
    if link == "hazard":
        period = np.unique(cells[:, -1], return_inverse=True)[1]
        p_value = p_proportional(*_compare(whole, kept, place, ends, period))
        frame["p_proportional"] = p_value
        if horizon is None and p_value < _NOT_PROPORTIONAL:
            warn(
                f"The hazard ratio of {show(column)} changes over follow-up (p = "
                f"{p_value:.1g}), so effect is only a mean of it. Pass horizon for the "
                "difference in risk by a time, and see plotting.plot_hazard_ratio.",
                ReliabilityWarning,
            )
    # A lone subgroup has the line of all the rows.
    frame = frame.reindex(range(1 + len(names)), method="ffill")
    is_shared = frame.columns.isin(["p_heterogeneity", "p_proportional"])
    frame.loc[is_thin(n_rows[: len(frame)]), ~is_shared] = np.nan
    frame.insert(0, "rows", n_rows[: len(frame)])
    frame.index = pd.Index(["all", *names], dtype=object)
    frame.attrs = {
        "column": fitted.schema.names[place],
        "values": list(values),
        "by": grouping_name(by, X),
        "link": link,
        "horizon": horizon,
        "confidence_level": confidence_level,
    }
    return frame


def _compare(
    found: Expanded, kept: WeightedRows, place: int, ends: np.ndarray, part: np.ndarray
) -> tuple[Comparison, Sample]:
    """Return rows in the subgroups `part`, and their outcomes."""
    each = WeightedRows.read(
        kept.weight[found.subject], len(part), are_counts=kept.are_counts
    ).repeated(found.values.shape[1])
    rows, weight, subject = each.origin, each.weight, found.subject[each.origin]
    if not kept.are_counts:
        weight = weight / weight.max()
        weight /= weight.mean()
    comparison = Comparison(found.model, found.values[rows], place, ends, part[rows])
    units = None if kept.groups is None else kept.groups[subject]
    # A subject with a count of k has become k subjects.
    copy = np.arange(len(rows)) - rows.searchsorted(rows)
    subject = np.unique(subject + len(part) * copy, return_inverse=True)[1]
    return comparison, Sample(Target.of(found.target[rows], weight), units, subject)


def _subgroups(
    fitted: AdditiveModel, name: Any, subgroup: np.ndarray, names: pd.Index
) -> tuple[np.ndarray, pd.Index]:
    """Return the subgroups that have rows, with those of a quantity in ranges."""
    present, subgroup = np.unique(subgroup, return_inverse=True)
    names, own = names[present], fitted.schema.names
    column = own.index(str(name)) if str(name) in own else None
    is_number = column is not None and fitted.grid.numeric[column]
    if len(names) > (_FEW_VALUES if is_number else _MAX_GROUPS):
        if column is None:
            subgroup, names = in_quartiles(subgroup, names)
        elif is_number:
            special = fitted.grid.special_values(column)
            subgroup, names = in_quartiles(subgroup, names, special)
    if len(names) > _MAX_GROUPS:
        raise ValueError(
            f"by makes {len(names):,} groups; the limit is {_MAX_GROUPS}. Merge some."
        )
    return subgroup, names


def read_change(
    fitted: AdditiveModel, model: Any, X: Any, column: Any, values: Any
) -> tuple[int, np.ndarray]:
    """Return the place of a column in `fitted`, and the two values, encoded."""
    names = fitted.schema.names[: n_own_columns(resolve(model).estimator)]
    (place,) = find_columns([column], names, "column", among="a column of the model")
    return place, _read_ends(fitted, place, values, model, X, column)


def _through_steps(
    model: Any, X: Any, column: Any, place: int, values: list[Any]
) -> np.ndarray | None:
    """Encode values of a column of X as a Pipeline's earlier steps would, if any do."""
    names = as_table(X).names
    layers = resolve(model).layers
    has_steps = any(isinstance(v, Pipeline) and len(v) > 1 for v in layers)
    if not has_steps or str(column) not in names:
        return None
    rows, at = take_rows(X, [0, 0]), names.index(str(column))
    if isinstance(rows, pd.DataFrame):
        rows = rows.copy()
        rows.isetitem(at, pd.Series(values, rows.index))
    elif isinstance(rows, np.ndarray):
        rows = rows.astype(
            np.result_type(rows, float) if rows.dtype.kind in "biu" else rows.dtype
        )
        rows[:, at] = values
    else:
        raise TypeError(
            "To take values through a Pipeline's steps, contrast needs a pandas frame "
            "or an array. Convert X, or pass pipeline[-1] and the rows that reach it."
        )
    with quiet_of_unseen():
        cells = encode(*resolve(model, rows).reached)
    before, after = np.delete(cells, place, axis=1)
    if not np.array_equal(before, after, equal_nan=True):
        raise ValueError(
            f"The Pipeline's steps spread {show(column)} over several columns, so it "
            "cannot change alone. Let that column pass through them as it is."
        )
    return cells[:, place]


def _read_ends(
    fitted: AdditiveModel, column: int, values: Any, model: Any, X: Any, label: Any
) -> np.ndarray:
    """Return the two values, encoded."""
    name, grid = fitted.schema.names[column], fitted.grid
    if column in fitted.roles.offsets:
        raise ValueError(
            f"{name!r} is the offset, whose effect is fixed. Name another column."
        )
    if np.ndim(values) != 1 or len(values) != 2:
        raise ValueError(
            f"values must be a pair, to change from and to, got {show(values)}."
        )
    stepped = _through_steps(model, X, label, column, list(values))
    ends = (
        fitted.schema.encode_cells(column, list(values)) if stepped is None else stepped
    )
    # Two unseen levels are equal too, and are refused below as such.
    is_known = grid.numeric[column] or ends[0] >= 0
    if np.isnan(ends).all() or (is_known and ends[0] == ends[1]):
        raise ValueError(f"values must differ, got {show(values)}.")
    slot = grid.locate_in(column, ends)[0][:, 0]
    knots = grid.knots[grid.slots_of(column)]
    for value, end, own in zip(values, ends, slot, strict=True):
        is_number = grid.numeric[column] and grid.starts[column] < own < grid.starts[-1]
        if is_number and not knots[0] <= end <= knots[-1]:
            after = "" if stepped is None else ", after the Pipeline's steps"
            low, high = fitted.schema.decode_column(column, knots[[0, -1]])
            raise ValueError(
                f"{name!r} ran from {low} to {high} in fit{after}, so the rows say "
                f"nothing of {show(value)}. Choose values in that range."
            )
        if not is_number and not fitted.histograms[own]:
            levels = fitted.schema.levels[column]
            raise ValueError(
                f"No training row has {show(value)} in {name!r}. Choose a value "
                "that it had" + (f", among {some(levels)}." if levels else ".")
            )
    return ends
