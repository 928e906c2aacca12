"""One table gives one result from every function, whatever holds and labels it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

import epiattn_sklearn as ea
from epiattn_sklearn import metrics, plotting
from tests import stays
from tests.common import CLASSIFIERS, quick


def labelled(labels):
    return lambda X: X.set_axis(labels, axis=1)


CONTAINERS = {
    "nullable": lambda X: X.convert_dtypes(),
    "arrow-backed": lambda X: pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "table": pa.table,
    "batch": pa.record_batch,
    "integers": labelled([3, 0, 1, 2]),
    "tuples": labelled(pd.MultiIndex.from_product([["u", "v"], [1, 2]])),
}


def table(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "a": rng.normal(size=80),
            "n": rng.integers(9, size=80),
            "g": rng.choice(["x", "y", "z"], 80),
            "day": np.datetime64("2020-01-01")
            + rng.integers(10**13, size=80).astype("m8[us]"),
        }
    )
    y = (X.a + rng.logistic(size=80) > 0).to_numpy(int)
    return X.mask(rng.random(X.shape) < 0.1), y


def keys_of(X):
    if isinstance(X, np.ndarray):
        return [f"x{j}" for j in range(X.shape[1])]
    return getattr(X, "column_names", None) or list(X.columns)


def figure(function, *arguments, **options):
    return function(*arguments, ax=Figure().subplots(), **options).data


def results(cls, X, y):
    """Call everything that takes a table. The results leave out names."""
    a, _, g, _ = keys_of(X)
    context = (
        {} if cls is ea.SelfEpiAttentionClassifier else {"context_columns": str(g)}
    )
    model = quick(cls, max_iter=1, monotonic_cst={a: 1}, **context).fit(X, y)
    found = {
        "probability": model.predict_proba(X),
        "uncertainty": model.predict_uncertainty(X),
        "abstain": ea.predict_with_abstain(model, X, coverage=0.8),
        "relevance": ea.feature_relevance(model, X),
        "top": ea.explain(model, X).top(4).drop(columns="column"),
        "by group": ea.relevance_by_group(model, X, g).droplevel(1).reset_index(),
        "drivers": ea.gate_drivers(model, X),
        "embedding": ea.context_embedding(model, g),
        "shap": ea.shap_values(model, X[:2], background=X[:4]).values,
        "comparison": ea.compare_with_shap(model, X[:4], background=X[:4]).per_row,
        "faithfulness": ea.faithfulness(
            model, X, y, background=X[:4], max_rows=2
        ).losses,
        "stability": ea.relevance_stability(model, X, y, n_refits=2),
        "coverage": [
            metrics.coverage_scorer(model, X),
            metrics.neg_aurc_scorer(model, X, y),
        ],
        "reasons": ea.reasons(model, X[:2], reference=X[:4], codes={"A": a}).impact,
        "effect": figure(plotting.plot_effect, model, X, a, by=g),
        "outcomes": figure(plotting.plot_outcomes, model, X, y, by=g),
        "waterfall": figure(plotting.plot_waterfall, model, X, row=3),
        "map": figure(plotting.plot_relevance, model, X, y),
        "groups": figure(plotting.plot_relevance_by_group, model, X, g),
        "risk": figure(plotting.plot_risk_coverage, model, X, y),
        "reliability": figure(plotting.plot_reliability, model, X, y),
        "spread": figure(plotting.plot_spread, model, X, y),
        "relevance spread": figure(plotting.plot_relevance_spread, model, X, row=3),
        "stream": model.partial_fit(X, y).predict_proba(X),
    }
    selective = ea.SelectiveClassifier(model, max_error=0.9, random_state=0).fit(X, y)
    found["selective"] = selective.predict_proba(X)
    encoder = ea.SiameseEpiAttentionEncoder(max_iter=1, random_state=0)
    found["encoder"] = encoder.fit(X, y).transform(X)
    return {name: pd.DataFrame(np.asarray(v, object)) for name, v in found.items()}


@pytest.fixture(scope="module")
def expected():
    return [results(cls, *table(seed)) for seed, cls in enumerate(CLASSIFIERS)]


@pytest.mark.filterwarnings("ignore:The rule is certified, but never answers")
@pytest.mark.parametrize(("turn", "name"), list(enumerate([*CONTAINERS, "objects"])))
def test_every_function_gives_the_same_result(expected, turn, name):
    seed = turn % len(CLASSIFIERS)
    X, y = table(seed)
    X = X.to_numpy(object) if name == "objects" else CONTAINERS[name](X)
    for function, found in results(CLASSIFIERS[seed], X, y).items():
        pd.testing.assert_frame_equal(found, expected[seed][function], obj=function)


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_the_binner_gives_the_same_steps(convert):
    readings = stays.long_table(stays.stays(10)[0])
    expected = ea.SequenceBinner(step=1).fit_transform(readings)
    X = convert(readings)
    arguments = [f"{name}_column" for name in readings]
    binner = ea.SequenceBinner(step=1, **dict(zip(arguments, keys_of(X), strict=True)))
    for form in (X, binner.split_by_id(X, expected.ids)):
        found = binner.fit_transform(form)
        np.testing.assert_array_equal(found, expected)
        assert (list(found.ids), found.variables) == (list(expected.ids), stays.NAMES)
