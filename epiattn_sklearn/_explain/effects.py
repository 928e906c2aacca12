"""What a column does to the output as its value varies and the other cells stay."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._base.batches import fixed_sample
from .._network.models.interface import AdditiveModel
from .._network.models.members import member_terms
from .bands import Bands

#: A curve has this many points at quantiles of the rows, and as many evenly spaced.
_POINTS = 20
#: A figure has at most this many levels and special values of a column.
_MAX_LEVELS, _MAX_CODES = 20, 8
#: The rows that effects are averaged over: at least this many, and more while the
#: passes hold no more cells than this.
_LEAST_ROWS, FIGURE_CELLS = 16, 1_500_000


class Points(NamedTuple):
    """The values of a column at which its effect is given."""

    column: int
    values: np.ndarray
    #: "value", "code" or "gap".
    kind: np.ndarray
    #: How many of the rows given are nearest to each.
    rows: np.ndarray

    @classmethod
    def of(cls, fitted: AdditiveModel, cells: np.ndarray, column: int) -> "Points":
        """Choose every level and code, the gap if any row had one, and some numbers."""
        codes, is_gap = codes_of(fitted, column), np.isnan(cells)
        seen = cells[~is_gap & ~np.isin(cells, codes)]
        if fitted.schema.levels[column] is not None:
            plain = np.array(fitted.schema.display_order(column), dtype=float)
            places = plain.argsort()[seen[seen >= 0].astype(int)]
        else:
            if len(plain := np.unique(seen)) > 2 * _POINTS:
                even = np.linspace(0, 1, _POINTS)
                spaced = (1 - even) * plain[0] + even * plain[-1]
                # All are values that some row holds, so whole numbers stay whole.
                spaced = plain[plain.searchsorted(spaced).clip(max=len(plain) - 1)]
                plain = np.union1d(np.quantile(seen, even, method="nearest"), spaced)
            places = (plain[1:] / 2 + plain[:-1] / 2).searchsorted(seen)
        n_gaps = int(is_gap.any() or fitted.histograms[fitted.grid.starts[column]] > 0)
        rows = (
            np.bincount(places, minlength=len(plain)),
            (cells[:, None] == codes).sum(0),
            np.full(n_gaps, is_gap.sum()),
        )
        kind = np.repeat(["value", "code", "gap"], [len(plain), len(codes), n_gaps])
        return cls(
            column,
            np.concatenate([plain, codes, [np.nan] * n_gaps]),
            kind,
            np.concatenate(rows),
        )

    @property
    def share(self) -> np.ndarray:
        """Each point's weight in the mean that effects are measured from."""
        counts = self.rows if self.rows.any() else np.ones(len(self.rows))
        return np.asarray(counts / max(counts.sum(), 1))

    def shown(self, has_levels: bool, max_levels: int) -> np.ndarray:
        """Flag the points that rows hold, with only the commonest levels and codes."""
        found = self.rows > 0
        limits = {"code": _MAX_CODES, "value": max_levels if has_levels else len(found)}
        for kind, limit in limits.items():
            own = np.flatnonzero(self.kind == kind)
            found[own[np.argsort(-self.rows[own], kind="stable")[limit:]]] = False
        return found

    def cells(self, fitted: AdditiveModel) -> pd.Series:
        """Return the points as levels, dates or numbers."""
        return pd.Series(fitted.schema.decode_column(self.column, self.values))


class Curve(NamedTuple):
    """A column's effect at its points. The arrays are (points, outputs)."""

    points: Points
    #: The column's own term, as a mean over rows.
    contribution: np.ndarray
    #: The mean output, less the mean of those, and the ends of its interval.
    effect: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Profile(NamedTuple):
    """The part of a `Curve` that a figure shows, for one output."""

    column: int
    #: By point: ``kind`` ("value", "code" or "gap"), ``share`` of the rows nearest to
    #: it, ``contribution``, ``effect``, and the interval's ``low`` and ``high``.
    table: pd.DataFrame
    #: The same points as levels, dates or numbers.
    cells: pd.Series
    #: The standard deviation of the effect over the rows.
    size: float
    #: How many levels and codes that the rows hold have no point.
    n_left_out: int


def codes_of(fitted: AdditiveModel, column: int) -> np.ndarray:
    """Return a column's special values."""
    return fitted.grid.knots[fitted.grid.code_slots(column)]


