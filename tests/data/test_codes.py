import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import epiattn_sklearn as ea
from epiattn_sklearn import plotting
from tests.common import quick

CODES = {-9: 0.5, -8: -1.5, 999: 1.2}


def true_effect(months):
    return months.map(CODES).fillna(1 - months / 40)


def bureau(n_rows, seed=0):
    """Risk falls with the months, and each code breaks that order."""
    rng = np.random.default_rng(seed)
    months = rng.integers(80, size=n_rows).astype(float)
    is_code = rng.random(n_rows) < 0.36
    months[is_code] = rng.choice(list(CODES), is_code.sum())
    X = pd.DataFrame({"months": months, "debt": rng.normal(size=n_rows)})
    X["home"] = rng.choice(["own", "rent"], n_rows)
    logit = true_effect(X["months"]) + X["debt"] / 2
    return X, (rng.random(n_rows) < expit(logit)).astype(int)


def constrained(cls=ea.EpiAttentionClassifier, **arguments):
    coded = {"monotonic_cst": {"months": -1}, "special_values": {"months": [*CODES]}}
    return quick(cls, **coded | arguments)


@pytest.fixture(scope="module")
def coded():
    X, y = bureau(6000)
    model = constrained(max_iter=200, n_estimators="auto")
    return model.fit(X, y), X[:600]


def test_codes_on_both_sides_get_their_effects_and_the_curve_stays_monotone(coded):
    model, X = coded
    points = pd.Series([*CODES, *np.linspace(-20, 1200, 245)]).drop_duplicates()
    outputs = np.array([model.explain(X[:30].assign(months=v)).output for v in points])
    assert (np.diff(outputs[3:], axis=0) <= 1e-12).all()
    found = (outputs[:3] - X["debt"][:30].to_numpy() / 2).mean(axis=1)
    np.testing.assert_allclose(found, list(CODES.values()), atol=0.3)


def test_codes_stay_out_of_the_range(coded):
    model, X = coded
    rows = X[:5].assign(months=[-8, 999, 40, 500, 998])
    novel = model.predict_uncertainty(rows)["novel"]
    assert list(novel) == [False, False, False, True, True]


def test_results_and_figures_show_codes_apart_from_the_curve(coded):
    model, X = coded
    found = ea.reasons(model, X[X["months"] == 999][:1].assign(debt=0), target=1, k=1)
    assert list(found.iloc[0, 1:3]) == ["months", 999]
    plot = plotting.plot_effect(model, X, "months")
    assert list(plot.data["value"][plot.data["is_code"]]) == list(CODES)
    assert np.ptp(plot.ax.lines[-1].get_xdata()) < 80
    (side,) = plot.ax.child_axes
    assert [text.get_text() for text in side.get_xticklabels()] == ["-9", "-8", "999"]
    points = plotting.plot_model(model, X).data.query("column == 'months'")
    codes = points[points["kind"] == "code"]
    assert list(codes["share"]) == [(X["months"] == code).mean() for code in CODES]
    assert points[points["kind"] == "value"]["effect"].is_monotonic_decreasing


@pytest.mark.parametrize(
    ("cls", "codes"),
    [
        (ea.SelfEpiAttentionClassifier, np.array([-9, -8, 999])),
        (ea.EpiAttentionRegressor, {"months": {-9, -8, 999}, "debt": -1}),
    ],
)
def test_codes_survive_files_and_streams(reopen, cls, codes):
    X, y = bureau(200)
    model = constrained(cls, special_values=codes).fit(X, y)
    for other in reopen(model), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(other.explain(X).output, model.explain(X).output)
        other.partial_fit(X, y)
    with pytest.raises(ValueError, match="special_values has changed"):
        other.set_params(special_values=[-8]).partial_fit(X, y)


def test_an_unseen_code_is_neutral_and_a_column_may_hold_codes_alone():
    X, y = bureau(200)
    X["flag"] = np.where(y, -8.0, -9.0)
    model = constrained(special_values=[*CODES, -7], max_iter=10).fit(X, y)
    terms = model.explain(X[:3].assign(flag=[-8, -9, -7])).to_frame()["flag"]
    assert terms[0] > terms[2] == 0 > terms[1]
    assert model.predict_uncertainty(X[:1].assign(months=-7))["novel"].all()


RNG = np.random.default_rng(0)
COUNTS, INCOME = RNG.poisson(4, 400), RNG.lognormal(10, 1, 400).round()


@pytest.mark.parametrize(
    ("plain", "codes"),
    [(COUNTS, [-9, -8, 98]), (INCOME, [-1]), (INCOME, [999_999]), (INCOME + 1e5, [0])],
)
def test_what_looks_like_a_code_under_a_constraint_is_named(plain, codes):
    X, y = pd.DataFrame({"v": np.append(plain, codes * 20)}), np.arange(460) % 2
    model = quick(context_columns=[], monotonic_cst={"v": 1}, max_iter=1)
    with pytest.raises(ValueError, match="far from the rest") as caught:
        model.fit(X, y[: len(X)])
    assert f"special_values={ {'v': codes} }" in str(caught.value)
    for said in codes, [], {"v": []}:
        model.set_params(special_values=said).fit(X, y[: len(X)])


@pytest.mark.parametrize(
    "cells",
    [COUNTS - 2, INCOME.clip(max=50_000), INCOME * (COUNTS > 3), COUNTS > 3],
    ids=["signed", "capped", "zeros", "flag"],
)
def test_ordinary_columns_are_accepted(cells, recwarn):
    model = quick(context_columns=[], monotonic_cst=[1], max_iter=1)
    model.fit(cells[:, None].astype(float), np.arange(400) % 2)
    assert not recwarn


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        ({"month": [1]}, "Did you mean 'months'"),
        ({"home": [1]}, "does not hold plain numbers"),
        ([np.nan], "NaN needs no listing"),
        (["-8"], "finite number"),
        (range(101), "the limit is 100"),
    ],
)
def test_bad_codes_are_named(codes, message):
    with pytest.raises(ValueError, match=message):
        quick(special_values=codes).fit(*bureau(50))


@pytest.mark.parametrize("cls", [ea.EpiAttentionClassifier, ea.EpiAttentionRegressor])
def test_with_no_context_each_term_reads_its_own_column_alone(small, cls):
    X, y = small[0], small[1][2]
    model = quick(cls, context_columns=[], max_iter=5).fit(X, y)
    terms = model.explain(X).to_frame()
    assert terms.std().min() > 0
    for name in X:
        mixed = X[::-1].set_axis(X.index).assign(**{name: X[name]})
        np.testing.assert_allclose(model.explain(mixed).to_frame()[name], terms[name])
