"""Whole points are the model, wherever it is scored."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import epiattn_sklearn as ea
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


def test_points_of_no_known_scale_may_not_be_changed(cards):
    card = cards["logit"][0]
    frame = card.to_frame(points=POINTS).loc[:, :"points"]
    frame.loc[0, "level"], line = None, lines_of(frame, "grade")[0]
    with pytest.warns(UserWarning, match="intercept's points is not read"):
        assert card.edited(through_csv(frame)).edits_.empty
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
