"""A survival model's risks by a time, where the truth is known."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import epiattn_sklearn as ea
from tests.common import quick
from tests.io.test_onnx import score


def turning(n, seed):
    """Return a trial whose hazard ratio turns from 2 to 0.5 at the time 2."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(size=n), "treated": rng.random(n) < 0.5})
    early, late = (
        0.3 * np.exp(0.4 * X.age) * np.where(X.treated, ratio, 1) for ratio in (2, 0.5)
    )
    needed, lost = rng.exponential(size=n), rng.uniform(2, 10, n).clip(max=5)
    time = np.where(needed < 2 * early, needed / early, 2 + (needed - 2 * early) / late)
    y = pd.DataFrame({"event": time < lost, "time": np.minimum(time, lost)})
    return X, y, lambda t: 1 - np.exp(-early * min(t, 2) - late * max(t - 2, 0))


X, Y, TRUE_RISK = turning(3000, 1)


@pytest.fixture(scope="module")
def model():
    return quick(ea.EpiAttentionSurvival, max_iter=8).fit(X, Y)


def test_a_ratio_that_turns_keeps_its_late_size(model):
    rows = X.loc[[0, 0]].assign(treated=[False, True])
    for time, ratio in (1, 2), (2.5, 0.5), (4, 0.5):
        view = model.at(time)
        assert 0.7 < np.diff(np.log(view.predict(rows)))[0] / np.log(ratio) < 1.3
        line = ea.effects(view, rows).query("column == 'treated'").iloc[1]
        assert line["low"] < np.log(ratio) / 2 < line["high"]
        assert line["low"] * line["high"] > 0


def test_a_late_effect_is_saved_and_is_in_the_curves(model):
    view, rows = model.at(4), X[:20]
    ea.save(model, file := io.BytesIO())
    file.seek(0)
    twin = ea.load(file)
    assert_array_equal(twin.at(4).predict(rows), view.predict(rows))
    assert_array_equal(twin.predict_median_time(rows), model.predict_median_time(rows))
    rise = -np.diff(np.log(model.predict_survival_function(rows, [3.9, 4.1])))[:, 0]
    assert np.ptp(np.log(rise / view.predict(rows))) < 1e-6


@pytest.mark.slow
def test_a_late_effect_is_in_shap_values_and_in_onnx(model):
    view, rows = model.at(4), X[:20]
    found = ea.shap_values(view, rows, background=X[20:40])
    total = found.base_values + found.values.sum(axis=1)
    assert_allclose(total, np.log(view.predict(rows)), atol=1e-6)
    exported = score(ea.to_onnx(view), rows)["prediction"]
    assert_allclose(exported, view.predict(rows), rtol=1e-5)


@pytest.mark.parametrize("horizon", [0.2, 2.5, 5])
def test_intervals_hold_the_risk_and_the_truth(model, horizon):
    low, high = ea.confidence_interval(model, X[:500], horizon=horizon).T
    risk = 1 - model.predict_survival_function(X[:500], [horizon])[:, 0]
    truth = TRUE_RISK(horizon)[:500]
    assert ((low < risk) & (risk < high)).all()
    assert ((low < truth) & (truth < high)).mean() > 0.85
    assert np.mean(high - low) < 0.12
    with pytest.warns(ea.UnseenWarning):
        empty = ea.confidence_interval(
            model, X[:40].assign(age=np.nan), horizon=horizon
        )
    assert np.diff(empty).mean() > 2 * np.mean(high - low)


def test_with_nothing_to_go_on_an_interval_is_greenwoods():
    blank, y = np.ones((1000, 1)), Y[:1000]
    model = quick(ea.EpiAttentionSurvival).fit(blank, y)
    oracle = SurvfuncRight(y["time"], y["event"])
    for place in 20, 100, 400, 700:
        ends = ea.confidence_interval(
            model, blank[:1], horizon=oracle.surv_times[place]
        )
        assert np.ptp(ends) / 3.92 == pytest.approx(oracle.surv_prob_se[place], rel=0.1)


def test_before_the_first_events_an_interval_starts_at_0():
    blank, time = np.ones((100, 1)), np.linspace(90, 100, 100)
    model = quick(ea.EpiAttentionSurvival).fit(blank, np.c_[time > 0, time])
    low, high = ea.confidence_interval(model, blank[:1], horizon=60)[0]
    assert low == 0 < 0.03 < high < 0.2


