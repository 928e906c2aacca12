"""The sequence experiments of Heo et al., on PhysioNet 2012: train on A, test on B.

The data are fetched into physionet2012/ under --data if they are not there. Finished
fits are kept in --cache under their settings, so a stopped command resumes; empty it
after a change to the model's code. The parts are mortality beside table models, and
the paper's experiments with each architecture.

The paper's preprocessing was not released, so these choices are ours. There are 12
steps of 4 hours, with the mean of each of 41 variables, and networks are 8 wide.
Defaults were chosen on held-out folds of set A, for mortality, and all variants and
tasks share them; the paper searched over settings. SA draws each step in or out, and
each variable's gate as +1 or -1.

Cardiac and recovery are ICUType 2 and 4, which is then no input. Stays of unknown
length are left out of the short-stay task.

"Noise" adds to a fifth of the binned readings Gaussian noise of twice their variable's
robust standard deviation. "Missing" keeps 3 in 8 raw readings, the paper's ratio,
though our wide steps have fewer gaps than its own. Both damage sets A and B, spare age,
sex, height and unit, and predict mortality.

For "I don't know", stays are answered from the surest on until 70% of all are right. A
variable has no gate of its own in RETAIN, so the paper's measure of attention to noise
may differ from our relevance.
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
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer
from tqdm.auto import tqdm

from epiattn_sklearn import (
    SelfEpiAttentionClassifier,
    SequenceAttentionClassifier,
    SequenceBinner,
)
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
DAMAGE = ["Noise", "Missing"]
DESCRIPTORS = ["Age", "Gender", "Height", "ICUType"]

N_STEPS = 12
NOISED_SHARE = 0.2
#: The paper goes from 8% of cells read to 3%.
KEPT_SHARE = 3 / 8
CORRECT_SHARE = 0.7
QUICK_STAYS = 200
SMALL = {"max_iter": 1, "early_stopping": False, "n_draws": 4, "hidden_size": 4}
PARTS = ["mortality", "tuned", "paper"]
#: Chosen for mortality by four-fold cross-validation on set A.
CHOSEN = {
    "n_estimators": 8,
    "learning_rate": 0.01,
    "early_stopping": False,
    "max_iter": 18,
}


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

    @functools.cached_property
    def summarised(self) -> list[pd.DataFrame]:
        """Six summaries of each variable's raw readings, for the table models."""
        summaries = ["first", "last", "min", "max", "mean", "count"]
        found = [
            readings.groupby(["RecordID", "Parameter"]).Value.agg(summaries).unstack()
            for readings, _ in self.sets
        ]
        columns = found[0].columns
        names = ["_".join(column) for column in columns]
        return [X.reindex(columns=columns).set_axis(names, axis=1) for X in found]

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


def plan(part: str, args: argparse.Namespace) -> list[tuple[str, str, int]]:
    """List each fit's task, variant and seed."""
    grid = [*itertools.product(TASKS, VARIANTS), *itertools.product(DAMAGE, COMPARED)]
    if part == "paper":
        return [(*cell, seed) for seed in range(args.seeds) for cell in grid]
    # The ensemble costs several times as much, so it compares variants on one task.
    cells = [("Mortality", variant) for variant in COMPARED]
    cells += [(task, "UA") for task in TASKS[1:] + DAMAGE]
    return [(*cell, 0) for cell in cells]


def gain(y: np.ndarray, ours: np.ndarray, theirs: np.ndarray, n: int) -> list[float]:
    """Return a 95% interval for the gain in AUROC, from n resamples of the stays."""
    samples = np.random.default_rng(0).integers(len(y), size=(n, len(y)))
    gains = [
        roc_auc_score(y[rows], ours[rows]) - roc_auc_score(y[rows], theirs[rows])
        for rows in samples
    ]
    return np.quantile(gains, [0.025, 0.975]).tolist()


def mortality(stays: Stays, args: argparse.Namespace, cache: Cache) -> None:
    """Compare the sequence model with table models, the last of which is the rival."""
    models = baselines(args.quick)
    rival = list(models)[-1]
    table_model = SelfEpiAttentionClassifier(random_state=0)
    models["Self-Epi-Attention"] = table_model.set_params(
        **(
            {"max_iter": 1, "early_stopping": False, "n_estimators": 1}
            if args.quick
            else {}
        )
    )
    for seed in range(args.seeds):
        for name, settings in {"defaults": {}, "chosen": CHOSEN}.items():
            models[f"Sequences, {name}, seed {seed}"] = SequenceAttentionClassifier(
                **settings | (SMALL if args.quick else {}), random_state=seed
            )
    y, y_test = (outcomes["In-hospital_death"].to_numpy() for _, outcomes in stays.sets)

    @functools.cache
    def predicted(name: str) -> np.ndarray:
        is_sequence = isinstance(models[name], SequenceAttentionClassifier)
        X, X_test = stays.binned if is_sequence else stays.summarised
        return models[name].fit(X, y).predict_proba(X_test)[:, 1]

    def score(name: str) -> dict[str, Any]:
        ours, n_resamples = predicted(name), 5 if args.quick else 500
        low, high = gain(y_test, ours, predicted(rival), n_resamples)
        return scores(y_test, ours) | {
            "log loss": float(log_loss(y_test, ours)),
            f"AUROC less {rival}'s, 95%": f"{low:+.3f} to {high:+.3f}",
        }

    found = {}
    for name, model in tqdm(models.items(), desc="Mortality", unit="fit"):
        key = [repr(model), rival, N_STEPS, stays.n_stays]
        found[name] = cache.get(
            f"physionet {name}", key, functools.partial(score, name)
        )
    table = pd.DataFrame(found.values(), index=list(found))
    print_table("Mortality beside table models", table, ".4f")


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


def experiments(
    architecture: str, stays: Stays, args: argparse.Namespace, cache: Cache
) -> None:
    """Run the paper's experiments with one architecture, and print their tables."""
    results = {}
    for run in tqdm(plan(architecture, args), desc=architecture, unit="fit"):
        task, variant, seed = run
        model = SequenceAttentionClassifier(
            architecture=architecture,
            variant=VARIANTS[variant],
            random_state=seed,
            **(SMALL if args.quick else {}),
        )
        fit = functools.partial(measure, model, stays, task, args)
        key = [model.get_params(), N_STEPS, NOISED_SHARE, KEPT_SHARE, CORRECT_SHARE]
        label = f"physionet {architecture} {task} {variant} {seed}"
        results[run] = cache.get(label, key, fit)
    index = pd.MultiIndex.from_tuples(results, names=["task", "variant", "seed"])
    runs = pd.DataFrame(results.values(), index)
    by_task = dict(list(runs.groupby("task", sort=False)))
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
    options.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = options.parse_args(argv)
    if args.seeds < 1:
        options.error(f"--seeds must be at least 1, got {args.seeds}")
    if args.quick:
        args.seeds = 1
    stays, cache = (
        Stays(args.data, QUICK_STAYS if args.quick else None),
        Cache(args.cache),
    )
    for part in args.parts:
        if part == "mortality":
            mortality(stays, args, cache)
        else:
            experiments(part, stays, args, cache)


if __name__ == "__main__":
    use_threads(1)
    main()
