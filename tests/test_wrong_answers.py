"""What would be a wrong number is made right, or refused with its remedy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import config_context
from sklearn.base import clone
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


@pytest.mark.parametrize("routes", [False])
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


def test_a_threshold_outside_a_certified_rule_is_refused():
    X, y, _ = loans(400)
    certified = ea.SelectiveClassifier(quick(), max_error=0.5, random_state=0)
    model = FixedThresholdClassifier(certified, threshold=0.1).fit(X, y)
    with pytest.raises(ValueError, match="Put that inside"):
        ea.predict_with_abstain(model, X)
