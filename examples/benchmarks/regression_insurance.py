"""Deviance of claim counts and amounts, beside a GLM and boosting."""

import functools
import resource
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import GroupShuffleSplit

from . import common
from .regression import OURS, read_suite, separate
from .regression_peers import GLM, POWERS, HistGradientBoosting

MODELS = {
    "self": OURS["self"],
    "glm": GLM,
    # A ridge that suits half a million counts is too weak for a small or noisy table.
    "glm_ridge": lambda loss: GLM(loss=loss, alpha=0.001 if loss == "poisson" else 0.3),
    "hgb": HistGradientBoosting,
    # Without a ridge, a claim on a few days' exposure can blow a leaf up.
    "hgb_ridge": functools.partial(HistGradientBoosting, l2=10.0),
    "constant": lambda loss: DummyRegressor(),
}


def split(X: pd.DataFrame, rows: str) -> common.Split:
    """Hold out a quarter, with rows of equal features on one side."""
    groups = X.groupby(list(X), dropna=False).ngroup().to_numpy()
    train = np.arange(len(X))
    for seed in range(1 if rows == "test" else 2):
        splitter = GroupShuffleSplit(1, test_size=0.25, random_state=seed)
        first, second = next(splitter.split(train, groups=groups[train]))
        train, test = train[first], train[second]
    return train, test


def measure(
    model: Any, frame: pd.DataFrame, entry: dict[str, Any], rows: str, threads: int
) -> dict[str, float]:
    """Fit rates with their exposure as the weight, or else amounts."""
    common.use_threads(threads)
    X, y = separate(frame, entry)
    is_count = "exposure" in entry
    weight = frame[entry["exposure"]].to_numpy() if is_count else np.ones(len(y))
    y, (train, test) = y / weight, split(X, rows)
    started = time.process_time()
    model.fit(X.iloc[train], y[train], weight[train])
    seconds = time.process_time() - started
    predicted = model.predict(X)
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "deviance": mean_tweedie_deviance(
            y[test],
            predicted[test],
            sample_weight=weight[test],
            power=POWERS[entry["loss"]],
        ),
        "predicted / observed, training": (weight * predicted)[train].sum()
        / (weight * y)[train].sum(),
        "fit seconds": seconds,
        "peak GB": kilobytes * (1 if sys.platform == "darwin" else 1024) / 1e9,
    }


def with_amounts(tables: dict[str, Any]) -> dict[str, Any]:
    """Name each table's loss, and add each set of policies with its claim amounts."""
    found = {
        name: (frame, entry | {"loss": "poisson" if "exposure" in entry else "gamma"})
        for name, (frame, entry) in tables.items()
    }
    for name, (frame, entry) in tables.items():
        if name == "fremtpl2_freq" and "fremtpl2_sev" in tables:
            totals = tables["fremtpl2_sev"][0].groupby("IDpol")["ClaimAmount"].sum()
            frame = frame.assign(ClaimAmount=frame["IDpol"].map(totals).fillna(0))
        if "exposure" in entry and "ClaimAmount" in frame:
            drop = sorted({*entry["drop"], entry["target"]} - {"ClaimAmount"})
            own = entry | {"target": "ClaimAmount", "drop": drop, "loss": "tweedie"}
            found[f"{name.removesuffix('_freq')}_amounts"] = frame, own
    return found


def alone(*arguments: Any) -> dict[str, float]:
    """Measure in a new process, whose peak memory is then this model's."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(measure, *arguments).result()


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, help="default: all")
    parser.add_argument("--tables", nargs="+", help="default: all")
    parser.add_argument("--rows", choices=["test", "validation"], default="test")
    args = parser.parse_args(argv)
    cache = common.start(args)
    tables = common.pick(
        with_amounts(read_suite(args.data, "suite_insurance", None)), args.tables
    )
    for table, (frame, entry) in tables.items():
        loss, found = entry["loss"], {}
        key = [common.digest(frame), entry]
        for name, make in common.pick(MODELS, args.models).items():
            if loss == "tweedie" and name.startswith("hgb"):
                continue  # It has no such loss.
            model, label = make(loss=loss), f"insurance {name} {table} {args.rows}"
            job = functools.partial(alone, model, frame, entry, args.rows, args.threads)
            found[name] = cache.for_model(label, model, key, job) or {}
        title = f"{table}, {loss} deviance on {args.rows} rows"
        common.print_table(title, pd.DataFrame(found).T, ".5g")


if __name__ == "__main__":
    main()
