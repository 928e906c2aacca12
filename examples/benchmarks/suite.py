"""Held-out log loss, AUC and accuracy on every table of a suite."""

import functools
import time
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from . import common
from .common import SUITES, Cache, Factory, Split, Table
from .models import MODELS, needs_context
from .peers import PEERS

METRICS = {"log_loss": "Log loss", "auc": "AUC", "accuracy": "Accuracy"}


def _measure(make: Factory, table: Table, split: Split) -> dict[str, float]:
    (X, y), (train, test) = table, split
    model = make()
    started = time.process_time()
    model.fit(X.iloc[train], y[train])
    seconds = time.process_time() - started
    probability = model.predict_proba(X.iloc[test])
    return common.scores(y[test], probability) | {"fit_seconds": seconds}


def evaluate(
    models: Mapping[str, Factory],
    tables: Mapping[str, Table],
    rows: str = "test",
    cache: Cache | None = None,
) -> pd.DataFrame:
    """Score named factories; return the means over splits, by (model, table).

    A pair with a split still to run holds NaN, never the mean of fewer splits.
    Epi has no row for a table with one kind of column. ``fit_seconds`` is
    processor time, from whichever run filled the cache: `speed` compares times.
    """
    cache = cache or Cache()
    contents = {name: common.digest(*table) for name, table in tables.items()}
    means = {}
    for model_name, make in models.items():
        for name, table in tables.items():
            if needs_context(make()) and not common.is_mixed(table[0]):
                continue
            results = [
                cache.for_model(
                    f"suite {model_name} {name} {rows} {number}",
                    make(),
                    [contents[name], *split],
                    functools.partial(_measure, make, table, split),
                )
                for number, split in enumerate(common.splits(*table, rows))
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


def report(results: pd.DataFrame, rows: str, references: Iterable[str] = PEERS) -> None:
    """Print each metric by table, then the ratios of log loss."""
    for metric, title in METRICS.items():
        common.print_table(f"{title} on {rows} rows", by_table(results, metric), ".4f")
    if len(compared := ratios(results, references)):
        common.print_table("Ratio of log loss (under 1 is better)", compared)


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
    args = parser.parse_args(argv)
    cache = common.start(args)
    tables = common.load_suite(args.data, args.tables, args.suites)
    results = evaluate(common.pick(MODELS, args.models), tables, args.rows, cache)
    report(results, args.rows)


if __name__ == "__main__":
    main()
