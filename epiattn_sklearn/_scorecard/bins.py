"""A column's bins, how they are chosen, and the tables themselves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from .._base.disclosure import MIN_ROWS, is_thin, n_holding
from .._data.tables import Schema
from .._data.tables.cells import from_seconds, to_floats
from .._data.tables.columns import QUANTITIES, UNSEEN

#: A column with no more distinct numbers than this may be cut between any two.
_DISTINCT = 160
_SHARES = np.r_[0, 0.002, 0.006, np.arange(1, 64) / 64, 0.994, 0.998, 1]
#: Otherwise this many of its commonest values may still have bins of their own.
_SINGLES = 24
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_DAY = 86400
_TIME_UNITS = ("Y", "M", "D", "h", "m", "s", "ms", "us")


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


def finest(whole: Bins, cells: np.ndarray, kind: str) -> Bins:
    """Return a bin for each level, or the round edges from which bins are chosen."""
    if whole.pools is not None:
        return replace(whole, pools=np.arange(len(whole.pools)))
    plain = np.sort(cells[whole.locate(cells) == 0])
    distinct, counts = np.unique(plain, return_counts=True)
    windows = list(pairwise(distinct[:_DISTINCT].tolist()))
    if len(distinct) > _DISTINCT:
        windows = []
        for numbers in (plain, distinct):
            anchors = np.quantile(numbers, _SHARES, method="inverted_cdf")
            windows += pairwise(np.unique(anchors).tolist())
        for at in np.argsort(-counts, kind="stable")[:_SINGLES]:
            if counts[at] >= max(5, len(plain) / 1000):
                windows += pairwise(distinct[max(at - 1, 0) : at + 2].tolist())
    found = [
        _round_number(*ends, plain)
        if kind == "number"
        else _round_time(*ends, plain, kind)
        for ends in windows
    ]
    if kind != "number" and not (plain % _DAY).any():
        # Noon parts whole days only where a few rows hold nearly every one of them.
        whole_days = [each for each in found if not each[1] % _DAY]
        found = whole_days if 4 * len(whole_days) > len(found) else found
    # Of the edges that part the rows alike, the roundest is kept.
    edges = np.array([edge for _, edge in sorted(found)])
    first = np.unique(plain.searchsorted(edges), return_index=True)[1]
    return replace(whole, edges=edges[first])


def _round_number(low: float, high: float, held: np.ndarray) -> tuple[int, float]:
    """Return the roundest number above `low` and up to `high`, after its decimals.

    Of the sorted `held` values, it is none that only a few rows have, nor one that a
    cast to float32 would move to the bin below.
    """
    if low < 0 <= high and not is_thin(n_holding(0.0, held)):
        return -999, 0.0
    least = -math.floor(math.log10(max(-low, high)))
    for decimals in range(max(least, -300), least + 15):
        for halves in (1, 2):
            for near in (low / 2 + high / 2, high, high - 10.0**-decimals / halves):
                edge = round(near * halves, decimals) / halves
                if low < edge <= high:
                    n_rows = n_holding(edge, held)
                    sinks = abs(edge) < _FLOAT32_MAX and float(np.float32(edge)) < edge
                    if not n_rows or (n_rows >= MIN_ROWS and not sinks):
                        return decimals, edge
    return 999, high


def _round_time(
    low: float, high: float, held: np.ndarray, kind: str
) -> tuple[int, float]:
    """Do as `_round_number` for seconds, at the start of a year, a month and so on."""
    moments = from_seconds(np.linspace(high, low, 32, endpoint=False), kind)
    for rank, unit in list(enumerate(_TIME_UNITS))[2 * (kind == "span") :]:
        for edge in to_floats(moments.astype(f"{moments.dtype.kind}8[{unit}]")):
            if low < edge <= high and not is_thin(n_holding(edge, held)):
                return rank, float(edge)
    return 999, high


def segment(
    weight: np.ndarray,
    total: np.ndarray,
    limit: int,
    cost: float | np.ndarray,
    kept: np.ndarray | None = None,
) -> np.ndarray:
    """Join neighbouring bins into at most `limit` groups, and return each one's group.

    `weight` and the weighted `total` of a signal are (bins, curves). The groups lose
    the least of half its sum of squares, at `cost` a group: a number, or by the group's
    start and stop. `kept`, (bins - 1,), marks cuts that must stay.
    """
    n_bins = len(weight)
    weights = np.pad(weight.cumsum(axis=0), [(1, 0), (0, 0)])
    totals = np.pad(total.cumsum(axis=0), [(1, 0), (0, 0)])
    tiny = 1e-12 * weights[-1].sum() + 1e-300
    # From the bin at which a group starts, to that before which it ends.
    sizes = np.abs(weights - weights[:, None]) + tiny
    gain = (np.square(totals - totals[:, None]) / sizes).sum(axis=2) / 2 - cost
    start, stop = np.indices(gain.shape)
    gain[stop <= start] = -np.inf
    if kept is not None:
        limit, passed = max(limit, kept.sum() + 1), np.r_[0, kept.cumsum()]
        gain[passed[start.clip(max=n_bins - 1)] < passed[stop - 1]] = -np.inf
    best, starts, ends = gain[0], [np.zeros(n_bins + 1, dtype=int)], [gain[0, -1]]
    for _ in range(1, min(limit, n_bins)):
        options = best[:, None] + gain
        best = options.max(axis=0)
        starts.append(options.argmax(axis=0))
        ends.append(best[-1])
    groups, at = np.zeros(n_bins, dtype=int), n_bins
    for group in reversed(range(int(np.argmax(ends)) + 1)):
        groups[starts[group][at] : at] = group
        at = starts[group][at]
    return groups


def digits(edges: np.ndarray) -> np.ndarray:
    """Count the digits of each edge after its first. A last 5 counts as half."""
    found = [f"{abs(edge):.8e}"[2:10].rstrip("0") for edge in edges]
    return np.array([len(text) - text.endswith("5") / 2 for text in found])
