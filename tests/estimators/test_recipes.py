"""The recipes of docs/decisions.md keep their promises."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame
from scipy.special import expit
from sklearn.model_selection import FixedThresholdClassifier

from epiattn_sklearn import SelectiveClassifier, metrics
from tests.common import quick


def patients(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"marker": rng.normal(size=n_rows)})
    X["ward"] = rng.choice(["a", "b"], n_rows)
    risk = expit(1.5 * X["marker"] - 4 + (X["ward"] == "b")).to_numpy()
    return X, (rng.random(n_rows) < risk).astype(int), risk


@pytest.fixture(scope="module")
def triage():
    inner = FixedThresholdClassifier(quick(max_iter=6), threshold=0.1)
    model = SelectiveClassifier(inner, max_error={0: 0.02, 1: 0.7}, random_state=0)
    return model.fit(*patients(8000, 0)[:2])


def test_a_rare_outcome_is_ruled_out_and_ruled_in(triage):
    X, _, risk = patients(20_000, 1)
    answers = triage.predict_with_abstain(X)
    assert risk[answers == 0].mean() <= 0.02
    assert risk[answers == 1].mean() >= 0.3
    assert (answers == 0).mean() > 0.3
    assert (answers == 1).sum() > (risk > 0.5).sum()


def test_a_metric_frame_gives_each_groups_coverage_and_error(triage):
    X, y, _ = patients(2000, 2)
    answers, withheld = triage.predict_with_abstain(X, return_mask=True)
    frame = MetricFrame(
        metrics={
            "coverage": lambda truth, labels, withheld: metrics.coverage(withheld),
            "error": metrics.selective_error,
        },
        y_true=y,
        y_pred=triage.predict(X),
        sensitive_features=X["ward"],
        sample_params={name: {"withheld": withheld} for name in ("coverage", "error")},
    )
    for ward, line in frame.by_group.iterrows():
        here = (X["ward"] == ward).to_numpy()
        assert line["coverage"] == pytest.approx((answers[here] != -1).mean())
        assert line["error"] == pytest.approx((answers != y)[here & ~withheld].mean())
