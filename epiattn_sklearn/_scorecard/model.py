"""A fitted scorecard: an intercept and tables, which are all that it predicts from."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from .._base.arguments import POSITIVE, number
from .._base.messages import show
from .._data.grid import Grid
from .._data.support import Support
from .._data.tables import Schema
from .._data.tables.roles import Roles
from .._glm.objectives import Prediction
from .._network.models.covariance import Covariance
from .._network.models.interface import AdditiveModel, Terms
from .bins import Term

_BATCH_CELLS = 2**20
_TYPICAL_ROWS = 512


class PointScale(NamedTuple):
    """Points for log-odds. A `total`, and so the intercept, includes the base."""

    base: float
    odds: float
    pdo: float

    @classmethod
    def read(cls, points: Any) -> Self | None:
        """Check the argument `points`."""
        if points is None:
            return None
        if not isinstance(points, Mapping) or set(points) != set(cls._fields):
            raise ValueError(
                'points must be a dict such as {"base": 600, "odds": 50, "pdo": 20}, '
                f"got {show(points)}."
            )
        number("a finite number", math.isfinite).check(points["base"], "points['base']")
        for name in ("odds", "pdo"):
            POSITIVE.check(points[name], f"points[{name!r}]")
        return cls(*(float(points[name]) for name in cls._fields))

    @property
    def unit(self) -> float:
        """The log-odds that one point takes off."""
        return math.log(2) / self.pdo

    @property
    def even(self) -> float:
        """The points at even odds."""
        return self.base - self.pdo * math.log2(self.odds)

    def points(self, effect: Any, *, total: Any = False) -> Any:
        """Turn log-odds into points."""
        return total * self.even - effect / self.unit + 0.0

    def whole(self, effect: Any, *, total: Any = False) -> Any:
        """Return the nearest whole points."""
        return np.rint(self.points(effect, total=total)).astype(np.int64)

    def effect(self, points: Any, *, total: Any = False) -> Any:
        """Undo `points`."""
        return (total * self.even - points) * self.unit + 0.0


@dataclass(frozen=True)
class Misfit:
    """Mean squares of what the tables lose of the network, in the network's unit."""

    #: Over all rows.
    total: float
    #: For each used column, by bin of its table: of its curve within that bin.
    by_line: list[np.ndarray]


