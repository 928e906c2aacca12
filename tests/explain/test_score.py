"""The score's drift is flagged when it is real, and only then."""

import copy

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from epiattn_sklearn import SelectiveClassifier, drift_report
from epiattn_sklearn._base.estimates import Weights
from epiattn_sklearn._explain.drift.chance import score_drift
from tests.common import loans, quick


@pytest.fixture(scope="module")
def lender():
    return quick(max_iter=20).fit(*loans(1000)[:2])


@pytest.mark.parametrize("spread", [0, 1])
def test_chance_is_seldom_flagged_and_a_shift_nearly_always(spread):
    rng = np.random.default_rng(0)

    def sample(n_rows, shift):
        weights = Weights.of(rng.lognormal(0, spread, n_rows))
        return rng.normal(shift, size=(n_rows, 1)).round(1), weights

    def flags(shift):
        pairs = ((sample(1500, 0), sample(600, shift)) for _ in range(200))
        return sum(score_drift(*pair, 0.02)["score_drifted"] for pair in pairs)

    assert flags(0) <= 4
    assert flags(0.5) >= 180


def test_the_score_can_drift_while_no_column_does(lender):
    then, now = loans(2000, seed=1)[0], loans(2000, seed=2)[0]
    assert not drift_report(lender, now, reference=then).attrs["score_drifted"]
    assert drift_report(lender, now).attrs == {}
    ranks = now["debt"].argsort().argsort()
    now = now.assign(income=now["income"].sort_values().to_numpy()[ranks])
    report = drift_report(lender, now, reference=then)
    assert not report["drifted"].any()
    assert report.attrs["score_drifted"]
    before, after = (lender.predict_proba(X)[:, 1] for X in (then, now))
    assert report.attrs["score_shift"] == pytest.approx(after.mean() - before.mean())
    edges = [0, *np.quantile(before, np.arange(1, 10) / 10), 1]
    p, q = (np.histogram(s, edges)[0].clip(0.5) / len(s) for s in (before, after))
    assert report.attrs["score_psi"] == pytest.approx((q - p) @ np.log(q / p), rel=0.05)


def test_a_recalibrated_score_is_the_one_watched_and_it_puts_a_bound_in_doubt(lender):
    X, y, _ = loans(1000, seed=1)
    model = CalibratedClassifierCV(FrozenEstimator(lender)).fit(X, y)
    rule = SelectiveClassifier(FrozenEstimator(model), max_error=0.3).fit(X, y)
    low = X[X["debt"] < 0]
    with pytest.warns(UserWarning, match="the score has drifted"):
        report = drift_report(rule, X, reference=low)
    shift = model.predict_proba(X)[:, 1].mean() - model.predict_proba(low)[:, 1].mean()
    assert report.attrs["score_shift"] == pytest.approx(shift)


def test_counts_are_rows_if_the_model_reads_them_so(lender):
    X = loans(10, seed=1)[0].assign(owner=True)
    given = {"sample_weight": np.full(10, 100), "reference": loans(500, seed=2)[0]}
    counting = copy.deepcopy(lender).set_params(frequency_weights=True)
    for model, is_flagged in (lender, False), (counting, True):
        report = drift_report(model, X, **given)
        assert report["drifted"]["owner"] == report.attrs["score_drifted"] == is_flagged
    with pytest.raises(ValueError, match="reference_weight needs"):
        drift_report(lender, X, reference_weight=np.ones(10))
