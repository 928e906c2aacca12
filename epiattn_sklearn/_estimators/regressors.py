"""The three table regressors."""

from typing import Any

from .docstrings import estimator_class
from .regression import SpreadRegressor, TableRegressor


@estimator_class
class EpiAttentionRegressor(TableRegressor):
    """A regressor in which context columns decide how much each feature counts.

    With no spec, the categorical columns gate the numeric ones. A table of only one
    kind is gated as in `SelfEpiAttentionRegressor`, with a warning.

    Parameters
    ----------
    $loss
    $specs
    $parameters

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> from epiattn_sklearn import EpiAttentionRegressor
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = EpiAttentionRegressor(context_columns="sex", max_iter=5, random_state=0)
    >>> model = model.fit(X, y)
    >>> model.feature_relevance(X[:3]).shape
    (3, 9)
    """

    context_columns: Any = None


@estimator_class
class SelfEpiAttentionRegressor(TableRegressor):
    """A regressor in which each column is gated by all the others.

    Parameters
    ----------
    $loss
    $self
    $parameters

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from epiattn_sklearn import SelfEpiAttentionRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionRegressor(max_iter=5, random_state=0).fit(X, y)
    >>> model.feature_relevance_.shape
    (442, 10)
    """

    _default_context = "features"


@estimator_class
class UncertaintyAttentionRegressor(SpreadRegressor):
    """A regressor that learns how far it errs in each row, and gives intervals.

    With no spec each column is gated by all the others, and with one the roles are
    as in `EpiAttentionRegressor`. A prediction is the mean output over draws
    of the gates and of dropout. The draws are fixed in `fit` and shared by all rows,
    so predictions repeat. A second, smaller network learns the size of the errors.

    Parameters
    ----------
    $loss
    $specs
    $draws
    $parameters

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from epiattn_sklearn import UncertaintyAttentionRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = UncertaintyAttentionRegressor(max_iter=5, random_state=0).fit(X, y)
    >>> model.predict_interval(X[:3], confidence_level=0.8).shape
    (3, 2)
    """

    context_columns: Any = None
    variant: str = "ua"
    n_draws: int = 30
    cell_error_rate: float = 0.005

    _default_context = "all"
