"""The stages that deal with rows: merging copies, and holding some out."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.special import comb

from ..._base.arguments import is_integer
from ..._base.disclosure import MIN_ROWS
from ..._base.splits import validation_masks
from ..._data.rows import means_counts
from ..._glm.objectives import Quantities
from ..models.base import Predictor
from ..training import OwnRows, Rows, Settings
from ..training.batches import Inputs
from .data import Given, HeldOut, Split, TrainingData

#: With a smaller share of copies, early stopping is hardly misled.
_FEW_COPIES = 0.1


def encode_and_merge(
    data: TrainingData,
    encode: Callable[[TrainingData, Settings], TrainingData],
    validation: Given | None,
    settings: Settings,
) -> TrainingData:
    """Encode the rows. Merge copies, which reward overfitting if a split parts them."""
    data = encode(data, settings)
    if settings.by_content:
        data = encode(data.by_content(data.columns.schema.names), settings)
    own_split = settings.cv is None or is_integer(settings.cv)
    at_random = validation is None and _holds_out(data, settings) and own_split
    if not at_random or means_counts(settings.frequency_weights):
        return data
    copies = find_copies(data.values, data.target.values)
    return data if copies is None else encode(data.merged(copies), settings)


def learns_errors(data: TrainingData, settings: Settings) -> bool:
    """Tell whether this is a regressor with random gates."""
    return data.objective.classes is None and settings.variant is not None


def _holds_out(data: TrainingData, settings: Settings) -> bool:
    """Tell whether rows are needed to stop on, or to measure errors honestly."""
    can_split = data.groups is None or data.groups.any()
    return settings.early_stopping or bool(can_split and learns_errors(data, settings))


def encode_validation(
    model: Predictor, data: TrainingData, validation: Given | None
) -> HeldOut | None:
    """Encode and weigh the user's validation rows, if any, as the training rows are."""
    if validation is None:
        return None
    y = validation.encoded(data.objective, "y_val")
    target = data.weigh(validation.target(data.objective, y))
    return HeldOut.by_all(model, model.encode(validation.rows), target)


def split_rows(
    model: Predictor,
    data: TrainingData,
    inputs: Inputs,
    given: HeldOut | None,
    settings: Settings,
    rng: np.random.Generator,
) -> Split:
    """Choose the rows to stop on: those `given`, or else some subjects a member."""
    y, weight, _ = target = data.weighted
    n_members = model.n_members
    if given is not None or not _holds_out(data, settings):
        training = Rows.for_all(inputs, y, weight, n_members)
        if given is None:
            return Split(training)
        inputs, (y, weight, _) = model.training_inputs(given.values), given.target
        return Split(training, Rows.for_all(inputs, y, weight, n_members), given)
    strata = data.objective.strata(data.subjects.target.values)
    trains, validates = hold_out(data.subjects, strata, n_members, settings, rng)
    training = Rows(inputs, y, trains[data.subject] * weight[:, None])
    if validates is None:
        return Split(training)
    unseen = validates[data.subject]
    kind = OwnRows if model.network.takes_own_rows else Rows
    validation = kind(inputs, y, unseen * weight[:, None])
    stops_on = validation if settings.early_stopping else None
    return Split(training, stops_on, HeldOut(data.values, target, unseen))


