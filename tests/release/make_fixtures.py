"""Write the saved models and pickles that every later release must open.

Run ``python -m tests.release.make_fixtures`` once for each new format, and commit
the folder. A released format's files are never written again.
"""

import argparse
import json
import pickle
from pathlib import Path
from zipfile import ZIP_DEFLATED

import numpy as np
import pandas as pd
import skops.io
from sklearn.base import is_regressor

from epiattn_sklearn import (
    EpiAttentionRegressor,
    EpiAttentionSurvival,
    ScorecardClassifier,
    ScorecardRegressor,
    SelfEpiAttentionClassifier,
    SelfEpiAttentionRegressor,
    SelfEpiAttentionSurvival,
    SequenceAttentionClassifier,
    SequenceBinner,
    SiameseEpiAttentionEncoder,
    UncertaintyAttentionClassifier,
    UncertaintyAttentionRegressor,
    compare_with_shap,
    confidence_interval,
    effects,
    faithfulness,
    load,
    relevance_evidence,
    save,
)
from epiattn_sklearn._base.migrations import FORMAT_VERSION
from tests.common import NAMES, fit_each, loans, outputs, quick

FIXTURES = Path(__file__).parent / "fixtures"
CURRENT = FIXTURES / f"format_{FORMAT_VERSION}"
OTHERS = [SequenceAttentionClassifier, SequenceBinner, SiameseEpiAttentionEncoder]
REGRESSORS = [
    EpiAttentionRegressor,
    SelfEpiAttentionRegressor,
    UncertaintyAttentionRegressor,
]
ALL_NAMES = [*NAMES, *(cls.__name__ for cls in OTHERS + REGRESSORS)]
CASES_ONLY = [
    "EpiAttentionSurvival",
    "ScorecardClassifier",
    "ScorecardRegressor",
    "SelfEpiAttentionSurvival",
]


def as_readings(rows):
    """Recast loans as a long table, in which four rows are one subject's steps."""
    subject, step = np.divmod(np.arange(len(rows)), 4)
    wide = rows[["debt", "income"]].assign(id=subject, time=pd.to_timedelta(step, "h"))
    return wide.melt(["id", "time"])


def as_sequences(rows):
    return rows[["debt", "income"]].to_numpy(dtype=float).reshape(-1, 4, 2)


def widened(rows):
    """Add so many useless columns to loans that a model screens them."""
    seed = np.outer(rows.debt, 1000 * np.sqrt(np.arange(2, 82)))
    return rows.join(pd.DataFrame(np.sin(seed)).add_prefix("noise "))


def fit_others():
    X, y, _ = loans(300)
    models = [
        quick(SequenceAttentionClassifier, variant="ua+", hidden_size=4, n_draws=4).fit(
            as_sequences(X), y[3::4]
        ),
        SequenceBinner(step=pd.Timedelta("2h")).fit(as_readings(X)),
        SiameseEpiAttentionEncoder(max_iter=2, random_state=0).fit(X, y),
        *(quick(cls).fit(X, 100 + 20 * X.debt + 10 * y) for cls in REGRESSORS),
    ]
    return {type(model).__name__: model for model in models}


def fit_cases():
    """Return models whose state has another shape, by "Class.case"."""
    X, y, _ = loans(300)
    three = y + (X.age > 26).to_numpy()
    towns = "town " + (X.index % 50).astype(str)
    own, unsure = SelfEpiAttentionClassifier, UncertaintyAttentionClassifier
    card = ScorecardClassifier(quick(own), pairs=[("debt", "city")], random_state=0)
    tables = card.fit(X, y).to_frame()
    scale = {"base": 600, "odds": 50, "pdo": 20}
    events = pd.DataFrame({"event": y == 1, "time": X.age - X.debt})
    cases = {
        "classes": quick(own).fit(X, three),
        "draws": quick(unsure, variant="ua+", n_draws=4).fit(X, three),
        # It infers the missing incomes of the recorded rows.
        "cells": quick(unsure, n_draws=4).fit(X.fillna({"income": X.debt}), y),
        "paper": quick(architecture="paper").fit(X, y),
        "monotone": quick(own, monotonic_cst={"debt": 1, "income": -1}).fit(X, y),
        "stream": quick().partial_fit(X, y).partial_fit(X, y),
        "codes": quick(special_values={"age": [20, 29]}).fit(X, y),
        "claims": quick(UncertaintyAttentionRegressor, loss="poisson").fit(X, three),
        "quantile": quick(EpiAttentionRegressor, loss="quantile", quantile=0.8).fit(
            X, X.debt + y
        ),
        "levels": quick(own).fit(X.assign(city=X.city.mask(X.index < 200, towns)), y),
        "screened": quick(own, n_estimators=1).fit(widened(X), y),
        "special": quick(
            SelfEpiAttentionRegressor, loss="tweedie", special_values={"age": [20]}
        ).fit(X, three),
        "chunks": quick(UncertaintyAttentionRegressor)
        .partial_fit(X, X.debt + y)
        .partial_fit(X, X.debt + y),
        "offset": quick(
            EpiAttentionRegressor, offset_column="debt", unpenalized_columns="city"
        ).fit(X, X.debt + y),
        "steps": quick(
            SequenceAttentionClassifier, architecture="paper", hidden_size=2, n_draws=2
        ).fit(as_sequences(X), three[3::4]),
        "edited": card.edited(tables.assign(effect=tables["effect"] / 2)),
        "points": ScorecardClassifier(quick(), points=scale, random_state=0).fit(X, y),
        "tariff": ScorecardRegressor(
            quick(EpiAttentionRegressor, loss="poisson", offset_column="debt"),
            random_state=0,
        ).fit(X, three),
        "hazards": quick(EpiAttentionSurvival).fit(X, events),
        "gates": quick(SelfEpiAttentionSurvival).fit(X, events),
    }
    return {f"{type(model).__name__}.{case}": model for case, model in cases.items()}


