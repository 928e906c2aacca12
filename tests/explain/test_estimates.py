"""`effects` and `confidence_interval`, against GLMs and known truths."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import epiattn_sklearn as epi
from epiattn_sklearn import confidence_interval, effects, plotting
from epiattn_sklearn._estimators.wrappers import resolve
from epiattn_sklearn._explain.effects import Bands, effect_tables, points_of
from examples.benchmarks.hard_cases import normal
from examples.benchmarks.planted import FAMILIES, draw, glm, ours
from tests.common import CLASSIFIERS, loans, quick
from tests.quantities import REGRESSORS
from tests.release.make_fixtures import FIXTURES

X, y, _ = loans(300)


def additive(kind, **arguments):
    return ours("additive", kind, **{"n_estimators": 2, "max_iter": 5} | arguments)


def line(frame, column, value):
    return frame[(frame["column"] == column) & (frame["value"] == value)].iloc[0]


def width(found):
    return found["high"] - found["low"]


def arms(n_rows, seed=0):
    X, rng = normal(n_rows, 1, seed)
    return X.assign(arm=np.resize(["a", "b"], n_rows)), rng


@pytest.fixture(scope="module", params=[*CLASSIFIERS, *REGRESSORS])
def model(request):
    model = quick(request.param, special_values={"age": [20]})
    return model.fit(X, y if is_classifier(model) else 100 * (X.debt + y))


def test_rows_dealt_among_members_give_the_effects_of_all_the_rows(model):
    found = resolve(model, X[:60])
    bands, values = Bands(found.fitted), found.values
    points = {j: points_of(found.fitted, values, j)[:9] for j in range(values.shape[1])}
    # Of equal rows, any sample has the mean of all.
    alike = values[[0] * 60]
    exact, dealt = (
        pd.concat(dict(effect_tables(bands, alike, points, n_cells)))
        for n_cells in (10**9, 1)
    )
    for name in ("contribution", "effect", "low", "high"):
        size = exact[name].abs().max()
        np.testing.assert_allclose(dealt[name], exact[name], atol=1e-5 * size)


def test_an_effect_is_the_centred_mean_output_with_the_column_set(model):
    rows = X[:40]
    found = effects(model, rows)
    assert list(found) == ["column", "value", "rows", "effect", "low", "high"]
    assert set(found["value"][found["column"] == "city"]) == set(X.city)
    for column in ("income", "age", "city"):
        own = found[found["column"] == column]
        means = np.array(
            [
                model.explain(rows.assign(**{column: v})).output.mean()
                for v in own["value"]
            ]
        )
        expected = means - np.average(means, weights=own["rows"])
        np.testing.assert_allclose(own["effect"], expected, atol=1e-8)
        assert own["rows"].sum() == 40
    assert (
        (found["low"] <= found["effect"]) & (found["effect"] <= found["high"])
    ).all()
    assert (width(found) > 0).all()


def test_points_span_the_rows_and_hold_codes_and_gaps(model):
    values = effects(model, X).groupby("column")["value"]
    debt = values.get_group("debt")
    assert (debt.min(), debt.max()) == (X.debt.min(), X.debt.max())
    assert values.get_group("income").isna().sum() == 1
    assert 20 in set(values.get_group("age"))


def test_a_rows_interval_holds_its_prediction_whatever_is_beside_it(model, reopen):
    ends = confidence_interval(model, X)
    centre = model.predict_proba(X)[:, 1] if is_classifier(model) else model.predict(X)
    assert ((ends[:, 0] <= centre) & (centre <= ends[:, 1])).all()
    np.testing.assert_allclose(confidence_interval(model, X[7:8]), ends[7:8], 1e-9)
    assert (
        np.diff(confidence_interval(model, X, confidence_level=0.5)) < np.diff(ends)
    ).all()
    for copy in (reopen(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(confidence_interval(copy, X), ends, 1e-12)


@pytest.mark.parametrize("kind", FAMILIES)
def test_intervals_are_those_of_a_glm_where_that_is_right(kind):
    X, rng = arms(3000)
    is_b = (X.arm == "b").to_numpy()
    y = draw(kind, 0.4 * X.x0.to_numpy() + 0.15 * is_b, rng)
    right = glm(kind, np.c_[is_b, X.x0], y).conf_int()[1]
    found = line(effects(additive(kind).fit(X, y), X), "arm", "b")
    np.testing.assert_allclose(
        2 * found[["low", "high"]].astype(float), right, atol=0.1 * np.ptp(right)
    )


def test_weights_as_counts_and_as_shares():
    X, rng = arms(400)
    y, uneven = rng.normal(X.x0), rng.exponential(size=400) ** 2

    def found(weight, **arguments):
        model = additive("normal", **arguments).fit(X, y, weight)
        return width(line(effects(model, X), "arm", "b"))

    plain = found(None)
    assert found(np.full(400, 7.5)) == pytest.approx(plain, 1e-4)
    assert found(np.full(400, 4), frequency_weights=True) == pytest.approx(
        plain / 2, 0.1
    )
    design_effect = 400 * (uneven**2).sum() / uneven.sum() ** 2
    assert found(uneven) == pytest.approx(plain * design_effect**0.5, 0.3)


@pytest.mark.filterwarnings("ignore:This fit is worse")
def test_groups_widen_only_what_they_share():
    X, rng = arms(1200)
    groups = np.arange(1200) // 20
    X["clinic"] = np.where(groups % 2, "city", "country")
    y = rng.normal(X.x0 + rng.normal(size=60)[groups])
    given, ignored = (
        effects(additive("normal").fit(X, y, groups=g), X) for g in (groups, None)
    )
    right = glm("normal", np.c_[X.clinic == "city", X.x0], y).model.fit(
        cov_type="cluster", cov_kwds={"groups": groups}
    )
    assert 2 * width(line(given, "clinic", "city")) == pytest.approx(
        np.ptp(right.conf_int()[1]), 0.15
    )
    assert width(line(given, "clinic", "city")) > 2 * width(
        line(ignored, "clinic", "city")
    )
    assert width(line(given, "arm", "a")) < 1.2 * width(line(ignored, "arm", "a"))


def test_a_rare_or_unseen_level_is_the_least_sure():
    X, rng = arms(2000)
    X["zone"] = np.where(X.index < 22, "rare", "common")
    y = rng.poisson(0.2, 2000) * (X.zone != "rare")
    model = additive("counts").fit(X, y)
    found = effects(model, X)
    assert (
        width(line(found, "zone", "rare"))
        > 1.2
        > 20 * width(line(found, "zone", "common"))
    )
    with pytest.warns(UserWarning, match="unseen level"):
        ends = confidence_interval(
            model, X.iloc[[30, 30]].assign(zone=["common", "new"])
        )
    assert np.diff(np.log(ends))[1] > 2 * np.diff(np.log(ends))[0]


@pytest.mark.slow
@pytest.mark.parametrize("n_columns", [60, 900])
def test_a_screened_column_says_how_large_its_effect_could_be(n_columns):
    X, rng = normal(300, n_columns, 0)
    X = np.sign(X)
    model = additive("normal").fit(X, rng.normal(X.x0))
    found = effects(model, X).query("effect == 0")
    assert found["column"].nunique() > n_columns / 2
    # A line on 300 rows of unit noise has a standard error of 0.06.
    assert 0.15 < width(found).min() < width(found).median() < 2
    assert ((found["low"] <= 0) & (found["high"] >= 0)).all()
    assert len(pickle.dumps(vars(model._model.covariance))) < 5e6


def test_three_classes_hold_their_true_probabilities():
    held = []
    for seed in range(6):
        X, rng = arms(900, seed)
        logits = np.c_[X.x0, 0.5 * (X.arm == "b"), np.full(900, -1)]
        labels = np.array(["a", "b", "c"])[
            (logits + rng.gumbel(size=(900, 3))).argmax(1)
        ]
        model = additive("labels").fit(X, labels)
        ends, true = confidence_interval(model, X, confidence_level=0.8), np.exp(logits)
        true /= true.sum(axis=1, keepdims=True)
        held.append((ends[..., 0] <= true) & (true <= ends[..., 1]))
    assert 0.72 < np.mean(held) < 0.95
    found = (
        effects(model, X).query("column == 'arm' and value == 'b'").set_index("label")
    )
    assert found["effect"].sum() == pytest.approx(0, abs=1e-9)
    assert found["low"]["b"] > 0
    assert width(found)["c"] > width(found)["b"]


@pytest.mark.parametrize("kind", ["labels", "counts"])
def test_intervals_hold_a_true_curve_about_as_often_as_they_say(kind):
    held = []
    for seed in range(10):
        X, rng = arms(600, seed)
        output = (0.6 * np.abs(X.x0) + 0.2 * (X.arm == "b") - 0.7).to_numpy()
        model = additive(kind).fit(X, draw(kind, output, rng))
        ends = (logit if kind == "labels" else np.log)(
            confidence_interval(model, X, confidence_level=0.8)
        )
        held.append((ends[:, 0] <= output) & (output <= ends[:, 1]))
    assert 0.7 < np.mean(held) < 0.93


@pytest.mark.parametrize(
    "arguments",
    [
        {"loss": "absolute_error"},
        {"architecture": "paper", "max_iter": 30},
        {"offset_column": "base"},
    ],
)
def test_other_losses_architectures_and_units(arguments):
    X, rng = arms(1000)
    X["base"] = rng.normal(size=1000)
    y = 1e6 * rng.normal(X.x0 + 0.5 * (X.arm == "b"))
    found = effects(additive("normal").set_params(**arguments).fit(X, y), X)
    arm = line(found, "arm", "b")
    assert arm["low"] < 0.25e6 < arm["high"]
    assert 0.1e6 < width(arm) < 0.25e6


def test_a_pipeline_keeps_its_names():
    rows = X[["debt", "age"]]
    pipeline = make_pipeline(
        StandardScaler(), quick(epi.SelfEpiAttentionClassifier)
    ).fit(rows, y)
    assert set(effects(pipeline, rows)["column"]) == {"debt", "age"}
    assert confidence_interval(pipeline, rows).shape == (300, 2)


@pytest.mark.parametrize("function", [effects, confidence_interval])
def test_a_stream_an_old_file_and_a_bad_level_are_refused(function):
    stream = quick().fit(X, y).partial_fit(X, y)
    with pytest.raises(ValueError, match=r"partial_fit.*new fit"):
        function(stream, X)
    old = epi.load(FIXTURES / "format_2" / "EpiAttentionClassifier.safetensors")
    with pytest.raises(ValueError, match=r"saved by a release.*new fit"):
        function(old, X)
    for level in (0, 1, 95, "high"):
        with pytest.raises((ValueError, TypeError), match="confidence_level"):
            function(quick().fit(X, y), X, confidence_level=level)


def test_figures_draw_these_intervals_or_none(model):
    rows = X[:50]
    drawn = plotting.plot_model(model, rows).data
    both = drawn.dropna().merge(effects(model, rows), on=["column", "value"])
    assert len(both) > 50
    for name in ("effect", "low", "high"):
        np.testing.assert_allclose(both[f"{name}_x"], both[f"{name}_y"], atol=1e-8)
    for plot in (
        plotting.plot_effect(model, rows, "debt", by="city"),
        plotting.plot_waterfall(model, rows),
    ):
        assert (width(plot.data) > 0).all()
        assert (
            plot.data["contribution"].between(plot.data["low"], plot.data["high"]).all()
        )

    stream = pickle.loads(pickle.dumps(model))
    stream.partial_fit(X, y if is_classifier(model) else 100 * (X.debt + y))
    for plot in (
        plotting.plot_model(stream, rows),
        plotting.plot_effect(stream, rows, "age"),
        plotting.plot_waterfall(stream, rows),
    ):
        assert plot.data["low"].isna().all()
        plot.ax.figure.savefig(io.BytesIO())


def test_dates_and_constant_columns():
    rows = X.assign(day=pd.date_range("2020-01-01", periods=300), one=1.0, none=np.nan)
    found = effects(quick().fit(rows, y), rows).set_index("column")
    assert found["value"]["day"].iloc[-1] == rows.day.max()
    assert found["effect"]["one"] == 0
    assert np.isfinite(found[["low", "high"]]).all(axis=None)


@pytest.mark.parametrize("n_missing", [2, 5])
def test_a_few_missing_cells_make_no_finding(n_missing):
    lines = []
    for seed in range(12):
        X, rng = normal(600, 3, seed)
        y = 1.5 * X.x0 + X.x1 > rng.logistic(size=600)
        X.loc[: n_missing - 1, "x2"] = np.nan
        lines.append(effects(additive("labels").fit(X, y), X).iloc[-1])
    found = pd.DataFrame(lines)
    assert found["effect"].abs().mean() < 0.6
    assert ((found["low"] > 0) | (found["high"] < 0)).sum() <= 1


def test_a_few_missing_cells_that_do_matter_are_one():
    X, rng = normal(600, 3, 0)
    y = rng.normal(X.x0 + 4 * (X.index < 5))
    X.loc[:4, "x2"] = np.nan
    found = effects(additive("normal").fit(X, y), X).iloc[-1]
    assert 2 < found["low"] < 4 < found["high"]
    assert found["effect"] > 3
