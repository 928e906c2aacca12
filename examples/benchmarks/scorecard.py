"""A scorecard's loss, cells and time to fit, beside its network's and EBM's."""

import functools
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss, mean_tweedie_deviance, root_mean_squared_error

import epiattn_sklearn as ea

from . import common, peers, regression, regression_insurance, regression_peers

PARTS = ("classes", "regression", "tariff")
NETWORKS = {
    "classes": ea.SelfEpiAttentionClassifier,
    "regression": ea.SelfEpiAttentionRegressor,
}
EBMS = {"classes": peers.EBM, "regression": regression_peers.EBM}


def timed(fit: Callable[..., Any], *data: Any) -> tuple[Any, float]:
    started = time.process_time()
    return fit(*data), time.process_time() - started


def loss(model: Any, X: pd.DataFrame, y: np.ndarray) -> float:
    if is_classifier(model):
        return log_loss(y, model.predict_proba(X))
    return root_mean_squared_error(y, model.predict(X))


def fit_both(network: Any, *data: Any) -> tuple[Any, dict[str, float]]:
    """Fit the network and then its scorecard, which is all that a plain fit does."""
    kind = ea.ScorecardClassifier if is_classifier(network) else ea.ScorecardRegressor
    network, first = timed(network.fit, *data)
    card, second = timed(kind(FrozenEstimator(network), random_state=0).fit, *data)
    frame = card.to_frame()
    is_pair = frame["lower_2"].notna() | frame["level_2"].notna()
    return card, {
        "fidelity": card.fidelity_,
        "pairs": frame["term"][is_pair].nunique(),
        "cells": len(frame),
        "time over Self's": 1 + second / first,
    }


def measure(part: str, table: common.Table, split: common.Split) -> dict[str, float]:
    (X, y), (train, test) = table, split
    card, found = fit_both(NETWORKS[part](random_state=0), X.iloc[train], y[train])
    models = {"scorecard": card, "self": card.estimator_.estimator}
    return {
        k: loss(model, X.iloc[test], y[test]) for k, model in models.items()
    } | found


def measure_ebm(
    part: str, table: common.Table, split: common.Split
) -> dict[str, float]:
    (X, y), (train, test) = table, split
    model = EBMS[part]().fit(X.iloc[train], y[train])
    return {
        "ebm": loss(model, X.iloc[test], y[test]),
        "ebm cells": sum(scores.size for scores in model.model_.term_scores_),
    }


@functools.cache
def _version() -> str:
    sources = sorted((Path(ea.__file__).parent / "_scorecard").glob("*.py"))
    return common.digest([path.read_text("utf-8") for path in sources])


def by_table(part: str, name: str, table: common.Table, args: Any) -> pd.Series:
    """Return the means over splits. EBM is compared on the splits that it ran on."""
    cache, content, found = args.store, common.digest(*table), []
    splits = (
        common.splits(*table, args.rows)
        if part == "classes"
        else regression.splits(len(table[1]), args.rows)
    )
    for number, split in enumerate(splits[: args.splits]):
        label, key = f"{name} {args.rows} {number}", [content, *split]
        own = cache.for_model(
            f"scorecard {label}",
            NETWORKS[part](random_state=0),
            [*key, _version()],
            functools.partial(measure, part, table, split),
        )
        if own and number < args.ebm_splits:
            job = functools.partial(measure_ebm, part, table, split)
            if theirs := cache.for_model(f"cells ebm {label}", EBMS[part](), key, job):
                own |= theirs | {"beside": own["scorecard"]}
        found.append(own or {})
    return pd.DataFrame(found).mean()


def suite(part: str, args: Any) -> None:
    if part == "classes":
        tables = common.load_suite(args.data, None, common.SUITES)
        tables = {name: table for name, table in tables.items() if table[1].max() == 1}
    else:
        whole = regression.read_suite(args.data, "suite_regression", None)
        tables = {name: regression.separate(*each) for name, each in whole.items()}
    names = [name for name in tables if name in (args.tables or tables)]
    found = pd.DataFrame([by_table(part, n, tables[n], args) for n in names], names)
    if found.empty:
        return
    found.insert(2, "over Self's", found["scorecard"] / found["self"])
    if "ebm" in found:
        found["over EBM's"] = found.pop("beside") / found["ebm"]
    ratios = found.filter(like="over")
    found.loc["geometric mean"] = np.exp(np.log(ratios).mean())
    found.loc["median"] = ratios.median()
    title = "Log loss" if part == "classes" else "RMSE"
    common.print_table(f"{title} on {args.rows} rows", found, ".5g")


def measure_tariff(
    frame: pd.DataFrame, entry: dict[str, Any], rows: str, threads: int
) -> dict[str, float]:
    """Fit claim rates. With `rows` of None, on all the policies, for the memory."""
    common.use_threads(threads)
    X, y = regression.separate(frame, entry)
    weight = frame[entry["exposure"]].to_numpy()
    train, test = regression_insurance.split(X, rows) if rows else (slice(None), None)
    data = X.iloc[train], (y / weight)[train], weight[train]
    network = ea.SelfEpiAttentionRegressor(loss="poisson", random_state=0)
    card, found = fit_both(network, *data)
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found["peak GB"] = kilobytes * (1 if sys.platform == "darwin" else 1024) / 1e9
    if test is None:
        return found
    glm = regression_peers.GLM(loss="poisson").fit(*data)
    return found | {
        f"deviance, {name}": mean_tweedie_deviance(
            (y / weight)[test],
            model.predict(X.iloc[test]),
            sample_weight=weight[test],
            power=1,
        )
        for name, model in {"scorecard": card, "self": network, "glm": glm}.items()
    }


def alone(*arguments: Any) -> dict[str, float]:
    """Measure in a new process, whose peak memory is then this fit's."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(measure_tariff, *arguments).result()


def tariff(args: Any) -> None:
    name, found = "fremtpl2_freq", {}
    frame, entry = regression.read_suite(args.data, "suite_insurance", [name])[name]
    for title, rows in {"three quarters": args.rows, "all policies": None}.items():
        found[title] = (
            args.store.for_model(
                f"scorecard {name} {rows}",
                ea.SelfEpiAttentionRegressor(loss="poisson", random_state=0),
                [common.digest(frame), entry, _version()],
                functools.partial(alone, frame, entry, rows, args.threads),
            )
            or {}
        )
    common.print_table("French motor claim counts", pd.DataFrame(found), ".5g")


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--tables", nargs="+", help="default: all")
    add("--rows", choices=["test", "validation"], default="test")
    add("--splits", type=int, default=5, help="the most for a table (default: 5)")
    add("--ebm-splits", type=int, default=5, help="the same for EBM, which is slow")
    args = parser.parse_args(argv)
    args.store = common.start(args)
    for part in args.parts:
        if part == "tariff":
            tariff(args)
        else:
            suite(part, args)


if __name__ == "__main__":
    main()
