"""A table model whose last column is the period of follow-up, and its views."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._base.batches import fixed_sample
from ..._data.tables.columns import Column
from ..._glm.correction import correct
from ..._glm.objectives import Hazards, Prediction, Target
from ..._glm.objectives.periods import Periods
from ..._glm.objectives.quantities import FARTHEST_LOG
from ...nn._ambient import plain_torch
from ..modules.narrowing import direct_effects, in_period
from .covariance import MAX_UNKNOWNS, Covariance, Departures
from .table import Columns, TableModel

#: Intervals let an effect change over the periods along cosines. These are their prior
#: standard deviations, as shares of the effect's own.
_WAVES = (0.5, 0.25, 0.15)
#: The functions of the other columns that are fitted jointly. The rest of the unknowns
#: are for their changes.
_MAX_STEADY = 400
#: The covariance is measured on a sample of subjects with about this many rows.
_MAX_ROWS = 50_000


class HazardModel(TableModel):
    """The model of all periods. Its last column is no column of X.

    Its `row_model` is of X's own columns, and serves the models of single periods.
    """

    #: (periods, members, slots of X's columns) what each period's model adds to the
    #: network's curves. The outputs of this one are the network's alone.
    changes: np.ndarray | None = None

    def to_state(self) -> dict[str, Any]:
        """Describe the model in plain Python values and NumPy arrays."""
        own = {} if self.changes is None else {"changes": self.changes}
        return super().to_state() | own

    @classmethod
    def from_state(cls, state: dict[str, Any], objective: Prediction) -> Self:
        """Undo `to_state`."""
        model = super().from_state(state, objective)
        model.changes = state.get("changes")
        return model

    def renamed(self, names: list[str]) -> Self:
        """Return a view in which the columns of X have these names."""
        return super().renamed([*names, _time_name(names)])

    @cached_property
    def changed(self) -> list[TableModel]:
        """The models of `by_period`, built once for the outputs with `changes`."""
        return self.by_period()

    def openings(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of each feature's gates, (rows, members, features)."""
        each = (self._parts(piece)[1].mean(dim=0) for piece in self.split(values))
        return np.concatenate(
            [gates.sum(dim=2).movedim(-1, 0).numpy() for gates in each]
        )

    def by_period(self) -> list[TableModel]:
        """Return a model for each period, or just one if no gate changes."""
        periods = self.grid.knots[self.grid.slots_of(len(self.grid.numeric) - 1)]
        n_models = len(periods) if self.is_context[-1] else 1
        return [of_period(self, period) for period in range(n_models)]


def _time_name(taken: list[str]) -> str:
    name = "time"
    while name in taken:
        name = f"follow-up {name}"
    return name


def with_time(columns: Columns, n_periods: int, position: int) -> Columns:
    """Add the period as a last column of context, at a `position` beyond X's own."""
    schema, roles, grid, _ = columns
    time, end = len(schema.names), grid.starts[-1]
    roles = roles._replace(
        context=[*roles.context, time],
        directions=[*roles.directions, 0],
        unpenalized=[*roles.unpenalized, time],
    )
    grid = replace(
        grid,
        starts=np.append(grid.starts, end + 1 + n_periods),
        numeric=np.append(grid.numeric, True),
        knots=np.insert(grid.knots, end, [0, *range(n_periods)]),
    )
    schema = schema.with_columns(
        [*schema.positions, position],
        [*schema.names, _time_name(schema.names)],
        [*schema.columns, Column("number")],
    )
    return Columns(schema, roles, grid, {})


@plain_torch(building=True)
def of_period(model: HazardModel, period: int) -> TableModel:
    """Return the model of one period, on X's own columns and with no covariance."""
    network = in_period(model.network, period, model.changes)
    own = model.schema
    schema = own.with_columns(own.positions[:-1], own.names[:-1], own.columns[:-1])
    low, high = model.support.low[:-1], model.support.high[:-1]
    slopes = None if model.support.slopes is None else model.support.slopes[:, :-1]
    support = replace(model.support, low=low, high=high, slopes=slopes)
    view = TableModel(schema, network.grid, network, Hazards(), support)
    view.row_model = model.row_model
    return view


def with_covariance(model: HazardModel, n_periods: int, period: int) -> TableModel:
    """Do as `of_period`, with errors that load on the same unknowns in every period."""
    view, whole = of_period(model, period), model.covariance
    assert whole is not None
    view.covariance = _folded(whole, _fold(whole.basis(view), n_periods, period))
    return view


def in_all_periods(model: HazardModel, n_periods: int) -> TableModel:
    """Return the first period's model, with a covariance of each period's functions."""
    view, whole = of_period(model, 0), model.covariance
    assert whole is not None
    basis = whole.basis(view)
    fold = np.vstack([_fold(basis, n_periods, k) for k in range(n_periods)])
    view.covariance = _folded(whole, fold)
    return view


