from dataclasses import replace

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import mean_gamma_deviance, mean_pinball_loss, mean_squared_error
from sklearn.pipeline import make_pipeline

from epiattn_sklearn import (
    EpiAttentionRegressor,
    UncertaintyAttentionRegressor,
    compare_with_shap,
    context_embedding,
    explain,
    faithfulness,
    gate_drivers,
    relevance_by_group,
    relevance_evidence,
    relevance_stability,
    shap_values,
)
from epiattn_sklearn._explain.evidence.scores import ScoreTest
from epiattn_sklearn._glm.objectives import Target
from epiattn_sklearn._glm.objectives.quantities import Quantities
from epiattn_sklearn.metrics import coverage_scorer
from tests.common import quick
from tests.quantities import REGRESSORS, doses

X, y, _ = doses(600)
NEW, NEW_Y, _ = doses(150, seed=1)
#: So that a result left on the network's scale shows.
UNIT = 1000
METRICS = {
    "squared_error": mean_squared_error,
    "quantile": lambda y, predicted: mean_pinball_loss(y, predicted, alpha=0.8),
    "gamma": mean_gamma_deviance,
}


@pytest.fixture(scope="module", params=METRICS)
def model(request):
    model = quick(EpiAttentionRegressor, loss=request.param, quantile=0.8, max_iter=20)
    return model.fit(X, y * UNIT)


def output(model, rows):
    return (np.log if model.loss == "gamma" else np.asarray)(model.predict(rows))


@pytest.mark.parametrize("group_context", [False, True])
def test_shap_values_add_up_to_the_prediction(model, group_context):
    found = shap_values(model, NEW[:4], background=X[:10], group_context=group_context)
    np.testing.assert_allclose(found.base_values, output(model, X[:10]).mean())
    total = found.base_values + found.values.sum(axis=1)
    np.testing.assert_allclose(total, output(model, NEW[:4]))


def test_comparison_is_on_the_outputs_scale(model):
    found = compare_with_shap(make_pipeline(model), NEW[:6], background=X[:10])
    expected = shap_values(model, NEW[:6], background=X[:10]).values[:, :3]
    np.testing.assert_allclose(found.shap, expected)
    assert found.ranking.index[-1] == "noise"


def test_effects_by_group_are_on_the_outputs_scale(model):
    table = relevance_by_group(model, NEW, "ward")
    expected = model.explain(NEW).to_frame()["dose"].groupby(NEW.ward).std(ddof=0)
    np.testing.assert_allclose(table["effect"].xs("dose", level=1), expected)
    assert gate_drivers(model, NEW).loc["ward"].idxmax() == "dose"
    assert list(context_embedding(model, "ward").index) == ["a", "b"]


def test_faithfulness_uses_the_models_own_loss(model):
    truth, metric = NEW_Y * UNIT, METRICS[model.loss]
    found = faithfulness(model, NEW, truth, background=X[:10], max_rows=8)
    losses = found.losses["loss"]
    assert losses["model"] == pytest.approx(metric(truth, model.predict(NEW)))
    best = min(metric(truth, np.full(len(truth), level)) for level in truth)
    assert losses["best constant"] == pytest.approx(best, rel=1e-3)
    assert losses["model"] < losses["frozen gates"] < losses["best constant"]
    assert losses["relevance alone"] == pytest.approx(best, rel=0.3)

    every = faithfulness(model, NEW[:5], truth[:5], background=X[:10]).deletion
    start = every.loc[every["deleted"] == 0, "loss"]
    np.testing.assert_allclose(start, metric(truth[:5], model.predict(NEW[:5])))
    assert "loss over model" in repr(found)


def test_stability_refits_a_regressor():
    found = relevance_stability(
        quick(EpiAttentionRegressor, max_iter=10), X, y, X_test=NEW, n_refits=2
    )
    assert found["contributions"].item() > 0.95


