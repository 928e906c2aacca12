"""Relevance by group of rows, and what the context does to the gates."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import sem, t

from .._base.arguments import SHARE
from .._base.batches import sample_by_value, stack_rows
from .._base.disclosure import MIN_ROWS
from .._base.messages import progress
from .._data.grouping import read_grouping
from .._estimators.wrappers import resolve
from .._network.models.columns import embed_levels
from .._network.models.relevance import KIND
from .._network.models.table import TableModel

_MAX_GROUPS = 1_000
#: Rows for each context column: fewer in a wide table, as the cost is columns squared.
_DRIVER_ROWS = (200, 2_000)
_DRIVER_CELLS = 2_000_000


def relevance_by_group(
    model: Any, X: Any, by: Any, *, kind: str = "row", confidence_level: float = 0.95
) -> pd.DataFrame:
    """Describe each feature's relevance and effect in each class or other group.

    This describes one fitted model, and tests nothing: even groups made at random
    differ here, if the model was given them as context. `relevance_evidence` says
    whether a difference is real.

    Parameters
    ----------
    $model
    $rows
    by : str, or array-like of shape (rows,)
        The name of a column of `X`, or each row's group in the rows' order, such as
        `y`. Missing values form a group. There may be up to 1,000 groups.
    kind : {"row", "context"}, default="row"
        As in `feature_relevance`. A group's mean of the first also reflects the values
        in it. To ask whether the group changes a feature's effect, use the second.
    confidence_level : float, default=0.95
        Of ``low`` and ``high``, Student's interval for the mean. It covers both the
        sampling of the group's rows and the disagreement among the model's networks.
        These learned from the same rows, so intervals that lie apart are no evidence
        of a difference.

    Returns
    -------
    DataFrame of shape (groups * feature columns, 6)
        Indexed by ``group`` and ``feature``, with ``rows``; the relevance's ``mean``,
        ``low`` and ``high``; ``gaps``, the share of rows with no value; and ``effect``,
        the standard deviation of the contribution among the rows that have one, on the
        output's scale. A feature that was never measured in a group has an ``effect``
        of 0 there, whatever its relevance. Under five rows, only ``rows`` is given.

    Examples
    --------
    $iris
    >>> from epiattn_sklearn import relevance_by_group
    >>> relevance_by_group(model, X, y)["mean"].unstack("group").shape
    (4, 3)
    """
    SHARE.check(confidence_level, "confidence_level")
    KIND.check(kind, "kind")
    found = resolve(model, X, gates_for="relevance_by_group")
    fitted, values = found.fitted, found.values
    member, groups = read_grouping(by, X, len(values), _MAX_GROUPS)
    table = pd.concat(
        _describe(fitted, values[member == k], kind, confidence_level)
        for k in range(len(groups))
    )
    table.loc[table["rows"].to_numpy() < MIN_ROWS, "mean":] = np.nan
    names = fitted.feature_names
    # Levels in their own order, which from_product would sort.
    group, feature = np.divmod(np.arange(len(table)), len(names))
    index = pd.MultiIndex(
        levels=[groups.dropna(), names],
        codes=[np.where(groups.isna()[group], -1, group), feature],
        names=["group", "feature"],
    )
    return table.set_axis(index)


def _describe(
    fitted: TableModel, values: np.ndarray, kind: str, level: float
) -> pd.DataFrame:
    """Return a line for each feature, in one group's rows."""
    features, n_rows = list(fitted.roles.features), len(values)

    def measure(piece: np.ndarray) -> dict[str, np.ndarray]:
        draws = fitted.relevance_draws(piece, kind)
        return {
            "terms": fitted.terms(piece).contributions,
            "relevance": fitted.answers(piece).relevance(kind),
            "members": draws.reshape(
                len(piece), -1, fitted.n_members, len(features)
            ).mean(axis=1),
        }

    terms, relevance, members = stack_rows(
        map(measure, fitted.split(values)), n_rows
    ).values()
    mean, half = relevance.mean(axis=0), np.nan
    if n_rows > 1:
        by_member = members.mean(axis=0)
        half = t.ppf(0.5 + level / 2, n_rows - 1) * sem(relevance)
        if len(by_member) > 1:
            # One network's spread and not that of their mean, since they share rows.
            spread = by_member.std(axis=0, ddof=1)
            half = np.hypot(half, t.ppf(0.5 + level / 2, len(by_member) - 1) * spread)

    missing, effect = np.isnan(values[:, features]), np.zeros(len(features))
    for place, column in enumerate(features):
        if len(seen := terms[~missing[:, place], column]):
            squares = fitted.objective.squared_sizes(seen - seen.mean(axis=0))
            effect[place] = np.sqrt(squares.mean()) * fitted.objective.step
    return pd.DataFrame(
        {
            "rows": n_rows,
            "mean": mean,
            "low": np.clip(mean - half, 0, 1),
            "high": np.clip(mean + half, 0, 1),
            "gaps": missing.mean(axis=0),
            "effect": effect,
        }
    )


def gate_drivers(model: Any, X: Any) -> pd.DataFrame:
    """Measure how far each context column moves each feature's gate.

    This finds a column that matters through the gates of others, which its own
    relevance and contribution do not show.

    Parameters
    ----------
    $model
    X : array-like of shape (rows, columns)
        Rows as `model` takes them; one is enough. A fixed random sample of at most
        2,000 is used, and as few as 200 of a wide table.

    Returns
    -------
    DataFrame of shape (context columns, feature columns)
        The mean absolute change of the feature's context relevance when the column
        is redrawn as it was spread in training. A column is not its own context, so
        that entry is 0.

    Examples
    --------
    $context_switch
    >>> from epiattn_sklearn import gate_drivers
    >>> gate_drivers(model, task.data).shape
    (2, 16)
    """
    resolved = resolve(model, X, gates_for="gate_drivers")
    fitted, values = resolved.fitted, resolved.values
    context = fitted.roles.context
    n_rows = int(np.clip(_DRIVER_CELLS // values.shape[1] ** 2, *_DRIVER_ROWS))
    # A few rows are repeated, so that each meets many other contexts.
    values = values[np.resize(sample_by_value(values, n_rows), n_rows)]

    moved = np.zeros((len(context), len(fitted.roles.features)))
    others = fitted.split(fitted.typical_rows(n_rows))
    batches = list(zip(fitted.split(values), others, strict=True))
    for piece, other in progress(batches, "Gate drivers"):
        moved += fitted.relevance_shifts(piece, other) / n_rows
    # Only rounding error is left there.
    moved[np.equal.outer(context, fitted.roles.features)] = 0
    return pd.DataFrame(
        moved,
        pd.Index(fitted.context_names, name="context"),
        pd.Index(fitted.feature_names, name="feature"),
    )


def context_embedding(model: Any, column: str) -> pd.DataFrame:
    """Place the levels of a categorical context column by how they set the gates.

    A level's embedding is the keys that the network makes of it, with the rest of the
    context spread as in training. Levels that lie close open the same gates. Their
    direct effects on the prediction play no part.

    Parameters
    ----------
    $model
    column : str
        One of the estimator's `context_columns_`.

    Returns
    -------
    DataFrame of shape (levels, components)
        The keys on their principal axes ``pc1``, ``pc2`` and so on, which keeps all
        distances; the first two make the best flat map. Distances can be compared
        between columns of one model, but not between fits.

    Examples
    --------
    $context_switch
    >>> from epiattn_sklearn import context_embedding
    >>> context_embedding(model, "g").shape
    (4, 4)
    """
    return embed_levels(resolve(model, gates_for="context_embedding").fitted, column)
