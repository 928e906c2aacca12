"""Answers for rows whose cells are missing, unseen or wrong."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    SelfEpiAttentionRegressor,
    SelfEpiAttentionSurvival,
    UncertaintyAttentionClassifier,
    UncertaintyAttentionRegressor,
    uncertain_cells,
)
from tests.common import quick


def patients(n_rows=800, seed=0):
    """Return rows in which size, girth and build all tell one thing, and a signal."""
    rng = np.random.default_rng(seed)
    size, noise = rng.normal(size=n_rows), rng.normal(size=(3, n_rows))
    X = pd.DataFrame(
        {
            "size": 50 + 5 * size,
            "girth": 80 + 8 * size + 2 * noise[0],
            "dose": 20 + 2 * noise[1],
            "build": np.where(size + 0.2 * noise[2] > 0, "heavy", "light"),
        }
    )
    return X, 2 * size + noise[1]


def labels(signal):
    return signal > np.random.default_rng(5).logistic(size=len(signal))


def damaged(X):
    rng = np.random.default_rng(2)
    X = X.mask(rng.random(X.shape) < 0.2)
    X.loc[::7, "size"] *= 10
    X.loc[::5, "build"] = "unheard of"
    return X


X, SIGNAL = patients()
NEW, TRUTH = patients(300, seed=1)
EMPTY = NEW.assign(size=np.nan)
pytestmark = pytest.mark.filterwarnings("ignore::epiattn_sklearn.UnseenWarning")


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.fixture(scope="module")
def own():
    return quick(SelfEpiAttentionClassifier).fit(X, labels(SIGNAL))


@pytest.fixture(scope="module")
def unsure():
    return quick(UncertaintyAttentionClassifier, n_draws=4).fit(X, labels(SIGNAL))


@pytest.mark.parametrize(
    ("impute", "is_inferred"), [(True, 1), (["size"], 1), (False, 0), (["dose"], 0)]
)
def test_impute_names_the_columns_that_are_inferred(impute, is_inferred):
    model = quick(SelfEpiAttentionRegressor, impute=impute).fit(X, SIGNAL)
    # What girth and build leave unknown of the signal is about 0.47.
    assert (rmse(model.predict(EMPTY), TRUTH) < 0.6) == is_inferred
    assert (model.explain(EMPTY).inferred["size"] == is_inferred).all()


@pytest.mark.parametrize(
    "arguments", [{"impute": ["height"]}, {"cell_error_rate": 5}], ids=str
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        quick(**arguments).fit(X, labels(SIGNAL))


def test_whole_rows_are_taken_as_given(own):
    rows = NEW.assign(size=NEW["size"] * np.tile([1, 10], 150))
    plain = quick(SelfEpiAttentionClassifier, impute=False).fit(X, labels(SIGNAL))
    np.testing.assert_array_equal(own.predict_proba(rows), plain.predict_proba(rows))


def test_a_cell_that_nothing_tells_averages_the_probability(own):
    rows = NEW[:20].assign(dose=np.nan)
    each = [own.predict_proba(rows.assign(dose=dose)) for dose in X.dose[:200]]
    np.testing.assert_allclose(own.predict_proba(rows), np.mean(each, 0), atol=0.035)
    more, less = (own.predict_uncertainty(r)["std"].mean() for r in (rows, NEW[:20]))
    assert more > 2 * less


def test_a_missing_value_that_training_showed_keeps_its_effect():
    rows, y = X.assign(size=X["size"].mask(X.index < 40)), SIGNAL + 9 * (X.index < 40)
    model, plain = (
        quick(SelfEpiAttentionRegressor, impute=impute).fit(rows, y)
        for impute in (True, False)
    )
    np.testing.assert_array_equal(model.predict(EMPTY), plain.predict(EMPTY))
    assert (model.feature_relevance(EMPTY)["size"] > 0.5).all()


def test_an_unseen_level_is_inferred():
    y = (X.build == "heavy") * 1.0
    model = quick(SelfEpiAttentionRegressor).fit(X, y)
    found = model.predict(NEW.assign(build="unheard of"))
    assert ((found > 0.5) == (NEW.build == "heavy")).mean() > 0.85


def test_a_wrong_number_is_set_aside_and_loses_its_relevance(own, unsure):
    slipped = NEW.assign(size=NEW["size"] * 10)
    errors = [rmse(m.predict_proba(slipped)[:, 1], expit(TRUTH)) for m in (unsure, own)]
    assert errors[0] < 0.1 < 0.4 < errors[1]
    assert unsure.feature_relevance(slipped)["size"].max() < 0.05
    assert own.feature_relevance(slipped)["size"].min() > 0.7
    assert (unsure.feature_relevance(EMPTY)["size"] == 0).all()


def test_the_papers_network_takes_numbers_as_given():
    model = quick(UncertaintyAttentionClassifier, architecture="paper", n_draws=4)
    explanation = model.fit(X, labels(SIGNAL)).explain(NEW.assign(size=500))
    assert not explanation.inferred.any(axis=None)


def test_novel_rows_are_those_with_trouble_that_matters(own):
    def novel(rows):
        return own.predict_uncertainty(rows)["novel"]

    far = (NEW["size"] - 50).abs().between(5, 10)
    assert novel(NEW).mean() < 0.03
    assert novel(NEW.assign(size=100 - NEW["size"]))[far].mean() > 0.9
    assert novel(EMPTY).mean() < 0.03
    rows = NEW.assign(dose=np.nan)
    assert novel(rows).all()
    assert own.predict_with_abstain(rows, coverage=1, return_mask=True)[1].all()
    kept = own.predict_with_abstain(rows, coverage=1, abstain_on_novel=False)
    np.testing.assert_array_equal(kept, own.predict(rows))


def test_a_later_date_is_never_wrong_and_is_novel_only_past_a_trend():
    start = pd.Timestamp("2020-01-01")
    for days, is_trend in (X.girth, True), (X.index % 50 + 55, False):
        rows = X.drop(columns="girth").assign(day=start + pd.to_timedelta(days, "D"))
        model = quick(UncertaintyAttentionClassifier, n_draws=4)
        model.fit(rows, labels(SIGNAL + is_trend * (X.girth - 80) / 4))
        later = NEW.drop(columns="girth").assign(day=start + pd.Timedelta("900D"))
        novel = model.predict_uncertainty(later)["novel"].mean()
        assert novel == pytest.approx(float(is_trend), abs=0.03)
        assert not model.explain(later).inferred["day"].any()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("cls", [EpiAttentionClassifier, SelfEpiAttentionClassifier])
def test_contributions_give_the_probability(cls, n_classes):
    y = pd.qcut(SIGNAL, n_classes, labels=False)
    model, rows = quick(cls, cell_error_rate=0.01).fit(X, y), damaged(NEW)
    output = model.explain(rows).output
    if n_classes == 2:
        output = np.column_stack([0 * output, output])
    np.testing.assert_allclose(
        softmax(output, 1), model.predict_proba(rows), atol=1e-12
    )


def test_under_a_log_link_the_mean_is_over_what_the_cell_could_be():
    y = np.random.default_rng(0).poisson(np.exp(SIGNAL / 2))
    model = quick(UncertaintyAttentionRegressor, loss="poisson", n_draws=4).fit(X, y)
    rows = NEW.assign(dose=np.nan)
    each = [model.predict(rows[:20].assign(dose=dose)) for dose in X.dose[:200]]
    found = model.predict(rows)
    assert (found[:20] / np.mean(each, axis=0)).mean() == pytest.approx(1, abs=0.04)
    np.testing.assert_allclose(np.exp(model.explain(rows).output), found)
    np.testing.assert_allclose(model.predict(rows, return_std=True)[0], found)


def test_survival_curves_are_averaged_over_what_the_cell_could_be():
    time = np.random.default_rng(0).exponential(np.exp(-SIGNAL))
    y = pd.DataFrame({"event": time < 3, "time": time.clip(max=3)})
    model, rows = (
        quick(SelfEpiAttentionSurvival).fit(X, y),
        NEW[:10].assign(dose=np.nan),
    )
    doses = X.dose.quantile(np.arange(0.01, 1, 0.02))
    each = [model.predict_survival_function(rows.assign(dose=d), [1]) for d in doses]
    found = model.predict_survival_function(rows, [1])
    np.testing.assert_allclose(found, np.mean(each, axis=0), atol=0.04)
    functions = model.predict_survival_function(rows)
    np.testing.assert_allclose([f(1) for f in functions], found[:, 0])


def test_an_answer_repeats_whatever_the_batch_and_after_pickling(unsure):
    rows = damaged(NEW[:40])
    found, copy = unsure.predict_proba(rows), pickle.loads(pickle.dumps(unsure))
    np.testing.assert_array_equal(copy.predict_proba(rows), found)
    alone = np.vstack([unsure.predict_proba(rows[i : i + 1]) for i in range(40)])
    np.testing.assert_allclose(alone, found, atol=1e-12)


def test_a_constraint_holds_on_damaged_rows():
    model = quick(UncertaintyAttentionClassifier, monotonic_cst={"size": 1}, n_draws=4)
    # Were size to inform girth, a missing girth would turn its effect round.
    model.fit(X, labels(X["size"] - X.girth + 30))
    rows = damaged(NEW[:40])
    sizes = [5, 40, 45, 50, 55, 60, 500]
    found = [model.predict_proba(rows.assign(size=size))[:, 1] for size in sizes]
    assert np.diff(found, axis=0).min() > -1e-12


def test_a_special_value_is_neither_wrong_nor_evidence():
    rows = X.assign(size=X["size"].mask(X.index < 40, -9))
    model = quick(UncertaintyAttentionClassifier, special_values=[-9], n_draws=4)
    explanation = model.fit(rows, labels(SIGNAL)).explain(NEW.assign(size=-9))
    assert not explanation.inferred["size"].any()
    assert explanation.inferred["girth"].mean() < 0.02


def test_a_stream_infers_from_its_largest_chunk():
    model = quick(SelfEpiAttentionRegressor).partial_fit(X[:10], SIGNAL[:10])
    assert not model.explain(EMPTY).inferred.any(axis=None)
    model.partial_fit(X, SIGNAL).partial_fit(X[:5], SIGNAL[:5])
    assert model.explain(EMPTY).inferred["size"].all()
    assert np.corrcoef(model.predict(EMPTY), model.predict(NEW))[0, 1] > 0.9


def test_a_number_that_is_set_aside_widens_no_interval():
    model = quick(UncertaintyAttentionRegressor, n_draws=4).fit(X, SIGNAL)
    slipped = model.predict_interval(NEW.assign(size=NEW["size"] * 100))
    expected = np.diff(model.predict_interval(EMPTY)).mean()
    assert np.diff(slipped).mean() == pytest.approx(expected, rel=0.1)


def test_a_new_level_is_no_surprise_where_many_were_seen_once():
    rooms = [f"room {i if i < 80 else i % 20}" for i in X.index]
    model = quick(SelfEpiAttentionClassifier).fit(X.assign(room=rooms), labels(SIGNAL))
    rows = NEW.assign(room="new")
    assert model.predict_uncertainty(rows)["novel"].mean() < 0.03
    assert model.predict_uncertainty(rows.assign(build="new"))["novel"].all()
    assert uncertain_cells(model, rows[:1])["kind"].tolist() == ["unseen"]


def test_a_far_number_that_nothing_predicts_is_listed_but_kept(unsure):
    rows = NEW.assign(dose=2000)
    assert (uncertain_cells(unsure, rows)["column"] == "dose").sum() == len(rows)
    assert not unsure.explain(rows).inferred["dose"].any()


def test_torchs_defaults_change_no_inference(unsure):
    rows = damaged(NEW[:20])
    expected = uncertain_cells(unsure, rows), unsure.predict_uncertainty(rows)
    with torch.device("meta"):
        found = uncertain_cells(unsure, rows), unsure.predict_uncertainty(rows)
    for pair in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(*pair)
