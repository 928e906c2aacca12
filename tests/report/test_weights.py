"""A report reads weights as its model does, and gives each rival its own columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import epiattn_sklearn as ea
from epiattn_sklearn._report import page
from examples.benchmarks.cohorts import make_cohort
from tests.common import quick

X, EVENTS = make_cohort("proportional", 300, 0)
X = X[["marker", "age", "site"]]
FRAMES = "scores", "measures", "comparison", "calibration", "groups", "balance"
KINDS = {
    "labels": (quick(), EVENTS["event"], {"threshold": 0.5}),
    "amounts": (quick(ea.EpiAttentionRegressor, loss="poisson"), EVENTS["time"], {}),
    "events": (
        quick(ea.EpiAttentionSurvival),
        EVENTS,
        {"horizon": 2, "threshold": 0.5},
    ),
}


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    monkeypatch.setattr(page, "_picture", lambda *_: "")


def assert_same(first, second):
    for name in FRAMES:
        pd.testing.assert_frame_equal(getattr(first, name), getattr(second, name))
    assert first.summary == second.summary


@pytest.mark.parametrize("kind", KINDS)
def test_counts_are_repeated_rows_and_other_weights_are_ratios(kind):
    model, y, options = KINDS[kind]
    rng = np.random.default_rng(0)
    counts, rival = rng.integers(4, size=len(X)), rng.uniform(0.3, 0.7, len(X))

    def report(rows, weight):
        given = {"sample_weight": weight, "compare": {"rival": rival[rows]}}
        return ea.model_report(
            model, X.loc[rows], y.loc[rows], by="site", **given, **options
        )

    model.set_params(frequency_weights=True).fit(X, y)
    counted = report(X.index, counts)
    assert_same(counted, report(X.index.repeat(counts), None))
    model.set_params(frequency_weights=False)
    weighed = report(X.index, counts)
    assert_same(weighed, report(X.index, 1000.0 * counts))
    # Intervals follow the effective number of rows.
    effective = counts.sum() ** 2 / np.square(counts).sum()
    widths = [each.scores.eval("high - low").iloc[0] for each in (weighed, counted)]
    expected = (counts.sum() / effective) ** 0.5
    assert widths[0] / widths[1] == pytest.approx(expected, rel=0.15)


def test_a_rival_gets_the_columns_that_it_was_fitted_on():
    y, own = EVENTS["event"], X[["age", "marker"]]
    model, rival = quick().fit(X, y), LogisticRegression().fit(own, y)
    for rows in X, pl.from_pandas(X.astype({"site": object}), include_index=False):
        compare = {"model": rival, "its answers": rival.predict_proba(own)}
        found = ea.model_report(model, rows, y, compare=compare).comparison
        pd.testing.assert_frame_equal(found.loc["model"], found.loc["its answers"])
    for rows, words in (
        (own.assign(dose=1.0), r"compare\['a'\] was fitted on 'dose', which X lacks"),
        (own.to_numpy(), r"compare\['a'\] was fitted on 2 columns, and X has 3"),
    ):
        with pytest.raises(ValueError, match=words):
            ea.model_report(model, X, y, compare={"a": rival.fit(rows, y)})
