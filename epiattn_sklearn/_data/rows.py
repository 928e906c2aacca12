"""Which of the rows that a user gave count, and for how much."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._base.estimates import Weights
from .events import Events, read_events
from .tables.table import take_rows
from .vectors import read_groups, read_vector, read_weights

#: Counts are repeated to at most this many rows, and cells.
_MOST_ROWS, _MOST_CELLS = 200_000, 20_000_000


def means_counts(frequency_weights: Any) -> bool:
    """Read that argument, whose "auto" is as False."""
    return frequency_weights not in (False, "auto", None)


@dataclass(frozen=True)
class WeightedRows:
    """The rows of positive weight. Its methods cut any other input down to them."""

    n_given: int
    #: Their positions among the `n_given` rows. After `repeated`, these may repeat.
    origin: np.ndarray
    weight: np.ndarray
    #: Whether a weight is a number of observations. If not, only ratios matter.
    are_counts: bool
    #: By position among the given rows: indices that are equal among dependent rows.
    units: np.ndarray | None = None

    @classmethod
    def read(
        cls,
        sample_weight: Any,
        n_rows: int,
        *,
        are_counts: bool | str = False,
        groups: Any = None,
        argument: str = "sample_weight",
    ) -> Self:
        """Check the weights of `n_rows` rows, and leave out those of weight 0."""
        weight = read_weights(sample_weight, n_rows, argument)
        origin = np.flatnonzero(weight)
        are_counts = means_counts(are_counts) and sample_weight is not None
        units = read_groups(groups, n_rows)
        return cls(n_rows, origin, weight[origin], are_counts, units)

    @property
    def is_whole(self) -> bool:
        """Whether these are all the given rows, once each."""
        return np.array_equal(self.origin, np.arange(self.n_given))

    @property
    def weights(self) -> Weights:
        """The weights, for estimates whose errors allow for counts by formula."""
        return Weights.of(self.weight, self.are_counts, self.groups)

    def take(self, X: Any) -> Any:
        """Return these rows of a user's container, which is `X` itself if whole."""
        return X if self.is_whole else take_rows(X, self.origin)

    def target(self, y: Any, argument: str = "y") -> Any:
        """Return these rows of a target, unconverted: the others may hold anything."""
        if self.is_whole:
            return y
        return read_vector(y, self.n_given, argument)[self.origin]

    def events(self, y: Any, argument: str = "y") -> Events:
        """Check and return these rows of a survival target."""
        return read_events(y, self.n_given, argument, self.origin)

    @property
    def groups(self) -> np.ndarray | None:
        """The index of each of these rows' group, if there are groups."""
        return None if self.units is None else self.units[self.origin]

    def repeated(self, n_columns: int, *, at_random: bool = False) -> Self:
        """Return the rows in which a count of k has become k rows.

        Large totals are thinned to fewer, heavier rows. Even thinning keeps every
        weighted sum, as a fit needs. Tests that take their errors from the rows need
        `at_random`, since evenly thinned rows lack the noise of a sample of that size.
        """
        if not self.are_counts:
            return self
        if self.weight.max() > 1e15 or self.weight.sum() < 1:
            raise ValueError(
                "With frequency_weights=True each weight is a number of rows, but "
                f"sample_weight adds up to {self.weight.sum():.3g}. Pass counts, or "
                "set frequency_weights=False."
            )
        counts = self.weight.round().clip(1) if at_random else self.weight
        share = min(1.0, min(_MOST_ROWS, _MOST_CELLS // n_columns) / counts.sum())
        repeats = np.ceil(counts * share).clip(1).astype(np.int64)
        weight = self.weight / repeats
        if at_random:
            rng = np.random.default_rng(0)
            repeats = rng.binomial(counts.astype(np.int64), repeats / counts)
        return replace(
            self, origin=self.origin.repeat(repeats), weight=weight.repeat(repeats)
        )
