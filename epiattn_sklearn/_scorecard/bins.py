"""How a column is cut into the lines of a table, and the tables themselves."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from .._data.tables import Schema
from .._data.tables.columns import QUANTITIES, UNSEEN


@dataclass(frozen=True, eq=False)
class Bins:
    """One column's lines: the *plain* ones, then one a code, then one for a gap.

    A plain line is a range of numbers that includes its lower edge, or some levels.
    """

    column: int
    #: Special values. Of a column of levels, the code of an unseen one.
    codes: np.ndarray
    edges: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: (levels,) the line of each level, or None for a column of numbers.
    pools: np.ndarray | None = None

    @classmethod
    def wholes(cls, schema: Schema) -> list[Self]:
        """Put all of each used column's numbers, or all its levels, on one line."""
        found = []
        for j, rule in enumerate(schema.columns):
            if rule.kind in QUANTITIES:
                found.append(cls(j, np.array(schema.codes.get(j, ()), dtype=float)))
                continue
            has_unseen = rule.kind == "level" and not rule.pooled
            pools = np.zeros(len(rule.levels or ()), dtype=np.int64)
            found.append(cls(j, np.array([UNSEEN] * has_unseen), pools=pools))
        return found

    @property
    def n_plain(self) -> int:
        """The number of plain lines."""
        if self.pools is None:
            return len(self.edges) + 1
        return int(self.pools.max(initial=-1)) + 1

    @property
    def n_lines(self) -> int:
        """The number of all lines."""
        return self.n_plain + len(self.codes) + 1

    def locate(self, cells: np.ndarray) -> np.ndarray:
        """Return the line of each encoded cell."""
        is_gap, n_plain = np.isnan(cells), self.n_plain
        if self.pools is None:
            lines = self.edges.searchsorted(cells, side="right")
        else:
            lines = np.append(self.pools, 0)[np.where(is_gap, -1, cells).astype(int)]
        for line, code in enumerate(self.codes, n_plain):
            lines[cells == code] = line
        lines[is_gap] = n_plain + len(self.codes)
        return lines

    def lines_in(self, coarser: "Bins") -> np.ndarray:
        """Return, for each line, that of `coarser` in which it starts."""
        if self.pools is None or coarser.pools is None:
            plain = coarser.edges.searchsorted([-np.inf, *self.edges], side="right")
        else:
            plain = coarser.pools[np.unique(self.pools, return_index=True)[1]]
        return np.append(plain, np.arange(coarser.n_plain, coarser.n_lines))

    def merged(self, groups: np.ndarray) -> Self:
        """Join the plain lines that share a group. Ranges must be neighbours."""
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
        """Return each row's line on each axis."""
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
        lines = np.moveaxis(term.effect, axis, 0).reshape(bins.n_lines, -1)
        steps = direction * np.diff(lines[: bins.n_plain], axis=0)
        least[edges.searchsorted(bins.edges)] += steps.min(axis=1)
    return edges, least
