"""The three table classifiers."""

from typing import Any

from .classification import StreamClassifier
from .docstrings import fill_docstring
from .kinds import EpiGates, RandomGates, SelfGates


@fill_docstring
class EpiAttentionClassifier(StreamClassifier, EpiGates):
    """A classifier in which context columns decide how much each feature counts.

    With no spec, the categorical columns gate the numeric ones. A table of only one
    kind is gated as in `SelfEpiAttentionClassifier`, with a warning.

    Parameters
    ----------
    $specs
    $parameters

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> from epiattn_sklearn import EpiAttentionClassifier
    >>> from epiattn_sklearn.datasets import make_context_switch
    >>> task = make_context_switch(500, random_state=0)
    >>> model = EpiAttentionClassifier(max_iter=5, random_state=0)
    >>> model.fit(task.data, task.target).context_columns_
    ['g', 'h']
    >>> model.feature_relevance(task.data[:3]).shape
    (3, 16)
    """

    def __init__(
        self,
        *,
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
        class_weight: Any = None,
        frequency_weights: bool = False,
        store_relevance: bool = True,
        device: str = "cpu",
        callbacks: Any = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self._store(locals())


@fill_docstring
class SelfEpiAttentionClassifier(StreamClassifier, SelfGates):
    """A classifier in which each column is gated by all the others.

    Parameters
    ----------
    feature_columns : column spec, optional
        The columns that gate each other; the rest are ignored. A spec is anything
        that ``ColumnTransformer`` takes. By default, all columns.
    $parameters

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=5, random_state=0).fit(X, y)
    >>> model.feature_relevance_.shape
    (569, 30)
    """

    def __init__(
        self,
        *,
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
        class_weight: Any = None,
        frequency_weights: bool = False,
        store_relevance: bool = True,
        device: str = "cpu",
        callbacks: Any = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self._store(locals())


@fill_docstring
class UncertaintyAttentionClassifier(StreamClassifier, RandomGates):
    """A classifier with random gates, whose spread shows where it is unsure.

    With no spec each column is gated by all the others, and with one the roles are
    as in `EpiAttentionClassifier`. A prediction is the mean probability over draws
    of the gates and of dropout. The draws are fixed in `fit` and shared by all rows,
    so predictions repeat.

    Parameters
    ----------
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
    >>> from sklearn.datasets import load_breast_cancer
    >>> from epiattn_sklearn import UncertaintyAttentionClassifier
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> model = UncertaintyAttentionClassifier(max_iter=5, random_state=0).fit(X, y)
    >>> list(model.predict_uncertainty(X[:2]))
    ['aleatoric', 'epistemic', 'total', 'std', 'novel']
    """

    def __init__(
        self,
        *,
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
        class_weight: Any = None,
        frequency_weights: bool = False,
        store_relevance: bool = True,
        device: str = "cpu",
        callbacks: Any = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self._store(locals())
