"""How a column is cut into bins, and the tables themselves."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from .._data.tables import Schema
from .._data.tables.columns import QUANTITIES, UNSEEN


@dataclass(frozen=True, eq=False)
class Bins:
    """One column's bins: the *plain* ones, one a special value, and one for missing.

    A plain bin is a range of numbers that includes its lower edge, or some levels.
    """

    column: int
    #: Special values. Of a column of levels, the index of an unseen one.
    codes: np.ndarray
    edges: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: (levels,) the bin of each level, or None for a column of numbers.
    pools: np.ndarray | None = None

    @classmethod
    def wholes(cls, schema: Schema) -> list[Self]:
        """Put all of each used column's numbers, or all its levels, in one bin."""
        found = []
        for j, rule in enumerate(schema.columns):
            if rule.kind in QUANTITIES:
                found.append(
                    cls(j, np.array(schema.special_values.get(j, ()), dtype=float))
                )
                continue
            has_unseen = rule.kind == "level" and not rule.pooled
            pools = np.zeros(len(rule.levels or ()), dtype=np.int64)
            found.append(cls(j, np.array([UNSEEN] * has_unseen), pools=pools))
        return found

    @property
    def n_plain(self) -> int:
        """The number of plain bins."""
        if self.pools is None:
            return len(self.edges) + 1
        return int(self.pools.max(initial=-1)) + 1

    @property
    def n_bins(self) -> int:
        """The number of all bins."""
        return self.n_plain + len(self.codes) + 1

    def locate(self, cells: np.ndarray) -> np.ndarray:
        """Return the bin of each encoded cell."""
        missing, n_plain = np.isnan(cells), self.n_plain
        if self.pools is None:
            index = self.edges.searchsorted(cells, side="right")
        else:
            index = np.append(self.pools, 0)[np.where(missing, -1, cells).astype(int)]
        for place, value in enumerate(self.codes, n_plain):
            index[cells == value] = place
        index[missing] = n_plain + len(self.codes)
        return index

    def places_in(self, coarser: "Bins") -> np.ndarray:
        """Return, for each bin, that of `coarser` in which it starts."""
        if self.pools is None or coarser.pools is None:
            plain = coarser.edges.searchsorted([-np.inf, *self.edges], side="right")
        else:
            plain = coarser.pools[np.unique(self.pools, return_index=True)[1]]
        return np.append(plain, np.arange(coarser.n_plain, coarser.n_bins))

    def merged(self, groups: np.ndarray) -> Self:
        """Join the plain bins that share a group. Ranges must be neighbours."""
        if self.pools is None:
            return replace(self, edges=self.edges[np.diff(groups) != 0])
        _, first, pools = np.unique(
            groups[self.pools], return_index=True, return_inverse=True
        )
        # In the order of their first levels.
        return replace(self, pools=first.argsort().argsort()[pools])


class Term(NamedTuple):
    """The table of one column or of a pair. The arrays have an axis for each."""

    bins: tuple[Bins, ...]
    effect: np.ndarray
    #: The training rows in each cell, or NaN where an edit made the cell.
    rows: np.ndarray

    @property
    def columns(self) -> tuple[int, ...]:
        """The positions among the used columns."""
        return tuple(bins.column for bins in self.bins)

    def locate(self, values: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return each row's bin on each axis."""
        return tuple(bins.locate(values[:, bins.column]) for bins in self.bins)

    def at(self, values: np.ndarray) -> np.ndarray:
        """Return each row's effect."""
        return np.asarray(self.effect[self.locate(values)])

    def to_state(self) -> dict[str, Any]:
        """Describe the table in plain values and arrays."""
        return self._asdict() | {"bins": [dict(vars(bins)) for bins in self.bins]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        bins = tuple(Bins(**each) for each in state["bins"])
        return cls(bins, state["effect"], state["rows"])


def by_bin(table: np.ndarray, axis: int) -> np.ndarray:
    """Return a table with a row for each bin of one of its columns."""
    return np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1)


def least_steps(
    terms: Sequence[Term], column: int, direction: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's edges, and the least that any row moves `direction` at each.

    The other columns of its pairs all differ, so some row takes every table's least.
    """
    own = [(t, t.columns.index(column)) for t in terms if column in t.columns]
    edges = np.unique(np.concatenate([t.bins[axis].edges for t, axis in own]))
    least = np.zeros(len(edges))
    for term, axis in own:
        bins = term.bins[axis]
        steps = direction * np.diff(by_bin(term.effect, axis)[: bins.n_plain], axis=0)
        least[edges.searchsorted(bins.edges)] += steps.min(axis=1)
    return edges, least
