"""SHAP values for raw tables."""

from typing import TYPE_CHECKING, Any

from .._base.messages import some
from .._estimators.shap_format import as_shap
from .._estimators.wrappers import resolve
from .games import averaging, read_background, shapley_values, with_context_grouped

if TYPE_CHECKING:
    import shap


def shap_values(
    model: Any, X: Any, *, background: Any = None, group_context: bool = False
) -> "shap.Explanation":
    """Share out how far each row's output lies from the background's mean output.

    The output is that of `explain`: log-odds for two classes, centred logits for more,
    and for a regressor the prediction, or its log under a log link.
    The values always add up to it. They are exact for up to 8 columns, with
    `group_context`, and wherever `reasons` is. Otherwise they are estimated from at
    least 100 orders of the columns, at a cost of about 200 predictions for each column
    of each row.

    An inferred cell of `X` is filled in first, and is marked in shap's plots. The
    background's cells are taken as given.

    Results repeat, and a row's values do not depend on the rest of `X`. A run that
    lasts more than five seconds shows a progress bar.

    Parameters
    ----------
    model : estimator
        A fitted table estimator, bare or wrapped, as for `feature_relevance`.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them. Earlier steps are applied.
    background : array-like of shape (background rows, columns), optional
        Rows like `X`, whose cells stand in for a column that is left out. About 100
        training rows are best; time grows with their number. Of more than 1,000, a
        fixed random sample of 1,000 is used. A model keeps no training rows, so the
        default is 100 made-up ones in which each column, independently of the others,
        is spread as in training.
    group_context : bool, default=False
        Count all context columns as one, named ``context`` and placed last. The values
        then have a closed form, which is far quicker. No column may be both context
        and feature.

    Returns
    -------
    shap.Explanation of shape (rows, columns) or (rows, columns, classes)
        For the columns that the model uses. Plot one class as ``result[:, :, k]``.

    Examples
    --------
    >>> import numpy as np
    >>> from epiattn_sklearn import EpiAttentionClassifier, shap_values
    >>> from epiattn_sklearn.datasets import make_context_switch
    >>> task = make_context_switch(300, random_state=0)
    >>> X = task.data
    >>> model = EpiAttentionClassifier(max_iter=2, random_state=0).fit(X, task.target)
    >>> result = shap_values(model, X[:5], background=X[:100], group_context=True)
    >>> result.shape, result.feature_names[-1]
    ((5, 17), 'context')
    >>> total = result.base_values + result.values.sum(axis=1)
    >>> np.allclose(total, model.explain(X[:5]).output)
    True
    """
    found = resolve(model, X, gates_for="group_context=True" if group_context else None)
    fitted, values = found.fitted, found.values
    roles = fitted.roles
    shared = [fitted.schema.names[j] for j in roles.context if j in roles.features]
    if group_context and shared:
        raise ValueError(
            "group_context=True needs context apart from the features, but here "
            f"{some(shared)} play both roles: a column cannot be a player on its own "
            "and part of the context too. Use group_context=False, or fit a model "
            "whose context_columns and feature_columns do not overlap."
        )
    reference = read_background(model, background)
    filled = fitted.filled(values)
    if group_context:
        rest, grouped = averaging(fitted, values, filled), roles.context
        terms = with_context_grouped(fitted, filled.values, reference, rest)
    else:
        terms, grouped = shapley_values(fitted, values, reference)[0], None
    base, classes = fitted.output(reference).mean(axis=0), fitted.objective.classes
    return as_shap(
        terms, base, values, filled.inferred, fitted.schema, classes, grouped
    )
