"""The covariance that `fit` stores, from which intervals are drawn."""

from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ..._base.batches import fixed_sample, stack_array
from ..._base.disclosure import MIN_ROWS, is_thin
from ..._data.tables.columns import UNSEEN
from ..._glm.basis import Basis, covariance_terms
from ..._glm.correction import Correction, correct
from ..._glm.objectives import Prediction, Target
from ..._glm.shrinkage import FLAT

if TYPE_CHECKING:
    from .interface import AdditiveModel

#: Functions times outputs that are fitted jointly. Their two roots take 4.5 MB.
MAX_UNKNOWNS = 750
#: The covariance is measured on a sample of a table with more cells than this.
_MAX_CELLS = 8_000_000
#: The columns' sizes are measured on this many rows.
_SIZE_ROWS = 256
#: Prior standard deviations: of a standardised line or a level, of the first bend, and
#: of the product of two lines.
LINE_SD, _BEND_SD, _PAIR_SD = 0.5, 0.1, 0.1
#: Products are formed among this many functions, with at most this many a column.
_PAIRED, _PAIRED_LEVELS = 8, 2
#: A value of y is tied if this share of the rows have it, and this many.
_TIED_SHARE, _TIED_ROWS = 0.05, 5
#: The ties matter if this share of the rows lie on them, within this many mean errors
#: of their predictions.
_ON_TIES, _NEAR = 0.02, 0.25
TIES = (
    "A quantile that lies on tied values of y, such as zeros, has no standard error. "
    "Fit the mean instead, as with loss='tweedie', or classify whether y is above them."
)


