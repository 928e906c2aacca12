import copy
import pickle

import numpy as np
import pytest
from mapie.regression import SplitConformalRegressor
from scipy.stats import expon, norm
from sklearn.pipeline import make_pipeline
from skorch.callbacks import Callback

from epiattn_sklearn import (
    EpiAttentionRegressor,
    UncertaintyAttentionRegressor,
    predict_with_abstain,
)
from epiattn_sklearn._network.models.spread import Errors
from tests.common import VARIANTS, CtrlC, quick
from tests.quantities import doses


def noisy(n_rows, seed):
    """Return rows, a target and its noise, which is six times as large in ward b."""
    X, y, mean = doses(n_rows, seed)
    noise = np.where(X.ward == "a", 0.5, 3.0)
    return X, mean + noise * (y - mean), noise


X, y, _ = noisy(200, 0)
NEW, NEW_Y, NOISE = noisy(4000, 1)
FEW = NEW[:20]


def uncertain(**arguments):
    return quick(UncertaintyAttentionRegressor, **{"n_draws": 4} | arguments)


def covered(model, level=0.9):
    low, high = model.predict_interval(NEW, level).T
    return (low <= NEW_Y) & (high >= NEW_Y)


@pytest.fixture(scope="module")
def model():
    model = uncertain(max_iter=25, validation_fraction=0.3)
    return model.fit(*noisy(3000, 2)[:2])


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_each_group_is_covered(model, level):
    inside = covered(model, level)
    for noise in (0.5, 3):
        assert inside[noise == NOISE].mean() == pytest.approx(level, abs=0.04)


def test_spread_is_the_noise(model):
    prediction, std = model.predict(NEW, return_std=True)
    np.testing.assert_array_equal(prediction, model.predict(NEW))
    assert np.median(abs(np.log(std / NOISE))) < 0.12
    doubt = model.predict_uncertainty(NEW)
    assert doubt.index.equals(NEW.index)
    np.testing.assert_allclose(doubt["aleatoric"] + doubt["epistemic"], std**2)
    np.testing.assert_allclose(doubt["total"], doubt["std"] ** 2)


def test_interval_is_the_rows_own_and_is_stored(model, reopen):
    ends = model.predict_interval(FEW)
    np.testing.assert_allclose(model.predict_interval(FEW[3:4]), ends[3:4], rtol=1e-12)
    for other in (reopen(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other.predict_interval(FEW), ends)


def test_abstention_withholds_the_noisy_rows(model):
    answers, withheld = model.predict_with_abstain(NEW, coverage=0.7, return_mask=True)
    assert withheld.mean() == pytest.approx(0.3, abs=0.04)
    assert (NOISE[withheld] == 3).all()
    np.testing.assert_array_equal(np.isnan(answers), withheld)
    np.testing.assert_array_equal(answers[~withheld], model.predict(NEW)[~withheld])
    quiet = ~np.isnan(
        predict_with_abstain(make_pipeline(model), NEW, max_uncertainty=1)
    )
    np.testing.assert_array_equal(quiet, NOISE < 1)
    far = FEW.assign(age=[50, *FEW.age[1:]])
    answers = predict_with_abstain(model, far, coverage=1, abstain_on_novel=True)
    assert np.flatnonzero(np.isnan(answers)).tolist() == [0]


def test_bad_requests_are_refused(model):
    with pytest.raises(ValueError, match="a share, not a percentage"):
        model.predict_interval(FEW, 90)
    with pytest.raises(ValueError, match="at most one of coverage and max_uncertainty"):
        model.predict_with_abstain(FEW, coverage=0.5, max_uncertainty=1)
    with pytest.raises(ValueError, match="criterion must be 'std'"):
        model.predict_with_abstain(FEW, criterion="probability")
    with pytest.raises(ValueError, match="are for classifiers"):
        predict_with_abstain(model, FEW, abstain_label=-1)
    with pytest.raises(TypeError, match="Use UncertaintyAttentionRegressor"):
        predict_with_abstain(quick(EpiAttentionRegressor).fit(X, y), FEW)


def test_heavy_validation_weights_do_not_narrow_the_intervals():
    model = quick(UncertaintyAttentionRegressor, max_iter=1, n_estimators=1)
    X_val, y_val, _ = noisy(100, 2)
    widths = []
    for weight in np.ones(100), np.append(100, np.ones(99)):
        model.fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weight)
        widths.append(np.diff(model.predict_interval(FEW, 0.9)).mean())
    assert widths[1] > 1.2 * widths[0]