class ScorecardModel(AdditiveModel):
    """A model in which each column's term has half of each of its pairs.

    The grid and the histograms describe the training rows, for drift and intervals.
    """

    misfit: Misfit | None = None
    #: The share of the variance of the network's output that the tables keep.
    fidelity = np.nan
    #: The model as it was fitted, once it is edited.
    original: "ScorecardModel | None" = None
    #: Where there is one, every effect is a whole number of its points.
    scale: PointScale | None = None
    #: Of the intercept and each table as fitted, (*cells, 5): the ends of the effect's
    #: interval, the weight, and the means of y and of the prediction.
    statistics: list[np.ndarray] | None = None

    def __init__(
        self,
        schema: Schema,
        grid: Grid,
        roles: Roles,
        objective: Prediction,
        support: Support,
        histograms: np.ndarray,
        line_slopes: np.ndarray,
        intercept: float,
        tables: list[Term],
    ) -> None:
        self.schema, self.grid, self.roles = schema, grid, roles
        self.objective, self.support = objective, support
        self._histograms, self.line_slopes = histograms, line_slopes
        self.intercept: Any = np.float64(intercept)
        #: One for each column but the offset, and then the pairs'.
        self.tables = tables
        columns = np.unique(grid.special_columns).tolist()
        schema.special_values = {j: grid.special_values(j) for j in columns}

    @property
    def histograms(self) -> np.ndarray:
        """The share of its column's training rows that each slot of the grid has."""
        return self._histograms

    @property
    def feature_names(self) -> list[str]:
        """The gated columns, of which there are none."""
        return []

    @property
    def batch_rows(self) -> int:
        """How many rows one batch takes."""
        return max(16, _BATCH_CELLS // len(self.schema.names))

    @property
    def active(self) -> list[Term]:
        """The tables that have any effect."""
        return [table for table in self.tables if table.effect.any()]

    def _flags(self, columns: list[int]) -> np.ndarray:
        return np.isin(np.arange(len(self.schema.names)), columns)

    @property
    def is_context(self) -> np.ndarray:
        """(used columns,) whether the column is in a pair."""
        return self._flags([j for t in self.active if t.bins[1:] for j in t.columns])

    @property
    def screened(self) -> np.ndarray:
        """(used columns,) whether the column's term is 0 in every row."""
        used = [j for table in self.active for j in table.columns]
        return ~self._flags([*used, *self.roles.offsets])

    @property
    def interacts(self) -> np.ndarray:
        """(used columns,) 1 for a column in a pair, and else 0."""
        return self.is_context * 1.0

    def contributions(self, values: np.ndarray) -> np.ndarray:
        """Return the terms, (rows, used columns)."""
        found, offsets = np.zeros(values.shape), list(self.roles.offsets)
        found[:, offsets] = values[:, offsets]
        for table in self.active:
            found[:, table.columns] += table.at(values)[:, None] / len(table.bins)
        return found

    def output(self, values: np.ndarray, *, noisy: bool = True) -> np.ndarray:
        """Return the sum of the intercept, the tables and any offset."""
        total = sum((t.at(values) for t in self.active), np.zeros(len(values)))
        offset = values[:, list(self.roles.offsets)].sum(axis=1)
        total = total + self.intercept + offset
        if scale := self.scale:
            # Equal points must give equal outputs, to the last bit.
            total = scale.effect(scale.whole(total, total=True), total=True)
        return np.asarray(total)

    def predict(self, values: np.ndarray) -> np.ndarray:
        """Return probabilities, (rows, 2), or numbers, (rows,)."""
        output = self.output(values)
        if self.objective.classes is not None:
            return self.objective.predict(output[None, None], link_first=False)
        return np.exp(output) if self.objective.has_log_link else output

    def terms(self, values: np.ndarray) -> Terms:
        """Take some rows apart."""
        return Terms(
            self.contributions(values),
            values[:, :0],
            self.predict(values),
            np.zeros(values.shape, dtype=bool),
        )

    def shapley(self, values: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Return exact Shapley values against the background, (rows, used columns)."""
        found = self.contributions(values) - self.contributions(background).mean(axis=0)
        for table in self.active:
            if len(table.bins) == 2:
                # In a game of two, each also gets half of what it adds more when alone.
                (a, b), (first, second) = map(table.locate, (values, background))
                alone = table.effect[:, second].mean(axis=1)[a]
                alone -= table.effect[first].mean(axis=0)[b]
                found[:, table.columns] += alone[:, None] * [0.5, -0.5]
        return found

    def misfit_at(self, column: int, cells: np.ndarray) -> np.ndarray:
        """Return the variance that binning adds to a column's effect, (cells, 1)."""
        if self.misfit is None or column in self.roles.offsets:
            return np.zeros((len(cells), 1))
        (bins,) = next(t.bins for t in self.tables if t.columns == (column,))
        found = self.misfit.by_line[column][bins.locate(cells), None]
        return np.asarray(self.objective.step**2 * found)

    def importances(self) -> np.ndarray:
        """Return how far the output moves when each used column is shuffled."""
        values = self.typical_rows(_TYPICAL_ROWS)
        others, found = np.roll(values, 1, axis=0), np.zeros(values.shape)
        for j in self.roles.offsets:
            found[:, j] = others[:, j] - values[:, j]
        for table in self.active:
            own, other = table.locate(values), table.locate(others)
            for axis, j in enumerate(table.columns):
                changed = (*own[:axis], other[axis], *own[axis + 1 :])
                found[:, j] += table.effect[changed] - table.effect[own]
        return np.abs(found).mean(axis=0) if found.any() else np.ones(len(found.T))

    def edited(self, intercept: float, tables: list[Term]) -> Self:
        """Return the model with other tables. No rows vouch for them."""
        model = copy.copy(self)
        model.intercept, model.tables = np.float64(intercept), tables
        model.original, model.covariance = self.original or self, None
        model.misfit, model.fidelity = None, np.nan
        return model

    def to_state(self) -> dict[str, Any]:
        """Describe the model in plain Python values and NumPy arrays."""
        tables = {
            "intercept": float(self.intercept),
            "tables": [table.to_state() for table in self.tables],
            "scale": self.scale and self.scale._asdict(),
        }
        if self.original is not None:
            return self.original.to_state() | {"edited": tables}
        return tables | {
            "schema": self.schema.to_state(),
            "grid": dict(vars(self.grid)),
            "roles": {name: list(v) for name, v in self.roles._asdict().items()},
            "support": dict(vars(self.support)),
            "histograms": self.histograms,
            "line_slopes": self.line_slopes,
            "covariance": self.covariance and dict(vars(self.covariance)),
            "fidelity": self.fidelity,
            "statistics": self.statistics,
            "misfit": self.misfit and dict(vars(self.misfit)),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], objective: Prediction) -> Self:
        """Undo `to_state`."""

        def tables(part: dict[str, Any]) -> tuple[float, list[Term]]:
            return part["intercept"], [Term.from_state(t) for t in part["tables"]]

        model = cls(
            Schema.from_state(state["schema"]),
            Grid(**state["grid"]),
            Roles(**state["roles"]),
            objective,
            Support(**state["support"]),
            state["histograms"],
            state["line_slopes"],
            *tables(state),
        )
        model.covariance = state["covariance"] and Covariance(**state["covariance"])
        model.fidelity = state["fidelity"]
        model.misfit = state["misfit"] and Misfit(**state["misfit"])
        model.statistics = state["statistics"]
        model.scale = PointScale.read(state["scale"])
        if edited := state.get("edited"):
            model = model.edited(*tables(edited))
            model.scale = PointScale.read(edited["scale"])
        return model
