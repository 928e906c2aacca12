"""Missing values that were text in `fit` keep their effect when they are real later."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from epiattn_sklearn import ScorecardClassifier, to_onnx, to_sql
from tests.common import quick

RNG = np.random.default_rng(0)
JOB = RNG.choice(np.array(["clerk", "nurse", None]), 900)
X = pd.DataFrame({"job": JOB, "age": RNG.uniform(20, 60, 900)})
y = RNG.random(900) < np.where(pd.isna(JOB), 0.82, 0.25)


def written(word):
    return X.fillna({"job": word})


@pytest.mark.parametrize("word", ["None", "nan", "<NA>", "NULL"])
@pytest.mark.parametrize("named", [None, ["job"]])
def test_a_missing_value_is_read_as_the_text_that_stood_for_it(word, named, reopen):
    model = reopen(quick(categorical_features=named).fit(written(word), y))
    expected = model.predict_proba(written(word))
    for rows in X, X[:9], written(" "), X.astype({"job": "category"}):
        np.testing.assert_allclose(model.predict_proba(rows), expected[: len(rows)])
    assert expected[X.job.isna(), 1].mean() == pytest.approx(0.82, abs=0.05)


def test_not_where_training_had_both_or_the_text_is_a_word():
    both = written("None").assign(job=lambda t: t.job.mask(t.job == "nurse"))
    risk = quick().fit(both, y).predict_proba(X[X.job.isna()])[:, 1]
    assert risk.mean() == pytest.approx(0.25, abs=0.06)
    assert (
        quick()
        .fit(written("none"), y)
        .predict_uncertainty(X)["novel"]
        .equals(X.job.isna())
    )


@pytest.mark.slow
def test_so_it_is_in_an_exported_file():
    runtime = pytest.importorskip("onnxruntime")
    model = quick().fit(written("None"), y)
    session = runtime.InferenceSession(to_onnx(model).SerializeToString())
    fed = {name: column.to_numpy() for name, column in written("").items()}
    np.testing.assert_allclose(
        session.run(["probabilities"], fed)[0],
        model.predict_proba(written("None")),
        atol=1e-5,
    )


def test_a_scorecard_says_so_in_its_table_and_its_query():
    card = ScorecardClassifier(quick(), pairs=[("age", "job")], random_state=0)
    expected = card.fit(written("None"), y).predict_proba(written("None"))
    np.testing.assert_allclose(card.predict_proba(X), expected)
    effect = card.to_frame().query("term == 'job'").set_index("level")["effect"]
    assert effect["(missing)"] == effect['["None"]'] > 1
    with closing(sqlite3.connect(":memory:")) as connection:
        X.to_sql("people", connection)
        found = pd.read_sql(to_sql(card, "people", dialect="sqlite"), connection)
    np.testing.assert_allclose(found["probability"], expected[:, 1])