def bounds(errors, level, weight=None, summarised=False):
    ones = np.ones(len(errors))
    weight = ones if weight is None else weight
    found = Errors(errors, weight, ones, 4.0, len(errors), len(errors))
    found = found.summarised() if summarised else found
    return found.bounds(level) * found.factor**0.5


def test_bounds_are_quantiles_round_the_prediction():
    places = np.arange(1, 1000) / 1000
    skewed = expon.ppf(places) - 1
    np.testing.assert_allclose(bounds(skewed, 0.9), expon.ppf([0.05, 0.95]) - 1)
    # The prediction is the 0.9 quantile, so the interval ends there.
    low, high = bounds(norm.ppf(places) - norm.ppf(0.9), 0.5)
    assert (low, high) == pytest.approx((norm.ppf(0.4) - norm.ppf(0.9), 0))
    both = np.append(skewed, 100 * skewed)
    weighed = bounds(both, 0.9, np.repeat([1, 1e-9], len(skewed)))
    np.testing.assert_allclose(weighed, bounds(skewed, 0.9), atol=0.02)


def test_heavy_weights_still_cover_on_average():
    rng, held = np.random.default_rng(0), []
    for weight in rng.lognormal(0, 2.5, (200, 100)):
        n_effective = weight.sum() ** 2 / (weight @ weight)
        errors = Errors(rng.normal(size=100), weight, weight, 1.0, 100, n_effective)
        held.append(np.diff(norm.cdf(errors.bounds(0.9))))
    assert 0.9 < np.mean(held) < 0.97


@pytest.mark.parametrize("summarised", [False, True])
def test_few_rows_still_cover_on_average(summarised):
    samples = np.random.default_rng(0).normal(size=(500, 25))
    ends = np.array([bounds(each, 0.9, None, summarised) for each in samples])
    assert np.diff(norm.cdf(ends)).mean() == pytest.approx(0.9, abs=0.015)


def test_intervals_that_would_be_too_narrow_are_refused():
    with pytest.raises(ValueError, match="needs 1,999"):
        uncertain().fit(X, y).predict_interval(FEW, 0.999)
    with pytest.raises(ValueError, match="No rows were held out"):
        uncertain().partial_fit(X, y).predict_interval(FEW)


@pytest.mark.filterwarnings("ignore:This fit is worse")
def test_the_intervals_of_an_overfitted_model_hold_new_rows():
    rng = np.random.default_rng(0)
    rows, target = rng.normal(size=(1200, 12)), rng.normal(size=1200)
    model = uncertain(early_stopping=False, max_iter=60, sparsity=0, n_estimators=6)
    model.fit(rows[:200], target[:200])
    prediction, std = model.predict(rows, return_std=True)
    seen, new = (v.mean() for v in np.split((target - prediction) ** 2, [200]))
    assert seen < 0.6 * new
    assert np.mean(std[200:] ** 2) > 0.9 * new
    low, high = model.predict_interval(rows).T
    assert np.mean(((low < target) & (target < high))[200:]) == pytest.approx(
        0.9, abs=0.05
    )


def test_given_rows_set_the_intervals():
    rows, target, _ = noisy(600, 3)
    plain, wild = (
        uncertain().fit(X, y, X_val=rows, y_val=10 + k * (target - 10)) for k in (1, 5)
    )
    assert covered(plain).mean() == pytest.approx(0.9, abs=0.04)
    assert covered(wild).all()


