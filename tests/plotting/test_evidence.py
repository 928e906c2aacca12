import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

from epiattn_sklearn import EpiAttentionClassifier, relevance_evidence
from epiattn_sklearn.plotting import plot_evidence, plot_pair

FORMULA, LEVEL = r"$\oops{$ <b>", r"_$\no{$"


def examine(slope):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({FORMULA: rng.normal(size=900), "$w$": [LEVEL, "b", None] * 300})
    y = slope * X[FORMULA] * (X["$w$"] == LEVEL) > rng.logistic(size=900)
    model = EpiAttentionClassifier(n_estimators=1, max_iter=15)
    return relevance_evidence(model, X, y, cv=2, random_state=0)


@pytest.fixture(scope="module")
def evidence():
    return examine(3)


def texts(plot):
    plot.figure.draw_without_rendering()
    return "\n".join(t.get_text() for t in plot.figure.findobj(Text)).replace(
        r"\$", "$"
    )


def test_bars_are_the_supported_pairs(evidence):
    ax = pyplot.subplots()[1]
    plot = plot_evidence(evidence, ax=ax)
    assert [bar.get_width() for bar in ax.patches] == evidence.pairs.strength.tolist()
    assert f"{FORMULA} by $w$" in texts(plot)


def test_curves_follow_the_levels(evidence):
    plot = plot_pair(evidence, "$w$", FORMULA)
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in plot.ax.lines[:3]]
    np.testing.assert_allclose(slopes, [3, 0, 0], atol=1.5)
    for words in (f"{LEVEL} (300 rows)", "missing (300 rows)", FORMULA, "support"):
        assert words in texts(plot)


def test_a_categorical_feature_by_ranges(evidence):
    plot = plot_pair(evidence, FORMULA, "$w$")
    assert set(plot.data["value"]) == {LEVEL, "b"}
    assert texts(plot).count(" to ") == 4


def test_special_values_stand_beside_the_curves():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": [*rng.random(150), *[999] * 50], "g": ["a", "b"] * 100})
    model = EpiAttentionClassifier(n_estimators=1, max_iter=1, special_values=[999])
    evidence = relevance_evidence(model, X, rng.random(200) < 0.5, cv=2, random_state=0)
    plot = plot_pair(evidence, "g", "x")
    assert plot.ax.get_xlim()[1] < 2
    (side,) = plot.ax.child_axes
    assert [label.get_text() for label in side.get_xticklabels()] == ["999"]
    drawn = [line.get_ydata()[0] for line in side.lines]
    assert drawn == plot.data["effect"][plot.data["value"] == 999].tolist()


def test_chance_differences_are_called_so():
    nothing = examine(0)
    assert "No evidence" in texts(plot_evidence(nothing))
    assert plot_evidence(nothing).data.empty
    assert "No evidence" in texts(plot_pair(nothing, "$w$", FORMULA))


def test_a_model_is_no_evidence():
    with pytest.raises(TypeError, match="result of relevance_evidence"):
        plot_evidence(EpiAttentionClassifier())
