import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import epiattn_sklearn as ea
from epiattn_sklearn import plotting
from tests.common import quick
from tests.plotting.test_explanations import FORMULA, texts


@pytest.mark.parametrize(("n_classes", "label"), [(2, 0), (3, "mid")])
def test_an_effect_follows_the_mean_output(small, epi, n_classes, label):
    model, X = epi[n_classes], small[0][:60]
    plot = plotting.plot_model(model, X, label=label)
    for name in "a", "site":
        points = plot.data[plot.data["column"] == name].iloc[[0, 1, -1]]
        cells = [None if pd.isna(value) else value for value in points["value"]]
        outputs = [model.explain(X.assign(**{name: v})).output for v in cells[:2]]
        change = (outputs[1] - outputs[0]).mean(axis=0)
        expected = -change if n_classes == 2 else change[1]
        assert np.diff(points["effect"])[0] == pytest.approx(expected)
    assert points["kind"].iloc[-1] == "gap"
    assert points["share"].iloc[-1] == X["site"].isna().mean()
    data = plot.data
    np.testing.assert_allclose(data.groupby("column")["share"].sum(), 1)
    assert data["effect"].between(data["low"], data["high"]).all()
    sizes = [
        np.cov(part["effect"], aweights=part["share"], ddof=0)
        for _, part in data.groupby("column", sort=False)
    ]
    assert sizes == sorted(sizes, reverse=True)
    limits = {ax.get_ylim() for ax in plot.figure.axes if ax.get_visible()}
    assert len(limits) == 1


def test_the_whole_model_keeps_text_and_says_what_it_leaves_out(awkward):
    model, X, _ = awkward
    assert any(FORMULA in text for text in texts(plotting.plot_model(model, X[:8])))
    figure = Figure()
    plot = plotting.plot_model(model, X[:1], max_columns=4, ax=figure.subplots())
    assert plot.figure is figure
    assert any("4 strongest of 6" in text for text in texts(plot))


@pytest.mark.slow
def test_the_key_explains_dashes_only_where_some_are_drawn():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(0, 2, (400, 2)), columns=["a", "b"])
    for context in [], "b":
        model = ea.EpiAttentionRegressor(context_columns=context, random_state=0)
        figure = plotting.plot_model(model.fit(X, X.a * X.b), X.query("a > 1.5")).figure
        styles = [line.get_linestyle() for ax in figure.axes for line in ax.lines]
        assert ("--" in styles) == ("Dashes" in figure.get_supxlabel()) == bool(context)


def test_a_context_column_has_a_curve(small, epi):
    data = plotting.plot_effect(epi[2], small[0], "plan").data
    terms = epi[2].explain(small[0]).to_frame()["plan"].groupby(small[0]["plan"]).mean()
    np.testing.assert_allclose(data["contribution"], terms[data["value"]])


def test_a_group_keeps_its_colour(small, epi):
    X = small[0]
    fewer = X[X["site"] != "north"]

    def colours(plot):
        (legend,) = filter(None, (ax.get_legend() for ax in plot.figure.axes))
        pairs = zip(legend.get_texts(), legend.get_lines(), strict=True)
        return {text.get_text(): line.get_color() for text, line in pairs}

    every = colours(plotting.plot_effect(epi[2], X, "a", by="site"))
    assert len(set(every.values())) == 4
    del every["north"]
    assert colours(plotting.plot_effect(epi[2], fewer, "b", by=fewer["site"])) == every
    assert colours(plotting.plot_relevance_by_group(epi[2], fewer, "site")) == every


def test_an_empty_column_is_drawn_with_no_effect(small, epi):
    X = small[0].dropna(subset="site")
    X = X.assign(b=X["b"].where(X["site"] != "south"))
    plot = plotting.plot_relevance_by_group(epi[2], X, "site")
    assert "Differences are not tested. Hollow: mostly missing." in texts(plot)
    # Each group has a line of all its dots, and then one of the hollow ones.
    mean, effect, gaps = (ax.lines[3].get_xdata() for ax in plot.figure.axes)
    assert (mean > 0, effect, gaps) == (True, 0, 1)


