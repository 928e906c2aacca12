"""Alerts, rivals, thresholds and wrappers. Each y is drawn from the model itself."""

import copy

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import epiattn_sklearn as ea
from epiattn_sklearn import metrics, model_report
from epiattn_sklearn.plotting._scale import Scale
from tests.common import loans, quick
from tests.report.test_report import text_of

ADDITIVE = {"feature_columns": ["debt", "income"], "context_columns": []}


def drawn(p, seed=0):
    return (np.random.default_rng(seed).random(len(p)) < p).astype(int)


@pytest.fixture(scope="module")
def lender():
    model = quick(max_iter=25, **ADDITIVE).fit(*loans(1000)[:2])
    X = loans(4000, seed=1)[0]
    return model, X, model.predict_proba(X)[:, 1]


@pytest.fixture(scope="module")
def tariff(lender):
    X, rng = lender[1], np.random.default_rng(0)
    model = quick(ea.EpiAttentionRegressor, loss="poisson", max_iter=10, **ADDITIVE)
    model.fit(X[:1000], rng.poisson(np.exp(X["debt"][:1000] / 2)))
    return model, X, model.predict(X), rng.uniform(0.1, 1, len(X))


def test_all_is_well_only_on_enough_rows(lender):
    model, X, p = lender
    y = pd.Series(drawn(p), name="late")
    many, few = model_report(model, X, y), model_report(model, X[:60], y[:60])
    assert many.alerts.empty
    assert list(many.alerts) == ["kind", "message"]
    assert "too few to tell" not in repr(many)
    assert many.summary[0] == "No alerts: these rows show nothing wrong beyond chance."
    assert "too few" in few.summary[0]
    assert "the probability that late is 1" in many.summary[1]
    assert "for the probability that late is 1</title>" in many.to_html()
    assert "too few to tell" in repr(few)
    assert "no miscalibration" not in repr(few)
    for absent in "Alerts", "Comparison", "Lift", "Abstention", "sensitivity":
        assert absent not in text_of(many)


def test_a_wrong_slope_opens_the_summary(lender):
    model, X, p = lender
    y = drawn(expit(0.6 * logit(p)))
    report = model_report(model, X, y)
    assert report.alerts["kind"][0] == "calibration"
    assert report.summary[0] == report.alerts["message"][0]
    assert "too extreme" in report.summary[0]
    np.testing.assert_allclose(report.measures[:2], metrics.calibration_line(y, p))


def test_a_level_is_named_though_the_model_never_read_its_column(lender):
    model, X, p = lender
    y = drawn(expit(logit(p) + 0.7 * (X["city"] == "Rome")))
    alerts = model_report(model, X, y).alerts.query("kind == 'balance'")
    assert alerts["message"].iloc[0].startswith("Where city is Rome")


def test_a_shift_of_all_rows_is_one_alert_and_hides_no_other(lender, tariff):
    model, X, p = lender
    rate, rng = tariff[2], np.random.default_rng(0)
    for fitted, y in (
        (model, drawn(expit(logit(p) + 1))),
        (tariff[0], rng.poisson(2 * rate)),
    ):
        (message,) = (
            model_report(fitted, X, y).alerts.query("kind != 'comparison'").message
        )
        assert "over all the rows" in message
    y = drawn(expit(logit(p) + 1 + 1.5 * (X["city"] == "Rome")))
    (message,) = model_report(model, X, y).alerts.query("kind == 'balance'").message
    assert message.startswith("Where city is")


def test_counts_with_an_offset_get_the_verdict_of_their_rates(tariff):
    _, X, _, exposure = tariff
    X = X[["debt", "income"]].assign(log_years=np.log(exposure))
    # Claims grow more slowly than the exposure, as in real policies.
    y = np.random.default_rng(0).poisson(np.exp(X["debt"] / 4) * exposure**0.5)
    model = quick(
        ea.EpiAttentionRegressor, loss="poisson", offset_column="log_years", **ADDITIVE
    )
    counts = model_report(model.fit(X, y), X, y)
    rates = model_report(
        model, X.assign(log_years=0.0), y / exposure, sample_weight=exposure
    )
    np.testing.assert_allclose(counts.measures.value, rates.measures.value, atol=1e-5)
    assert counts.measures.value["calibration slope"] == pytest.approx(1, abs=0.15)
    assert "most important column is debt." in repr(counts)


def test_behind_a_scaler_ranges_are_in_the_users_units(lender):
    X, y = lender[1][:500], drawn(lender[2][:500])
    scaler = make_column_transformer((StandardScaler(), ["debt", "age"]))
    model = make_pipeline(scaler, quick(context_columns=[])).fit(X, y)
    assert model_report(model, X, y).balance.loc["age"].index[0] == "20"


