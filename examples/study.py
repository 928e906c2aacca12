"""What the two notebooks share: baselines, repeated splits and verdicts.

Set EPIATTN_QUICK=1 to run the notebooks at a size that only proves that they run.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

QUICK = os.environ.get("EPIATTN_QUICK", "") not in ("", "0")
SEEDS = range(2 if QUICK else 5)
FOLDS = 2 if QUICK else 3
#: Passed to each of our classifiers. At full size they keep their defaults.
EFFORT = {"max_iter": 1, "n_estimators": 1} if QUICK else {}
#: Rows explained with SHAP, and rows in its background.
SHAP_ROWS, BACKGROUND_ROWS = (3, 10) if QUICK else (100, 100)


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


def baselines(*, small: bool) -> dict[str, Any]:
    """Return three usual models, each reading one-hot text beside scaled numbers."""
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    # A few dozen validation rows are too few to stop on; a penalty serves instead.
    restraint = {"alpha": 1.0} if small else {"early_stopping": True}
    models = {
        "logistic regression": LogisticRegression(max_iter=1000),
        "boosting": HistGradientBoostingClassifier(),
        "MLP": MLP((64, 32), max_iter=1000, **restraint),
    }
    if QUICK:
        models["boosting"].set_params(max_iter=5)
        models["MLP"].set_params(tol=0.1)
    return {name: make_pipeline(encoder, model) for name, model in models.items()}


def run_trials(models: Mapping[str, Any], X: pd.DataFrame, y: pd.Series) -> list[Trial]:
    """For each seed, hold out a stratified quarter and fit every model on the rest."""
    trials = []
    for seed in SEEDS:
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
    trials: list[Trial], name: str, where: Callable[[Trial], pd.Series]
) -> pd.DataFrame:
    """Return, by seed, the mean relevance in some test rows less that in the others."""
    gaps = []
    for trial in trials:
        relevance = trial.models[name].feature_relevance(trial.X_test)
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


def conclude(verdicts: pd.DataFrame) -> None:
    """Print the claims of a table indexed by (model, claim), sorted by verdict."""
    for model, table in verdicts.groupby(level=0, sort=False):
        print(f"{model} model")
        for verdict in ("holds", "mixed", "does not hold"):
            for _, claim in table.index[table["verdict"] == verdict]:
                print(f"  {verdict + ':':15}{claim}")
