"""What the context does to the gates."""

from typing import Any

import numpy as np
import pandas as pd

from .._base.batches import fixed_sample
from .._base.messages import progress
from .._estimators.wrappers import resolve
from .._network.models.columns import embed_levels

#: Rows for each context column: fewer in a wide table, as the cost is columns squared.
_DRIVER_ROWS = (200, 2_000)
_DRIVER_CELLS = 2_000_000


def gate_drivers(model: Any, X: Any) -> pd.DataFrame:
    """Measure how far each context column moves each feature's gate.

    This finds a column that matters through the gates of others, which its own
    relevance and contribution do not show.

    Parameters
    ----------
    model : estimator
        A fitted table estimator, bare or wrapped, as for `feature_relevance`.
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
    >>> from epiattn_sklearn import EpiAttentionClassifier, gate_drivers
    >>> from epiattn_sklearn.datasets import make_context_switch
    >>> task = make_context_switch(300, random_state=0)
    >>> model = EpiAttentionClassifier(max_iter=2, random_state=0)
    >>> model = model.fit(task.data, task.target)
    >>> gate_drivers(model, task.data).shape
    (2, 16)
    """
    resolved = resolve(model, X, gates_for="gate_drivers")
    fitted, values = resolved.fitted, resolved.values
    context = fitted.roles.context
    n_rows = int(np.clip(_DRIVER_CELLS // values.shape[1] ** 2, *_DRIVER_ROWS))
    # A few rows are repeated, so that each meets many other contexts.
    values = values[np.resize(fixed_sample(len(values), n_rows), n_rows)]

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
    model : estimator
        A fitted table estimator, bare or wrapped, as for `feature_relevance`.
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
    >>> from epiattn_sklearn import EpiAttentionClassifier, context_embedding
    >>> from epiattn_sklearn.datasets import make_context_switch
    >>> task = make_context_switch(300, random_state=0)
    >>> model = EpiAttentionClassifier(max_iter=2, random_state=0)
    >>> model = model.fit(task.data, task.target)
    >>> context_embedding(model, "g").shape
    (4, 4)
    """
    return embed_levels(resolve(model, gates_for="context_embedding").fitted, column)
