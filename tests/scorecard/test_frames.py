"""The frame is the whole model, and may be edited."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.frozen import FrozenEstimator

import epiattn_sklearn as ea
from tests.scorecard.common import (
    AGE,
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
        lambda frame: through_csv(frame, dtype=str, keep_default_na=False),
        lambda frame: (
            through_csv(frame).convert_dtypes().sample(frac=1, random_state=0)
        ),
    ],
    ids=["csv", "excel", "text", "shuffled"],
)
def test_a_trip_through_a_file_changes_nothing(cards, link, trip):
    card = cards[link][0]
    points = {"base": 600, "odds": 50, "pdo": 20} if link == "logit" else None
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
        (["007"], 2, {"effect": None}, "effect is empty"),
        (["007"], 2, {"effect": np.inf}, "infinite"),
        (["007"], 2, {"level": "north"}, "either edges or a level"),
        (["007"], 2, {"lower_2": 1.0}, "no second column"),
        (["joined"], 1, {"lower": "01/02/2020"}, "like 2024-01-31"),
        (["grade"], 1, {"term": "grades"}, "Did you mean 'grade'"),
        (["grade"], 1, {"level": "[3]"}, "no level or special value 3"),
        (["grade"], 1, {"level": "[2"}, "no level or special value"),
        (["grade"], 1, {"level": "[1]"}, "repeats the cell"),
        (["grade"], 1, {"level": "[1, 2]"}, "level 1 of 'grade' is also"),
        (["grade"], 1, {"factor": 7.0}, "only effects are read"),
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
    for line in frame.index[:: len(frame) // 40]:
        with pytest.raises(ValueError, match=r"line at position|no line for"):
            card.edited(frame.drop(line))
    with pytest.raises(ValueError, match="needs one column each"):
        card.edited(through_csv(frame, sep=";", on_bad_lines="skip", quoting=3))
    with pytest.raises(TypeError, match="read_csv"):
        card.edited("card.csv")


def test_points_may_be_rounded_but_not_edited(cards):
    card = cards["logit"][0]
    frame = card.to_frame(points={"base": 600, "odds": 50, "pdo": 20})
    assert card.edited(frame.round({"points": 0})).edits_.empty
    frame.loc[5, "points"] += 3
    with pytest.raises(ValueError, match=r"position 5 .*only effects are read"):
        card.edited(frame)


def test_a_long_pool_fits_a_spreadsheet_and_an_order_is_kept():
    rng = np.random.default_rng(0)
    months = pd.CategoricalDtype(["jan", "feb", "apr"], ordered=True)
    X = pd.DataFrame({"id": [f"{k % 300:0>200}" for k in range(600)]})
    X["month"] = pd.Series(rng.choice(months.categories, 600), dtype=months)
    network = ea.SelfEpiAttentionRegressor(categorical_features=["id"], max_iter=1)
    card = ea.ScorecardRegressor(network, bins={"id": []}, random_state=0)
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


@pytest.mark.parametrize("decimals", [2, 4, 8])
def test_rounding_hides_no_edit_of_points_or_factors(cards, decimals):
    scale = {"base": 600, "odds": 50, "pdo": 20}
    for link, column, step in [("logit", "points", 1), ("log", "factor", 0.1)]:
        card = cards[link][0]
        frame = card.to_frame(points=scale if link == "logit" else None)
        # Rounding the constrained tables could break their constraint.
        is_free = ~frame["term"].str.contains(AGE, regex=False)
        frame.loc[is_free, "effect"] = frame["effect"].round(decimals)
        frame = frame.round({column: decimals * (link == "log")})
        assert len(card.edited(frame).edits_)
        line = lines_of(frame, "007")[1]
        frame.loc[line, column] += step
        with pytest.raises(
            ValueError, match=f"position {line} .*only effects are read"
        ):
            card.edited(frame)
    card = cards["logit"][0]
    frame = card.to_frame(points=scale)
    for factor in (-1, 0):
        with pytest.raises(ValueError, match="only effects are read"):
            card.edited(frame.assign(points=factor * frame["points"]))
