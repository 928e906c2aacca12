"""Fitting, predicting and abstaining, for any classifier on a network."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Generator

from .._networks.fitted import ClassifierModel, stack_array, stack_rows
from .._rules.labels import withhold
from .._rules.uncertainty import CRITERIA, doubt_limit, measure_doubt
from .._tables import encode_labels, learn_classes, read_groups, read_weights
from .._training import (
    OwnRows,
    Rows,
    Schedule,
    log_probabilities,
    train,
    validation_masks,
)
from .base import LabelScoreMixin, NetworkEstimator
from .training_rows import class_weights, rows_for_all, sample_rows


class NetworkClassifier(LabelScoreMixin, NetworkEstimator, ABC):
    """The steps that do not depend on what a row is.

    *Data* is what `_read` returns. It has `n_rows`, and `index` for the results.
    """

    _fitted_state: ClassVar[tuple[str, ...]] = ("_model", "_doubts", "_n_rows_seen")

    validation_fraction: float
    cv: Any
    class_weight: Any

    @abstractmethod
    def _read(self, X: Any, *, reset: bool) -> Any:
        """Check X and return its data."""

    @abstractmethod
    def _start(
        self, data: Any, weight: np.ndarray, n_outputs: int, generator: Generator
    ) -> tuple[ClassifierModel, np.ndarray, dict[str, np.ndarray]]:
        """Return an untrained model, and the data's values and inputs.

        The model's network has an `intercept` of shape (members, outputs, 1).
        """

    def _fit_schedule(self, n_rows: int, model: Any) -> Schedule:
        """Return how `fit` trains this model."""
        return self._schedule(n_rows)

    def _describe(
        self, values: np.ndarray, sample: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Set further attributes from the training values and a sample of them."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train the classifier.

        Parameters
        ----------
        X : array-like of shape (rows, ...)
            The training rows, raw. They are never modified.
        y : array-like of shape (rows,)
            Labels of any type.
        sample_weight : array-like of shape (rows,), optional
            Only their ratios matter. A weight of 0 leaves a row out.
        groups : array-like of shape (rows,), optional
            Rows of one group, such as a patient, stay on one side of every split
            made for early stopping.
        X_val, y_val, sample_weight_val : optional
            Rows to stop early on, in place of rows held out from `X`.

        Returns
        -------
        self
            The fitted classifier. If fitting fails or is interrupted, the
            classifier is left unfitted.
        """
        with self._fitting():
            self._check_validation_rows(X_val, y_val, sample_weight_val)
            data = self._read(X, reset=True)
            self.classes_, target = learn_classes(y, data.n_rows)
            row_weight = read_weights(sample_weight, data.n_rows)
            groups = read_groups(groups, data.n_rows)
            by_class = class_weights(
                self.class_weight, self.classes_, target, row_weight
            )
            weight = row_weight / row_weight.max() * by_class[target]
            if len(np.unique(target[weight > 0])) < 2:
                raise ValueError(
                    "Fewer than two classes have rows of positive weight. Check "
                    "sample_weight and class_weight."
                )
            rng, generator = self._randomness()
            model, values, inputs = self._begin(
                data, target, row_weight, weight, generator
            )

            trains = np.ones((len(target), model.n_members), dtype=bool)
            validation = None
            if X_val is not None:
                held = self._read(X_val, reset=False)
                labels = encode_labels(y_val, self.classes_, held.n_rows)
                shares = read_weights(
                    sample_weight_val, held.n_rows, "sample_weight_val"
                )
                shares = shares / shares.max() * by_class[labels]
                located = model.training_inputs(model.encode(held))
                validation = rows_for_all(model, located, labels, shares)
            elif self.early_stopping:
                trains, validates = validation_masks(
                    target,
                    weight,
                    groups,
                    n_members=model.n_members,
                    fraction=self.validation_fraction,
                    cv=self.cv,
                    rng=rng,
                )
                if validates is not None:
                    kind = OwnRows if model.network.takes_own_rows else Rows
                    validation = kind(inputs, target, validates * weight[:, None])

            rows = Rows(inputs, target, trains * weight[:, None])
            schedule = self._fit_schedule(len(rows), model)
            self.n_iter_ = train(
                model.network, rows, validation, schedule, generator
            ).n_epochs
            self._model, self._n_rows_seen = model, len(rows)
            sample = sample_rows(values, row_weight, rng)
            self._doubts = self._reference_doubts(sample)
            self._describe(values, sample, rng)
        return self

    def _begin(
        self,
        data: Any,
        target: np.ndarray,
        row_weight: np.ndarray,
        weight: np.ndarray,
        generator: Generator,
    ) -> tuple[ClassifierModel, np.ndarray, dict[str, np.ndarray]]:
        """Return `_start`'s results, with the intercept at the classes' base rates."""
        n_classes = len(self.classes_)
        n_outputs = 1 if n_classes == 2 else n_classes
        model, values, inputs = self._start(data, row_weight, n_outputs, generator)
        totals = np.bincount(target, weight, n_classes)
        # A class that a stream has yet to show would take long to climb from nothing.
        absent = np.bincount(target, minlength=n_classes) == 0
        totals[absent] = totals[~absent].min()
        base = np.log(
            totals / max(totals.sum(), 1e-300) + 0.5 / np.count_nonzero(row_weight)
        )
        base = np.diff(base) if n_classes == 2 else base - base.mean()
        with torch.no_grad():
            model.network.get_parameter("intercept").copy_(torch.tensor(base[:, None]))
        return model, values, inputs

    def _check_validation_rows(self, X_val: Any, y_val: Any, weight: Any) -> None:
        if X_val is None and y_val is None and weight is None:
            return
        if X_val is None or y_val is None:
            absent = "X_val" if X_val is None else "y_val"
            raise ValueError(f"{absent} is missing. Pass X_val and y_val together.")
        if not self.early_stopping:
            raise ValueError(
                "X_val was passed, but early_stopping=False would ignore it. Set "
                "early_stopping=True, or leave X_val out."
            )

    def _reference_doubts(self, sample: np.ndarray) -> dict[str, np.ndarray]:
        doubts = self._doubt(self._model.split(sample), len(sample))
        return {name: doubts[name] for name in CRITERIA}

    def _passes(self, X: Any) -> tuple[Any, Iterator[np.ndarray]]:
        """Return the data of new rows, and their values a pass at a time."""
        check_is_fitted(self)
        data = self._read(X, reset=False)
        return data, self._model.chunks(data)

    def _doubt(
        self, passes: Iterator[np.ndarray], n_rows: int
    ) -> dict[str, np.ndarray]:
        """Return each measure of doubt, "novel", and the "predicted" class code."""

        def measure(values: np.ndarray) -> dict[str, np.ndarray]:
            logits = self._model.logits(values)
            probability = np.exp(self._model.log_probability(logits))
            draws = log_probabilities(logits).exp().mT.numpy()
            return measure_doubt(draws, probability) | {
                "novel": self._model.novel(values),
                "predicted": probability.argmax(axis=1),
                "top": probability.max(axis=1),
            }

        return stack_rows(map(measure, passes), n_rows)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the log probability of each class, (rows, classes)."""
        data, passes = self._passes(X)
        model = self._model
        parts = (model.log_probability(model.logits(values)) for values in passes)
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
        """Measure the doubt about each row, over members and draws.

        Parameters
        ----------
        X : array-like of shape (rows, ...)
            Rows like those given to `fit`.

        Returns
        -------
        DataFrame of shape (rows, 5)
            ``aleatoric`` is the mean entropy in nats; ``epistemic`` the entropy of
            the mean probability less that; ``total`` their sum; ``std`` the standard
            deviation of the predicted class's probability. ``novel`` is true where
            a row has an unseen level, or a number beyond its training range by more
            than half that range.
        """
        data, passes = self._passes(X)
        doubt = self._doubt(passes, data.n_rows)
        names = ["aleatoric", "epistemic", "total", "std", "novel"]
        return pd.DataFrame({name: doubt[name] for name in names}, index=data.index)

    def predict_with_abstain(
        self,
        X: Any,
        *,
        coverage: float | None = None,
        min_probability: float | None = None,
        max_uncertainty: float | None = None,
        criterion: str = "probability",
        abstain_on_novel: bool = False,
        abstain_label: Any = "auto",
        return_mask: bool = False,
    ) -> Any:
        """Predict, but answer "I don't know" for the most doubtful rows.

        Give at most one of `coverage`, `min_probability` and `max_uncertainty`.
        None of them bounds the error; `SelectiveClassifier` does.

        Parameters
        ----------
        X : array-like of shape (rows, ...)
            Rows like those given to `fit`.
        coverage : float, optional
            About this share of rows is answered, 0.9 if no rule is given. The
            threshold comes from the training rows, never from `X`. A model is
            surer of those, so after a small, wide table far fewer new rows may be
            answered.
        min_probability : float, optional
            Answer where the predicted class is at least this probable.
        max_uncertainty : float, optional
            Answer where the criterion is at most this.
        criterion : {"probability", "epistemic", "std"}, default="probability"
            The measure of doubt: one minus the top probability, or a column of
            `predict_uncertainty`.
        abstain_on_novel : bool, default=False
            Also withhold the rows that `predict_uncertainty` calls novel.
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
        data, passes = self._passes(X)
        limit = doubt_limit(
            self._doubts,
            coverage=coverage,
            min_probability=min_probability,
            max_uncertainty=max_uncertainty,
            criterion=criterion,
        )
        doubt = self._doubt(passes, data.n_rows)
        if min_probability is None:
            withheld = doubt[criterion] > limit
        else:
            withheld = doubt["top"] < min_probability
        if abstain_on_novel:
            withheld |= doubt["novel"]
        predicted = self.classes_[doubt["predicted"]]
        labels = withhold(predicted, withheld, self.classes_, abstain_label)
        return (labels, withheld) if return_mask else labels
