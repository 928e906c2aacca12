"""Which of a wide table's columns are worth training on.

A network that is shown hundreds of useless columns fits their noise before it finds the
few that matter. Two tests pick those out: one of each column alone, and one by trees,
which also see columns that matter only together.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import chi2, false_discovery_control
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from ._networks.recipe import MANY_COLUMNS
from ._splits.samples import random_sample
from ._tables.roles import Roles

_ROWS_A_KEPT_COLUMN = 6
#: The most columns to keep where many matter and where none does, if rows are fewer.
_MOST_DENSE, _MOST_IDLE = 1000, 100
_FALSE_DISCOVERY_RATE, _BEYOND_CHANCE = 0.05, 1e-4
_MOST_CELLS, _MOST_TREE_ROWS, _MOST_RIDGE_ROWS = 10_000_000, 5_000, 1_500
#: The trees drop three quarters of the columns a round, until this many are left.
_FINALISTS = 100


class Screening(NamedTuple):
    """What the tests found."""

    #: The columns to train on, or None for all.
    kept: list[int] | None = None
    #: True if many columns matter, False if none seems to, and else None.
    is_dense: bool | None = None
    #: As `find_proven` returns them.
    proven: Sequence[int] = ()


def screen(
    values: np.ndarray,
    numeric: np.ndarray,
    roles: Roles,
    strata: np.ndarray,
    weight: np.ndarray,
    rng: np.random.Generator,
) -> Screening:
    """Choose the columns to train on, where few of many matter.

    Constrained columns stay, and so do those that are only context.
    """
    features = np.array(roles.features)
    if len(features) < MANY_COLUMNS:
        return Screening()
    rows = random_sample(weight, max(1000, _MOST_CELLS // len(features)), rng)
    strata = pd.factorize(strata[rows])[0]
    if not strata.any():
        return Screening()
    cells, numeric = _ranked(values[rows], numeric, roles)
    p_values = _test_alone(cells, numeric, strata)
    alone = false_discovery_control(p_values) <= _FALSE_DISCOVERY_RATE
    most = max(10, len(values) // _ROWS_A_KEPT_COLUMN)
    # Far more columns than rows would cost much time, and add next to nothing.
    strongest = np.argsort(p_values)[: max(_MOST_DENSE, len(values))]
    if min(alone.sum(), most) > len(features) / 2:
        return Screening(_with_exempt(strongest, roles), is_dense=True)
    filled = np.nan_to_num(cells, nan=-0.25).astype(np.float32)
    margin = _margins(filled[:_MOST_TREE_ROWS], strata[:_MOST_TREE_ROWS], rng)
    # By chance, the best real column beats the best shuffled one every other time.
    is_clear = margin > 2
    order = np.lexsort((p_values, ~is_clear))
    kept = order[(alone | (margin > 1))[order]][: most * (alone | is_clear).any()]
    few = slice(_MOST_RIDGE_ROWS)
    if len(kept) > len(features) / 2 or _is_dense(filled[few], strata[few], len(kept)):
        return Screening(_with_exempt(strongest, roles), is_dense=True)
    if not len(kept):
        # Not the strongest, whose luck would then look like a finding.
        some = rng.permutation(len(features))[: max(_MOST_IDLE, len(values))]
        return Screening(_with_exempt(some, roles), is_dense=False)
    return Screening(_with_exempt(kept, roles))


def find_proven(
    values: np.ndarray, numeric: np.ndarray, roles: Roles, strata: np.ndarray
) -> list[int]:
    """Return the places of the features that alone predict beyond all chance."""
    p_values = _test_alone(*_ranked(values, numeric, roles), pd.factorize(strata)[0])
    return np.flatnonzero(p_values < _BEYOND_CHANCE).tolist()


def _ranked(
    values: np.ndarray, numeric: np.ndarray, roles: Roles
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features' cells with numbers as ranks, and which are numbers."""
    features = list(roles.features)
    cells, numeric = values[:, features], numeric[features]
    cells[:, numeric] = pd.DataFrame(cells[:, numeric]).rank(pct=True)
    return cells, numeric


