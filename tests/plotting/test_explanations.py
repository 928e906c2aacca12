import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from sklearn.pipeline import make_pipeline

from epiattn_sklearn import (
    SelfEpiAttentionClassifier,
    compare_with_shap,
    faithfulness,
    relevance_by_group,
)
from epiattn_sklearn.plotting import (
    plot_deletion,
    plot_effect,
    plot_model,
    plot_relevance,
    plot_relevance_by_group,
    plot_shap_comparison,
    plot_waterfall,
)

FORMULA = r"$\oops{$ <b>"
FIGURES = {
    "heat map": lambda m, X, y, **o: plot_relevance(m, X, y, **o),
    "dots": lambda m, X, y, **o: plot_relevance_by_group(m, X, y, **o),
    "levels": lambda m, X, y, **o: plot_relevance_by_group(m, X, "_band $", **o),
    "waterfall": lambda m, X, y, **o: plot_waterfall(m, X, **o),
    "effect": lambda m, X, y, **o: plot_effect(m, X, FORMULA, by="_band $", **o),
    "ranking": lambda m, X, y, **o: plot_shap_comparison(
        compare_with_shap(m, X[:3], background=X[:3]), **o
    ),
}


def texts(plot):
    """Render the figure, which fails on a bad formula, and return what it says."""
    plot.figure.draw_without_rendering()
    return [text.get_text().replace(r"\$", "$") for text in plot.figure.findobj(Text)]


@pytest.mark.parametrize("name", FIGURES)
def test_users_text_stays_text_on_the_given_axes(awkward, name):
    model, X, y = awkward
    figure, ax = pyplot.subplots()
    plot = FIGURES[name](make_pipeline(model), X, y, ax=ax)
    assert plot.ax is ax
    assert pyplot.get_fignums() == [figure.number]
    assert any(FORMULA in text for text in texts(plot))


def test_heat_map_sorts_by_class_and_averages_many_rows(small, epi):
    X, y = pd.concat([small[0]] * 8, ignore_index=True), np.tile(small[1][3], 8)
    plot = plot_relevance(epi[3], X, y, max_features=2)
    groups, rows = (plot.data.index.get_level_values(n) for n in ("group", "row"))
    assert list(groups) == sorted(y) == list(y[rows])
    relevance = epi[3].feature_relevance(X)
    np.testing.assert_allclose(plot.data, relevance.loc[rows, plot.data.columns])
    mesh = plot.ax.collections[0]
    widths = np.diff(mesh.get_coordinates()[0, :, 0])
    assert len(widths) < 610
    np.testing.assert_allclose(mesh.get_array() @ widths, plot.data.sum())
    assert "Top 2 of 3 features" in texts(plot)


def test_heat_map_puts_like_rows_together(switch):
    model, task = switch
    data = plot_relevance(model, task.data, np.zeros(600), kind="context").data
    levels = task.data["g"].to_numpy()[data.index.get_level_values("row")]
    assert (levels[1:] != levels[:-1]).sum() == 3
    assert data.mean().is_monotonic_decreasing


def test_heat_map_of_one_row_uses_the_predicted_class(small, epi):
    plot = plot_relevance(epi[3], small[0][:1])
    assert list(plot.data.index) == [(*epi[3].predict(small[0][:1]), small[0].index[0])]