def _folded(whole: Covariance, fold: np.ndarray) -> Covariance:
    roots = (fold @ whole.roots[:, :, 0])[:, :, None]
    return replace(whole, coefficients=fold @ whole.coefficients, roots=roots)


def at_time(model: HazardModel, periods: Periods, time: float) -> TableModel:
    """Return a model whose output is the log hazard at a time."""
    period, hazard, n_events = periods.hazard_at(time)
    view = with_covariance(model, periods.n_periods, period)
    view.objective = Hazards(unit=hazard)
    assert view.covariance is not None
    # This time's share of its period's baseline has an error of its own.
    roots = np.pad(view.covariance.roots, [(0, 0)] * 3 + [(0, 1)])
    variance = 1 / n_events - 1 / periods.n_events[periods.period == period].sum()
    roots[:, 0, 0, -1] = max(variance, 0) ** 0.5
    view.covariance = replace(view.covariance, roots=roots)
    return view


def on_clock(model: HazardModel, periods: Periods) -> tuple[TableModel, np.ndarray]:
    """Return a model that names each period by a time within it, and those times."""
    edges, named = periods.edges, copy.copy(model)
    times = periods.time_at((edges[:-1] + edges[1:]) / 2)
    knots = model.grid.knots.copy()
    knots[model.grid.slots_of(len(model.grid.numeric) - 1)] = times
    named.grid = replace(model.grid, knots=knots)
    named.covariance = None
    return named, times


def in_periods(values: np.ndarray, period: np.ndarray | float) -> np.ndarray:
    """Return subjects' values with a last column for the period."""
    return np.column_stack([values, np.broadcast_to(period, len(values))])


def log_factors(model: HazardModel, values: np.ndarray) -> np.ndarray:
    """Return the log of each subject's factor on the baseline, (subjects, periods)."""
    own = direct_effects(model.network).mean(dim=0).numpy()
    if model.changes is not None:
        found = np.column_stack([view.output(values) for view in model.changed])
    elif model.is_context[-1]:
        outputs = [model.output(in_periods(values, k)) for k in range(len(own))]
        found = np.column_stack(outputs)
    else:
        found = model.output(in_periods(values, 0))[:, None] + (own - own[0])
    return found.clip(-FARTHEST_LOG, FARTHEST_LOG)


def _varying(basis: Departures, n_periods: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the places in a design of the functions that may change, and the waves."""
    order = np.arange(1, min(len(_WAVES), n_periods - 1) + 1)
    waves = np.cos(np.pi * np.outer(np.arange(n_periods) + 0.5, order) / n_periods)
    places = 1 + np.flatnonzero(~basis.functions.is_bend[basis.joint])
    room = (MAX_UNKNOWNS - len(basis.variances) - n_periods) // len(_WAVES)
    return places[:room], 2**0.5 * waves


def _fold(basis: Departures, n_periods: int, period: int) -> np.ndarray:
    """Return what each unknown adds to each function in one period.

    The unknowns are the functions, a level for each period, and the changes.
    """
    places, waves = _varying(basis, n_periods)
    steady = np.eye(len(basis.variances))
    level = steady[:, :1] * np.eye(n_periods)[period]
    return np.hstack([steady, level, np.kron(steady[:, places], waves[[period]])])


def learn_covariance(
    model: HazardModel,
    values: np.ndarray,
    target: Target,
    subject: np.ndarray,
    groups: np.ndarray | None,
) -> Covariance:
    """Do as `Covariance.learn` on person-periods, allowing every effect to change.

    Only `with_covariance` can read the result.
    """
    period = values[:, -1].astype(int)
    n_periods, total = period.max() + 1, target.weight.sum()
    view = of_period(model, n_periods // 2)
    basis = Departures.choose(view, values[period == 0, :-1], _MAX_STEADY)
    units = subject if groups is None else np.unique(groups, return_inverse=True)[1]
    n_units = int(units.max()) + 1
    chosen = fixed_sample(n_units, -(-n_units * _MAX_ROWS // len(values)))
    rows = np.flatnonzero(np.isin(units, chosen))
    values, target, period = values[rows], target.take(rows), period[rows]

    places, waves = _varying(basis, n_periods)
    subjects, subject = values[period == 0, :-1], (period == 0).cumsum() - 1
    steady = basis.stored_design(subjects)[subject]
    changes = steady[:, places, None] * waves[period, None]
    shares = np.square(_WAVES[: waves.shape[1]])
    variance = np.concatenate(
        [basis.variances, np.ones(n_periods), np.kron(basis.variances[places], shares)]
    )
    found = correct(
        np.hstack([steady, np.eye(n_periods)[period], changes.reshape(len(rows), -1)]),
        variance,
        basis.held,
        log_factors(model, subjects)[subject, period, None],
        target._replace(weight=target.weight * (total / target.weight.sum())),
        model.objective,
        units[rows],
    )
    return Covariance.of(basis, found, n_units, has_groups=groups is not None)
