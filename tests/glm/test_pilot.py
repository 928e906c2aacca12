"""Near copies, stray numbers and the ends of curves, each beside least squares."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import epiattn_sklearn as ea
from examples.benchmarks.hard_cases import normal
from examples.benchmarks.planted import draw, ours


def fitted(X, y, kind="normal"):
    return ours("additive", kind, n_estimators=1, max_iter=2).fit(X, y)


def excess(model, X, y, truth):
    """Return the squared error against the truth, over that of least squares."""
    right = sm.OLS(y, sm.add_constant(X)).fit().fittedvalues
    # The first row may be so far out that a model which held it out must extrapolate.
    own, least = (np.mean((v - truth)[1:] ** 2) for v in (model.predict(X), right))
    return own / least


@pytest.mark.parametrize("is_skewed", [False, True])
def test_the_difference_of_near_copies_is_found(is_skewed):
    X, rng = normal(1000, 6, 0)
    truth, first = X.x1.copy(), np.exp(X.x0) if is_skewed else X.x0
    X, y = X.assign(x0=first, x1=first + truth / 50), rng.normal(truth, 0.25)
    model = fitted(X, y)
    assert excess(model, X, y, truth) < 2
    low, high = ea.confidence_interval(model, X).T
    assert np.mean((low < truth) & (truth < high)) > 0.9


@pytest.mark.parametrize(
    "cls", [ea.SelfEpiAttentionRegressor, ea.UncertaintyAttentionRegressor]
)
def test_a_stay_between_two_dates_is_kept_while_the_network_trains(cls):
    X, rng = normal(1200, 2, 0)
    day, stay = rng.integers(1826, size=1200), rng.integers(1, 15, 1200)
    X["admitted"], X["left"] = (pd.to_datetime(v, unit="D") for v in (day, day + stay))
    y = rng.normal(stay + 3 * X.x0 * X.x1)
    model = cls(n_estimators=1, max_iter=20, random_state=0).fit(X[:800], y[:800])
    # The stay alone gives .62, and the truth .96.
    assert model.score(X[800:], y[800:]) > 0.9


def test_near_copies_whose_difference_is_noise_stay_small():
    X, rng = normal(500, 2, 0)
    X["x1"] = X.x0 + X.x1 / 1000
    model = fitted(X, rng.normal(X.x0))
    assert model.explain(X).contributions.std(axis=0).sum() < 1.2


@pytest.mark.parametrize("stray", [12, -999])
def test_a_stray_number_changes_little(stray):
    X, rng = normal(1000, 2, 0)
    y, wrong = rng.normal(X.x0 + X.x1, 0.5), X.copy()
    wrong.loc[0, "x0"] = stray
    with_it, without = (fitted(rows, y).predict(X[1:]) for rows in (wrong, X))
    assert np.std(with_it - without) < 0.5 * (2 / 1000) ** 0.5


def test_a_far_row_of_great_weight_is_no_stray():
    X = pd.DataFrame({"x": np.r_[999, 1:60]})
    y, weight = np.r_[30, 1:60], np.r_[20.5, np.ones(59)]
    model = ours("additive", "normal", n_estimators=1, early_stopping=False, max_iter=2)
    assert model.fit(X, y, weight).predict(X)[0] == pytest.approx(30, abs=3)


@pytest.mark.filterwarnings("ignore:y is")
@pytest.mark.parametrize("far", ["one", "a tail"])
def test_far_numbers_that_y_follows_are_followed(far):
    X, rng = normal(1000, 4, 1)
    X["x0"] = np.exp(X.x0) if far == "a tail" else X.x0.mask(X.index == 0, 999)
    truth = X.sum(axis=1)
    y = rng.normal(truth, 0.5)
    assert excess(fitted(X, y), X, y, truth) < 2


def test_a_steep_end_of_a_curve_is_kept():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.triangular(18, 45, 90, 10_000).round()})
    truth = 1.5 * np.exp((18 - X.age) / 4) - 1.5
    model, young = fitted(X, draw("counts", truth, rng), "counts"), X.age <= 21
    ratio = model.predict(X[young]).sum() / np.exp(truth[young]).sum()
    assert ratio == pytest.approx(1, abs=0.2)


def test_intervals_hold_a_curve_in_the_tails_of_a_skewed_column():
    held = []
    for seed in range(5):
        X, rng = normal(1000, 1, seed)
        curve = ea.effects(
            fitted(np.exp(X), rng.normal(X.x0)), np.exp(X), confidence_level=0.9
        )
        truth = np.log(curve["value"].astype(float))
        truth -= np.average(truth, weights=curve["rows"])
        held += list((curve["low"] < truth) & (truth < curve["high"]))
    assert np.mean(held) > 0.85


@pytest.mark.slow
def test_clusters_are_not_taken_for_effects_of_their_columns():
    errors = []
    for seed in range(3):
        (X, rng), group = normal(20, 3, seed), np.arange(20).repeat(20)
        X = X.iloc[group].assign(x0=rng.normal(size=400))
        own = rng.normal(size=20)[group]
        y = X.x0 + own + rng.normal(size=400)
        model = ea.SelfEpiAttentionRegressor(n_estimators=2, random_state=0)
        fitted = model.fit(X, y, groups=group).predict(X)
        errors.append(np.var(fitted - X.x0) / own.var())
    # Least squares on the two columns takes a tenth of the clusters' noise for signal.
    assert np.mean(errors) < 0.3
