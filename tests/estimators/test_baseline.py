"""The baseline hazard of the survival models, beside the textbook's estimates."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.duration.survfunc import SurvfuncRight

from epiattn_sklearn import EpiAttentionSurvival
from epiattn_sklearn._data.events import Events
from epiattn_sklearn._glm.objectives import Hazards, Target
from epiattn_sklearn._glm.objectives.periods import Periods
from epiattn_sklearn._glm.solver import fit_glm
from tests.cohorts import peer, records
from tests.common import quick


def outcomes(design, n, rng):
    """Return events and times in days, of a shape that is hard for a baseline."""
    time, lost = rng.exponential(300, n), np.full(n, 365.0)
    if design in ("early", "far censoring", "far event"):
        time = np.where(rng.random(n) < 0.08, rng.integers(1, 31, n), np.inf)
        if design != "early":
            time[0], lost[0] = (np.inf if design == "far censoring" else 99_999), 99_999
    elif design == "two waves":
        time = rng.uniform(0, 20, n) + rng.choice([0, 300, 1000], n)
    elif design in ("visits", "visits and strays"):
        is_stray = (design != "visits") & (rng.random(n) < 0.03)
        time = np.where(is_stray, time, np.ceil(time / 365) * 365)
        lost = 365.0 * rng.integers(1, 6, n)
    elif design == "zeros":
        time = time // 100 * 100
    elif design == "no censoring":
        lost += np.inf
    else:
        lost = rng.exponential(100, n)
    return Events(time <= lost, np.minimum(time, lost))


def learn(events):
    return Periods.learn(events, np.ones(len(events.time)), are_counts=False)


def fit(X, events):
    y = pd.DataFrame(events._asdict())
    return quick(EpiAttentionSurvival).fit(X, y)


DESIGNS = ["early", "far censoring", "far event", "two waves", "visits", "zeros"]
DESIGNS += ["visits and strays", "no censoring", "heavy censoring"]


@pytest.mark.parametrize("n", [100, 5000])
@pytest.mark.parametrize("design", DESIGNS)
def test_the_pooled_curve_is_kaplan_and_meiers(design, n):
    events = outcomes(design, n, np.random.default_rng(n))
    periods, oracle = learn(events), SurvfuncRight(events.time, events.event)
    times = np.union1d(events.time, np.linspace(0, events.time.max(), 200))
    place = oracle.surv_times.searchsorted(times, "right")
    expected = np.append(1, oracle.surv_prob)[place]
    error = np.nan_to_num(np.append(0, oracle.surv_prob_se))[place]
    # No step of so few subjects holds over nine events, apart from ties.
    untied = max(9, events.event.sum() / 125) / (events.time >= times[:, None]).sum(1)
    found = np.exp(-periods.cumulative(times).sum(axis=1))
    assert (
        abs(found - expected) <= np.maximum(error, untied * found.clip(expected))
    ).all()
    assert len(periods.ends) <= 256
    assert periods.n_events.sum() == events.event.sum()
    assert (periods.n_events[:-1] >= min(5, events.event.sum())).all()
    assert not np.isin(
        (events.time == periods.ends[:, None]).sum(1), [1, 2, 3, 4]
    ).any()


@pytest.mark.parametrize("shape", [0.5, 1, 3])
def test_before_the_fifth_event_a_curve_follows_the_hazards_shape(shape):
    found = []
    for seed in range(200):
        time = np.random.default_rng(seed).weibull(shape, 200)
        periods = learn(Events(time < 1, time.clip(max=1)))
        early = np.array([0.01 ** (1 / shape)])
        found.append(periods.cumulative(early).sum())
        assert_allclose(periods.time_at(periods.places(early)), early)
    assert np.mean(found) == pytest.approx(0.01, rel=0.25)


def test_early_events_are_not_spread_over_quiet_time():
    found = []
    for design in "early", "far censoring":
        rng = np.random.default_rng(0)
        events, X = outcomes(design, 300, rng), rng.normal(size=(300, 2))
        model = fit(X, events)
        found.append(1 - model.predict_survival_function(X, [30, 365]).mean(axis=0))
        assert_allclose(found[-1], events.event.mean(), rtol=0.05)
        assert (
            0 < model.at(200).predict(X).mean() < model.at(15).predict(X).mean() / 100
        )
        assert np.isinf(model.predict_median_time(X)).all()
    assert_allclose(*found, rtol=0.01)


def visits(n):
    """Return a column, and the yearly visit by which 55% have the event at first."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    time, lost = np.ceil(rng.exponential(np.exp(-0.7 * x)) / 0.8), rng.integers(1, 4, n)
    return x, Events(time <= lost, np.minimum(time, lost).astype(float))


def discrete_model(x, events):
    subject, visit = np.nonzero(np.arange(1, 4) <= events.time[:, None])
    fails = events.event[subject] & (events.time[subject] == visit + 1)
    family = sm.families.Binomial(sm.families.links.CLogLog())
    return sm.GLM(fails, np.c_[np.eye(3)[visit], x[subject]], family).fit(
        method="newton"
    )


def test_the_loss_and_the_baseline_of_ties_are_a_discrete_time_models():
    x, events = visits(1000)
    oracle, periods = discrete_model(x, events), learn(events)
    exits, weight = periods.exits(events), np.ones(len(x))
    subject, period, values = periods.at_risk(exits)
    design, target = (
        np.c_[np.eye(3)[period], x[subject]],
        Target.of(values, weight[subject]),
    )
    found = fit_glm(design, Hazards(), target, weight=target.weight, tolerance=1e-14)
    assert found.coefficients[-1, 0] == pytest.approx(oracle.params[-1], abs=1e-5)
    assert found.last.covariance[-1, -1] == pytest.approx(oracle.bse[-1] ** 2, rel=1e-4)
    fitted = periods.fitted(exits, weight, np.exp(oracle.params[-1] * x)[:, None])
    assert_allclose(fitted.baseline, np.exp(oracle.params[:3]), rtol=1e-5)


def test_yearly_visits_give_a_discrete_time_models_curves_and_medians():
    x, events = visits(2000)
    model, coefficients = fit(x[:, None], events), discrete_model(x, events).params
    hazards = np.exp(coefficients[:3] + coefficients[3] * x[:, None])
    found = model.predict_survival_function(x[:, None], [0.99, 1, 1.5, 2, 3])
    for rows in x < 9, x > np.quantile(x, 0.8):
        expected = np.exp(-hazards[rows].cumsum(axis=1)).mean(axis=0)
        assert_allclose(
            found[rows].mean(axis=0), [1, *expected[[0, 0, 1, 2]]], atol=0.01
        )
    first = np.array([1, 2, 3, np.inf])[(found[:, [1, 3, 4]] > 0.5).sum(axis=1)]
    assert_array_equal(model.predict_median_time(x[:, None]), first)


def test_the_baseline_is_breslows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(800, 1))
    time, lost = rng.exponential(np.exp(-x[:, 0])), rng.uniform(0, 3, 800)
    events = Events(time < lost, np.minimum(time, lost))
    y, periods = records(pd.DataFrame(events._asdict())), learn(events)
    cox = peer("linear_model").CoxPHSurvivalAnalysis().fit(x, y)
    fitted = periods.fitted(periods.exits(events), np.ones(800), np.exp(x * cox.coef_))
    ends = periods.ends[periods.ends < 2]
    found = fitted.cumulative(ends).sum(axis=1)
    assert_allclose(found, cox.cum_baseline_hazard_(ends), rtol=0.01)
