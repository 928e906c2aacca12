"""What would be a wrong number is made right, or refused with its remedy."""

import re
from ast import literal_eval

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import norm
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    KFold,
    RandomizedSearchCV,
)

import epiattn_sklearn as ea
from tests.common import loans, quick


def additive(cls=ea.EpiAttentionRegressor, **arguments):
    return quick(cls, context_columns=[], **arguments)


def width(model, X):
    return np.ptp(ea.confidence_interval(model, X), axis=1).mean()


@pytest.fixture(scope="module")
def sites():
    """Return 40 sites of 20 rows, which set the treatment and much of the noise."""
    rng, site = np.random.default_rng(0), np.arange(40).repeat(20)
    X = pd.DataFrame({"treated": site % 4 < 2})
    return X, 3 * X.treated + rng.normal(size=40)[site] + rng.normal(size=800) / 4, site


def test_contrast_needs_the_exposures_that_fit_had():
    rng = np.random.default_rng(0)
    X, years = pd.DataFrame({"arm": ["a", "b"] * 500}), rng.lognormal(-1, 1.5, 1000)
    claims = rng.poisson(years * np.where(X.arm == "a", 0.5, 1))
    model = additive(loss="poisson").fit(X, claims / years, years)
    asked = model, X, claims / years, "arm", ["a", "b"]
    with pytest.raises(ValueError, match="Pass the same sample_weight"):
        ea.contrast(*asked)
    rates = [claims[k::2].sum() / years[k::2].sum() for k in (0, 1)]
    found = ea.contrast(*asked, sample_weight=years)["difference"].item()
    assert found == pytest.approx(rates[1] - rates[0], rel=0.01)


def test_a_search_that_keeps_the_groups_gives_no_narrow_interval(sites):
    X, y, site = sites
    search = GridSearchCV(additive(), {"dropout": [0.1]}, cv=GroupKFold(2))
    search.fit(X, y, groups=site)
    for function in ea.effects, ea.confidence_interval:
        with pytest.raises(ValueError, match="enable_metadata_routing=True"):
            function(search, X)
    assert ea.plotting.plot_model(search, X).data["low"].isna().all()
    asked = search, X, y, "treated", [False, True]
    with pytest.raises(ValueError, match="Pass the same groups"):
        ea.contrast(*asked)
    glm = sm.OLS(y, sm.add_constant(X * 1.0))
    glm = glm.fit(cov_type="cluster", cov_kwds={"groups": site}, use_t=True)
    found = ea.contrast(*asked, groups=site).loc["all", ["low", "high"]]
    np.testing.assert_allclose(found, glm.conf_int().loc["treated"], atol=0.03)


@pytest.mark.parametrize("routes", [False, True])
def test_a_scorecard_gets_groups_to_the_network_in_a_search(sites, routes):
    X, y, site = sites
    search = GridSearchCV(additive(), {"dropout": [0.1]}, cv=GroupKFold(2))
    with config_context(enable_metadata_routing=routes):
        card = ea.ScorecardRegressor(search, random_state=0).fit(X, y, groups=site)
    grouped, plain = (width(additive().fit(X, y, groups=g), X) for g in (site, None))
    assert width(card.estimator_, X) == grouped > 3 * plain


def test_a_scorecard_seeds_all_that_it_holds():
    X, y, _ = loans(200)
    network, grid = quick(random_state=None), {"dropout": np.linspace(0, 0.5, 50)}
    search = RandomizedSearchCV(network, grid, n_iter=1, cv=KFold(2, shuffle=True))
    card = ea.ScorecardClassifier(search, max_pairs=0, random_state=0)
    first, second = (clone(card).fit(X, y) for _ in range(2))
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))
    assert first.estimator_.best_score_ == second.estimator_.best_score_
    assert network.random_state is search.cv.random_state is None


