"""The frame is the whole model, and may be edited."""

import io
import pickle
import unicodedata

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import logit
from sklearn.frozen import FrozenEstimator

import epiattn_sklearn as ea
from tests.scorecard.common import (
    AGE,
    POINTS,
    TOWN,
    UNSEEN,
    answer,
    by_hand,
    columns_of,
    hard_rows,
)

pytestmark = pytest.mark.filterwarnings(UNSEEN)
each_link = pytest.mark.parametrize("link", ["logit", "log", "identity"])


def through_csv(frame, **options):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)), **options)


def through_excel(frame):
    frame.to_excel(file := io.BytesIO(), index=False)
    return pd.read_excel(file)


def through_parquet(frame):
    return pd.read_parquet(io.BytesIO(frame[frame["term"] != ""].to_parquet()))


def through_a_mac(frame):
    text = frame.rename(columns=" {} ".format).rename(columns=str.title).to_csv()
    return pd.read_csv(io.StringIO(unicodedata.normalize("NFD", text)))


def lines_of(frame, *columns):
    return frame.index[1:][frame["term"][1:].map(columns_of).map([*columns].__eq__)]


@each_link
def test_scoring_by_hand_gives_the_output(cards, link):
    card, training, _ = cards[link]
    X, frame = hard_rows(card), card.to_frame()
    output = by_hand(frame, X).sum(axis=1)
    undo = {"logit": logit, "log": np.log, "identity": np.asarray}[link]
    np.testing.assert_allclose(output, undo(answer(card, X)), 1e-12, 1e-9)
    assert (frame.groupby("term")["rows"].sum() == len(training)).all()
    assert ("factor" in frame) == (link == "log")


def test_points_double_the_odds_and_factors_multiply(cards):
    card, X, _ = cards["logit"]
    frame = card.to_frame(points={"base": 600, "odds": 50, "pdo": 20})
    points = by_hand(frame.assign(effect=frame["points"]), X[:50]).sum(axis=1)
    no, yes = card.predict_proba(X[:50]).T
    np.testing.assert_allclose(points, 600 + 20 * np.log2(no / yes / 50))
    with pytest.raises(ValueError, match="points must be a dict"):
        card.to_frame(points={"base": 600})
    card = cards["log"][0]
    frame = card.to_frame()
    factors = by_hand(frame.assign(effect=frame["factor"]), X[:50])
    factors["base"] = np.exp(factors["base"])
    np.testing.assert_allclose(factors.prod(axis=1), card.predict(X[:50]))
    with pytest.raises(ValueError, match="a regressor has none"):
        card.to_frame(points={"base": 600, "odds": 50, "pdo": 20})


@each_link
@pytest.mark.parametrize(
    "trip",
    [
        through_csv,
        through_excel,
        through_parquet,
        through_a_mac,
        lambda frame: pd.read_csv(io.StringIO(frame.to_csv(float_format="%.6g"))),
        lambda frame: through_csv(frame, dtype=str, keep_default_na=False),
        lambda frame: (
            through_csv(frame).convert_dtypes().sample(frac=1, random_state=0)
        ),
    ],
    ids=["csv", "excel", "parquet", "mac", "six digits", "text", "shuffled"],
)
def test_a_trip_through_a_file_changes_nothing(cards, link, trip):
    card = cards[link][0]
    points = POINTS if link == "logit" else None
    again = card.edited(trip(card.to_frame(points=points)))
    assert again is not card
    assert again.edits_.empty
    assert again.fidelity_ == card.fidelity_
    pd.testing.assert_frame_equal(again.to_frame(), card.to_frame(), check_exact=True)


def test_no_text_is_one_that_a_spreadsheet_would_change(cards):
    bins = {TOWN: ["007", "NA", "=1+1", "2020-01-02", "Mar-1", "TRUE", "north"]}
    card, X, y = cards["logit"]
    card = ea.ScorecardClassifier(
        FrozenEstimator(card.estimator_), max_pairs=0, bins=bins
    ).fit(X, y)
    frame = card.to_frame()
    levels = set(frame["level"][lines_of(frame, TOWN)])
    assert {f'["{level}"]' for level in bins[TOWN][:-1]} | {"north"} < levels
    assert card.edited(through_excel(frame)).edits_.empty


