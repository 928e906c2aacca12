import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance, r2_score
from sklearn.model_selection import GroupKFold

from epiattn_sklearn import EpiAttentionRegressor, UncertaintyAttentionRegressor
from epiattn_sklearn._glm.objectives.quantities import Quantities
from tests.common import quick
from tests.quantities import LINEAR_LOSSES, LOG_LOSSES, REGRESSORS, doses

X, y, MEAN = doses(200)
NEW, _, NEW_MEAN = doses(300, seed=1)
LOSSES = LINEAR_LOSSES + LOG_LOSSES


def epi(**arguments):
    return quick(EpiAttentionRegressor, **arguments)


@pytest.mark.parametrize("loss", LOSSES)
def test_losses_are_scikit_learns(loss):
    objective = Quantities.of(loss, 0.8, 1.3).scaled_to(y, np.ones(len(y)))
    found = objective.row_losses(MEAN, objective.scale(y)).mean() * objective.loss_unit
    if loss == "absolute_error":
        expected = abs(y - MEAN).mean()
    elif loss == "quantile":
        expected = mean_pinball_loss(y, MEAN, alpha=0.8)
    else:
        power = {"poisson": 1, "gamma": 2, "tweedie": 1.3}.get(loss, 0)
        expected = mean_tweedie_deviance(y, MEAN, power=power)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_learns_its_truth(loss):
    model = epi(loss=loss, quantile=0.9, max_iter=25).fit(*doses(800)[:2])
    truth = NEW_MEAN + norm.ppf(0.9) * (loss == "quantile")
    assert r2_score(truth, model.predict(NEW)) > 0.92


@pytest.mark.parametrize("loss", ["squared_error", "tweedie"])
@pytest.mark.parametrize("cls", REGRESSORS)
def test_terms_add_up_and_survive_storage(cls, loss, reopen):
    model = quick(cls, loss=loss).fit(X, y)
    prediction, explanation = model.predict(NEW), model.explain(NEW)
    total = explanation.intercept + explanation.contributions.sum(axis=1)
    link = np.log if loss == "tweedie" else np.asarray
    np.testing.assert_allclose(total, link(prediction), rtol=1e-12)
    np.testing.assert_allclose(explanation.prediction, prediction, rtol=1e-12)
    assert not hasattr(explanation, "probability")
    np.testing.assert_allclose(model.predict(NEW[7:8]), prediction[7:8], rtol=1e-12)
    for other in (reopen(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other.predict(NEW), prediction)
        assert other.feature_relevance(NEW).equals(explanation.relevance)


@pytest.mark.parametrize(
    ("loss", "unit", "origin"),
    [
        *((loss, 1e-9, 0) for loss in LINEAR_LOSSES),
        *((loss, 1e12, -1e12) for loss in LINEAR_LOSSES),
        ("squared_error", 1, 1e12),
        ("quantile", 1, 1e12),
        ("squared_error", 1e200, 0),
        ("poisson", 1e-9, 0),
        ("gamma", 1e12, 0),
    ],
)
def test_unit_and_origin_do_not_matter(loss, unit, origin):
    # In eighths, y loses no digit to a far origin.
    eighths = np.round(y * 8) / 8
    plain, moved = (
        epi(loss=loss, quantile=0.7, max_iter=4).fit(X, target)
        for target in (eighths, eighths * unit + origin)
    )
    back = (moved.predict(NEW) - origin) / unit
    np.testing.assert_allclose(back, plain.predict(NEW), atol=2e-3)
    np.testing.assert_allclose(
        moved.feature_relevance_, plain.feature_relevance_, atol=2e-3
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_constant_target_predicts_itself(loss):
    model = epi(loss=loss).fit(X, np.full(len(X), 0.1))
    assert (model.predict(NEW) == 0.1).all()
    assert not model.explain(NEW).contributions.any()
    assert not model.feature_relevance_.any()


def spoiled(value):
    target = y.astype(object)
    target[5] = value
    return target


@pytest.mark.parametrize(
    ("loss", "target", "message"),
    [
        ("squared_error", spoiled(np.nan).astype(float), "missing.*position 5"),
        ("squared_error", spoiled(None), "missing.*position 5"),
        ("squared_error", pd.array(spoiled(None), "Float64"), "missing.*position 5"),
        ("squared_error", spoiled(-np.inf), "infinite.*position 5"),
        ("squared_error", spoiled("n/a"), "must hold numbers, but has 'n/a'"),
        ("squared_error", spoiled(2j), "must hold numbers"),
        ("squared_error", y.astype(str), "must hold numbers"),
        ("squared_error", pd.to_timedelta(y, unit="D"), "number of days"),
        ("squared_error", np.column_stack([y, y]), "several targets"),
        *((loss, spoiled(-2), "first -2 at position 5") for loss in LOG_LOSSES),
        ("gamma", spoiled(0), "above 0"),
        ("poisson", 0 * y, "0 in every row"),
    ],
)
def test_bad_target_is_named(loss, target, message):
    model = epi(loss=loss)
    with pytest.raises(ValueError, match=message):
        model.fit(X, target)
    assert not hasattr(model, "n_features_in_")


def test_bad_validation_target_is_named():
    with pytest.raises(ValueError, match="y_val must be at least 0"):
        epi(loss="poisson").fit(X, y, X_val=X, y_val=-y)


def test_rates_with_exposure_total_the_claims():
    rows, _, mean = doses(2000)
    rng = np.random.default_rng(0)
    exposure = rng.uniform(0.05, 1, len(rows))
    claims = rng.poisson(exposure * np.exp(mean / 2 - 6))
    model = epi(loss="poisson", max_iter=10).fit(rows, claims / exposure, exposure)
    assert model.predict(rows) @ exposure == pytest.approx(claims.sum(), rel=1e-4)
    assert r2_score(NEW_MEAN / 2 - 6, np.log(model.predict(NEW))) > 0.8


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "gamma"])
def test_rows_of_tiny_weight_do_not_set_the_scale(loss):
    rows, target, _ = doses(800)
    is_junk = np.arange(len(rows)) % 3 == 0
    target, weight = np.where(is_junk, 1e4, target), np.where(is_junk, 1e-12, 1)
    model = epi(loss=loss, max_iter=25).fit(rows, target, weight)
    assert r2_score(NEW_MEAN, model.predict(NEW)) > 0.9