def make_results():
    """Return an object of each type of result, by the type's name."""
    X, y, _ = loans(40)
    model = quick().fit(X, y)
    sequences = fit_others()["SequenceAttentionClassifier"]
    results = [
        model.explain(X[:3]),
        sequences.explain(as_sequences(X[:8])),
        compare_with_shap(model, X[:2], background=X[:5]),
        faithfulness(model, X, y, background=X[:5], max_rows=2),
        relevance_evidence(model, *loans(300)[:2], cv=2, random_state=0),
    ]
    rows, labels, _ = loans(300)
    regressor = quick(EpiAttentionRegressor)
    of_regressor = relevance_evidence(
        regressor, rows, rows.debt + labels, cv=2, random_state=0
    )
    named = {type(result).__name__: result for result in results}
    return named | {"RelevanceEvidence.regressor": of_regressor}


def result_numbers(result):
    if hasattr(result, "top"):
        frame = result.top(2)
    elif hasattr(result, "pairs") and result._classes is None:
        # This runs the refitted networks, which the result holds.
        frame = result.by_level("city", "debt")
    else:
        frame = result.columns if hasattr(result, "pairs") else result.summary
    return frame.select_dtypes("number").fillna(0).to_numpy().tolist()


def any_outputs(model, rows):
    """Return the outputs of any of the package's estimators for a table of loans."""
    if isinstance(model, SequenceAttentionClassifier):
        return outputs(model, as_sequences(rows))
    if getattr(model, "n_features_in_", 0) > rows.shape[1]:
        rows = widened(rows)
    if hasattr(model, "at"):
        return {
            "predict": model.predict(rows),
            "survival": model.predict_survival_function(rows, [22, 28]),
            "contributions": model.at(25).explain(rows).contributions,
            "effects": effects(model.at(25), rows)[["low", "high"]].to_numpy()[:60],
        }
    if hasattr(model, "edited"):
        return {
            "predict": model.predict(rows),
            "contributions": model.explain(rows).contributions,
            "tables": model.to_frame()["effect"].to_numpy(),
        }
    if getattr(getattr(model, "_model", None), "covariance", None):
        found = outputs_without_intervals(model, rows)
        found["confidence"] = confidence_interval(model, rows)
        return found | {
            "effects": effects(model, rows)[["low", "high"]].to_numpy()[:60]
        }
    return outputs_without_intervals(model, rows)


def outputs_without_intervals(model, rows):
    if is_regressor(model):
        explanation = model.explain(rows)
        found = {
            "predict": model.predict(rows),
            "contributions": explanation.contributions,
            "relevance": explanation.relevance.to_numpy(),
        }
        if hasattr(model, "predict_interval"):
            found["interval"] = model.predict_interval(rows)
            found["abstain"] = model.predict_with_abstain(rows, return_mask=True)[1]
        return found
    if isinstance(model, SequenceBinner):
        return {"transform": np.asarray(model.transform(as_readings(rows)))}
    if isinstance(model, SiameseEpiAttentionEncoder):
        return {
            "transform": model.transform(rows),
            "relevance": model.feature_relevance(rows).to_numpy(),
        }
    return outputs(model, rows)


def write_fixtures(folder):
    """Write the files that `folder` lacks."""
    (folder / "results").mkdir(parents=True, exist_ok=True)

    def write(name, content):
        if not (folder / name).exists():
            (folder / name).write_bytes(content)

    def as_json(value):
        return (json.dumps(value) + "\n").encode()

    rows = loans(12, seed=1)[0]
    write("rows.json", as_json(rows.to_dict("list")))
    models = fit_each(store_relevance=False, monotonic_cst={"debt": -1})
    for name, model in (models | fit_others() | fit_cases()).items():
        if not (saved := folder / f"{name}.safetensors").exists():
            save(model, saved)
        # Record only what a file holds, which `feature_relevance_` is not.
        model = load(saved)
        write(f"{name}.pickle", pickle.dumps(model, protocol=4))
        # skops cannot store the binner's pandas.Timedelta.
        if not isinstance(model, SequenceBinner):
            write(f"{name}.skops", skops.io.dumps(model, compression=ZIP_DEFLATED))
        expected = {key: v.tolist() for key, v in any_outputs(model, rows).items()}
        write(f"{name}.json", as_json(expected))
    for name, result in make_results().items():
        write(f"results/{name}.pickle", pickle.dumps(result, protocol=4))
        write(f"results/{name}.json", as_json(result_numbers(result)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=CURRENT)
    write_fixtures(parser.parse_args().folder)
