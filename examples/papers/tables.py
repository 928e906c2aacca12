"""Test the Epi-Attention paper's claims about Breast Cancer and Bank Marketing.

Both architectures and three usual models are fitted on five random splits, and every
claim is measured on held-out rows. It holds if it clears its bar with every seed, does
not hold if it does with half or fewer, and is otherwise mixed. The splits share rows,
so this shows what repeats and is no significance test.

Breast Cancer: a pattern is a difference of over 0.01 in mean relevance between the
classes, and accuracy may be up to 2 points below that of logistic regression.

Bank Marketing: a difference in mean relevance must exceed 0.05, in the same direction
for every seed. The subgroup is the clients contacted before. The table is downloaded
unless the data folder has it.

On both, the model with global weights is logistic regression, and serving the minority
means a higher average precision, or recall.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from epiattn_sklearn import EpiAttentionClassifier, SelfEpiAttentionClassifier
from epiattn_sklearn.datasets import fetch_bank_marketing
from examples.benchmarks.common import print_table, use_threads

ARCHITECTURES = ("paper", "tuned")
LINEAR = "logistic regression"
#: Each claim's measure by seed and the bar to exceed, by (architecture, claim).
Claims = dict[tuple[str, str], tuple[pd.Series, float]]


@dataclass
class Trial:
    """One split of the rows, and the models fitted on its training part."""

    X_train: pd.DataFrame
    X_test: pd.DataFrame
    y_train: pd.Series
    y_test: pd.Series
    models: dict[str, Any]

    def probability(self, name: str, label: str) -> pd.Series:
        """Return one model's probability of `label` in the test rows."""
        model = self.models[name]
        column = list(model.classes_).index(label)
        return pd.Series(model.predict_proba(self.X_test)[:, column], self.X_test.index)


class MLP(MLPClassifier):
    """Trains on class codes: scikit-learn 1.7 cannot stop early on text labels."""

    def fit(self, X: Any, y: Any) -> "MLP":
        classes, codes = np.unique(y, return_inverse=True)
        super().fit(X, codes)
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def baselines(*, small: bool, quick: bool) -> dict[str, Any]:
    """Return three usual models, each reading one-hot text beside scaled numbers."""
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    # A few dozen validation rows are too few to stop on; a penalty serves instead.
    restraint = {"alpha": 1.0} if small else {"early_stopping": True}
    models = {
        LINEAR: LogisticRegression(max_iter=1000),
        "boosting": HistGradientBoostingClassifier(),
        "MLP": MLP((64, 32), max_iter=1000, **restraint),
    }
    if quick:
        models["boosting"].set_params(max_iter=5)
        models["MLP"].set_params(tol=0.1)
    return {name: make_pipeline(encoder, model) for name, model in models.items()}


def run_trials(
    kind: Any, X: pd.DataFrame, y: pd.Series, *, small: bool, quick: bool
) -> list[Trial]:
    """For each seed, hold out a stratified quarter and fit every model on the rest."""
    effort = {"max_iter": 1, "n_estimators": 1} if quick else {}
    models = {name: kind(architecture=name, **effort) for name in ARCHITECTURES}
    models |= baselines(small=small, quick=quick)
    trials = []
    for seed in range(2 if quick else 5):
        trial = Trial(*train_test_split(X, y, stratify=y, random_state=seed), {})
        for name, model in models.items():
            seeds = {p: seed for p in model.get_params() if p.endswith("random_state")}
            fresh = clone(model).set_params(**seeds)
            trial.models[name] = fresh.fit(trial.X_train, trial.y_train)
        trials.append(trial)
    return trials


def score(
    trials: list[Trial],
    minority: str,
    where: Callable[[pd.DataFrame], pd.Series] | None = None,
) -> pd.DataFrame:
    """Score each model and seed on the test rows, or on those that `where` picks."""
    found = {}
    for seed, trial in enumerate(trials):
        rows = slice(None) if where is None else where(trial.X_test)
        truth = (trial.y_test == minority).loc[rows]
        for name in trial.models:
            chance = trial.probability(name, minority).loc[rows]
            found[name, seed] = {
                "log loss": metrics.log_loss(truth, chance, labels=[False, True]),
                "AUC": metrics.roc_auc_score(truth, chance),
                "accuracy": metrics.accuracy_score(truth, chance > 0.5),
                "average precision": metrics.average_precision_score(truth, chance),
                "recall": metrics.recall_score(truth, chance > 0.5),
            }
    return pd.DataFrame(found).T.rename_axis(["model", "seed"])


def overview(scores: pd.DataFrame) -> pd.DataFrame:
    """Write each score as its mean ± its standard deviation over the seeds."""
    by_model = scores.groupby("model", sort=False)
    mean, std = (t.map("{:.3f}".format) for t in (by_model.mean(), by_model.std()))
    return mean + " ± " + std


def lead(scores: pd.DataFrame, measure: str, model: str, rival: str) -> pd.Series:
    """Return, by seed, how much better `model` scores than `rival`."""
    by_seed = scores[measure].unstack("model")
    return (by_seed[model] - by_seed[rival]) * (-1 if measure == "log loss" else 1)


