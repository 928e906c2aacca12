"""The sequence experiments of Heo et al., on PhysioNet 2012: train on A, test on B.

The data are fetched into physionet2012/ under --data if they are not there. Finished
fits are kept in --cache under their settings, so a stopped command resumes; empty it
after a change to the model's code.
"""

import argparse
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer
from tqdm.auto import tqdm

from epiattn_sklearn import SequenceAttentionClassifier, SequenceBinner
from epiattn_sklearn.datasets import fetch_physionet2012
from epiattn_sklearn.metrics import expected_calibration_error
from epiattn_sklearn.plotting import plot_timeline
from examples.benchmarks.common import Cache, print_table, use_threads, version

from .command import parser, summarise

VARIANTS = {
    "DA": "deterministic",
    "SA": "stochastic",
    "UA-independent": "independent",
    "UA": "ua",
    "UA+": "ua+",
}
#: The paper compares these three on damaged data and in abstention.
COMPARED = ["DA", "UA", "UA+"]
TASKS = ["Mortality", "Stay < 3 days", "Cardiac", "Recovery"]
ICU_TYPES = {"Cardiac": 2, "Recovery": 4}
HEADLINE = ("Mortality", "UA")
DAMAGE = ["Noise", "Missing"]
DESCRIPTORS = ["Age", "Gender", "Height", "ICUType"]

N_STEPS = 12
NOISED_SHARE = 0.2
#: The paper goes from 8% of cells read to 3%.
KEPT_SHARE = 3 / 8
CORRECT_SHARE = 0.7
QUICK_STAYS = 200


