import numpy as np
import pytest
from scipy.stats import binom

from epiattn_sklearn._estimators.abstention.planning import (
    Planner,
    Predictions,
    allowed_errors,
)
from epiattn_sklearn._estimators.abstention.requests import read_request
from epiattn_sklearn._estimators.abstention.risk import (
    Request,
    certify,
    fallback_test,
    rows_needed,
)
from examples.benchmarks.guarantee import simulate, worlds

WORLDS = worlds()


def thresholds(proba, y, request):
    classes = np.arange(proba.shape[1])
    request = read_request(request["max_error"], request.get("max_miss"), 0.9, classes)
    return certify(Predictions(proba, proba.argmax(axis=1), y), request)


def uncorrected(proba, y, request):
    """Take the most rows that pass a binomial test, ignoring how many were tried."""
    order = np.argsort(-proba.max(axis=1))
    errors = (proba.argmax(axis=1) != y)[order].cumsum()
    passes = errors <= allowed_errors(np.arange(len(y)) + 1, request["max_error"], 0.1)
    return np.full(2, proba.max(axis=1)[order][passes].min(initial=np.inf))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "runs", "least_coverage"),
    [
        ("every rule just too risky", 500, 0),
        ("tied scores", 500, 0.5),
        ("calibrated, few rows", 500, 0.25),
        ("4% class, misses only", 500, 0.6),
        ("4% class, reweighted and tied", 100, 0.6),
        ("surest rows often wrong", 100, 0.3),
        ("bounds by class", 100, 0.45),
        ("four classes", 50, 0.55),
        ("four classes, by class", 50, 0.7),
    ],
)
def test_bounds_hold_as_often_as_promised(name, runs, least_coverage):
    result = simulate(WORLDS[name], runs, thresholds)
    assert result["bound broken"] <= 0.1
    assert result["coverage"] >= least_coverage


def test_the_simulation_catches_an_invalid_procedure():
    result = simulate(WORLDS["every rule just too risky"], 200, uncorrected)
    assert result["bound broken"] > 0.2


@pytest.mark.parametrize("bound", [0.001, 0.02, 0.3, 0.9])
@pytest.mark.parametrize("level", [0.1, 0.013])
def test_counts_match_the_binomial_tail(bound, level):
    n_rows = np.arange(5000)
    allowed = allowed_errors(n_rows, bound, level)
    assert (binom.cdf(allowed, n_rows, bound) <= level * (1 + 1e-9)).all()
    assert (binom.cdf(allowed + 1, n_rows, bound) > level * (1 - 1e-9)).all()
    assert rows_needed(bound, level) == np.argmax(allowed >= 0)


def test_a_level_is_handed_on_by_a_pass_and_lost_by_a_failure():
    p_values = np.array([0.0, 0.01, 0.06, 0.5, 0.0, 0.02, 0.04])
    levels = np.array([0, 0.02, 0.05, 0, 0, 0.03, 0])
    assert np.flatnonzero(fallback_test(p_values, levels)).tolist() == [1, 2, 5]


@pytest.mark.parametrize("n_rows", [0, 1, 30, 300])
def test_a_plan_loosens_step_by_step_and_spends_the_level_once(n_rows):
    proba, y = WORLDS["four classes"].sample(np.random.default_rng(0))
    rows = Predictions(proba, proba.argmax(axis=1), y).take(np.arange(n_rows))
    path, levels = Planner(rows, 2000).plan(0.05, {3: 0.1}, 0.1)
    assert (np.diff(path, axis=0) <= 0).all()
    assert (path[-1] == 0).all()
    assert levels.min() >= 0
    assert levels.sum() == pytest.approx(0.1)


def test_a_wrong_surest_row_does_not_stop_the_sequence():
    proba, y = WORLDS["calibrated"].sample(np.random.default_rng(0))
    y[proba[:, 1].argsort()[-2:]] = 0
    found = thresholds(proba, y, {"max_error": 0.05})
    assert np.mean(proba.max(axis=1) >= found[proba.argmax(axis=1)]) > 0.5


def test_a_miss_bound_tightens_only_the_other_class():
    proba, y = WORLDS["4% class"].sample(np.random.default_rng(0))
    common, rare = thresholds(proba, y, {"max_error": 0.05, "max_miss": {1: 0.1}})
    assert common > 0.95
    assert rare < 0.8


def test_probabilities_of_zero_and_one_are_handled():
    said = np.arange(1000) % 2
    rows = Predictions(
        np.eye(2)[said], said, np.where(np.arange(1000) % 101, said, 1 - said)
    )
    assert (certify(rows, Request(0.05)) <= 1).all()
    assert np.isinf(certify(rows, Request(0.005))).all()
