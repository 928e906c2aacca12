"""Relevance is how far a feature's term moves when its cell is swapped."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit

import epiattn_sklearn as ea
from tests.common import loans, quick
from tests.release.make_fixtures import FIXTURES

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(1200, 3)), columns=["straight", "bent", "idle"])
X["ward"] = RNG.choice(["a", "b", "c"], len(X), p=[0.6, 0.3, 0.1])
SCORE = X.straight + 0.8 * X.bent.abs() + 1.5 * (X.ward == "c") - 0.8
NOISY, RATE = 2 * SCORE + RNG.logistic(size=len(X)), np.exp(SCORE / 2)
TIMES = pd.DataFrame({"event": True, "time": RNG.exponential(np.exp(-SCORE))})
TARGETS = {
    "squared_error": NOISY,
    "absolute_error": NOISY,
    "quantile": NOISY,
    "poisson": RNG.poisson(RATE),
    "gamma": RNG.gamma(3, RATE / 3),
    "tweedie": RNG.gamma(RNG.poisson(RATE), 1.0),
}


def regressor(loss):
    level = {"quantile": 0.7} if loss == "quantile" else {}
    return quick(ea.SelfEpiAttentionRegressor, loss=loss, **level).fit(X, TARGETS[loss])


def stream():
    model = quick(ea.SelfEpiAttentionClassifier)
    for rows in np.split(np.arange(len(X)), 3):
        model.partial_fit(X.iloc[rows], NOISY[rows] > 0, classes=[False, True])
    return model


FITS = {
    "epi": lambda: quick().fit(X, NOISY > 0),
    "self": lambda: quick(ea.SelfEpiAttentionClassifier).fit(X, NOISY > 0),
    "draws": lambda: quick(ea.UncertaintyAttentionClassifier, cell_error_rate=0).fit(
        X, NOISY > 0
    ),
    "classes": lambda: quick(ea.SelfEpiAttentionClassifier).fit(
        X, np.digitize(NOISY, [-2, 0, 2])
    ),
    "survival": lambda: quick(ea.SelfEpiAttentionSurvival).fit(X, TIMES).at(0.5),
    "stream": stream,
} | {loss: lambda loss=loss: regressor(loss) for loss in TARGETS}


def swapped(model, rows, donors):
    """Return the root mean square change of the output, by row and feature."""
    pairs = rows.loc[rows.index.repeat(len(donors))]
    before, changes = model.explain(pairs).output, {}
    for name in model.feature_relevance(rows):
        cells = np.tile(donors[name], len(rows))
        moves = model.explain(pairs.assign(**{name: cells})).output - before
        changes[name] = np.sqrt(np.square(moves).reshape(len(rows), -1).mean(axis=1))
    return pd.DataFrame(changes, rows.index)


@pytest.mark.parametrize("name", FITS)
def test_relevance_is_in_proportion_to_a_swap_of_the_cell(name):
    model, rows = FITS[name](), X[:30]
    found, expected = model.feature_relevance(rows), swapped(model, rows, X[-200:])
    within = [np.ravel(frame - frame.mean()) for frame in (found, expected)]
    assert np.corrcoef(within)[0, 1] > 0.9
    # Periods and chunks centre a curve on slightly other rows than the donors.
    factor = found.sum().sum() / expected.sum().sum()
    slack = 0.1 if name in ("survival", "stream") else 0.06
    assert_allclose(found, factor * expected, rtol=0, atol=slack)
    assert_frame_equal(model.explain(rows).relevance, found)


def test_survival_relevance_is_the_mean_over_periods():
    model = quick(ea.EpiAttentionSurvival).fit(X[:300], TIMES[:300])
    mean, std = model.feature_relevance(X[:300], return_std=True)
    assert_frame_equal(model.feature_relevance(X[:300]), mean)
    assert_allclose(model.feature_relevance_, mean)
    assert std.shape == mean.shape


def test_extreme_cells_keep_their_order_and_stay_below_one():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.standard_t(2, 1000), "other": rng.random(1000)})
    model = quick(ea.SelfEpiAttentionRegressor).fit(rows, rows.x + rng.random(1000))
    explanation = model.explain(rows.nlargest(8, "x").assign(other=0.5))
    sizes, found = explanation.contributions[:, 0], explanation.relevance["x"]
    assert (np.diff(sizes) < 0).all()
    assert (np.diff(found) < 0).all()
    assert 0.9 < found.max() < 1
    assert np.quantile(model.feature_relevance_[:, 0], 0.99) == pytest.approx(0.8, 0.02)


def test_only_row_relevance_follows_the_cell_where_nothing_interacts():
    model = FITS["self"]()
    row, context = (model.feature_relevance(X, kind=k) for k in ("row", "context"))
    assert row["straight"].std() > 0.1 > 10 * context["straight"].std()
    by_ward = row["ward"].groupby(X["ward"]).mean()
    assert by_ward["c"] > 2 * by_ward["a"]
    with pytest.raises(ValueError, match="kind"):
        model.feature_relevance(X, kind="gate")


def test_a_subgroup_ranks_its_own_cause_first():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(4000, 4))).add_prefix("x")
    rows["site"] = rng.choice(["usual", "rare"], len(rows), p=[0.9, 0.1])
    cause = np.where(rows.site == "rare", "x1", "x0")
    y = rng.random(len(rows)) < expit(2.5 * rows.x0.where(cause == "x0", rows.x1))
    model = quick(max_iter=30).fit(rows[:3000], y[:3000])
    is_first = model.feature_relevance(rows[3000:]).idxmax(axis=1) == cause[3000:]
    assert is_first.groupby(rows.site).mean().min() > 0.9


def test_the_paper_has_one_kind():
    model = quick(architecture="paper").fit(X, NOISY > 0)
    assert_frame_equal(
        model.feature_relevance(X), model.feature_relevance(X, kind="context")
    )


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_released_model_keeps_context_relevance_as_it_trains_on(number, tmp_path):
    folder, (rows, y, _) = FIXTURES / f"format_{number}", loans(300)
    model = ea.load(folder / "EpiAttentionClassifier.stream.safetensors")
    ea.save(model.partial_fit(rows, model.classes_[y]), tmp_path / "again")
    model = ea.load(tmp_path / "again")
    assert_frame_equal(
        model.feature_relevance(rows), model.feature_relevance(rows, kind="context")
    )