def relevance_gap(
    trials: list[Trial],
    name: str,
    where: Callable[[Trial], pd.Series],
    kind: str = "row",
) -> pd.DataFrame:
    """Return, by seed, the mean relevance in some test rows less that in the others."""
    gaps = []
    for trial in trials:
        relevance = trial.models[name].feature_relevance(trial.X_test, kind=kind)
        gaps.append(relevance[where(trial)].mean() - relevance[~where(trial)].mean())
    return pd.DataFrame(gaps)


def largest(gaps: pd.DataFrame) -> pd.Series:
    """Return the column whose mean is farthest from 0, signed to make that positive."""
    gap = gaps[gaps.mean().abs().idxmax()]
    return gap if gap.mean() > 0 else -gap


def judge(claims: Mapping[Any, tuple[pd.Series, float]]) -> pd.DataFrame:
    """Give a verdict on each claim, from its measure by seed and the bar to exceed.

    A claim holds if it clears the bar with every seed, and does not hold if it does
    with half of them or fewer.
    """
    rows = []
    for measure, bar in claims.values():
        wins, count = int((measure > bar).sum()), len(measure)
        verdict = "mixed" if wins > count / 2 else "does not hold"
        rows.append(
            {
                "mean": measure.mean(),
                "least": measure.min(),
                "most": measure.max(),
                "bar": bar,
                "seeds above": f"{wins} of {count}",
                "verdict": "holds" if wins == count else verdict,
            }
        )
    return pd.DataFrame(rows, pd.Index(list(claims))).round(3)


def minority_claims(scores: pd.DataFrame, name: str) -> Claims:
    tests = {
        "ranks the minority better than global weights": ("average precision", LINEAR),
        "finds more of the minority than global weights": ("recall", LINEAR),
        "ranks the minority better than an MLP": ("average precision", "MLP"),
    }
    return {
        (name, claim): (lead(scores, measure, name, rival), 0)
        for claim, (measure, rival) in tests.items()
    }


def breast_cancer(quick: bool) -> tuple[pd.DataFrame, Claims]:
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    y = y.map({0: "malignant", 1: "benign"})
    trials = run_trials(SelfEpiAttentionClassifier, X, y, small=True, quick=quick)
    scores, claims = score(trials, "malignant"), {}
    for name in ARCHITECTURES:
        gap = relevance_gap(trials, name, lambda trial: trial.y_test == "malignant")
        claims[name, "mean texture gets more attention if malignant"] = (
            gap["mean texture"],
            0.01,
        )
        for feature in "mean fractal dimension", "mean smoothness", "mean symmetry":
            claims[name, f"{feature} gets more attention if benign"] = (
                -gap[feature],
                0.01,
            )
        claims[name, "accuracy is unchanged"] = (
            lead(scores, "accuracy", name, LINEAR),
            -0.02,
        )
        claims |= minority_claims(scores, name)
    return scores, claims


def contacted(rows: pd.DataFrame) -> pd.Series:
    return rows["poutcome"] != "nonexistent"


def bank_marketing(
    X: pd.DataFrame, y: pd.Series, quick: bool
) -> tuple[pd.DataFrame, Claims]:
    text = make_column_selector(dtype_exclude="number")
    kind = partial(EpiAttentionClassifier, context_columns=text)
    trials = run_trials(kind, X, y, small=False, quick=quick)
    scores, claims = score(trials, "yes"), {}
    subgroup = score(trials, "yes", where=contacted)
    for name in ARCHITECTURES:
        by_class = relevance_gap(trials, name, lambda trial: trial.y_test == "yes")
        # The claim is about context, and not about how long these clients' calls were.
        by_contact = relevance_gap(
            trials, name, lambda trial: contacted(trial.X_test), "context"
        )
        claims[name, "reaches 91% accuracy"] = scores["accuracy"].xs(name), 0.905
        claims[name, "some relevance differs by class"] = largest(by_class), 0.05
        if "duration" in X:
            change = largest(by_contact[["duration"]])
            claims[name, "earlier contact changes the relevance of duration"] = (
                change,
                0.05,
            )
        claims |= minority_claims(scores, name)
        gain = lead(subgroup, "log loss", name, LINEAR)
        claims[name, "serves the subgroup better than global weights"] = gain, 0
    return scores, claims


def report(title: str, scores: pd.DataFrame, claims: Claims) -> None:
    print_table(f"{title}: scores", overview(scores))
    verdicts = judge(claims).rename_axis(["model", "claim"])
    print_table(f"{title}: claims", verdicts.reset_index("claim"))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, tables = parser.add_argument, ["breast_cancer", "bank_marketing"]
    add("--quick", action="store_true", help="a few seconds; its numbers mean nothing")
    add("--data", help="folder of the data sets (default: $EPIATTN_DATA)")
    add("--only", nargs="+", choices=tables, default=tables, help="default: both")
    args = parser.parse_args(argv)
    if "breast_cancer" in args.only:
        report("Breast Cancer", *breast_cancer(args.quick))
    if "bank_marketing" in args.only:
        X, y = fetch_bank_marketing(data_home=args.data, return_X_y=True)
        if args.quick:
            X, y = X[::50], y[::50]
        for title, rows in ("with", X), ("without", X.drop(columns="duration")):
            report(
                f"Bank Marketing {title} duration", *bank_marketing(rows, y, args.quick)
            )


if __name__ == "__main__":
    use_threads(1)
    main()
