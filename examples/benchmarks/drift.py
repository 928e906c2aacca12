"""False alarms and power of `drift_report`, and its verdict on Bank Marketing."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.base import clone

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    drift_report,
)

from . import common

TABLES = ("bank", "adult", "magic", "online_shoppers", "credit_default")
BATCHES = (50, 300, 1_000, 10_000)
CHANGED_ROWS = 1_000
# What is flagged depends on the histograms alone, so a brief fit serves.
_Brief = functools.partial(
    SelfEpiAttentionClassifier, max_iter=1, n_estimators=1, early_stopping=False
)
SETTINGS = {
    "300 rows": (_Brief(random_state=0), 300),
    "2,000 rows": (_Brief(random_state=0), 2_000),
    "2,000 rows, paper": (_Brief(architecture="paper", random_state=0), 2_000),
}
CHANGES = {
    "emptied": lambda cells: cells.where(np.zeros(len(cells), bool)),
    "unit": lambda cells: cells * 2.2,
    "shift": lambda cells: cells + cells.std() / 2,
    "renamed": lambda cells: cells.astype(object).replace(cells.mode()[0], "renamed"),
}
PARTS = ("alarms", "dates")


def trial(table: common.Table, model, n_rows: int, seed: int) -> dict[str, bool]:
    """Fit on random rows, then judge other rows as they are and with one change."""
    (X, y), rng = table, np.random.default_rng(seed)
    train, test = np.split(rng.permutation(len(X)), [n_rows])
    model = clone(model).fit(X.iloc[train], y[train])

    def batch(size: int) -> pd.DataFrame:
        return X.iloc[rng.choice(test, size, replace=False)]

    found = {
        f"{size:,} rows": bool(drift_report(model, batch(size))["drifted"].any())
        for size in BATCHES
    }
    text = common.categorical_columns(X)
    numbers = [name for name in X if name not in text]
    choices = {"emptied": list(X), "unit": numbers, "shift": numbers, "renamed": text}
    for name, change in CHANGES.items():
        if choices[name]:
            column, rows = rng.choice(choices[name]), batch(CHANGED_ROWS)
            rows = rows.assign(**{str(column): change(rows[column])})
            drifted = drift_report(model, rows)["drifted"]
            found[name] = bool(drifted.pop(column))
            found[f"others beside {name}"] = bool(drifted.any())
    return found


def alarms(folder: str | None, n_seeds: int, cache: common.Cache) -> None:
    tables, counts = common.load_suite(folder, TABLES), {}
    for setting, (model, n_rows) in SETTINGS.items():
        trials = [
            cache.for_model(
                f"drift {name} {setting} {seed}",
                model,
                [*table, n_rows, seed],
                functools.partial(trial, table, model, n_rows, seed),
            )
            for name, table in tables.items()
            for seed in range(n_seeds)
        ]
        frame = pd.DataFrame([found for found in trials if found])
        counts[setting] = {k: f"{v.sum()} of {v.count()}" for k, v in frame.items()}
    common.print_table("Reports with a flag, by training rows", pd.DataFrame(counts))


def leaders(table: common.Table, model, n_rows: int) -> str:
    X, y = table
    report = drift_report(clone(model).fit(X[:n_rows], y[:n_rows]), X[n_rows:])
    return ", ".join(f"`{k}` {v:+.2f}" for k, v in report["impact"][:5].items())


def dates(folder: str | None, cache: common.Cache) -> None:
    table, found = common.load_suite(folder, ["bank"])["bank"], {}
    models = {"Self": SelfEpiAttentionClassifier, "Epi": EpiAttentionClassifier}
    for share in (0.5, 0.75):
        for name, kind in models.items():
            model, n_rows = kind(random_state=0), int(share * len(table[0]))
            label = f"{name}, first {share:.0%}"
            run = functools.partial(leaders, table, model, n_rows)
            found[label] = cache.for_model(f"drift {label}", model, table, run)
    frame = pd.Series(found).to_frame("First five columns, with their impact")
    common.print_table("Bank Marketing, split by date", frame)


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=6, help="fits on each table")
    args = parser.parse_args(argv)
    cache = common.start(args)
    if "alarms" in args.parts:
        alarms(args.data, args.seeds, cache)
    if "dates" in args.parts:
        dates(args.data, cache)


if __name__ == "__main__":
    main()