def curves(
    bands: Bands, values: np.ndarray, columns: Sequence[int], n_cells: int
) -> Iterator[Curve]:
    """Yield each column's curve. An effect includes what it does to the other terms."""
    fitted, steers = bands.model, bands.model.steers
    every = [Points.of(fitted, values[:, j], j) for j in columns]
    # Columns that move no other term can all be set in the same rows.
    passive = [points for points in every if not steers[points.column]]
    n_passes = max((len(p.values) for p in passive), default=0)
    n_passes += sum(len(p.values) for p in every if steers[p.column])
    n_rows = max(_LEAST_ROWS, n_cells // max(n_passes * values.shape[1], 1))
    rows = values[fixed_sample(len(values), n_rows if steers.any() else 1)]
    together = _swept(fitted, rows, passive, whole=False)
    others = bands.means(
        values[fixed_sample(len(values), 1 + 2**20 // values.shape[1])]
    )
    for points in every:
        column, share = points.column, points.share
        if not len(share):
            continue
        found = (
            _swept(fitted, rows, [points], whole=True) if steers[column] else together
        )
        own, by_member, by_row = found[column]
        by_member, by_row = (v - np.tensordot(share, v, 1) for v in (by_member, by_row))
        effect, unsampled = by_member.mean(axis=1), 1 - len(rows) / len(values)
        variance = by_member.var(axis=1) + unsampled * by_row.var(axis=1) / len(rows)
        band = bands.of_column(column, points.values, share, others, variance)
        yield Curve(points, own, effect, effect + band.below, effect + band.above)


def _swept(
    fitted: AdditiveModel, rows: np.ndarray, every: list[Points], *, whole: bool
) -> dict[int, tuple[np.ndarray, ...]]:
    """Set columns to their points in `rows`, and read their terms or the `whole` sum.

    Return, by column: its mean term, (points, outputs), and what was read as a mean for
    each member and for each row, (points, members or rows, outputs).
    """
    every = [points for points in every if len(points.values)]
    if not every:
        return {}
    columns, n_points = [p.column for p in every], max(len(p.values) for p in every)
    settings = np.column_stack([np.resize(p.values, n_points) for p in every])
    found, size = [], max(1, 2**17 // rows.size)
    for start in range(0, n_points, size):
        block = settings[start : start + size]
        changed = np.repeat(rows[None], len(block), axis=0)
        changed[:, :, columns] = block[:, None]
        terms = member_terms(fitted, changed.reshape(-1, rows.shape[1]))
        terms = terms.reshape(*changed.shape[:2], *terms.shape[1:3], -1)
        read = terms.sum(axis=3, keepdims=True) if whole else terms[:, :, :, columns]
        own = terms[:, :, :, columns].mean(axis=(1, 2))
        found.append((own, read.mean(axis=1), read.mean(axis=2)))
    parts = [np.concatenate(part) for part in zip(*found, strict=True)]
    return {
        points.column: tuple(
            part[: len(points.values), ..., place, :] for part in parts
        )
        for place, points in enumerate(every)
    }


def profiles(
    bands: Bands,
    values: np.ndarray,
    columns: Sequence[int],
    code: int,
    sign: int,
    max_levels: int = _MAX_LEVELS,
    n_cells: int = FIGURE_CELLS,
) -> list[Profile]:
    """Return the profile of each of `columns` for class `code`, the largest first."""
    found, fitted = [], bands.model
    for points, *arrays in curves(bands, values, columns, n_cells):
        own, effect, *ends = (sign * v[:, min(code, v.shape[1] - 1)] for v in arrays)
        shown = points.shown(
            fitted.schema.levels[points.column] is not None, max_levels
        )
        table = pd.DataFrame(
            {
                "kind": points.kind,
                "share": points.rows / len(values),
                "contribution": own,
                "effect": effect,
                "low": np.minimum(*ends),
                "high": np.maximum(*ends),
            }
        )
        table, cells = (
            v[shown].reset_index(drop=True) for v in (table, points.cells(fitted))
        )
        size, n_left = (
            np.sqrt(points.share @ effect**2),
            np.count_nonzero(points.rows[~shown]),
        )
        found.append(Profile(points.column, table, cells, float(size), int(n_left)))
    return sorted(found, key=lambda profile: -profile.size)
