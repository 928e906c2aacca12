import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.stats import binomtest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from epiattn_sklearn import (
    SelectiveClassifier,
    UncertaintyAttentionClassifier,
    feature_relevance,
    metrics,
    plotting,
)

NOT_A_FORMULA = r"_$\oops{$ <b>"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def data():
    X, y = make_classification(1500, n_features=4, random_state=0)
    X = pd.DataFrame(X, columns=["a", "b", "c", NOT_A_FORMULA], index=range(7, 1507))
    return X, np.array(["no", NOT_A_FORMULA])[y]


@pytest.fixture(scope="module")
def selective(data):
    model = SelectiveClassifier(LogisticRegression(), max_error=0.1, random_state=0)
    return model.fit(*data)


@pytest.fixture(scope="module")
def pipeline(data):
    scaler = StandardScaler().set_output(transform="pandas")
    model = UncertaintyAttentionClassifier(n_estimators=2, n_draws=4, random_state=0)
    return make_pipeline(scaler, model).fit(*data)


def test_risk_coverage_draws_its_data_and_the_certified_rule(data, selective):
    X, y = data
    _, ax = pyplot.subplots()
    plot = plotting.plot_risk_coverage({NOT_A_FORMULA: selective}, X, y, ax=ax)
    plot.figure.canvas.draw()
    curve, rule = ax.lines
    assert plot.ax is ax
    assert (curve.get_xydata() == plot.data[["coverage", "risk"]]).all(axis=None)
    assert plot.data["risk"].iloc[-1] == pytest.approx(1 - selective.score(X, y))
    assert rule.get_xdata() == np.mean(selective.predict_with_abstain(X) != "abstain")
    assert ax.get_legend().get_texts()[0].get_text().startswith("_")


def test_risk_coverage_ranks_by_the_criterion(data, pipeline):
    X, y = data
    plot = plotting.plot_risk_coverage(pipeline, X, y, criterion="std")
    spread = plotting.plot_spread(pipeline, X).data["std"]
    assert plot.data["threshold"].iloc[0] == -spread.min()


def test_reliability_has_exact_intervals(data, selective):
    plot = plotting.plot_reliability(selective, *data, n_bins=4)
    plot.figure.canvas.draw()
    assert plot.data["rows"].sum() == 1500
    for line in plot.data.itertuples():
        test = binomtest(round(line.frequency * line.rows), line.rows)
        assert (line.low, line.high) == pytest.approx(test.proportion_ci())


def test_outcomes_by_class_match_the_report(data, selective):
    X, y = data
    plot = plotting.plot_outcomes(selective, X, y, by=y)
    plot.figure.canvas.draw()
    _, withheld = selective.predict_with_abstain(X, return_mask=True)
    report = metrics.abstention_report(y, selective.predict(X), withheld)
    assert plot.data["wrong"].tolist() == pytest.approx(report["miss"].tolist())
    assert (1 - plot.data["withheld"]).tolist() == pytest.approx(
        report["coverage"].tolist()
    )
    assert sum(bar.get_width() for bar in plot.ax.patches) == pytest.approx(2)


def test_outcomes_name_a_missing_group(data, selective):
    X, y = data
    plot = plotting.plot_outcomes(selective, X, y, by=np.where(X.a > 0, "north", None))
    assert [t.get_text() for t in plot.ax.get_yticklabels()] == ["north", "missing"]


def test_outcomes_take_a_rule_through_a_pipeline(data, pipeline):
    plot = plotting.plot_outcomes(pipeline, *data, coverage=0.6)
    assert plot.data["withheld"].item() == pytest.approx(0.4, abs=0.1)


def test_spread_marks_the_wrong_rows(data, pipeline):
    X, y = data
    plot = plotting.plot_spread(pipeline, X, y)
    plot.figure.canvas.draw()
    assert plot.data.index.equals(X.index)
    assert len(plot.ax.collections[1].get_offsets()) == np.sum(pipeline.predict(X) != y)


def test_relevance_spread_shows_the_chosen_row(data, pipeline):
    X, _ = data
    plot = plotting.plot_relevance_spread(pipeline, X, row=-2)
    plot.figure.canvas.draw()
    expected = feature_relevance(pipeline, X).iloc[-2].sort_values(ascending=False)
    assert plot.data["relevance"].to_dict() == pytest.approx(expected.to_dict())
    assert plot.data.index.tolist() == expected.index.tolist()


def test_bad_input_is_refused_before_a_figure_opens(data, selective, pipeline):
    X, y = data
    with pytest.raises(ValueError, match="among 1500 rows"):
        plotting.plot_relevance_spread(pipeline, X, row=1500)
    with pytest.raises(ValueError, match="at most 50"):
        plotting.plot_outcomes(selective, X, y, by=X["a"])
    with pytest.raises(ValueError, match="criterion must be"):
        plotting.plot_risk_coverage(selective, X, y, criterion="entropy")
    assert not pyplot.get_fignums()
