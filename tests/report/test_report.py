import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sk
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline

import epiattn_sklearn as ea
from epiattn_sklearn import model_report
from epiattn_sklearn._base.estimates import Weights
from epiattn_sklearn._glm.objectives.quantities import Quantities
from epiattn_sklearn.metrics._balance import by_part
from epiattn_sklearn.metrics._calibration import Outcomes
from tests.common import loans, quick

COLUMNS = ["debt", "city"]


def text_of(report):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", report.to_html())).split())


@pytest.fixture(scope="module")
def lender():
    X, y, _ = loans(1500)
    model = quick(max_iter=15, monotonic_cst={"debt": 1}).fit(X[COLUMNS][:900], y[:900])
    return model, X[COLUMNS][900:], y[900:]


def test_scores_are_scikit_learns(lender):
    model, X, y = lender
    weight = np.random.default_rng(0).integers(3, size=len(y))
    report = model_report(make_pipeline(model), X, y, sample_weight=weight)
    p, given = model.predict_proba(X)[:, 1], {"sample_weight": weight}
    for column, stated in (
        ("model", p),
        ("constant", 0 * p + np.average(y, weights=weight)),
    ):
        expected = [
            sk.log_loss(y, stated, **given),
            sk.brier_score_loss(y, stated, **given),
            sk.roc_auc_score(y, stated, **given),
            sk.zero_one_loss(y, stated > 0.5, **given),
        ]
        np.testing.assert_allclose(report.scores[column], expected)
    assert report.scores.eval("low < model < high").all()
    assert report.summary[2].startswith("It does better than the base rate")
    assert "debt may only rise" in text_of(report)


def test_a_useless_model_is_not_called_good(lender):
    model, X, y = lender
    summary = " ".join(model_report(model, X, 1 - y).summary)
    assert "does worse than the base rate" in summary
    assert "is miscalibrated" in summary
    assert "most important" not in summary
    assert "cannot tell it from" in model_report(model, X[:5], y[:5]).summary[2]


@pytest.mark.slow
def test_the_rule_its_guarantee_and_the_groups(lender):
    model, X, y = lender
    selective = ea.SelectiveClassifier(
        FrozenEstimator(model), max_error=0.2, max_miss={1: 0.3}
    ).fit(X[:400], y[:400])
    X, y = X[400:], y[400:]
    report = model_report(selective, X, y, by=["city"])
    labels, withheld = selective.predict_with_abstain(X, return_mask=True)
    here = (X["city"] == "Rome").to_numpy()
    for measure, flags in {
        "coverage": ~withheld[here],
        "error": (labels != y)[here & ~withheld],
        "false negatives": labels[here & (y == 1)] == 0,
    }.items():
        exact = binomtest(int(flags.sum()), len(flags))
        found = report.groups.loc["city", "Rome", measure][["value", "low", "high"]]
        np.testing.assert_allclose(found, [flags.mean(), *exact.proportion_ci()])
    assert "certified on 400 calibration rows. With probability 0.9" in text_of(report)
    assert "break the bound" not in repr(report)
    assert "break the bound" in repr(model_report(selective, X, 1 - y))
    outside = text_of(
        model_report(FixedThresholdClassifier(selective, threshold=0.1), X, y)
    )
    assert "guarantee does not hold" in outside
    assert "With probability" not in outside


@pytest.mark.parametrize(
    ("loss", "score"),
    [
        ("squared_error", sk.root_mean_squared_error),
        ("absolute_error", sk.mean_absolute_error),
        ("quantile", lambda *pair: sk.mean_pinball_loss(*pair, alpha=0.8)),
        ("poisson", sk.mean_poisson_deviance),
    ],
)
def test_a_regressor_is_scored_first_by_its_own_loss(lender, loss, score):
    X = lender[1][["debt"]]
    y = np.random.default_rng(0).poisson(30 * np.exp(X["debt"]))
    model = quick(ea.EpiAttentionRegressor, context_columns=[], loss=loss, quantile=0.8)
    first = model_report(model.fit(X, y), X, y).scores.iloc[0]
    best = {"absolute_error": 0.5, "quantile": 0.8}.get(loss)
    constant = np.full(len(y), np.quantile(y, best) if best else y.mean())
    assert first["model"] == pytest.approx(score(y, model.predict(X)))
    assert first["constant"] == pytest.approx(score(y, constant), rel=1e-4)


@pytest.mark.parametrize("loss", ["classes", "poisson", "quantile"])
def test_a_calibrated_models_bins_miss_it_only_by_chance(loss):
    rng, missed = np.random.default_rng(0), []
    for _ in range(30):
        stated, weight = rng.beta(1, 30, 600), rng.uniform(0.2, 1, 600)
        y = {
            "classes": rng.random(600) < stated,
            "poisson": rng.poisson(stated * weight) / weight,
            "quantile": stated + rng.exponential(size=600) - np.log(5),
        }[loss]
        objective = None if loss == "classes" else Quantities.of(loss, 0.8, 1)
        outcomes = Outcomes(stated, y, Weights.of(weight), objective)
        bins = by_part(outcomes, outcomes.bins(10))
        missed += list(~bins.eval("low <= prediction <= high"))
    assert np.mean(missed) < 0.08


def test_three_classes_and_a_file(small, epi, tmp_path):
    report = model_report(epi[3], small[0], small[1][3], by=small[0]["site"])
    assert report.to_html(tmp_path / "r.html") is None
    assert (tmp_path / "r.html").read_text("utf-8") == report.to_html()
    assert "By site" in text_of(report)
    assert " missing " in text_of(report)


def test_bad_arguments_are_named(lender):
    model, X, y = lender
    for options, message in [
        ({"y": y + 1}, "2"),
        ({"y": y[1:]}, "599"),
        ({"X": X[:0], "y": []}, "at least 5 rows"),
        ({"by": "debt"}, "the limit is 50"),
        ({"by": "town"}, "not a column"),
        ({"evidence": pd.DataFrame()}, "result of relevance_evidence"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            model_report(model, **{"X": X, "y": y} | options)


def test_an_unseen_level_is_reported_once_a_call(lender):
    model, X, y = lender
    rule = ea.SelectiveClassifier(FrozenEstimator(model), max_error=0.4).fit(X, y)
    new = X.assign(city=["Atlantis", *X["city"][1:]])
    for call in 2 * [
        lambda: model_report(rule, new, y),
        lambda: rule.predict_with_abstain(new),
    ]:
        with pytest.warns(UserWarning, match="Atlantis") as caught:
            call()
        assert len(caught) == 1


def test_uncertain_cells_are_summed_up_where_five_rows_have_them(lender):
    model, X, y = lender
    X, y = X[:100].astype({"city": object}), y[:100]
    X.iloc[:5, 0], X.iloc[10:14, 1] = np.nan, "Atlantis"
    weight = np.where(np.arange(100) == 0, 2, 1)
    with pytest.warns(ea.UnseenWarning):
        text = text_of(model_report(model, X, y, sample_weight=weight))
    section = text.partition("Uncertain cells")[2].partition("Scores")[0]
    impacts = ea.uncertain_cells(model, X).query("column == 'debt'")["impact"]
    name, kind, share, impact = section.partition("Mean impact")[2].split()
    assert (name, kind, share) == ("debt", "missing", f"{6 / 101:.1%}")
    assert float(impact) == pytest.approx(np.average(impacts, weights=weight[:5]), 0.01)