def evidence(target, **arguments):
    model = quick(EpiAttentionRegressor, n_estimators=1, max_iter=15, **arguments)
    return relevance_evidence(model, X, target, cv=2, random_state=0)


@pytest.mark.slow
def test_evidence_is_in_units_of_y_and_does_not_depend_on_them():
    eighths = np.round(y * 8) / 8
    plain = evidence(eighths)
    assert not plain.columns.loc["noise", "supported"]
    assert plain.columns.loc["age", "strength"] == pytest.approx(2 / 3**0.5, rel=0.25)
    assert plain.pairs.query("supported")["feature"].tolist() == ["dose"]
    levels = plain.by_level("ward", "dose")
    for unit, origin in [(1e-9, 0), (1e12, 0), (1, 1e12)]:
        moved = evidence(eighths * unit + origin)
        for found, expected in [
            (moved.columns, plain.columns),
            (moved.by_level("ward", "dose"), levels),
        ]:
            sizes = found["strength"] / unit
            np.testing.assert_allclose(sizes, expected["strength"], atol=0.01)
        assert moved.columns["supported"].equals(plain.columns["supported"])
        assert moved.pairs["supported"].equals(plain.pairs["supported"])
        assert moved.by_level("ward", "dose").loc["a", "direction"] == 1
        assert " 0.000 " not in repr(moved).partition("age")[2].partition("noise")[0]


@pytest.mark.parametrize("loss", ["quantile", "poisson"])
def test_evidence_under_other_losses(loss):
    found = evidence(y, loss=loss, quantile=0.8)
    assert found.columns.loc[["age", "dose"], "supported"].all()
    assert found.pairs.loc[0, ["feature", "supported"]].tolist() == ["dose", True]


def test_evidence_of_a_constant_or_a_bad_target():
    assert not evidence(0 * y).columns["supported"].any()
    with pytest.raises(ValueError, match="position 599"):
        evidence(np.append(y[1:], np.nan))


@pytest.mark.parametrize("loss", ["squared_error", "quantile", "poisson", "gamma"])
def test_a_false_part_is_not_borne_out(loss):
    """The model has learned noise, and its errors are uneven."""
    rng, found = np.random.default_rng(0), []
    for _ in range(100):
        real, false = rng.normal(size=(2, 400, 1)) * [[[0.5]], [[0.2]]]
        mean, noise = real[:, 0], rng.normal(size=400) * rng.choice([0.5, 1.5], 400)
        target = {
            "squared_error": mean + noise,
            "quantile": mean + noise - np.quantile(noise, 0.9),
            "poisson": rng.poisson(np.exp(mean + noise / 4)) * 1.0,
            "gamma": rng.gamma(2, np.exp(mean) / 2),
        }[loss]
        objective = replace(Quantities.of(loss, 0.9, 1.5), is_constant=False)
        target = Target.of(target, np.ones(400))
        test = ScoreTest(objective, real + false, target, [real], np.arange(400))
        found.append(test.judge(false).z)
    assert np.mean(found) < 0.25
    assert np.std(found) < 1.2


def test_what_cannot_serve_a_regressor_says_so():
    model = quick(UncertaintyAttentionRegressor)
    wrapped = TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)
    with pytest.raises(TypeError, match="Pass its regressor_"):
        explain(wrapped.fit(X, y), NEW)
    with pytest.raises(TypeError, match="needs a classifier"):
        coverage_scorer(wrapped.regressor_, NEW, NEW_Y)


@pytest.mark.parametrize(("loss", "factor"), [("quantile", 0.5), ("absolute_error", 1)])
def test_the_median_is_scored_by_the_loss_that_was_asked_for(loss, factor):
    X, y, _ = doses(100)
    model = quick(REGRESSORS[0], loss=loss).fit(X, y)
    found = faithfulness(model, X, y, max_rows=2).losses["loss"]["model"]
    assert found == pytest.approx(factor * np.abs(y - model.predict(X)).mean())
