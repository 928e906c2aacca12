"""What changing one column does, without shrinkage."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import f, t
from sklearn.pipeline import Pipeline

from .._base.arguments import SHARE
from .._base.messages import quiet_of_unseen, show, some
from .._data.grouping import read_grouping
from .._data.rows import WeightedRows, means_counts
from .._data.tables.lookup import find_columns
from .._data.tables.table import as_table, take_rows
from .._estimators.wrappers import resolve
from .._glm.correction import correct
from .._glm.objectives import Target
from .._glm.shrinkage import FLAT
from .._network.models.covariance import (
    MAX_UNKNOWNS,
    TIES,
    Departures,
    has_ties,
    raw_outputs,
)
from .._network.models.interface import AdditiveModel
from .observations import encode, expand, n_own_columns

_MAX_GROUPS = 50
#: The prior variance of a subgroup's departure. It tells only where one has no events.
_SUBGROUP_VARIANCE = 9.0
#: No end of an interval lies more e-folds above its mean.
_FARTHEST = 50.0
#: The design has at most about this many cells.
_MAX_CELLS = 100_000_000


def contrast(
    model: Any,
    X: Any,
    y: Any,
    column: Any,
    values: Any,
    *,
    by: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate what changing a column from one value to another does, unshrunk.

    The model's errors on its training rows are fitted by a GLM, with free terms for the
    column in each group and weak priors on all the other columns. The result is a cause
    only if the column was assigned at random, or if the other columns hold all that
    confounds it and nothing that follows from it.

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
        The name of a column of `X`, or each row's group: at most 50 subgroups.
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
        ``rows`` counts the rows of positive weight. A survival model has no
        ``difference``, and its ``effect`` is the log hazard ratio over all follow-up.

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
    units = kept.groups
    subgroup, names = read_grouping(by, X, n_given, _MAX_GROUPS)
    resolved = resolve(model, kept.take(X))
    fitted, cells, y, subject, link = expand(*resolved.reached, y, kept)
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
    if units is None and (resolved.had_groups or resolved.lost_groups):
        raise ValueError(
            "This model was fitted with groups, and contrast would be too sure without "
            "them. Pass the same groups, or range(len(X)) for independent rows."
        )
    present, subgroup = np.unique(subgroup[kept.origin], return_inverse=True)
    names = names[:0] if by is None else names[present]
    n_rows = np.bincount(subgroup, kept.weights.count)
    n_rows = np.append(n_rows.sum(), n_rows).round().astype(int)
    subgroup = subgroup[subject]
    _check_subgroups(fitted, cells[:, place], place, ends, subgroup, names)

    each = WeightedRows.read(
        kept.weight[subject], len(cells), are_counts=kept.are_counts
    )
    each = each.repeated(cells.shape[1])
    rows, weight = each.origin, each.weight
    if not kept.are_counts:
        weight = weight / weight.max()
        weight /= weight.mean()
    units = None if units is None else units[subject[rows]]
    target = Target.of(y[rows], weight)
    found = _estimate(fitted, cells[rows], target, place, ends, subgroup[rows], units)
    n_units = len(rows) if units is None else len(np.unique(units))
    frame = _summary(found, max(n_units - 1, 1), confidence_level, link)
    frame.insert(0, "rows", n_rows)
    frame = frame[: 1 + len(names)].set_axis(pd.Index(["all", *names], dtype=object))
    if link == "hazard":
        # A mean hazard is no quantity of the subjects.
        frame = frame.drop(columns=frame.filter(like="difference").columns)
    frame.attrs = {
        "column": fitted.schema.names[place],
        "values": list(values),
        "link": link,
        "confidence_level": confidence_level,
    }
    return frame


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


def _check_subgroups(
    fitted: AdditiveModel,
    cells: np.ndarray,
    column: int,
    ends: np.ndarray,
    subgroup: np.ndarray,
    names: pd.Index,
) -> None:
    special = fitted.grid.special_values(column)
    is_exact = ~fitted.grid.numeric[column] | np.isnan(ends) | np.isin(ends, special)
    for group in range(subgroup.max() + 1):
        own = cells[subgroup == group]
        numbers = own[~np.isnan(own) & ~np.isin(own, special)]
        held = [
            (own == end).any() or (np.isnan(end) and np.isnan(own).any())
            for end in ends
        ]
        varies = len(np.unique(numbers)) > 1 - is_exact.any()
        if not np.where(is_exact, held, varies).all():
            where = f"The group {show(names[group])}" if len(names) else "X"
            raise ValueError(
                f"{where} does not have both values of "
                f"{fitted.schema.names[column]!r}, so nothing in it can be compared. "
                "Merge it with another group, or drop it."
            )


class _Estimates(NamedTuple):
    """Means at each of the two values, over all rows and then in each subgroup."""

    #: (2 values, 2, 1 + subgroups) of the output, and of the prediction.
    means: np.ndarray
    #: (2 covariances, 2 values, 2, 1 + subgroups, unknowns) their errors.
    loadings: np.ndarray


def _estimate(
    fitted: AdditiveModel,
    cells: np.ndarray,
    target: Target,
    column: int,
    ends: np.ndarray,
    subgroup: np.ndarray,
    units: np.ndarray | None,
) -> _Estimates:
    objective = fitted.objective
    limit = min(MAX_UNKNOWNS, max(50, _MAX_CELLS // len(cells)))
    basis = Departures.choose(fitted, cells, limit)
    functions = basis.functions
    member = subgroup[:, None] == np.arange(subgroup.max() + 1)
    changed = [cells.copy() for _ in ends]
    for rows, end in zip(changed, ends, strict=True):
        rows[:, column] = end
    # The column's line and the flags of the two values are free in every subgroup.
    is_free = (functions.column == column) & ~functions.is_bend
    at_ends = abs(functions.at(np.array([rows[0] for rows in changed]))).sum(axis=0) > 0
    free = np.flatnonzero(is_free & (at_ends | ~functions.is_flag))

    def design(rows: np.ndarray) -> np.ndarray:
        own = np.c_[np.ones(len(rows)), functions.at(rows)[:, free].toarray()]
        by_group = (own[:, :, None] * member[:, None]).reshape(len(rows), -1)
        return np.hstack([basis.design(rows), own[:, 1:], by_group])

    by_group = np.full((1 + len(free)) * member.shape[1], _SUBGROUP_VARIANCE)
    variance = np.concatenate([basis.variances, np.full(len(free), FLAT), by_group])
    outputs = raw_outputs(fitted, cells)
    if has_ties(objective, outputs, target):
        raise ValueError(f"contrast has no interval here. {TIES}")
    found = correct(
        design(cells), variance, basis.held, outputs, target, objective, units, 15
    )
    size = target.weight * objective.exposures(target.values)
    shares = np.c_[np.ones(len(cells)), member] * size[:, None]
    shares = (shares / shares.sum(axis=0)).T
    sides = []
    for rows in changed:
        at = design(rows)
        raw = raw_outputs(fitted, rows) + at @ found.coefficients
        output = objective.origin + objective.step * raw[:, 0]
        mean = objective.predict(raw.T[None], link_first=False)
        mean = mean.reshape(len(rows), -1)[:, -1]
        slope = {"logit": mean * (1 - mean), "log": mean}.get(objective.link_name, 1.0)
        gradients = objective.step * np.stack([shares @ at, (shares * slope) @ at])
        sides.append((np.stack([shares @ output, shares @ mean]), gradients))
    means, gradients = map(np.array, zip(*sides, strict=True))
    return _Estimates(means, gradients @ found.roots[:, None, None, :, 0])


def _difference_ends(found: _Estimates, quantile: float, link: str) -> np.ndarray:
    """Return the ends, (2, 1 + subgroups), for the change in the mean prediction.

    Each mean gets an interval on the link's scale, and those are combined as by Zou and
    Donner. So a value with no events is not taken for a sure one.
    """
    means, loadings = found.means[:, 1], found.loadings[:, :, 1]
    errors = np.linalg.norm(loadings, axis=-1).clip(1e-300)
    correlation = (loadings[:, 0] * loadings[:, 1]).sum(axis=-1) / errors.prod(
        axis=1
    ).clip(1e-300)
    reach = np.array([-1, 1])[:, None, None, None] * quantile * errors
    if link == "logit":
        reach = expit(logit(means) + reach / (means * (1 - means)).clip(1e-300)) - means
    elif link == "log":
        reach = means * np.expm1((reach / means).clip(max=_FARTHEST))
    before, after = np.abs(reach[::-1, :, 0]), np.abs(reach[:, :, 1])
    squares = before**2 + after**2 - 2 * correlation * before * after
    return means[1] - means[0] + [[-1], [1]] * np.sqrt(squares.max(axis=1).clip(0))


def _summary(found: _Estimates, freedom: int, level: float, link: str) -> pd.DataFrame:
    effect, difference = found.means[1] - found.means[0]
    changes = found.loadings[:, 1, 0] - found.loadings[:, 0, 0]
    error = np.linalg.norm(changes, axis=-1).max(axis=0)
    quantile = t.ppf(0.5 + level / 2, freedom)
    low, high = _difference_ends(found, quantile, link)
    p_heterogeneity = np.nan
    if (n_apart := len(effect) - 2) > 0 and error.all():
        apart = effect[2:] - effect[1]
        loadings = changes[:, 2:] - changes[:, 1:2]
        wald = min(apart @ np.linalg.lstsq(v @ v.T, apart)[0] for v in loadings)
        p_heterogeneity = f.sf(wald / n_apart, n_apart, freedom)
    return pd.DataFrame(
        {
            "effect": effect,
            "low": effect - quantile * error,
            "high": effect + quantile * error,
            "p_value": 2 * t.sf(np.abs(effect) / error.clip(1e-300), freedom),
            "difference": difference,
            "difference_low": low,
            "difference_high": high,
            "p_heterogeneity": p_heterogeneity,
        }
    )
