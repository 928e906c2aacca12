"""Noise raises few alerts, and a real fault raises one."""

import numpy as np
import pytest
from scipy.special import expit

from epiattn_sklearn import metrics
from epiattn_sklearn._base.estimates import Weights
from epiattn_sklearn._glm.objectives.quantities import Quantities
from epiattn_sklearn.metrics._balance import Audit
from epiattn_sklearn.metrics._calibration import Outcomes
from epiattn_sklearn.metrics._cells import Partition
from examples.benchmarks.report import rates

KINDS = [
    "classes",
    pytest.param("classes, weighted", marks=pytest.mark.slow),
    pytest.param("classes, as counts", marks=pytest.mark.slow),
    pytest.param("counts over exposures", marks=pytest.mark.slow),
]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_promised_rates_hold_over_200_draws(kind):
    assert rates(kind, "calibrated, 400", 200)["any"] <= 20
    overfitted = rates(kind, "slope 0.6, 400", 200)
    assert overfitted["right"] >= 180
    assert overfitted["passed"] <= 2
    assert rates(kind, "level too low, 2,000", 200)["right"] >= 180


def test_one_surprise_among_sure_predictions_is_no_finding_but_many_are():
    p = np.tile([0.0005, 0.9995], 100)
    y, by = p > 0.5, np.zeros(200)
    y[0] = True
    assert not metrics.actual_vs_expected(y, p, by)["flagged"].any()
    y[:40] = True
    assert metrics.actual_vs_expected(y, p, by)["flagged"].all()


def test_one_huge_claim_neither_raises_an_alert_nor_hides_an_undercharge():
    rng, level = np.random.default_rng(0), np.arange(20_000) % 4
    y = rng.gamma(rng.poisson(np.where(level == 1, 0.2, 0.1)), 10)
    y[0] = 3000
    table = metrics.actual_vs_expected(y, np.ones(len(y)), level, loss="tweedie")
    assert table["flagged"].tolist() == [False, True, False, False]


def test_a_noisy_level_is_no_finding_and_does_not_hide_a_quiet_one():
    rng, level = np.random.default_rng(0), np.arange(3000) % 3
    flags = np.zeros(3)
    for _ in range(60):
        y = rng.normal(np.array([0, 0.3, 0])[level], np.array([20, 1, 1])[level])
        table = metrics.actual_vs_expected(y, 0 * y, level, loss="squared_error")
        flags += table["flagged"].to_numpy()
    assert flags[0] + flags[2] <= 6
    assert flags[1] >= 54


def test_exact_predictions_raise_nothing():
    y = np.random.default_rng(0).gamma(2, size=300)
    for loss in "squared_error", "gamma":
        assert not metrics.actual_vs_expected(y, y, y, loss=loss)["flagged"].any()


def test_a_curve_that_bends_is_found_though_its_slope_is_right():
    rng = np.random.default_rng(0)
    output = rng.uniform(-2, 2, 6000)
    y = rng.random(6000) < expit(output + 0.6 * np.cos(np.pi * output))
    found = Audit(Outcomes(expit(output), y, Weights.of(np.ones(6000)), None), {}, 10)
    assert not found.slope.excludes(1)
    assert found.bins["flagged"].any()


def test_a_median_may_lie_on_tied_values_but_not_beside_them():
    rng, level = np.random.default_rng(0), np.arange(2000) % 2
    y = rng.exponential(size=2000) * (rng.random(2000) < np.where(level, 0.7, 0.2))
    median = Quantities.of("absolute_error", 0.5, 1)
    outcomes = Outcomes(np.full(2000, 1e-4), y, Weights.of(np.ones(2000)), median)
    found = Audit(outcomes, {"level": Partition(level, ["rare", "common"])}, 1)
    assert found.cells["flagged"].tolist() == [False, True]