def test_the_median_is_where_the_curve_passes_a_half(model):
    rows = X[:40].assign(age=np.linspace(-3, 3, 40))
    rows.loc[20, "age"] = np.nan
    median = model.predict_median_time(rows)
    last = model.predict_survival_function(rows, [model.follow_up_])[:, 0]
    assert_array_equal(is_late := np.isinf(median), last > 0.5)
    assert is_late.any()
    found = model.predict_survival_function(rows[~is_late], median[~is_late])
    assert_allclose(found.diagonal(), 0.5)


def test_curves_and_intervals_reach_through_wrappers():
    rows = X[["age"]][:200] * 10 + 50
    steps = make_pipeline(StandardScaler(), quick(ea.EpiAttentionSurvival))
    inner, scaled = steps.fit(rows, Y[:200])[-1], steps[0].transform(rows)
    outer, curves = FrozenEstimator(steps), inner.predict_survival_function(scaled, [1])
    assert_array_equal(ea.predict_survival_function(outer, rows, [1]), curves)
    assert ea.predict_survival_function(outer, rows)[3](1) == pytest.approx(
        curves[3, 0]
    )
    assert_array_equal(
        ea.confidence_interval(outer, rows, horizon=1),
        ea.confidence_interval(inner, scaled, horizon=1),
    )


def test_errors_lead_to_the_risk(model):
    with pytest.raises(ValueError, match="Pass that time as horizon"):
        ea.confidence_interval(model, X)
    with pytest.raises(ValueError, match="longest follow-up"):
        ea.confidence_interval(model, X, horizon=6)
    with pytest.raises(TypeError, match="horizon needs a survival model"):
        ea.confidence_interval(model.at(1), X, horizon=1)
    with pytest.raises(TypeError, match="needs a survival model"):
        ea.predict_survival_function(model.at(1), X)


def test_contrast_is_coxs_and_says_that_the_ratio_changes(model):
    cox = PHReg(Y["time"], X.astype(float), Y["event"]).fit()
    with pytest.warns(ea.ReliabilityWarning, match="changes over follow-up"):
        line = ea.contrast(model, X, Y, "treated", (False, True)).loc["all"]
    expected = [cox.params[1], *cox.conf_int()[1]]
    assert_allclose(line[["effect", "low", "high"]], expected, atol=0.02)
    assert line["p_proportional"] < 1e-6
    assert ea.contrast(model, X, Y, "age", (0, 1)).loc["all", "p_proportional"] > 0.01


@pytest.mark.parametrize("horizon", [0.3, 4])
def test_a_difference_in_risk_is_that_between_kaplan_and_meiers_curves(horizon):
    rows, y = X[["treated"]][:1000], Y[:1000]
    model, half = quick(ea.EpiAttentionSurvival).fit(rows, y), rows.index % 2
    found = ea.contrast(
        model, rows, y, "treated", (False, True), by=half, horizon=horizon
    )
    for name, own in ("all", half >= 0), (1, half == 1):
        risks, errors = [], []
        for arm in own & ~rows["treated"], own & rows["treated"]:
            curve = SurvfuncRight(y["time"][arm], y["event"][arm])
            last = curve.surv_times.searchsorted(horizon) - 1
            risks.append(1 - curve.surv_prob[last])
            errors.append(curve.surv_prob_se[last])
        middle, reach = np.diff(risks)[0], 1.96 * np.hypot(*errors)
        expected = [middle, middle - reach, middle + reach]
        assert_allclose(found.loc[name].filter(like="diff"), expected, atol=0.2 * reach)
    with pytest.raises(ValueError, match="no event by horizon"):
        ea.contrast(model, rows, y, "treated", (False, True), horizon=1e-9)


@pytest.mark.slow
def test_contrast_refuses_a_horizon_that_y_does_not_reach(model):
    y = pd.DataFrame({"event": Y.event & (Y.time < 2), "time": Y.time.clip(upper=2)})
    change = {"column": "treated", "values": (False, True)}
    with pytest.raises(ValueError, match=r"followed to horizon=5,.* up to 2,"):
        ea.contrast(model, X, y, **change, horizon=5)
    with pytest.raises(ValueError, match="followed to horizon=5,"):
        ea.contrast(model, X, Y, **change, horizon=5, sample_weight=1.0 * (Y.time < 4))
    cut, whole = (ea.contrast(model, X, v, **change, horizon=2) for v in (y, Y))
    assert_allclose(cut.filter(like="diff"), whole.filter(like="diff"), atol=1e-6)
