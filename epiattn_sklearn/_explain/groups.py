"""Relevance summarised over groups of rows."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import sem, t

from .._base.arguments import SHARE
from .._base.batches import stack_rows
from .._base.disclosure import MIN_ROWS
from .._data.grouping import read_grouping
from .._estimators.wrappers import resolve
from .._network.models.relevance import KIND
from .._network.models.table import TableModel

_MAX_GROUPS = 1_000


def relevance_by_group(
    model: Any, X: Any, by: Any, *, kind: str = "row", confidence_level: float = 0.95
) -> pd.DataFrame:
    """Describe each feature's relevance and effect in each class or other group.

    This describes one fitted model, and tests nothing: even groups made at random
    differ here, if the model was given them as context. `relevance_evidence` says
    whether a difference is real.

    Parameters
    ----------
    model : estimator
        A fitted table estimator, bare or wrapped, as for `feature_relevance`.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them.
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
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, relevance_by_group
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0).fit(X, y)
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
