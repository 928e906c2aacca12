"""Training a table classifier on one chunk of rows at a time."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._tables import Table, encode_labels, learn_classes, read_labels, read_weights
from .._tables.messages import some, warn
from .._training import train
from .roles import read_directions
from .table_classifier import IMPORTANCE_ROWS, TableClassifier
from .training_rows import class_weights, rows_for_all, sample_rows


class StreamingClassifier(TableClassifier):
    """Adds `partial_fit`."""

    _fitted_state = (*TableClassifier._fitted_state, "_progress")

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Train for one pass over these rows, going on from any earlier training.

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
            Only their ratios within the call matter.

        Returns
        -------
        self
            The classifier, without a `feature_relevance_`.
        """
        self._check_parameters()
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' would change from one call of partial_fit to "
                "the next. Pass a dict of weights by class instead."
            )
        first = not self.__sklearn_is_fitted__()
        with self._fitting() if first else nullcontext():
            table = self._read(X, reset=first)
            if first:
                target = self._first_labels(y, table.n_rows, classes)
            else:
                self._check_unchanged(table, classes)
                target = encode_labels(y, self.classes_, table.n_rows, "y")
            row_weight = read_weights(sample_weight, table.n_rows)
            self._train_one_pass(table, target, row_weight, first=first)
        return self

    def _first_labels(self, y: Any, n_rows: int, classes: Any) -> np.ndarray:
        labels = read_labels(y, n_rows)
        if classes is None and (labels == labels[0]).all():
            raise ValueError(
                "y has one class. Pass all the classes in the first call, as in "
                "partial_fit(X, y, classes=[0, 1])."
            )
        self.classes_, target = learn_classes(labels, n_rows, classes)
        return target

    def _check_unchanged(self, table: Table, classes: Any) -> None:
        if classes is not None and not np.array_equal(
            learn_classes([], 0, classes)[0], self.classes_
        ):
            raise ValueError(
                f"classes={classes!r} is not the same as in the first call, "
                f"{self.classes_!r}. Pass every class from the start."
            )
        directions = np.zeros(table.n_columns, dtype=int)
        directions[self._model.schema.positions] = self._model.roles.directions
        if (read_directions(self.monotonic_cst, table) != directions).any():
            raise ValueError(
                f"monotonic_cst has changed to {self.monotonic_cst!r} since training "
                "began. Set it back, or start again with fit or a clone."
            )

    def _train_one_pass(
        self, table: Table, target: np.ndarray, row_weight: np.ndarray, *, first: bool
    ) -> None:
        weight = row_weight / row_weight.max()
        by_class = class_weights(self.class_weight, self.classes_, target, row_weight)
        # Scaled to 1 in each call, class weights would vanish from calls of one class.
        mean_weight = np.average(by_class[target], weights=weight)
        mean_weight /= by_class.mean() or 1
        weight *= by_class[target]
        seen = 0 if first else self._n_rows_seen
        rng, generator = self._randomness(stream=seen)
        model: Any
        if first:
            model, values, inputs = self._begin(
                table, target, row_weight, weight, generator
            )
        else:
            model = self._model
            values = model.encode(table)
            inputs = model.training_inputs(values)
        rows = rows_for_all(model, inputs, target, weight, mean_weight)
        if not first and (columns := model.outgrown(values[weight > 0])):
            warn(
                f"These rows outgrow the first training rows in {some(columns)}: they "
                "have gaps, or numbers outside the knots, that the model has no place "
                "to learn. Start again from rows that cover the whole range."
            )

        schedule = self._schedule(len(rows))
        # Adam's step is as long for one row as for many, so a few late rows would
        # shake all that the earlier ones taught.
        calm = min(1.0, max(len(rows) / 64, 32 / (seen + 1)))
        schedule = replace(
            schedule,
            learning_rate=schedule.learning_rate * calm,
            max_epochs=1,
            patience=None,
            n_rows=seen + len(rows),
        )
        progress = getattr(self, "_progress", None)
        trained = train(model.network, rows, None, schedule, generator, progress)
        self._model, self._progress = model, trained.progress
        self._n_rows_seen = schedule.n_rows
        self.n_iter_ = 1 if first else self.n_iter_ + 1
        self._refresh(sample_rows(values, row_weight, rng), rng, first=first)

    def _refresh(
        self, sample: np.ndarray, rng: np.random.Generator, *, first: bool
    ) -> None:
        """Update what is read from the training rows. A few rows move it little."""
        doubts = self._reference_doubts(sample)
        importances = self._importances(sample, rng)
        if not first:
            keep = max(len(sample), 256)
            doubts = {
                name: np.append(latest, self._doubts[name])[:keep]
                for name, latest in doubts.items()
            }
            share = min(1, (len(sample) - 1) / IMPORTANCE_ROWS)
            importances = share * importances + (1 - share) * self.feature_importances_
        self._doubts, self.feature_importances_ = doubts, importances
        self.__dict__.pop("feature_relevance_", None)