def test_edits_are_applied_remembered_and_kept(cards, reopen):
    card, X, y = cards["logit"]
    before, frame = card.predict_proba(X), card.to_frame()
    frame.loc[0, "effect"] += 0.5
    last = frame.loc[lines_of(frame, "007")].query("upper == inf").index[0]
    extra = frame.loc[[last]].assign(lower=9.0, effect=3.0)
    frame.loc[last, "upper"] = 9.0
    frame = pd.concat([frame, extra])
    first = card.edited(through_csv(frame))
    frame = first.to_frame()
    frame.loc[lines_of(frame, "grade")[:2], "level"] = ["[1, 2]", None]
    frame = frame.drop(lines_of(frame, "grade")[1])
    second = first.edited(through_excel(frame))

    rows = hard_rows(card)
    np.testing.assert_allclose(
        second.explain(rows).output, by_hand(frame, rows).sum(axis=1), atol=1e-9
    )
    np.testing.assert_array_equal(card.predict_proba(X), before)
    edits = second.edits_
    assert edits["term"].tolist() == ["intercept", '["007"]', '["007"]', "grade"]
    assert edits["after"][0] - edits["before"][0] == pytest.approx(0.5)
    assert edits["cell"][2:].tolist() == ["from 9", "[1, 2]"]
    assert second.to_frame()["rows"].isna().sum() == 3
    assert np.isnan(second.fidelity_)
    for copy in (reopen(second), pickle.loads(pickle.dumps(second))):
        pd.testing.assert_frame_equal(copy.edits_, edits)
        np.testing.assert_array_equal(answer(copy, rows), answer(second, rows))
    assert second.edited(card.to_frame()).fidelity_ == card.fidelity_

    assert ea.effects(second, X[:50])[["low", "high"]].isna().all(axis=None)
    with pytest.raises(ValueError, match="edited scorecard"):
        ea.confidence_interval(second, X)
    report = ea.model_report(second, X[:300], y[:300])
    assert any(
        "edited by hand" in line and "4 lines" in line for line in report.summary
    )
    assert "from 9" in report.to_html()


@pytest.mark.parametrize(
    ("columns", "place", "change", "message"),
    [
        (["007"], 2, {"lower": -9.0}, "overlaps"),
        (["007"], 0, {"lower": -9.0}, "leaves a hole"),
        (["007"], -2, {"upper": 9.0}, "must end at inf"),
        (["007"], 2, {"upper": -9.0}, "not below its upper"),
        (["007"], 2, {"lower": "1,5"}, "lower edge is '1,5'"),
        (["007"], 2, {"effect": "high"}, "effect is 'high'"),
        (["007"], 2, {"effect": None, "factor": None}, "effect is empty"),
        (["007"], 2, {"effect": np.inf}, "infinite"),
        (["007"], 2, {"level": "north"}, "either edges or a level"),
        (["007"], 2, {"lower_2": 1.0}, "no second column"),
        (["joined"], 1, {"lower": "01/02/2020"}, "like 2024-01-31"),
        (["grade"], 1, {"term": "grades"}, "Did you mean 'grade'"),
        (["grade"], 1, {"level": "[3]"}, "no level or special value 3"),
        (["grade"], 1, {"level": "[2"}, "no level or special value"),
        (["grade"], 1, {"level": "[1]"}, "repeats the cell"),
        (["grade"], 1, {"level": "[1, 2]"}, "level 1 of 'grade' is also"),
        (["grade"], 1, {"factor": 7.0, "effect": 1.0}, "disagree"),
        (["grade"], 1, {"factor": 0.0}, "factor is not above 0"),
        ([AGE], 2, {"effect": 9.0}, "may only rise"),
        ([AGE, TOWN], 0, {"effect": 9.0}, "counting its pairs"),
        (["base"], 0, {"effect": 2.0}, "offset is added as it is"),
    ],
)
def test_a_wrong_line_is_refused_by_its_position(
    cards, columns, place, change, message
):
    card = cards["log"][0]
    frame = card.to_frame().astype(object)
    line = lines_of(frame, *columns)[place]
    frame.loc[line, list(change)] = list(change.values())
    with pytest.raises(ValueError, match=f"position {line} .*{message}"):
        card.edited(through_csv(frame))