def test_an_undercharged_group_and_a_better_tariff(tariff):
    model, X, rate, exposure = tariff
    true = rate * np.where(X["age"] == 20, 1.9, 1)
    y = np.random.default_rng(1).poisson(true * exposure) / exposure
    rivals = {"true": true, "flat": DummyRegressor().fit(X, y), "negative": rate - 9}
    report = model_report(model, X, y, sample_weight=exposure, compare=rivals)
    assert report.summary[0].startswith("It does worse than true: its deviance")
    assert "Where age is 20" in repr(report)
    assert "better than flat: its deviance" in repr(report)
    assert "better than negative: its root mean squared error" in repr(report)
    expected = metrics.paired_differences(
        y, rate, true, loss="poisson", sample_weight=exposure
    )
    np.testing.assert_allclose(report.comparison.loc["true"], expected, rtol=1e-5)
    gini = metrics.gini_coefficient(y, rate, sample_weight=exposure)
    assert report.measures.loc["Gini", "value"] == pytest.approx(gini)
    assert report.to_html().count('alt="A double lift chart"') == 2
    assert "quantile=" not in text_of(report)
    assert "power=" not in text_of(report)


def test_rivals_may_be_models_or_arrays_and_an_equal_one_is_no_alert(lender):
    model, X, p = lender
    X, p, weight = X[:600], p[:600], np.arange(600) % 3
    rivals = {
        "self": model,
        "column": p,
        "both": model.predict_proba(X),
        "named": pd.DataFrame({1: p, 0: 1 - p}),
    }
    report = model_report(model, X, drawn(p), compare=rivals, sample_weight=weight)
    assert report.comparison.index.names == ["name", "measure"]
    assert list(report.comparison) == ["difference", "low", "high"]
    np.testing.assert_allclose(report.comparison, 0, atol=1e-9)
    assert "comparison" not in set(report.alerts["kind"])


def test_measures_at_a_threshold_and_by_group_are_scikit_learns(lender):
    model, X, p = lender
    y, given = drawn(p), {"sample_weight": np.arange(len(p)) % 4}
    report = model_report(model, X, y, threshold=0.3, by="owner", **given)
    flagged, values = (p >= 0.3).astype(int), report.measures["value"]
    for name, expected in {
        "sensitivity": sk.recall_score(y, flagged, **given),
        "specificity": sk.recall_score(y, flagged, pos_label=0, **given),
        "positive predictive value": sk.precision_score(y, flagged, **given),
        "negative predictive value": sk.precision_score(
            y, flagged, pos_label=0, **given
        ),
        "net benefit": metrics.decision_curve(y, p, thresholds=[0.3], **given).iloc[
            0, 1
        ],
        "Gini": 2 * sk.roc_auc_score(y, p, **given) - 1,
        "KS": metrics.ks_statistic(y, p, **given),
    }.items():
        assert values[name] == pytest.approx(expected)
    error = sk.zero_one_loss(y, flagged, **given)
    assert report.scores.loc["error rate", "model"] == pytest.approx(error)
    own = {"sample_weight": given["sample_weight"] * X["owner"]}
    group = report.groups.xs("owner").xs(True)["value"]
    assert group["AUC"] == pytest.approx(sk.roc_auc_score(y, p, **own))
    slope = metrics.calibration_line(y, p, **own).loc["slope", "value"]
    assert group["calibration slope"] == pytest.approx(slope)


def test_a_wrappers_threshold_is_on_its_own_positive_class(lender):
    model, X, p = lender
    X, y, frozen = X[:400], drawn(p[:400]), FrozenEstimator(model)
    scorer = sk.make_scorer(sk.fbeta_score, beta=2, pos_label=0)
    for wrapper in (
        FixedThresholdClassifier(frozen, threshold=0.2, pos_label=0),
        TunedThresholdClassifierCV(frozen, scoring=scorer, cv="prefit", refit=False),
    ):
        found = model_report(wrapper.fit(X, y), X, y).measures["value"]["sensitivity"]
        assert found == pytest.approx(
            sk.recall_score(y, wrapper.predict(X), pos_label=0)
        )


