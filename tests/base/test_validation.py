import numpy as np
import pytest
from sklearn.model_selection import TimeSeriesSplit

from epiattn_sklearn._base.splits import validation_masks


def masks(target, groups=None, cv=None, seed=0):
    rng = np.random.default_rng(seed)
    weight = np.ones(len(target))
    rows = {"X": weight[:, None], "origin": np.arange(len(target))}
    return validation_masks(
        target, weight, groups, n_members=4, fraction=0.2, cv=cv, rng=rng, **rows
    )


def test_members_hold_out_different_stratified_rows_and_train_on_every_class():
    target = np.repeat([0, 1, 2], [100, 20, 1])
    train, valid = masks(target)
    assert (train ^ valid).all()
    assert valid.sum(axis=1).max() == 1
    counts = [valid[target == label].sum(axis=0).tolist() for label in range(3)]
    assert counts == [[20] * 4, [4] * 4, [0] * 4]


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("seed", range(10))
def test_no_group_falls_on_both_sides(seed, cv):
    rng = np.random.default_rng(seed)
    groups = rng.integers(rng.integers(3, 30), size=90)
    train, valid = masks(rng.integers(2, size=90), groups, cv, seed)
    for trains, validates in zip(train.T, valid.T, strict=True):
        assert trains.any()
        assert validates.any()
        assert not set(groups[trains]) & set(groups[validates])


def test_a_split_by_time_never_trains_on_later_rows():
    train, valid = masks(np.arange(70) % 2, cv=TimeSeriesSplit(6))
    assert valid[-1].any()
    for trains, validates in zip(train.T, valid.T, strict=True):
        assert np.flatnonzero(trains).max() < np.flatnonzero(validates).min()
