"""Uncertain cells are found, described in their own terms, and explained."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import epiattn_sklearn as epi
from epiattn_sklearn import uncertain_cells

pytestmark = pytest.mark.filterwarnings("ignore::epiattn_sklearn.UnseenWarning")

#: The standard deviation of `a` given `b`.
NOISE = 0.3
NAMES = ["column", "value", "kind", "probability", "expected", "low", "high", "impact"]


def rows(n_rows, seed):
    """b tells of a, and c of the size and the day. The truth is 2a + c."""
    rng = np.random.default_rng(seed)
    b, c, noise = rng.normal(size=(3, n_rows))
    days = pd.to_timedelta(np.round(100 * (c + 0.2 * rng.normal(size=n_rows))), "D")
    X = pd.DataFrame(
        {
            "a": 10 + b + NOISE * noise,
            "b": b,
            "c": c,
            "size": np.where(c > 0, "large", "small"),
            "day": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + days,
            "often": np.where(rng.random(n_rows) < 0.3, np.nan, rng.random(n_rows)),
        },
        index=pd.Index(np.arange(n_rows)[::-1] + 1000, name="id"),
    )
    return X, (2 * (X["a"] - 10) + c).to_numpy()


def damaged(n_rows=12):
    """The first three rows have a missing, a slipped and an unseen cell."""
    X = rows(n_rows, 1)[0]
    X.iloc[0, 0] = np.nan
    X.iloc[1, 0] *= 10
    X.iloc[2, 3] = "huge"
    return X


@pytest.fixture(scope="module")
def regressor():
    X, truth = rows(1500, 0)
    y = truth + 0.2 * np.random.default_rng(0).normal(size=len(X))
    model = epi.EpiAttentionRegressor(context_columns=[], max_iter=3, random_state=0)
    return model.fit(X, y)


def test_each_kind_is_listed_with_its_value(regressor):
    X, whole = damaged(), rows(12, 1)[0]
    found = uncertain_cells(regressor, X)
    assert list(found) == NAMES
    pd.testing.assert_index_equal(found.index, X.index[:3])
    assert list(found["column"]) == ["a", "a", "size"]
    assert list(found["kind"]) == ["missing", "conflict", "unseen"]
    assert list(found["value"][1:]) == [X["a"].iloc[1], "huge"]
    assert (found["probability"] > 0.9).all()
    assert_allclose(list(found["expected"][:2]), 10 + X["b"][:2], atol=0.15)
    assert found["expected"].iloc[2] == whole["size"].iloc[2]
    assert found[["low", "high"]].iloc[2].isna().all()
    # The model takes the slip as given, so that is what knowing the cell would undo.
    undone = regressor.predict(X[1:2]) - regressor.predict(X[1:2].assign(a=found.low))
    assert_allclose(found["impact"].iloc[1], undone)


def test_intervals_and_impacts_are_those_of_the_normal_distribution(regressor):
    X = rows(1000, 2)[0]
    found = uncertain_cells(regressor, X.assign(a=np.nan)).query("column == 'a'")
    low, high = found[["low", "high"]].to_numpy(float).T
    assert 0.86 < X["a"].between(low, high).mean() < 0.94
    width = 2 * norm.ppf(0.95) * NOISE
    assert_allclose(np.median(high - low), width, rtol=0.12)
    assert_allclose(found["impact"].median(), 2 * width, rtol=0.12)


def test_a_wrong_neighbour_does_not_mislead(regressor):
    X = rows(40, 3)[0]
    found = uncertain_cells(regressor, X.assign(c=X["c"] + 50, size=None))
    sizes = found.query("column == 'size'")["expected"]
    assert (sizes == X["size"]).mean() > 0.8


def test_dates_come_back_as_dates_in_their_zone(regressor):
    X = rows(200, 4)[0]
    holed = X.assign(day=X["day"].mask(np.arange(200) > 0))
    found = uncertain_cells(regressor, holed).query("kind == 'missing'")
    assert {str(day.tz) for day in found["expected"]} == {"Asia/Tokyo"}
    assert 0.8 < X["day"][1:].between(found["low"], found["high"]).mean() < 0.98


def test_clean_rows_are_seldom_listed(regressor):
    X = rows(2000, 5)[0]
    found = uncertain_cells(regressor, X)
    assert found.index.nunique() < 40
    assert (found["kind"] == "conflict").all()
    none = uncertain_cells(regressor, X.drop(found.index)[:5])
    assert (list(none), len(none)) == (NAMES, 0)


def test_a_row_does_not_depend_on_the_others_or_their_container(regressor):
    X = damaged(3000)
    X.iloc[-1, 1] = np.nan
    whole = uncertain_cells(regressor, X)
    alone = [uncertain_cells(regressor, X.iloc[[i]]) for i in (0, 1, 2, -1)]
    pd.testing.assert_frame_equal(whole.loc[X.index[[0, 1, 2, -1]]], pd.concat(alone))
    polar = uncertain_cells(regressor, pl.from_pandas(X[:3]))
    assert list(polar.index) == [0, 1, 2]
    assert_allclose(polar["impact"], whole["impact"][:3])


def test_survival_and_wrappers():
    X, truth = rows(600, 0)
    X, time = X[["a", "b", "c"]], np.random.default_rng(0).exponential(np.exp(-truth))
    y = pd.DataFrame({"event": time < 3, "time": time.clip(max=3)})
    survival = epi.EpiAttentionSurvival(max_iter=2, random_state=0)
    model = make_pipeline(StandardScaler(), survival).fit(X, y)
    new = damaged()[["a", "b", "c"]]
    found = uncertain_cells(FrozenEstimator(model), new)
    assert list(found.index) == list(new.index[:2])
    assert list(found["column"]) == ["a", "a"]
    at_one = uncertain_cells(make_pipeline(model[0], survival.at(1.0)), new)
    pd.testing.assert_frame_equal(found, at_one)
    assert found["impact"].iloc[0] == pytest.approx(4 * 1.645 * NOISE, rel=0.35)


def test_a_model_that_cannot_judge_cells_says_why():
    X, y = rows(100, 0)
    card = epi.ScorecardRegressor(epi.EpiAttentionRegressor(max_iter=1)).fit(X, y)
    with pytest.raises(TypeError, match="Pass the network that it came from"):
        uncertain_cells(card, X)
    few = epi.SelfEpiAttentionRegressor(max_iter=1, early_stopping=False)
    with pytest.raises(ValueError, match=r"before release 0\.4, or on too few rows"):
        uncertain_cells(few.fit(X[["a", "b"]][:15], y[:15]), X[["a", "b"]])
