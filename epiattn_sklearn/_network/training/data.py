"""The results of the steps of a fit: its rows, their split, and a held-out sample."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Generator

from ..._base.batches import random_sample
from ..._base.copies import spell_out
from ..._glm.objectives.base import Target, Weighing
from ..._glm.screening import Screening
from ..models.base import Predictor
from .batches import Rows
from .schedule import Schedule

#: At most this many training rows describe the fitted model.
SAMPLE_ROWS = 4096


@dataclass(frozen=True)
class TrainingData:
    """Checked rows to learn from. Rows of weight 0 are not among them."""

    #: What `_read` returns for the user's X. It has `n_rows`, `index` and `take`.
    source: Any
    #: The rows of `source` at the positions `origin`, which may repeat.
    rows: Any
    origin: np.ndarray
    #: With the user's weights.
    target: Target
    objective: Any
    weighing: Weighing
    #: The observations that these rows stand for. Priors fade as it grows.
    n_observed: int
    #: False for one chunk of a stream.
    whole: bool
    #: By position in `source`: codes that are equal among dependent rows.
    groups: np.ndarray | None = None
    #: From `_encode`: the rows as floats, and for a table how its columns are read.
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    columns: Any = None
    #: From `_choose_columns`.
    screening: Screening | None = None

    @property
    def weighted(self) -> Target:
        """The target with each row's weight in the loss, class weights included."""
        y, weight, _ = self.target
        return self.target._replace(weight=weight / weight.max() * self.weighing(y))

    @property
    def counted(self) -> Target:
        """The same, with weights that add up to the number of observations."""
        target = self.weighted
        return target._replace(
            weight=target.weight * (self.n_observed / target.weight.sum())
        )

    @property
    def row_groups(self) -> np.ndarray | None:
        """The group of each of `rows`."""
        return None if self.groups is None else self.groups[self.origin]

    @property
    def baseline(self) -> np.ndarray:
        """The best constant outputs."""
        return self.objective.baseline(self.weighted, self.n_observed)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Return the positions of a bounded sample of the rows, in random order."""
        return random_sample(self.target.weight, SAMPLE_ROWS, rng)

    def spelled_out(self) -> "TrainingData":
        """Return the data in which a weight of k has become k rows."""
        counts = self.target.weight
        if counts.max() > 1e15 or counts.sum() < 1:
            raise ValueError(
                "With frequency_weights=True each weight is a number of rows, but "
                f"sample_weight adds up to {counts.sum():.3g}. Pass counts, or set "
                "frequency_weights=False."
            )
        repeats = spell_out(counts, self.rows.n_columns)
        rows = np.repeat(np.arange(len(counts)), repeats)
        return self._take(rows, (counts / repeats)[rows], round(counts.sum()))

    def merged(self, copies: np.ndarray) -> "TrainingData":
        """Return the data in which the rows that share a number are one heavier row."""
        first = np.unique(copies, return_index=True)[1]
        weight = np.bincount(copies, self.target.weight / self.target.weight.max())
        return self._take(first, weight, len(first))

    def _take(
        self, rows: np.ndarray, weight: np.ndarray, n_observed: int
    ) -> "TrainingData":
        return replace(
            self,
            rows=self.rows.take(rows),
            origin=self.origin[rows],
            target=self.target.take(rows)._replace(weight=weight),
            n_observed=n_observed,
        )


class HeldOut(NamedTuple):
    """Rows that stop training, and which members have not trained on each."""

    values: np.ndarray
    target: Target
    #: (rows, members).
    unseen: np.ndarray

    def sample(self, rng: np.random.Generator) -> "HeldOut":
        """Return a bounded sample of those that count and some member has not seen."""
        counts = self.target.weight * self.unseen.any(axis=1)
        rows = random_sample(counts, SAMPLE_ROWS, rng)
        return HeldOut(self.values[rows], self.target.take(rows), self.unseen[rows])

    def draws(self, model: Predictor) -> Iterator[np.ndarray]:
        """Yield, a pass at a time, the draws that a model would give on new rows."""
        start = 0
        for values in model.split(self.values):
            unseen = self.unseen[start : start + len(values)]
            yield _as_on_new_rows(model.unseen_draws(values, unseen), unseen)
            start += len(values)


def _as_on_new_rows(draws: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Take the members' spread from those that saw a row, and keep their mean.

    A member that did not see it lies apart from them by that row's own influence.
    """
    n_members, seen = unseen.shape[1], ~unseen.T[:, None]
    by_draw = draws.reshape(-1, n_members, *draws.shape[1:])
    means, n_seen = by_draw.mean(axis=0), seen.sum(axis=0)
    apart = seen * (means - (seen * means).sum(axis=0) / n_seen.clip(1))
    wanted = means.mean(axis=0) + apart * np.sqrt(
        (n_members - 1) / (n_seen - 1).clip(1)
    )
    return (by_draw + (n_seen > 1) * (wanted - means)).reshape(draws.shape)


class Split(NamedTuple):
    """The rows to train on and, if any, those to stop on."""

    training: Rows
    validation: Rows | None = None
    #: The rows that `validation` indexes: all the training data, or else X_val.
    held_out: HeldOut | None = None


class FitState(NamedTuple):
    """All that was settled before training."""

    data: TrainingData
    split: Split
    schedule: Schedule
    rng: np.random.Generator
    generator: Generator
