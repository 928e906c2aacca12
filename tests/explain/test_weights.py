"""Evidence and faithfulness read weights and offsets as the model does."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import expit
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit
from sklearn.pipeline import make_pipeline

from epiattn_sklearn import (
    EpiAttentionClassifier,
    EpiAttentionRegressor,
    faithfulness,
    relevance_evidence,
)
from tests.common import loans, quick


def evidence(model, X, y, **options):
    return relevance_evidence(model, X, y, **{"cv": 2, "random_state": 0} | options)


def assert_alike(found, expected):
    for name in ("columns", "pairs", "summary", "deletion", "losses"):
        if hasattr(expected, name):
            pd.testing.assert_frame_equal(getattr(found, name), getattr(expected, name))


def policies(n_rows, seed=0):
    """Claims rise with x0 and in the north. Exposures run from a day to years."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["x0", "x1"])
    X["region"] = rng.choice(["north", "south"], n_rows)
    exposure = rng.gamma(0.5, 1, n_rows) + 0.003
    rate = np.exp(0.4 * X.x0 + 0.8 * (X.region == "north") - 1)
    return X, rng.poisson(rate * exposure), exposure


def rates(**arguments):
    return quick(EpiAttentionRegressor, loss="poisson", n_estimators=1, **arguments)


def test_effects_on_rates_are_found_at_their_sizes():
    X, claims, exposure = policies(2000)
    # By chance, a Poisson GLM gives the useless x1 a p-value of .027 in these rows.
    found = evidence(rates(), X, claims / exposure, sample_weight=exposure, fdr=0.01)
    assert set(found.columns.query("supported").index) == {"x0", "region"}
    np.testing.assert_allclose(found.columns.strength[:2], 0.4, atol=0.1)
    assert not found.pairs.supported.any()
    worth = exposure.sum() ** 2 / np.square(exposure).sum()
    assert f"effective size of {worth:.0f}," in repr(found)


def test_an_offset_is_known_and_not_tested():
    # The tariff holds all of x1's effect, and half of x0's.
    X, _, _ = policies(1500)
    X["tariff"] = 0.3 * X.x0 + X.x1
    claims = np.random.default_rng(1).poisson(np.exp(X.tariff + 0.3 * X.x0))
    found = evidence(rates(offset_column="tariff"), X, claims).columns
    assert found.supported.to_dict() == {"x0": True, "x1": False, "region": False}
    assert found.strength["x0"] == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    "options", [{}, {"cv": KFold(2, shuffle=True, random_state=0)}]
)
def test_counts_give_the_evidence_of_repeated_rows(options):
    X, y, _ = loans(80)
    counts, model = np.arange(80) % 4, quick(frequency_weights=True)
    rows = np.arange(80).repeat(counts)
    assert_alike(
        evidence(make_pipeline(model), X, y, sample_weight=counts, **options),
        evidence(model, X.iloc[rows], np.asarray(y)[rows], **options),
    )


def test_a_cross_table_of_huge_counts_has_the_noise_of_a_sample(monkeypatch):
    monkeypatch.setattr("epiattn_sklearn._data.rows._MOST_ROWS", 2000)
    cells = pd.MultiIndex.from_product([[0, 1]] * 3, names=["a", "b", "y"]).to_frame()
    counts = 1e9 * expit((2 * cells.y - 1) * cells.a)
    model = quick(frequency_weights=True, context_columns=[])
    found = evidence(model, cells[["a", "b"]], cells.y, sample_weight=counts).columns
    assert found.supported.to_dict() == {"a": True, "b": False}
    assert found.strength["a"] == pytest.approx(0.5, abs=0.1)


