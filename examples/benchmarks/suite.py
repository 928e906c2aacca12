"""Held-out log loss, AUC and accuracy on every table of a suite."""

import functools
import time
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from sklearn.utils import resample

from . import common, probes
from .common import SUITES, Cache, Factory, Split, Table
from .models import MODELS, needs_context
from .peers import PEERS

METRICS = {"log_loss": "Log loss", "auc": "AUC", "accuracy": "Accuracy"}
#: A small table of many classes leans on the priors as no whole one of the suites does.
SAMPLED, SAMPLE_ROWS = ("letter", "pendigits"), 1500


def _measure(make: Factory, table: Table, split: Split) -> dict[str, float]:
    (X, y), (train, test) = table, split
    model = make()
    started, clock = time.process_time(), time.perf_counter()
    model.fit(X.iloc[train], y[train])
    times = {
        "fit_seconds": time.process_time() - started,
        "wall_seconds": time.perf_counter() - clock,
        "threads": torch.get_num_threads(),
    }
    probability = model.predict_proba(X.iloc[test])
    return common.scores(y[test], probability) | times


def _result(
    name: str, make: Factory, table: Table, rows: str, number: int, cache: Cache
) -> dict[str, float] | None:
    split = common.splits(*table, rows)[number]
    key = [common.digest(*table), *split]
    measure = functools.partial(_measure, make, table, split)
    return cache.for_model(f"suite {name} {rows} {number}", make(), key, measure)


def evaluate(
    models: Mapping[str, Factory],
    tables: Mapping[str, Table],
    rows: str = "test",
    cache: Cache | None = None,
) -> pd.DataFrame:
    """Score named factories; return the means over splits, by (model, table).

    A pair with a split still to run holds NaN, never the mean of fewer splits.
    Epi has no row for a table with one kind of column. ``fit_seconds`` is
    processor time, from whichever run filled the cache: `fit_times` compares times.
    """
    cache = cache or Cache()
    means = {}
    for model_name, make in models.items():
        for name, table in tables.items():
            if needs_context(make()) and not common.is_mixed(table[0]):
                continue
            results = [
                _result(f"{model_name} {name}", make, table, rows, number, cache)
                for number in range(len(common.splits(*table, rows)))
            ]
            means[model_name, name] = [
                np.mean([r[field] for r in results]) if all(results) else np.nan
                for field in [*METRICS, "fit_seconds"]
            ]
    index = pd.MultiIndex.from_tuples(means, names=["model", "table"])
    return pd.DataFrame(list(means.values()), index, [*METRICS, "fit_seconds"])


def by_table(results: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Lay one metric out as tables by models, with "n/a" where Epi does not apply."""
    models, tables = (results.index.unique(level) for level in ("model", "table"))
    values = results[metric].to_dict()
    cells = [[values.get((m, table), "n/a") for m in models] for table in tables]
    return pd.DataFrame(cells, tables, models)


def ratios(results: pd.DataFrame, references: Iterable[str]) -> pd.DataFrame:
    """Compare each other model's log loss with that of each of `references`.

    Only tables that both have finished count, and "tables" says how many that is.
    """
    loss, models = results["log_loss"], results.index.unique("model")
    references = [name for name in references if name in models]
    rows = {}
    for model in models.difference(references, sort=False):
        for reference in references:
            ratio = (loss[model] / loss[reference]).dropna()
            row = {"tables": f"{len(ratio)} of {len(loss[model])}"}
            if len(ratio):
                row |= {
                    "geometric mean": np.exp(np.log(ratio).mean()),
                    "worst": ratio.max(),
                    "worst table": ratio.idxmax(),
                    "lower on": f"{(ratio < 1).sum()} of {len(ratio)}",
                }
            rows[f"{model} / {reference}"] = row
    columns = ["geometric mean", "worst", "worst table", "lower on", "tables"]
    return pd.DataFrame(list(rows.values()), list(rows), columns)


def fit_times(
    models: Mapping[str, Factory], tables: Mapping[str, Table], cache: Cache
) -> pd.DataFrame:
    """Return the wall seconds of each fit on the first split, taken in turns.

    A stored fit on another number of threads counts as missing.
    """
    seconds: dict[str, dict[str, float]] = {}
    for name, table in tables.items():
        for model, make in models.items():
            if common.is_mixed(table[0]) or not needs_context(make()):
                found = _result(f"{model} {name}", make, table, "test", 0, cache) or {}
                if found.get("threads") == torch.get_num_threads():
                    seconds.setdefault(name, {})[model] = found["wall_seconds"]
    return pd.DataFrame(seconds, index=list(models), columns=list(tables)).T


def report_times(seconds: pd.DataFrame, tables: Mapping[str, Table]) -> None:
    """Print the seconds, and their ratios to CatBoost's for each kind of table."""
    common.print_table("Seconds to fit", seconds, ".1f")
    if "catboost" in seconds:
        ratio = seconds.div(seconds.pop("catboost"), axis=0).astype(float)
        has_text = (common.categorical_columns(X) for X, _ in tables.values())
        kinds = np.log(ratio).groupby(
            np.array(["text" if v else "numbers" for v in has_text])
        )
        summary = np.exp(kinds.agg(["mean", "max"]).T).rename(
            {"mean": "geometric mean"}
        )
        common.print_table("Fit time over CatBoost's", summary, ".2f")


def report(results: pd.DataFrame, rows: str, references: Iterable[str] = PEERS) -> None:
    """Print each metric by table, then the ratios of log loss."""
    for metric, title in METRICS.items():
        common.print_table(f"{title} on {rows} rows", by_table(results, metric), ".4f")
    if len(compared := ratios(results, references)):
        common.print_table("Ratio of log loss (under 1 is better)", compared)


def samples(tables: Mapping[str, Table]) -> dict[str, Table]:
    """Return a fixed, stratified sample of each table."""
    found = {}
    for name, (X, y) in tables.items():
        rows = resample(
            np.arange(len(y)),
            n_samples=min(len(y), SAMPLE_ROWS),
            replace=False,
            stratify=y,
            random_state=0,
        )
        found[f"{name}_{len(rows)}"] = X.iloc[rows], y[rows]
    return found


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, help="default: all")
    parser.add_argument("--tables", nargs="+", help="default: all those of --suites")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument(
        "--rows",
        choices=["test", "validation"],
        default="test",
        help="choose settings on validation rows, which come from the training rows",
    )
    parser.add_argument(
        "--times",
        action="store_true",
        help="compare fit times on the first split; add --refresh on a quiet machine",
    )
    parser.add_argument(
        "--ids", action="store_true", help="use generated tables of IDs that repeat"
    )
    parser.add_argument(
        "--samples", action="store_true", help=f"use small samples of {SAMPLED}"
    )
    args = parser.parse_args(argv)
    cache = common.start(args)
    if args.ids:
        tables = {
            "useless ids": common.repeating_ids(0, skewed=False),
            "even ids": common.repeating_ids(1, skewed=False),
            "skewed ids": common.repeating_ids(1, skewed=True),
        }
    elif args.samples:
        tables = samples(common.load_suite(args.data, args.tables or SAMPLED))
    else:
        tables = common.load_suite(args.data, args.tables, args.suites)
    models = common.pick(MODELS, args.models)
    if args.times:
        for make in models.values():
            # Imports are paid for before the clock starts.
            make().fit(*probes.random_table(100, 5))
        report_times(fit_times(models, tables, cache), tables)
    else:
        report(evaluate(models, tables, args.rows, cache), args.rows)


if __name__ == "__main__":
    main()
