"""Many columns, many levels, and labels made by rules."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.metrics import log_loss, roc_auc_score

from epiattn_sklearn import (
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
    UncertaintyAttentionRegressor,
)
from tests.common import assert_identical, quick


def wide(n_rows, seed=0):
    """Return 90 numbers and a category. x1, and x40 with x85, decide the label."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 90))).add_prefix("x")
    X.insert(7, "kind", rng.choice(["a", "b"], n_rows))
    X.loc[::9, "x3"] = np.nan
    score = 2 * X.x1 + 2 * np.sign(X.x40 * X.x85)
    return X, score > rng.logistic(size=n_rows)


def silent(model, X):
    explanation = model.explain(X)
    return np.array(explanation.columns)[~explanation.contributions.any(axis=0)]


@pytest.mark.slow
def test_a_screened_column_keeps_its_place_with_no_effect(classifier, reopen):
    X, y = wide(500)
    model = quick(classifier, max_iter=10).fit(X, y)
    explanation, out = model.explain(X), silent(model, X)
    assert explanation.columns == list(X)
    assert len(out) > 80
    assert "x1" not in out
    assert not explanation.relevance[[c for c in out if c != "kind"]].any(axis=None)
    assert not model.feature_importances_[X.columns.isin(out)].any()
    shuffled = X.assign(**{c: X[c].to_numpy()[::-1] for c in out})
    np.testing.assert_allclose(model.predict_proba(shuffled), model.predict_proba(X))
    assert_identical(reopen(model), model, X)


@pytest.mark.slow
def test_columns_that_matter_only_together_are_kept():
    (train, labels), (X, y) = wide(1500), wide(1000, seed=1)
    true = ["x1", "x40", "x85"]
    model, told = (
        SelfEpiAttentionClassifier(feature_columns=spec, n_estimators=2, random_state=0)
        for spec in (None, true)
    )
    found, best = (
        roc_auc_score(y, each.fit(train, labels).predict_proba(X)[:, 1])
        for each in (model, told)
    )
    assert set(X.columns[np.argsort(-model.feature_importances_)[:3]]) == set(true)
    assert found > best - 0.02
    explanation = model.explain(X)
    np.testing.assert_allclose(
        explanation.intercept + explanation.contributions.sum(axis=1),
        logit(model.predict_proba(X)[:, 1]),
        atol=1e-8,
    )


@pytest.mark.parametrize("variant", ["ua+", "independent"])
def test_screening_spares_constraints_and_their_codes(variant):
    X, y = wide(400)
    X.loc[::5, ["x1", "x2", "x60"]] = -8
    model = quick(
        UncertaintyAttentionClassifier,
        variant=variant,
        monotonic_cst={"x1": 1, "x60": -1},
        special_values=[-8],
        max_iter=10,
    ).fit(X, y)
    assert {"x1", "x60"}.isdisjoint(out := silent(model, X))
    assert len(out) > 80
    ladder = X.iloc[[1] * 20].assign(x1=np.linspace(-2, 2, 20))
    rises = np.diff(model.predict_proba(ladder)[:, 1])
    assert rises.min() > -1e-12
    assert rises.sum() > 0.3


@pytest.mark.slow
def test_a_regressor_is_screened_too():
    X, _ = wide(600)
    y = 3 * X.x5 + np.random.default_rng(0).normal(size=600)
    model = quick(UncertaintyAttentionRegressor, max_iter=20).fit(X[:400], y[:400])
    assert len(silent(model, X)) > 80
    assert model.score(X[400:], y[400:]) > 0.8


@pytest.mark.parametrize("argument", [{"sparsity": 0}, {"architecture": "paper"}])
def test_screening_can_be_turned_off(argument):
    X, y = wide(300)
    model = quick(SelfEpiAttentionClassifier, max_iter=1, **argument).fit(X, y)
    assert not len(silent(model, X))


@pytest.mark.filterwarnings("ignore:This fit is worse")
def test_the_luckiest_of_many_useless_columns_is_no_finding():
    X, _ = wide(200)
    y = np.random.default_rng(1).integers(2, size=200)
    model = SelfEpiAttentionClassifier(random_state=0).fit(X, y)
    assert model.feature_relevance_.mean(axis=0).max() < 0.25


def test_many_weak_columns_are_all_kept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 90))
    y = X @ rng.choice([-0.25, 0.25], 90) > rng.logistic(size=1500)
    model = SelfEpiAttentionClassifier(random_state=0).fit(X[:500], y[:500])
    assert not len(silent(model, X[:20]))
    assert roc_auc_score(y[500:], model.predict_proba(X[500:])[:, 1]) > 0.78


def test_a_stream_can_take_up_a_screened_column():
    model = quick(SelfEpiAttentionClassifier, n_estimators=1).fit(*wide(400))
    X, _ = wide(3000, seed=1)
    assert "x9" in silent(model, X[:20])
    model.partial_fit(X, X.x9 > 0)
    assert X.columns[model.feature_importances_.argmax()] == "x9"


@pytest.mark.slow
def test_thousands_of_levels_that_repeat_are_all_learned(classifier):
    rng = np.random.default_rng(0)
    shop, x = rng.integers(1200, size=12_000), rng.normal(size=12_000)
    effect = rng.normal(size=1200)
    y = x + effect[shop] > rng.logistic(size=12_000)
    X = pd.DataFrame({"x": x, "shop": [f"shop {k}" for k in shop]})
    model = classifier(n_estimators=2, random_state=0).fit(X, y)
    shops = X.assign(k=shop, x=0.0).drop_duplicates("shop")
    found = logit(model.predict_proba(shops[["x", "shop"]])[:, 1])
    assert np.corrcoef(found, effect[shops.k])[0, 1] > 0.7
    assert found.std() < effect.std()


def test_diagnosis_codes_are_levels_although_most_are_numbers():
    codes = [*map(str, range(390, 450)), "250.83", "V45", "V57", "V58", "E878", "E888"]
    X = pd.DataFrame({"diagnosis": codes * 3, "age": np.arange(198.0)})
    assert quick().fit(X, np.arange(198) % 2).context_columns_ == ["diagnosis"]


@pytest.mark.slow
def test_labels_made_by_a_rule_are_predicted_with_confidence():
    X = pd.DataFrame(itertools.product("abcd", repeat=5), columns=list("vwxyz"))
    X = X.sample(frac=1, random_state=0)
    y = (X.v < "c") & (X.w != "a") | (X.x == "d") & (X.y > "a")
    model = SelfEpiAttentionClassifier(random_state=0).fit(X[:800], y[:800])
    assert log_loss(y[800:], model.predict_proba(X[800:])) < 0.02


@pytest.mark.filterwarnings("ignore:This fit is worse")
def test_where_nothing_matters_nearly_all_columns_are_screened_out():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 300)), rng.integers(2, size=60)
    assert len(silent(quick(SelfEpiAttentionClassifier).fit(X, y), X)) > 290
