"""Which rows train, which stop the training, and which calibrate.

*Strata* are sets of rows, such as classes, that every split should have its share of.
"""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, check_cv

from .arguments import is_integer


def validation_masks(
    strata: np.ndarray,
    weight: np.ndarray,
    groups: np.ndarray | None,
    *,
    n_members: int,
    fraction: float,
    cv: Any,
    X: Any,
    origin: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return boolean (rows, members) masks of training and of validation rows.

    The rows lie at `origin` in the user's X, to which a splitter and `groups` refer.
    The second mask is None where the table is too small to hold anything out.
    """
    counts = weight > 0
    if cv is not None:
        return _from_cv(strata, counts, groups, n_members, cv, X, origin)

    groups = None if groups is None else groups[origin]
    kept = strata[counts]
    if groups is None:
        place = _stratified_places(kept, rng)
    else:
        place = _group_places(groups[counts], rng)
    # Consecutive arcs of a circle: members overlap only when they must.
    held = (place[:, None] - fraction * np.arange(n_members)) % 1 < fraction
    for label in np.unique(kept):
        of_class = kept == label
        for member in np.flatnonzero(held[of_class].all(axis=0)):
            held[np.isin(place, place[of_class]), member] = False

    if not held.any():
        if groups is not None and len(np.unique(place)) == 1:
            raise ValueError(
                "groups holds a single group, so none can be held out for early "
                "stopping. Pass X_val and y_val, or set early_stopping=False."
            )
        return np.repeat(counts[:, None], n_members, axis=1), None
    # With few groups an arc can be empty; such a member borrows another's.
    usable = np.flatnonzero(held.any(axis=0))
    valid = np.zeros((len(strata), n_members), dtype=bool)
    valid[counts] = held[:, np.resize(usable, n_members)]
    return counts[:, None] & ~valid, valid


def _stratified_places(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Spread the rows of each class evenly, in random order, over [0, 1)."""
    place = np.empty(len(strata))
    for label in np.unique(strata):
        rows = np.flatnonzero(strata == label)
        place[rows] = (rng.permutation(len(rows)) + rng.random()) / len(rows)
    return place


def _group_places(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give each group one place in [0, 1), spaced by the groups' sizes."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = rng.permutation(len(sizes))
    place = np.empty(len(sizes))
    place[order] = (np.cumsum(sizes[order]) - sizes[order]) / len(groups)
    return place[group]


def _from_cv(
    strata: np.ndarray,
    counts: np.ndarray,
    groups: np.ndarray | None,
    n_members: int,
    cv: Any,
    X: Any,
    origin: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    if is_integer(cv):
        groups = None if groups is None else groups[origin]
        cv = cv if groups is None else StratifiedGroupKFold(cv)
        X, origin = np.empty((len(strata), 0)), np.arange(len(strata))
    labels = np.zeros(X.shape[0] if hasattr(X, "shape") else len(X), dtype=strata.dtype)
    labels[origin] = strata
    splitter = check_cv(cv, labels, classifier=True)
    # From the end, since a split by time puts the most recent rows there.
    splits = read_splits(
        splitter.split(X, labels, groups), len(labels), groups, n_members
    )
    train, valid = np.zeros((2, len(labels), n_members), dtype=bool)
    for member in range(n_members):
        train_rows, valid_rows = splits[-1 - member % len(splits)]
        train[train_rows, member] = valid[valid_rows, member] = True
    train, valid = train[origin] & counts[:, None], valid[origin] & counts[:, None]
    if not (train.any(axis=0) & valid.any(axis=0)).all():
        raise ValueError(
            "cv gave a split with no row of positive weight on one side. Choose "
            "splits with rows both to train on and to validate on."
        )
    return train, valid


def random_holdout(
    truth: np.ndarray,
    units: np.ndarray,
    rows: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Split `rows` into (training, calibration), keeping each unit whole.

    Stratifying would fix the calibration rows' class counts, and their errors would
    no longer be binomial. Instead units are dealt to training in random order until
    it is large enough and has every class. That looks at dealt units only, so the
    others remain independent.
    """
    names, unit = np.unique(units[rows], return_inverse=True)
    turn = rng.permutation(len(names))[unit]
    last_class_seen = pd.Series(turn).groupby(truth[rows]).min().max()
    n_dealt = max(len(names) - math.ceil(fraction * len(names)), last_class_seen + 1)
    return rows[turn < n_dealt], rows[turn >= n_dealt]


def read_splits(
    splits: Iterable[Any],
    n_rows: int,
    groups: np.ndarray | None,
    last: int | None = None,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return positions for all splits, or the `last` few, whose sides must be apart."""
    every, found = np.arange(n_rows), []
    units = every if groups is None else groups
    for split in deque(splits, last):
        train, held = (every[np.asarray(v)] if len(v) else every[:0] for v in split)
        if shared := len(np.intersect1d(units[train], units[held])):
            raise ValueError(
                f"cv puts {shared:,} rows or groups on both sides of a split, so they "
                "are not held out. Use a splitter that keeps them apart, such as "
                "KFold, or GroupKFold for groups."
            )
        found.append((train, held))
    if not found:
        raise ValueError(
            "cv gave no splits. A generator can be read only once; pass a list."
        )
    return found


def one_row_each(
    units: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return one random row of each unit, as rows of a group are not independent."""
    shuffled = rng.permutation(rows)
    return np.sort(shuffled[np.unique(units[shuffled], return_index=True)[1]])
