"""The stage that gives an effect that clearly changes over time its full size.

Gates find such a change, but are smooth in the period and stop early, so they keep
about half of a late reversal. A GLM on the network's errors supplies the rest.
"""

import numpy as np
import torch
from scipy import sparse
from scipy.stats import chi2

from ..._base.batches import fixed_sample
from ..._glm.basis import interpolation
from ..._glm.objectives import Target
from ..._glm.objectives.periods import PERIOD_EVENTS, Periods
from ..._glm.solver import fit_glm
from ..models.covariance import LINE_SD, Departures
from ..models.hazards import HazardModel, in_periods, log_factors, of_period
from ..models.table import TableModel
from .data import TrainingData

#: At most this many subjects with the event are read, and as many without.
_MAX_SUBJECTS = 15_000
#: So many functions are tested, and at most so many are refitted.
_MAX_TESTED, _MAX_CHANGED = 200, 12
#: The chance that any effect is refitted, where none changes.
_LEVEL = 0.05
#: Gates that are more nearly closed count as this far open.
_LEAST_OPENING = 0.1
#: The prior variance of each period's correction, as a share of the change's own.
_WALK = 0.03
#: An effect may jump at the cut by what its square has over so many variances.
_CLEAR = 16.0


def restore_changes(
    model: HazardModel, subjects: TrainingData, periods: Periods
) -> Periods:
    """Set the model's `changes`. Return the periods, cut at the sharpest of them."""
    values, exits, weight = _case_cohort(subjects)
    view, logs = of_period(model, 0), log_factors(model, values)
    tables, feature = _functions(view, values)
    centred = view.network.basis.centred(torch.from_numpy(tables))[0].numpy()
    design = interpolation(view.grid, *view.grid.locate(values)) @ centred.T
    step, moves = _influences(design, exits, weight, np.exp(logs.mean(axis=1)))
    periods, chosen, prior = _find_changes(periods, step, moves, weight[exits < 0])
    if not len(chosen):
        return periods
    n_periods = periods.n_periods
    subject, period, y = periods.fitted(exits, weight, np.exp(logs)).at_risk(exits)
    gates = model.openings(in_periods(values[subject], period))[..., feature[chosen]]
    # Each member's share makes up for how far its gates are closed in the period.
    opening = np.array([gates[period == k].mean(axis=0) for k in range(n_periods)])
    opening = opening.clip(_LEAST_OPENING)
    gated = design[:, chosen][subject] * (gates / opening[period]).mean(axis=1)
    # Under its prior, each effect's correction is a random walk over the periods.
    walk = np.tri(n_periods)
    walk[:, 1:] -= walk[:, 1:].mean(axis=0)
    changes = gated[:, :, None] * walk[period, None]
    found = fit_glm(
        np.hstack([np.eye(n_periods)[period], changes.reshape(len(y), -1)]),
        model.objective,
        Target(y, weight[subject], logs[subject, period]),
        np.append(np.ones(n_periods), prior),
    ).coefficients[n_periods:]
    sizes = (walk @ found.reshape(-1, n_periods).T)[:, None] / opening
    model.changes = (sizes @ tables[chosen]).astype(np.float32)
    return periods


def _case_cohort(subjects: TrainingData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the values, exits and weights of a sample that spares rare events."""
    exits, weight, _ = subjects.counted
    strata = np.flatnonzero(exits < 0), np.flatnonzero(exits > 0)
    kept = [own[fixed_sample(len(own), _MAX_SUBJECTS)] for own in strata]
    events, others = (max(1, len(own) / _MAX_SUBJECTS) for own in strata)
    rows = np.sort(np.concatenate(kept))
    weight = weight * np.where(exits < 0, 1, others / events)
    return subjects.values[rows], exits[rows], weight[rows]


def _find_changes(
    periods: Periods, step: np.ndarray, moves: np.ndarray, weight: np.ndarray
) -> tuple[Periods, np.ndarray, np.ndarray]:
    """Read the events' `_influences` for the functions that change.

    Return the periods, cut anew; those functions; and the prior variances of their
    corrections' steps, (those, periods).
    """
    variance, n_steps = np.square(moves).sum(axis=0) + 1e-300, len(periods.ends)
    moves = _sums(step, moves, n_steps)
    share = np.bincount(step, weight, n_steps) / weight.sum()

    # Grambsch and Therneau's test, for an effect of its own in each period.
    n_periods = periods.n_periods
    own, part = (_sums(periods.period, v, n_periods) for v in (moves, share[:, None]))
    squares = np.square(own - part * own.sum(axis=0)) / part.clip(1e-300)
    limit = chi2.isf(_LEVEL / max(len(variance), 1), n_periods - 1)
    strength = squares.sum(axis=0) / variance - limit
    chosen = np.argsort(-strength)[: min((strength > 0).sum(), _MAX_CHANGED)]
    if not len(chosen):
        return periods, chosen, np.empty(0)
    # The cumulative sum of the strongest one's residuals peaks where it changes.
    before, path = share.cumsum()[:, None], moves[:, chosen].cumsum(axis=0)
    spread = (before * (1 - before)).clip(1e-12)
    jumps = np.square((path - before * path[-1]) / spread)
    n_before = periods.n_events.cumsum()
    is_inner = np.minimum(n_before, n_before[-1] - n_before) >= PERIOD_EVENTS
    prior = np.tile(_WALK * (strength * variance)[chosen], (n_periods, 1))
    if is_inner.any():
        last = int((jumps[:, 0] * spread[:, 0] * is_inner).argmax())
        periods = periods.cut_at(last + 1)
        beyond = jumps[last] - _CLEAR * variance[chosen] / spread[last]
        prior[periods.period[last + 1]] += beyond.clip(0)
    return periods, chosen, prior.T


def _functions(view: TableModel, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lines and levels that may change, (any, slots), and their features."""
    basis, features = Departures.choose(view, values, _MAX_TESTED), view.roles.features
    functions, column = basis.functions, basis.functions.column
    is_free = (np.equal(view.roles.directions, 0) & ~view.screened)[column]
    is_free &= np.isin(column, features) & ~functions.is_bend
    is_common = basis.mean_square * len(values) >= PERIOD_EVENTS
    own = basis.joint[(is_free & is_common)[basis.joint]]
    return functions.tables[:, own].toarray().T, np.searchsorted(features, column[own])


def _sums(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Add up the rows of `values` that share an index, into `size` rows."""
    rows = np.arange(len(index))
    table = sparse.csr_array((np.ones(len(rows)), (index, rows)), (size, len(rows)))
    return np.asarray(table @ values)


def _influences(
    design: np.ndarray, exits: np.ndarray, weight: np.ndarray, factor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each event's step, and how far it moves each coefficient of Cox's model.

    Those are the scaled Schoenfeld residuals of Grambsch and Therneau.
    """
    step, event = np.ceil(abs(exits)).astype(int) - 1, exits < 0
    sums = np.c_[np.ones(len(design)), design] * (weight * factor)[:, None]
    at_risk = _sums(step, sums, step.max() + 1)[::-1].cumsum(axis=0)[::-1][step[event]]
    residuals = design[event] - at_risk[:, 1:] / at_risk[:, :1]
    scores = weight[event, None] * residuals
    information = scores.T @ residuals + np.eye(design.shape[1]) / LINE_SD**2
    return step[event], np.linalg.solve(information, scores.T).T