class Departures:
    """The ways in which intervals let the truth differ from a model, and their priors.

    Its design has a constant, the `joint` ones of the `functions`, and the products of
    some `pairs`, which are places among those.
    """

    joint: np.ndarray
    pairs: np.ndarray

    def __init__(self, model: "AdditiveModel", sizes: np.ndarray) -> None:
        """Take the standard deviation of each column's term, in the outputs' unit."""
        grid, mass, objective = model.grid, model.histograms, model.objective
        own = Basis(grid, covariance_terms(grid, mass, model.support.n_rows))
        self.functions = own
        self.sizes, self.mean_square = sizes, mass @ own.tables.power(2)
        rows, place = _flag_rows(own, model.typical_rows(1)[0])
        terms = model.contributions(rows)[place, own.column[own.is_flag]]
        #: (functions, outputs) the model's own effect of each flag, and else 0.
        self.fitted = np.zeros((len(own.column), objective.n_outputs))
        self.fitted[own.is_flag] = terms.reshape(-1, objective.n_outputs)
        self.fitted /= objective.step or 1
        sd = np.maximum(sizes[own.column], abs(self.fitted).max(axis=1)).clip(LINE_SD)
        # Or few rows would widen the intervals at the ends of every useless column.
        sd = np.where(own.kind == "end", (2 * sizes[own.column]).clip(1e-3, sd), sd)
        #: The prior variance of each of the `functions`.
        self.priors = (sd * np.where(own.kind == "bends", _BEND_SD / LINE_SD, 1)) ** 2

    @classmethod
    def choose(cls, model: "AdditiveModel", values: np.ndarray, limit: int) -> Self:
        """Choose at most `limit` functions, the strongest columns' first."""
        terms = model.contributions(values[fixed_sample(len(values), _SIZE_ROWS)])
        squares = model.objective.squared_sizes(terms - terms.mean(axis=0))
        sizes = np.sqrt(squares.mean(axis=0)).astype(np.float32)
        found = cls(model, sizes)
        column, is_bend = found.functions.column, found.functions.is_bend
        # Only a column that was screened out counts as idle, however rare the others.
        is_idle = ((sizes == 0) & model.screened)[column]
        rank = np.argsort(np.lexsort((-sizes, (sizes == 0) & model.screened)))[column]
        # Each column's commonest levels come before any column's rare ones.
        order = np.lexsort((-found.mean_square, is_bend, column))
        place = np.argsort(order) - np.sort(column).searchsorted(column)
        stage = np.where(is_bend, 1, 2 * (place >= 30)) + 1.5 * is_idle
        stage[found.functions.kind == "end"] = 2.25
        n_paired = min(_PAIRED, int((limit / 5) ** 0.5))
        joint = np.lexsort((place, rank, stage))[: max(0, limit - 1 - n_paired**2 // 2)]
        found.joint = joint = joint[~(is_bend & is_idle)[joint]]

        n_own = np.bincount(column[~is_bend], minlength=len(sizes))[column]
        # Of two levels, either one says it all.
        n_first = np.where(found.functions.is_flag & (n_own > 2), _PAIRED_LEVELS, 1)
        able = np.flatnonzero(((place < n_first) & ~is_bend & ~is_idle)[joint])
        rank, column = rank[joint], column[joint]
        able = able[np.lexsort((rank[able], model.interacts[column[able]] < 0.5))]
        pairs = combinations(able[:n_paired], 2)
        apart = [(a, b) for a, b in pairs if column[a] != column[b]]
        found.pairs = np.array(apart, dtype=int).reshape(-1, 2)
        return found

    def with_products(self, joint: np.ndarray) -> np.ndarray:
        """Return the design from the values of the joint functions."""
        products = joint[:, self.pairs[:, 0]] * joint[:, self.pairs[:, 1]]
        return np.column_stack([np.ones(len(joint)), joint, products])

    def design(self, values: np.ndarray) -> np.ndarray:
        """Return the design in these rows, (rows, its functions)."""
        pieces = np.array_split(values, 1 + values.size // 2**17)
        singles = (self.functions.at(v)[:, self.joint].toarray() for v in pieces)
        return stack_array(map(self.with_products, singles), len(values))

    def stored_design(self, values: np.ndarray) -> np.ndarray:
        """Return a `design` that singles out no level of a few rows.

        Its sums of products would give away their other cells, as would their having
        no flag. So they pass for another level, unless they are enough to share none.
        """
        grid, values = self.functions.grid, values.copy()
        slot = grid.locate_all(values)["slot"]
        is_rare = is_thin(grid.rows_at(slot))[slot]
        for column in np.flatnonzero(is_rare.any(axis=0)):
            rare, cells = is_rare[:, column], values[:, column]
            is_pooled = rare.sum() >= MIN_ROWS and not grid.numeric[column]
            cells[rare] = UNSEEN if is_pooled else np.append(cells[~rare], np.nan)[0]
        return self.design(values)

    @property
    def held(self) -> np.ndarray:
        """What the model holds of the design's first functions, (functions, outputs).

        A large effect of a few rows may be chance, so a flag's prior is centred on 0.
        """
        return np.pad(self.fitted[self.joint], [(1, 0), (0, 0)])

    @property
    def variances(self) -> np.ndarray:
        """The prior variance of each function of the design."""
        return np.r_[FLAT, self.priors[self.joint], [_PAIR_SD**2] * len(self.pairs)]

    def variances_given(self, model: "AdditiveModel", values: np.ndarray) -> np.ndarray:
        """Return the `variances`, with those of bends at least the model's own.

        A curve that is known to bend may be wrong by more than a straight one.
        """
        values, variances = (
            values[fixed_sample(len(values), _SIZE_ROWS)],
            self.variances,
        )
        terms, design = model.contributions(values), self.design(values)
        terms = terms.reshape(*terms.shape[:2], -1) / (model.objective.step or 1)
        column, kind = (
            self.functions.column[self.joint],
            self.functions.kind[self.joint],
        )
        for j in np.unique(column[kind == "bends"]):
            own = 1 + np.flatnonzero(column == j)
            bends = own[kind[own - 1] == "bends"]
            straight = np.r_[0, own[np.isin(kind[own - 1], ["flag", "line"])]]
            line, curve = (
                part @ np.linalg.lstsq(part, terms[:, j], rcond=1e-6)[0]
                for part in (design[:, straight], design[:, np.r_[straight, bends]])
            )
            variances[bends] = variances[bends].clip(np.square(curve - line).mean())
        return variances


def _flag_rows(basis: Basis, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return copies of a row that between them raise every flag, and which does."""
    grid, column = basis.grid, basis.column[basis.is_flag]
    slot = np.array([term.slots[0] for term in basis.terms[: len(column)]], dtype=int)
    level = slot - grid.starts[column] - 1
    cell = np.where(slot < grid.starts[-1], level, grid.knots[slot])
    place = pd.Series(column).groupby(column).cumcount().to_numpy()
    rows = np.repeat(row[None], place.max(initial=0) + 1, axis=0)
    rows[place, column] = np.where(level < 0, np.nan, cell)
    return rows, place


class Errors(NamedTuple):
    """How the truth may differ from some outputs of a model, in the unit shown."""

    #: (queries, outputs) what undoes the shrinkage.
    shift: np.ndarray
    #: (2, queries, outputs, unknowns) loadings on independent standard normal errors.
    loadings: np.ndarray
    #: (queries, outputs) further variance, independent between outputs.
    variance: np.ndarray


@dataclass(frozen=True)
class Covariance:
    """A `Correction` of a model's training errors, and what its design was."""

    joint: np.ndarray
    pairs: np.ndarray
    sizes: np.ndarray
    coefficients: np.ndarray
    roots: np.ndarray
    information: np.ndarray
    #: The number of independent rows or groups.
    n_units: int
    has_groups: bool

    @classmethod
    def learn(
        cls,
        model: "AdditiveModel",
        values: np.ndarray,
        target: Target,
        groups: np.ndarray | None,
    ) -> Self | None:
        """Measure a trained model, unless it `has_ties`.

        The weights add up to the number of observations.
        """
        objective, total = model.objective, target.weight.sum()
        basis = Departures.choose(
            model, values, max(1, MAX_UNKNOWNS // objective.n_outputs)
        )
        rows = np.flatnonzero(target.weight)
        n_rows = max(
            2000, _MAX_CELLS // max(values.shape[1], len(basis.variances) // 5)
        )
        units = rows
        if groups is not None:
            units = np.unique(groups[rows], return_inverse=True)[1]
        n_units, end = len(np.unique(units)), units.max() + 1
        # Groups are sampled whole.
        chosen = fixed_sample(end, -(-end * n_rows // len(rows)))
        rows = rows[np.isin(units, chosen)]
        values, target = values[rows], target.take(rows)
        target = target._replace(weight=target.weight * (total / target.weight.sum()))
        if has_ties(objective, outputs := raw_outputs(model, values), target):
            return None
        found = correct(
            basis.stored_design(values),
            basis.variances_given(model, values),
            basis.held,
            outputs,
            target,
            objective,
            None if groups is None else groups[rows],
        )
        return cls.of(basis, found, n_units, has_groups=groups is not None)

    @classmethod
    def of(
        cls, basis: Departures, found: Correction, n_units: int, *, has_groups: bool
    ) -> Self:
        """Keep a correction on this basis, in 32 bits."""
        shift, roots, information = (array.astype(np.float32) for array in found)
        design = basis.joint, basis.pairs, basis.sizes
        return cls(*design, shift, roots, information, n_units, has_groups)

    def basis(self, model: "AdditiveModel") -> Departures:
        """Rebuild the functions."""
        found = Departures(model, self.sizes)
        found.joint, found.pairs = self.joint, self.pairs
        return found

    def errors(
        self,
        basis: Departures,
        design: np.ndarray,
        singles: sparse.csr_array,
        step: float,
    ) -> Errors:
        """Return the errors of some sums of functions.

        `design` has their weights on the joint functions, and `singles` on all the
        functions of one column. Those that are not joint count as independent, or are
        left out if they are ends.
        """
        is_apart = basis.functions.kind != "end"
        is_apart[self.joint] = False
        used = np.unique(singles.indices)
        precision = np.outer(basis.mean_square[used], self.information)
        precision += 1 / basis.priors[used, None]
        apart = singles[:, used].power(2) @ (is_apart[used, None] / precision)
        held = np.flatnonzero(design.any(axis=0))
        roots = self.roots[:, held].reshape(2, len(held), self.roots[0, 0].size)
        loadings = design[:, held] @ roots
        loadings = step * loadings.reshape(2, len(design), *self.roots.shape[2:])
        return Errors(step * design @ self.coefficients, loadings, step**2 * apart)


def has_ties(objective: Prediction, outputs: np.ndarray, target: Target) -> bool:
    """Tell whether a quantile lies on ties, where y has no density to measure it by."""
    if getattr(objective, "quantile", None) is None:
        return False
    y, share = target.values, target.weight / target.weight.sum()
    _, value, n_rows = np.unique(y, return_inverse=True, return_counts=True)
    is_tied = (np.bincount(value, share) >= _TIED_SHARE) & (n_rows >= _TIED_ROWS)
    errors = np.abs(y - outputs[:, 0])
    is_near = errors <= _NEAR * share @ errors
    return bool(share @ (is_tied[value] & is_near) >= _ON_TIES)


def raw_outputs(model: "AdditiveModel", values: np.ndarray) -> np.ndarray:
    """Return a model's outputs in the network's own unit, (rows, outputs)."""
    objective = model.objective
    shown = model.output(values).reshape(len(values), -1)
    return np.asarray((shown - objective.origin) / (objective.step or 1))
