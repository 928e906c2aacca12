"""A scorecard goes through the same functions as a network."""

import pickle
from itertools import permutations

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skops.io
from matplotlib import pyplot
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import epiattn_sklearn as ea
from epiattn_sklearn import plotting
from tests.estimators.test_sklearn_checks import REGRESSORS, expected_failures
from tests.scorecard.common import AGE, TOWN, UNSEEN, answer, awkward, hard_rows

pytestmark = pytest.mark.filterwarnings(UNSEEN)
each_link = pytest.mark.parametrize("link", ["logit", "log", "identity"])
QUICK = {"max_iter": 3, "n_estimators": 1}
CARDS = [
    ea.ScorecardClassifier(ea.SelfEpiAttentionClassifier(**QUICK)),
    ea.ScorecardRegressor(ea.SelfEpiAttentionRegressor(**QUICK)),
]


@pytest.mark.slow
@parametrize_with_checks(
    [ea.ScorecardClassifier(), ea.ScorecardRegressor(REGRESSORS[1])],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("card", CARDS, ids=["classifier", "regressor"])
def test_column_names_consistency(card):
    check_dataframe_column_names_consistency(type(card).__name__, card)


def test_reasons_are_exact_shapley_values():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 3)), columns=[*"abc"])
    X["c"] += X["a"]
    # No impact in this row is too small to be a reason.
    X.iloc[0] = 1.5, 1, -0.5
    y = X["a"] * X["b"] + X["b"] * X["c"] + X["a"] + rng.normal(size=600) / 2
    network = ea.EpiAttentionRegressor(context_columns=[], **QUICK)
    card = ea.ScorecardRegressor(network, pairs=[("a", "b"), ("b", "c")])
    card.set_params(random_state=0).fit(X, y)
    assert np.corrcoef(card.predict(X), y)[0, 1] > 0.7
    row, reference, exact = X.iloc[0], X[50:90], pd.Series(0.0, X.columns)
    for order in permutations("abc"):
        mixed = reference.copy()
        for name in order:
            before, mixed[name] = card.predict(mixed).mean(), row[name]
            exact[name] += (card.predict(mixed).mean() - before) / 6
    for target, sign in (("higher", 1), ("lower", -1)):
        found = ea.reasons(card, X[:1], reference=reference, target=target)
        expected = (sign * exact)[sign * exact > 0].sort_values(ascending=False)
        assert found["reason"].tolist() == expected.index.tolist()
        np.testing.assert_allclose(found["impact"], expected, atol=1e-12)
    shares = ea.shap_values(card, X[:1], background=reference).values
    np.testing.assert_allclose(shares[0], exact, atol=1e-12)


@each_link
def test_saved_files_and_pickles_give_the_same(cards, link, reopen):
    card, X, _ = cards[link]
    rows, stored = hard_rows(card), skops.io.dumps(card)
    trusted = skops.io.get_untrusted_types(data=stored)
    assert all(name.startswith("epiattn_sklearn") for name in trusted)
    for copy in (
        reopen(card),
        pickle.loads(pickle.dumps(card)),
        skops.io.loads(stored, trusted),
    ):
        np.testing.assert_array_equal(answer(copy, rows), answer(card, rows))
        pd.testing.assert_frame_equal(copy.to_frame(), card.to_frame())
        np.testing.assert_allclose(
            ea.confidence_interval(copy, X[:5]), ea.confidence_interval(card, X[:5])
        )


