"""The GLM that a table network starts from."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import isotonic_regression
from scipy.stats import chi2, false_discovery_control

from .._data.grid import Grid
from .basis import Basis, Term
from .objectives import Prediction, Quadratic, Target
from .shrinkage import FLAT, Shrinkage
from .solver import Curvature, fit_glm, in_nats

#: Rounds of two Newton steps, and updates of the prior variances before each.
_MAX_ROUNDS, _UPDATES = 10, 3
#: A round that moves the outputs by less than this many nats is the last.
_TOLERANCE = 0.05
#: The first round may change a variance this many times over.
_FIRST_REACH = 200.0
#: One row alone is evidence of at most this many standard errors.
_MAX_ROW_Z = 4.0
#: A line is a near copy of others if they inflate its variance between these times.
_NEAR_COPY, _EXACT_COPY = 10.0, 1e9
_FALSE_DISCOVERY_RATE = 0.01


class Pilot:
    """A GLM on some terms, each shrunk as far as the rows call for.

    Parameters
    ----------
    grid : Grid
    reader : sparse array of shape (rows, slots)
        The rows, as `interpolation` returns them.
    terms : list of Term
    target : Target
        With offsets in the unit of the outputs, and weights that add up to the number
        of observations.
    objective : Prediction
    unpenalized : list of int
        The columns whose lines, levels and flags are not shrunk.
    groups : array of shape (rows,), optional
        Rows of one group count as dependent.
    """

    def __init__(
        self,
        grid: Grid,
        reader: sparse.csr_array,
        terms: Sequence[Term],
        target: Target,
        objective: Prediction,
        unpenalized: Sequence[int] = (),
        groups: np.ndarray | None = None,
    ) -> None:
        self.target, self.objective = target, objective
        self.reader, self.groups = reader, groups
        # The last function is the intercept, of the column -1.
        constant = Term(-1, "flag", np.empty(0, int), np.empty((0, 1)))
        self.basis = basis = Basis(grid, [*terms, constant])
        self.shrunk = basis.is_bend | ~np.isin(basis.column, [*unpenalized, -1])
        own = self.shrunk[basis.starts]
        self.shrinkage = Shrinkage(
            basis.sizes[own],
            basis.is_bend[basis.starts][own],
            max(1, objective.n_outputs - 1),
        )
        self.design = basis.design(reader)
        self.design[:, -1] = 1
        self.coefficients = np.zeros((len(self.shrunk), objective.n_outputs))
        self.coefficients[-1] = objective.baseline(target, len(target.values))
        self.variance = np.where(self.shrunk, 1 / len(self.shrunk), FLAT)
        #: Each coefficient's effective degrees of freedom, and its least variance.
        self.freedom, self.floor = np.zeros((2, len(self.shrunk)))
        #: (slots, outputs) curves that are no longer fitted, and are in the offset.
        self.fixed = np.zeros((reader.shape[1], objective.n_outputs))
        self.offset = target.offset[:, None] + np.zeros(objective.n_outputs)
        #: Sets of slots, such as rare levels, that `refit` gives a value each.
        self.singles = [term.rare for term in terms if len(term.rare) > 1]
        self._fit()

    def quadratic(self) -> Quadratic:
        """Return the loss near the fitted coefficients."""
        outputs = self.offset + self.design @ self.coefficients
        return self.objective.quadratic(outputs, self.target)

    def _weigh(self, quadratic: Quadratic) -> Curvature:
        """Estimate the dispersion, which turns the loss into nats."""
        self.weight = in_nats(
            self.objective, quadratic, self.target, self.freedom.sum()
        )
        # A confident error has a large gradient and no curvature, so its z would have
        # no bound, and would pass for evidence of huge effects.
        squares = np.square(self.weight[:, None] * quadratic.residual).sum(axis=1)
        self.by_row = np.maximum(
            self.weight * quadratic.curvature, squares / _MAX_ROW_Z**2
        )
        return Curvature(self.design, self.by_row)

    def _fit(self) -> None:
        for step in range(_MAX_ROUNDS):
            quadratic, earlier = self.quadratic(), self.variance.copy()
            self.curvature = curvature = self._weigh(quadratic)
            if self.shrunk.any():
                self._update_variances(quadratic, curvature)
            # Ever shorter moves, since a term that separates the classes would swing.
            reach = 1 + _FIRST_REACH * 0.5**step
            self.variance = self.variance.clip(earlier / reach, earlier * reach)
            self.variance = np.maximum(self.variance, self.floor)
            self.solve, self.freedom = curvature.posterior(self.variance)
            before = self.coefficients
            self.coefficients = self._steps(2, before, self.offset, self.weight)
            moves = np.square(self.design @ (self.coefficients - before)).sum(axis=1)
            if self.by_row @ moves < 2 * _TOLERANCE:
                break

    def _steps(
        self, n_steps: int, start: np.ndarray, offset: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        """Return better coefficients, under the present priors."""
        return fit_glm(
            self.design,
            self.objective,
            self.target,
            self.variance,
            offset=offset,
            weight=weight,
            start=start,
            precondition=lambda _: self.solve,
            max_steps=n_steps,
            tolerance=0,
        ).coefficients

    def _update_variances(self, quadratic: Quadratic, curvature: Curvature) -> None:
        by_row, own = self.by_row, self.shrunk
        scores = self.weight[:, None] * quadratic.residual
        pull = self.design.T @ (
            by_row[:, None] * (self.design @ self.coefficients) + scores
        )
        inflation = self._design_effects(scores)[own]
        for _ in range(_UPDATES):
            solve, freedom = curvature.posterior(self.variance)
            freedom, variance = freedom[own].clip(1e-30, 1 - 1e-12), self.variance[own]
            # With its own prior divided out, what the rows say of each coefficient.
            precision = freedom / (1 - freedom) / variance
            z2 = np.square(solve(pull)[own]).sum(axis=1) * precision / freedom**2
            wanted = self.shrinkage.variances(
                precision / inflation, z2 / inflation, by_row.sum()
            )
            # Halfway, since near copies would otherwise all step in for each other.
            self.variance[own] = np.sqrt(variance * wanted / inflation)

    def _design_effects(self, scores: np.ndarray) -> np.ndarray:
        """Return how many times groups or outliers inflate each variance."""
        found, is_end = np.ones(len(self.shrunk)), self.basis.kind == "end"
        # An end rests on few rows, so that one wild residual could pass for evidence.
        squares = np.square(scores).sum(axis=1) / self.shrinkage.n_free
        ends = np.square(self.design[:, is_end])
        found[is_end] = (squares @ ends / (self.by_row @ ends).clip(1e-300)).clip(1)
        if self.groups is None:
            return found
        first = scores[:, 0]
        sums = np.square(self._by_group(first) @ self.design).sum(axis=0)
        alone = np.einsum("i,ij,ij->j", first**2, self.design, self.design)
        return np.asarray(found * (sums / alone.clip(1e-300)).clip(1))

    def _by_group(self, score: np.ndarray) -> sparse.csr_array:
        """Return the rows' scores, (groups, rows). Without groups, each row is one."""
        rows = np.arange(len(score))
        groups = rows if self.groups is None else self.groups
        return sparse.csr_array((score, (groups, rows)))

    def free_near_copies(self, directions: Sequence[int]) -> None:
        """Stop shrinking lines whose small difference matters, as two dates' does.

        While either is shrunk the other has no evidence, so all are tested together.
        """
        design, now, basis = self.design, self.coefficients, self.basis
        is_line = (basis.kind == "line") & (np.take(directions, basis.column) == 0)
        if self.curvature.is_wide or is_line.sum() < 2:
            return
        information = np.diag(self.curvature.matrix).clip(1e-12)
        variance = np.where(is_line, _EXACT_COPY / information, self.variance)
        covariance = self.curvature.posterior(variance)[0](np.eye(len(variance)))
        inflation = np.diag(covariance) * information
        if not len(near := np.flatnonzero(is_line & (inflation > _NEAR_COPY))):
            return
        scores = self.weight[:, None] * self.quadratic().residual
        step = covariance[near] @ (design.T @ scores - now / variance[:, None])
        influence = design @ covariance[:, near]
        # By the sandwich, a difference that lies in a few rows cannot pass.
        seen = [np.square(self._by_group(s) @ influence).sum(axis=0) for s in scores.T]
        z2 = np.square(step.T) / np.maximum(seen, np.diag(covariance)[near])
        p_values = chi2.sf(z2.sum(axis=0), self.shrinkage.n_free)
        is_found = false_discovery_control(p_values) <= _FALSE_DISCOVERY_RATE
        if is_found.any():
            self.floor[near] = is_found * np.square(now[near] + step).sum(axis=1)
            self.variance = np.maximum(self.variance, self.floor)
            self._fit()

    def by_column(self, numbers: np.ndarray) -> np.ndarray:
        """Sum a number for each coefficient over each column's."""
        n_columns = len(self.basis.grid.numeric)
        return np.bincount(self.basis.column[:-1], numbers[:-1], n_columns)

    def gains(self) -> np.ndarray:
        """Return about how many nats the fit would lose without each column."""
        spread = self.variance * (1 - self.freedom).clip(1e-12)
        nats = np.square(self.coefficients).sum(axis=1) * self.freedom / spread / 2
        return self.by_column(nats)

    def drop(self, columns: np.ndarray) -> None:
        """Give these columns no effect."""
        self._freeze(np.isin(self.basis.column, columns))
        owner = self.basis.grid.column_of_slot
        self.singles = [s for s in self.singles if owner[s[0]] not in columns]

    def constrain(self, directions: Sequence[int], mass: np.ndarray) -> None:
        """Take the nearest curves that keep their directions, and refit the others."""
        basis, held = self.basis, np.zeros(len(self.shrunk), bool)
        for term in basis.terms:
            if term.kind == "line" and (direction := directions[term.column]):
                own = (basis.column == term.column) & ~basis.is_flag
                curve = basis.tables[term.slots] @ (self.coefficients[:, 0] * own)
                nearest = isotonic_regression(
                    curve, weights=mass[term.slots] + 1e-12, increasing=direction > 0
                ).x
                self.fixed[term.slots, 0] = nearest
                held |= own
        if held.any():
            self.offset = self.offset + self.reader @ self.fixed
            self._freeze(held)

    def _freeze(self, held: np.ndarray) -> None:
        if not held.any():
            return
        self.coefficients[held], self.design[:, held] = 0, 0
        curvature = self._weigh(self.quadratic())
        self.solve, self.freedom = curvature.posterior(self.variance)
        self.coefficients = self._steps(1, self.coefficients, self.offset, self.weight)

    def refit(self, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit the rows `used` alone, under the same priors.

        Return the curves, (slots, outputs), and the intercept, (outputs,).
        """
        coefficients, weight = self.coefficients, self.weight * used
        table, added = self.fixed.copy(), np.zeros_like(self.offset)
        for last in (False, True):
            if not used.all() or added.any():
                coefficients = self._steps(1, coefficients, self.offset + added, weight)
            for slots in () if last else self.singles:
                reader = self.reader[:, slots]
                outputs = self.offset + added + self.design @ coefficients
                table[slots] += (found := self._fit_singles(reader, outputs, weight))
                added += reader @ found
        return table + self.basis.tables @ coefficients, coefficients[-1]

    def _fit_singles(
        self, reader: sparse.csr_array, outputs: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        """Fit a value for each of some slots to the residuals."""
        found = np.zeros((reader.shape[1], outputs.shape[1]))
        for step in range(3):
            quadratic = self.objective.quadratic(outputs + reader @ found, self.target)
            score = reader.T @ (weight[:, None] * quadratic.residual)
            precision = reader.T @ (weight * quadratic.curvature) + 1e-12
            if not step:
                one = Shrinkage(
                    np.array([len(found)]), np.array([False]), self.shrinkage.n_free
                )
                z2 = np.square(score).sum(axis=1) / precision
                prior = 1 / np.median(one.variances(precision, z2, precision.mean()))
            change = (score - prior * found) / (precision + prior)[:, None]
            found += change.clip(-2, 2)
        return found