def test_only_ratios_matter_and_a_weight_of_zero_is_absent():
    X, y, _ = loans(120)
    weight, fold = np.arange(120) % 3 / 2, np.arange(120) // 60
    kept, y = weight > 0, np.asarray(y, dtype=object)
    found = evidence(
        quick(),
        X,
        np.where(kept, y, None),
        sample_weight=weight * 2.0**-40,
        cv=PredefinedSplit(fold),
    )
    options = {"sample_weight": weight[kept], "cv": PredefinedSplit(fold[kept])}
    assert_alike(found, evidence(quick(), X[kept], y[kept], **options))


@pytest.mark.filterwarnings("ignore:This fit is worse than the base rate")
def test_a_few_heavy_rows_are_few_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 8))).add_prefix("x")
    weight = np.where(np.arange(600) < 30, 1000.5, 1)
    y = np.where(weight > 1, rng.random(600) < 0.5, X.x0 > rng.logistic(size=600))
    model = quick(context_columns=[])
    assert evidence(model, X, y).columns.supported["x0"]
    assert not evidence(model, X, y, sample_weight=weight).columns.supported.any()


def test_weights_reach_the_model_in_a_search_or_by_routing():
    X, y, _ = loans(120)
    options = {"sample_weight": np.linspace(0.1, 1, 120)}
    expected = evidence(quick(), X, y, **options)
    search = GridSearchCV(quick(), {}, cv=2)
    assert_alike(evidence(search, X, y, **options), expected)
    with sklearn.config_context(enable_metadata_routing=True):
        asks = make_pipeline(quick().set_fit_request(sample_weight=True))
        assert_alike(evidence(asks, X, y, **options), expected)
        with pytest.raises(ValueError, match="set_fit_request"):
            evidence(make_pipeline(quick()), X, y, **options)


def test_faithfulness_of_rates_has_the_weighted_deviance():
    X, claims, exposure = policies(600)
    y, options = claims / exposure, {"sample_weight": exposure}
    model = rates().fit(X, y, **options)
    found = faithfulness(model, X, y, max_rows=3, **options)
    flat = np.full(600, claims.sum() / exposure.sum())
    for name, predicted in {"model": model.predict(X), "best constant": flat}.items():
        expected = mean_poisson_deviance(y, predicted, **options)
        assert found.losses.loss[name] == pytest.approx(expected)
    assert_alike(
        faithfulness(model, X, y, max_rows=3, sample_weight=1e9 * exposure), found
    )


def test_faithfulness_rests_on_counts_or_on_the_effective_rows():
    X, y, _ = loans(60)
    y, counts = np.asarray(y), np.arange(60) % 3 * 2
    rows, model = np.arange(60).repeat(counts), quick(frequency_weights=True).fit(X, y)
    repeated = faithfulness(model, X.iloc[rows], y[rows], max_rows=4)
    assert_alike(faithfulness(model, X, y, sample_weight=counts, max_rows=4), repeated)

    model.set_params(frequency_weights=False)
    weighed = faithfulness(model, X, y, sample_weight=counts, max_rows=4)
    first, second = (f.summary.iloc[-1] for f in (weighed, repeated))
    assert first["mean"] == pytest.approx(second["mean"])
    # 36 effective rows against 120.
    ratio = (first.high - first.low) / (second.high - second.low)
    assert ratio == pytest.approx((120 / 36) ** 0.5, rel=0.15)


def test_the_rivals_in_faithfulness_keep_the_offset():
    X, _, _ = policies(600)
    rng, X["base"] = np.random.default_rng(1), 2 * X.pop("x1")
    claims, y = rng.poisson(np.exp(X.base)), X.base > rng.logistic(size=600)
    tariff = np.exp(X.base) * claims.sum() / np.exp(X.base).sum()
    for model, target, expected in [
        (rates(), claims, mean_poisson_deviance(claims, tariff)),
        (quick(EpiAttentionClassifier), y, log_loss(y, expit(X.base))),
    ]:
        model.set_params(offset_column="base").fit(X, target)
        losses = faithfulness(model, X, target, max_rows=2).losses
        np.testing.assert_allclose(losses.iloc[:, 0], expected, rtol=0.03)
