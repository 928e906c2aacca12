"""False reports, power and cost of relevance_evidence, and two real tables."""

import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control, norm
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

import epiattn_sklearn
from epiattn_sklearn import (
    SelfEpiAttentionClassifier,
    SelfEpiAttentionRegressor,
    relevance_evidence,
)

from . import common
from .common import Cache, Table
from .evidence_tasks import (
    EFFECTS,
    SHAPES,
    Known,
    copy_task,
    second_effect_task,
    trial_task,
)
from .models import ours

KINDS = ("epi", "self")
NULLS = ("shuffled", "linear", "curved")
PARTS = ("null", "power", "copies", "second", "trial", "heart", "bank")
NULL_ROWS, POWER_ROWS, N_DECOYS = 400, 2_000, 3
EARLIER_CONTACT = ("poutcome", "previous", "pdays")
# The first three are near copies, and the rest correlate with them by up to 0.86.
CANCER = [
    "mean radius",
    "mean perimeter",
    "worst area",
    "mean concavity",
    "mean texture",
    "mean smoothness",
]
HEART = ["site", "age", "cp", "thalach", "exang", "oldpeak"]

#: Rows, labels, and the columns that Epi takes as context.
Task = tuple[pd.DataFrame, np.ndarray, list[str]]


def _standard(X: pd.DataFrame) -> np.ndarray:
    return ((X - X.mean()) / X.std()).fillna(0).clip(-3, 3).to_numpy().T