def test_class_weights_leave_a_contrast_but_no_interval_of_the_risk():
    X, y, _ = loans(600)
    X, y = X[["debt", "owner"]], y * (X.age < 23)
    plain = additive(ea.EpiAttentionClassifier)
    weighted = clone(plain).set_params(class_weight="balanced")
    for model in weighted, ea.ScorecardClassifier(weighted):
        with pytest.raises(ValueError, match=r"class_weight.*FixedThreshold"):
            ea.confidence_interval(model.fit(X, y), X)
    assert "interval of" not in ea.plotting.plot_waterfall(weighted, X).ax.get_title()
    found, expected = (
        ea.contrast(model, X, y, "debt", [-1, 1]).filter(like="difference")
        for model in (weighted, plain.fit(X, y))
    )
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_a_huge_offset_is_refused_in_new_rows_as_in_fit():
    X, y, _ = loans(100)
    model = quick(ea.EpiAttentionRegressor, loss="poisson", offset_column="debt")
    card = ea.ScorecardRegressor(model.fit(X, y)).fit(X, y)
    for method in model.predict, model.explain, card.predict:
        with pytest.raises(ValueError, match="Pass the log of an exposure"):
            method(X.assign(debt=1000))


def test_with_routing_a_search_passes_the_groups_on(sites):
    X, y, site = sites
    search = GridSearchCV(additive(), {"dropout": [0.1]}, cv=GroupKFold(2))
    with config_context(enable_metadata_routing=True):
        search.fit(X, y, groups=site)
    assert width(search, X) == width(additive().fit(X, y, groups=site), X)


def berkeley():
    """Return the admissions of 1973 as 24 cells, and their counts."""
    cells = pd.MultiIndex.from_product(
        [[*"ABCDEF"], ["man", "woman"], [True, False]], names=["field", "sex", "y"]
    ).to_frame(index=False)
    counts = [512, 313, 89, 19, 353, 207, 17, 8, 120, 205, 202, 391]
    counts += [138, 279, 131, 244, 53, 138, 94, 299, 22, 351, 24, 317]
    return cells[["field", "sex"]], cells["y"], counts


def test_weights_that_look_like_counts_need_a_word():
    X, y, counts = berkeley()
    model = quick(ea.SelfEpiAttentionClassifier)
    for fit in model.fit, model.partial_fit, ea.ScorecardClassifier(model).fit:
        with pytest.raises(ValueError, match=r"weights=True.*weights=False"):
            fit(X, y, sample_weight=counts)
    model.set_params(frequency_weights=False).fit(X, y, counts)
    model.set_params(frequency_weights=True).fit(X, y, counts)
    risk = model.predict_proba(X)[[0, 20], 1]
    np.testing.assert_allclose(risk, [512 / 825, 22 / 373], atol=0.03)
    with pytest.raises(ValueError, match="Pass the same sample_weight"):
        ea.contrast(model, X, y, "sex", ["man", "woman"])


def test_a_sparse_cross_table_needs_a_word_and_a_survey_does_not():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.geometric(0.75, (20_000, 7)).astype(str)).add_prefix("c")
    rows["y"] = rng.random(len(rows)) < 0.005
    counts = rows.value_counts()
    cells = counts.index.to_frame(index=False)
    model = quick(ea.SelfEpiAttentionClassifier, max_iter=1)
    with pytest.raises(ValueError, match="looks like counts"):
        model.fit(cells.drop(columns="y"), cells["y"], counts.to_numpy())
    weight = rng.integers(1, 40, 400)
    model.fit(rows[:400].drop(columns="y"), np.arange(400) % 2, weight)


@pytest.mark.parametrize(
    ("loss", "rate"), [("poisson", 0.1), ("poisson", 0.002), ("squared_error", 0.1)]
)
def test_exposures_are_not_counts(loss, rate):
    X, late, years = berkeley()
    X, y = X.assign(late=late), np.random.default_rng(0).poisson(rate * np.array(years))
    found, expected = (
        additive(loss=loss, frequency_weights=said).fit(X, y / years, years).predict(X)
        for said in ("auto", False)
    )
    np.testing.assert_array_equal(found, expected)


def test_copies_are_no_weights_that_a_user_must_pass():
    X, y, _ = loans(200)
    X, y = pd.concat([X, X]), np.tile(y, 2)
    assert not ea.drift_report(quick().fit(X, y), X)["drifted"].any()


