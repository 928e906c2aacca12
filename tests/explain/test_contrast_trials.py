"""`contrast` on awkward trials, against exact tests and conditional likelihoods."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import fisher_exact, ttest_ind
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.stats.proportion import confint_proportions_2indep

from epiattn_sklearn import EpiAttentionSurvival, contrast
from examples.benchmarks.planted import draw, ours

QUICK = {"n_estimators": 1, "max_iter": 1}
ENDS = ["low", "high"]


def ask(kind, X, y, column="arm", values=(False, True), by=None, **given):
    if kind == "times":
        model = EpiAttentionSurvival(random_state=0, **QUICK)
    else:
        model = ours("additive", kind, **QUICK)
    return contrast(model.fit(X, y, **given), X, y, column, values, by=by, **given)


def centres(n_centres, size, effect=0.0):
    """Return rows whose centre sets both their arm and their output."""
    rng, centre = np.random.default_rng(0), np.arange(n_centres).repeat(size)
    quality = rng.normal(size=n_centres)[centre]
    arm = rng.logistic(size=len(centre)) < quality
    X = pd.DataFrame({"arm": arm, "centre": [f"centre {k}" for k in centre]})
    return X, quality + effect * arm, rng


@pytest.mark.parametrize("design", [(100, 12, 0.0), (400, 4, 0.7), (400, 2, 0.7)])
def test_small_centres_give_the_conditional_odds_ratio(design):
    X, output, rng = centres(*design)
    y = draw("labels", output, rng)
    with pytest.warns(UserWarning, match="no within-group variance"):
        right = ConditionalLogit(y, X[["arm"]] * 1.0, groups=X.centre).fit()
    found = ask("labels", X, y).loc["all", ENDS]
    assert_allclose(found, right.conf_int().iloc[0], atol=0.3 * right.bse.iloc[0])


def test_small_centres_give_about_the_stratified_hazard_ratio():
    X, output, rng = centres(300, 4, 1.0)
    time = rng.exponential(np.exp(-output))
    y = pd.DataFrame({"event": time < 1, "time": time.clip(max=1)})
    right = PHReg(y.time, X[["arm"]] * 1.0, y.event, strata=X.index // 4).fit()
    found = ask("times", X, y).loc["all", ENDS]
    assert_allclose(found, right.conf_int()[0], atol=right.bse[0])


@pytest.mark.parametrize("kind", ["labels", "counts", "times"])
def test_25_events_against_none(kind):
    X, event = pd.DataFrame({"arm": np.arange(400) >= 200}), np.arange(400) < 25
    times = pd.DataFrame({"event": event, "time": np.where(event, 1 + X.index, 30)})
    found = ask(kind, X, times if kind == "times" else event * 1).loc["all"]
    exact = fisher_exact([[25, 175], [0, 200]]).pvalue
    assert exact / 30 < found.p_value < exact * 30
    # Firth's estimate adds half an event to each arm.
    assert found.effect == pytest.approx(np.log(0.5 / 25.5), abs=0.2)
    if kind != "times":
        newcombe = confint_proportions_2indep(0, 200, 25, 200, "newcomb")
        assert_allclose(found[["difference_low", "difference_high"]], newcombe, 0.1)


def test_three_events_against_none_are_no_finding():
    X = pd.DataFrame({"arm": np.arange(400) >= 200})
    assert ask("labels", X, (X.index < 3) * 1).p_value.item() > 0.05


@pytest.mark.slow
def test_the_way_a_treatment_is_written_changes_nothing(data_dir):
    frame = pd.read_csv(data_dir / "survival/gbsg.csv.gz")
    X = frame.drop(columns=["pid", "rfstime", "status"])
    y = pd.DataFrame({"event": frame.status == 1, "time": frame.rfstime})
    found = [
        ask("times", X.assign(hormon=np.array(v)[X.hormon]), y, "hormon", v)[ENDS]
        for v in ([0, 1], [False, True], ["none", "hormone"])
    ]
    assert_allclose(found[1:], [found[0]] * 2, atol=0.003)


def test_a_quantity_makes_ranges():
    X, output, rng = centres(1, 400)
    X = X[["arm"]].assign(age=rng.integers(40, 80, 400) * 1.0)
    X.loc[:19, "age"] = np.nan
    found = ask("normal", X, draw("normal", output, rng), by="age")
    ends = np.array([name.split(" to ") for name in found.index[1:-1]], dtype=float)
    assert ends.shape == (4, 2)
    assert found["rows"].tolist() == [400, *(X.age.between(*v).sum() for v in ends), 20]


@pytest.mark.parametrize(
    ("n_centres", "arm", "cause"),
    [
        (4, lambda X: X.index // 50 % 2 == 0, "centre"),
        (50, lambda X: X.index // 4 % 2 == 0, "centre"),
        (4, lambda X: X.dose > 0, "dose"),
        (4, lambda X: X.age.between(50, 65), "age"),
    ],
)
def test_a_treatment_that_other_columns_determine_is_refused(n_centres, arm, cause):
    X, output, rng = centres(n_centres, 200 // n_centres)
    X = X.assign(dose=rng.choice([0, 5], 200), age=rng.normal(60, 10, 200))
    with pytest.raises(ValueError, match=f"'arm' is determined by '{cause}':"):
        ask("normal", X.assign(arm=arm(X)), draw("normal", output, rng))


def test_few_clusters_give_the_t_test_of_their_means():
    rng, cluster = np.random.default_rng(0), np.arange(6).repeat(20)
    y = rng.normal(size=6)[cluster] + rng.normal(size=120)
    found = ask("normal", pd.DataFrame({"arm": cluster > 2}), y, groups=cluster)
    right = ttest_ind(*y.reshape(2, 3, 20).mean(axis=2)[::-1])
    assert_allclose(found.loc["all", ENDS], right.confidence_interval(), atol=1e-3)
    assert found.p_value.item() == pytest.approx(right.pvalue, rel=1e-3)
    with pytest.raises(ValueError, match="at least two groups"):
        ask("normal", pd.DataFrame({"arm": cluster > 4}), y, groups=cluster)


@pytest.mark.parametrize("trouble", ["a stray value", "a near copy"])
def test_a_slope_is_that_of_least_squares_on_the_sound_rows(trouble):
    a, apart, noise = np.random.default_rng(0).normal(size=(3, 300))
    X = pd.DataFrame({"a": a, "b": a + apart / 100 if "copy" in trouble else apart})
    y = a / 2 + apart + noise
    right = sm.OLS(y[1:], sm.add_constant(X[1:])).fit()
    X.loc[0, "a"] += 999 * ("stray" in trouble)
    found = ask("normal", X, y, "a", (-1, 1)).loc["all", ENDS] / 2
    assert_allclose(found, right.conf_int().loc["a"], atol=right.bse["a"])


def test_the_model_adjusts_for_a_confounder_that_no_smooth_curve_holds():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"hour": rng.integers(0, 24, 2000)})
    is_busy = X.hour % 4 < 2
    X["arm"] = rng.random(2000) < 0.2 + 0.6 * is_busy
    y = 3 * is_busy + rng.normal(size=2000)
    model = ours("additive", "normal", n_estimators=1).fit(X, y)
    found = contrast(model, X, y, "arm", (False, True)).loc["all"]
    assert -0.3 < found.low < 0 < found.high < 0.3


def test_an_effect_that_varies_is_averaged_over_all_rows_and_not_the_treated():
    x, noise, chance = np.random.default_rng(0).normal(size=(3, 3000))
    X = pd.DataFrame({"x": x, "arm": chance < x / 2 - 1})
    found = ask("normal", X, X.arm * (1 + x) + noise).loc["all"]
    assert found.low < 1 + x.mean() < found.high < 1 + x[X.arm].mean()