@pytest.mark.parametrize("frozen", [True, False])
def test_a_recalibrated_model_is_scored_by_its_own_probabilities(lender, frozen):
    model, X, p = lender
    X, y = X[:500], drawn(expit(0.3 * logit(p[:500])))
    wrapper = CalibratedClassifierCV(FrozenEstimator(model), method="isotonic")
    if not frozen:
        wrapper = make_pipeline(CalibratedClassifierCV(quick(**ADDITIVE), cv=2))
    report = model_report(wrapper.fit(X, y), X, y)
    expected = sk.log_loss(y, wrapper.predict_proba(X))
    assert report.scores.loc["log loss", "model"] == pytest.approx(expected)
    assert "from before recalibration" in text_of(report)
    assert ("the first of the 2 fits" in text_of(report)) != frozen


@pytest.mark.slow
def test_counts_give_the_report_of_the_rows_that_they_stand_for(lender):
    model, X, p = lender
    model = copy.deepcopy(model).set_params(frequency_weights=True)
    X, y, counts = X[:301], drawn(p[:301]), np.arange(301) % 7
    rows, options = np.repeat(np.arange(301), counts), {"threshold": 0.4, "by": "city"}
    short = model_report(model, X, y, sample_weight=counts, **options)
    long = model_report(model, X.iloc[rows], y[rows], **options)
    for name in "scores", "measures", "balance", "calibration", "groups", "alerts":
        pd.testing.assert_frame_equal(getattr(short, name), getattr(long, name))
    assert short.summary == long.summary


def test_the_summary_gives_the_bound_and_agrees_with_the_table(lender):
    model, X, p = lender
    y = drawn(p)
    rule = ea.SelectiveClassifier(FrozenEstimator(model), max_error=0.3).fit(X, y)
    report = model_report(rule, X, y)
    assert "certified to give at most 30% errors among all answers" in repr(report)
    first, second = X.columns[np.argsort(-model.feature_importances_)[:2]]
    assert f"most important columns are {first} and {second}." in repr(report)
    assert model_report(rule, X, 1 - y).alerts["kind"][0] == "bound"


@pytest.mark.slow
def test_of_three_classes_each_is_checked(small, epi):
    X = pd.concat([small[0]] * 8)
    p, rng = epi[3].predict_proba(X), np.random.default_rng(0)
    y = epi[3].classes_[(p.cumsum(axis=1) < rng.random((len(X), 1))).sum(axis=1)]
    assert not model_report(epi[3], X, y).balance["flagged"].any()
    y[(X["plan"] == "plus") & (y == "mid")] = "top"
    report = model_report(epi[3], X, y, compare={"flat": DummyClassifier().fit(X, y)})
    assert "Where plan is plus" in repr(report)
    assert report.balance["flagged"]["plan", "plus", "mid"]


def test_rows_with_no_event_get_a_report(lender, tariff):
    for model, X in lender[:2], tariff[:2]:
        assert len(model_report(model, X[:200], np.zeros(200), by="city").alerts)


def test_bad_rivals_and_thresholds_are_named(lender, tariff):
    model, X, p = lender
    X, p, y = X[:50], p[:50], drawn(p[:50])
    others = DummyClassifier().fit(X, np.where(y, "yes", "no"))
    for options, message in [
        ({"compare": {"old": p[1:]}}, r"compare\['old'\] has 49 predictions for 50"),
        ({"compare": {"old": others}}, "has the classes 'no', 'yes'"),
        ({"compare": {"old": DummyClassifier().fit(X, np.arange(50) % 3)}}, "0, 1, 2"),
        ({"compare": {"old": DummyClassifier()}}, "not fitted"),
        ({"compare": {"old": tariff[0]}}, "no predict_proba"),
        ({"compare": {"old": 100 * p}}, "probabilities from 0 to 1"),
        ({"compare": {"old": others.predict(X)}}, "not labels"),
        ({"compare": model}, "must be a dict"),
        ({"model": tariff[0], "compare": {"old": model}}, "is a classifier"),
        ({"model": tariff[0], "threshold": 0.5}, "two classes"),
        *(({"threshold": t}, "above 0 and below 1") for t in (0, 1, 30, np.nan, "a")),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            model_report(**{"model": model, "X": X, "y": y} | options)
    with pytest.raises(ValueError, match="only 0 and 1"):
        model_report(model, X, y, compare={"labels": model.predict(X)})


@pytest.mark.parametrize(
    "limits", [(0.55, 4), (0.7, 6), (0.85, 1.9), (0.12, 400), (0.1, 1.4), (0.97, 1.2)]
)
def test_an_axis_of_factors_has_ticks_on_both_sides_of_1(limits):
    ax = Figure().subplots()
    ax.set_ylim(limits)
    Scale(0, 1, "", "the prediction").mark(ax.yaxis)
    ticks = ax.get_yticks()
    assert limits[0] <= ticks.min() < 1 < ticks.max() <= limits[1]
