import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from epiattn_sklearn import SelectiveClassifier
from epiattn_sklearn._estimators.abstention.planning import Planner, Predictions
from epiattn_sklearn._estimators.abstention.requests import shortfall
from epiattn_sklearn._estimators.abstention.risk import Request, certify, rows_needed


def stated(score, said, truth):
    proba = np.where(np.eye(2, dtype=bool)[said], score[:, None], 1 - score[:, None])
    return Predictions(proba, said, truth)


@pytest.mark.parametrize("n_rows", [230, 250, 300, 500, 1000])
def test_a_model_without_errors_is_certified_given_rows_enough(n_rows):
    centers = [[-5, -5], [5, 5]]
    model = LogisticRegression(C=0.001)
    model.fit(*make_blobs(100, centers=centers, random_state=0))
    selective = SelectiveClassifier(FrozenEstimator(model), max_error=0.01)
    for seed in range(20):
        selective.fit(*make_blobs(n_rows, centers=centers, random_state=seed))
        assert selective.coverage_ == 1


@pytest.mark.parametrize("spare", [0, 5, 40, 300])
def test_so_is_each_class_with_answers_enough(spare):
    request, rng = Request({0: 0.02, 1: 0.02}), np.random.default_rng(0)
    for _ in range(10):
        said = rng.permutation(2 * (rows_needed(0.02, request.level) + spare)) % 2
        rows = stated(rng.uniform(0.5, 0.8, len(said)), said, said)
        assert not certify(rows, request).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("max_error", "n_rows"), [(0.05, 55), (0.05, 80), ({1: 0.05}, 95)]
)
def test_the_share_kept_for_a_flawless_sample_breaks_no_guarantee(max_error, n_rows):
    # Every rule is just too risky, so any certificate is a false one.
    rng, false = np.random.default_rng(0), 0
    for _ in range(500):
        said = rng.integers(2, size=n_rows)
        truth = said ^ (rng.random(n_rows) < 0.051)
        rows = stated(rng.uniform(0.5, 1, n_rows), said, truth)
        false += np.isfinite(certify(rows, Request(max_error))[1])
    assert false <= 50


def test_a_warning_blames_only_the_bound_that_falls_short():
    said = (np.arange(500) < 10).astype(int)
    rows, request = stated(np.full(500, 0.9), said, said), Request(0.05, {1: 0.1})
    message = shortfall(rows, request, np.arange(2), certify(rows, request))
    assert "22 rows of that class; there are 10." in message
    assert "0 of these rows wrong" not in message


@pytest.mark.parametrize(
    ("weight", "remedy"), [(1, "class_weight"), (3, "Bound each answer apart")]
)
def test_a_rule_that_never_answers_a_class_says_so(weight, remedy):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 1))
    y = (0.9 * X[:, 0] + rng.logistic(size=8000) > 2.4).astype(int)
    inner = LogisticRegression(class_weight={0: 1, 1: weight})
    model = SelectiveClassifier(inner, max_miss={1: 0.1}, random_state=0)
    with pytest.warns(UserWarning, match=f"never answers 1 .*{remedy}"):
        model.fit(X, y)
    assert model.certified_
    assert np.mean(model.predict_with_abstain(X) == 1) < 0.002


def test_a_miss_bound_for_each_of_many_classes_takes_one_forecast(monkeypatch):
    rng = np.random.default_rng(0)
    said, score = rng.integers(100, size=20_000), rng.beta(20, 1, 20_000)
    truth = np.where(rng.random(20_000) < score, said, rng.integers(100, size=20_000))
    proba = np.repeat((1 - score[:, None]) / 99, 100, axis=1)
    proba[np.arange(20_000), said] = score
    forecast, calls = Planner._forecast, []
    monkeypatch.setattr(
        Planner, "_forecast", lambda *a: calls.append(a) or forecast(*a)
    )
    request = Request(0.05, dict.fromkeys(range(100), 0.1))
    answered = score >= certify(Predictions(proba, said, truth), request)[said]
    assert len(calls) == 1
    assert answered.mean() > 0.5
    assert np.mean(1 - score[answered]) < 0.05
