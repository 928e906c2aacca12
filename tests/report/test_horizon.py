"""The report on a survival model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from statsmodels.duration.survfunc import SurvfuncRight

from epiattn_sklearn import EpiAttentionSurvival, model_report
from epiattn_sklearn._base.estimates import Weights
from epiattn_sklearn._data.events import Events
from epiattn_sklearn._report import page
from epiattn_sklearn.metrics._balance import Audit
from epiattn_sklearn.metrics._cells import cut
from epiattn_sklearn.metrics._censoring import Censored
from epiattn_sklearn.metrics._ranking import harrell
from examples.benchmarks.cohorts import make_cohort
from tests.cohorts import peer, records
from tests.common import loans, quick

X, Y = make_cohort("proportional", 500, 1)
X, Y = X[["marker", "age", "treated"]], Y.assign(time=Y["time"].round(1))
# scikit-survival refuses an event that is tied with the last censoring.
Y["event"] &= Y["time"] < 3


@pytest.fixture(scope="module")
def model():
    rows, y = make_cohort("proportional", 600, 0)
    return quick(EpiAttentionSurvival, frequency_weights=True).fit(rows[list(X)], y)


@pytest.fixture
def _no_figures(monkeypatch):
    monkeypatch.setattr(page, "_picture", lambda *_: "")


def test_scores_are_scikit_survivals(model):
    metrics, y = peer("metrics"), records(Y)
    cox = peer("linear_model").CoxPHSurvivalAnalysis()
    rival = make_pipeline(cox).fit(X[["age", "marker"]], y)
    rivals = {"Cox": rival, "same": model}
    report = model_report(model, X, Y, horizon=2, compare=rivals, threshold=0.5)

    def scores(curves, risk):
        chance = np.array([curve(2) for curve in curves])
        return [
            metrics.brier_score(y, y, chance[:, None], 2)[1][0],
            metrics.cumulative_dynamic_auc(y, y, 1 - chance, 2)[1],
            metrics.concordance_index_censored(Y["event"], Y["time"], risk)[0],
        ]

    ours, theirs = (
        scores(each.predict_survival_function(rows), each.predict(rows))
        for each, rows in ((model, X), (cox, X[["age", "marker"]]))
    )
    assert_allclose(report.scores["model"], ours)
    difference = report.comparison["difference"]
    assert_allclose(difference["Cox"][:3], np.subtract(ours, theirs))
    assert_allclose(difference["same"], 0, atol=1e-12)
    assert "risk of the event by time 2" in " ".join(report.summary)
    assert "class" not in repr(report)


@pytest.mark.usefixtures("_no_figures")
@pytest.mark.parametrize("horizon", [2, 3], ids=["midway", "as the study ends"])
def test_what_was_observed_is_kaplan_and_meiers(model, horizon):
    report = model_report(model, X, Y, horizon=horizon, by="treated")
    for treated, y in Y.groupby(X["treated"]):
        oracle = SurvfuncRight(y["time"], y["event"])
        last = oracle.surv_times.searchsorted(horizon, "right") - 1
        _, value, low, high = report.groups.loc["treated", treated, "observed"]
        assert value == pytest.approx(1 - oracle.surv_prob[last])
        assert (high - low) / 3.92 == pytest.approx(oracle.surv_prob_se[last], rel=0.12)
    assert report.scores.eval("low < model < high").all()


@pytest.mark.usefixtures("_no_figures")
def test_risks_over_time_are_the_models_and_kaplan_and_meiers(model):
    arm = X["treated"].astype(object).mask(X.index < 40).mask(X.index < 4, "few")
    report = model_report(model, X, Y, horizon=2, by=arm.rename("arm"))
    table = report.over_time.reset_index()
    assert table["at_risk"].min() >= 5
    assert table.query("by == 'arm'")["group"].nunique(dropna=False) == 3
    for line in table.query("by == 'arm' and time > 0").itertuples():
        rows = arm.isna() if line.group != line.group else arm == line.group
        oracle = SurvfuncRight(Y["time"][rows], Y["event"][rows])
        left = np.append(1, oracle.surv_prob[oracle.surv_times <= line.time])[-1]
        assert line.observed == pytest.approx(1 - left)
        assert line.at_risk == (Y["time"][rows] >= line.time).sum()
    whole = report.over_time.loc[""].loc["all rows"]
    curves = model.predict_survival_function(X, whole.index)
    assert_allclose(whole["predicted"], 1 - curves.mean(axis=0), atol=1e-12)
    thirds = table.query("by == 'predicted risk' and time == 2")
    assert list(thirds["group"]) == ["lowest", "middle", "highest"]
    assert (np.diff(thirds[["predicted", "observed"]], axis=0) > 0).all()
    assert "By predicted risk" in report.to_html()


def censored_draw(rng, n_rows):
    """Return the true risks by time 1, and subjects lost more often in group 1."""
    rate, group = 0.5 * np.exp(rng.normal(size=n_rows)), rng.integers(2, size=n_rows)
    time, lost = rng.exponential(1 / rate), rng.exponential(2 - group)
    return 1 - np.exp(-rate), Events(time < lost, np.minimum(time, lost)), group


@pytest.mark.slow
def test_censoring_raises_no_alarm_and_hides_no_fault():
    rng, weights = np.random.default_rng(0), Weights.of(np.ones(1000))
    alarms, found = np.zeros(3), []
    for _ in range(30):
        risk, events, group = censored_draw(rng, 1000)
        stretched = 1 / (1 + (1 / risk.clip(max=0.9999) - 1) ** (1 / 0.6))
        for at, stated in enumerate([risk, stretched, risk * (1 - 0.35 * group)]):
            outcomes = Censored(stated, events, 1.0, weights)
            tests = Audit(outcomes, {"group": cut(group, weights)}, 5)
            tables = tests.total, tests.bins, tests.cells
            alarms[at] += tests.slope.excludes(1) | any(t.flagged.any() for t in tables)
        found.append(harrell(events, risk, weights).estimate())
    assert alarms[0] <= 3
    assert alarms[1:].min() >= 27
    value, low, high = np.transpose(found)
    assert (high - low).mean() / 3.92 == pytest.approx(value.std(), rel=0.25)


@pytest.mark.usefixtures("_no_figures")
def test_a_group_that_is_not_followed_so_long_has_no_verdict(model):
    is_short = X["treated"] & (Y["time"] > 0.5)
    y = Y.assign(event=Y["event"] & ~is_short, time=Y["time"].mask(is_short, 0.5))
    report = model_report(model, X, y, horizon=2, by="treated")
    assert np.isnan(report.groups.loc[("treated", True, "observed"), "value"])
    assert not report.balance.loc[("treated", "True"), "flagged"]
    none = model_report(model, X, Y.assign(event=False), horizon=2, threshold=0.5)
    assert "calibration" in set(none.alerts["kind"])


@pytest.mark.usefixtures("_no_figures")
def test_bad_arguments(model):
    for horizon, words in (None, "Pass that time"), (0, "above 0"), (9, "follow-up"):
        with pytest.raises(ValueError, match=words):
            model_report(model, X, Y, horizon=horizon)
    with pytest.raises(ValueError, match=r"cannot be scored.*a later horizon"):
        model_report(model, X, Y.assign(time=Y["time"] + 0.1), horizon=1e-4)
    one_lasts = Y.assign(time=(Y["time"] / 10).mask(Y.index == 0, 2.5))
    with pytest.raises(ValueError, match=r"cannot be scored.*an earlier horizon"):
        model_report(model, X, one_lasts, horizon=2)
    with pytest.raises(ValueError, match=r"followed so long.*longest time is"):
        model_report(model, X, Y.assign(time=Y["time"] / 10), horizon=2)
    with pytest.raises(TypeError, match="survival model itself"):
        model_report(model.at(1), X, Y)
    rows, labels, _ = loans(100)
    with pytest.raises(ValueError, match="no survival model"):
        model_report(quick().fit(rows, labels), rows, labels, horizon=1)
    with pytest.raises(TypeError, match="no predict_survival_function"):
        model_report(model, X, Y, horizon=1, compare={"a": Ridge().fit(X, Y)})
    chances = model.predict_survival_function(X, [1])
    with pytest.raises(ValueError, match="chances of survival"):
        model_report(model, X, Y, horizon=1, compare={"a": chances})
