"""Held-out scores at the defaults. The benchmarks measure these more widely."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit, cross_validate

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
)
from epiattn_sklearn.datasets import make_context_switch

pytestmark = pytest.mark.slow


def held_out_scores(classifier, X, y, n_splits):
    splits = StratifiedShuffleSplit(n_splits, test_size=0.25, random_state=0)
    model = classifier(random_state=0)
    scores = cross_validate(model, X, y, cv=splits, scoring=["roc_auc", "accuracy"])
    return scores["test_roc_auc"].mean(), scores["test_accuracy"].mean()


@pytest.mark.parametrize(
    "classifier", [SelfEpiAttentionClassifier, UncertaintyAttentionClassifier]
)
def test_breast_cancer(classifier):
    auc, _ = held_out_scores(classifier, *load_breast_cancer(return_X_y=True), 5)
    assert auc >= 0.99


def test_bank_marketing(classifier, data_dir):
    X = pd.read_csv(data_dir / "bank_marketing" / "bank-additional-full.csv", sep=";")
    y = X.pop("y")
    auc, accuracy = held_out_scores(classifier, X, y, 1)
    assert auc >= 0.94
    assert accuracy >= 0.91


def test_relevance_finds_the_features_that_the_context_switches_on():
    train = make_context_switch(10_000, random_state=0)
    test = make_context_switch(4_000, random_state=1)
    model = EpiAttentionClassifier(random_state=0).fit(train.data, train.target)
    top_three = np.argsort(-model.feature_relevance(test.data).to_numpy())[:, :3]
    assert np.take_along_axis(test.relevant.to_numpy(), top_three, 1).mean() >= 0.95
    auc = roc_auc_score(test.target, model.predict_proba(test.data)[:, 1])
    assert auc > roc_auc_score(test.target, test.probability) - 0.01