@pytest.mark.parametrize("kind", [2, 3, "draws"])
def test_a_waterfall_runs_from_the_base_rate_to_the_probability(small, epi, kind):
    X, labels = small
    model = epi.get(kind) or quick(ea.UncertaintyAttentionClassifier).fit(X, labels[2])
    label, probability = model.classes_[1], model.predict_proba(X)[:, 1]
    options = {"scale": "probability", "label": label, "names": {"a": "Age $"}}
    plot = plotting.plot_waterfall(model, X, row=4, **options)
    assert plot.data["start"].iloc[0] == pytest.approx(probability.mean(), abs=0.003)
    assert plot.data["end"].iloc[-1] == pytest.approx(probability[4])
    assert ("averaging over draws" in plot.data.index) == (kind == "draws")
    assert any(text.startswith("Age $ = ") for text in texts(plot))
    alone = plotting.plot_waterfall(model, X[4:5], reference=X, **options)
    pd.testing.assert_frame_equal(alone.data, plot.data)


@pytest.mark.parametrize("kind", [2, 3])
def test_a_waterfall_ranks_the_columns_as_reasons_do(small, epi, kind):
    X, model = small[0], epi[kind]
    for row, label in enumerate([*model.classes_] * 2):
        options = {"scale": "probability", "label": label, "reference": X[:60]}
        bars = plotting.plot_waterfall(model, X, row=row, **options).data
        steps = bars["contribution"][bars.index.isin(X.columns)]
        found = ea.reasons(model, X[row : row + 1], target=label, reference=X[:60], k=5)
        impacts = found.set_index("reason")["impact"]
        impacts = impacts[impacts.index.isin(steps.index)]
        assert (
            steps.index[steps > 1e-3].tolist()
            == impacts.index.tolist()[: sum(steps > 1e-3)]
        )
        assert bars["end"].between(-1e-9, 1 + 1e-9).all()
        if abs(bars["end"].iloc[-1] - bars["start"].iloc[0]) > 0.15:
            assert "averaging over rows" not in bars.index
        ratios = steps[impacts.index] / impacts
        np.testing.assert_allclose(ratios, ratios.mean())


@pytest.fixture(scope="module")
def costs(small):
    X = small[0]
    y = np.random.default_rng(0).gamma(9, 100 * np.exp(X["a"] / 2))
    model = quick(ea.UncertaintyAttentionRegressor, loss="gamma", max_iter=8, n_draws=4)
    return model.fit(X, y), X, y


def test_factors_multiply_to_the_prediction(costs):
    model, X, _ = costs
    data = plotting.plot_waterfall(model, X, scale="factor", max_columns=2).data
    product = data["start"].iloc[0] * data["factor"].prod()
    assert product == pytest.approx(model.predict(X)[0]) == data["end"].iloc[-1]
    plot = plotting.plot_effect(model, X, "a", scale="factor")
    heights = plot.ax.lines[-1].get_ydata()
    np.testing.assert_allclose(np.log(heights), plot.data["contribution"])


def test_a_regressors_figures_are_in_ys_units(costs):
    model, X, y = costs
    plain = quick(ea.EpiAttentionRegressor).fit(X, y)
    plots = {
        "waterfall": plotting.plot_waterfall(plain, X),
        "effect": plotting.plot_effect(plain, X, "a"),
        "model": plotting.plot_model(plain, X, max_columns=1),
        "map": plotting.plot_relevance(plain, X),
        "groups": plotting.plot_relevance_by_group(plain, X, "site"),
        "deletion": plotting.plot_deletion(ea.faithfulness(plain, X, y, max_rows=2)),
        "bins": plotting.plot_reliability(plain, X, y, n_bins=3),
        "risk": plotting.plot_risk_coverage(model, X, y),
        "spread": plotting.plot_spread(model, X, y),
    }
    for name, plot in plots.items():
        assert any("y's units" in text for text in texts(plot)), name
    assert plots["waterfall"].data["end"].iloc[-1] == pytest.approx(plain.predict(X)[0])
    lowest = np.argsort(plain.predict(X))[:100]
    assert plots["bins"].data["observed"][0] == pytest.approx(y[lowest].mean())
    error = np.abs(y - model.predict(X)).mean()
    assert plots["risk"].data["risk"].iloc[-1] == pytest.approx(error)
    assert plotting.plot_relevance(plain, X, y).data.index.levshape[0] == 4
    low, high = model.predict_interval(X).T
    shares = plotting.plot_outcomes(model, X, y, coverage=1).data
    assert shares["right"].item() == ((low <= y) & (y <= high)).mean()
    with pytest.raises(TypeError, match="learns no spread"):
        plotting.plot_spread(plain, X)
    with pytest.raises(ValueError, match="factors only"):
        plotting.plot_effect(plain, X, "a", scale="factor")
    with pytest.raises(ValueError, match="no probability"):
        plotting.plot_waterfall(plain, X, scale="probability")
