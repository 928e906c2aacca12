"""What a column does to the output as its value varies and the other cells stay."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from .._base.batches import fixed_sample
from .._network.models.interface import AdditiveModel
from .bands import Bands

#: A curve has this many points at quantiles of the rows, and as many evenly spaced.
_POINTS = 20
#: Effects are means over at least this many rows, and more while the changed copies of
#: those hold no more cells than this.
_LEAST_ROWS, _CELLS = 16, 6_000_000


def points_of(fitted: AdditiveModel, values: np.ndarray, column: int) -> pd.DataFrame:
    """Choose some numbers, every level and special value, and any missing value.

    Return each one's encoded ``cell``, its ``kind`` ("value", "code" or "gap"), and how
    many ``rows`` are nearest to it.
    """
    cells, special = values[:, column], fitted.grid.special_values(column)
    is_missing = np.isnan(cells)
    seen = cells[~is_missing & ~np.isin(cells, special)]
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
    counts = np.bincount(places, minlength=len(plain))
    points = pd.DataFrame(
        {
            "cell": np.r_[plain, special, np.nan],
            "kind": ["value"] * len(plain) + ["code"] * len(special) + ["gap"],
            "rows": np.r_[counts, (cells[:, None] == special).sum(0), is_missing.sum()],
        }
    )
    was_missing = fitted.histograms[fitted.grid.starts[column]] > 0
    return points if is_missing.any() or was_missing else points[:-1]


def effect_tables(
    bands: Bands,
    values: np.ndarray,
    points: dict[int, pd.DataFrame],
    n_cells: int = _CELLS,
) -> Iterator[tuple[int, pd.DataFrame]]:
    """Set each column to each of its points, and yield it with a table of the means.

    The table repeats the points for each ``output``. It adds the decoded ``value``; the
    column's own term, ``contribution``; the ``effect``, which is the mean output less
    the mean of those by ``rows``; and the ends of its interval, ``low`` and ``high``.
    """
    fitted, is_context = bands.model, bands.model.is_context
    cells = {j: own["cell"].to_numpy() for j, own in points.items() if len(own)}
    # Columns that move no other term can all be set in the same rows.
    passive = {j: own for j, own in cells.items() if not is_context[j]}
    n_copies = max(map(len, passive.values()), default=0)
    n_copies += sum(len(own) for j, own in cells.items() if is_context[j])
    n_rows = max(_LEAST_ROWS, n_cells // max(n_copies * values.shape[1], 1))
    rows = values[fixed_sample(len(values), n_rows if is_context.any() else 1)]
    means = _means(fitted, rows, passive, whole=False) if passive else {}
    others = bands.means(
        values[fixed_sample(len(values), 1 + 2**20 // values.shape[1])]
    )
    for column, own in cells.items():
        if is_context[column]:
            means |= _means(fitted, rows, {column: own}, whole=True)
        counts = points[column]["rows"].to_numpy()
        share = (
            counts / counts.sum() if counts.any() else np.full(len(own), 1 / len(own))
        )
        term, by_member, by_row = means.pop(column)
        by_member, by_row = (v - np.tensordot(share, v, 1) for v in (by_member, by_row))
        effect, unsampled = by_member.mean(axis=1), 1 - len(rows) / len(values)
        variance = by_member.var(axis=1) + unsampled * by_row.var(axis=1) / len(rows)
        below, above = bands.of_column(column, own, share, others, variance)
        point, output = np.indices(effect.shape).reshape(2, -1)
        decoded = pd.Series(fitted.schema.decode_column(column, own))
        table = (
            points[column]
            .assign(value=decoded)
            .iloc[point]
            .assign(
                output=output,
                contribution=term.ravel(),
                effect=effect.ravel(),
                low=(effect + below).ravel(),
                high=(effect + above).ravel(),
            )
        )
        yield column, table


def join_tables(
    fitted: AdditiveModel, tables: Iterable[tuple[int, pd.DataFrame]]
) -> pd.DataFrame:
    """Join the tables of several columns, each with its name as ``column``."""
    names = fitted.schema.names
    named = [t.astype({"value": object}).assign(column=names[j]) for j, t in tables]
    return pd.concat(named, ignore_index=True)


def _means(
    fitted: AdditiveModel, rows: np.ndarray, cells: dict[int, np.ndarray], whole: bool
) -> dict[int, list[np.ndarray]]:
    """Set columns to their `cells` in `rows`, and read their terms or the `whole` sum.

    Return, by column: its mean term, (points, outputs), and what was read as a mean for
    each member and for each row, (points, members or rows, outputs).
    """
    columns, n_points = list(cells), max(map(len, cells.values()))
    settings = np.column_stack([np.resize(own, n_points) for own in cells.values()])
    found, size = [], max(1, 2**17 // rows.size)
    for block in np.split(settings, range(size, n_points, size)):
        changed = np.repeat(rows[None], len(block), axis=0)
        changed[:, :, columns] = block[:, None]
        terms = fitted.member_terms(changed.reshape(-1, rows.shape[1]))
        terms = terms.reshape(*changed.shape[:2], *terms.shape[1:3], -1)
        own = terms[:, :, :, columns]
        read = terms.sum(axis=3, keepdims=True) if whole else own
        found.append((own.mean(axis=(1, 2)), read.mean(axis=1), read.mean(axis=2)))
    parts = [np.concatenate(part) for part in zip(*found, strict=True)]
    return {
        column: [part[: len(own), ..., place, :] for part in parts]
        for place, (column, own) in enumerate(cells.items())
    }