def test_no_line_may_be_left_out(cards):
    card = cards["log"][0]
    frame = card.to_frame()
    for line in frame.query("rows > 0").index[:: len(frame) // 20]:
        with pytest.raises(ValueError, match=r"line at position|no line for"):
            card.edited(frame.drop(line))
    with pytest.raises(ValueError, match="needs one column each"):
        card.edited(through_csv(frame, sep=";", on_bad_lines="skip", quoting=3))
    with pytest.raises(TypeError, match="read_csv"):
        card.edited("card.csv")


def test_names_and_edges_are_found_however_a_file_spells_them():
    X = pd.DataFrame({"âge": np.arange(200.0) * 1e4})
    network = ea.SelfEpiAttentionRegressor(max_iter=1, n_estimators=1)
    card = ea.ScorecardRegressor(network, bins={"âge": [1000001]}, random_state=0)
    frame = card.fit(X, X["âge"] > 1e6).to_frame()
    short = pd.read_csv(io.StringIO(frame.to_csv(float_format="%.6g")))
    assert short["lower"].max() == 1e6
    assert card.edited(through_a_mac(short)).edits_.empty
    assert len(card.edited(frame.replace(1000001, 1e6)).edits_) == 2


def test_what_has_no_line_scores_0_and_may_be_given_one(cards):
    card, X, _ = cards["identity"]
    frame, row = card.to_frame(), X[:2].assign(intercept=[None, 0.0])
    assert frame["level"][lines_of(frame, "output")].tolist() == ["[false]", "[true]"]
    assert "[999]" in set(frame["level"][lines_of(frame, AGE)])
    assert card.explain(row).to_frame()["intercept"][0] == 0
    line = pd.DataFrame(
        [{"term": '["intercept"]', "level": "(missing)", "effect": 5.0}]
    )
    signed = card.edited(pd.concat([frame, line]))
    assert signed.predict(row) - card.predict(row) == pytest.approx([5, 0])
    assert len(signed.to_frame()) == len(frame) + 1
    assert signed.edited(frame).edits_.empty


def test_a_long_pool_fits_a_spreadsheet_and_an_order_is_kept():
    rng = np.random.default_rng(0)
    months = pd.CategoricalDtype(["jan", "feb", "apr"], ordered=True)
    X = pd.DataFrame({"id": [f"{k % 300:0>200}" for k in range(600)]})
    X["month"] = pd.Series(rng.choice(months.categories, 600), dtype=months)
    network = ea.SelfEpiAttentionRegressor(categorical_features=["id"], max_iter=1)
    card = ea.ScorecardRegressor(
        network, bins={"id": [X["id"][:9].tolist()]}, random_state=0
    )
    frame = card.fit(X, X["month"].cat.codes + rng.normal(size=600)).to_frame()
    assert frame["level"].str.len().max() < 32_767 < frame["level"].str.len().sum()
    assert (frame.groupby("term")["rows"].sum() == 600).all()
    assert card.edited(through_excel(frame)).edits_.empty
    assert frame.query("term == 'month'")["level"][:3].tolist() == ["jan", "feb", "apr"]
    shown = ea.effects(card.estimator_, X).query("column == 'month'")
    assert shown["value"].tolist() == ["jan", "feb", "apr"]
    assert shown["effect"].is_monotonic_increasing


def test_edges_are_round_and_a_cast_to_float32_crosses_none(cards):
    card = cards["identity"][0]
    frame = card.to_frame()
    for name in (AGE, "007", "intercept"):
        edges = frame["lower"][lines_of(frame, name)].dropna()[1:]
        assert 2 < len(edges) < 16
        assert all(edge == float(f"{edge:.4g}") for edge in edges)
    X = cards["identity"][1]
    narrow = X.astype({"007": np.float32, AGE: np.float32})
    np.testing.assert_array_equal(card.predict(narrow), card.predict(X))


def test_rounded_factors_are_applied_and_hide_no_other_edit(cards):
    card, X, _ = cards["log"]
    frame = card.to_frame()
    # Rounding the constrained tables could break their constraint.
    is_free = ~frame["term"].str.contains(AGE, regex=False)
    frame.loc[is_free, "factor"] = frame["factor"].round(2)
    signed = card.edited(through_csv(frame))
    factors = by_hand(frame.assign(effect=np.log(frame["factor"])), X[:50])
    np.testing.assert_allclose(signed.predict(X[:50]), np.exp(factors.sum(axis=1)))

    frame, lines = card.to_frame().round(6), lines_of(frame, "007")[:2]
    frame = frame.where(is_free, card.to_frame().round(12))
    frame.loc[lines[0], "factor"], frame.loc[lines[1], "effect"] = 1.5, -1
    found = card.edited(frame).to_frame()["effect"][lines]
    np.testing.assert_allclose(found, [np.log(1.5), -1])


def test_statistics_are_those_of_the_rows_and_of_a_glm():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({k: rng.choice([*"abc"], 900, p=[0.5, 0.3, 0.2]) for k in "uv"})
    y = rng.logistic(size=900) < (X["u"] == "a") * 1.0 - (X["v"] == "b")
    network = ea.SelfEpiAttentionClassifier(max_iter=2, n_estimators=1)
    bins = {k: [*"abc"] for k in X}
    card = ea.ScorecardClassifier(network, pairs=[], bins=bins, random_state=0)
    lines = card.fit(X, y).to_frame().query("term == 'u'")
    family = sm.families.Binomial()
    glm = sm.GLM(y, sm.add_constant(pd.get_dummies(X, drop_first=True) * 1.0), family)
    contrasts = np.eye(5)[:3] - np.r_[lines["rows"] / 900, 0, 0]
    contrasts[:, 0] = 0
    ends = glm.fit().t_test(contrasts).conf_int()
    np.testing.assert_allclose(lines[["low", "high"]], ends, atol=0.01)

    weight = pd.Series(rng.uniform(1, 9, 900))
    lines = card.fit(X, y, weight).to_frame().query("term == 'u'")
    sums = pd.DataFrame({"all": 1, "y": y, "p": card.predict_proba(X)[:, 1]})
    sums = sums.mul(weight, axis=0).groupby(X["u"]).sum()
    bad, good = (v / v.sum() for v in (sums["y"], sums["all"] - sums["y"]))
    expected = [sums["all"], sums["y"] / sums["all"], sums["p"] / sums["all"]]
    expected += [np.log(good / bad), (good - bad) * np.log(good / bad)]
    found = lines[["weight", "observed", "predicted", "woe", "iv"]]
    np.testing.assert_allclose(found.T, expected)


def test_no_margin_gives_away_a_pairs_cell_of_a_few_rows():
    counts = np.array([[55, 9, 34], [36, 70, 0], [14, 2, 40], [8, 60, 16]])
    cells = np.indices(counts.shape).reshape(2, -1).T
    X = pd.DataFrame(cells.repeat(counts.ravel(), axis=0), columns=["a", "b"])
    network = ea.SelfEpiAttentionRegressor(max_iter=30, n_estimators=1)
    bins = {"a": [1, 2, 3], "b": [1, 2]}
    card = ea.ScorecardRegressor(network, pairs=[("a", "b")], bins=bins, random_state=0)
    lines = (
        card.fit(X, X["a"] * X["b"]).to_frame().query("term == 'a & b' and rows > 0")
    )
    hidden = lines[lines["observed"].isna()]
    assert 1 < len(hidden) < len(lines)
    margins = pd.get_dummies(hidden[["lower", "lower_2"]].astype(str)).to_numpy(float)
    with_cell = np.c_[margins, hidden["rows"] == 2]
    assert np.linalg.matrix_rank(with_cell) > np.linalg.matrix_rank(margins)


def test_no_total_gives_away_a_cell_of_a_few_rows():
    X = pd.DataFrame({"x": np.arange(200.0)})
    network = ea.SelfEpiAttentionRegressor(max_iter=1, n_estimators=1)
    card = ea.ScorecardRegressor(network, bins={"x": [2, 30, 100]}, random_state=0)
    lines = card.fit(X, X["x"]).to_frame()[1:]
    assert lines["rows"].tolist() == [2, 28, 70, 100]
    assert lines.loc[:, "low":].isna().all(axis=1).tolist() == [1, 1, 0, 0]