def _with_decoys(X: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    sources = rng.choice(list(X.select_dtypes("number")), N_DECOYS, replace=False)
    return X.assign(
        **{
            f"decoy {i}": rng.permutation(X[c].to_numpy())
            for i, c in enumerate(sources)
        }
    )


def null_task(null: str, heart: Table, run: int) -> Task:
    """Return real columns and decoys, with labels on which context has no effect.

    "shuffled" has the real labels and a shuffled site. The others draw labels from a
    sum of lines or of curves, on heart_disease in even runs and else Breast Cancer.
    """
    rng = np.random.default_rng([NULLS.index(null), run])
    on_heart = null == "shuffled" or run % 2 == 0
    X = heart[0][HEART] if on_heart else load_breast_cancer(as_frame=True).data[CANCER]
    rows = rng.permutation(len(X))[:NULL_ROWS]
    X = X.iloc[rows].reset_index(drop=True)
    if null == "shuffled":
        X["site"] = rng.permutation(X["site"].to_numpy())
        return _with_decoys(X, rng), heart[1][rows], ["site"]
    a, b, c, d = rng.permutation(_standard(X.select_dtypes("number")))[:4]
    logit = 1.5 * a + b - c + 0.5 * d
    if null == "curved":
        logit = a**2 + 1.5 * np.sin(2 * b) - 1.5 * abs(c) + 1.5 * (d > 0)
    if on_heart:
        logit = logit + rng.normal(size=4)[pd.factorize(X["site"])[0]]
    y = logit - np.median(logit) > rng.logistic(size=len(X))
    context = ["site"] if on_heart else ["mean radius", "mean concavity"]
    return _with_decoys(X, rng), y.astype(int), context


def power_task(run: int) -> Task:
    """Return rows in half of which the unit slope of x0 is switched off.

    The switch is two of four levels in even runs, and else the sign of a number.
    """
    rng = np.random.default_rng([len(NULLS), run])
    cells = rng.normal(size=(POWER_ROWS, 6)) + 0.65 * rng.normal(size=(POWER_ROWS, 1))
    X = pd.DataFrame(cells / cells.std(axis=0)).add_prefix("x")
    level, number = rng.choice(list("abcd"), POWER_ROWS), rng.normal(size=POWER_ROWS)
    is_on = number > 0 if run % 2 else np.isin(level, ["a", "b"])
    logit = X["x0"] * is_on + X["x1"] - 0.5 * X["x2"]
    y = (logit > rng.logistic(size=POWER_ROWS)).to_numpy(dtype=int)
    X = _with_decoys(X, rng).assign(switch=number if run % 2 else level)
    return X.assign(other=rng.choice(list("uvw"), POWER_ROWS)), y, ["switch", "other"]


def _model(kind: str, context: list[str] | None, **parameters: Any) -> Any:
    spec = {"context_columns": context} if kind == "epi" else {}
    return ours(kind, **spec, **parameters)()


def _measure(
    model: Any, X: pd.DataFrame, y: np.ndarray, seed: int, weight: Any = None
) -> dict[str, Any]:
    started = time.process_time()
    evidence = relevance_evidence(model, X, y, sample_weight=weight, random_state=seed)
    seconds = time.process_time() - started
    columns, pairs = evidence.columns, evidence.pairs
    return {
        "columns": list(columns.index[columns["supported"]]),
        "pairs": pairs[pairs["supported"]].iloc[:, :4].to_numpy().tolist(),
        "duration": pairs[(pairs.iloc[:, :2] == "duration").any(axis=1)]
        .to_numpy()
        .tolist(),
        "findings": evidence.findings,
        "seconds": seconds,
    }


@functools.cache
def _test_version() -> str:
    folder = Path(epiattn_sklearn.__file__).parent / "_explain" / "evidence"
    return common.digest(
        [path.read_text("utf-8") for path in sorted(folder.glob("*.py"))]
    )


def _run(
    cache: Cache,
    label: str,
    model: Any,
    X: pd.DataFrame,
    y: np.ndarray,
    seed: int = 0,
    weight: Any = None,
) -> Any:
    return cache.for_model(
        f"evidence {label} {seed}",
        model,
        [common.digest(X, y), _test_version()],
        functools.partial(_measure, model, X, y, seed, weight),
    )


def _decoys(results: list[Any]) -> dict[str, Any]:
    called = np.array([sum("decoy" in c for c in r["columns"]) for r in results])
    supported = np.array([max(len(r["columns"]), 1) for r in results])
    return {
        "Decoys supported": f"{called.sum()} of {N_DECOYS * len(results)}",
        "Their mean share of the supported columns": (called / supported).mean(),
    }


def _summary(rows: dict[str, dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="Model"))


def false_reports(
    kinds: Sequence[str], heart: Table, n_runs: int, cache: Cache
) -> pd.DataFrame:
    """Count the runs that report a pair where there is none."""
    found: dict[tuple[str, str], list[Any]] = {}
    for run in range(n_runs):
        for null in NULLS:
            X, y, context = null_task(null, heart, run)
            for kind in kinds:
                model = _model(kind, context, random_state=run)
                result = _run(cache, f"{kind} {null}", model, X, y, run)
                found.setdefault((kind, null), []).append(result)
    rows = {}
    for (kind, null), results in sorted(found.items()):
        if done := [result for result in results if result]:
            # Under the real labels, only the shuffled columns are known to be null.
            false = [
                any(
                    null != "shuffled" or "site" in p[:2] or "decoy" in p[0] + p[1]
                    for p in result["pairs"]
                )
                for result in done
            ]
            reports = {"Runs with a false pair": f"{sum(false)} of {len(done)}"}
            rows[f"{kind}, {null}"] = reports | _decoys(done)
    return _summary(rows)


def power(kinds: Sequence[str], n_runs: int, cache: Cache) -> pd.DataFrame:
    """Count the runs that find the planted pair."""
    rows = {}
    for kind in kinds:
        results = []
        for run in range(n_runs):
            X, y, context = power_task(run)
            model = _model(kind, context, random_state=run)
            results.append(_run(cache, f"{kind} power", model, X, y, run))
        if done := [result for result in results if result]:
            hits = [[set(p[:2]) == {"switch", "x0"} for p in r["pairs"]] for r in done]
            rows[kind] = {
                "Found": f"{sum(map(any, hits))} of {len(done)}",
                "Other pairs reported": sum(h.count(False) for h in hits),
            } | _decoys(done)
    return _summary(rows)


def _run_known(cache: Cache, label: str, task: Known, run: int) -> Any:
    model = SelfEpiAttentionClassifier()
    if task.loss != "log_loss":
        model = SelfEpiAttentionRegressor(loss=task.loss)
    return _run(cache, f"self {label}", model, task.X, task.y, run, task.weight)


def copies(n_runs: int, cache: Cache) -> pd.DataFrame:
    """Count what Self's evidence supports beside a useless copy of a real column."""
    rows = {}
    for shape in SHAPES:
        counts = []
        for run in range(n_runs):
            task = copy_task(shape, run)
            if found := _run_known(cache, f"copy {shape}", task, run):
                columns, pairs = (
                    set(found["columns"]),
                    [set(p[:2]) for p in found["pairs"]],
                )
                counts.append(
                    {
                        "Runs": 1,
                        "Original supported": "x0" in columns,
                        "Copy supported": "copy" in columns,
                        "Other useless columns": len(columns - task.columns - {"copy"}),
                        "True pairs": sum(p in task.pairs for p in pairs),
                        "False pairs": sum(p not in task.pairs for p in pairs),
                    }
                )
        rows[shape] = pd.DataFrame(counts).sum().to_dict()
    return _summary(rows)


def _glm_supports(task: Known) -> list[str]:
    """Return the columns that pass Wald's test in the true model, at the same rate."""
    X, weight = task.X.to_numpy(), 1.0 if task.weight is None else task.weight
    glm = {
        "squared_error": LinearRegression(),
        "log_loss": LogisticRegression(C=1e9),
        "poisson": PoissonRegressor(alpha=0),
    }[task.loss].fit(X, task.y, sample_weight=task.weight)
    if task.loss == "log_loss":
        precision = glm.predict_proba(X).prod(axis=1)
    elif task.loss == "poisson":
        precision = weight * glm.predict(X)
    else:
        precision = 1 / np.var(task.y - glm.predict(X), ddof=X.shape[1] + 1)
    design = np.c_[X, np.ones(len(X))]
    errors = np.sqrt(np.diag(np.linalg.inv((design.T * precision) @ design)))[:-1]
    p_values = 2 * norm.sf(np.abs(glm.coef_.ravel()) / errors)
    return list(task.X.columns[false_discovery_control(p_values) <= 0.1])


def second_effects(n_runs: int, cache: Cache) -> pd.DataFrame:
    """Count the runs that find a correlated column's own effect, beside a GLM."""
    rows = {}
    for effect in EFFECTS:
        counts = []
        for run in range(n_runs):
            task = second_effect_task(effect, run)
            if found := _run_known(cache, f"second {effect}", task, run):
                glm = _glm_supports(task)
                counts.append(
                    {
                        "Runs": 1,
                        "Found": "x1" in found["columns"],
                        "Found by a GLM": "x1" in glm,
                        "Useless columns": len(set(found["columns"]) - task.columns),
                        "By a GLM": len(set(glm) - task.columns),
                        "False pairs": len(found["pairs"]),
                    }
                )
        rows[effect] = pd.DataFrame(counts).sum().to_dict()
    return _summary(rows)


def trials(n_runs: int, cache: Cache) -> pd.DataFrame:
    """Set the strength of the pair of arm and marker beside the one in the cells."""
    rows = {}
    for run in range(n_runs):
        X, y, *_ = trial_task(run)
        if found := _run(cache, "epi trial", _model("epi", ["arm"]), X, y, run):
            shares = pd.Series(y).groupby([X["arm"], X["marker"]]).mean().to_numpy()
            rows[f"run {run}"] = {
                "Strength, if supported": next(
                    (p[2] for p in found["pairs"] if p[1] == "marker"), np.nan
                ),
                # In four even cells, it is a quarter of the log ratio of odds ratios.
                "In the four cells": abs(np.log(shares / (1 - shares)) @ [1, -1, -1, 1])
                / 4,
                "Finding": found["findings"][1],
            }
    return _summary(rows)


def sites(kinds: Sequence[str], heart: Table, cache: Cache) -> pd.DataFrame:
    """Test heart_disease with its true site, and with a shuffled one."""
    (X, y), rows = heart, {}
    shuffled = X.assign(site=np.random.default_rng(0).permutation(X["site"].to_numpy()))
    for kind in kinds:
        for name, table in {"true": X, "shuffled": shuffled}.items():
            if found := _run(
                cache, f"{kind} {name} site", _model(kind, ["site"]), table, y
            ):
                rows[f"{kind}, {name} site"] = {
                    "site is supported": "site" in found["columns"],
                    "Findings": " ".join(found["findings"]),
                }
    return _summary(rows)


def _cost(model: Any, X: pd.DataFrame, y: np.ndarray) -> dict[str, Any]:
    # An untimed fit first, since torch loads much of itself on first use.
    _model("self", None, max_iter=1).fit(X[:500], np.arange(500) % 2)
    started = time.process_time()
    model.fit(X, y)
    return {"fit_seconds": time.process_time() - started} | _measure(model, X, y, 0)


def bank(kinds: Sequence[str], table: Table, cache: Cache) -> pd.DataFrame:
    """Test whether earlier contact changes the effect of duration, and time that."""
    (X, y), rows = table, {}
    models = {kind: _model(kind, None) for kind in kinds}
    if "epi" in kinds:
        models["epi_paper"] = _model("epi", None, architecture="paper")
    for name, model in models.items():
        key = [common.digest(X, y), _test_version()]
        measure = functools.partial(_cost, model, X, y)
        if found := cache.for_model(f"evidence {name} bank", model, key, measure):
            verdicts = {
                frozenset(
                    pair
                ): f"{'yes' if supported else 'no'}: {size:.2f}, p = {p:.0e}"
                for *pair, size, p, supported in found["duration"]
            }
            rows[name] = {
                "CPU time, in fits": found["seconds"] / found["fit_seconds"],
                "Supported pairs": len(found["pairs"]),
            } | {
                f"{c} and duration": verdicts.get(frozenset((c, "duration")), "n/a")
                for c in EARLIER_CONTACT
            }
    return _summary(rows)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the parts asked for, and print a table for each."""
    parser = common.parser(__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=KINDS, default=KINDS)
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add(
        "--null-runs", type=int, default=34, help="of each of three kinds (default: 34)"
    )
    add("--power-runs", type=int, default=10, help="(default: 10)")
    add("--known-runs", type=int, default=12, help="of each other task (default: 12)")
    args = parser.parse_args(argv)
    cache, kinds = common.start(args), args.models

    def table(name: str) -> Table:
        return common.load_suite(args.data, [name])[name]

    if "null" in args.parts:
        frame = false_reports(kinds, table("heart_disease"), args.null_runs, cache)
        common.print_table("No context effect", frame)
    if "power" in args.parts:
        common.print_table("A planted switch", power(kinds, args.power_runs, cache))
    if "copies" in args.parts:
        common.print_table("A useless copy", copies(args.known_runs, cache), ".0f")
    if "second" in args.parts:
        frame = second_effects(args.known_runs, cache)
        common.print_table("A second effect", frame, ".0f")
    if "trial" in args.parts:
        common.print_table("A trial with a marker", trials(args.known_runs, cache))
    if "heart" in args.parts:
        common.print_table("heart_disease", sites(kinds, table("heart_disease"), cache))
    if "bank" in args.parts:
        common.print_table("Bank Marketing", bank(kinds, table("bank"), cache), ".1f")


if __name__ == "__main__":
    main()