def test_wild_targets_spoil_neither_the_median_nor_its_spread():
    rows, target, _ = noisy(600, 3)
    target[:3] = 1e15
    model = uncertain(loss="absolute_error", max_iter=15).fit(rows, target)
    assert np.corrcoef(model.predict(NEW), doses(4000, 1)[2])[0, 1] > 0.85
    width = np.diff(model.predict_interval(NEW))[:, 0]
    assert 1.5 * width[NOISE < 1].mean() < width[NOISE > 1].mean() < 20


def test_stream_tests_each_chunk_before_it_trains(reopen):
    model = uncertain().partial_fit(X, np.full(len(X), 10))
    assert (model.predict_interval(FEW) == 10).all()
    for seed in range(3, 9):
        model.partial_fit(*noisy(1000, seed)[:2])
    assert covered(model).mean() == pytest.approx(0.9, abs=0.04)
    std = model.predict(NEW, return_std=True)[1]
    assert std[NOISE > 1].mean() > 2 * std[NOISE < 1].mean()

    other, before = reopen(model), model.predict_interval(FEW)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[CtrlC()]).partial_fit(X, y)
    np.testing.assert_array_equal(model.predict_interval(FEW), before)
    model.set_params(callbacks=None)
    np.testing.assert_array_equal(
        *(each.partial_fit(X, y).predict_interval(FEW) for each in (model, other))
    )


@pytest.mark.slow
def test_a_stream_that_repeats_its_rows_still_covers():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2400, 8))
    target = rows[:, 0] + rows[:, 1] * rows[:, 2] + rng.normal(size=2400)
    model = uncertain(n_estimators=4)
    for chunk in (rng.permutation(400)[:300] for _ in range(40)):
        model.partial_fit(rows[chunk], target[chunk])
    low, high = model.predict_interval(rows[400:]).T
    held = np.mean((low < target[400:]) & (target[400:] < high))
    # Three standard errors, of the 160 rows that are held out.
    assert held == pytest.approx(0.9, abs=0.07)


def test_stream_goes_on_from_a_fit(model):
    later = copy.deepcopy(model).partial_fit(X[:5], y[:5])
    assert covered(later).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_intervals_follow_unit_and_origin(unit):
    plain, moved = (uncertain().fit(X, target) for target in (y, (y - 50) * unit))
    back = moved.predict_interval(FEW) / unit + 50
    np.testing.assert_allclose(back, plain.predict_interval(FEW), atol=1e-3)


@pytest.mark.parametrize(
    "arguments",
    [{"variant": v} for v in VARIANTS] + [{"architecture": "paper"}],
    ids=str,
)
def test_intervals_hold_the_prediction_and_no_negative(arguments):
    counts = np.random.default_rng(0).poisson(np.exp(X.age))
    model = uncertain(loss="poisson", **arguments).fit(X, counts)
    rows = FEW.assign(age=[1e9, *FEW.age[1:]]) if "variant" in arguments else FEW
    (low, high), prediction = model.predict_interval(rows).T, model.predict(rows)
    assert ((low >= 0) & (low < prediction) & (prediction < high)).all()


def test_callbacks_see_one_training():
    class Count(Callback):
        runs = 0

        def on_train_begin(self, net, **kwargs):
            Count.runs += 1

    uncertain(callbacks=[Count()]).fit(X, y)
    assert Count.runs == 1


# MAPIE tries an array of zeros to see whether a model is fitted.
@pytest.mark.filterwarnings("ignore:X (does not have valid feature|has 1 cell with an)")
@pytest.mark.parametrize("score", ["absolute", "std_normalized"])
def test_mapie_conformalizes_raw_frames(model, score):
    conformal = SplitConformalRegressor(model, 0.9, conformity_score=score, prefit=True)
    conformal.conformalize(*noisy(1000, 4)[:2])
    low, high = conformal.predict_interval(NEW)[1][..., 0].T
    inside = (low <= NEW_Y) & (high >= NEW_Y)
    assert inside.mean() == pytest.approx(0.9, abs=0.03)
    is_even = abs(inside[NOISE > 1].mean() - inside[NOISE < 1].mean()) < 0.06
    assert is_even == (score == "std_normalized")
