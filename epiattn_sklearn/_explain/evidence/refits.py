"""The folds, and the model that is fitted again in each."""

import warnings
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    PredefinedSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from ..._base.arguments import integer, is_integer
from ..._base.messages import UnseenWarning, counted
from ..._estimators.routing import fit_keyword, splits_by_group
from ..._estimators.selective import SelectiveClassifier
from ..._estimators.survival import SurvivalEstimator, at_risk_rows
from ..._estimators.table import TableEstimator
from ..._estimators.wrappers import (
    THRESHOLDS,
    find_table,
    reach_table,
    reach_values,
    require_gates,
)
from ..._network.models.hazards import HazardModel
from ..._network.models.table import TableModel
from ..observations import Observations
from .fold import Fold
from .trial import Sample, examine

Split = tuple[np.ndarray, np.ndarray]

#: A fold reads at most this many of its held-out rows, and of its training rows.
_MAX_ROWS = 20_000
_MIN_ROWS = 10


def template_of(model: Any) -> tuple[Any, bool]:
    """Return an unfitted model to refit, and whether a fitted search chose it.

    Wrappers that leave the output as it is are dropped.
    """
    if isinstance(model, FrozenEstimator):
        return template_of(model.estimator)
    if isinstance(model, TableEstimator):
        return clone(model).set_params(store_relevance=False), False
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        inner, searched = template_of(last)
        return clone(model).set_params(**{name: inner}), searched
    if isinstance(model, (SelectiveClassifier, *THRESHOLDS)):
        return template_of(getattr(model, "estimator_", model.estimator))
    if hasattr(model, "best_estimator_"):
        return template_of(model.best_estimator_)[0], True
    if hasattr(model, "refit") and hasattr(model, "return_train_score"):
        if not model.refit:
            raise ValueError(
                f"This {type(model).__name__} has refit=False, so it keeps no fitted "
                "model. Set refit=True, or pass the estimator that it chose."
            )
        return clone(model).set_params(estimator=template_of(model.estimator)[0]), False
    require_gates(model, "relevance_evidence")
    raise TypeError(
        f"Cannot reach a table estimator of epiattn_sklearn through "
        f"{type(model).__name__}. Pass one bare, or inside Pipeline, a search such as "
        "GridSearchCV, FrozenEstimator, SelectiveClassifier or a threshold classifier."
    )


def takes_counts(template: Any) -> bool:
    """Tell whether the estimator in a template has `frequency_weights`."""
    if isinstance(template, Pipeline):
        return takes_counts(template.steps[-1][1])
    if isinstance(template, TableEstimator):
        return bool(getattr(template, "frequency_weights", False))
    return takes_counts(template.estimator)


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
    splitter, every = check_cv(cv), np.arange(len(strata))
    given = splitter.split(X, strata, groups if splits_by_group(splitter) else None)
    splits, used = [], np.zeros(len(strata), dtype=bool)
    for train, held in ((every[a], every[b]) for a, b in given):
        if len(held) < _MIN_ROWS:
            raise ValueError(
                f"A fold holds out {counted(len(held), 'row')}, and a test needs at "
                f"least {_MIN_ROWS}. Use fewer folds, or more rows."
            )
        if used[held].any() or len(np.intersect1d(train, held)):
            raise ValueError(
                "cv holds a row out twice, or trains on a row that it holds out, which "
                "would overstate the evidence. Use a splitter such as StratifiedKFold."
            )
        if groups is not None and np.isin(groups[held], groups[train]).any():
            raise ValueError(
                "cv puts rows of one group on both sides of a split. Pass an integer, "
                "or a splitter that respects groups, such as GroupKFold."
            )
        if len(np.unique(strata[train])) < len(np.unique(strata)):
            raise ValueError(
                "The training rows of a fold lack one of the classes. Merge or drop "
                "the rarest classes, or use folds that spread them."
            )
        used[held] = True
        splits.append((train, held))
    if not splits:
        raise ValueError(
            "cv gave no splits. A generator can be read only once; pass a list."
        )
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
    for_groups, for_weight = (
        fit_keyword(model, n) for n in ("groups", "sample_weight")
    )
    if get_config()["enable_metadata_routing"] and not isinstance(
        model, TableEstimator
    ):
        asked = get_routing_for_object(model).consumes("fit", ["groups"])
        # Weights that nothing asked for are an error, which scikit-learn explains.
        for_groups, for_weight = "groups" if asked else None, "sample_weight"
    given = {for_groups: rows.groups, for_weight: rows.weight}
    return model.fit(
        rows.X, rows.y, **{k: v for k, v in given.items() if k and v is not None}
    )


def run_fold(template: Any, rows: Observations, split: Split, seed: int) -> Fold:
    """Refit on one fold's training rows, and test on its held-out rows."""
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
        _, training = _as_sample(model, rows.take(train))
        fitted, sample = _as_sample(model, rows.take(held))
    fold = examine(fitted, training, sample)
    if isinstance(fitted, HazardModel):
        # Time's own term is part of the baseline, and no finding.
        fold.columns.pop(fitted.schema.names[-1])
    return fold


def _as_sample(model: Any, rows: Observations) -> tuple[TableModel, Sample]:
    """Return the table model inside `model`, and these rows as it reads them."""
    weight, groups = np.asarray(rows.weight), np.asarray(rows.groups)
    if isinstance(find_table(model), SurvivalEstimator):
        fitted, values, y, subject = at_risk_rows(*reach_table(model, rows.X), rows.y)
        return fitted, Sample(values, y, weight[subject], groups[subject])
    fitted, values = reach_values(model, rows.X)
    y = fitted.objective.encode(rows.y, len(values), "y")
    return fitted, Sample(values, y, weight, groups)
