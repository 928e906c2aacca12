"""The three table classifiers."""

from typing import Any

from .classification import TableClassifier
from .docstrings import estimator_class


@estimator_class
class EpiAttentionClassifier(TableClassifier):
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

    context_columns: Any = None


@estimator_class
class SelfEpiAttentionClassifier(TableClassifier):
    """A classifier in which each column is gated by all the others.

    Parameters
    ----------
    $self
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

    _default_context = "features"


@estimator_class
class UncertaintyAttentionClassifier(TableClassifier):
    """A classifier with random gates, whose spread shows where it is unsure.

    With no spec each column is gated by all the others, and with one the roles are
    as in `EpiAttentionClassifier`. A prediction is the mean probability over draws
    of the gates and of dropout. The draws are fixed in `fit` and shared by all rows,
    so predictions repeat.

    Parameters
    ----------
    $specs
    $draws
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

    context_columns: Any = None
    variant: str = "ua"
    n_draws: int = 30
    cell_error_rate: float = 0.005

    _default_context = "all"
