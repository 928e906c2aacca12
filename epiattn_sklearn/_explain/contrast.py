"""What changing one column does, without shrinkage."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from .._base.arguments import SHARE
from .._base.disclosure import is_thin
from .._base.messages import quiet_of_unseen, show, some
from .._data.grouping import grouping_name, in_quartiles, read_grouping
from .._data.rows import WeightedRows, means_counts
from .._data.tables.lookup import find_columns
from .._data.tables.table import as_table, take_rows
from .._estimators.wrappers import resolve
from .._glm.adjusted import AdjustedGLM
from .._glm.objectives import Target
from .._network.models.covariance import TIES, has_ties, raw_outputs
from .._network.models.interface import AdditiveModel
from .comparable import Comparison
from .observations import encode, expand, n_own_columns

#: The most subgroups, and the most values that a column of numbers keeps apart.
_MAX_GROUPS, _FEW_VALUES = 50, 12
#: The model's own output joins the GLM if it lowers the deviance by more. A smaller
#: gain may be the noise that it learned from these very rows.
_WORTHWHILE = 25.0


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
        model has no ``difference``, and its ``effect`` is the log hazard ratio over all
        follow-up.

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
    subgroup, names = read_grouping(by, X, n_given)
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
    subgroup, names = _subgroups(
        fitted, grouping_name(by, X), subgroup[kept.origin], names
    )
    names = names[:0] if by is None else names
    n_rows = np.bincount(subgroup, kept.weights.count)
    n_rows = np.append(n_rows.sum(), n_rows).round().astype(int)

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
    comparison = Comparison(fitted, cells[rows], place, ends, subgroup[subject[rows]])
    comparison.check(names, units)
    frame = _estimate(comparison, target, units, link, confidence_level)
    # A lone subgroup has the line of all the rows.
    frame = frame.reindex(range(1 + len(names)), method="ffill")
    frame.iloc[is_thin(n_rows[: len(frame)]), :-1] = np.nan
    frame.insert(0, "rows", n_rows[: len(frame)])
    frame.index = pd.Index(["all", *names], dtype=object)
    frame.attrs = {
        "column": fitted.schema.names[place],
        "values": list(values),
        "link": link,
        "confidence_level": confidence_level,
    }
    return frame


def _subgroups(
    fitted: AdditiveModel, name: Any, subgroup: np.ndarray, names: pd.Index
) -> tuple[np.ndarray, pd.Index]:
    """Return the subgroups that have rows, with those of a quantity in ranges."""
    present, subgroup = np.unique(subgroup, return_inverse=True)
    names, own = names[present], fitted.schema.names
    column = own.index(str(name)) if str(name) in own else None
    is_number = column is not None and fitted.grid.numeric[column]
    if len(names) > (_FEW_VALUES if is_number else _MAX_GROUPS):
        special = fitted.grid.special_values(column) if is_number else ()
        if is_number or column is None:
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


def _fit(
    rows: Comparison, target: Target, groups: np.ndarray | None, *, is_steady: bool
) -> tuple[AdjustedGLM, list[np.ndarray], list[np.ndarray]]:
    """Return the GLM, and its design and outputs with the column set to each value.

    An effect that `is_steady` is the same in all the rows of a subgroup.
    """
    model, objective = rows.model, rows.model.objective
    tables = rows.cells, *map(rows.changed, rows.ends)
    own, *outputs = (raw_outputs(model, cells)[:, 0] for cells in tables)
    if has_ties(objective, own[:, None], target):
        raise ValueError(f"contrast has no interval here. {TIES}")
    if is_steady:
        own = outputs[0] = outputs[1] = (outputs[0] + outputs[1]) / 2
    designs = [rows.design(cells, is_steady=is_steady) for cells in tables]
    size = target.weight * objective.exposures(target.values)

    def fit(offset: np.ndarray, earlier: AdjustedGLM | None = None) -> AdjustedGLM:
        effect = size @ (designs[2] - designs[1]) / size.sum()
        effect = np.pad(effect, (0, rows.strata.shape[1]))
        aim = target._replace(offset=offset)
        return AdjustedGLM(
            designs[0], rows.strata, objective, aim, groups, effect, earlier
        )

    known = rows.cells[:, model.roles.offsets].sum(axis=1) / (objective.step or 1)
    known += objective.baseline(target._replace(offset=known), len(known))
    rough = fit(known)
    for design in designs:
        design *= rough.widening()
    glm = fit(known, rough)
    changes = [np.zeros(len(own))] * 2
    if glm.gain((flexible := fit(own, glm)).fitted) > _WORTHWHILE * glm.scale:
        glm, changes = fit(own, flexible), [output - own for output in outputs]
    slopes = glm.coefficients[: designs[0].shape[1]]
    fitted = [
        glm.fitted[:, 0] + change + (design - designs[0]) @ slopes
        for design, change in zip(designs[1:], changes, strict=True)
    ]
    return glm, designs[1:], fitted


def _estimate(
    rows: Comparison, target: Target, groups: np.ndarray | None, link: str, level: float
) -> pd.DataFrame:
    """Return a line for all the rows, and one for each of several subgroups."""
    objective, member = rows.model.objective, rows.member
    # As in Cox's model, one hazard ratio holds for all subjects and times.
    glm, sides, outputs = _fit(rows, target, groups, is_steady=link == "hazard")
    if member.shape[1] > 1:
        member = np.c_[np.ones(len(member)), member]
    shares = member.T * target.weight * objective.exposures(target.values)
    shares /= shares.sum(axis=1, keepdims=True)

    def gradient(side: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.c_[weights @ side, weights @ rows.strata]

    changes = gradient(sides[1], shares) - gradient(sides[0], shares)
    effects = shares @ (outputs[1] - outputs[0])
    ends = effects[:, None] + [glm.ends(change, level) for change in changes]
    frame = pd.DataFrame(np.c_[effects, ends], columns=["effect", "low", "high"])
    frame *= objective.step * glm.deflation
    frame["p_value"] = list(map(glm.p_value, changes[:, None], effects[:, None]))

    if link != "hazard":
        means, gradients = [], []
        for side, raw in zip(sides, outputs, strict=True):
            mean = objective.predict(raw[None, None], link_first=False)
            mean = mean.reshape(len(raw), -1)[:, -1]
            slope = {"logit": mean * (1 - mean), "log": mean}.get(link, 1.0)
            means.append(shares @ mean)
            gradients.append(objective.step * gradient(side, shares * slope))
        frame[["difference", "difference_low", "difference_high"]] = [
            _difference(glm, *each, link, level)
            for each in zip(np.stack(means, 1), np.stack(gradients, 1), strict=True)
        ]
    frame["p_heterogeneity"] = np.nan
    if len(frame) > 1:
        apart = changes[2:] - changes[1], effects[2:] - effects[1]
        frame["p_heterogeneity"] = glm.p_value(*apart)
    return frame


def _difference(
    glm: AdjustedGLM, means: np.ndarray, gradients: np.ndarray, link: str, level: float
) -> np.ndarray:
    """Return the change between two mean predictions, and the ends of its interval.

    Each mean gets Wilson's interval, and those are combined as by Newcombe. So a value
    with no events is not taken for a sure one.
    """
    reach = glm.reach(gradients[1] - gradients[0], level)
    if link == "identity" or not reach:
        return np.asarray(means[1] - means[0] + reach * np.array([0, -1, 1]))
    squares = gradients @ glm.covariance(gradients.T)
    squares *= reach**2 / (np.trace(squares) - 2 * squares[0, 1])
    own, is_share = np.diag(squares), link == "logit"
    ratio = own / (means * (1 - is_share * means)).clip(1e-300)
    shift = ratio * (0.5 - is_share * means)
    half = np.sqrt(own + ratio**2 / 4)
    down, up = np.array([half - shift, half + shift]) / (1 + is_share * ratio)
    before, after = np.array([up[0], down[0]]), np.array([down[1], up[1]])
    correlation = squares[0, 1] / np.sqrt(own.prod())
    ends = np.sqrt((before**2 + after**2 - 2 * correlation * before * after).clip(0))
    return np.asarray(means[1] - means[0] + np.append(0, [-1, 1] * ends))
