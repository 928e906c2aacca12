"""Properties of every public function that takes a table."""

import dataclasses
import inspect

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import epiattn_sklearn as epi
from tests.common import quick

FUNCTIONS = {
    name: function
    for module in (epi, epi.plotting)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if "X" in inspect.signature(function).parameters
}
#: These take sequences or survival models, and have such tests of their own.
OTHERS = {
    "plot_timeline",
    "plot_survival",
    "plot_hazard_ratio",
    "plot_relevance_over_time",
    "predict_survival_function",
}
REQUIRED = {
    "contrast": {"column": "band", "values": [0.1, 0.7], "by": "city"},
    "plot_effect": {"feature": "debt", "by": "band"},
    "plot_outcomes": {"coverage": 0.8, "by": "band"},
    "plot_relevance_by_group": {"by": "band"},
    "predict_with_abstain": {"coverage": 0.8, "abstain_on_novel": True},
    "relevance_by_group": {"by": "band"},
    "relevance_evidence": {"cv": 2, "random_state": 0},
    "relevance_stability": {"n_refits": 2},
    "model_report": {"by": "band"},
    "faithfulness": {"max_rows": 1000},
}
WEIGHTED = [
    name
    for name, function in FUNCTIONS.items()
    if "sample_weight" in inspect.signature(function).parameters and name not in OTHERS
]


def table(seed, n_rows=160):
    """Return rows with a special value, levels and limits that float32 cannot hold."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "debt": rng.choice(np.arange(7, 24) / 10, n_rows),
            "band": rng.choice([0.1, 0.7, 1.3], n_rows),
            "city": rng.choice(["Oslo", "Rome"], n_rows),
        }
    )
    output = 3 * (X.debt - 1.5) + 2 * (X.band == 0.7) - 0.7
    y = np.where(output > rng.logistic(size=n_rows), "lost", "paid")
    X["debt"] = X.debt.mask(rng.random(n_rows) < 0.15, -999.9)
    X["debt"] = X.debt.mask(rng.random(n_rows) < 0.1)
    return X, y, rng


def fit(X, y, weight=None, **arguments):
    arguments |= {"special_values": [-999.9], "categorical_features": ["band"]}
    model = quick(epi.SelfEpiAttentionClassifier, store_relevance=False, **arguments)
    return model.fit(X, y, weight)


def call(name, model, X, y, **arguments):
    function = FUNCTIONS[name]
    if "y" in inspect.signature(function).parameters:
        arguments["y"] = y
    result = function(model, X, **REQUIRED.get(name, {}), **arguments)
    pyplot.close("all")
    return frames(result)


def frames(result):
    """Return all that a result holds, as frames by name."""
    if isinstance(result, pd.DataFrame):
        return {"": result.reset_index()}
    if isinstance(result, np.ndarray):
        return {"": pd.DataFrame(result.reshape(len(result), -1))}
    if isinstance(result, epi.Explanation):
        return frames(result.to_frame())
    if not dataclasses.is_dataclass(result):
        return frames(result.values)
    held = {k: v for k, v in vars(result).items() if isinstance(v, pd.DataFrame)}
    if isinstance(result, epi.RelevanceEvidence):
        # It trains again, so rounding can reorder pairs that are all noise.
        held["pairs"] = result.pairs.set_index(["context", "feature"]).sort_index()
    return {
        name: frame.reset_index().drop(columns="seconds", errors="ignore")
        for name, frame in held.items()
    }


def assert_alike(found, expected, tolerance):
    assert found
    assert found.keys() == expected.keys()
    for name in found:
        pd.testing.assert_frame_equal(
            found[name],
            expected[name],
            check_dtype=False,
            check_exact=False,
            rtol=tolerance,
            atol=tolerance,
            obj=name,
        )


@pytest.fixture(scope="module")
def fitted():
    X, y, _ = table(0, 100)
    return fit(X, y), X, y


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - OTHERS))
def test_a_cast_to_float32_changes_no_flag_or_match(fitted, name):
    model, X, y = fitted
    narrow = X.astype({"debt": "float32", "band": "float32"})
    assert_alike(call(name, model, narrow, y), call(name, model, X, y), 2e-3)


def test_a_cast_to_float32_changes_no_survival_curve():
    X, y, rng = table(0, 100)
    model = quick(
        epi.EpiAttentionSurvival, special_values=[-999.9], categorical_features=["band"]
    ).fit(X, np.c_[rng.random(100) < 0.8, rng.exponential(1 + 3 * (y == "paid"))])
    narrow = X.astype({"debt": "float32", "band": "float32"})
    found = [epi.predict_survival_function(model, v, [1, 3]) for v in (narrow, X)]
    np.testing.assert_allclose(*found, atol=1e-5)


@pytest.mark.parametrize("name", WEIGHTED)
def test_counts_give_what_the_repeated_rows_give(name):
    X, y, rng = table(2, 90)
    counts = rng.integers(4, size=len(y))
    model, each = (
        fit(X, y, counts, frequency_weights=True),
        np.arange(90).repeat(counts),
    )
    expected = call(name, model, X.iloc[each], y[each])
    assert_alike(call(name, model, X, y, sample_weight=counts), expected, 1e-6)


@pytest.mark.parametrize("name", WEIGHTED)
def test_only_the_ratios_of_other_weights_matter(name):
    X, y, rng = table(3)
    weight = rng.uniform(0.2, 1, len(y))
    model = fit(X, y, weight)
    expected = call(name, model, X, y, sample_weight=weight)
    assert_alike(call(name, model, X, y, sample_weight=64 * weight), expected, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_intervals_rest_on_the_effective_number_of_rows(seed):
    """Rows of almost no weight must not narrow an interval."""
    X, y, _ = table(seed, 1500)
    weight = np.where(np.arange(1500) < 300, 1, 1e-6)
    few, padded = fit(X[:300], y[:300]), fit(X, y, weight)

    def widths(model, n_rows):
        rows, own = (X[:n_rows], y[:n_rows]), {"sample_weight": weight[:n_rows]}
        found = [
            epi.effects(model, X[:300]),
            epi.contrast(model, *rows, **REQUIRED["contrast"], **own),
            epi.model_report(few, *rows, **own).scores,
        ]
        risks = np.diff(epi.confidence_interval(model, X[:300])).mean()
        return [risks, *((each.high - each.low).mean() for each in found)]

    assert widths(padded, 1500) == pytest.approx(widths(few, 300), rel=0.25)
