"""Relevance and curves at the defaults show what is there, and nothing else."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    relevance_by_group,
)


def noise(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    return X.assign(kind=rng.choice(["a", "b"], n_rows)), rng


@pytest.mark.slow
def test_shuffled_columns_get_little_relevance(classifier):
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    rng = np.random.default_rng(0)
    decoys = {f"decoy {c}": rng.permutation(X[c]) for c in X.columns[::3]}
    X = X.assign(**decoys, kind=rng.choice(["a", "b"], len(X)))
    mean = classifier(random_state=0).fit(X, y).feature_relevance(X).mean()
    assert mean[list(decoys)].mean() < min(0.1, mean.nlargest(5).mean() / 5)


@pytest.mark.filterwarnings("ignore:This fit is worse")
def test_nothing_is_relevant_to_random_labels(classifier):
    X, rng = noise(400, 12)
    model = classifier(random_state=0).fit(X, rng.integers(2, size=400))
    assert model.feature_relevance_.mean() < 0.15


def test_context_relevance_is_in_proportion_to_the_effect(classifier):
    X, rng = noise(4000, 4)
    y = 2 * X.x0 + X.x1 + 0.5 * X.x2 > rng.logistic(size=len(X))
    model = classifier(n_estimators=2, random_state=0).fit(X, y)
    mean = model.feature_relevance(X, kind="context").mean()[["x0", "x1", "x2", "x3"]]
    effect = model.explain(X).contributions[:, :4].std(axis=0)
    assert mean.x0 > 0.7 > mean.x1 > mean.x2 > 0.15 > 3 * mean.x3
    np.testing.assert_allclose(mean / mean.x0, effect / effect[0], atol=0.05)


def test_xor_is_found_from_few_rows():
    X, _ = noise(1400, 5)
    y = X.x0 * X.x1 > 0
    model = SelfEpiAttentionClassifier(random_state=0).fit(X[:400], y[:400])
    assert roc_auc_score(y[400:], model.predict_proba(X[400:])[:, 1]) > 0.9
    assert set(model.feature_relevance(X).mean().nlargest(2).index) == {"x0", "x1"}


@pytest.mark.parametrize("spike", [0, 2])
def test_one_value_stands_out_only_if_it_truly_does(spike):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(30, size=(8000, 4))).add_prefix("x")
    y = (X.x0 - X.x1) / 10 + spike * (X.x0 == 12) > rng.logistic(size=len(X))
    model = EpiAttentionClassifier(context_columns=[], n_estimators=2, random_state=0)
    ladder = pd.DataFrame({column: np.arange(30) for column in X})
    curves = model.fit(X, y).explain(ladder).contributions
    off_line = np.abs(np.diff(curves, 2, axis=0)) / 2
    assert off_line[:, 1:].max() < 0.1
    assert off_line[11, 0] == pytest.approx(spike, abs=0.1 + 0.25 * spike)


def test_a_group_without_measurements_shows_its_gaps_and_no_effect():
    X, rng = noise(600, 2)
    y = 2 * X.x0 > rng.logistic(size=600)
    X.loc[X.kind == "b", "x0"] = np.nan
    model = EpiAttentionClassifier(random_state=0).fit(X, y)
    summary = relevance_by_group(model, X, by="kind").xs("x0", level="feature")
    assert list(summary["gaps"]) == [0, 1]
    assert list(summary["effect"]) == [pytest.approx(2, abs=0.7), 0]
