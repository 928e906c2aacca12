"""A cast to float32 changes no match."""

import enum

import numpy as np
import pandas as pd
import pytest

from epiattn_sklearn import (
    EpiAttentionSurvival,
    ScorecardClassifier,
    drift_report,
    to_onnx,
)
from tests.common import loans, quick

X, y, _ = loans(400)
IS_CODE = np.arange(400) % 5 == 0


def coded(code):
    return X.assign(debt=X.debt.mask(IS_CODE, code)), np.where(IS_CODE, 0, y)


@pytest.mark.parametrize("code", [999999999, -999.9])
@pytest.mark.parametrize("trained_on", ["float64", "float32"])
def test_a_special_value_is_matched_either_way(code, trained_on, reopen):
    rows, labels = coded(code)
    model = quick(special_values=[code]).fit(rows.astype({"debt": trained_on}), labels)
    narrow, model = rows.astype({"debt": "float32"}), reopen(model)
    np.testing.assert_allclose(
        model.predict_proba(narrow), model.predict_proba(rows), atol=1e-5
    )
    assert model.predict_proba(narrow)[IS_CODE, 1].mean() < 0.1
    assert not model.predict_uncertainty(narrow)["novel"].any()
    assert not drift_report(model, narrow)["drifted"].any()


@pytest.mark.slow
def test_so_it_is_in_an_exported_file():
    runtime = pytest.importorskip("onnxruntime")
    rows, labels = coded(-999.9)
    model = quick(special_values=[-999.9], context_columns=[]).fit(
        rows[["debt"]], labels
    )
    fed = {"debt": rows.debt.to_numpy(np.float32).astype(float)}
    session = runtime.InferenceSession(to_onnx(model).SerializeToString())
    np.testing.assert_allclose(
        session.run(["probabilities"], fed)[0],
        model.predict_proba(rows[["debt"]]),
        atol=1e-5,
    )


def test_two_special_values_that_the_cast_makes_one_are_refused():
    rows, labels = coded(999999999)
    model = quick(special_values=[999999998, 999999999]).fit(rows, labels)
    with pytest.raises(ValueError, match=r"'debt'.*Keep the column in float64"):
        model.predict(rows.astype({"debt": "float32"}))


@pytest.mark.parametrize("kind", ["scorecard", "survival"])
def test_scorecards_and_survival_models_match_special_values_and_enums(kind):
    grades = list(enum.Enum("Grade", "LOW HIGH"))
    rows, labels = coded(-999.9)
    rows = rows[["debt"]].assign(grade=grades * 200)
    if kind == "scorecard":
        model = ScorecardClassifier(quick(special_values=[-999.9]), random_state=0)
        view = model.fit(rows, labels)
    else:
        events = pd.DataFrame({"event": labels == 1, "time": X.age})
        model = quick(EpiAttentionSurvival, special_values=[-999.9])
        view = model.fit(rows, events).at(25)
    narrow = rows.astype({"debt": "float32"})
    np.testing.assert_allclose(
        view.explain(narrow).output, view.explain(rows).output, atol=1e-4
    )
    assert np.ptp(view.explain(narrow[IS_CODE][::2]).output) == 0
    with pytest.warns(UserWarning, match="unseen level"):
        view.predict(rows.assign(grade=3))


@pytest.mark.parametrize("constant", [0.1, 0.7])
@pytest.mark.parametrize("types", [("float64", "float32"), ("float32", "float64")])
def test_a_constant_is_the_same_constant(constant, types):
    rows, later = (X.assign(fee=constant).astype({"fee": kind}) for kind in types)
    model = quick().fit(rows, y)
    novel = model.predict_uncertainty(rows)["novel"]
    assert model.predict_uncertainty(later)["novel"].equals(novel)
    assert novel.mean() < 0.02
    assert model.predict_uncertainty(X.assign(fee=constant + 1e-5))["novel"].all()
    assert not drift_report(model, later)["drifted"].any()
    model.partial_fit(later, y)  # with no warning that the rows outgrow the knots
