"""Measure each uncertain gate's probabilities and criteria, clean and corrupted."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from epiattn_sklearn import metrics

from . import common
from .models import MODELS, ours

VARIANTS = ["ua", "ua+", "independent", "stochastic", "deterministic"]
AS_GIVEN = {"impute": False, "cell_error_rate": 0}
CANDIDATES = (
    {name: ours("uncertainty", variant=name) for name in VARIANTS}
    | {"ua_as_given": ours("uncertainty", **AS_GIVEN)}
    | {
        f"{name}_paper": ours(
            "uncertainty", variant=name, architecture="paper", **AS_GIVEN
        )
        for name in VARIANTS
    }
    | {name: MODELS[name] for name in ["self", "hgb"]}
)
CRITERIA = ["probability", "epistemic", "std"]
# The share of cells damaged. Heo et al.'s gaps went from 92% to 97% of cells, so
# they lost five in eight of the values that they had.
NOISY_SHARE, GAP_SHARE = 0.25, 0.625
MAX_CORRUPTED_ROWS = 3000


def add_noise(X: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Add Gaussian noise of one column standard deviation to some numeric cells."""
    numbers = X.select_dtypes("number").astype(float)
    noise = rng.normal(size=numbers.shape) * numbers.std().to_numpy()
    noisy = numbers + noise * (rng.random(numbers.shape) < NOISY_SHARE)
    return X.assign(**dict(noisy.items()))


def add_gaps(X: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Empty cells at random, in every column."""
    return X.mask(rng.random(X.shape) < GAP_SHARE)


CORRUPTIONS = {"noise": add_noise, "gaps": add_gaps}


def evaluate(model: Any, X: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    proba = model.predict_proba(X)
    confidence = {"probability": proba.max(axis=1)}
    if hasattr(model, "predict_uncertainty"):
        doubt = model.predict_uncertainty(X)
        confidence |= {name: -doubt[name].to_numpy() for name in CRITERIA[1:]}
    predicted = proba.argmax(axis=1)
    result = common.scores(y, proba)
    result["ece"] = metrics.expected_calibration_error(y, proba, labels=model.classes_)
    for name, values in confidence.items():
        result[name] = metrics.area_under_risk_coverage(y, predicted, values)
    # The paper asks what the withheld rows would have been; here, the least sure 30%.
    if proba.shape[1] == 2:
        spread = -confidence.get("std", confidence["probability"])
        report = metrics.abstention_report(
            y, predicted, spread > np.quantile(spread, 0.7)
        )
        rarer = report.loc[report["rows"].idxmin()]
        result |= {
            kind: rarer[f"withheld_{kind}"] / len(y) for kind in ["fp", "fn", "tp"]
        }
    return result


def singled_out(model: Any, X: pd.DataFrame, noisy: pd.DataFrame) -> dict[str, float]:
    """Return how often a number's relevance is shut or halved, noised or not."""
    numbers = X.select_dtypes("number")
    before, after = (model.feature_relevance(v)[numbers.columns] for v in (X, noisy))
    known = numbers.notna().to_numpy()
    is_noised = (noisy[numbers.columns] != numbers).to_numpy()[known]
    tests = {"under 0.01": after < 0.01, "halved": after < before / 2}
    return {
        f"{test}, {cells} cells": float(found.to_numpy()[known][chosen].mean())
        for test, found in tests.items()
        for cells, chosen in (("noised", is_noised), ("other", ~is_noised))
    }


def measure(model: Any, X: pd.DataFrame, y: np.ndarray, split: common.Split) -> dict:
    """Fit on clean rows; score on clean test rows and on corrupted ones."""
    train, test = split
    model.fit(X.iloc[train], y[train])
    results = {"clean": evaluate(model, X.iloc[test], y[test])}
    test = test[:MAX_CORRUPTED_ROWS]
    for name, corrupt in CORRUPTIONS.items():
        damaged = corrupt(X.iloc[test], np.random.default_rng(0))
        results[name] = evaluate(model, damaged, y[test])
        if name == "noise" and hasattr(model, "feature_relevance"):
            results[name] |= singled_out(model, X.iloc[test], damaged)
    return results


def report(results: pd.DataFrame) -> None:
    """Print tables from one line of scores for each condition, model and table."""
    means = results.groupby(["condition", "model", "table"], sort=False).mean()
    for condition, scores in means.groupby("condition", sort=False):
        scores = scores.droplevel("condition")
        summary = scores[["auc", "ece"]].groupby("model", sort=False).mean()
        summary.columns = ["mean AUC", "mean ECE"]
        if "hgb" in summary.index:
            # Boosting has one criterion, its probability, so all are set against that.
            against = {"log_loss": "log_loss"} | dict.fromkeys(CRITERIA, "probability")
            for name, base in against.items():
                if name in scores:
                    ratio = scores[name].div(scores.loc["hgb", base], level="table")
                    title = "log loss" if name == "log_loss" else f"AURC, {name}"
                    summary[title] = np.exp(np.log(ratio).groupby("model").mean())
        common.print_table(
            f"Test rows: {condition} (log loss and AURC as geometric means of the "
            "ratio to boosting)",
            summary,
        )
    shares = means.loc["noise"].filter(like=" cells").dropna(axis=0)
    common.print_table(
        "Numbers that relevance singles out", shares.groupby("model", sort=False).mean()
    )
    clean = means.loc["clean"]
    models, tables = (clean.index.unique(level) for level in ["model", "table"])
    for name, title in [
        ("log_loss", "Log loss"),
        ("ece", "ECE"),
        ("probability", "AURC"),
    ]:
        wide = clean[name].unstack("model").loc[tables, models]
        common.print_table(f"{title} by table", wide, ".4f")
    if "fn" in clean:
        withheld = clean[["fp", "fn", "tp"]].groupby("model", sort=False).mean()
        common.print_table(
            "The 30% with most spread, as shares of all rows (rarer class positive)",
            withheld.set_axis(
                ["false positive", "false negative", "true positive"], axis=1
            ),
        )


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    add = parser.add_argument
    add("--tables", nargs="+", help="tables of the suite (default: all)")
    add("--models", nargs="+", help=f"from {list(CANDIDATES)} (default: all)")
    add("--splits", type=int, default=1, help="splits of each small table, up to 5")
    args = parser.parse_args(argv)
    cache, lines = common.start(args), []
    for table, (X, y) in common.load_suite(args.data, args.tables).items():
        key = [common.digest(X, y), NOISY_SHARE, GAP_SHARE, MAX_CORRUPTED_ROWS]
        for name, make in common.pick(CANDIDATES, args.models).items():
            for index, split in enumerate(common.splits(X, y)[: args.splits]):
                results = cache.for_model(
                    f"uncertainty {table} {name} {index}",
                    make(),
                    key,
                    partial(measure, make(), X, y, split),
                )
                line = {"model": name, "table": table}
                lines += [
                    line | scores | {"condition": condition}
                    for condition, scores in (results or {}).items()
                ]
    if not lines:
        raise SystemExit("No stored results; run without --report first.")
    report(pd.DataFrame(lines))


if __name__ == "__main__":
    main()