def _with_exempt(kept: np.ndarray, roles: Roles) -> list[int] | None:
    """Add the columns that always stay to the `kept` features. None is all."""
    stays = np.array(roles.directions) != 0
    stays[np.setdiff1d(np.arange(len(stays)), np.delete(roles.features, kept))] = True
    return None if stays.all() else np.flatnonzero(stays).tolist()


def _test_alone(
    cells: np.ndarray, numeric: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Return each column's p-value.

    A number is tested as a trend in its ranks, and as five bins.
    """
    n_rows, totals = len(strata), np.bincount(strata)
    # The trend and the bins, each as a chi-square and its degrees of freedom.
    tests = np.zeros((2, 2, len(numeric)))
    for j, column in enumerate(cells.T):
        groups = pd.factorize(
            np.ceil(5 * column) if numeric[j] else column, use_na_sentinel=False
        )[0]
        sizes = np.bincount(groups)
        seen, counts = np.unique(groups * len(totals) + strata, return_counts=True)
        expected = sizes[seen // len(totals)] * totals[seen % len(totals)] / n_rows
        freedom = (len(sizes) - 1) * (len(totals) - 1)
        tests[:, :, j] = (counts**2 / expected).sum() - n_rows, freedom
        if numeric[j] and freedom:
            ranks = np.nan_to_num(column, nan=0.5)
            ranks = (ranks - ranks.mean()) / max(ranks.std(), 1e-9)
            trend = (np.bincount(strata, ranks) ** 2 / totals).sum()
            tests[0, :, j] = trend, len(totals) - 1
    p_values = np.nan_to_num(chi2.sf(tests[:, 0], tests[:, 1]), nan=1).min(axis=0)
    return np.asarray((1 + numeric) * p_values).clip(max=1)


def _margins(
    cells: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return each column's importance to trees, over the best shuffled column's."""
    n_columns = cells.shape[1]
    both = np.hstack([cells, rng.permutation(cells)])
    alive = np.arange(2 * n_columns)
    while True:
        trees = ExtraTreesClassifier(
            max_features=int(2 * len(alive) ** 0.5),
            min_samples_leaf=max(2, len(strata) // 400),
            random_state=int(rng.integers(2**31)),
        )
        importance = trees.fit(both[:, alive], strata).feature_importances_
        best = np.argsort(-importance)[: max(_FINALISTS, len(alive) // 4)]
        # Some shuffled columns must be left to set the bar.
        if len(best) == len(alive) or (alive[best] >= n_columns).sum() < 10:
            break
        alive = alive[best]
    margin, is_real = np.zeros(n_columns), alive < n_columns
    margin[alive[is_real]] = importance[is_real] / max(importance[~is_real].max(), 1e-9)
    return margin


def _is_dense(cells: np.ndarray, strata: np.ndarray, n_kept: int) -> bool:
    """Tell whether many columns, each too weak to be found, hold much of the signal.

    If so, a ridge regression on all of them beats one on the `n_kept` strongest.
    """
    X = StandardScaler().fit_transform(cells.astype(float))
    Y = (strata[:, None] == np.argsort(-np.bincount(strata))[:10]).astype(float)
    gain = np.empty(len(X))
    for train, test in KFold(min(5, len(X))).split(X):
        centred = Y[train] - Y[train].mean(axis=0)
        strongest = np.argsort(-np.square(X[train].T @ centred).sum(axis=1))[:n_kept]
        errors = []
        for columns in X[:, strongest], X:
            model = RidgeCV(np.logspace(0, 6, 7)) if columns.size else DummyRegressor()
            found = model.fit(columns[train], Y[train]).predict(columns[test])
            errors.append(np.square(found.reshape(len(test), -1) - Y[test]).sum(axis=1))
        gain[test] = errors[0] - errors[1]
    # Against no column at all, a false gain would make noise look relevant.
    return bool(gain.mean() > (1 if n_kept else 2) * gain.std() / len(gain) ** 0.5)