def test_rows_of_no_weight_are_absent():
    weight = np.arange(len(X)) >= 20
    first = epi().fit(X, np.where(weight, y, np.nan), weight)
    second = epi().fit(X[20:], y[20:])
    np.testing.assert_array_equal(first.predict(NEW), second.predict(NEW))


def test_counted_rows_are_repeated_rows():
    counts = np.arange(len(X)) % 3 + 1
    counted = epi(frequency_weights=True).fit(X, y, counts)
    rows = np.arange(len(X)).repeat(counts)
    repeated = epi(frequency_weights=True).fit(X.iloc[rows], y[rows])
    np.testing.assert_allclose(counted.predict(NEW), repeated.predict(NEW), rtol=1e-4)


@pytest.mark.parametrize("cv", [None, 3, GroupKFold(3)], ids=str)
def test_groups_make_the_spread_that_of_new_patients(cv):
    # Each patient has a level, and an offset that tells nothing of another's.
    rng = np.random.default_rng(0)
    patient = np.arange(60).repeat(10)
    rows = pd.DataFrame({"patient": pd.Categorical(patient), "x": rng.normal(size=600)})
    target = 3 * rng.normal(size=60)[patient] + 0.3 * rng.normal(size=600)
    model = quick(UncertaintyAttentionRegressor, cv=cv, max_iter=10)
    model.set_params(validation_fraction=0.3).fit(rows, target, groups=patient)
    assert model.predict(rows, return_std=True)[1].mean() > 2


@pytest.mark.parametrize("cls", REGRESSORS)
def test_constraint_holds_against_the_rows(cls):
    model = quick(cls, loss="gamma", monotonic_cst={"age": -1, "dose": 1}).fit(X, y)
    older, dosed = NEW.assign(age=NEW.age + 0.3), NEW.assign(dose=NEW.dose + 0.3)
    assert (model.predict(older) <= model.predict(NEW) + 1e-12).all()
    assert (model.predict(dosed) >= model.predict(NEW) - 1e-12).all()
    assert (model.predict(dosed) > model.predict(NEW)).any()


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_stream_learns_after_a_constant_start(loss):
    model = epi(loss=loss).partial_fit(X, np.full(len(X), 10))
    assert (model.predict(NEW) == 10).all()
    for seed in range(2, 10):
        model.partial_fit(*doses(1000, seed)[:2])
    assert r2_score(NEW_MEAN, model.predict(NEW)) > 0.9
    with pytest.raises(ValueError, match="has changed since training began"):
        model.set_params(loss="gamma").partial_fit(X, y)


def test_later_chunk_of_counts_may_be_all_zeros():
    model = epi(loss="poisson").partial_fit(X, np.round(y))
    # The loss of zeros is the mean prediction on their own rows.
    before = model.predict(X).mean()
    assert 0 < model.partial_fit(X, 0 * y).predict(X).mean() < before
