"""What the stages of a fit hand to each other."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..._base.batches import random_sample
from ..._data.rows import WeightedRows
from ..._data.tables.roles import find_offset, read_offset
from ..._data.vectors import read_groups
from ..._glm.objectives.base import Prediction, Target, Weighing
from ..._glm.screening import Screening
from ..models.base import Predictor
from ..models.columns import check_offset_size
from ..models.spread import Errors
from ..training import Rows

#: At most this many training rows describe the fitted model.
SAMPLE_ROWS = 4096


class Given(NamedTuple):
    """Checked rows and weights, with a y that is still as the user gave it."""

    #: A table or sequences. It has `n_rows`, `index` and `take`.
    source: Any
    kept: WeightedRows
    #: The rows of `source` that are kept.
    rows: Any
    y: Any
    #: The known part of each kept row's output, as users see it, if any.
    offset: np.ndarray | None

    @classmethod
    def read(
        cls, source: Any, y: Any, weight: Any, offset_column: Any = None, **options: Any
    ) -> Self:
        """Leave out the rows of weight 0. The options are `WeightedRows.read`'s."""
        kept = WeightedRows.read(weight, source.n_rows, **options)
        rows = source if kept.is_whole else source.take(kept.origin)
        found = find_offset(offset_column, rows)
        return cls(source, kept, rows, y, read_offset(rows, *found) if found else None)

    def encoded(self, objective: Prediction, argument: str = "y") -> np.ndarray:
        """Return y in numbers, as an objective that is already known reads it."""
        y = self.kept.target(self.y, argument)
        return objective.encode(y, self.rows.n_rows, argument)

    def target(self, objective: Any, values: np.ndarray) -> Target:
        """Join y, as `values`, to the weights and any offset."""
        if self.offset is None:
            return Target.of(values, self.kept.weight)
        check_offset_size(self.offset, objective)
        return Target(values, self.kept.weight, self.offset / objective.step)


@dataclass(frozen=True)
class TrainingData:
    """Checked rows to learn from. Rows of weight 0 are not among them."""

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
    #: By position in `source`: indices that are equal among dependent rows.
    groups: np.ndarray | None
    #: As the user gave it, for a splitter.
    X: Any
    #: Whether the weights that the user gave differ.
    is_weighted: bool
    #: The rows as floats, and for a table how its columns are read.
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    columns: Any = None
    screening: Screening | None = None
    #: Where a subject became several rows: the data with one row for each, which
    #: `rows` still describes, and each row's position in it.
    expanded: "tuple[TrainingData, np.ndarray] | None" = None

    @classmethod
    def of(
        cls,
        given: Given,
        objective: Any,
        values: np.ndarray,
        groups: Any = None,
        X: Any = None,
        *,
        whole: bool = True,
    ) -> "TrainingData":
        """Return the rows with y as `values`, each as often as it counts.

        `whole` is false for one chunk of a stream.
        """
        source, kept, rows, *_ = given
        target = given.target(objective, values)
        loss = target, objective, objective.weigh(target, whole=whole)
        groups = read_groups(groups, source.n_rows)
        is_weighted = bool(np.ptp(kept.weight))
        data = cls(
            source, rows, kept.origin, *loss, rows.n_rows, groups, X, is_weighted
        )
        if not kept.are_counts:
            return data
        repeated = kept.repeated(rows.n_columns)
        copied = kept.origin.searchsorted(repeated.origin)
        return data._take(copied, repeated.weight, round(kept.weight.sum()))

    @property
    def subjects(self) -> "TrainingData":
        """The data with one row for each subject."""
        return self.expanded[0] if self.expanded else self

    @property
    def subject(self) -> np.ndarray:
        """Each row's position among the `subjects`."""
        return self.expanded[1] if self.expanded else np.arange(len(self.origin))

    @property
    def is_lone(self) -> np.ndarray:
        """(slots,) flags the levels, missing and special values of a single subject."""
        first = np.unique(self.subject, return_index=True)[1]
        _, _, grid, inputs = self.columns
        return np.asarray(grid.rows_at(inputs["slot"][first]) == 1)

    def weigh(self, target: Target) -> Target:
        """Give each row its weight in the loss, class weights included."""
        y, weight, _ = target
        return target._replace(weight=weight / weight.max() * self.weighing(y))

    @property
    def weighted(self) -> Target:
        """The target with those weights."""
        return self.weigh(self.target)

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

    def observed_in(self, rows: Rows) -> int:
        """Return how many observations these of the rows stand for."""
        return rows.n_rows * self.n_observed // len(self.values)

    def is_whole_in(self, rows: Rows) -> bool:
        """Tell whether `rows` has every row that counts."""
        return rows.n_rows == np.count_nonzero(self.weighted.weight)

    def merged(self, copies: np.ndarray) -> "TrainingData":
        """Return the data in which the rows that share a number are one heavier row."""
        first = np.unique(copies, return_index=True)[1]
        weight = np.bincount(copies, self.target.weight / self.target.weight.max())
        return self._take(first, weight, len(first))

    def by_content(self, names: list[str]) -> "TrainingData":
        """Shuffle the encoded rows into one order, whichever they and `names` had."""
        groups = [] if self.groups is None else [self.groups[self.origin]]
        rows = np.lexsort([*groups, *self.target, *self.values.T[np.argsort(names)]])
        rows = np.random.default_rng(0).permutation(rows)
        found = self._take(rows, self.target.weight[rows], self.n_observed)
        return replace(found, values=self.values[rows])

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

    @classmethod
    def by_all(cls, model: Predictor, values: np.ndarray, target: Target) -> Self:
        """Return rows that no member has trained on."""
        return cls(values, target, np.ones((len(values), model.n_members), dtype=bool))

    def sample(self, rng: np.random.Generator) -> "HeldOut":
        """Return a bounded sample of those that count and some member has not seen."""
        counts = self.target.weight * self.unseen.any(axis=1)
        rows = random_sample(counts, SAMPLE_ROWS, rng)
        return HeldOut(self.values[rows], self.target.take(rows), self.unseen[rows])

    def draws(self, model: Predictor) -> Iterator[np.ndarray]:
        """Yield, a batch at a time, the draws that a model would give on new rows."""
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


@dataclass
class Fitted:
    """All that a fit leaves, and that a later chunk of a stream goes on from."""

    model: Any
    n_rows_seen: int
    n_iter: int
    #: Whether every row trained some member. It is not kept.
    is_whole: bool = True
    #: Whether `predict_with_abstain` withholds novel rows, unless it is told.
    withholds_novel: bool = True
    #: Adam's state after a chunk of a stream.
    progress: dict[str, np.ndarray] | None = None
    #: (columns of X,) and (rows of X, feature columns), for a table.
    importances: np.ndarray | None = None
    relevance: np.ndarray | None = None
    #: A classifier's uncertainty about some rows, by criterion.
    uncertainties: dict[str, np.ndarray] | None = None
    #: A regressor's network for the size of its errors, and Adam's state for that.
    spread: Any = None
    spread_progress: dict[str, np.ndarray] | None = None
    #: The errors that its intervals rest on, and whether their rows were held out.
    errors: Errors | None = None
    errors_are_held_out: bool | None = None