@pytest.mark.slow
@each_link
def test_onnx_agrees(cards, link):
    card = model = cards[link][0]
    X = hard_rows(card)
    X.loc[21, AGE] = float(np.float32(-999.9))
    if link == "logit":
        model = ea.SelectiveClassifier(FrozenEstimator(card), max_error=0.15)
        model.fit(*cards[link][1:])
    fed = {name: X[name].to_numpy(float) for name in X if name not in (TOWN, "joined")}
    fed[TOWN] = X[TOWN].fillna("").replace(" \t", "").to_numpy(object)
    fed["joined"] = (X["joined"] - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    session = onnxruntime.InferenceSession(ea.to_onnx(model).SerializeToString())
    names = [output.name for output in session.get_outputs()]
    found = dict(zip(names, session.run(None, fed), strict=True))
    assert "relevance" not in found
    np.testing.assert_allclose(
        found["contributions"], card.explain(X).contributions, 0, 1e-9
    )
    ours = found["probabilities"][:, 1] if link == "logit" else found["prediction"]
    np.testing.assert_allclose(ours, answer(card, X), 1e-12, 1e-9)
    assert found["novel"][::13].all()
    if link == "logit":
        withheld = model.predict_with_abstain(X, return_mask=True)[1]
        assert 0 < withheld.mean() < 1
        np.testing.assert_array_equal(found["withheld"], withheld)


def test_drift_and_the_report(cards):
    card, X, y = cards["log"]
    new = awkward(600, 2)[0]
    assert not ea.drift_report(card, new)["drifted"].any()
    new["joined"] += pd.Timedelta(days=300)
    report = ea.drift_report(card, new)
    assert report.index[report["drifted"]].tolist() == ["joined"]
    assert report.loc["joined", "impact"] > 0.1
    report = ea.model_report(card, X[:400], y[:400], compare={"net": card.estimator_})
    assert any("ScorecardRegressor predicts" in line for line in report.summary)
    assert "edited" not in report.to_html()


def test_pipelines_and_searches(reopen):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    y = 2 * X["a"] + rng.logistic(size=200) > 0
    pipeline = make_pipeline(StandardScaler(), CARDS[0])
    grid = {
        "scorecardclassifier__max_bins": [2, 6],
        "scorecardclassifier__random_state": [0],
    }
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(X, y)
    explanation = ea.explain(search, X)
    assert explanation.columns == ["a", "b"]
    assert explanation.relevance.shape == (200, 0)
    np.testing.assert_allclose(explanation.probability, search.predict_proba(X))
    assert ea.reasons(search, X[:20], k=1)["reason"].mode().item() == "a"
    assert "intercept" in repr(explanation[0])
    inner = GridSearchCV(CARDS[0].estimator, {"max_iter": [1, 2]}, cv=2)
    for card in (ea.ScorecardClassifier(inner), ea.ScorecardClassifier()):
        model = ea.SelectiveClassifier(card, max_error=0.49, random_state=0).fit(X, y)
        np.testing.assert_array_equal(
            reopen(model).predict_proba(X), model.predict_proba(X)
        )


def test_figures(cards):
    card, X, _ = cards["logit"]
    plot = plotting.plot_scorecard(card, max_terms=48, scale="factor")
    plot.figure.canvas.draw()
    (heat,) = (ax for ax in plot.figure.axes if ax.get_title("left") == "007 & output")
    lines = plot.data.query(
        "term == '[\"007\"] & output' and level_2.str.startswith('[')"
    )
    np.testing.assert_array_equal(heat.images[0].get_array().ravel(), lines["effect"])
    assert len(plotting.plot_scorecard(card, max_terms=1).data["term"].unique()) == 1
    bars = plotting.plot_waterfall(card, X, row=3).data
    assert bars["end"].iloc[-1] == pytest.approx(card.explain(X[3:4]).output[0])
    assert len(plotting.plot_effect(card, X[:100], "007", by="output").data)
    assert "base" not in set(
        plotting.plot_model(cards["log"][0], X[:60]).data["column"]
    )
    pyplot.close("all")


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (ea.feature_relevance, "X"),
        (ea.gate_drivers, "X"),
        (ea.context_embedding, "c"),
        (ea.relevance_by_group, "Xc"),
        (ea.faithfulness, "Xy"),
        (ea.compare_with_shap, "X"),
        (ea.relevance_evidence, "Xy"),
        (ea.relevance_stability, "Xy"),
        (plotting.plot_relevance, "X"),
        (plotting.plot_relevance_spread, "X"),
    ],
)
def test_a_question_about_gates_is_refused_by_name(cards, function, arguments):
    card, X, y = cards["logit"]
    given = map({"X": X[:60], "y": y[:60], "c": "grade"}.get, arguments)
    message = f"{function.__name__} is about .* ScorecardClassifier has none"
    with pytest.raises(TypeError, match=message):
        function(card, *given)
