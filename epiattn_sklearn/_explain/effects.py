"""What a column does to the output as its value varies, and the bands round that."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import t

from .._base.batches import sample_by_value
from .._glm.basis import interpolation
from .._network.models.covariance import LINE_SD, Errors
from .._network.models.interface import AdditiveModel
from .._network.models.table import TableModel
from .._scorecard.model import ScorecardModel
from .impacts import DealtRows

#: Queries are answered in blocks of about this many numbers.
_BLOCK = 2**21
#: A curve has this many points at quantiles of the rows, and as many evenly spaced.
_POINTS = 20
#: Effects are means over at least this many rows, and more while the changed copies of
#: those hold no more cells than this.
_LEAST_ROWS, _CELLS = 16, 6_000_000
#: So many times those rows are dealt among the members of a network.
_DEALT = 1.25


class Bands:
    """The intervals of one model at one level. Without a covariance they are NaN.

    A band is how far they reach below and above the estimates, (2, queries, outputs).
    """

    def __init__(self, model: AdditiveModel, level: float = 0.95) -> None:
        self.model, self.covariance = model, model.covariance
        if self.covariance is not None:
            self.basis = self.covariance.basis(model)
            self.quantile = t.ppf(0.5 + level / 2, max(self.covariance.n_units - 1, 1))

    def of_column(
        self,
        column: int,
        points: np.ndarray,
        share: np.ndarray | None,
        others: np.ndarray,
        variance: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        """Return bands for setting a column to `points`, less their mean by `share`.

        A `share` of None stands for the training rows. `others` is the result of
        `means`, and `variance` is any that the covariance does not know of.
        """
        if self.covariance is None:
            return np.full((2, len(points), self.model.objective.n_outputs), np.nan)
        functions, joint = self.basis.functions, self.basis.joint
        grid, mass = self.model.grid, self.model.histograms
        slot, fraction = grid.locate_in(column, points)
        is_own = functions.column == column
        singles = interpolation(grid, slot, fraction) @ functions.tables
        centre = (
            (mass @ functions.tables) * is_own if share is None else share @ singles
        )

        def design(own: np.ndarray) -> np.ndarray:
            return self.basis.with_products(np.where(is_own[joint], own, others))

        queries = design(singles[:, joint].toarray()) - design(centre[None, joint])
        # A flag that is not joint is rare, so its part in the mean is left out.
        is_curve = np.flatnonzero(is_own & ~functions.is_flag)
        means = sparse.csr_array(
            (centre[is_curve], (0 * is_curve, is_curve)), shape=(1, len(centre))
        )
        singles = singles - sparse.csr_array(np.ones((len(points), 1))) @ means
        unknown = self._unknown(slot, points[:, None], [column]) + variance
        if isinstance(self.model, ScorecardModel):
            unknown += self.model.misfit_at(column, points)
        return self._band(queries, singles, unknown, None)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of each joint function of one column, over these rows."""
        if self.covariance is None:
            return np.empty(0)
        return self.basis.functions.at(values).mean(axis=0)[self.basis.joint]

    def of_rows(
        self,
        values: np.ndarray,
        variance: np.ndarray,
        probability: np.ndarray | None,
        shares: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return bands for the rows' outputs.

        With the `probability` of three or more classes, they are for the log-odds of
        each class against the rest. With `shares`, (rows, periods), they are for a mean
        over the periods of a covariance that repeats the functions for each.
        """
        functions = self.basis.functions
        singles = functions.at(values)
        design = self.basis.with_products(singles[:, self.basis.joint].toarray())
        if shares is not None:
            design = (shares[:, :, None] * design[:, None]).reshape(len(design), -1)
        # Summed over thousands of columns, weak priors on lines would say nothing.
        singles = singles @ sparse.diags_array(functions.is_flag * 1.0)
        unknown = (
            self._unknown(self.model.grid.locate(values)[0], values, ...) + variance
        )
        if isinstance(self.model, ScorecardModel) and self.model.misfit:
            unknown += self.model.objective.step**2 * self.model.misfit.total
        return self._band(design, sparse.csr_array(singles), unknown, probability)

    def _unknown(self, slot: np.ndarray, cells: np.ndarray, columns: Any) -> np.ndarray:
        """Return the variance from what no row held: new values, and far numbers."""
        model, is_knot = self.model, self.model.grid.is_knot
        n_new = ((model.histograms == 0) & ~is_knot)[slot].sum(axis=1)
        numbers = np.where(is_knot[slot], cells, np.nan)
        trend = model.support.trend(model.grid, numbers, columns)
        return (n_new * LINE_SD**2 + trend**2)[:, None] * model.objective.step**2

    def _band(
        self,
        design: np.ndarray,
        singles: sparse.csr_array,
        variance: np.ndarray,
        probability: np.ndarray | None,
    ) -> np.ndarray:
        assert self.covariance is not None
        size, found = max(1, _BLOCK // self.covariance.roots[:, 0].size), []
        for start in range(0, len(design), size):
            rows = slice(start, start + size)
            errors = self.covariance.errors(
                self.basis, design[rows], singles[rows], self.model.objective.step
            )
            errors = errors._replace(variance=errors.variance + variance[rows])
            if (n_outputs := errors.shift.shape[1]) > 1:
                even = np.full(errors.shift.shape, 1 / n_outputs)
                errors = _less_mean(
                    errors,
                    even if probability is None else probability[rows],
                    probability is not None,
                )
            own = np.square(errors.loadings).sum(axis=-1).max(axis=0)
            reach = self.quantile * np.sqrt(own + errors.variance)
            found.append(np.stack([errors.shift - reach, errors.shift + reach]))
        low, high = np.concatenate(found, axis=1)
        # The interval is centred on the unshrunk estimate, and holds the model's too.
        return np.stack([low.clip(max=0), high.clip(min=0)])


def _less_mean(errors: Errors, share: np.ndarray, as_odds: bool) -> Errors:
    """Measure each class's logit from the mean of all, or else of the other classes."""
    share = share.clip(1e-6) / share.clip(1e-6).sum(axis=1, keepdims=True)
    factor = 1 / (1 - share) if as_odds else np.ones_like(share)
    shift, loadings, variance = errors
    shift = shift - (share * shift).sum(axis=1, keepdims=True)
    loadings = loadings - (share[:, :, None] * loadings).sum(axis=2, keepdims=True)
    variance = (1 - 2 * share) * variance + (share**2 * variance).sum(
        axis=1, keepdims=True
    )
    return Errors(
        factor * shift, factor[:, :, None] * loadings, factor**2 * variance.clip(0)
    )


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
    active = {j: own for j, own in cells.items() if is_context[j]}
    n_copies = max(map(len, passive.values()), default=0)
    n_copies += sum(map(len, active.values()))
    n_rows = max(_LEAST_ROWS, n_cells // max(n_copies * values.shape[1], 1))
    rows = values[sample_by_value(values, n_rows if is_context.any() else 1)]
    means = _means(fitted, rows, passive, whole=False) if passive else {}
    dealt = None
    if active and isinstance(fitted, TableModel):
        each = min(n_rows, max(2, round(_DEALT * n_rows / fitted.n_members)))
        dealt = DealtRows(fitted, values, each) if each < len(values) else None
    others = bands.means(values[sample_by_value(values, 1 + 2**20 // values.shape[1])])
    for column, own in cells.items():
        n_samples = 1
        if column in active and dealt:
            means[column], n_samples = dealt.means(column, own), dealt.model.n_members
        elif column in active:
            means |= _means(fitted, rows, {column: own}, whole=True)
        counts = points[column]["rows"].to_numpy()
        share = (
            counts / counts.sum() if counts.any() else np.full(len(own), 1 / len(own))
        )
        term, by_member, by_row = means.pop(column)
        by_member, by_row = (v - np.tensordot(share, v, 1) for v in (by_member, by_row))
        sampling = by_row.var(axis=1) * (1 / by_row.shape[1] - 1 / len(values))
        # Members that read different rows also differ by the draw of those.
        between = (by_member.var(axis=1) - (n_samples - 1) * sampling).clip(0)
        below, above = bands.of_column(column, own, share, others, between + sampling)
        effect = by_member.mean(axis=1)
        point, output = np.indices(effect.shape).reshape(2, -1)
        found = {
            "value": pd.Series(fitted.schema.decode_column(column, own)).array[point],
            "output": output,
            "contribution": term.ravel(),
            "effect": effect.ravel(),
            "low": (effect + below).ravel(),
            "high": (effect + above).ravel(),
        }
        given = {name: v.array[point] for name, v in points[column].items()}
        yield column, pd.DataFrame(given | found, points[column].index[point])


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