def test_group_figure_holds_the_largest_groups(small, epi):
    X, by = small[0], np.minimum(np.arange(300) // 5, 40)
    plot = plot_relevance_by_group(epi[2], X, by, kind="context")
    table = relevance_by_group(epi[2], X, by, kind="context")
    pd.testing.assert_frame_equal(plot.data, table.loc[plot.data.index])
    assert 40 in plot.data.index.unique("group")
    assert any("30 largest of 41" in text for text in texts(plot))


@pytest.mark.parametrize(("n_classes", "label"), [(2, None), (2, 0), (3, "mid")])
def test_waterfall_runs_from_intercept_to_output(small, epi, n_classes, label):
    model, X = epi[n_classes], small[0]
    data = plot_waterfall(model, X, row=-2, label=label, max_columns=2).data
    explanation = model.explain(X[-2:])
    ends = np.array([explanation.intercept, explanation.output[0]])
    ends = ends[:, 1] if n_classes == 3 else -ends if label == 0 else ends
    np.testing.assert_allclose([data["start"].iloc[0], data["end"].iloc[-1]], ends)
    assert data.index[-1] == "3 other columns"
    gates = explanation.relevance.iloc[0].reindex(data.index)
    np.testing.assert_allclose(data["relevance"], gates)


@pytest.mark.parametrize(("n_classes", "label"), [(2, 1), (2, 0), (3, "low")])
def test_effect_is_the_mean_contribution_at_each_value(small, epi, n_classes, label):
    model, X = epi[n_classes], small[0][:90]
    data = plot_effect(model, X, "b", by="site", label=label).data
    point = data[data["group"] == "south"].iloc[5]
    terms = model.explain(X[X["site"] == "south"].assign(b=point["value"])).to_frame()
    expected = terms["b", label] if n_classes == 3 else terms["b"] * (2 * label - 1)
    assert point["contribution"] == pytest.approx(expected.mean())
    assert data["group"].nunique(dropna=False) == 4


def test_effect_of_dates_spans_and_levels(awkward):
    _, X, y = awkward
    model = SelfEpiAttentionClassifier(max_iter=1, random_state=0).fit(X, y)
    dates = plot_effect(model, X, "joined").data["value"]
    assert dates.between(X["joined"].min(), X["joined"].max()).all()
    assert "waited, in days" in texts(plot_effect(model, X, "waited"))
    assert {r"$\bad{$", "_no"} <= set(texts(plot_effect(model, X, "_band $", by=y)))
    with pytest.raises(ValueError, match="only missing values"):
        plot_effect(model, X[:1], "joined")


def test_checks_are_drawn_from_their_numbers(small, epi):
    X, y = small[0][:8], small[1][2][:8]
    comparison = compare_with_shap(epi[2], X, background=X)
    ranking = plot_shap_comparison(comparison)
    np.testing.assert_allclose(ranking.data.sum(), 1)
    widths = [bar.get_width() for bar in ranking.ax.patches]
    np.testing.assert_allclose(widths, ranking.data.T.to_numpy().ravel())
    rows = plot_shap_comparison(comparison, kind="rows")
    assert [patch.get_data().values.sum() for patch in rows.ax.patches] == [8, 8]
    plot = plot_deletion(faithfulness(epi[2], X, y, background=X))
    heights = np.concatenate([line.get_ydata() for line in plot.ax.lines])
    np.testing.assert_array_equal(heights, plot.data["change"])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda m, X: plot_waterfall(m, X, row=300), "a position among 300 rows"),
        (lambda m, X: plot_waterfall(m, X, label="yes"), "not a class"),
        (lambda m, X: plot_effect(m, X, "town"), "not a column of the model"),
        (lambda m, X: plot_effect(m, X, "a", scale="log"), "scale must be"),
        (lambda m, X: plot_model(m, X, max_columns=101), "from 1 to 100"),
        (lambda m, X: plot_waterfall(m, X[:5], scale="probability"), "at least 20"),
        (lambda m, X: plot_waterfall(m, X, reference=X), "serves only"),
        (lambda m, X: plot_waterfall(m, X, names={"d": "D"}), "names names 'd'"),
        (lambda m, X: plot_relevance(m, X, X["a"]), "at most 30"),
        (lambda m, X: plot_relevance(m, X, max_features=0), "max_features"),
        (lambda m, X: plot_deletion(m), "result of faithfulness"),
        (lambda m, X: plot_shap_comparison(m), "result of compare_with_shap"),
    ],
)
def test_bad_arguments_leave_no_figure(small, epi, draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw(epi[2], small[0])
    assert not pyplot.get_fignums()
