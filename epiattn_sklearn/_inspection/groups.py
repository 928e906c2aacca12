"""Relevance summarised over groups of rows."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t

from .rows import reach_table, read_grouping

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
    if not isinstance(confidence_level, Real) or not 0 < confidence_level < 1:
        raise ValueError(
            f"confidence_level must lie between 0 and 1, such as 0.95, got "
            f"{confidence_level!r}."
        )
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


def mean_interval(samples: np.ndarray, level: float = 0.95) -> dict[str, Any]:
    """Return the mean over the first axis, and the ends of Student's interval."""
    count, half = len(samples), np.nan
    mean = samples.mean(axis=0) if count else np.nan
    if count > 1:
        error = samples.std(axis=0, ddof=1) / np.sqrt(count)
        half = t.ppf(0.5 + level / 2, count - 1) * error
    return {"mean": mean, "low": mean - half, "high": mean + half}
