"""The survival estimators beside Cox and a forest, and where the truth is known."""

import functools
import resource
import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from epiattn_sklearn import (
    EpiAttentionClassifier,
    EpiAttentionSurvival,
    InputWarning,
    SelfEpiAttentionClassifier,
    SelfEpiAttentionSurvival,
    UnseenWarning,
    effects,
    relevance_evidence,
)

from . import common
from .cohorts import COURSES, make_cohort
from .common import Cache, Factory
from .regression import read_suite

PARTS = ("cohorts", "courses", "evidence", "memory")
#: When a hazard ratio is read: early, midway and late among the events.
TIMES = (0.15, 0.9, 2.2)


class Peer(BaseEstimator):
    """One of scikit-survival's models, on one-hot, imputed and standardised columns."""

    requires = ("scikit-survival",)

    def __init__(self, kind: str = "cox") -> None:
        self.kind = kind

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> "Peer":
        from sksurv.ensemble import RandomSurvivalForest
        from sksurv.linear_model import CoxPHSurvivalAnalysis

        numbers = make_pipeline(
            SimpleImputer(strategy="median", add_indicator=True), StandardScaler()
        )
        columns = make_column_transformer(
            (numbers, make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        )
        ridges = {"alpha": [1.0, 10.0, 100.0]}
        folds = KFold(3, shuffle=True, random_state=0)
        model = GridSearchCV(CoxPHSurvivalAnalysis(), ridges, cv=folds)
        if self.kind == "forest":
            model = RandomSurvivalForest(min_samples_leaf=15, random_state=0)
        model.fit(columns.fit_transform(X), y)
        self.pipeline_ = make_pipeline(
            columns, getattr(model, "best_estimator_", model)
        )
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.pipeline_.predict(X)

    def predict_survival_function(self, X: pd.DataFrame, times: Any) -> np.ndarray:
        return np.array([f(times) for f in self.pipeline_.predict_survival_function(X)])


OURS: dict[str, Factory] = {
    "epi": functools.partial(EpiAttentionSurvival, random_state=0),
    "self": functools.partial(SelfEpiAttentionSurvival, random_state=0),
}
CLASSIFIERS = {"epi": EpiAttentionClassifier, "self": SelfEpiAttentionClassifier}
MODELS = OURS | {kind: functools.partial(Peer, kind) for kind in ("cox", "forest")}


def separate(frame: pd.DataFrame, entry: dict[str, Any]) -> common.Table:
    """Return a cohort's features, and its y as scikit-survival takes it."""
    event = frame[entry["event"]] == entry.get("event_is", 1)
    y = np.empty(len(frame), [("event", bool), ("time", float)])
    y["event"], y["time"] = event, frame[entry["time"]]
    return frame.drop(columns=[entry["event"], entry["time"], *entry["drop"]]), y


def _seconds(model: Any, X: pd.DataFrame, y: np.ndarray) -> float:
    start = time.process_time()
    model.fit(X, y)
    return time.process_time() - start


def _score(
    name: str, X: pd.DataFrame, y: np.ndarray, train: np.ndarray, test: np.ndarray
) -> dict[str, float]:
    from sksurv.metrics import concordance_index_censored, integrated_brier_score

    model, held = MODELS[name](), y[test]
    times = np.linspace(*np.quantile(held["time"][held["event"]], [0.05, 0.9]), 50)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnseenWarning)
        warnings.simplefilter("ignore", InputWarning)
        found = {"seconds": _seconds(model, X.iloc[train], y[train])}
        if name in CLASSIFIERS:
            classifier = CLASSIFIERS[name](random_state=0)
            found["classifier"] = _seconds(classifier, X.iloc[train], y["event"][train])
        curves = model.predict_survival_function(X.iloc[test], times)
        risk = model.predict(X.iloc[test])
    return found | {
        "brier": integrated_brier_score(y, held, curves, times),
        "concordance": concordance_index_censored(held["event"], held["time"], risk)[0],
    }


def cohorts(args: Any, cache: Cache) -> None:
    """Print each model's scores on the public cohorts, and our fit times."""
    lines = []
    for cohort, given in read_suite(args.data, "suite_survival", args.tables).items():
        X, y = separate(*given)
        for at, split in enumerate(common.splits(X, y["event"], args.rows)):
            for name in args.models:
                found = cache.for_model(
                    f"survival-{cohort}-{name}-{at}",
                    MODELS[name](),
                    [X, y, *split],
                    functools.partial(_score, name, X, y, *split),
                )
                lines.append({"cohort": cohort, "model": name} | (found or {}))
    fields = ["cohort", "model", "brier", "concordance", "seconds", "classifier"]
    means = pd.DataFrame(lines, columns=fields).groupby(fields[:2], sort=False).mean()

    def table(values: pd.Series) -> pd.DataFrame:
        return values.astype(float).unstack("model", sort=False)

    def with_mean(ratios: pd.DataFrame) -> pd.DataFrame:
        mean = np.exp(np.log(ratios).mean(skipna=False)).rename("geometric mean")
        return pd.concat([ratios, mean.to_frame().T]).rename_axis("cohort")

    brier = table(means["brier"])
    common.print_table("Integrated Brier score", brier, ".4f")
    for peer in brier.columns.intersection(["cox", "forest"]):
        ratios = brier.drop(columns=peer).div(brier[peer], axis=0)
        common.print_table(f"The same over that of {peer}", with_mean(ratios))
    common.print_table("Concordance", table(means["concordance"]))
    ratios = table(means["seconds"] / means["classifier"]).filter(OURS)
    common.print_table("Fit time over the classifier's", with_mean(ratios), ".1f")


