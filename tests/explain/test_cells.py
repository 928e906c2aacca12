"""Uncertain cells are found, described in their own terms, and explained."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from scipy.stats import norm
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import epiattn_sklearn as epi
from epiattn_sklearn import plotting, uncertain_cells
from tests.common import loans

pytestmark = pytest.mark.filterwarnings("ignore::epiattn_sklearn.UnseenWarning")

#: The standard deviation of `a` given `b`.
NOISE = 0.3
NAMES = ["column", "value", "kind", "probability", "expected", "low", "high", "impact"]
FORMAT_1 = Path(__file__).parents[1] / "release" / "fixtures" / "format_1"


def rows(n_rows, seed):
    """b tells of a, and c of the size and the day. The truth is 2a + c."""
    rng = np.random.default_rng(seed)
    b, c, noise = rng.normal(size=(3, n_rows))
    days = pd.to_timedelta(np.round(100 * (c + 0.2 * rng.normal(size=n_rows))), "D")
    X = pd.DataFrame(
        {
            "a": 10 + b + NOISE * noise,
            "b": b,
            "c": c,
            "size": np.where(c > 0, "large", "small"),
            "day": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + days,
            "often": np.where(rng.random(n_rows) < 0.3, np.nan, rng.random(n_rows)),
        },
        index=pd.Index(np.arange(n_rows)[::-1] + 1000, name="id"),
    )
    return X, (2 * (X["a"] - 10) + c).to_numpy()


def damaged(n_rows=12):
    """The first three rows have a missing, a slipped and an unseen cell."""
    X = rows(n_rows, 1)[0]
    X.iloc[0, 0] = np.nan
    X.iloc[1, 0] *= 10
    X.iloc[2, 3] = "huge"
    return X


@pytest.fixture(scope="module")
def regressor():
    X, truth = rows(1500, 0)
    y = truth + 0.2 * np.random.default_rng(0).normal(size=len(X))
    model = epi.EpiAttentionRegressor(context_columns=[], max_iter=3, random_state=0)
    return model.fit(X, y)


def test_each_kind_is_listed_with_its_value(regressor):
    X, whole = damaged(), rows(12, 1)[0]
    found = uncertain_cells(regressor, X)
    assert list(found) == NAMES
    pd.testing.assert_index_equal(found.index, X.index[:3])
    assert list(found["column"]) == ["a", "a", "size"]
    assert list(found["kind"]) == ["missing", "conflict", "unseen"]
    assert list(found["value"][1:]) == [X["a"].iloc[1], "huge"]
    assert (found["probability"] > 0.9).all()
    assert_allclose(list(found["expected"][:2]), 10 + X["b"][:2], atol=0.15)
    assert found["expected"].iloc[2] == whole["size"].iloc[2]
    assert found[["low", "high"]].iloc[2].isna().all()
    # The model takes the slip as given, so that is what knowing the cell would undo.
    undone = regressor.predict(X[1:2]) - regressor.predict(X[1:2].assign(a=found.low))
    assert_allclose(found["impact"].iloc[1], undone)


def test_intervals_and_impacts_are_those_of_the_normal_distribution(regressor):
    X = rows(1000, 2)[0]
    found = uncertain_cells(regressor, X.assign(a=np.nan)).query("column == 'a'")
    low, high = found[["low", "high"]].to_numpy(float).T
    assert 0.86 < X["a"].between(low, high).mean() < 0.94
    width = 2 * norm.ppf(0.95) * NOISE
    assert_allclose(np.median(high - low), width, rtol=0.12)
    assert_allclose(found["impact"].median(), 2 * width, rtol=0.12)


def test_a_wrong_neighbour_does_not_mislead(regressor):
    X = rows(40, 3)[0]
    found = uncertain_cells(regressor, X.assign(c=X["c"] + 50, size=None))
    sizes = found.query("column == 'size'")["expected"]
    assert (sizes == X["size"]).mean() > 0.8


def test_dates_come_back_as_dates_in_their_zone(regressor):
    X = rows(200, 4)[0]
    holed = X.assign(day=X["day"].mask(np.arange(200) > 0))
    found = uncertain_cells(regressor, holed).query("kind == 'missing'")
    assert {str(day.tz) for day in found["expected"]} == {"Asia/Tokyo"}
    assert 0.8 < X["day"][1:].between(found["low"], found["high"]).mean() < 0.98
    number, date = uncertain_cells(regressor, holed[1:2].assign(a=np.nan))["value"]
    assert (type(number), date) == (float, pd.NaT)


def test_clean_rows_are_seldom_listed(regressor):
    X = rows(2000, 5)[0]
    found = uncertain_cells(regressor, X)
    assert found.index.nunique() < 40
    assert (found["kind"] == "conflict").all()
    none = uncertain_cells(regressor, X.drop(found.index)[:5])
    assert (list(none), len(none)) == (NAMES, 0)


def test_a_row_does_not_depend_on_the_others_or_their_container(regressor):
    X = damaged(3000)
    X.iloc[-1, 1] = np.nan
    whole = uncertain_cells(regressor, X)
    alone = [uncertain_cells(regressor, X.iloc[[i]]) for i in (0, 1, 2, -1)]
    pd.testing.assert_frame_equal(whole.loc[X.index[[0, 1, 2, -1]]], pd.concat(alone))
    polar = uncertain_cells(regressor, pl.from_pandas(X[:3]))
    assert list(polar.index) == [0, 1, 2]
    assert_allclose(polar["impact"], whole["impact"][:3])


@pytest.fixture(scope="module")
def survival():
    X, truth = rows(600, 0)
    X, time = X[["a", "b", "c"]], np.random.default_rng(0).exponential(np.exp(-truth))
    y = pd.DataFrame({"event": time < 3, "time": time.clip(max=3)})
    model = epi.EpiAttentionSurvival(max_iter=2, random_state=0)
    return make_pipeline(StandardScaler(), model).fit(X, y)


def test_survival_and_wrappers(survival):
    new = damaged()[["a", "b", "c"]]
    found = uncertain_cells(FrozenEstimator(survival), new)
    assert list(found.index) == list(new.index[:2])
    assert list(found["column"]) == ["a", "a"]
    at_one = uncertain_cells(make_pipeline(survival[0], survival[1].at(1.0)), new)
    pd.testing.assert_frame_equal(found, at_one)
    assert found["impact"].iloc[0] == pytest.approx(4 * 1.645 * NOISE, rel=0.35)


def test_a_model_that_cannot_judge_cells_says_why():
    X, y = rows(100, 0)
    card = epi.ScorecardRegressor(epi.EpiAttentionRegressor(max_iter=1)).fit(X, y)
    with pytest.raises(TypeError, match="Pass the network that it came from"):
        uncertain_cells(card, X)
    few = epi.SelfEpiAttentionRegressor(max_iter=1, early_stopping=False)
    with pytest.raises(ValueError, match=r"before release 0\.4, or on too few rows"):
        uncertain_cells(few.fit(X[["a", "b"]][:15], y[:15]), X[["a", "b"]])
    old = epi.load(FORMAT_1 / "EpiAttentionClassifier.safetensors")
    with pytest.raises(ValueError, match="Fit it again"):
        uncertain_cells(old, loans(20)[0])
    assert epi.drift_report(old, loans(20)[0])["conflicts"].isna().all()


def test_the_figure_draws_the_cells_that_matter_most(regressor):
    X = damaged().set_axis(["$x$"] * 12)
    plot = plotting.plot_uncertain_cells(regressor, X, max_rows=2)
    listed = uncertain_cells(regressor, X)
    pd.testing.assert_frame_equal(plot.data, listed.iloc[[1, 0]])
    assert [text.get_text() for text in plot.ax.get_yticklabels()] == [r"\$x\$"] * 2
    assert plot.ax.texts[1].get_text().startswith("missing\n\N{RIGHTWARDS ARROW} 10.")
    none = plotting.plot_uncertain_cells(regressor, X[3:])
    assert none.ax.texts[0].get_text() == "No cell is uncertain"
    pyplot.close("all")


def labels(truth, n_classes, seed=0):
    score = truth + np.random.default_rng(seed).logistic(size=len(truth))
    return np.digitize(score, [0] if n_classes == 2 else [-1, 1])


@pytest.fixture(
    scope="module",
    params=[
        (epi.SelfEpiAttentionClassifier, {"cell_error_rate": 0.005}, 3),
        (epi.EpiAttentionClassifier, {"context_columns": ["size"]}, 2),
        (epi.EpiAttentionClassifier, {"context_columns": []}, 2),
        (epi.UncertaintyAttentionClassifier, {}, 2),
    ],
    ids=["self", "one context", "no context", "uncertainty"],
)
def fitted(request):
    cls, options, n_classes = request.param
    X, truth = rows(500, 0)
    return cls(max_iter=2, random_state=0, **options).fit(X, labels(truth, n_classes))


def test_shap_values_add_up_to_the_answer(fitted):
    X, background = damaged(4), damaged(8)
    explanation = fitted.explain(X)
    assert explanation.inferred["a"].iloc[0]
    is_apart = not {*fitted.context_columns_} & {*fitted.feature_columns_}
    for grouped in {False, is_apart}:
        found = epi.shap_values(fitted, X, background=background, group_context=grouped)
        assert_allclose(found.base_values + found.values.sum(1), explanation.output)
        assert str(found.display_data[0, 0]) == "inferred (was missing)"
        assert float(found.display_data[3, 0]) == X["a"].iloc[3]


def test_an_inferred_cell_is_never_a_reason(fitted):
    X = rows(20, 6)[0].assign(a=np.nan)
    found = epi.reasons(fitted, X, k=6, reference=rows(20, 7)[0])
    assert len(found)
    assert "a" not in set(found["reason"])
    pooled = epi.reasons(fitted, X, codes={"both": ["a", "c"]}, k=6)
    assert {value[:4] for value in pooled.query("reason == 'both'")["value"]} == {
        "c = "
    }


def test_inferred_cells_are_marked_wherever_terms_are_shown(fitted):
    X = damaged(30)
    explanation, mark = fitted.explain(X), "inferred (was missing)"
    top = explanation[0].top(6)
    assert list(top["column"][top["inferred"]]) == ["a"]
    assert mark in repr(explanation[0])
    assert "inferred (was huge)" in explanation[2]._repr_html_()
    assert "inferred" in repr(explanation[:3])
    assert "inferred" not in repr(explanation[3:5])
    assert str(explanation.to_shap().display_data[0, 0]) == mark
    bars = plotting.plot_waterfall(fitted, X).data
    assert bars.loc["a", "value"] == mark
    assert list(bars.index[bars["low"].isna()]) == ["a"]
    pyplot.close("all")


def test_the_waterfall_leads_from_the_mean_prediction_to_that_of_the_row():
    X, truth = rows(500, 0)
    model = epi.SelfEpiAttentionClassifier(max_iter=2, random_state=0)
    model.fit(X, labels(truth, 2))
    new = X[X["b"] > 0.5][:30].assign(a=np.nan)
    bars = plotting.plot_waterfall(model, new, scale="probability").data
    risk = model.predict_proba(new)[:, 1]
    assert_allclose(
        [bars["start"].iloc[0], bars["end"].iloc[-1]], [risk.mean(), risk[0]]
    )
    assert "averaging over draws" not in bars.index
    pyplot.close("all")


@pytest.mark.parametrize("target", ["mean", "count", 2, 3])
def test_intervals_hold_the_truth_when_the_strongest_column_is_missing(target):
    (X, score), (new, truth) = rows(3000, 0), rows(1000, 8)
    # Without b, nothing tells of a.
    X, new = X[["a", "c"]], new[["a", "c"]]
    options = {"context_columns": [], "max_iter": 2, "random_state": 0}
    rng, model = np.random.default_rng(1), epi.EpiAttentionClassifier(**options)
    if target == "mean":
        model, y = epi.EpiAttentionRegressor(**options), rng.normal(score)
    elif target == "count":
        model = epi.EpiAttentionRegressor(loss="poisson", **options)
        y, truth = rng.poisson(np.exp(score / 3)), np.exp(truth / 3)
    elif target == 2:
        y, truth = labels(score, 2, 1), expit(truth)
    else:
        y = (np.outer(score, [-0.5, 0, 0.5]) + rng.gumbel(size=(3000, 3))).argmax(1)
        truth = softmax(np.outer(truth, [-0.5, 0, 0.5]), axis=1)
    model.fit(X, y)
    ends = epi.confidence_interval(model, new.assign(a=np.nan), confidence_level=0.9)
    is_held = (ends[..., 0] <= truth) & (truth <= ends[..., 1])
    assert 0.85 < is_held.mean() < 0.96
    whole = epi.confidence_interval(model, new, confidence_level=0.9)
    assert np.median(np.diff(whole) / np.diff(ends)) < 0.3


def test_a_survival_curve_infers_cells_as_the_prediction_does(survival):
    model, new = survival, rows(3, 9)[0][["a", "b", "c"]]
    holed = new.assign(a=np.nan, b=np.nan)
    whole, drawn = (plotting.plot_survival(model, X[:1]).data for X in (new, holed))
    chances = model[-1].predict_survival_function(model[0].transform(holed), drawn.time)
    assert_allclose(drawn["survival"], chances[0])
    assert (drawn.high - drawn.low).mean() > 2 * (whole.high - whole.low).mean()
    pyplot.close("all")


def test_drift_names_the_column_that_conflicts(regressor):
    X = rows(600, 10)[0]
    assert epi.drift_report(regressor, X)["conflicts"].max() < 0.02
    report = epi.drift_report(regressor, X.assign(a=X["a"] * 100))
    assert list(report.index[report["drifted"]]) == ["a"]
    assert report["conflicts"]["a"] > 0.95 > 0.02 > report["conflicts"].drop("a").max()
    # A faulty join leaves each column's distribution as it was.
    joined = epi.drift_report(regressor, X.assign(c=X["c"].to_numpy()[::-1]))
    assert joined["conflicts"].idxmax() == "c"
    assert {"c"} <= set(joined.index[joined["drifted"]]) <= {"c", "day"}
    assert "at odds" in plotting.plot_drift(joined).ax.texts[0].get_text()
    pyplot.close("all")


def test_the_checks_allow_for_inferred_cells():
    X, truth = rows(500, 0)
    model = epi.EpiAttentionClassifier(context_columns=[], max_iter=2, random_state=0)
    model.fit(X, y := labels(truth, 2))
    holed = X[:60].assign(a=np.nan, b=np.nan)
    # With no context the gates are constant, and SHAP values are centred terms.
    losses = epi.faithfulness(model, holed, y[:60], max_rows=3).losses["log_loss"]
    assert losses["frozen gates"] == pytest.approx(losses["model"])
    compared = epi.compare_with_shap(model, holed[:5], background=X[:50])
    centre = model.explain(X[:50]).to_frame().mean()
    expected = model.explain(holed[:5]).to_frame() - centre
    assert_allclose(compared.shap, expected, atol=1e-9)
    assert list(compared.disagreements["inferred"]) == [2] * 5
