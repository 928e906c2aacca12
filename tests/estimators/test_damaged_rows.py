"""Answers stay honest when cells go missing or wrong after `fit`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from epiattn_sklearn import (
    SelfEpiAttentionClassifier,
    SelfEpiAttentionRegressor,
    UncertaintyAttentionClassifier,
    UncertaintyAttentionRegressor,
    drift_report,
    uncertain_cells,
)

pytestmark = pytest.mark.filterwarnings("ignore::epiattn_sklearn.UnseenWarning")


def linear_rows(n_rows, seed):
    """Return y = 3a + b + noise, and a column with a correlation of 0.98 with a."""
    a, b, apart, noise = np.random.default_rng(seed).normal(size=(4, n_rows))
    twin = 0.98 * a + (1 - 0.98**2) ** 0.5 * apart
    return pd.DataFrame({"a": a, "b": b, "twin": twin}), 3 * a + b + noise / 2


def test_intervals_widen_for_a_column_that_nothing_can_replace():
    (X, y), (new, truth) = linear_rows(1500, 0), linear_rows(2000, 1)
    model = UncertaintyAttentionRegressor(random_state=0).fit(X[["a", "b"]], y)
    low, high = model.predict_interval(new[["a", "b"]].assign(a=np.nan), 0.9).T
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.9, abs=0.03)
    assert np.mean(high - low) == pytest.approx(2 * 1.645 * 9.25**0.5, rel=0.1)


@pytest.mark.parametrize(
    "cls", [SelfEpiAttentionRegressor, UncertaintyAttentionRegressor]
)
def test_a_correlated_column_stands_in_as_it_would_in_a_refit(cls):
    (X, y), (new, truth) = linear_rows(1500, 0), linear_rows(2000, 1)
    model = cls(max_iter=10, random_state=0).fit(X, y)
    error = root_mean_squared_error(truth, model.predict(new.assign(a=np.nan)))
    assert error < 1.06 * (9 * (1 - 0.98**2) + 0.25) ** 0.5


def credit_rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    wealth, usage, age = rng.normal(size=(3, n_rows))
    limit = np.exp(9 + 0.7 * wealth)
    X = pd.DataFrame(
        {
            "limit": limit.round(-2),
            "balance": (limit * expit(usage)).round(),
            "age": (42 + 9 * age).round(),
        }
    )
    return X, rng.random(n_rows) < expit(1.5 * usage - wealth / 2 - 1.5)


@pytest.mark.parametrize(
    "cls", [SelfEpiAttentionClassifier, UncertaintyAttentionClassifier]
)
def test_rows_with_an_amount_in_cents_are_withheld_and_the_column_named(cls):
    model = cls(max_iter=10, random_state=0).fit(*credit_rows(1500, 0))
    new = credit_rows(1000, 1)[0]
    cents = new.assign(balance=100 * new.balance)
    assert model.predict_with_abstain(new, return_mask=True)[1].mean() < 0.15
    assert model.predict_with_abstain(cents, return_mask=True)[1].mean() > 0.97
    assert uncertain_cells(model, cents)["column"].value_counts()["balance"] > 900
    assert drift_report(model, cents)["conflicts"].idxmax() == "balance"


def test_slipped_decimal_points_cost_little_and_are_noticed():
    X, y = load_breast_cancer(return_X_y=True)
    X, new, y, truth = train_test_split(X, y, stratify=y, random_state=0)
    model = UncertaintyAttentionClassifier(random_state=0).fit(X, y)
    factor = np.random.default_rng(0).choice(
        [0.1, 10, 1], new.shape, p=[0.025, 0.025, 0.95]
    )
    clean, slipped = (
        log_loss(truth, model.predict_proba(v)) for v in (new, new * factor)
    )
    assert slipped < clean + 0.03
    is_slipped = (factor != 1).any(axis=1)
    novel = model.predict_uncertainty(new * factor)["novel"]
    assert novel[is_slipped].mean() > 0.6
    assert novel[~is_slipped].mean() < 0.1


def test_a_clock_that_has_moved_on_does_not_silence_the_model():
    X, y = linear_rows(1200, 0)
    X = X.assign(day=pd.date_range("2020-01-01", periods=1200))
    # y has no trend. Past the end of one, later rows are wrong, and rightly novel.
    model = UncertaintyAttentionRegressor(max_iter=10, random_state=0)
    model.fit(X[:600], y[:600])
    assert model.predict_uncertainty(X[600:])["novel"].mean() < 0.03
    earlier = X[:600].assign(day=pd.Timestamp("1970-01-01"))
    assert model.predict_uncertainty(earlier)["novel"].all()


@pytest.mark.parametrize("share", [0.04, 0.95])
def test_far_numbers_that_many_rows_hold_are_not_taken_for_wrong(share):
    X, y = linear_rows(2000, 0)
    rng = np.random.default_rng(1)
    never = rng.random(2000) < share
    X["renovated"] = np.where(never, 0, rng.integers(1940, 2016, 2000))
    model = SelfEpiAttentionRegressor(max_iter=2, cell_error_rate=0.005, random_state=0)
    model.fit(X[:1500], (y + 5 * never)[:1500])
    assert (uncertain_cells(model, X[1500:])["column"] == "renovated").sum() < 5
