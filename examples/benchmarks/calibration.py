"""Calibration error on the large tables, beside that of perfect calibration."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from epiattn_sklearn import metrics

from . import common
from .common import Factory, Table
from .models import MODELS, OURS, needs_context


def errors_by_chance(proba: np.ndarray, draws: int = 500) -> np.ndarray:
    """Return calibration errors for labels that are drawn from `proba` itself."""
    rng, labels = np.random.default_rng(0), np.arange(proba.shape[1])
    below = proba[:, :-1].cumsum(axis=1)
    redrawn = ((rng.random((len(proba), 1)) > below).sum(axis=1) for _ in range(draws))
    return np.array(
        [metrics.expected_calibration_error(y, proba, labels=labels) for y in redrawn]
    )


def judge(y: np.ndarray, proba: np.ndarray) -> dict[str, float]:
    """Return the error, and the mean and spread of a calibrated model's."""
    labels = np.arange(proba.shape[1])
    error = metrics.expected_calibration_error(y, proba, labels=labels)
    chance = errors_by_chance(proba)
    return {
        "ECE": error,
        "floor": chance.mean(),
        "floor sd": chance.std(),
        "excess": error - chance.mean(),
    }


def on_test_rows(make: Factory, table: Table, seed: int) -> dict[str, float]:
    """Judge a fit on the suite's split."""
    (X, y), (train, test) = table, common.splits(*table)[0]
    model = make().set_params(random_state=seed).fit(X.iloc[train], y[train])
    return judge(y[test], model.predict_proba(X.iloc[test]))


def on_all_rows(make: Factory, table: Table) -> dict[str, float]:
    """Judge every row by a fit on the three quarters of the table that lack it."""
    folds = StratifiedKFold(4, shuffle=True, random_state=0)
    proba = cross_val_predict(make(), *table, cv=folds, method="predict_proba")
    return judge(table[1], proba)


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    add = parser.add_argument
    add("--tables", nargs="+", help="default: all above 5,000 rows")
    add("--model", choices=OURS, default="uncertainty")
    add("--seeds", type=int, default=5, help="fits on the suite's split (default: 5)")
    args = parser.parse_args(argv)
    cache, make = common.start(args), MODELS[args.model]
    fields = ["ECE", "floor", "floor sd", "excess"]
    split, whole = {}, {}
    for name, table in common.load_suite(args.data, args.tables).items():
        if not args.tables and len(table[1]) <= common.SMALL_TABLE:
            continue
        if needs_context(make()) and not common.is_mixed(table[0]):
            continue
        stored = partial(cache.for_model, model=make(), key=[common.digest(*table)])
        label = f"calibration {args.model} {name}"
        fits = [
            stored(f"{label} {seed}", measure=partial(on_test_rows, make, table, seed))
            for seed in range(args.seeds)
        ]
        seeds = pd.DataFrame([fit or {} for fit in fits], columns=fields, dtype=float)
        split[name] = dict(seeds.mean(skipna=False)) | {
            "least": seeds["excess"].min(skipna=False),
            "most": seeds["excess"].max(skipna=False),
        }
        whole[name] = stored(label, measure=partial(on_all_rows, make, table)) or {}
    for title, rows in [
        (f"The suite's test rows, mean of {args.seeds} seeds", split),
        ("All rows, out of fold", whole),
    ]:
        frame = pd.DataFrame(list(rows.values()), pd.Index(rows, name="table"))
        common.print_table(title, frame, ".4f")


if __name__ == "__main__":
    main()
