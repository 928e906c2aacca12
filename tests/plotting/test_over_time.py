import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.duration.survfunc import SurvfuncRight

from epiattn_sklearn import EpiAttentionSurvival, effects
from epiattn_sklearn.plotting._survival import (
    plot_hazard_ratio,
    plot_relevance_over_time,
    plot_survival,
)
from examples.benchmarks.cohorts import make_cohort
from tests.common import quick

X, Y = make_cohort("fades", 1200, 0)


@pytest.fixture(scope="module")
def model():
    return quick(EpiAttentionSurvival, max_iter=8).fit(X, Y)


@pytest.fixture(autouse=True)
def _closed():
    yield
    pyplot.close("all")


def middles(data):
    return (data["start"] + data["end"]) / 2


def test_survival_curves_are_means_beside_kaplan_and_meiers(model):
    plot = plot_survival(model, X, Y, by=X["treated"].map({True: "$a$", False: "_b"}))
    plot.figure.draw_without_rendering()
    data, rows = plot.data.query("group == '$a$'"), X["treated"]
    expected = model.predict_survival_function(X[rows], data["time"]).mean(axis=0)
    assert_allclose(data["survival"], expected)
    oracle = SurvfuncRight(Y["time"][rows], Y["event"][rows])
    last = oracle.surv_times.searchsorted(data["time"][1:], "right") - 1
    assert_allclose(data["observed"][1:], oracle.surv_prob[last])
    # A model of these rows is about as sure of their mean as their own curve is.
    ratio = (data["high"] - data["low"])[1:] / (3.92 * oracle.surv_prob_se[last])
    assert ratio.between(0.75, 1.3).all()
    assert list(plot_survival(model, X[4:7]).data["group"].unique()) == [4, 5, 6]


def test_the_hazard_ratio_is_the_views(model):
    data = plot_hazard_ratio(model, X, "treated").data
    assert data["high"].iloc[-1] < data["low"].iloc[0]
    rows = X[:200].assign(treated=[False, True] * 100)
    for time, (_, line) in zip(middles(data)[::5], data[::5].iterrows(), strict=True):
        found = effects(model.at(time), rows).query("column == 'treated'").iloc[1]
        expected = np.exp(2 * found[["effect", "low", "high"]].astype(float))
        assert_allclose(line[["hazard_ratio", "low", "high"]], expected, rtol=0.02)
    usual = plot_hazard_ratio(model, X, "age").data
    quartiles = X["age"].quantile([0.25, 0.75], interpolation="nearest").tolist()
    pd.testing.assert_frame_equal(
        usual, plot_hazard_ratio(model, X, "age", quartiles).data
    )


def test_relevance_is_the_views(model):
    data = plot_relevance_over_time(model, X, max_features=3).data
    assert set(data["feature"]) == {"age", "marker", "treated"}
    own = data.query("feature == 'treated'")
    views = map(model.at, middles(own))
    expected = [v.feature_relevance(X, kind="context")["treated"].mean() for v in views]
    assert_allclose(own["relevance"], expected)
    assert data.eval("low <= relevance <= high").all()


def test_bad_arguments(model):
    with pytest.raises(TypeError, match="needs a survival model"):
        plot_survival(model.at(1), X)
    with pytest.raises(ValueError, match="the limit is 8"):
        plot_survival(model, X, by="age")
    with pytest.raises(ValueError, match="say nothing of 99"):
        plot_hazard_ratio(model, X, "age", (0, 99))
    rows = X[["age"]][:200] * 10 + 50
    pipeline = make_pipeline(StandardScaler(), quick(EpiAttentionSurvival))
    with pytest.raises(ValueError, match="earlier steps"):
        plot_hazard_ratio(pipeline.fit(rows, Y[:200]), rows, "age")
    found = plot_hazard_ratio(pipeline, rows, "age", (45, 55)).data["hazard_ratio"]
    assert found.between(1.2, 2.5).all()
