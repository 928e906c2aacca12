"""The regressors' errors and intervals, on real tables and where the truth is known."""

import functools
import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import ShuffleSplit

from epiattn_sklearn import (
    EpiAttentionRegressor,
    SelfEpiAttentionRegressor,
    UncertaintyAttentionRegressor,
)
from epiattn_sklearn.datasets import make_context_switch

from . import common
from .common import Cache, Factory, Split, Table
from .regression_peers import EBM, CatBoost, HistGradientBoosting, Ridge

LEVEL = 0.9
OURS: dict[str, Factory] = {
    "self": functools.partial(SelfEpiAttentionRegressor, random_state=0),
    "uncertainty": functools.partial(UncertaintyAttentionRegressor, random_state=0),
}
MODELS = OURS | {
    "catboost": CatBoost,
    "ebm": EBM,
    "hgb": HistGradientBoosting,
    "ridge": Ridge,
}
PARTS = ("tables", "noise", "switch")


def read_suite(
    folder: str | Path | None, suite: str, names: Sequence[str] | None
) -> dict[str, tuple[pd.DataFrame, dict[str, Any]]]:
    """Return the named tables of a suite, or all, each whole and with its entry."""
    path = common.data_folder(folder) / f"{suite}.json"
    if not path.is_file():
        raise SystemExit(f"No {path}; examples/benchmarks/README.md has it.")
    read = functools.partial(pd.read_csv, keep_default_na=False, na_values=[""])
    entries = common.pick(json.loads(path.read_text("utf-8")), names)
    return {name: (read(path.parent / e["file"]), e) for name, e in entries.items()}


def separate(frame: pd.DataFrame, entry: Mapping[str, Any]) -> Table:
    """Return a table's features and its target."""
    X = frame.drop(columns=[entry["target"], *entry.get("drop", [])])
    return X, frame[entry["target"]].to_numpy(float)


def splits(n_rows: int, rows: str = "test") -> list[Split]:
    """Do as `common.splits`, without strata."""
    n_splits = 5 if n_rows < common.SMALL_TABLE else 1
    pairs = ShuffleSplit(n_splits, test_size=0.25, random_state=0).split(range(n_rows))
    if rows == "test":
        return list(pairs)
    inner = ShuffleSplit(1, test_size=0.25, random_state=1)
    return [(t[a], t[b]) for t, _ in list(pairs)[:3] for a, b in inner.split(t)]


def interval_scores(model: Any, X: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    low, high = model.predict_interval(X, LEVEL).T
    return {"coverage": np.mean((low <= y) & (y <= high)), "width": np.mean(high - low)}


def measure(make: Factory, table: Table, split: Split) -> dict[str, float]:
    (X, y), (train, test), model = table, split, make()
    started = time.process_time()
    model.fit(X.iloc[train], y[train])
    found = {"seconds": time.process_time() - started}
    found["rmse"] = root_mean_squared_error(y[test], model.predict(X.iloc[test]))
    if hasattr(model, "predict_interval"):
        found |= interval_scores(model, X.iloc[test], y[test])
    return found


def evaluate(
    models: Mapping[str, Factory],
    tables: Mapping[str, Table],
    cache: Cache,
    rows: str = "test",
    n_splits: int | None = None,
) -> pd.DataFrame:
    """Return the means over splits by (model, table), where all the splits have run."""
    means = {}
    for model_name, make in models.items():
        for name, table in tables.items():
            content = common.digest(*table)
            results = [
                cache.for_model(
                    f"regression {model_name} {name} {rows} {number}",
                    make(),
                    [content, *split],
                    functools.partial(measure, make, table, split),
                )
                for number, split in enumerate(splits(len(table[1]), rows)[:n_splits])
            ]
            means[model_name, name] = pd.DataFrame(
                results if all(results) else []
            ).mean()
    found = pd.DataFrame(means, ["rmse", "seconds", "coverage", "width"], dtype=float)
    return found.T.rename_axis(["model", "table"])


def report(results: pd.DataFrame) -> None:
    """Print each measure by table, and beside CatBoost's."""
    titles = {"rmse": "RMSE", "seconds": "Processor seconds to fit", "width": "Width"}
    for field in results:
        table = results[field].unstack("model", sort=False).dropna(axis=1, how="all")
        if field == "coverage":
            common.print_table(f"Share of rows in their {LEVEL:.0%} interval", table)
        elif "catboost" not in table:
            common.print_table(titles[field], table, ".5g")
        else:
            ratios = table.div(table["catboost"], axis=0).drop(columns="catboost")
            ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean(skipna=False))
            own = (
                table["catboost"].map("{:.5g}".format).reindex(ratios.index).fillna("")
            )
            ratios.insert(0, "CatBoost's own", own)
            common.print_table(f"{titles[field]}, over CatBoost's", ratios)