def _recover(name: str, course: str, column: str, n: int, seed: int) -> dict[str, Any]:
    X, y = make_cohort(course, n, seed, column)
    model = OURS[name]().fit(X, y)
    # With two values of equal share, an effect is half of the log hazard ratio.
    ends = [False, True] if column == "treated" else [-1.0, 1.0]
    rows = X[:100].assign(**{column: ends * 50})
    lines = []
    for moment in TIMES:
        found = effects(model.at(moment), rows).query("column == @column")
        lines.append(2 * found[["effect", "low", "high"]].to_numpy()[-1])
    return dict(
        zip(["effect", "low", "high"], np.transpose(lines).tolist(), strict=True)
    )


def _runs(args: Any, cache: Cache, measure: Any, n_runs: int) -> Any:
    """Yield a label, the course, and the results of its runs."""
    for name in filter(OURS.__contains__, args.models):
        for course in COURSES:
            found = [
                cache.for_model(
                    f"survival{measure.__name__}-{name}-{course}-{seed}",
                    OURS[name](),
                    [args.subjects],
                    functools.partial(
                        measure,
                        name,
                        course,
                        ("treated", "marker")[seed % 2],
                        args.subjects,
                        seed,
                    ),
                )
                for seed in range(args.seed, args.seed + n_runs)
            ]
            if found := [run for run in found if run]:
                yield f"{name}, {course}", course, pd.DataFrame(found)


def courses(args: Any, cache: Cache) -> None:
    """Print how well the hazard ratio is recovered at three times."""
    table, words = {}, " / ".join
    for label, course, runs in _runs(args, cache, _recover, args.runs):
        effect, low, high = (np.array(runs[k].tolist()) for k in runs)
        truth = COURSES[course](np.array(TIMES))
        early, _, late = effect.T
        recovered = {
            "proportional": np.isclose(early, late),
            "fades": (early > 0) & (np.abs(late) < early / 2),
            "reverses": (early > 0) & (late < 0),
        }[course]
        table[label] = {
            "truth": words(f"{v:.2f}" for v in truth),
            "mean estimate": words(f"{v:.2f}" for v in effect.mean(axis=0)),
            "recovered": f"{recovered.sum()} of {len(runs)}",
            "coverage": words(
                f"{v:.2f}" for v in ((low <= truth) & (truth <= high)).mean(0)
            ),
            "width": words(f"{v:.2f}" for v in (high - low).mean(axis=0)),
        }
    common.print_table(f"Log hazard ratios at {TIMES}", pd.DataFrame(table).T)


def _report(name: str, course: str, column: str, n: int, seed: int) -> dict[str, bool]:
    X, y = make_cohort(course, n, seed, column)
    pairs = relevance_evidence(OURS[name](), X, y, random_state=seed).pairs
    found = set(pairs.query("supported and context == 'time'")["feature"])
    true = set() if course == "proportional" else {column}
    return {"the true change": bool(found & true), "a false one": bool(found - true)}


def evidence(args: Any, cache: Cache) -> None:
    """Print how often `relevance_evidence` reports that an effect changes."""
    table = {
        label: {"runs": len(runs), **runs.sum()}
        for label, _, runs in _runs(args, cache, _report, args.evidence_runs)
    }
    common.print_table("Runs that report a change", pd.DataFrame(table).T)


def _peak(name: str, n_subjects: int) -> dict[str, float]:
    X, y = make_cohort("fades", n_subjects, 0)
    more = np.random.default_rng(1).normal(size=(n_subjects, 15))
    X = X.join(pd.DataFrame(more).add_prefix("x"))
    seconds = _seconds(OURS[name](), X, y)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    plain = _seconds(CLASSIFIERS[name](random_state=0), X, y["event"])
    return {"peak GB": peak, "time over the classifier's": seconds / plain}


def memory(args: Any, cache: Cache) -> None:
    """Print the peak memory of this process on Linux, after a fit to 20 columns."""
    size = 50 * args.subjects
    found = cache.for_model(
        "survival-memory", OURS["self"](), [size], lambda: _peak("self", size)
    )
    common.print_table(
        f"{size:,} subjects", pd.DataFrame([found or {}], ["self"]), ".1f"
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--tables", nargs="+", help="cohorts of suite_survival.json (default: all)")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--rows", choices=["test", "validation"], default="test")
    add("--subjects", type=int, default=2000, help="in a generated cohort")
    add("--runs", type=int, default=20, help="generated cohorts of each course")
    add("--evidence-runs", type=int, default=10, help="the same for the evidence")
    add("--seed", type=int, default=0, help="of the first generated cohort")
    args = parser.parse_args(argv)
    cache = common.start(args)
    parts = dict(zip(PARTS, (cohorts, courses, evidence, memory), strict=True))
    for part in args.parts:
        parts[part](args, cache)


if __name__ == "__main__":
    main()
