"""Relevance summarised over groups of rows."""

from typing import Any

import numpy as np
import pandas as pd

from .._checks.arguments import SHARE
from .._tables.grouping import read_grouping
from .summaries import mean_interval
from .wrappers import reach_table

_MAX_GROUPS = 1_000


def relevance_by_group(
    model: Any, X: Any, by: Any, *, confidence_level: float = 0.95
) -> pd.DataFrame:
    """Average each feature's relevance over each class, level or other group of rows.

    Parameters
    ----------
    model : estimator
        A fitted table classifier, bare or wrapped, as for `feature_relevance`.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them.
    by : str, or array-like of shape (rows,)
        The name of a column of `X`, or each row's group in the rows' order, such as
        `y`. Gaps form a group. There may be up to 1,000 groups.
    confidence_level : float, default=0.95
        Of Student's interval for each mean. It covers the sampling of rows for this
        one model; `relevance_stability` shows how much another fit would differ.

    Returns
    -------
    DataFrame of shape (groups * feature columns, 4)
        Indexed by ``group`` and ``feature``, with ``rows``, ``mean``, ``low`` and
        ``high``. A group of one row has NaN for its interval.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, relevance_by_group
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2).fit(X, y)
    >>> relevance_by_group(model, X, y)["mean"].unstack("group").shape
    (4, 3)
    """
    SHARE.check(confidence_level, "confidence_level")
    classifier, rows = reach_table(model, X)
    relevance = classifier.feature_relevance(rows)
    codes, groups = read_grouping(by, X, len(relevance))
    if len(groups) > _MAX_GROUPS:
        raise ValueError(
            f"by makes {len(groups):,} groups; the limit is {_MAX_GROUPS:,}. Bin a "
            "quantity first, for example with pandas.qcut."
        )
    tables = [
        pd.DataFrame(
            {"rows": len(part)} | mean_interval(part.to_numpy(), confidence_level)
        )
        for _, part in relevance.groupby(codes)
    ]
    table = pd.concat(tables)
    table[["low", "high"]] = table[["low", "high"]].clip(0, 1)
    # Levels in their own order, which from_product would sort.
    group, feature = np.divmod(np.arange(len(table)), relevance.shape[1])
    index = pd.MultiIndex(
        levels=[groups.dropna(), relevance.columns],
        codes=[np.where(groups.isna()[group], -1, group), feature],
        names=["group", "feature"],
    )
    return table.set_axis(index)