def test_one_error_lists_the_codes_of_all_constrained_columns():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 50, (2000, 18))).add_prefix("c")
    X = X.mask(rng.random(X.shape) < 0.2, -8).assign(free=rng.choice([1, 2, 99], 2000))
    y = rng.random(2000) < np.where(X.c0 < 0, 0.02, 0.5 - X.c0 / 125)
    falling = dict.fromkeys(X.columns[:18], -1)
    model = additive(ea.EpiAttentionClassifier, monotonic_cst=falling)
    with pytest.raises(ValueError, match=r"special_values=\[\] if none") as caught:
        model.set_params(special_values={"free": [99]}).fit(X, y)
    pasted = literal_eval(re.search(r"\{.*\}", str(caught.value))[0])
    assert pasted == {name: [-8] for name in falling} | {"free": [99]}
    model.set_params(special_values=pasted).fit(X, y)
    risk = [model.predict_proba(X.assign(c0=v))[:, 1].mean() for v in (-8, 0)]
    np.testing.assert_allclose(risk, [0.02, 0.5], atol=0.07)


@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_beyond_the_range_intervals_hold_a_trend(loss):
    rng, is_line = np.random.default_rng(0), loss == "squared_error"
    X = pd.DataFrame(rng.uniform(0, 10, (600, 2)), columns=["x", "idle"])
    new = pd.DataFrame({"x": [5, 5, 11, 15, 100, -20], "idle": [5, 15, 5, 5, 5, 5]})
    y, truth = 2 * X.x + rng.normal(size=600), 2 * new.x
    y, truth = (v if is_line else np.exp(v / 10) for v in (y, truth))
    model = quick(ea.UncertaintyAttentionRegressor, loss=loss, max_iter=20).fit(X, y)
    card = ea.ScorecardRegressor(FrozenEstimator(model), random_state=0).fit(X, y)
    for ends in (
        model.predict_interval(new),
        ea.confidence_interval(model, new),
        ea.confidence_interval(card, new),
    ):
        assert ((ends[:, 0] < truth) & (truth < ends[:, 1]))[2:].all()
        widths = np.ptp(ends, axis=1)
        assert widths[1] < 2 * widths[0] < 0.6 * truth[0] * 2
    curve = ea.effects(model, pd.concat([X, new])).query("column == 'x'")
    assert curve["high"].iloc[-1] > (190 if is_line else 19)


def test_beyond_the_range_intervals_hold_trends_that_cancel_on_average():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(-1, 1, 800), "up": rng.random(800) < 0.5})
    y = X.x * np.where(X.up, 1, -1) + rng.normal(size=800) / 10
    model = quick(ea.EpiAttentionRegressor, max_iter=30).fit(X, y)
    ends = ea.confidence_interval(model, pd.DataFrame({"x": 9, "up": [True, False]}))
    assert ends[0, 1] > 9
    assert ends[1, 0] < -9


def test_a_quantile_on_ties_has_no_interval():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(600)})
    y = (X.x - 0.5 + rng.normal(size=600) / 5).clip(0)
    model = additive(loss="absolute_error").fit(X, y)
    for each in model, ea.ScorecardRegressor(model).fit(X, y):
        for function in ea.confidence_interval, ea.effects:
            with pytest.raises(ValueError, match=r"tied values.*Fit the mean"):
                function(each, X)
    with pytest.raises(ValueError, match="tied values"):
        ea.contrast(model, X, y, "x", [0.1, 0.9])
    # Zeros that lie far below the quantile do no harm.
    y = (X.x + 2 + rng.normal(size=600) / 5) * (rng.random(600) < 0.8)
    low, high = ea.confidence_interval(model.fit(X, y), X).T
    truth = X.x + 2 + norm.ppf(0.3 / 0.8) / 5
    assert np.mean((low < truth) & (truth < high)) > 0.9


def test_a_flag_is_no_time():
    X, y, _ = loans(100)
    model = quick(ea.EpiAttentionSurvival).fit(
        X, pd.DataFrame({"e": y == 1, "t": X.age})
    )
    for flag in True, False, np.True_:
        with pytest.raises(TypeError, match="return_array"):
            model.predict_survival_function(X, flag)


def test_a_threshold_outside_a_certified_rule_is_refused():
    X, y, _ = loans(400)
    certified = ea.SelectiveClassifier(quick(), max_error=0.5, random_state=0)
    model = FixedThresholdClassifier(certified, threshold=0.1).fit(X, y)
    with pytest.raises(ValueError, match="Put that inside"):
        ea.predict_with_abstain(model, X)