def two_noises(n_rows: int, seed: int) -> Table:
    """Return rows whose noise is six times as large in one group as in the other."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=list("abcde"))
    X["group"] = rng.choice(["quiet", "loud"], n_rows)
    noise = np.where(X["group"] == "quiet", 0.5, 3.0) * rng.normal(size=n_rows)
    return X, (2 * X.a + 2 * np.sin(2 * X.b) + X.a * X.c + noise).to_numpy()


def measure_noise(make: Factory, n_rows: int, seed: int) -> dict[str, float]:
    model, (X, y) = (
        make().fit(*two_noises(n_rows, seed)),
        two_noises(10_000, 100 + seed),
    )
    return {
        f"{field}, {group}": value
        for group, rows in X.groupby("group")
        for field, value in interval_scores(model, rows, y[rows.index]).items()
    }


def measure_switch(make: Factory) -> dict[str, float]:
    """Fit the context switch's log-odds plus standard normal noise."""
    train, test = (make_context_switch(n, random_state=n) for n in (10_000, 4_000))
    rng = np.random.default_rng(0)
    y, y_test = (rng.normal(logit(task.probability)) for task in (train, test))
    model = make().fit(train.data, y)
    relevance = model.feature_relevance(test.data)[test.relevant.columns].to_numpy()
    top = np.argsort(-relevance, axis=1)[:, :3]
    return {
        "precision": np.take_along_axis(test.relevant.to_numpy(), top, 1).mean(),
        "RMSE (at best 1)": root_mean_squared_error(y_test, model.predict(test.data)),
    }


def known_truths(parts: Sequence[str], cache: Cache) -> None:
    def run(label: str, function: Any, make: Factory, *key: int) -> dict[str, float]:
        job = functools.partial(function, make, *key)
        return cache.for_model(f"regression {label}", make(), key, job) or {}

    if "noise" in parts:
        found = {
            f"{name}, {n_rows:,} rows, seed {seed}": run(
                f"noise {name}", measure_noise, MODELS[name], n_rows, seed
            )
            for name, n_seeds in [("uncertainty", 3), ("catboost", 1)]
            for n_rows in (1_000, 6_000)
            for seed in range(n_seeds)
        }
        common.print_table("Intervals under sixfold noise", pd.DataFrame(found).T)
    if "switch" in parts:
        models = {
            "epi": functools.partial(EpiAttentionRegressor, random_state=0)
        } | OURS
        found = {k: run(f"switch {k}", measure_switch, v) for k, v in models.items()}
        common.print_table("The context switch", pd.DataFrame(found).T)


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", choices=MODELS, help="default: all")
    parser.add_argument("--tables", nargs="+", help="default: all")
    parser.add_argument("--rows", choices=["test", "validation"], default="test")
    parser.add_argument("--splits", type=int, help="only so many of each table's")
    args = parser.parse_args(argv)
    cache = common.start(args)
    if "tables" in args.parts:
        suite = read_suite(args.data, "suite_regression", args.tables)
        tables = {name: separate(*found) for name, found in suite.items()}
        models = common.pick(MODELS, args.models)
        report(evaluate(models, tables, cache, args.rows, args.splits))
    known_truths(args.parts, cache)


if __name__ == "__main__":
    main()
