"""Fit the pilot GLM, and test its residuals for what the network should add.

A network that is shown hundreds of useless columns fits their noise before it finds the
few that matter. So it trains on those that pass a test, alone or in a pair. The others
keep whatever effect the pilot gave them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2, false_discovery_control

from .._data.grid import Grid
from .._data.tables.roles import Roles
from .basis import Term, interpolation, terms_of
from .objectives import Prediction, Target
from .objectives.base import Quadratic
from .pilot import Pilot
from .score_tests import Scores, pair_p_values, term_p_values
from .spikes import find_spikes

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


def screen(
    grid: Grid,
    inputs: dict[str, np.ndarray],
    roles: Roles,
    target: Target,
    objective: Prediction,
    groups: np.ndarray | None,
    *,
    selects: bool,
) -> Screening:
    """Examine located rows. Without `selects`, the network gets all the columns."""
    n_rows, n_columns = inputs["slot"].shape
    rng, unpenalized = np.random.default_rng(0), roles.unpenalized
    rows = rng.permutation(np.flatnonzero(target.weight))
    widths = np.diff(grid.starts).clip(max=np.where(grid.numeric, 7, _MAX_LEVELS))
    rows = np.sort(rows[: max(2000, _MAX_CELLS // widths.sum())])
    slot, fraction, target = (
        inputs["slot"][rows],
        inputs["fraction"][rows],
        target.take(rows),
    )
    reader = interpolation(grid, slot, fraction)
    mass = reader.T @ (target.weight / target.weight.sum())
    terms = [
        term
        for column in np.setdiff1d(np.arange(n_columns), roles.offsets).tolist()
        for term in terms_of(
            grid, mass, column, _MAX_FUNCTIONS if column in unpenalized else _MAX_LEVELS
        )
    ]

    def tested(quadratic: Quadratic) -> tuple[Scores, np.ndarray]:
        scores = Scores.of(quadratic.residual, quadratic.curvature, target.weight)
        return scores, term_p_values(reader, terms, scores)

    constant = target.offset[:, None] + objective.baseline(target, n_rows)
    alone = tested(objective.quadratic(constant, target))[1]
    chosen = _affordable(terms, alone, unpenalized, len(rows), rng)
    groups = None if groups is None else groups[rows]
    pilot = Pilot(reader, chosen, target, objective, unpenalized, groups)
    pilot.constrain(roles.directions, mass)

    scores, left_over = tested(pilot.quadratic())
    is_bends = np.array([term.kind == "bends" for term in terms])
    likeliest = [terms[i] for i in np.lexsort((alone, is_bends))]
    paired = pair_p_values(reader, likeliest, scores, roles)
    gains = pilot.gains(n_columns)
    least = np.minimum(paired, chi2.sf(2 * gains, 1))
    np.minimum.at(
        least, [term.column for term in terms], 2 * np.minimum(alone, left_over)
    )
    kept = np.ones(n_columns, dtype=bool)
    if selects:
        kept = _worth_training(least, roles, n_rows)
        # Of the others, those shrunk to nearly nothing go, up to one nat in all.
        idle = ~kept & (
            np.bincount(pilot.columns[:-1], pilot.freedom[:-1], n_columns) < 0.3
        )
        others = np.flatnonzero(idle)[np.argsort(gains[idle])]
        pilot.drop(others[gains[others].cumsum() < 1])
    spikes = find_spikes(grid, slot, fraction, scores)
    for column in np.unique(grid.column_of_slot[spikes]):
        if not roles.directions[column] and column not in roles.offsets:
            pilot.singles.append(
                np.flatnonzero(spikes & (grid.column_of_slot == column))
            )
    chance = false_discovery_control(paired.clip(0, 1))
    return Screening(
        pilot,
        rows,
        None if kept.all() else np.flatnonzero(kept).tolist(),
        chance * (1 + _FALSE_DISCOVERY_RATE) / (chance + _FALSE_DISCOVERY_RATE),
        spikes,
    )


def _affordable(
    terms: list[Term],
    p_values: np.ndarray,
    unpenalized: Sequence[int],
    n_rows: int,
    rng: np.random.Generator,
) -> list[Term]:
    """Return the terms for the pilot, whose cost is cubic in their functions."""
    sizes = np.array([term.size for term in terms], dtype=int)
    if sizes.sum() <= _ALL_FUNCTIONS:
        return terms
    passes = false_discovery_control(p_values) <= _FALSE_DISCOVERY_RATE
    is_bends = np.array([term.kind == "bends" for term in terms])
    is_asked = np.isin([term.column for term in terms], unpenalized) & ~is_bends
    # The rest at random: the luckiest of many would make noise look like signal.
    order = np.lexsort(
        (np.where(passes, p_values, 1 + rng.random(len(terms))), is_bends, ~is_asked)
    )
    lines, bends = order[~is_bends[order]], order[is_bends[order] & passes[order]]
    lines = lines[
        sizes[lines].cumsum() <= max(_MAX_FUNCTIONS, _MAX_PRODUCTS / n_rows**2)
    ]
    bends = bends[sizes[bends].cumsum() <= _ALL_FUNCTIONS]
    return [terms[i] for i in np.union1d(lines, bends)]


def _worth_training(p_values: np.ndarray, roles: Roles, n_rows: int) -> np.ndarray:
    """Flag the columns that pass a test, those that always stay, and a few spare."""
    stays = np.array(roles.directions) != 0
    stays[
        [*roles.unpenalized, *np.setdiff1d(np.arange(len(stays)), roles.features)]
    ] = True
    order = np.flatnonzero(~stays)[np.argsort(p_values[~stays], kind="stable")]
    n_passed = (false_discovery_control(p_values[order]) <= _FALSE_DISCOVERY_RATE).sum()
    n_passed = min(n_passed, max(2 * _SPARE_COLUMNS, n_rows // _ROWS_A_COLUMN))
    n_spare = math.ceil(_SPARE_COLUMNS**3 / max(1, len(order) - n_passed) ** 2)
    stays[order[: n_passed + n_spare]] = True
    return stays
