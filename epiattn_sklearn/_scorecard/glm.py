"""The effects of tables with given bins: a GLM on their cells, under constraints."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import nnls
from scipy.sparse.linalg import aslinearoperator

from .._glm.objectives import Prediction, Target
from .._glm.solver import fit_glm
from .bins import Bins, Term, by_bin, least_steps

#: A table's columns.
Key = tuple[int, ...]

#: Effects have this many decimals of the output's unit, which any spreadsheet keeps.
_DECIMALS = 9


class TableFit:
    """Tables on some rows, and the outputs that they give, in the network's unit."""

    def __init__(
        self,
        values: np.ndarray,
        objective: Prediction,
        target: Target,
        counts: np.ndarray,
    ) -> None:
        """Start from the target's offset. Its weights turn the loss into nats.

        The first rows are real, and each stands for its `counts`.
        """
        self.values, self.objective, self.target = values, objective, target
        self.counts, self.output, self.intercept = counts, target.offset.copy(), 0.0
        self.terms: dict[Key, Term] = {}
        #: Each row's cell, and the table's `_purifier`.
        self._cells: dict[Key, np.ndarray] = {}
        self._pure: dict[Key, np.ndarray] = {}

    def own(self, key: Key) -> Any:
        """Return one table's effect in each row, which is 0 if there is no table."""
        return key in self.terms and self.terms[key].effect.ravel()[self._cells[key]]

    def working(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's weighted curvature and residual."""
        near = self.objective.quadratic(self.output[:, None], self.target)
        weight = self.target.weight
        return weight * near.curvature, weight * near.residual[:, 0]

    def sums(self, bins: Bins, *by_row: np.ndarray) -> list[np.ndarray]:
        """Sum over each bin. The arrays are of all the rows, or of the real ones."""
        index = bins.locate(self.values[: len(by_row[0]), bins.column])
        return [np.bincount(index, v, bins.n_bins) for v in by_row]

    def shift(self, change: float) -> None:
        """Move the intercept."""
        self.intercept += change
        self.output += change

    def drop(self, key: Key) -> None:
        """Take a table out, if it is there."""
        self.output -= self.own(key)
        self.terms.pop(key, None)

    def put(self, bins: tuple[Bins, ...], effect: Any = 0.0) -> Term:
        """Add a table with these effects, in place of any of the same columns."""
        shape = tuple(each.n_bins for each in bins)
        term = Term(bins, np.zeros(shape) + effect, np.zeros(shape))
        self.drop(key := term.columns)
        cells = np.ravel_multi_index(term.locate(self.values), shape).astype(np.int32)
        real = cells[: len(self.counts)]
        term.rows.flat[:] = np.bincount(real, self.counts, term.rows.size)
        self.terms[key], self._cells[key], self._pure[key] = (
            term,
            cells,
            _purifier(term),
        )
        self.output += self.own(key)
        return term

    def put_near(self, bins: Bins, curve: np.ndarray, weight: np.ndarray) -> None:
        """Add a column's table that has the means of a curve in these rows, centred."""
        term, key = self.put((bins,)), (bins.column,)
        total, mass = self.sums(bins, weight * curve, weight)
        means = total / mass.clip(1e-300)
        term.effect[:] = self._pure[key] @ means
        self.output += self.own(key)
        self.shift(np.average(means, weights=term.rows))

    def solve(
        self,
        variances: Mapping[Key, Any],
        directions: Sequence[int] = (),
        tolerance: float = 1e-8,
        *,
        has_intercept: bool = True,
    ) -> None:
        """Fit the intercept, and the tables that have `variances`, together.

        Those are of priors on each cell, centred on its present effect. A step that
        gains less than `tolerance`, as a share of the loss, is the last.
        """
        terms = [self.terms[key] for key in variances]
        starts = list(accumulate((term.effect.size for term in terms), initial=1))
        cells = np.zeros((len(self.output), len(terms) + 1), dtype=np.int32)
        for place, key in enumerate(variances):
            cells[:, place + 1] = self._cells[key] + starts[place]
        ends = np.arange(0, cells.size + 1, cells.shape[1], dtype=np.int32)
        shape = len(cells), starts[-1]
        flags = sparse.csr_array((np.ones(cells.size), cells.ravel(), ends), shape)
        each = [np.resize(v, self.terms[key].rows.size) for key, v in variances.items()]
        blocks = [np.eye(1) * has_intercept]
        for term, v in zip(terms, each, strict=True):
            # The freest cells keep the mean at 0, or they would carry the others away.
            own, rows = self._pure[term.columns], term.rows.ravel()
            blocks.append(own - np.outer(own @ v, rows / (rows @ v)))
        pure = sparse.block_diag([*map(sparse.coo_array, blocks)], "csr")
        design = aslinearoperator(flags) @ aslinearoperator(pure)
        # Only the priors settle what the rows cannot, so they must survive rounding.
        precision = 1 / np.concatenate([[1e6], *each]) + 1e-11 * self.working()[0].sum()
        before = np.concatenate([[self.intercept], *(t.effect.ravel() for t in terms)])
        base, found, weight = self.output, np.zeros(len(before)), self.target.weight
        places = dict(zip(variances, starts, strict=False))

        def move(change: np.ndarray) -> np.ndarray:
            effects = before + pure @ change
            self.intercept = effects[0]
            for term, start in zip(terms, starts, strict=False):
                term.effect.flat[:] = effects[start : start + term.effect.size]
            return change

        # Each round is one Newton step, and then the nearest point that is allowed.
        for _ in range(30):
            curvature, output = self.working()[0], self.output
            gram = (flags.T @ (sparse.diags_array(curvature) @ flags)).toarray()
            root = cholesky(pure.T @ (gram @ pure) + np.diag(precision), lower=True)
            inverse = partial(cho_solve, (root, True), check_finite=False)
            step = fit_glm(
                design,
                self.objective,
                self.target,
                1 / precision,
                offset=base[:, None],
                weight=weight,
                start=found[:, None],
                precondition=lambda _, inverse=inverse: inverse,  # type: ignore[misc]
                max_steps=1,
            )
            found = free = move(step.coefficients[:, 0])
            normals: list[np.ndarray] = []
            lacking = []
            while len(normals) < 50 * len(free) and (
                broken := [*self._broken(directions, places, len(free))]
            ):
                for sums, least in broken:
                    normals.append(solve_triangular(root, sums @ pure, lower=True))
                    lacking.append(sums @ (pure @ (found - free)) - least)
                shortest = _shortest(np.array(normals), np.array(lacking))
                found = move(free + solve_triangular(root.T, shortest))
            self.output = base + design @ found
            loss = weight @ step.last.quadratic.loss(np.zeros((len(base), 1)))
            if curvature @ (self.output - output) ** 2 <= 2 * tolerance * loss + 1e-9:
                break

    def _broken(
        self, directions: Sequence[int], places: Mapping[Key, int], size: int
    ) -> Iterator[tuple[np.ndarray, float]]:
        """Yield each step that goes against a constraint: its sum of cells, and size.

        The tables that can move start at `places` among the `size` cells. A column's
        own table follows its constraint alone, and also with its pairs' least steps.
        """
        for column in np.flatnonzero(directions).tolist():
            own, way = [k for k in self.terms if column in k], directions[column]
            for keys in ([(column,)], own)[: len(own)]:
                tables = [self.terms[key] for key in keys]
                edges, least = least_steps(tables, column, way)
                for at in np.flatnonzero(least < -1e-8):
                    sums = np.zeros(size)
                    for table in (t for t in tables if t.columns in places):
                        axis, flat = table.columns.index(column), table.effect.ravel()
                        cells = np.arange(flat.size).reshape(table.effect.shape)
                        for k in np.flatnonzero(table.bins[axis].edges == edges[at]):
                            sides = by_bin(cells, axis)[k : k + 2]
                            worst = (way * np.diff(flat[sides], axis=0)).argmin()
                            sums[places[table.columns] + sides[:, worst]] = -way, way
                    if sums.any():
                        yield sums, least[at]


def _shortest(normals: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Return the shortest x for which ``normals @ x >= least``.

    This is Lawson and Hanson's least distance programming.
    """
    system = np.c_[normals, least].T / np.linalg.norm(normals, axis=1).clip(1e-300)
    scale, last = system[-1].max(), np.arange(len(system)) == len(system) - 1
    system[-1] /= scale
    residual = system @ nnls(system, last, maxiter=30 * len(least))[0] - last
    return np.asarray(-scale * residual[:-1] / residual[-1])


def margins(weight: np.ndarray) -> list[np.ndarray]:
    """Return, for each axis, the map from a pair's cells to its best additive fit.

    Each is (bins, cells), and the fit is by least squares under `weight`.
    """
    n_first, index = len(weight), np.indices(weight.shape).reshape(2, -1)
    design = np.eye(sum(weight.shape))[index[0]]
    design[np.arange(weight.size), n_first + index[1]] = 1
    root = np.sqrt(weight.ravel())
    found = np.linalg.pinv(design * root[:, None], 1e-9) * root
    return [found[:n_first], found[n_first:]]


def _purifier(term: Term) -> np.ndarray:
    """Return the map that leaves a table what no smaller one can hold, (cells, cells).

    A column's effects then average 0 over the rows, and a pair's along either column.
    """
    rows, same = term.rows, np.eye(term.rows.size)
    if rows.ndim == 1:
        return np.asarray(_fill(term.bins[0], rows) @ (same - rows / rows.sum()))
    down, across = margins(rows)
    fills = map(_fill, term.bins, (rows.sum(axis=1), rows.sum(axis=0)))
    additive = (down[:, None] + across).reshape(same.shape)
    return np.asarray(np.kron(*fills) @ (same - additive))


def _fill(bins: Bins, rows: np.ndarray) -> np.ndarray:
    """Return the map that fills the bins with no rows, (bins, bins).

    A range copies the nearest that has some. Any other has no effect.
    """
    found = np.diag((rows > 0) * 1.0)
    if bins.pools is None and len(held := np.flatnonzero(rows[: bins.n_plain])):
        index = np.arange(bins.n_plain)
        found[index] = found[held[np.abs(index[:, None] - held).argmin(axis=1)]]
    return found


def in_steps(
    terms: Sequence[Term],
    size: float,
    directions: Sequence[int],
    kept: Collection[Key] = (),
    margin: int = 0,
) -> list[Term]:
    """Return the effects as whole numbers of `size`, which follow the constraints.

    The tables that are `kept` are not raised to that end. Where several tables step at
    one edge, they together go at least `margin` the right way.
    """
    whole = [term._replace(effect=np.rint(term.effect / size)) for term in terms]
    for column in np.flatnonzero(directions).tolist():
        own, way = [t for t in whole if column in t.columns], directions[column]
        for tables in (own[:1], own):
            for edge, least in zip(*least_steps(tables, column, way), strict=True):
                axes = [(t, t.columns.index(column)) for t in tables]
                axes = [(t, axis) for t, axis in axes if edge in t.bins[axis].edges]
                for table, axis in [v for v in axes if v[0].columns not in kept][:1]:
                    bins = table.bins[axis]
                    above = slice(bins.edges.searchsorted(edge) + 1, bins.n_plain)
                    lacking = max(margin * (len(axes) > 1) - least, 0)
                    table.effect.swapaxes(0, axis)[above] += way * lacking
    return whole


def rounded(
    terms: Sequence[Term],
    intercept: float,
    unit: float,
    directions: Sequence[int],
    kept: Collection[Key],
) -> tuple[float, list[Term]]:
    """Round effects of about the size of `unit`, so that constraints hold exactly."""
    scale = _DECIMALS - math.floor(math.log10(unit))
    size = 10.0 ** -max(min(scale, 300), -290)
    # The margin outweighs the rounding of a sum.
    whole = in_steps(terms, size, directions, kept, margin=1)
    shown = np.vectorize(lambda v: round(float(v) * size, scale) + 0.0, [float])
    return round(intercept, scale), [
        old if old.columns in kept else new._replace(effect=shown(new.effect))
        for old, new in zip(terms, whole, strict=True)
    ]
