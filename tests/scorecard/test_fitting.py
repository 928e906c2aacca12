"""What the tables keep of the network, and what they leave out."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import epiattn_sklearn as ea
from epiattn_sklearn._estimators.wrappers import resolve
from epiattn_sklearn._scorecard.bins import segment
from tests.scorecard.common import AGE, TOWN, TOWNS

BANDS = [21, 26, 31, 41, 51, 71]


def normal(n_rows, seed=0, n_columns=4):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    return X, rng


def pairs_of(card):
    return [term for term in card.to_frame()["term"].unique() if " & " in term]


def small(kind=ea.SelfEpiAttentionClassifier, **options):
    return kind(**{"n_estimators": 2, "max_iter": 15, "random_state": 0} | options)


def test_the_best_cuts_are_those_of_a_full_search():
    rng = np.random.default_rng(0)
    weight = rng.exponential(size=(8, 2))
    total = weight * rng.normal(size=(8, 2))

    def worth(groups):
        sums = [[np.bincount(groups, c) for c in v.T] for v in (total, weight)]
        return (np.square(sums[0]) / sums[1]).sum() / 2 - 0.1 * (groups[-1] + 1)

    kept = np.arange(7) == 5
    every = [
        np.cumsum([0, *c]) for c in product([0, 1], repeat=7) if c[5] and sum(c) < 4
    ]
    assert (
        segment(weight, total, 4, 0.1, kept).tolist() == max(every, key=worth).tolist()
    )


@pytest.mark.parametrize("link", ["logit", "log", "identity"])
def test_a_pair_holds_only_what_its_columns_cannot(cards, link):
    card, X, _ = cards[link]
    frame = card.to_frame()[1:].query("level != '(offset)'")
    frame = frame.assign(total=frame["effect"] * frame["rows"] / len(X))
    bound = 1e-7 * frame["effect"].abs().max()
    assert frame.groupby("term")["total"].sum().abs().max() < bound
    pairs = frame[frame["term"].str.contains(" & ")].astype(
        {"lower": str, "lower_2": str}
    )
    for line in (["lower", "level"], ["lower_2", "level_2"]):
        margins = pairs.groupby(["term", *line], dropna=False)["total"].sum()
        assert margins.abs().max() < bound


def test_fidelity_is_the_share_of_the_networks_variance(cards):
    card, X, _ = cards["log"]
    own, theirs = (m.explain(X).output - X["base"] for m in (card, card.estimator_))
    share = 1 - np.mean((own - theirs) ** 2) / np.var(theirs)
    assert card.fidelity_ == pytest.approx(share)
    assert share > 0.9
    assert card.predict(X).sum() == pytest.approx(cards["log"][2].sum(), rel=1e-5)


@pytest.mark.parametrize("link", ["logit", "log", "identity"])
def test_a_constraint_holds_exactly_in_every_row(cards, link):
    card, X, _ = cards[link]
    rows = X[:1].merge(pd.Series([*TOWNS, None, "new"], name="_"), how="cross")
    rows[TOWN] = rows.pop("_")
    rows = rows.loc[rows.index.repeat(90)].assign(**{AGE: np.tile(np.arange(90.0), 17)})
    with pytest.warns(UserWarning, match="unseen"):
        found = (
            card.predict_proba(rows)[:, 1] if link == "logit" else card.predict(rows)
        )
    steps = np.diff(found.reshape(17, 90))
    assert steps.min() >= 0
    assert steps.max() > 0


@pytest.mark.slow
@pytest.mark.parametrize("size", [0, 2.5])
def test_a_pair_of_constrained_columns_is_found_if_it_is_real(size):
    X, rng = normal(4000)
    both = (X["x0"] > 0) * (X["x1"] < 0)
    y = rng.random(4000) < expit((X["x0"] - X["x1"]) / 2 + X["x2"] + size * both - 1)
    network = small(monotonic_cst={"x0": 1, "x1": -1})
    card = ea.ScorecardClassifier(network, random_state=0).fit(X, y)
    assert pairs_of(card)[:1] == ["x0 & x1"] * bool(size)
    grid = np.linspace(-4, 4, 161)
    rows = pd.DataFrame(product(grid, grid, [0], [0]), columns=X.columns)
    risk = card.predict_proba(rows)[:, 1].reshape(161, 161)
    assert np.diff(risk, axis=0).min() >= 0
    assert np.diff(risk, axis=1).max() <= 0
    frame = card.to_frame().query("term == 'x0' and lower < upper")
    assert frame["effect"].is_monotonic_increasing

    # The same GLM, which is told where the steps are, on y and on the card's risks.
    design = np.c_[np.ones(4000), X, X["x0"] > 0, X["x1"] < 0, both].astype(float)
    glm, found = (
        sm.GLM(v, design, sm.families.Binomial()).fit().params[-1]
        for v in (y.to_numpy(float), card.predict_proba(X)[:, 1])
    )
    assert found == pytest.approx(glm * bool(size), rel=0.3, abs=0.1)


@pytest.mark.parametrize("size", [0, 1])
def test_a_pair_gets_a_table_only_if_the_network_has_it(size):
    X, rng = normal(2000)
    X["x1"] = X["x0"] + X["x1"] / 3
    y = 2 * X["x0"] + X["x1"] + size * X["x2"] * X["x3"] + rng.normal(size=2000)
    network = small(ea.SelfEpiAttentionRegressor)
    card = ea.ScorecardRegressor(network, random_state=0).fit(X, y)
    assert pairs_of(card) == ["x2 & x3"] * size


def test_effects_keep_their_size_beside_a_glm():
    X, rng = normal(1500)
    X["flag"] = rng.random(1500) < 0.02
    X["town"] = rng.choice(["a", "b", *"cdefgh"], 1500, p=[0.48, 0.484, *[0.006] * 6])
    design = np.c_[X[["x0", "x1", "flag"]], X["town"] == "b", X["town"] == "h"].astype(
        float
    )
    y = design @ [1, 0.12, 1.2, 0.25, 3] + rng.normal(size=1500)
    card = ea.ScorecardRegressor(random_state=0).fit(X, y)
    ours, glm = (
        sm.OLS(v, sm.add_constant(design)).fit().params for v in (card.predict(X), y)
    )
    np.testing.assert_allclose(ours[1:] / glm[1:], 1, atol=0.25)
    frame = card.to_frame()
    assert frame.query("term in ['x2', 'x3']")["effect"].abs().max() < 0.1
    levels = frame.query("term == 'town'")["level"].tolist()
    lines = [next(v for v in levels if v == k or f'"{k}"' in v) for k in "abh"]
    assert len(set(lines)) == 3
    assert any(level.startswith("[") for level in levels)


def test_intervals_hold_a_smooth_truth_that_coarse_bins_miss():
    X, rng = normal(3000, n_columns=2)
    X["arm"] = rng.integers(2, size=3000)
    y = X["x0"] + X["arm"] / 5 + rng.normal(size=3000)
    network = small(ea.SelfEpiAttentionRegressor)
    card = ea.ScorecardRegressor(network, max_bins=4, random_state=0).fit(X, y)
    found = ea.effects(card, X).set_index("column")
    curve = found.loc["x0"].query("rows > 50")
    truth = curve["value"].astype(float) - X["x0"].mean()
    assert ((curve["low"] < truth) & (truth < curve["high"])).mean() > 0.85
    assert (curve["high"] - curve["low"]).median() < 1.5
    # Bins lose nothing of a flag, so its interval is as narrow as a GLM's.
    arm, error = found.loc["arm"].iloc[1], 1.96 / np.sqrt(3000)
    assert (arm["high"] - arm["low"]) / 2 == pytest.approx(error, rel=0.25)
    assert arm["low"] > 0
    low, high = ea.confidence_interval(card, X).T
    mean = X["x0"] + X["arm"] / 5
    assert ((low < mean) & (mean < high)).mean() > 0.9
    assert np.median(high - low) < 5 * np.std(card.predict(X) - mean)


def test_bins_and_pairs_are_as_asked(cards, reopen):
    card, X, y = cards["logit"]
    frozen = FrozenEstimator(card.estimator_)
    bins = {
        AGE: np.array([5, 30, 50.5]),
        "joined": [pd.Timestamp("2020-06-01")],
        "grade": [[1, 5]],
    }
    fixed = ea.ScorecardClassifier(frozen, bins=bins, pairs=[("grade", 2)], max_bins=4)
    frame = fixed.fit(X, y).to_frame().set_index("term")
    assert pairs_of(fixed) == ['grade & ["007"]']
    assert frame.loc[AGE, "lower"].dropna().tolist() == [-np.inf, 5, 30, 50.5]
    # No row is under 5, so that bin copies the next.
    assert frame.loc[AGE, "effect"].iloc[0] == frame.loc[AGE, "effect"].iloc[1]
    assert frame.loc["joined", "lower"].dropna().tolist() == [-np.inf, "2020-06-01"]
    assert frame.loc["grade", "level"].tolist() == ["[1, 5]", "[2]"]
    assert frame.loc['["007"]', "lower"].count() <= 4
    again = reopen(fixed.set_params(random_state=0).fit(X, y))
    pd.testing.assert_frame_equal(clone(again).fit(X, y).to_frame(), fixed.to_frame())
    assert not pairs_of(ea.ScorecardClassifier(frozen, max_pairs=0).fit(X, y))
    assert pairs_of(ea.ScorecardClassifier(frozen, max_pairs=1).fit(X, y)) == [
        '["007"] & output'
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_bins": 1}, "'max_bins' parameter"),
        ({"pairs": ["grade", "joined"]}, "pairs must be a list such as"),
        ({"pairs": [("grade", "grade")]}, "repeats a column"),
        ({"pairs": [("grade", "grads")]}, "Did you mean"),
        ({"pairs": [("grade", "base")]}, "adds as an offset"),
        ({"bins": {"007": 4}}, "must be a list of edges"),
        ({"bins": {"007": [1, 0]}}, "rising edges"),
        ({"bins": {"007": ["low"]}}, "must be a number"),
        ({"bins": {"grade": [[1, 2], 2]}}, "twice"),
        ({"estimator": LogisticRegression()}, "got LogisticRegression"),
        ({"estimator": ea.SelfEpiAttentionClassifier()}, "like SelfEpiAttentionReg"),
        ({"estimator": make_pipeline(ea.SelfEpiAttentionRegressor())}, "at the end"),
    ],
)
def test_a_wrong_argument_is_named(cards, options, message):
    card, X, y = cards["log"]
    card = ea.ScorecardRegressor(FrozenEstimator(card.estimator_)).set_params(**options)
    with pytest.raises((ValueError, TypeError), match=message):
        card.fit(X, y)
    assert not hasattr(card, "n_features_in_")


@pytest.mark.parametrize(
    "options", [{"bins": {"x00": [0]}}, {"pairs": [("x1", "x00")]}], ids=str
)
def test_a_mistyped_name_is_refused_before_training(options, monkeypatch):
    monkeypatch.delattr("epiattn_sklearn._estimators.base.NetworkEstimator.fit")
    X, _ = normal(30)
    with pytest.raises(ValueError, match="Did you mean 'x0'"):
        ea.ScorecardRegressor(**options).fit(X, X["x0"])


def test_validation_rows_and_nested_arguments_reach_the_default_network():
    X, rng = normal(300, n_columns=2)
    y = X["x0"] + rng.normal(size=300)
    rows = {"X": X[:200], "y": y[:200], "X_val": X[200:], "y_val": y[200:]}
    card = ea.ScorecardRegressor(random_state=0)
    card.set_params(estimator__max_iter=3, estimator__n_estimators=2).fit(**rows)
    network = small(ea.SelfEpiAttentionRegressor, max_iter=3)
    network.by_content = True
    expected = network.fit(**rows).predict(X)
    np.testing.assert_array_equal(card.estimator_.predict(X), expected)
    with pytest.raises(ValueError, match="omit X_val"):
        card.set_params(estimator=FrozenEstimator(network)).fit(**rows)


@pytest.mark.parametrize("share", [0.02, 0.15])
def test_every_chosen_range_holds_its_share_of_the_weight(cards, share):
    card, X, y = cards["identity"]
    weight = np.where(X["007"] > 0, 3.5, 0.25)
    card = clone(card).set_params(estimator=FrozenEstimator(card.estimator_))
    frame = card.set_params(min_bin_share=share).fit(X, y, weight).to_frame()
    for term, name in (('["007"]', "007"), (AGE, AGE)):
        edges = [*frame["lower"][frame["term"] == term].dropna(), np.inf]
        is_plain = X[name].notna() & (X[name] != -999.9)
        held = np.histogram(X[name][is_plain], edges, weights=weight[is_plain])
        assert len(edges) > 3
        assert held[0].min() >= share * weight.sum()


def test_noise_gets_no_lines_and_a_step_gets_its_edge():
    X, rng = normal(6000, n_columns=5)
    X["x1"] = rng.integers(21, size=6000) * 5
    y = rng.random(6000) < expit(1.5 * (X["x1"] >= 60) - 1)
    card = ea.ScorecardClassifier(small(), random_state=0).fit(X, y)
    frame = card.to_frame().query("effect != 0")
    assert set(frame["term"]) == {"intercept", "x1"}
    assert 60 in frame["lower"].tolist()
    assert len(frame) < X["x1"].nunique() / 2


def test_the_order_of_the_rows_does_not_matter(cards):
    card, X, y = cards["logit"]
    card = ea.ScorecardClassifier(FrozenEstimator(card.estimator_), random_state=0)
    order = np.random.default_rng(0).permutation(len(X))
    shuffled = clone(card).fit(X.iloc[order], y[order]).predict_proba(X)
    np.testing.assert_allclose(card.fit(X, y).predict_proba(X), shuffled, atol=1e-8)


def test_a_whole_fit_ignores_the_order_of_rows_and_columns():
    X, rng = normal(400, n_columns=24)
    X["zone"] = rng.choice([*"abc"], 400)
    y = X["x0"] * (X["zone"] == "a") + X["x1"] + rng.normal(size=400) / 3
    X.iloc[:40, 0] = X.iloc[30:60, 1] = -9
    options = {"special_values": {"x0": [-9], "x1": [-9]}, "monotonic_cst": {"x1": 1}}
    network = small(ea.SelfEpiAttentionRegressor, max_iter=5, **options)
    card = ea.ScorecardRegressor(network, random_state=0)
    other = X.sample(frac=1, random_state=0).iloc[:, ::-1]
    found = clone(card).fit(other, y[other.index])
    expected = card.fit(X, y).predict(X)
    np.testing.assert_allclose(found.predict(X[other.columns]), expected, atol=1e-4)
    own = found.estimator_
    np.testing.assert_allclose(own.feature_relevance_, own.feature_relevance(other))


def policies(n_rows, seed, young=1.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.integers(18, 90, n_rows)})
    X["power"] = X["age"] / 20 + rng.normal(size=n_rows)
    X["zone"] = rng.choice([*"abc"], n_rows)
    log = young * (X["age"] < 26) + np.sin(2 * X["power"]) / 3 + (X["zone"] == "a") / 2
    exposure = rng.uniform(0.2, 1, n_rows)
    return X, rng.poisson(np.exp(log - 1) * exposure) / exposure, exposure


@pytest.fixture(scope="module")
def tariff():
    network = small(
        ea.SelfEpiAttentionRegressor, loss="poisson", monotonic_cst={"power": -1}
    )
    card = ea.ScorecardRegressor(network, bins={"age": BANDS}, random_state=0)
    return card.set_params(max_pairs=0).fit(*policies(4000, 0))


def test_the_users_bands_balance_beside_a_constraint_that_binds(tariff):
    X, y, exposure = policies(4000, 0)
    band = np.digitize(X["age"], BANDS)
    predicted, observed = (
        np.bincount(band, exposure * v) for v in (tariff.predict(X), y)
    )
    np.testing.assert_allclose(predicted, observed, rtol=1e-3)


def test_a_users_band_with_no_claims_still_expects_a_few(tariff):
    X, y, exposure = policies(1000, 2)
    is_young = X["age"] < 21
    new = tariff.refit(X, y * ~is_young, exposure)
    # Seeing no claim is likely enough where a few are expected, and says no more.
    assert 0.5 < (exposure * new.predict(X))[is_young].sum() < 4


def test_a_refit_is_the_glm_on_the_same_bins(tariff, reopen):
    X, y, exposure = policies(20_000, 1, young=0.4)
    before = tariff.to_frame()
    new = reopen(tariff).refit(X, 1.2 * y, exposure, keep=["power"])
    after, places = new.to_frame(), ["term", "lower", "upper", "level"]
    pd.testing.assert_frame_equal(after[places], before[places])
    is_kept = before["term"] == "power"
    assert after["effect"][is_kept].equals(before["effect"][is_kept])
    assert after["rows"][0] == 20_000

    bands = pd.DataFrame({"age": np.digitize(X["age"], BANDS), "zone": X["zone"]})
    known = tariff.explain(X).to_frame()["power"]
    bands["zone"] = tariff.explain(X).to_frame()["zone"]
    design = sm.add_constant(pd.get_dummies(bands.astype(str), drop_first=True) * 1.0)
    family = sm.families.Poisson()
    glm = sm.GLM(1.2 * y, design, family, offset=known, var_weights=exposure).fit()
    np.testing.assert_allclose(new.predict(X), glm.fittedvalues, rtol=2e-3)
    pd.testing.assert_frame_equal(tariff.to_frame(), before)
    with pytest.raises(ValueError, match=r"keep names 'powder'.* 'power'"):
        tariff.refit(X, y, keep="powder")


def test_a_tariff_is_not_estimated_without_its_exposures(tariff):
    X, y, _ = policies(1000, 2)
    frozen = clone(tariff).set_params(estimator=FrozenEstimator(tariff.estimator_))
    for estimate in (tariff.refit, frozen.fit):
        with pytest.raises(ValueError, match="Pass sample_weight"):
            estimate(X, y)


@pytest.mark.parametrize("keep", [(), ["intercept", AGE], [(TOWN, AGE)]], ids=str)
def test_a_refit_of_an_edited_card_has_intervals_and_its_constraint(cards, keep):
    card, X, y = cards["logit"]
    frame = card.to_frame()
    # The column loses an edge that its pair keeps.
    own = frame.index[(frame["term"] == AGE) & frame["lower"].notna()]
    pair = frame.query("term.str.startswith(@AGE) and term != @AGE")
    at = own[frame["lower"][own] == pair["lower"].max()][0]
    frame.loc[at - 1, "upper"] = frame["upper"][at]
    frame.loc[pair.index, "effect"] *= 1e-3
    frame.loc[pair.index[pair["lower"] == pair["lower"].max()], "effect"] += 0.01
    new = card.edited(frame.drop(at)).refit(X, y, keep=keep)
    low, high = ea.confidence_interval(new, X).T
    assert ((low < high) & (high - low < 0.99)).all()
    assert new.edits_.empty
    rows = pd.DataFrame(product(TOWNS, np.arange(90.0)), columns=[TOWN, AGE])
    rows = X[:1].drop(columns=[TOWN, AGE]).merge(rows, how="cross")[X.columns]
    assert np.diff(new.predict_proba(rows)[:, 1].reshape(-1, 90)).min() >= 0


def test_a_refit_keeps_whole_points(cards):
    card, X, y = cards["logit"]
    points = {"base": 600, "odds": 50, "pdo": 20}
    card = clone(card).set_params(estimator=FrozenEstimator(card.estimator_))
    old = card.set_params(points=points).fit(X, y)
    new = old.refit(X[:700], y[:700], keep=["intercept", "grade"])
    before, after = (each.to_frame().set_index("term")["points"] for each in (old, new))
    assert (after % 1 == 0).all()
    assert after[["intercept", "grade"]].equals(before[["intercept", "grade"]])
    assert (new.predict_points(X) != old.predict_points(X)).mean() > 0.5


def test_three_classes_are_refused():
    X, _ = normal(30)
    with pytest.raises(ValueError, match=r"Only binary .* 3 classes"):
        ea.ScorecardClassifier().fit(X, np.arange(30) % 3)


def test_weights_are_read_as_the_network_reads_them():
    X, rng = normal(400, n_columns=2)
    y, counts = X["x0"] + rng.normal(size=400), rng.integers(4, size=400)
    network = small(ea.SelfEpiAttentionRegressor, frequency_weights=True, max_iter=2)
    card = ea.ScorecardRegressor(network, random_state=0)
    weighted = card.fit(X, y, counts).to_frame()
    rows = X.index.repeat(counts)
    repeated = clone(card).set_params(estimator=FrozenEstimator(card.estimator_))
    pd.testing.assert_frame_equal(
        weighted, repeated.fit(X.loc[rows], y[rows]).to_frame()
    )
    assert weighted["rows"][0] == counts.sum()


@pytest.mark.parametrize("cells", [np.arange(12.0), [*"abcdefghijkl"]])
def test_rows_that_stand_for_many_need_a_word_and_then_each_get_a_bin(cells):
    X, y = pd.DataFrame({"x": cells}), expit(np.arange(12) / 3 - 2)
    exposure = np.linspace(60.5, 150, 12)
    network = small(ea.SelfEpiAttentionRegressor, max_iter=2)
    card = ea.ScorecardRegressor(network, random_state=0)
    # A network's curve needs no five rows at a number.
    with pytest.raises(ValueError, match=r"12 values of 'x'.*weights=True"):
        (network if "a" in [*cells] else card).fit(X, y, exposure)
    card.set_params(estimator__frequency_weights=False).fit(X, y, exposure)
    card.set_params(estimator__frequency_weights=True).fit(X, y, exposure)
    np.testing.assert_allclose(card.predict(X), y, rtol=1e-3)


def test_a_quantile_stays_a_quantile():
    X, rng = normal(1000, n_columns=2)
    y = 3 * X["x0"] + rng.normal(size=1000) / 3
    network = small(ea.SelfEpiAttentionRegressor, loss="quantile", quantile=0.9)
    card = ea.ScorecardRegressor(network, max_bins=4, random_state=0).fit(X, y)
    assert np.mean(y <= card.predict(X)) == pytest.approx(0.9, abs=0.01)


def test_groups_reach_a_network_that_requests_them_inside_a_search():
    X, rng = normal(120, n_columns=2)
    network = ea.SelfEpiAttentionRegressor(max_iter=1, n_estimators=1, random_state=0)
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(network.set_fit_request(groups=True), {}, cv=2)
        card = ea.ScorecardRegressor(search)
        card.fit(X, X.x0 + rng.normal(size=120), groups=np.arange(120) // 4)
    assert resolve(card.estimator_).fitted.covariance.has_groups
