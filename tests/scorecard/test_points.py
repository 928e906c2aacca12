"""Whole points are the model, wherever it is scored."""

import json
import re

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.special import expit
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import epiattn_sklearn as ea
from epiattn_sklearn import plotting
from tests.scorecard.common import AGE, POINTS, TOWN, UNSEEN, by_hand, hard_rows
from tests.scorecard.test_frames import lines_of, through_csv, through_excel
from tests.scorecard.test_sql import agree, score

pytestmark = pytest.mark.filterwarnings(UNSEEN)


def added_up(frame, X):
    return by_hand(frame.assign(effect=frame["points"]), X).sum(axis=1)


@pytest.fixture(scope="module")
def whole(cards):
    """A scorecard in whole points, some hard rows, and their points by its frame."""
    card, X, y = cards["logit"]
    card = clone(card).set_params(estimator=FrozenEstimator(card.estimator_))
    card.set_params(points=POINTS).fit(X, y)
    rows = hard_rows(card)
    return card, rows, added_up(card.to_frame(), rows)


def test_the_points_give_the_probabilities(whole, cards, reopen):
    card, X, points = whole
    assert card.to_frame()["points"].dtype == card.predict_points(X).dtype == np.int64
    np.testing.assert_array_equal(card.predict_points(X), points)
    np.testing.assert_array_equal(reopen(card).predict_points(X), points)
    risk = card.predict_proba(X)[:, 1]
    agree(risk, expit(-np.log(50) - (points - 600) / 20 * np.log(2)))
    assert len(set(risk)) == len(set(points))
    ages = np.arange(18, 80)
    older = X[:40].loc[lambda v: v.index.repeat(62)].assign(**{AGE: np.tile(ages, 40)})
    assert (np.diff(card.predict_points(older).reshape(40, -1)) <= 0).all()
    with pytest.raises(ValueError, match="has no points"):
        cards["logit"][0].predict_points(X)


def test_a_database_gives_the_same_points(whole, engine):
    card, X, points = whole
    found = score(engine, card, X)
    np.testing.assert_array_equal(found["points"], points)
    np.testing.assert_array_equal(found.loc[:, "intercept":].sum(axis=1), points)
    agree(found["probability"], card.predict_proba(X)[:, 1])


