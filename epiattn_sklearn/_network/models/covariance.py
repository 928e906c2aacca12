"""The covariance that `fit` stores, from which intervals are drawn."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ..._base.batches import fixed_sample, stack_array
from ..._glm.correction import Correction, correct
from ..._glm.functions import Functions, with_pair_variances, with_products
from ..._glm.objectives import Target

if TYPE_CHECKING:
    from .interface import AdditiveModel

#: Functions times outputs that are fitted jointly. Their two roots take 4.5 MB.
MAX_UNKNOWNS = 750
#: The covariance is measured on a sample of a table with more cells than this.
_MAX_CELLS = 8_000_000
#: The columns' sizes are measured on this many rows.
_SIZE_ROWS = 256


class Basis(NamedTuple):
    """The functions that are fitted jointly for one model, and all their priors."""

    functions: Functions
    joint: np.ndarray
    pairs: np.ndarray
    #: (used columns,) the standard deviation of each one's term, in the outputs' unit.
    sizes: np.ndarray
    #: The prior variance of each function of one column.
    priors: np.ndarray
    #: (functions, outputs) the model's own effect of each flag, and else 0.
    fitted: np.ndarray

    @classmethod
    def of(
        cls,
        model: "AdditiveModel",
        functions: Functions,
        joint: np.ndarray,
        pairs: np.ndarray,
        sizes: np.ndarray,
    ) -> Self:
        """Set the priors."""
        rows, place = functions.flag_rows(model.typical_rows(1)[0])
        terms = model.contributions(rows)[place, functions.column[functions.is_flag]]
        fitted = np.zeros((len(functions.column), model.objective.n_outputs))
        fitted[functions.is_flag] = terms.reshape(len(terms), fitted.shape[1]) / (
            model.objective.step or 1
        )
        priors = functions.variances(sizes.astype(float), np.abs(fitted).max(axis=1))
        return cls(functions, joint, pairs, sizes, priors, fitted)

    @classmethod
    def choose(cls, model: "AdditiveModel", values: np.ndarray, limit: int) -> Self:
        """Choose at most `limit` functions, the strongest columns' first."""
        terms = model.contributions(values[fixed_sample(len(values), _SIZE_ROWS)])
        squares = model.objective.squared_sizes(terms - terms.mean(axis=0))
        sizes = np.sqrt(squares.mean(axis=0)).astype(np.float32)
        # Only a column that was screened out counts as idle, however rare the others.
        importance = (sizes + 1e-30) * ((sizes > 0) | ~model.screened)
        functions = Functions.of(model.grid, model.histograms)
        joint, pairs = functions.choose(importance, model.interacts, limit)
        return cls.of(model, functions, joint, pairs, sizes)

    def design(self, values: np.ndarray) -> np.ndarray:
        """Return the joint functions in these rows, (rows, functions)."""
        pieces = np.array_split(values, 1 + values.size // 2**17)
        singles = (self.functions.at(v)[:, self.joint].toarray() for v in pieces)
        return stack_array((with_products(v, self.pairs) for v in singles), len(values))

    @property
    def held(self) -> np.ndarray:
        """What the model holds of each function of `design`, (functions, outputs).

        A large effect of a few rows may be chance, so a flag's prior is centred on 0.
        """
        return np.pad(self.fitted[self.joint], [(1, len(self.pairs)), (0, 0)])

    @property
    def variances(self) -> np.ndarray:
        """The prior variance of each function of `design`."""
        return with_pair_variances(self.priors[self.joint], self.pairs)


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
    """A `Correction` of a model's training errors, and the `Basis` that it is on."""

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
    ) -> Self:
        """Measure a trained model. The weights add up to the number of observations."""
        objective, total = model.objective, target.weight.sum()
        basis = Basis.choose(model, values, max(1, MAX_UNKNOWNS // objective.n_outputs))
        rows = np.flatnonzero(target.weight)
        n_rows = max(
            2000, _MAX_CELLS // max(values.shape[1], len(basis.variances) // 5)
        )
        units = (
            rows if groups is None else np.unique(groups[rows], return_inverse=True)[1]
        )
        n_units = len(np.unique(units))
        # Groups are sampled whole.
        chosen = fixed_sample(
            units.max() + 1, -(-(units.max() + 1) * n_rows // len(rows))
        )
        rows = rows[np.isin(units, chosen)]
        values, target = values[rows], target.take(rows)
        target = target._replace(weight=target.weight * (total / target.weight.sum()))
        found = correct(
            basis.design(values),
            basis.variances,
            basis.held,
            raw_outputs(model, values),
            target,
            objective,
            None if groups is None else groups[rows],
        )
        return cls.of(basis, found, n_units, has_groups=groups is not None)

    @classmethod
    def of(
        cls, basis: Basis, found: Correction, n_units: int, *, has_groups: bool
    ) -> Self:
        """Keep a correction on this basis, in 32 bits."""
        shift, roots, information = (array.astype(np.float32) for array in found)
        return cls(
            basis.joint,
            basis.pairs,
            basis.sizes,
            shift,
            roots,
            information,
            n_units,
            has_groups,
        )

    def to_state(self) -> dict[str, Any]:
        """Return the arguments that rebuild it."""
        return dict(vars(self))

    def basis(self, model: "AdditiveModel") -> Basis:
        """Rebuild the functions."""
        functions = Functions.of(model.grid, model.histograms)
        return Basis.of(model, functions, self.joint, self.pairs, self.sizes)

    def errors(
        self, basis: Basis, design: np.ndarray, singles: sparse.csr_array, step: float
    ) -> Errors:
        """Return the errors of some sums of functions.

        `design` has their weights on the joint functions, and `singles` on all the
        functions of one column. Those that are not joint count as independent.
        """
        functions, is_apart = basis.functions, np.ones(singles.shape[1])
        is_apart[self.joint] = 0
        used = np.unique(singles.indices)
        precision = np.outer(functions.mean_square[used], self.information)
        precision += 1 / basis.priors[used, None]
        apart = singles[:, used].power(2) @ (is_apart[used, None] / precision)
        held = np.flatnonzero(design.any(axis=0))
        roots = self.roots[:, held].reshape(2, len(held), self.roots[0, 0].size)
        loadings = (design[:, held] @ roots).reshape(
            2, len(design), *self.roots.shape[2:]
        )
        return Errors(
            step * design @ self.coefficients, step * loadings, step**2 * apart
        )


def raw_outputs(model: "AdditiveModel", values: np.ndarray) -> np.ndarray:
    """Return a model's outputs in the network's own unit, (rows, outputs)."""
    objective = model.objective
    shown = model.output(values).reshape(len(values), -1)
    return np.asarray((shown - objective.origin) / (objective.step or 1))
