"""The manual's recipes, as printed, on rows with gaps, text labels and a new level."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import epiattn_sklearn as epi
from tests.common import quick

DOCS = Path(__file__).parents[1] / "docs"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:X has .* with an unseen level"),
]

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {"debt": rng.normal(size=6000), "home": rng.choice(["own", "rent"], 6000)}
)
OUTPUT = (2 * X.debt + (X.home == "rent") - 3).to_numpy()
y = np.where(rng.logistic(size=6000) < OUTPUT, "default", "repaid")
X = X.mask(rng.random(X.shape) < 0.1)
X.loc[5000::7, "home"], X.loc[5001::7, "home"] = "boat", "  "
X_train, y_train, X_test, y_test = X[:5000], y[:5000], X[5000:], y[5000:]


def run(page, words, *, until=None, skip=None, **names):
    """Run the one block of a page that holds these words, and return its variables."""
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8")
    (block,) = [
        b for b in re.findall(r"(?ms)^```python\n(.*?)^```", text) if words in b
    ]
    names = {"np": np, "pd": pd, **vars(epi), "epi": epi, **names}
    block = re.sub(f"(?m)^{skip}.*", "", block) if skip else block
    exec(block.partition(until)[0] if until else block, names)
    return names


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model():
    return quick(max_iter=4).fit(X_train, y_train)


@pytest.fixture(scope="module")
def triage(model):
    rows = {"X_train": X_train, "y_train": y_train, "X_test": X_test, "y_test": y_test}
    return run("decisions", "flagging =", model=model, **rows)


def test_ruling_out_and_in(triage):
    answers, rule = triage["answers"], triage["triage"]
    assert (answers == rule.predict(X_test))[~triage["withheld"]].all()
    assert (y_test[answers == "repaid"] == "default").mean() < 0.07
    assert (y_test[answers == "default"] == "default").mean() > 0.3


def test_fairlearn(triage):
    found = run("decisions", "MetricFrame(", **triage)["frame"].by_group
    answered = pd.Series(~triage["withheld"], X_test.index)
    expected = answered.groupby(X_test.home.fillna("no answer")).mean()
    pd.testing.assert_series_equal(found["coverage"], expected, check_names=False)


def test_scoring_an_exported_file(triage):
    rule = triage["triage"]
    epi.to_onnx(rule, "model.onnx")
    score = run("service", "def score", until="\nrows = ")["score"]
    found, expected = score(X_test.to_dict("records")), rule.predict_proba(X_test)
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-9)
    answers = np.where(found["withheld"], "abstain", found["label"])
    assert answers.tolist() == triage["answers"].tolist()


def test_scoring_partitions(model):
    found = run("production", "map_partitions", model=model, X=X_test)["scores"]
    found = found.compute()
    np.testing.assert_allclose(found["probability"], model.predict_proba(X_test)[:, 1])
    assert found["answer"].tolist() == model.predict_with_abstain(X_test).tolist()


def test_skops():
    names = run("saving", "skops.io.dump", X=X_train, y=y_train)
    expected = epi.EpiAttentionClassifier(max_iter=3, random_state=0)
    np.testing.assert_array_equal(
        names["pipeline"].predict_proba(X_test),
        expected.fit(X_train, y_train).predict_proba(X_test),
    )


def test_intervals_by_mapie_and_through_a_pipeline():
    amount = rng.normal(OUTPUT)
    model = quick(epi.UncertaintyAttentionRegressor)
    pipeline = make_pipeline(FunctionTransformer(), model).fit(X[:1000], amount[:1000])
    names = run("regression", "mapie", model=model, X_test=X_test, y_test=amount[5000:])
    np.testing.assert_allclose(names["prediction"], model.predict(X_test[60:]))
    own = pipeline[-1].predict_interval(pipeline[:-1].transform(X_test[60:]))
    for low, high in names["ends"][:, :, 0].T, own.T:
        assert np.mean((low <= amount[5060:]) & (amount[5060:] <= high)) > 0.8


def test_encoded_text_and_times_add_up_to_their_columns():
    rng, n_rows = np.random.default_rng(0), 800
    hours = rng.integers(24 * 365, size=n_rows)
    is_angry, is_night = rng.random(n_rows) < 0.5, hours % 24 < 8
    words = np.where(is_angry, "wants a refund", "says thanks")
    tickets = pd.DataFrame(
        {
            "note": [f"order {n}: {text}" for n, text in enumerate(words)],
            "opened": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, unit="h"),
            "city": rng.choice(["Oslo", "Rome", None], n_rows),
            "debt": np.where(rng.random(n_rows) < 0.1, np.nan, rng.random(n_rows)),
        }
    )
    labels = 3 * (1.0 * is_angry + is_night - 1) > rng.logistic(size=n_rows)
    names = run(
        "tables", "skrub", skip="tickets = ", tickets=tickets, y=labels.astype(int)
    )
    found, explanation = names["by_column"], epi.explain(names["pipeline"], tickets)
    assert set(found) == set(tickets)
    total = explanation.intercept + found.sum(axis=1)
    np.testing.assert_allclose(total, explanation.output, atol=1e-9)
    assert np.corrcoef(found["note"], is_angry)[0, 1] > 0.9
    assert np.corrcoef(found["opened"], is_night)[0, 1] > 0.8
