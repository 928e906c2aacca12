"""What a fitted classifier returns."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import entropy
from sklearn.feature_selection import RFE
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
    predict_with_abstain,
)

VARIANTS = ["ua", "ua+", "independent", "stochastic", "deterministic"]


@pytest.fixture(
    scope="module", params=[("tuned", 2), ("tuned", 3), ("paper", 2), ("paper", 3)]
)
def model(request, classifier, make_table):
    architecture, n_classes = request.param
    return classifier(architecture=architecture, max_iter=6, random_state=0).fit(
        *make_table(1200, n_classes=n_classes)
    )


@pytest.fixture(scope="module")
def new_rows(make_table):
    return make_table(1500, seed=1)[0]


def test_contributions_add_up_to_the_prediction(model, new_rows):
    explanation = model.explain(new_rows)
    total = explanation.intercept + explanation.contributions.sum(axis=1)
    assert np.array_equal(total, explanation.output)
    np.testing.assert_allclose(explanation.probability, model.predict_proba(new_rows))
    # The network's own logits, which never pass through the contributions.
    values = model._model.schema.encode(model._read(new_rows, reset=False))
    logits = model._model.draws(values).mean(axis=0).T
    if len(model.classes_) == 2:
        np.testing.assert_allclose(total, logits[:, 0], atol=1e-9)
        implied = expit(np.stack([-total, total], axis=1))
    else:
        np.testing.assert_allclose(total, logits - logits.mean(1)[:, None], atol=1e-9)
        np.testing.assert_allclose(explanation.contributions.sum(2), 0, atol=1e-9)
        implied = softmax(total, axis=1)
    if not isinstance(model, UncertaintyAttentionClassifier):
        np.testing.assert_allclose(implied, model.predict_proba(new_rows), atol=1e-9)


def test_relevance_is_a_labelled_matrix_of_shares(model, new_rows, make_table):
    mean, std = model.feature_relevance(new_rows, return_std=True)
    assert list(mean) == list(std) == model.feature_columns_
    assert mean.index.equals(new_rows.index)
    assert mean.stack().between(0, 1).all()
    assert std.stack().between(0, 0.5).all()
    pd.testing.assert_frame_equal(model.explain(new_rows).relevance, mean)
    X, _ = make_table(1200, n_classes=len(model.classes_))
    np.testing.assert_allclose(model.feature_relevance_, model.feature_relevance(X))


def test_top_lists_the_largest_contributions_with_their_cells(model, new_rows):
    rows = new_rows.dropna()[:20]
    explanation = model.explain(rows)
    frame = explanation.to_frame()
    for label, reasons in explanation.top(2).groupby(level=0):
        terms = frame.loc[label]
        if len(model.classes_) > 2:
            terms = terms.xs(model.predict(rows.loc[[label]])[0], level="class")
        strongest = terms.abs().nlargest(2).index.tolist()
        assert reasons["column"].tolist() == strongest
        assert reasons["contribution"].tolist() == terms[strongest].tolist()
        assert reasons["value"].tolist() == rows.loc[label, strongest].tolist()


def test_coverage_holds_on_new_rows(model, new_rows):
    criteria = ["probability"]
    if model.architecture == "tuned":
        criteria += ["epistemic", "std"]
    for criterion in criteria:
        labels, withheld = model.predict_with_abstain(
            new_rows, coverage=0.8, criterion=criterion, return_mask=True
        )
        assert 1 - withheld.mean() == pytest.approx(0.8, abs=0.05)
        assert (labels[withheld] == "abstain").all()
        assert (labels == model.predict(new_rows))[~withheld].all()


def test_thresholds_mean_what_they_say(model, new_rows):
    def withheld(**rule):
        return model.predict_with_abstain(new_rows, return_mask=True, **rule)[1]

    top = model.predict_proba(new_rows).max(axis=1)
    assert np.array_equal(withheld(min_probability=0.7), top < 0.7)
    std = model.predict_uncertainty(new_rows)["std"]
    assert np.array_equal(withheld(max_uncertainty=0.02, criterion="std"), std > 0.02)
    assert not withheld(coverage=1).any()
    assert np.array_equal(withheld(), withheld(coverage=0.9))


def test_any_finite_number_gets_a_finite_answer(model, new_rows):
    largest = np.finfo(float).max
    rows = new_rows[:4].assign(age=[largest, -largest, 1e-320, 1e300], dose=-largest)
    assert np.isfinite(model.predict_log_proba(rows)).all()
    assert np.isfinite(model.explain(rows).contributions).all()
    assert model.predict_uncertainty(rows)["novel"].all()


def test_unseen_levels_and_missing_values_are_inferred_alike(model, new_rows):
    rows = new_rows[:30]
    with pytest.warns(
        UserWarning, match="unseen level|no value at all in 'age'"
    ) as caught:
        unseen = model.explain(rows.assign(site="east", age=np.nan))
    assert len(caught) == 2
    with pytest.warns(UserWarning, match="no value at all in 'age', 'site'"):
        gap = model.explain(rows.assign(site=None, age=np.nan))
    for each in unseen, gap:
        assert each.inferred[["age", "site"]].all(axis=None)
        # The paper's relevance is its gate, as published.
        is_open = each.relevance.filter(["age", "site"]).any(axis=None)
        assert is_open == (model.architecture == "paper")
    assert np.array_equal(unseen.output, gap.output)


def test_novel_rows_are_flagged_and_can_be_withheld(model, new_rows):
    rows = new_rows[:3].assign(site=["east", "west", "west"], age=[50, 500, 50], dose=1)
    with pytest.warns(UserWarning, match="unseen level"):
        labels = model.predict_with_abstain(rows, coverage=1, abstain_on_novel=True)
    assert (labels == "abstain").tolist() == [True, True, False]
    assert model.predict_uncertainty(new_rows)["novel"].mean() < 0.01


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_learns_and_repeats_whatever_the_batch(variant, make_table):
    X, y = make_table(600, seed=1)
    model = UncertaintyAttentionClassifier(variant=variant, max_iter=8, random_state=0)
    probability = model.fit(*make_table(600)).predict_proba(X)
    assert roc_auc_score(y, probability[:, 1]) > 0.8
    np.testing.assert_allclose(model.predict_proba(X[7:8]), probability[7:8], rtol=1e-9)

    values = model._model.schema.encode(model._read(X, reset=False))
    yes = expit(model._model.draws(values)[:, 0])
    assert np.median([len(np.unique(row)) for row in yes.T]) >= 30
    draws = np.stack([1 - yes, yes], axis=2)
    np.testing.assert_allclose(probability, draws.mean(axis=0))
    doubt = model.predict_uncertainty(X)
    np.testing.assert_allclose(doubt["aleatoric"], entropy(draws, axis=2).mean(axis=0))
    np.testing.assert_allclose(doubt["total"], entropy(probability, axis=1))
    np.testing.assert_allclose(doubt["epistemic"], doubt["total"] - doubt["aleatoric"])
    np.testing.assert_allclose(doubt["std"], yes.std(axis=0), atol=1e-12)


def test_the_paper_model_is_relevance_times_a_line(make_table):
    X, y = make_table(300)
    X = X.dropna(axis=1).assign(noise=lambda frame: frame.noise**3)
    model = EpiAttentionClassifier(architecture="paper", max_iter=3, random_state=0)
    explanation = model.fit(X, y).explain(X.assign(age=X.age * 3))
    terms = explanation.to_frame()
    assert not terms[["site", "smoker"]].any(axis=None)
    for name, cells in ("age", X.age * 3), ("noise", X.noise):
        slope = terms[name] / explanation.relevance[name] / (cells - X[name].mean())
        np.testing.assert_allclose(slope, slope.median(), rtol=1e-2)


def test_a_column_that_only_steers_gates_is_important():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4))
    y = X[:, 1] * X[:, 3] > 0
    model = EpiAttentionClassifier(context_columns=[3], feature_columns=[0, 1])
    importances = (
        model.set_params(max_iter=8, random_state=0).fit(X, y).feature_importances_
    )
    assert importances.sum() == pytest.approx(1)
    assert importances[2] == 0
    assert importances[0] < 0.1 < 0.3 < importances[3]
    kept = RFE(SelfEpiAttentionClassifier(max_iter=8, random_state=0), step=2).fit(X, y)
    assert kept.support_.tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"coverage": 0.8, "min_probability": 0.9}, "at most one"),
        ({"coverage": 80}, "coverage == 80"),
        ({"coverage": np.nan}, "coverage must be a number"),
        ({"criterion": "entropy"}, "got 'entropy'"),
        ({"min_probability": 0.9, "criterion": "std"}, "max_uncertainty"),
        ({"abstain_label": "yes"}, "abstain_label"),
    ],
)
def test_bad_abstention_rules(table, rule, message):
    model = EpiAttentionClassifier(max_iter=1, random_state=0).fit(*table)
    with pytest.raises(ValueError, match=message):
        model.predict_with_abstain(table[0], **rule)


def test_one_network_has_no_spread_to_abstain_on(table):
    model = EpiAttentionClassifier(n_estimators=1, max_iter=1, random_state=0)
    model.fit(*table)
    with pytest.raises(ValueError, match=r"cannot rank.*n_estimators"):
        model.predict_with_abstain(table[0], coverage=0.5, criterion="epistemic")


def test_min_probability_is_of_the_label_that_a_threshold_gives(table):
    X, y = table
    model = EpiAttentionClassifier(max_iter=10, random_state=0)
    outer = FixedThresholdClassifier(model, threshold=0.8).fit(X, y)
    yes = outer.predict_proba(X)[:, 1]
    assert ((yes > 0.6) & (yes < 0.8)).any()
    labels = predict_with_abstain(outer, X, min_probability=0.6)
    expected = np.select([yes >= 0.8, yes <= 0.4], ["yes", "no"], "abstain")
    assert labels.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "labels",
    [
        np.array([3, 8], dtype=object),
        np.array([False, True], dtype=object),
        np.array(["a", "b"], dtype="T"),
        np.array([b"a", b"b"]),
        pd.date_range("2020", periods=2).date,
        pd.date_range("2020", periods=2, tz="UTC"),
    ],
)
def test_score_takes_the_labels_that_fit_takes(table, labels):
    X, y = table
    codes = (y == "yes").astype(int)
    model = SelfEpiAttentionClassifier(max_iter=2, random_state=0).fit(X, labels[codes])
    right = model.predict_proba(X).argmax(axis=1) == codes
    assert model.score(X, labels[codes]) == pytest.approx(right.mean())
    assert model.score(X, labels[codes], sample_weight=right) == 1


def test_score_refuses_labels_of_another_type_and_negative_weights(table):
    X, y = table
    model = SelfEpiAttentionClassifier(max_iter=1, random_state=0).fit(X, y)
    with pytest.raises(ValueError, match="type given to fit"):
        model.score(X, y == "yes")
    with pytest.raises(ValueError, match="negative"):
        model.score(X, y, sample_weight=np.where(y == "yes", 1, -1))
