"""The three table classifiers, and what they share with the other classifiers."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import ClassifierMixin

from .._base.batches import stack_array, stack_rows
from .._data.vectors import learn_classes, read_labels, read_weights
from .._glm.objectives import Classes
from .._network.fitting.data import Given
from .._network.models.base import CRITERIA, measure_uncertainty
from .abstention.labels import uncertainty_frame, uncertainty_limit, withhold
from .base import NetworkEstimator, read_batches, withholds_novel
from .docstrings import estimator_class
from .table import TableEstimator


class LabelScoreMixin(ClassifierMixin):
    """Lets `score` take the labels and weights that `fit` takes.

    scikit-learn's metrics refuse dates, and numbers of object dtype.
    """

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows that `predict` gets right, by their weights."""
        predicted = self.predict(X)
        labels = read_labels(y, len(predicted))
        weights = read_weights(sample_weight, len(predicted))
        if is_numeric_dtype(labels) != is_numeric_dtype(read_labels(predicted[:1])):
            raise ValueError(
                f"y holds labels such as {labels[0]!r}, but the classes are "
                f"{self.classes_!r}. Pass labels of the type given to fit."
            )
        return float(np.average(predicted == labels, weights=weights / weights.max()))


@estimator_class
class NetworkClassifier(LabelScoreMixin, NetworkEstimator):
    """The methods of a classifier that do not depend on what a row is."""

    class_weight: Any = None

    def _learn_target(self, given: Given) -> tuple[Classes, np.ndarray]:
        y = given.kept.target(given.y)
        self.classes_, target = learn_classes(y, given.rows.n_rows)
        return self._objective(), target

    def _objective(self) -> Classes:
        return Classes(self.classes_, self.class_weight)

    def _uncertainty(
        self, batches: Iterator[np.ndarray], n_rows: int
    ) -> dict[str, np.ndarray]:
        """Return what `measure_uncertainty` does, and whether each row is "novel"."""
        model = self._model
        found = (
            model.summarise(v, partial(measure_uncertainty, model))
            | {"novel": model.novel(v)}
            for v in batches
        )
        return stack_rows(found, n_rows)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the log probability of each class, (rows, classes)."""
        data, batches = read_batches(self, X)
        model = self._model

        def summary(draws: np.ndarray) -> dict[str, np.ndarray]:
            return {
                "": model.objective.log_probability(draws, link_first=model.link_first)
            }

        parts = (model.summarise(values, summary)[""] for values in batches)
        return stack_array(parts, data.n_rows)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class, (rows, classes).

        A row's answer never depends on the rows beside it.
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row, (rows,)."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_uncertainty(self, X: Any) -> pd.DataFrame:
        """Measure the uncertainty about each row, over members and draws.

        Parameters
        ----------
        X : array-like of shape (rows, ...)
            Rows like those given to `fit`.

        Returns
        -------
        DataFrame of shape (rows, 5)
            ``aleatoric`` is the mean entropy in nats; ``epistemic`` the entropy of
            the mean probability less that; ``total`` their sum; ``std`` the standard
            deviation of the predicted class's probability. In a table, the draws also
            cover what inferred cells could be. ``novel`` is true where a row has a
            surprising new level, no value at all, or a number far outside its training
            range. A later date counts only past the end of a trend. In a table it is
            also true where, in a column that matters, a number conflicts with its row
            or a missing value cannot be inferred.
        """
        data, batches = read_batches(self, X)
        return uncertainty_frame(self._uncertainty(batches, data.n_rows), data.index)

    def predict_with_abstain(
        self,
        X: Any,
        *,
        coverage: float | None = None,
        min_probability: float | None = None,
        max_uncertainty: float | None = None,
        criterion: str = "probability",
        abstain_on_novel: bool | str = "auto",
        abstain_label: Any = "auto",
        return_mask: bool = False,
    ) -> Any:
        """Predict, but answer "I don't know" for the most uncertain rows.

        Give at most one of `coverage`, `min_probability` and `max_uncertainty`.
        None of them bounds the error; `SelectiveClassifier` does.

        Parameters
        ----------
        X : array-like of shape (rows, ...)
            Rows like those given to `fit`.
        coverage : float, optional
            About this share of rows is answered, 0.9 if no rule is given, or more where
            rows tie. The threshold comes from the rows that `fit` held out, never from
            `X`. Where it held out fewer than 20, training rows stand in. A model is
            surer of those, so fewer new rows may then be answered.
        min_probability : float, optional
            Answer where the predicted class is at least this probable.
        max_uncertainty : float, optional
            Answer where the criterion is at most this.
        criterion : {"probability", "epistemic", "std"}, default="probability"
            The measure of uncertainty: one minus the top probability, or a column of
            `predict_uncertainty`.
        abstain_on_novel : bool or "auto", default="auto"
            Also withhold the rows that `predict_uncertainty` calls novel. "auto" does,
            unless the model was fitted by a release before 0.4.0.
        abstain_label : object, default="auto"
            Marks a withheld row. "auto" is -1 for numbers and booleans and
            "abstain" for text. It must not be a class.
        return_mask : bool, default=False
            Also return where the answer was withheld.

        Returns
        -------
        labels : ndarray of shape (rows,)
            In a dtype that holds the classes and `abstain_label`.
        withheld : boolean ndarray of shape (rows,)
            Only with `return_mask`.
        """
        data, batches = read_batches(self, X)
        limit = uncertainty_limit(
            self._doubts,
            criterion,
            CRITERIA,
            can_rank=self._doubts["std"].any() or criterion == "probability",
            coverage=coverage,
            min_probability=min_probability,
            max_uncertainty=max_uncertainty,
        )
        found = self._uncertainty(batches, data.n_rows)
        if min_probability is None:
            withheld = found[criterion] > limit
        else:
            withheld = found["top"] < min_probability
        if withholds_novel(self, abstain_on_novel):
            withheld |= found["novel"]
        predicted = self.classes_[found["predicted"]]
        labels = withhold(predicted, withheld, self.classes_, abstain_label)
        return (labels, withheld) if return_mask else labels


@estimator_class
class TableClassifier(NetworkClassifier, TableEstimator):
    """A classifier of a table, which can also learn from a stream."""

    def _read_chunk(self, given: Given, classes: Any) -> tuple[Classes, np.ndarray]:
        if not self.__sklearn_is_fitted__():
            labels = read_labels(given.kept.target(given.y), given.rows.n_rows)
            if classes is None and (labels == labels[0]).all():
                raise ValueError(
                    "y has one class. Pass all the classes in the first call, as in "
                    "partial_fit(X, y, classes=[0, 1])."
                )
            self.classes_, target = learn_classes(labels, len(labels), classes)
            return self._objective(), target
        if classes is not None and not np.array_equal(
            learn_classes([], 0, classes)[0], self.classes_
        ):
            raise ValueError(
                f"classes={classes!r} is not the same as in the first call, "
                f"{self.classes_!r}. Pass every class from the start."
            )
        return self._objective(), given.encoded(self._objective())

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Train for one epoch on these rows, going on from any earlier training.

        The columns' roles, knots and levels are those of the first call, or of an
        earlier `fit`, so make the first rows many and typical. A warning says when
        later rows outgrow them. Nothing is held out and nothing stops early.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            The next rows.
        y : array-like of shape (rows,)
            Their labels.
        classes : array-like, optional
            Every class. Needed in the first call if its `y` lacks some.
        sample_weight : array-like of shape (rows,), optional
            Only their ratios within the call matter, unless `frequency_weights`.

        Returns
        -------
        self
            The classifier, without a `feature_relevance_`. A call that raises leaves
            it as it was.
        """
        read_target = partial(self._read_chunk, classes=classes)
        self._partial_fit(X, y, sample_weight, read_target)
        return self


@estimator_class
class EpiAttentionClassifier(TableClassifier):
    """A classifier in which context columns decide how much each feature counts.

    With no spec, the categorical columns gate the numeric ones, and so do numbers
    that interact with others more surely than any does with a category. A table of
    only one kind is gated as in `SelfEpiAttentionClassifier`, with a warning.

    Parameters
    ----------
    $specs
    $parameters_and_attributes

    Examples
    --------
    $context_switch
    >>> model.context_columns_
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
    $parameters_and_attributes

    Examples
    --------
    $iris
    >>> model.feature_relevance_.shape
    (150, 4)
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
    $parameters_and_attributes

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
