"""The three table regressors."""

from typing import Any

from .docstrings import fill_docstring
from .kinds import EpiGates, RandomGates, SelfGates
from .regression import NetworkRegressor
from .spread import SpreadRegressor


@fill_docstring
class EpiAttentionRegressor(NetworkRegressor, EpiGates):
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

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        quantile: float = 0.5,
        power: float = 1.5,
        context_columns: Any = None,
        feature_columns: Any = None,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        special_values: Any = None,
        offset_column: Any = None,
        unpenalized_columns: Any = None,
        architecture: str = "tuned",
        n_estimators: int | str = "auto",
        sparsity: float | str = "auto",
        dropout: float = 0.1,
        learning_rate: float = 0.02,
        batch_size: int | str = "auto",
        max_iter: int = 200,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        cv: Any = None,
        n_iter_no_change: int | str = "auto",
        frequency_weights: bool = False,
        store_relevance: bool = True,
        device: str = "cpu",
        callbacks: Any = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self._store(locals())


@fill_docstring
class SelfEpiAttentionRegressor(NetworkRegressor, SelfGates):
    """A regressor in which each column is gated by all the others.

    Parameters
    ----------
    $loss
    feature_columns : column spec, optional
        The columns that gate each other; the rest are ignored. A spec is anything
        that ``ColumnTransformer`` takes. By default, all columns.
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

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        quantile: float = 0.5,
        power: float = 1.5,
        feature_columns: Any = None,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        special_values: Any = None,
        offset_column: Any = None,
        unpenalized_columns: Any = None,
        architecture: str = "tuned",
        n_estimators: int | str = "auto",
        sparsity: float | str = "auto",
        dropout: float = 0.1,
        learning_rate: float = 0.02,
        batch_size: int | str = "auto",
        max_iter: int = 200,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        cv: Any = None,
        n_iter_no_change: int | str = "auto",
        frequency_weights: bool = False,
        store_relevance: bool = True,
        device: str = "cpu",
        callbacks: Any = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self._store(locals())


@fill_docstring
class UncertaintyAttentionRegressor(SpreadRegressor, RandomGates):
    """A regressor that learns how far it errs in each row, and gives intervals.

    With no spec each column is gated by all the others, and with one the roles are
    as in `EpiAttentionRegressor`. A prediction is the mean output over draws
    of the gates and of dropout. The draws are fixed in `fit` and shared by all rows,
    so predictions repeat. A second, smaller network learns the size of the errors.

    Parameters
    ----------
    $loss
    $specs
    variant : {"ua", "ua+", "independent", "stochastic", "deterministic"}, \
default="ua"
        The gate. "ua" has a Gaussian logit whose scale depends on the row, and
        "ua+" makes the output logit Gaussian too. "independent" learns one scale a
        gate, "stochastic" draws 0 or 1, and "deterministic" leaves only dropout.
    n_draws : int, default=30
        Draws for a prediction, shared evenly among the networks and rounded up.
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

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        quantile: float = 0.5,
        power: float = 1.5,
        context_columns: Any = None,
        feature_columns: Any = None,
        variant: str = "ua",
        n_draws: int = 30,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        special_values: Any = None,
        offset_column: Any = None,
        unpenalized_columns: Any = None,
        architecture: str = "tuned",
        n_estimators: int | str = "auto",
        sparsity: float | str = "auto",
        dropout: float = 0.1,
        learning_rate: float = 0.02,
        batch_size: int | str = "auto",
        max_iter: int = 200,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        cv: Any = None,
        n_iter_no_change: int | str = "auto",
        frequency_weights: bool = False,
        store_relevance: bool = True,
        device: str = "cpu",
        callbacks: Any = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self._store(locals())