@pytest.mark.slow
def test_onnx_gives_the_same_points(whole):
    card, X, points = whole
    fed = {name: X[name].to_numpy(float) for name in X if name not in (TOWN, "joined")}
    fed[TOWN] = X[TOWN].fillna("").replace(" \t", "").to_numpy(object)
    fed["joined"] = (X["joined"] - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    session = onnxruntime.InferenceSession(ea.to_onnx(card).SerializeToString())
    np.testing.assert_array_equal(session.run(["points"], fed)[0], points)


#: Each table of the printed card: its name, and each line's bins and points.
READ = """tables => tables.map(table => [table.querySelector("strong").textContent,
  [...table.rows].slice(1).map(line => [[...line.cells[0].children].map(bin =>
    bin.children.length ? [...bin.children].map(v => v.textContent) : bin.textContent),
    line.cells[1].textContent])])"""


def as_in_a_frame(printed):
    if isinstance(printed, list):
        spelled = {"True": True, "False": False, "1": 1, "2": 2, "5": 5}
        return np.nan, np.nan, json.dumps([spelled.get(v, v) for v in printed])
    if printed.startswith(("(", "special")):
        return np.nan, np.nan, re.sub("special value (.*)", r"[\1]", printed)
    ends = re.sub("^under", "-inf to", re.sub("^from (.*)", r"\1 to inf", printed))
    return *(
        v if re.match(r"\d{4}-", v) else float(v) for v in ends.split(" to ")
    ), None


@pytest.mark.slow
def test_the_printed_card_adds_up_to_the_same_points(whole, cards, browser):
    card, X, points = whole
    page = browser.new_page(offline=True)
    page.set_content(
        ea.model_report(card, *(v[:200] for v in cards["logit"][1:])).to_html()
    )
    assert "has no line scores 0." in page.inner_text("#scorecard p")
    share = (cards["logit"][1][AGE][:200] < 0).mean()
    assert f"a special value in {share:.1%}" in page.inner_text("body")
    assert "more" not in page.inner_text("#scorecard table")
    lines = [("intercept", page.inner_text("#scorecard p strong"))]
    for name, own in page.eval_on_selector_all("#scorecard tbody", READ):
        term = " & ".join(json.dumps([part]) for part in name.split(" & "))
        for bins, size in own:
            lines.append((term, size, *(v for b in bins for v in as_in_a_frame(b))))
    columns = ["term", "points", *card.to_frame().columns[1:7]]
    printed = pd.DataFrame([dict(zip(columns, v, strict=False)) for v in lines])
    printed = printed.astype({"points": int})
    np.testing.assert_array_equal(added_up(printed, X), points)


def test_figures_show_points_and_steps(whole, cards):
    card, X = whole[0], cards["logit"][1]
    plot = plotting.plot_scorecard(card, max_terms=1)
    widths = [bar.get_width() for bar in plot.ax.patches]
    assert widths == plot.data.query("rows > 0")["points"].tolist()
    curve = plotting.plot_effect(card, X, "intercept").data
    moves = curve["contribution"].diff().abs() > 1e-9
    assert moves.any()
    assert (curve["value"].diff()[moves] < 1e-15).all()
    pyplot.close("all")


def test_no_reason_is_worth_under_a_point(whole, cards):
    card, X, _ = whole
    # Each column then differs from the row in one of the fifty.
    reference = pd.concat([X[1:2]] * 49 + [X[2:3]])
    for each in (card, cards["logit"][0]):
        for target in ("yes", "no"):
            found = ea.reasons(each, X[1:2], reference=reference, target=target, k=9)
            assert (found["impact"] * 20 / np.log(2) > 0.5).all()
    found = ea.reasons(card, X[:50], reference=X[1:2], k=9)
    assert found["points"].min() >= 0.999
    agree(found["points"], found["impact"] * 20 / np.log(2))


def test_points_that_were_rounded_on_the_sheet_become_the_model(cards, reopen):
    card, X, y = cards["logit"]
    card = ea.ScorecardClassifier(FrozenEstimator(card.estimator_), pairs=[]).fit(X, y)
    frame = card.to_frame(points=POINTS).round({"points": 0})
    frame.loc[0, "points"] -= 30
    signed = reopen(card.edited(through_excel(frame)))
    assert (signed.points, card.points) == (POINTS, None)
    np.testing.assert_array_equal(signed.predict_points(X), added_up(frame, X))


def test_an_edit_keeps_the_points_whole(whole):
    card, X, points = whole
    frame = card.to_frame()
    assert card.edited(through_csv(frame.round({"effect": 2}))).edits_.empty
    first, second = lines_of(frame, "grade")[:2]
    frame.loc[first, "points"] += 1
    frame.loc[second, "effect"] += 0.1
    moved = card.edited(frame).to_frame()["points"] - card.to_frame()["points"]
    assert moved[moved != 0].to_dict() == {first: 1, second: -3}
    alone = card.to_frame().drop(columns="effect").assign(level=frame["level"][1:])
    alone.loc[0, "points"] -= 30
    np.testing.assert_array_equal(card.edited(alone).predict_points(X), points - 30)
    frame.loc[second, "points"] += 3
    with pytest.raises(ValueError, match=f"position {second} .*disagree"):
        card.edited(frame)
    with pytest.raises(ValueError, match=r"position 0 .*whole points"):
        card.edited(alone.assign(points=alone["points"] + 0.5))


def test_one_sheet_can_be_applied_again_and_edited_further(whole):
    card, X, _ = whole
    frame, signed = card.to_frame(), card
    first, second = lines_of(frame, "grade")[:2]
    for line in (first, second, first):
        frame.loc[line, "points"] -= 3
        signed = signed.edited(through_csv(frame))
        np.testing.assert_array_equal(signed.predict_points(X), added_up(frame, X))
    undone = signed.to_frame().assign(points=card.to_frame()["points"])
    assert signed.edited(undone).edits_.empty


def test_points_are_not_read_on_another_scale_than_they_state(whole):
    card, X, points = whole
    finer = POINTS | {"pdo": 40}
    with pytest.raises(ValueError, match=r"position 0 .*to_frame\(points="):
        card.edited(card.to_frame(), points=finer)
    rescaled = card.edited(card.to_frame(points=finer).round({"points": 0}))
    assert abs(rescaled.predict_points(X) - 600 - 2 * (points - 600)).max() <= 1


def test_a_tariff_has_the_factors_of_a_sheet_that_was_rounded_all_over(cards):
    card = cards["log"][0]
    frame = card.to_frame().round({"effect": 2, "factor": 2})
    # Rounding may break a constraint that binds through a pair, which is refused.
    is_bound = frame["term"].map(lambda term: AGE in term and term != AGE)
    frame.loc[is_bound, ["effect", "factor"]] = 0, 1
    found = card.edited(frame).to_frame()
    agree(*(v["factor"][v["factor"] != 1].to_numpy() for v in (found, frame)))


def test_points_of_no_known_scale_may_not_be_changed(cards):
    card = cards["logit"][0]
    frame = card.to_frame(points=POINTS).loc[:, :"points"]
    frame.loc[0, "level"], line = None, lines_of(frame, "grade")[0]
    with pytest.warns(UserWarning, match="intercept's points is not read"):
        assert card.edited(through_csv(frame)).edits_.empty
    halved = frame.assign(effect=frame["effect"] / 2, points=frame["points"] / 2)
    halved.loc[line, ["effect", "points"]] = 0
    with pytest.warns(UserWarning, match="intercept's points is not read"):
        assert card.edited(halved).to_frame()["effect"][line] == 0
    frame.loc[line, "points"] += 20
    with pytest.raises(ValueError, match=rf"position {line} .*edited\(frame, points="):
        card.edited(frame)
    edits = card.edited(frame, points=POINTS).edits_
    assert (edits["before"] - edits["after"]).item() == pytest.approx(np.log(2))


def test_a_wrong_scale_or_an_offset_is_refused_before_training():
    with pytest.raises(ValueError, match="points must be a dict"):
        ea.ScorecardClassifier(points={"base": 600}).fit(None, None)
    network = ea.SelfEpiAttentionClassifier(offset_column=0)
    with pytest.raises(ValueError, match="offset is no whole number"):
        ea.ScorecardClassifier(network, points=POINTS).fit(None, None)
