"""The rows that an estimator learns from, and those that it held out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Generator

from .._models.base import Predictor
from .._objectives.base import Weighing
from .._splits.copies import spell_out
from .._splits.samples import random_sample
from .._training import Rows, Schedule

#: At most this many training rows describe the fitted model.
SAMPLE_ROWS = 4096


@dataclass(frozen=True)
class Lesson:
    """Checked rows to learn from. Rows of weight 0 are not among them."""

    #: What `_read` returns for the user's X. It has `n_rows`, `index` and `take`.
    source: Any
    #: The rows of `source` at the positions `origin`, which may repeat.
    data: Any
    origin: np.ndarray
    target: np.ndarray
    #: The user's weights.
    row_weight: np.ndarray
    objective: Any
    weighing: Weighing
    #: The observations that these rows stand for. Priors fade as it grows.
    n_observed: int
    #: False for one chunk of a stream.
    whole: bool

    @property
    def weight(self) -> np.ndarray:
        """Each row's weight in the loss."""
        return self.row_weight / self.row_weight.max() * self.weighing(self.target)

    @property
    def baseline(self) -> np.ndarray:
        """The best constant outputs."""
        return self.objective.baseline(self.target, self.weight, self.n_observed)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Return the positions of a bounded sample of the rows, in random order."""
        return random_sample(self.row_weight, SAMPLE_ROWS, rng)

    def spelled_out(self) -> "Lesson":
        """Return the lesson in which a weight of k has become k rows."""
        counts = self.row_weight
        if counts.max() > 1e15 or counts.sum() < 1:
            raise ValueError(
                "With frequency_weights=True each weight is a number of rows, but "
                f"sample_weight adds up to {counts.sum():.3g}. Pass counts, or set "
                "frequency_weights=False."
            )
        repeats = spell_out(counts, self.data.n_columns)
        rows = np.repeat(np.arange(len(counts)), repeats)
        return self._take(rows, (counts / repeats)[rows], round(counts.sum()))

    def merged(self, copies: np.ndarray) -> "Lesson":
        """Return the lesson in which rows with one code are one heavier row."""
        first = np.unique(copies, return_index=True)[1]
        weight = np.bincount(copies, self.row_weight / self.row_weight.max())
        return self._take(first, weight, len(first))

    def _take(self, rows: np.ndarray, weight: np.ndarray, n_observed: int) -> "Lesson":
        return replace(
            self,
            data=self.data.take(rows),
            origin=self.origin[rows],
            target=self.target[rows],
            row_weight=weight,
            n_observed=n_observed,
        )


class Course(NamedTuple):
    """How `fit` trained, for an estimator that trains a second network alike."""

    lesson: Lesson
    values: np.ndarray
    rows: Rows
    validation: Rows | None
    #: The values, target and weight that `validation` indexes: the lesson's or X_val's.
    tested: tuple[np.ndarray, np.ndarray, np.ndarray]
    #: (tested rows, members) whether the member did not train on the row.
    unseen: np.ndarray | None
    schedule: Schedule
    generator: Generator


class HeldOut(NamedTuple):
    """A bounded sample of the rows that stopped training."""

    values: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    #: (rows, members) whether the member did not train on the row.
    unseen: np.ndarray

    @classmethod
    def sample(
        cls,
        values: np.ndarray,
        target: np.ndarray,
        weight: np.ndarray,
        unseen: np.ndarray,
        rng: np.random.Generator,
    ) -> "HeldOut":
        """Choose among the rows that count, and that some member has not seen."""
        rows = random_sample(weight * unseen.any(axis=1), SAMPLE_ROWS, rng)
        return cls(values[rows], target[rows], weight[rows], unseen[rows])

    def draws(self, model: Predictor) -> Iterator[np.ndarray]:
        """Yield, a pass at a time, the draws that a model would give on new rows."""
        start = 0
        for values in model.split(self.values):
            yield model.unseen_draws(values, self.unseen[start : start + len(values)])
            start += len(values)