class Stays:
    """Sets A and B, as the inputs and labels of each experiment."""

    def __init__(self, folder: str | None, n_stays: int | None) -> None:
        self.folder, self.n_stays = folder, n_stays

    @functools.cached_property
    def sets(self) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
        found = []
        for subset in "ab":
            bunch = fetch_physionet2012(subset=subset, data_home=self.folder)
            outcomes = bunch.outcomes[: self.n_stays]
            found.append(
                (bunch.data[bunch.data.RecordID.isin(outcomes.index)], outcomes)
            )
        return found

    @functools.cached_property
    def binner(self) -> SequenceBinner:
        return SequenceBinner(
            id_column="RecordID",
            time_column="Time",
            variable_column="Parameter",
            value_column="Value",
            step=pd.Timedelta("48h") / N_STEPS,
            n_steps=N_STEPS,
            variables=sorted(self.sets[0][0].Parameter.unique()),
        ).fit(self.sets[0][0])

    @functools.cached_property
    def binned(self) -> list[np.ndarray]:
        return [self.binner.transform(readings) for readings, _ in self.sets]

    @functools.cached_property
    def thinned(self) -> list[np.ndarray]:
        rng, found = np.random.default_rng(0), []
        for readings, _ in self.sets:
            kept = rng.random(len(readings)) < KEPT_SHARE
            kept |= readings.Parameter.isin(DESCRIPTORS).to_numpy()
            found.append(self.binner.transform(readings[kept]))
        return found

    @functools.cached_property
    def noised(self) -> list[np.ndarray]:
        """Add noise to some cells, of twice their variable's spread in set A."""
        rng, found = np.random.default_rng(0), []
        # Half the central 68%: a standard deviation that impossible values leave be.
        low, high = np.nanquantile(self.binned[0], [0.16, 0.84], axis=(0, 1))
        timed = ~np.isin(self.binner.variables_, DESCRIPTORS)
        for X in self.binned:
            chosen = (rng.random(X.shape) < NOISED_SHARE) & timed
            found.append(X + chosen * rng.normal(size=X.shape) * (high - low))
        return found

    def task(self, name: str) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return (X, y) of sets A and B. Damaged data have the label of mortality."""
        source = {"Noise": "noised", "Missing": "thinned"}.get(name, "binned")
        unit, found = self.binner.variables_.index("ICUType"), []
        for X, (_, outcomes) in zip(getattr(self, source), self.sets, strict=True):
            y = outcomes["In-hospital_death"].to_numpy()
            if name in ICU_TYPES:
                X, y = np.delete(X, unit, axis=2), X[:, 0, unit] == ICU_TYPES[name]
            elif name == "Stay < 3 days":
                days = outcomes["Length_of_stay"].to_numpy()
                X, y = X[days >= 0], days[days >= 0] < 3
            found.append((X, y.astype(int)))
        return found


def abstention(
    y: np.ndarray, predicted: np.ndarray, doubt: np.ndarray
) -> dict[str, Any]:
    """Answer the surest rows until 70% of all are right, and count what is left."""
    order = np.argsort(doubt, kind="stable")
    y, predicted = y[order], predicted[order]
    right = np.cumsum(y == predicted)
    n = min(int(right.searchsorted(math.ceil(CORRECT_SHARE * len(y)))) + 1, len(y))
    kinds = np.bincount(2 * y[n:] + predicted[n:], minlength=4).tolist()
    return {
        "wrong %": 100 * float(n - right[n - 1]) / len(y),
        "withheld %": 100 * (len(y) - n) / len(y),
        **dict(zip(["TN", "FP", "FN", "TP"], kinds, strict=True)),
    }


def noise_found(model: Any, noised: np.ndarray, clean: np.ndarray) -> dict[str, float]:
    """Measure how well low or unsteady relevance tells the noised readings apart."""
    read = ~np.isnan(clean)
    changed = (noised != clean) & read
    read &= changed.any(axis=(0, 1))
    mean, std = (m[read] for m in model.feature_relevance(noised, return_std=True))
    changed = changed[read]
    return {
        "noised under .01, %": 100 * float((mean[changed] < 0.01).mean()),
        "clean under .01, %": 100 * float((mean[~changed] < 0.01).mean()),
        "AUROC of low relevance": float(roc_auc_score(changed, -mean)),
        "AUROC of relative spread": float(roc_auc_score(changed, std / mean)),
    }


def scores(y: np.ndarray, probability: np.ndarray) -> dict[str, Any]:
    return {
        # A quick run may see no short stay.
        "AUROC": float(roc_auc_score(y, probability)) if y.any() else math.nan,
        "ECE %": 100 * expected_calibration_error(y, probability, labels=[0, 1]),
    }


def measure(
    model: Any, stays: Stays, task: str, args: argparse.Namespace
) -> dict[str, Any]:
    """Fit on set A and score on set B."""
    (X, y), (X_test, y_test) = stays.task(task)
    probability = model.fit(X, y).predict_proba(X_test)[:, 1]
    found = scores(y_test, probability)
    if task == "Noise":
        found["noise"] = noise_found(model, X_test[:1000], stays.binned[1][:1000])
    if task == "Mortality":
        predicted = (probability > 0.5).astype(int)
        spread = model.predict_uncertainty(X_test)["std"].to_numpy()
        found["spread"] = abstention(y_test, predicted, spread)
        found["probability"] = abstention(y_test, predicted, -abs(probability - 0.5))
        if (model.architecture, model.variant, model.random_state) == (
            "tuned",
            "ua",
            0,
        ):
            figure = Figure(figsize=(9, 6), layout="constrained")
            row = int(probability.argmax())
            plot_timeline(model, X_test, row=row, ax=figure.subplots())
            args.output.mkdir(parents=True, exist_ok=True)
            figure.savefig(args.output / "physionet_timeline.png", dpi=120)
    return found


def plan(args: argparse.Namespace) -> list[tuple[str, str, str, int]]:
    """List each fit's architecture, task, variant and seed."""
    seeds = range(1 if args.quick else args.seeds)
    grid = [*itertools.product(TASKS, VARIANTS), *itertools.product(DAMAGE, COMPARED)]
    # The ensemble costs four times as much, so only its headline is repeated.
    tuned = [("tuned", *HEADLINE, seed) for seed in seeds]
    tuned += [
        ("tuned", *cell, 0)
        for cell in grid
        if cell != HEADLINE and (cell[1] == "UA" or not args.quick)
    ]
    return tuned + [("paper", *cell, seed) for seed in seeds for cell in grid]


