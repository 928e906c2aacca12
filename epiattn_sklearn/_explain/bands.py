"""From a model's stored covariance to the two ends of an interval."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import t

from .._glm.basis import interpolation
from .._network.models.covariance import LINE_SD, Errors
from .._network.models.interface import AdditiveModel
from .._scorecard.model import ScorecardModel

#: Queries are answered in blocks of about this many numbers.
_BLOCK = 2**21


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
        return np.asarray(
            self.basis.functions.at(values).mean(axis=0)[self.basis.joint]
        )

    def of_rows(
        self, values: np.ndarray, variance: np.ndarray, probability: np.ndarray | None
    ) -> np.ndarray:
        """Return bands for the rows' outputs.

        With the `probability` of three or more classes, they are for the log-odds of
        each class against the rest.
        """
        functions = self.basis.functions
        singles = functions.at(values)
        design = self.basis.with_products(singles[:, self.basis.joint].toarray())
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
