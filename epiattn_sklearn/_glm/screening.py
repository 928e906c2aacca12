"""Fit the pilot GLM, and test its residuals for what the network should add.

A network that is shown hundreds of useless columns fits their noise before it finds the
few that matter. So it trains on those that pass a test, alone or in a pair. The others
keep whatever effect the pilot gave them.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2, false_discovery_control

from .._data.grid import Grid
from .._data.tables.roles import Roles
from .basis import Basis, Term, interpolation, pilot_terms, straight_columns
from .objectives import Prediction, Target
from .pilot import Pilot
from .score_tests import Scores, find_spikes, pair_p_values, term_p_values

_FALSE_DISCOVERY_RATE = 0.05
#: The network takes this many columns that pass no test, and fewer of many more.
_SPARE_COLUMNS = 16
_ROWS_A_COLUMN = 6
#: The pilot fits this many of a column's levels jointly, and the rarer ones after.
_MAX_LEVELS = 100
#: The pilot has all terms if they have at most this many functions ...
_ALL_FUNCTIONS = 600
#: ... and else lines first: at most this many, or more if the rows are few.
_MAX_FUNCTIONS, _MAX_PRODUCTS = 2000, 5e9
#: It reads a random sample of a table with more rows times functions than this.
_MAX_CELLS = 56_000_000


class Screening(NamedTuple):
    """What the pilot and the tests found."""

    pilot: Pilot
    #: The positions of the rows that the pilot read.
    rows: np.ndarray
    #: The columns for the network to train on, or None for all.
    kept: list[int] | None
    #: (used columns,) about the chance that the column interacts with no other.
    additive: np.ndarray
    #: (slots,) the knots that may have a term of their own.
    spikes: np.ndarray
    #: The factor by which groups raise the variance of a sum of residuals.
    design_effect: float
    #: As given, unless numbers have joined the context.
    roles: Roles


def screen(
    grid: Grid,
    inputs: dict[str, np.ndarray],
    is_lone: np.ndarray,
    roles: Roles,
    target: Target,
    objective: Prediction,
    groups: np.ndarray | None,
    *,
    selects: bool,
    adds_context: bool,
) -> Screening:
    """Examine located rows. Without `selects`, the network gets all the columns.

    The slots that `is_lone` flags get no term. With `adds_context`, a feature becomes
    context too if it interacts with another more surely than any does with the context.
    """
    n_rows, n_columns = inputs["slot"].shape
    rng, unpenalized = np.random.default_rng(0), roles.unpenalized
    rows = rng.permutation(np.flatnonzero(target.weight))
    widths = np.diff(grid.starts).clip(max=np.where(grid.numeric, 9, _MAX_LEVELS))
    rows = np.sort(rows[: max(2000, _MAX_CELLS // widths.sum())])
    slot, fraction = inputs["slot"][rows], inputs["fraction"][rows]
    target = target.take(rows)
    reader = interpolation(grid, slot, fraction)
    mass = reader.T @ (target.weight / target.weight.mean()) * ~is_lone
    constant = target.offset[:, None] + objective.baseline(target, n_rows)
    scores = Scores.of(objective.quadratic(constant, target), target.weight)
    straight = straight_columns(
        grid, mass, reader, scores.score / scores.variance.sum(axis=0) ** 0.5
    )
    terms: list[Term] = []
    for column in np.setdiff1d(np.arange(n_columns), roles.offsets).tolist():
        max_levels = _MAX_FUNCTIONS if column in unpenalized else _MAX_LEVELS
        terms += pilot_terms(grid, mass, column, max_levels, column in straight)
    basis = Basis(grid, terms)

    alone = term_p_values(reader, basis, scores)
    chosen = _affordable(basis, alone, unpenalized, len(rows), rng)
    groups = None if groups is None else groups[rows]
    pilot = Pilot(grid, reader, chosen, target, objective, unpenalized, groups)
    pilot.free_near_copies(roles.directions)
    pilot.constrain(roles.directions, mass)

    scores = Scores.of(pilot.quadratic(), target.weight)
    left_over = term_p_values(reader, basis, scores)
    likeliest = np.lexsort((alone, basis.is_bend[basis.starts]))
    test_pairs = partial(pair_p_values, reader, basis, likeliest, scores, groups=groups)
    paired = test_pairs(roles)
    if adds_context:
        free = np.setdiff1d(roles.features, np.flatnonzero(roles.directions))
        among = test_pairs(roles._replace(context=free.tolist()))[free].clip(0, 1)
        is_real = false_discovery_control(among) <= _FALSE_DISCOVERY_RATE
        if joining := free[is_real & (among < paired.min())].tolist():
            roles = roles._replace(context=sorted([*roles.context, *joining]))
            paired = test_pairs(roles)
    gains = pilot.gains()
    least = np.minimum(paired, chi2.sf(2 * gains, 1))
    # Ends seldom matter where the rest of a curve does not.
    n_chances = np.where(basis.kind[basis.starts] == "end", 20, 2)
    by_term = n_chances * np.minimum(alone, left_over)
    np.minimum.at(least, basis.column[basis.starts], by_term)
    kept = np.ones(n_columns, dtype=bool)
    if selects:
        kept = _columns_to_train(least, roles, n_rows)
        # Of the others, those shrunk to nearly nothing go, up to one nat in all.
        idle = ~kept & (pilot.by_column(pilot.freedom) < 0.3)
        others = np.flatnonzero(idle)[np.argsort(gains[idle])]
        pilot.drop(others[gains[others].cumsum() < 1])
    first, effect = scores.score[:, 0], 1.0
    if groups is not None and first.any():
        effect = max(1, np.square(np.bincount(groups, first)).sum() / (first @ first))
    scores = scores._replace(variance=effect * scores.variance)
    spikes, owner = find_spikes(grid, slot, fraction, scores), grid.column_of_slot
    for column in np.unique(owner[spikes]):
        if not roles.directions[column] and column not in roles.offsets:
            pilot.singles.append(np.flatnonzero(spikes & (owner == column)))
    chance = false_discovery_control(paired.clip(0, 1))
    return Screening(
        pilot,
        rows,
        None if kept.all() else np.flatnonzero(kept).tolist(),
        chance * (1 + _FALSE_DISCOVERY_RATE) / (chance + _FALSE_DISCOVERY_RATE),
        spikes,
        effect,
        roles,
    )


def _affordable(
    basis: Basis,
    p_values: np.ndarray,
    unpenalized: Sequence[int],
    n_rows: int,
    rng: np.random.Generator,
) -> Sequence[Term]:
    """Return the terms for the pilot, whose cost is cubic in their functions."""
    terms, sizes, is_bends = basis.terms, basis.sizes, basis.is_bend[basis.starts]
    if sizes.sum() <= _ALL_FUNCTIONS:
        return terms
    is_significant = false_discovery_control(p_values) <= _FALSE_DISCOVERY_RATE
    is_asked = np.isin(basis.column[basis.starts], unpenalized) & ~is_bends
    # The rest at random: the luckiest of many would make noise look like signal.
    rank = np.where(is_significant, p_values, 1 + rng.random(len(terms)))
    order = np.lexsort((rank, is_bends, ~is_asked))
    lines = order[~is_bends[order]]
    bends = order[is_bends[order] & is_significant[order]]
    room = max(_MAX_FUNCTIONS, _MAX_PRODUCTS / n_rows**2)
    lines = lines[sizes[lines].cumsum() <= room]
    bends = bends[sizes[bends].cumsum() <= _ALL_FUNCTIONS]
    return [terms[i] for i in np.union1d(lines, bends)]


def _columns_to_train(p_values: np.ndarray, roles: Roles, n_rows: int) -> np.ndarray:
    """Flag the columns that pass a test, those that always stay, and a few spare."""
    stays = ~np.isin(np.arange(len(p_values)), roles.features)
    stays[[*roles.unpenalized, *np.flatnonzero(roles.directions)]] = True
    order = np.flatnonzero(~stays)[np.argsort(p_values[~stays], kind="stable")]
    n_passed = (false_discovery_control(p_values[order]) <= _FALSE_DISCOVERY_RATE).sum()
    n_passed = min(n_passed, max(2 * _SPARE_COLUMNS, n_rows // _ROWS_A_COLUMN))
    n_spare = math.ceil(_SPARE_COLUMNS**3 / max(1, len(order) - n_passed) ** 2)
    stays[order[: n_passed + n_spare]] = True
    return stays