def baseline(model: Any, stays: Stays) -> dict[str, float]:
    """Score a table model of mortality on six summaries of each variable."""
    summaries = ["first", "last", "min", "max", "mean", "count"]
    X, X_test = (
        readings.groupby(["RecordID", "Parameter"]).Value.agg(summaries).unstack()
        for readings, _ in stays.sets
    )
    y, y_test = (outcomes["In-hospital_death"] for _, outcomes in stays.sets)
    names = ["_".join(column) for column in X]
    X_test = X_test.reindex(columns=X.columns).set_axis(names, axis=1)
    model.fit(X.set_axis(names, axis=1), y)
    return scores(y_test.to_numpy(), model.predict_proba(X_test)[:, 1])


def baselines(quick: bool) -> dict[str, Any]:
    ranks = QuantileTransformer(n_quantiles=100, random_state=0)
    gaps = SimpleImputer(add_indicator=True, keep_empty_features=True)
    found = {
        "Logistic regression": make_pipeline(
            ranks, gaps, LogisticRegression(C=0.1, max_iter=1000)
        )
    }
    if version("lightgbm") and not quick:
        from lightgbm import LGBMClassifier

        found["LightGBM"] = LGBMClassifier(
            n_estimators=400,
            learning_rate=0.02,
            num_leaves=15,
            colsample_bytree=0.3,
            n_jobs=1,
            random_state=0,
            verbose=-1,
        )
    return found


def report(results: dict[tuple[str, str, str, int], dict[str, Any]]) -> None:
    runs = pd.DataFrame(results.values(), pd.MultiIndex.from_tuples(results))
    runs = runs.rename_axis(["architecture", "task", "variant", "seed"])
    for architecture, of_one in runs.groupby("architecture", sort=False):
        by_task = dict(list(of_one.groupby("task", sort=False)))
        for score, digits in ("AUROC", 3), ("ECE %", 1):
            columns = {
                task: summarise(fits[[score]], "variant", digits)[score]
                for task, fits in by_task.items()
            }
            table = pd.DataFrame(columns, index=list(VARIANTS)).dropna(how="all")
            print_table(f"{score}, {architecture}", table.fillna(""))
        for task, key, title, digits in [
            ("Noise", "noise", "Finding the noised readings", 2),
            ("Mortality", "spread", "70% correct, withholding by spread", 1),
            ("Mortality", "probability", "70% correct, withholding by probability", 1),
        ]:
            fits = by_task[task][key]
            table = summarise(pd.DataFrame(list(fits), fits.index), "variant", digits)
            print_table(f"{title}, {architecture}", table[table.index.isin(COMPARED)])


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, default=2, help="fits of each kind")
    args = options.parse_args(argv)
    if args.seeds < 1:
        options.error(f"--seeds must be at least 1, got {args.seeds}")
    stays = Stays(args.data, QUICK_STAYS if args.quick else None)
    small = {"max_iter": 1, "n_draws": 4, "hidden_size": 4} if args.quick else {}
    cache, results = Cache(args.cache), {}
    for run in tqdm(plan(args), desc="PhysioNet 2012", unit="fit"):
        architecture, task, variant, seed = run
        model = SequenceAttentionClassifier(
            architecture=architecture,
            variant=VARIANTS[variant],
            random_state=seed,
            **small,
        )
        fit = functools.partial(measure, model, stays, task, args)
        key = [model.get_params(), N_STEPS, NOISED_SHARE, KEPT_SHARE, CORRECT_SHARE]
        label = f"physionet {architecture} {task} {variant} {seed}"
        results[run] = fit() if args.quick else cache.get(label, key, fit)
    headline = {
        f"Tuned UA, seed {run[3]}": found
        for run, found in results.items()
        if run[:3] == ("tuned", *HEADLINE)
    }
    for name, model in baselines(args.quick).items():
        fit = functools.partial(baseline, model, stays)
        label = f"physionet {name}"
        headline[name] = fit() if args.quick else cache.for_model(label, model, [], fit)
    table = pd.DataFrame(headline.values(), index=list(headline))
    print_table("Mortality beside table models", table[["AUROC", "ECE %"]])
    report({r: found for r, found in results.items() if r[0] == "paper" or r[3] == 0})


if __name__ == "__main__":
    use_threads(1)
    main()
