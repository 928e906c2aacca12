import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import multilabel_confusion_matrix
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from epiattn_sklearn import SelectiveClassifier, metrics


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    truth = rng.choice(["a", "b", "c"], 300)
    predicted = np.where(rng.random(300) < 0.7, truth, rng.choice(["a", "b"], 300))
    return truth, predicted, rng.random(300).round(1)


def test_each_point_of_the_curve_is_a_rule(rows):
    truth, predicted, confidence = rows
    curve = metrics.risk_coverage_curve(*rows)
    assert len(curve) == 11
    for threshold, coverage, risk in curve.to_numpy():
        withheld = confidence < threshold
        assert risk == pytest.approx(np.mean((truth != predicted)[~withheld]))
        assert risk == pytest.approx(
            metrics.selective_error(truth, predicted, withheld)
        )
        assert coverage == pytest.approx(metrics.coverage(withheld))


def test_the_area_averages_over_the_orders_of_ties():
    wrong, confidence = np.array([0, 1, 0, 0, 1, 1]), np.array([3, 2, 2, 2, 1, 1])
    areas = [
        np.mean(wrong[list(order)].cumsum() / np.arange(1, 7))
        for order in itertools.permutations(range(6))
        if (np.diff(confidence[list(order)]) <= 0).all()
    ]
    area = metrics.area_under_risk_coverage(wrong, np.zeros(6, int), confidence)
    assert area == pytest.approx(np.mean(areas))


def test_reliability_matches_scikit_learn():
    rng = np.random.default_rng(0)
    stated = rng.random(500).round(2)
    y = np.where(rng.random(500) < stated**2, "yes", "no")
    frequency, probability = calibration_curve(
        y, stated, pos_label="yes", n_bins=10, strategy="uniform"
    )
    curve = metrics.reliability_curve(y, stated)
    assert curve["frequency"].to_numpy() == pytest.approx(frequency)
    assert curve["probability"].to_numpy() == pytest.approx(probability)
    assert metrics.expected_calibration_error(y, stated) == pytest.approx(
        1 / 6, abs=0.04
    )


def test_multiclass_calibration_is_of_the_top_label():
    proba = np.tile([0.1, 0.7, 0.2], (4, 1))
    error = metrics.expected_calibration_error(list("aabb"), proba, labels=list("cab"))
    assert error == pytest.approx(0.2)


def test_the_report_matches_confusion_matrices_in_each_group(rows):
    truth, predicted, confidence = rows
    withheld = confidence < 0.4
    groups = pd.Series(["x", None, "w"] * 100, index=np.arange(300)[::-1])
    report = metrics.abstention_report(truth, predicted, withheld, groups=groups)
    assert report.index.names == ["group", "class"]
    assert report["rows"].sum() == 300
    inside = (groups == "x").to_numpy()
    held, answered = (
        multilabel_confusion_matrix(truth[mask], predicted[mask]).reshape(3, 4)
        for mask in (inside & withheld, inside & ~withheld)
    )
    part = report.xs("x")
    counts = part[["withheld_tn", "withheld_fp", "withheld_fn", "withheld_tp"]]
    assert counts.to_numpy().tolist() == held.tolist()
    _, fp, fn, tp = answered.T
    assert part["error"].to_numpy() == pytest.approx(fp / (fp + tp))
    assert (part["miss"] * part["rows"]).to_numpy() == pytest.approx(fn)
    assert (part["coverage"] * part["rows"]).to_numpy() == pytest.approx(fn + tp)


def test_no_answer_has_no_error():
    assert np.isnan(metrics.selective_error([0, 1], [-1, -1], [True, True]))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (metrics.coverage, ([0, -1, 1],), "boolean mask"),
        (metrics.selective_error, ([0, 1], ["0", "1"], [0, 0]), "mix text and numbers"),
        (metrics.selective_error, ([0, 1], [0], [0, 0]), "inconsistent"),
        (metrics.abstention_report, ([0, 1], [0, -1], [0, 1]), "labels of predict"),
        (metrics.risk_coverage_curve, ([0, 1], [0, 1], np.eye(2)), "one number a row"),
        (
            metrics.risk_coverage_curve,
            ([0, 1], [0.2, 0.9], [1, 2]),
            "not probabilities",
        ),
        (metrics.risk_coverage_curve, ([0, 1], [0, 1], [1, np.nan]), "NaN"),
        (metrics.reliability_curve, ([0, 1], [-2.0, 3.0]), "must hold probabilities"),
        (metrics.reliability_curve, ([1, 1], [0.2, 0.9]), "Pass labels="),
    ],
)
def test_bad_input_is_explained(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_scorers_rank_models_in_a_search():
    X, y = make_classification(3000, n_features=5, random_state=0)
    selective = SelectiveClassifier(LogisticRegression(), random_state=0)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), selective),
        [
            {"selectiveclassifier__max_error": [0.08, 0.3]},
            {
                "selectiveclassifier__max_error": [0.3],
                "selectiveclassifier__estimator__C": [1e-4],
            },
        ],
        scoring={
            "coverage": metrics.coverage_scorer,
            "error": metrics.neg_selective_error_scorer,
            "aurc": metrics.neg_aurc_scorer,
            "ece": metrics.neg_ece_scorer,
        },
        refit=False,
        cv=2,
        error_score="raise",
    ).fit(X, 2 * y - 1)
    coverage, error, aurc, ece = (
        search.cv_results_[f"mean_test_{name}"] for name in search.scoring
    )
    assert coverage[0] < coverage[1] == 1
    assert error[1] < error[0] < 0
    assert error[1] < aurc[1] < 0
    assert ece[2] < ece[1] < 0
