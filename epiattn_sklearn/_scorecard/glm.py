"""The effects of tables with given bins: a GLM on their cells, made pure and round."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import nnls

from .._glm.objectives import Prediction, Target
from .._glm.solver import fit_glm
from .bins import Bins, Term, by_bin, least_steps

#: Newton steps end when one gains less than this share of the loss.
_CONVERGED = 5e-4
#: Effects have this many decimals of the output's unit, which any spreadsheet keeps.
_DECIMALS = 9


class TableFit:
    """Tables on some rows, and the outputs that they give, in the network's unit."""

    def __init__(
        self, values: np.ndarray, objective: Prediction, target: Target
    ) -> None:
        """Start from the target's offset. Its weights turn the loss into nats."""
        self.values, self.objective, self.target = values, objective, target
        self.weight = target.weight
        self.output, self.intercept = target.offset.copy(), 0.0
        #: By their columns: the tables, each row's cell, and the priors' variances.
        self.terms: dict[tuple[int, ...], Term] = {}
        self._cells: dict[tuple[int, ...], np.ndarray] = {}
        self._variances: dict[tuple[int, ...], float] = {}

    def own(self, columns: tuple[int, ...]) -> np.ndarray:
        """Return one table's effect in each row."""
        return np.asarray(self.terms[columns].effect.ravel()[self._cells[columns]])

    def working(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's weighted curvature and residual."""
        near = self.objective.quadratic(self.output[:, None], self.target)
        return self.weight * near.curvature, self.weight * near.residual[:, 0]

    def put(
        self, bins: tuple[Bins, ...], variance: float, start: np.ndarray | None = None
    ) -> None:
        """Add a table, or cut one anew. It starts at the means of `start` or itself."""
        shape = tuple(each.n_bins for each in bins)
        term = Term(bins, np.zeros(shape), np.zeros(shape))
        cells = np.ravel_multi_index(term.locate(self.values), shape).astype(np.int32)
        if (key := term.columns) in self.terms:
            start = self.own(key)
            self.output -= start
        if start is not None:
            mass = np.bincount(cells, self.weight, term.rows.size).clip(1e-300)
            total = np.bincount(cells, self.weight * start, term.rows.size)
            term.effect.flat[:] = total / mass
        self.terms[key], self._cells[key], self._variances[key] = term, cells, variance
        self.output += self.own(key)

    def count(self, counts: np.ndarray) -> None:
        """Set each cell's rows, from what each of the first rows counts for."""
        for key, term in self.terms.items():
            cells = self._cells[key][: len(counts)]
            term.rows.flat[:] = np.bincount(cells, counts, term.rows.size)

    def solve(
        self,
        n_steps: int,
        directions: Sequence[int] = (),
        among: Sequence[int] | None = None,
    ) -> None:
        """Fit all the tables, or those `among` some columns, together.

        `directions` constrain the columns, and need a `count` first.
        """
        keys = [key for key in self.terms if among is None or {*key} <= {*among}]
        terms = [self.terms[key] for key in keys]
        sizes = [term.effect.size for term in terms]
        starts = list(accumulate(sizes, initial=1))
        cells = np.zeros((len(self.output), len(terms) + 1), dtype=np.int32)
        for place, key in enumerate(keys):
            cells[:, place + 1] = self._cells[key] + starts[place]
        ends = np.arange(0, cells.size + 1, cells.shape[1], dtype=np.int32)
        shape = len(cells), starts[-1]
        design = sparse.csr_array((np.ones(cells.size), cells.ravel(), ends), shape)
        found = np.concatenate([[self.intercept], *(t.effect.ravel() for t in terms)])
        near = self.objective.quadratic(self.output[:, None], self.target)
        base, curvature = self.output - design @ found, self.weight * near.curvature
        # Only the priors part a pair from its columns, so they must survive rounding.
        variances = [1e6, *(self._variances[key] for key in keys)]
        precision = 1 / np.repeat(variances, [1, *sizes]) + 1e-11 * curvature.sum()
        hessian = (design.T @ (sparse.diags_array(curvature) @ design)).toarray()
        root = cholesky(hessian + np.diag(precision), lower=True)
        found = fit_glm(
            design,
            self.objective,
            self.target,
            1 / precision,
            offset=base[:, None],
            weight=self.weight,
            start=found[:, None],
            precondition=lambda _: partial(cho_solve, (root, True), check_finite=False),
            max_steps=n_steps,
            tolerance=_CONVERGED * (self.weight @ near.loss(0 * near.residual)),
        ).coefficients[:, 0]
        if len(rising := _rising(terms, starts, directions)):
            found = _nearest(found, rising, root)
        self.output = base + design @ found
        self.intercept = found[0]
        for term, start in zip(terms, starts, strict=False):
            term.effect.flat[:] = found[start : start + term.effect.size]


def _rising(
    terms: list[Term], starts: list[int], directions: Sequence[int]
) -> np.ndarray:
    """Return the sums of coefficients that constraints hold at 0 or above.

    Each table must follow a constraint on its own. That loses nothing, since a pair can
    take any step over from its column. So must the column's table once it is pure.
    """
    found, placed = [np.empty((0, starts[-1]))], list(zip(terms, starts, strict=False))
    for column in np.flatnonzero(directions).tolist():
        own = [(term, start) for term, start in placed if column in term.columns]
        if not own:
            continue
        main = own[0][0]
        pure = np.zeros((len(main.effect), starts[-1]))
        for term, start in own:
            axis, size = term.columns.index(column), term.effect.size
            bins, place = term.bins[axis], slice(start, start + size)
            pure[:, place] = margins(term.rows)[axis][main.bins[0].places_in(bins)]
            cells = by_bin(np.arange(size).reshape(term.rows.shape), axis)
            rows = by_bin(term.rows, axis)
            held = np.flatnonzero(rows[: bins.n_plain].any(axis=1))
            picks = np.eye(size)[cells[held][:, rows.any(axis=0)]]
            steps = np.diff(picks, axis=0).reshape(-1, size)
            found.append(np.zeros((len(steps), starts[-1])))
            found[-1][:, place] = directions[column] * steps
        if len(own) > 1:
            held = np.flatnonzero(main.rows[: main.bins[0].n_plain])
            found.append(directions[column] * np.diff(pure[held], axis=0))
    return np.concatenate(found)


def _nearest(found: np.ndarray, rising: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Return the coefficients of least loss for which ``rising @ them >= 0``.

    `root` is the Hessian's Cholesky factor. The dual is a non-negative least squares.
    """
    normals = solve_triangular(root, rising.T, lower=True)
    normals /= np.linalg.norm(normals, axis=0)
    forces = nnls(normals, -root.T @ found, maxiter=30 * len(rising))[0]
    return np.asarray(found + solve_triangular(root.T, normals @ forces))


def margins(weight: np.ndarray) -> list[np.ndarray]:
    """Return, for each axis, the map from a table's cells to its best additive fit.

    Each is (bins, cells), and the fit is by least squares under `weight`.
    """
    if weight.ndim == 1:
        return [np.eye(len(weight))]
    n_first, index = len(weight), np.indices(weight.shape).reshape(2, -1)
    design = np.eye(sum(weight.shape))[index[0]]
    design[np.arange(weight.size), n_first + index[1]] = 1
    root = np.sqrt(weight.ravel())
    found = np.linalg.pinv(design * root[:, None], 1e-9) * root
    return [found[:n_first], found[n_first:]]


def purify(terms: Sequence[Term], intercept: float) -> tuple[list[Term], float]:
    """Move each pair's margins to its columns, and their means to the intercept.

    A pair's bins must be unions of its columns'. No training row's output changes.
    """
    own = {t.columns: t._replace(effect=t.effect.copy()) for t in terms}
    for pair in [term for term in own.values() if len(term.bins) == 2]:
        parts = [each @ pair.effect.ravel() for each in margins(pair.rows)]
        pair.effect[:] -= parts[0][:, None] + parts[1]
        for bins, part in zip(pair.bins, parts, strict=True):
            main = own[bins.column,]
            main.effect[:] += part[main.bins[0].places_in(bins)]
        down = _fill(pair.bins[0], pair.rows.sum(axis=1))
        across = _fill(pair.bins[1], pair.rows.sum(axis=0))
        pair.effect[:] = down @ pair.effect @ across.T
    for main in [term for term in own.values() if len(term.bins) == 1]:
        mean = np.average(main.effect, weights=main.rows)
        main.effect[:] = _fill(main.bins[0], main.rows) @ (main.effect - mean)
        intercept += mean
    return list(own.values()), intercept


def _fill(bins: Bins, rows: np.ndarray) -> np.ndarray:
    """Return the map that fills the bins with no rows, (bins, bins).

    A range copies the nearest that has some. Any other takes the mean of all rows.
    """
    found = np.where(rows[:, None] > 0, np.eye(len(rows)), rows / rows.sum())
    if bins.pools is None and len(held := np.flatnonzero(rows[: bins.n_plain])):
        index = np.arange(bins.n_plain)
        found[index] = found[held[np.abs(index[:, None] - held).argmin(axis=1)]]
    return found


def rounded(
    terms: Sequence[Term], intercept: float, unit: float, directions: Sequence[int]
) -> tuple[list[Term], float]:
    """Round effects of about the size of `unit`, so that constraints hold exactly."""
    scale = _DECIMALS - math.floor(math.log10(unit))
    # Sums of whole numbers are exact.
    size = 10.0 ** -max(min(scale, 300), -290)
    whole = [term._replace(effect=np.rint(term.effect / size)) for term in terms]
    for column in np.flatnonzero(directions).tolist():
        main, *pairs = (term for term in whole if column in term.columns)
        edges, least = least_steps([main, *pairs], column, directions[column])
        # Where several tables step, a margin outweighs the rounding of their sum.
        shared = [e for t in pairs for e in t.bins[t.columns.index(column)].edges]
        alone = least_steps([main], column, directions[column])[1]
        lacking = np.maximum(np.isin(edges, shared) - least, -alone).clip(0)
        main.effect[1 : len(edges) + 1] += directions[column] * lacking.cumsum()
    shown = np.vectorize(lambda v: round(float(v) * size, scale) + 0.0, [float])
    return [t._replace(effect=shown(t.effect)) for t in whole], round(intercept, scale)