def hold_out(
    data: TrainingData,
    strata: np.ndarray,
    n_members: int,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return (rows, members) masks of training rows and of any validation rows."""
    trains, validates = validation_masks(
        strata,
        data.weighted.weight,
        data.groups,
        n_members=n_members,
        fraction=settings.validation_fraction,
        cv=settings.splitter,
        X=data.X,
        origin=data.origin,
        rng=rng,
    )
    if settings.is_refit and validates is not None:
        # Such as the rows that a single network holds out.
        trains |= validates.all(axis=1, keepdims=True)
    return trains, validates


def _patterns(values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each column's counts by value, and each row's pattern up to there."""
    pattern = np.zeros(len(values), dtype=np.int64)
    for column in values.reshape(len(values), -1).T:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        pattern = pd.factorize(pattern * len(distinct) + codes)[0]
        yield np.bincount(codes), pattern


def _with_target(pattern: np.ndarray, target: np.ndarray) -> np.ndarray:
    codes, distinct = pd.factorize(target)
    return np.asarray(pd.factorize(pattern * len(distinct) + codes)[0])


def find_copies(values: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    """Return a group index that a row shares with its copies, if many rows were copied.

    Rows that merely happen to be equal are no copies. They are told apart by being
    about as many as chance would give, or by their targets differing.
    """
    n_rows, match = len(values), 1.0
    for counts, pattern in _patterns(values):
        n_copies = n_rows - (pattern.max() + 1)
        if n_copies < _FEW_COPIES * n_rows:
            return None
        match *= np.square(counts / n_rows).sum()
    whole = _with_target(pattern, target)
    differ = 1 - np.square(np.unique(target, return_counts=True)[1] / n_rows).sum()
    by_chance = n_rows * min(1.0, n_rows * match / 2)
    conflicts = whole.max() - pattern.max()
    if 10 * by_chance > n_copies or 20 * conflicts > differ * n_copies:
        return None
    # With few distinct rows, duplicates are expected by chance.
    return whole if whole.max() >= max(30, n_rows / 50) else None


def refuse_counts(data: TrainingData, values: np.ndarray) -> None:
    """Have the user say what weights are, where they look like counts."""
    y, weight, _ = data.target
    if type(objective := data.objective) is Quantities:
        # Rates and means, whose weights are exposures, are seldom whole or alike.
        is_whole = np.allclose(objective.decode(y), objective.decode(y).round())
        if not is_whole and (objective.has_log_link or len(np.unique(y)) > len(y) / 2):
            return
    if _looks_counted(values, y, weight):
        raise ValueError(
            f"sample_weight looks like counts: {len(y):,} distinct rows that stand for "
            f"{weight.sum():,.0f}. If each weight is a number of rows, set "
            "frequency_weights=True. If only their ratios matter, as for exposures or "
            "survey weights, set frequency_weights=False."
        )


def refuse_summed(
    name: str, cells: np.ndarray, weight: np.ndarray, least: int, share: float = 0.0
) -> None:
    """Do the same where much weight is in values of under `least` heavy rows.

    A value with under this `share` of the weight would be merged in any case.
    """
    value = pd.factorize(cells, use_na_sentinel=False)[0]
    rows, held, total = np.bincount(value), np.bincount(value, weight), weight.sum()
    is_lost = (rows < least) & (held >= np.maximum(MIN_ROWS * rows, share * total))
    if held[is_lost].sum() > total / 4:
        raise ValueError(
            f"X looks like a summed table: {is_lost.sum():,} values of {name!r} have "
            "great weight, but too few rows for an effect of their own. If each row "
            "sums many observations, as with counts or exposures, give the network "
            "frequency_weights=True. If not, give it frequency_weights=False."
        )


def _looks_counted(values: np.ndarray, target: np.ndarray, weight: np.ndarray) -> bool:
    """Tell whether the rows are the cells of a cross table, weighed by their counts."""
    n_rows = len(weight)
    if n_rows > 10_000 or weight.mean() < 3 or (weight % 1).any() or not np.ptp(weight):
        return False
    log_cells, n_pairs = 0.0, n_rows * (n_rows - 1) / 2
    # How many pairs of rows would be equal by chance, had they not been summed.
    n_equal = comb(np.unique(target, return_counts=True)[1], 2).sum()
    for counts, pattern in _patterns(values):  # noqa: B007
        log_cells += np.log(len(counts))
        n_equal *= comb(counts, 2).sum() / n_pairs
    if _with_target(pattern, target).max() + 1 < n_rows:
        return False
    n_patterns = pattern.max() + 1
    is_full = values.shape[1] > 1 and log_cells < np.log(4 * n_patterns)
    return bool(is_full or n_patterns < 0.8 * n_rows or n_equal > 5)
