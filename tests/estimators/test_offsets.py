"""`offset_column` and `unpenalized_columns`, through every result and file."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV

import epiattn_sklearn as epi
from epiattn_sklearn import plotting
from examples.benchmarks.hard_cases import change, normal
from examples.benchmarks.planted import draw, glm, ours
from tests.common import CLASSIFIERS, quick
from tests.quantities import REGRESSORS


def policies(kind="counts", n_rows=600, seed=0):
    X, rng = normal(n_rows, 2, seed)
    X.insert(1, "base", 0.6 * X.x0 + rng.normal(0, 0.5, n_rows))
    X["zone"] = rng.choice(["a", "b"], n_rows)
    return X, draw(kind, (X.base + 0.5 * X.x0).to_numpy(), rng)


X, y = policies()
FAR = X[:6].assign(base=[-9, -0.123456789012, 0, 1e-9, 3, 12.5])


@pytest.fixture(scope="module", params=[*CLASSIFIERS, *REGRESSORS])
def model(request):
    model = quick(request.param, offset_column="base")
    return model.fit(X, y > 1 if is_classifier(model) else 1000 * y)


def assert_added_as_it_is(model, rows=FAR):
    explanation = model.explain(rows)
    np.testing.assert_allclose(explanation.to_frame()["base"], rows.base, 0, 1e-11)
    np.testing.assert_allclose(change(model, rows, "base", [-20, 30]), 50, 1e-11)
    assert "base" not in {*explanation.relevance, *model.context_columns_}


def test_the_offset_is_a_contribution_with_no_gate(model, reopen):
    assert_added_as_it_is(model)
    assert_added_as_it_is(reopen(model))
    np.testing.assert_array_equal(reopen(model).predict(X), model.predict(X))


@pytest.mark.parametrize(
    "arguments",
    [
        {"architecture": "paper"},
        {"special_values": [0]},
        {"loss": "quantile"},
        {"offset_column": lambda X: ["base"]},
    ],
)
def test_under_other_arguments_and_in_a_stream(arguments, reopen):
    model = quick(epi.EpiAttentionRegressor, **{"offset_column": "base"} | arguments)
    assert_added_as_it_is(model.fit(X, y, X_val=X[:50], y_val=y[:50]))
    assert_added_as_it_is(reopen(model).partial_fit(X, y))


def test_a_constant_offset_or_y_and_a_screened_table():
    model = quick(epi.SelfEpiAttentionRegressor, offset_column="base")
    assert_added_as_it_is(model.fit(X.assign(base=2.0), y))
    assert_added_as_it_is(model.fit(X, X.base + 1))
    np.testing.assert_allclose(model.predict(FAR), FAR.base + 1, atol=0.01)
    noise = normal(600, 60, 1)[0].add_prefix("noise ")
    assert_added_as_it_is(model.fit(X.join(noise), y), FAR.join(noise))


@pytest.mark.parametrize("kind", ["labels", "normal", "counts", "tweedie"])
def test_the_other_effects_are_those_of_a_glm_with_that_offset(kind):
    X, y = policies(kind, 2000)
    model = ours("additive", kind, offset_column="base", n_estimators=2).fit(X, y)
    right = glm(kind, X[["x0"]], y, offset=X.base.to_numpy())
    found = np.polyfit(X.x0, model.explain(X).output - X.base, 1)[::-1]
    assert (np.abs(found - right.params) < right.bse).all()


def test_it_passes_through_results_and_figures(model):
    target = y > 1 if is_classifier(model) else 1000 * y
    shap = epi.shap_values(model, X[:3], background=X[:20])
    np.testing.assert_allclose(shap.values[:, 1], X.base[:3] - X.base[:20].mean(), 1e-7)
    far = 1e5 if getattr(model, "loss", None) == "squared_error" else 29
    found = epi.reasons(model, FAR[-1:].assign(base=far), reference=X[:50]).iloc[0]
    assert found["reason"] == "base"
    assert found["impact"] == pytest.approx(far - X.base[:50].mean(), rel=1e-3)
    assert epi.drift_report(model, X.assign(base=X.base.abs())).index[0] == "base"
    assert set(plotting.plot_model(model, X).data["column"]) == {*X} - {"base"}
    plotting.plot_effect(model, X, "base")
    plotting.plot_waterfall(model, X[:1])
    assert "&gt;offset&lt;" in epi.model_report(model, X, target)._repr_html_()
    assert "base" not in epi.gate_drivers(model, X).index


def test_a_search_and_the_evidence():
    model = quick(epi.EpiAttentionRegressor, loss="poisson", offset_column="base")
    search = GridSearchCV(model, {"dropout": [0.1]}, cv=2).fit(X, y)
    assert_added_as_it_is(search.best_estimator_)
    evidence = epi.relevance_evidence(search, X, y, cv=2, random_state=0).columns
    assert evidence["supported"]["x0"]
    assert not evidence["supported"]["x1"]


@pytest.mark.slow
def test_an_exported_file():
    runtime = pytest.importorskip("onnxruntime")
    model = quick(
        epi.UncertaintyAttentionRegressor,
        loss="poisson",
        offset_column="base",
        n_draws=4,
    ).fit(X, y)
    session = runtime.InferenceSession(epi.to_onnx(model).SerializeToString())
    fed = {name: FAR[name].to_numpy(object if name == "zone" else float) for name in X}
    found = session.run(["prediction", "std"], fed)
    np.testing.assert_allclose(found, model.predict(FAR, return_std=True), 1e-8)


@pytest.mark.parametrize(
    ("arguments", "rows", "labels", "message"),
    [
        ({"offset_column": "zone"}, X, y > 1, "'zone' must hold numbers"),
        ({"offset_column": ["base", "x0"]}, X, y > 1, "must name one column"),
        ({"offset_column": "base"}, X.assign(base=365), y > 1, "reaches 365.*log"),
        ({"offset_column": "bass"}, X, y > 1, "offset_column.*'bass'"),
        ({"offset_column": "base"}, X, y.clip(0, 2), "needs two classes, got 3"),
        (
            {"offset_column": "base"},
            X.assign(base=X.base.shift(2)),
            y > 1,
            "missing in 2 rows",
        ),
        ({"offset_column": "base", "monotonic_cst": {"base": 1}}, X, y > 1, "'base'"),
        (
            {
                "unpenalized_columns": "x1",
                "feature_columns": "x0",
                "context_columns": "zone",
            },
            X,
            y > 1,
            "does not read",
        ),
    ],
)
def test_what_is_refused(arguments, rows, labels, message):
    with pytest.raises(ValueError, match=message):
        quick(**arguments).fit(rows, labels)


def test_a_missing_or_changed_offset_is_refused_later_too(reopen):
    model = quick(offset_column="base").fit(X, y > 1)
    with pytest.raises(ValueError, match="'base' is missing in 1 row"):
        model.predict(X.assign(base=X.base.shift()))
    with pytest.raises(ValueError, match="offset_column has changed"):
        model.set_params(offset_column=None).partial_fit(X, y > 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["additive", "self"])
def test_an_unpenalized_column_is_neither_screened_nor_shrunk(name, reopen):
    X, rng = normal(500, 60, 3)
    X["arm"] = rng.choice(["a", "b"], 500)
    y = rng.normal(X.x0 + 0.1 * (X.arm == "b"))
    right = glm("normal", np.c_[X.arm == "b", X.x0], y).params[1]
    # Ten members hold each row out once, so that all rows count alike, as in the GLM.
    model = ours(name, "normal", n_estimators=10)
    free, shrunk = (
        change(
            reopen(model.set_params(unpenalized_columns=spec).fit(X, y)),
            X,
            "arm",
            "ab",
        ).mean()
        for spec in (pd.Index(["arm"]), None)
    )
    assert free == pytest.approx(right, rel=0.02)
    assert abs(shrunk) < abs(right) / 2


@pytest.mark.parametrize("kind", ["labels", "counts"])
def test_a_report_gives_the_model_no_credit_for_the_offset(kind):
    X = policies(n_rows=1500)[0].assign(base=lambda X: 2 * X.base)
    y = draw(kind, X.base.to_numpy(), np.random.default_rng(1))
    model = ours("additive", kind, offset_column="base", max_iter=2).fit(X, y)
    loss = epi.model_report(model, X, y).scores.iloc[0]
    assert loss["model"] == pytest.approx(loss["constant"], rel=0.01)
