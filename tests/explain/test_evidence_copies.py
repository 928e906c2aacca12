"""Useless copies are not supported, real effects are, and at their sizes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.pipeline import make_pipeline

from epiattn_sklearn import (
    EpiAttentionClassifier,
    EpiAttentionSurvival,
    SelfEpiAttentionRegressor,
    relevance_evidence,
)
from epiattn_sklearn._estimators.base import model_of
from epiattn_sklearn._explain.evidence.regression import regress
from epiattn_sklearn._explain.evidence.trial import Sample
from tests.common import quick


def with_copy(seed, noise, n_rows=900):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["x0", "x1"])
    return X.assign(copy=X.x0 + noise * rng.normal(size=n_rows)), rng


def evidence(X, y, max_iter=3, **options):
    """Briefly trained, the model has large errors for a copy to take up."""
    model = quick(SelfEpiAttentionRegressor, n_estimators=1, max_iter=max_iter)
    return relevance_evidence(model, X, y, cv=2, random_state=0, **options)


@pytest.mark.parametrize(
    "shape", [lambda x: x > 0.3, lambda x: x + np.sin(5 * x)], ids=["step", "waves"]
)
def test_a_noisy_copy_is_not_supported_where_y_is_nearly_exact(shape):
    found = []
    for seed, noise in enumerate([0.1, 0.2, 0.3, 0.5]):
        X, rng = with_copy(seed, noise)
        y = shape(X.x0) + 0.01 * rng.normal(size=len(X))
        found.append(evidence(X, y).columns.p_value)
    p_values = pd.DataFrame(found)
    assert p_values["x0"].max() < 0.01
    assert p_values["copy"].min() > 0.02
    assert p_values["copy"].median() > 0.2


@pytest.mark.slow
def test_a_copy_does_not_share_in_its_originals_pair():
    X, rng = with_copy(0, 0.2)
    found = evidence(X, X.x0 * X.x1 + 0.05 * rng.normal(size=len(X)), max_iter=30)
    pairs = found.pairs.query("supported")[["context", "feature"]].to_numpy()
    assert list(map(set, pairs)) == [{"x0", "x1"}]
    assert set(found.columns.query("supported").index) == {"x0", "x1"}


def test_a_column_in_other_units_is_not_tested():
    X, _ = with_copy(0, 0)
    found = evidence(X.assign(copy=np.exp(X.x0 / 2)), 1.0 * (X.x0 > 0.3))
    assert found.columns.p_value["copy"] == 1
    assert "together predict" in found.findings[0]


def test_a_correlated_columns_own_effect_is_found_at_its_size():
    X, rng = with_copy(0, 0.5)
    y = (X.x0 > 0.3) + 0.3 * X["copy"] + rng.normal(size=len(X))
    slope = np.linalg.lstsq(np.c_[X, X.x0 > 0.3, np.ones(len(X))], y)[0][2]
    found = evidence(X, y).columns.loc["copy"]
    assert found.supported
    assert found.strength == pytest.approx(slope * X["copy"].std(), abs=0.1)


def test_the_glm_does_not_credit_a_column_with_anothers_bend():
    X, _ = with_copy(0, 1, 450)
    model, found = model_of(quick(SelfEpiAttentionRegressor).fit(X, X.x0)), []
    for seed in range(30):
        X, rng = with_copy(seed, 0, 450)
        X["copy"] = X.x0**2 + 1.8 * rng.normal(size=450)
        y = X.x0.to_numpy() ** 2 + 0.3 * rng.normal(size=450)
        rows = Sample(X.to_numpy(), y, np.ones(450), np.arange(450))
        found.append(regress(model, rows, tests=True).p_value["copy"])
    assert np.mean(np.less(found, 0.05)) <= 0.1


def test_weak_columns_are_found_about_as_surely_as_by_cox():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 8))).add_prefix("x")
    time = rng.exponential(np.exp(-0.17 * X.iloc[:, :6].sum(axis=1)))
    y = pd.DataFrame({"event": time < 1.2, "time": time.clip(max=1.2)})
    cox = sm.PHReg(y.time, X, status=y.event).fit()
    model = quick(EpiAttentionSurvival, n_estimators=1, max_iter=1)
    found = relevance_evidence(model, X, y, cv=2, random_state=0).columns.loc[X.columns]
    assert found.supported[:5].all()
    assert not found.supported[6:].any()
    np.testing.assert_allclose(np.log10(found.p_value), np.log10(cox.pvalues), atol=1)
    np.testing.assert_allclose(found.strength[:5], cox.params[:5], atol=0.08)


@pytest.mark.filterwarnings("ignore:This fit is worse")
def test_columns_that_a_step_chose_by_chance_are_not_supported():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 2000)), rng.normal(size=200)
    steps = SelectKBest(f_regression, k=5), quick(SelfEpiAttentionRegressor)
    found = relevance_evidence(make_pipeline(*steps), X, y, cv=3, random_state=0)
    assert not found.columns.supported.any()


@pytest.mark.slow
def test_columns_of_a_few_dozen_clinics_do_not_hide_each_other():
    clinic, found = np.arange(60).repeat(20), []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.normal(size=(60, 3))[clinic]).add_prefix("x")
        y = X.x0 + X.x1 + rng.normal(size=len(X))
        found.append(evidence(X, y, groups=clinic).columns)
    supported = pd.DataFrame([columns.supported for columns in found])
    assert supported[["x0", "x1"]].all(axis=None)
    # At its stated rate, the useless column is supported in one run of ten.
    assert supported.x2.sum() <= 1


def test_the_sizes_in_a_trial_are_those_of_its_cells():
    # The odds ratio is 0.3 with the marker, and 1 without.
    rng = np.random.default_rng(2)
    X = pd.DataFrame(rng.integers(2, size=(1600, 2)), columns=["arm", "marker"])
    y = np.log(0.3) * X.arm * X.marker > rng.logistic(size=len(X))
    shares = y.groupby([X.arm, X.marker]).mean()
    by_arm = np.log(shares / (1 - shares)).unstack().diff(axis=1)[1]
    model = quick(EpiAttentionClassifier, context_columns=["arm"], max_iter=2)
    found = relevance_evidence(model, X, y, cv=3, random_state=0)
    assert found.pairs.supported[0]
    assert found.pairs.strength[0] == pytest.approx(np.ptp(by_arm) / 4, abs=0.04)
    sizes = found.by_level("arm", "marker").strength
    np.testing.assert_allclose(sizes, by_arm.abs() / 2, atol=0.08)


def test_a_column_that_separates_the_classes_is_supported_beside_its_copy():
    X, _ = with_copy(0, 0.6, 450)
    model = quick(EpiAttentionClassifier, context_columns=[], max_iter=3)
    found = relevance_evidence(model, X, X.x0 > 0.3, cv=3, random_state=0).columns
    assert found.p_value["x0"] < 1e-5
    assert not found.supported["copy"]
