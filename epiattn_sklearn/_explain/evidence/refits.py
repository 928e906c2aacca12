"""The folds, and the model that is fitted again in each."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import (
    PredefinedSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)
from sklearn.pipeline import Pipeline

from ..._base.arguments import integer, is_integer
from ..._base.messages import UnseenWarning, counted
from ..._base.splits import read_splits
from ..._data.rows import WeightedRows
from ..._data.tables.table import take_rows
from ..._estimators.routing import route, splits_by_group
from ..._estimators.table import TableEstimator
from ..._estimators.wrappers import WRAPPERS_ADVICE, is_search, resolve
from ..._network.models.table import TableModel
from ..observations import expand, n_own_columns
from .fold import Fold
from .regression import regress
from .trial import Sample, examine

Split = tuple[np.ndarray, np.ndarray]

#: A fold reads at most this many of its held-out rows, and of its training rows.
_MAX_ROWS = 20_000
_MIN_ROWS = 10


class Observations(NamedTuple):
    """Rows as a user's model takes them, each of which was observed once."""

    X: Any
    y: np.ndarray
    #: Positive, or None where each is 1.
    weight: np.ndarray | None
    groups: np.ndarray | None

    def take(self, rows: np.ndarray) -> "Observations":
        """Return those at these positions."""
        others: list[Any] = [v if v is None else v[rows] for v in self[1:]]
        return Observations(take_rows(self.X, rows), *others)


def template_of(model: Any) -> tuple[Any, bool]:
    """Return an unfitted model to refit, and whether a fitted search chose it.

    Wrappers that leave the output as it is are dropped.
    """
    found = resolve(model, need="nothing", gates_for="relevance_evidence")
    if not isinstance(found.estimator, TableEstimator):
        raise TypeError(
            "Cannot reach a table estimator of epiattn_sklearn through "
            f"{type(found.estimator).__name__}. {WRAPPERS_ADVICE}"
        )
    template = clone(found.estimator).set_params(store_relevance=False)
    searched = False
    for layer in found.layers[-2::-1]:
        if isinstance(layer, Pipeline):
            template = clone(layer).set_params(**{layer.steps[-1][0]: template})
        elif is_search(layer) and hasattr(layer, "best_estimator_"):
            searched = True
        elif is_search(layer):
            template = clone(layer).set_params(estimator=template)
    return template, searched


def carried_over(cv: Any, origin: np.ndarray, n_rows: int) -> Any:
    """Turn splits that name rows of X into splits of the observations."""
    if isinstance(cv, PredefinedSplit):
        cv = cv.split()
    if hasattr(cv, "split") or not np.iterable(cv):
        return cv
    every = np.arange(n_rows)
    return [
        tuple(np.flatnonzero(np.isin(origin, every[side])) for side in split)
        for split in cv
    ]


def make_splits(
    cv: Any, X: Any, strata: np.ndarray, groups: np.ndarray | None, seed: int
) -> list[Split]:
    """Return the training and held-out rows of each fold, checked."""
    if isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
        integer(2).check(cv, "cv, unless it is a splitter or a list of splits,")
    if is_integer(cv):
        if groups is not None and groups.max() + 1 < cv:
            raise ValueError(
                f"cv={cv} needs as many groups, but groups holds {groups.max() + 1}. "
                "Lower cv, or use finer groups."
            )
        kind = StratifiedKFold if groups is None else StratifiedGroupKFold
        cv = kind(cv, shuffle=True, random_state=seed)
    splitter = check_cv(cv)
    given = splitter.split(X, strata, groups if splits_by_group(splitter) else None)
    splits = read_splits(given, len(strata), groups)
    used = np.zeros(len(strata), dtype=bool)
    for train, held in splits:
        if len(held) < _MIN_ROWS:
            raise ValueError(
                f"A fold holds out {counted(len(held), 'row')}, and a test needs at "
                f"least {_MIN_ROWS}. Use fewer folds, or more rows."
            )
        if used[held].any():
            raise ValueError(
                "cv holds a row out twice, which would overstate the evidence. Use a "
                "splitter such as StratifiedKFold."
            )
        if len(np.unique(strata[train])) < len(np.unique(strata)):
            raise ValueError(
                "The training rows of a fold lack one of the classes. Merge or drop "
                "the rarest classes, or use folds that spread them."
            )
        used[held] = True
    return splits


def refit(template: Any, rows: Observations, seed: int) -> Any:
    """Fit a clone. `seed` fills each ``random_state`` that is None."""
    model = clone(template)
    unseeded = [
        name
        for name, value in model.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    model.set_params(**dict.fromkeys(unseeded, seed))
    return model.fit(rows.X, rows.y, **route(model, rows.weight, rows.groups))


def run_fold(
    template: Any, rows: Observations, split: Split, seed: int, is_last: bool
) -> tuple[Fold, pd.DataFrame | None]:
    """Refit on one fold's training rows, and test on its held-out rows.

    The last fold also gives the result of `regress` on the rows of both its sides.
    """
    model, rng = refit(template, rows.take(split[0]), seed), np.random.default_rng(seed)
    weight = np.ones(len(rows.y)) if rows.weight is None else rows.weight
    train, held = (rng.permutation(side)[:_MAX_ROWS] for side in split)
    if np.ptp(weight := weight / weight.max()):
        # The first few rows are then a sample in proportion to the weights.
        keys = np.log(weight.clip(1e-300)) + rng.gumbel(size=len(weight))
        train, held = (side[np.argsort(-keys[side])] for side in (train, held))
    rows = rows._replace(weight=weight)
    if rows.groups is None:
        rows = rows._replace(groups=np.arange(len(weight)))
    # A rare level may fall in the held-out rows alone, through no fault of X.
    with warnings.catch_warnings(action="ignore", category=UnseenWarning):
        # scikit-learn's encoders give theirs no class.
        warnings.filterwarnings("ignore", "Found unknown categories")
        *_, training = _as_sample(model, rows.take(train))
        estimator, fitted, sample = _as_sample(model, rows.take(held))
    fold = examine(fitted, training, sample)
    # Time's own term is part of the baseline, and no finding.
    for name in fitted.schema.names[n_own_columns(estimator) :]:
        del fold.columns[name]
    if not is_last:
        return fold, None
    # An earlier step may have chosen or encoded the columns by these very outcomes.
    is_raw = all(len(v) == 1 for v in resolve(model).layers if isinstance(v, Pipeline))
    return fold, regress(fitted, sample.join(training), tests=is_raw)


def _as_sample(model: Any, rows: Observations) -> tuple[Any, TableModel, Sample]:
    """Return the inner estimator, its model, and these rows as that reads them."""
    estimator, X = resolve(model, rows.X).reached
    every = WeightedRows.read(None, len(rows.y))
    fitted, values, y, subject, _ = expand(estimator, X, rows.y, every)
    weight, groups = np.asarray(rows.weight), np.asarray(rows.groups)
    return estimator, fitted, Sample(values, y, weight[subject], groups[subject])
