"""How often confidence intervals hold a known truth, on real and correlated columns."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import norm

from epiattn_sklearn import (
    ReliabilityWarning,
    UnseenWarning,
    confidence_interval,
    contrast,
    effects,
)

from . import common
from .hard_cases import dummies
from .planted import FAMILIES, draw, glm, ours

LEVEL = 0.9
Z = norm.ppf(0.5 + LEVEL / 2)
KINDS = (*FAMILIES, "clustered")
COLUMNS = [
    "age",
    "duration",
    "campaign",
    "euribor3m",
    "nr.employed",
    "cons.price.idx",
    "job",
    "education",
    "contact",
]
#: A level with a smaller share of the rows is rare.
RARE = 0.03
_CLUSTER_ROWS, _CLUSTER_SD = 10, 0.7


def truth(X: pd.DataFrame) -> np.ndarray:
    """Return an output with two bends, two lines, levels and one interaction."""
    age, rate = (X.age - 40) / 10, (X.euribor3m - 3.6) / 1.7
    jobs = X.job.map(lambda name: 0.4 * np.sin(sum(name.encode())))
    output = (
        0.5 * np.log((X.duration + 30) / 200) + 0.25 * np.abs(age) - 0.4 * rate + jobs
    )
    return (
        output
        + (X.contact == "cellular") * (0.3 + 0.25 * rate)
        - 0.1 * np.log(X.campaign)
        - 0.6
    ).to_numpy()


class Task(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    family: str
    groups: np.ndarray | None


def task(table: pd.DataFrame, kind: str, n_rows: int, seed: int) -> Task:
    """Draw y anew on the same rows. Clustered rows share a normal error and a job."""
    X, rng = table[COLUMNS].sample(n_rows, random_state=0), np.random.default_rng(seed)
    if kind != "clustered":
        return Task(X, draw(kind, truth(X), rng), kind, None)
    X, groups = X.sort_values(["job", "euribor3m"]), np.arange(n_rows) // _CLUSTER_ROWS
    shared = rng.normal(0, _CLUSTER_SD, groups[-1] + 1)[groups]
    return Task(X, draw("normal", truth(X) + shared, rng), "normal", groups)


def _at_points(points: pd.DataFrame, function: Any) -> np.ndarray:
    """Apply a function of (column, value) to each point, and centre it by column."""
    found = np.array(
        [function(*point) for point in points[["column", "value"]].to_numpy()]
    )
    for rows in points.groupby("column").indices.values():
        found[rows] -= np.average(
            found[rows], axis=0, weights=points["rows"].iloc[rows]
        )
    return found


def _ends(estimate: Any, error: Any) -> np.ndarray:
    return np.c_[estimate, estimate - Z * error, estimate + Z * error]


def measure(name: str, rows: Task, new: pd.DataFrame) -> dict[str, Any]:
    """Return the estimates and intervals, less the truth, of rows and of curves."""
    X, y, family, groups = rows
    model = ours(
        "self" if name == "self" else "additive", family, store_relevance=False
    )
    if name not in ("self", "additive"):
        model.set_params(max_iter=1, n_estimators=1)  # Only for the points.
    points = effects(model.fit(X, y, groups=groups), X, confidence_level=LEVEL)
    if name == "glm":
        by_row, curves = _of_glm(rows, new, points)
    elif name == "ebm":
        by_row, curves = _of_ebm(rows, new, points)
    else:
        ends = FAMILIES[family].link(
            confidence_interval(model, new, confidence_level=LEVEL)
        )
        by_row, curves = (
            np.c_[model.explain(new).output, ends],
            points[["effect", "low", "high"]].to_numpy(),
        )
    some = X.iloc[:: 1 + len(X) // 2500]
    true = _at_points(
        points, lambda column, value: truth(some.assign(**{column: value})).mean()
    )
    is_level = points["column"].isin(common.categorical_columns(X))
    return {
        "rows": (by_row - truth(new)[:, None]).tolist(),
        "curves": (curves - true[:, None]).tolist(),
        "column": points["column"].tolist(),
        "rare": (is_level & (points["rows"] < RARE * len(X))).tolist(),
    }


def _of_glm(rows: Task, new: pd.DataFrame, points: pd.DataFrame) -> tuple[Any, Any]:
    """Fit lines and levels, which is wrong for the bends and the interaction."""
    X, y, family, groups = rows
    known = dummies(X)
    names, mean, std = known.columns, known.mean(), known.std()

    def design(frame: pd.DataFrame) -> np.ndarray:
        coded = pd.get_dummies(frame, dtype=float).reindex(columns=names, fill_value=0)
        return np.c_[np.ones(len(frame)), (coded - mean) / std]

    fitted = glm(family, design(X)[:, 1:], y)
    if groups is not None:
        fitted = fitted.model.fit(cov_type="cluster", cov_kwds={"groups": groups})
    at = _at_points(
        points, lambda column, value: design(X[:1].assign(**{column: value}))[0]
    )
    return tuple(
        _ends(
            v @ fitted.params,
            np.sqrt((v @ fitted.cov_params() * v).sum(axis=1).clip(0)),
        )
        for v in (design(new), at)
    )


def _of_ebm(rows: Task, new: pd.DataFrame, points: pd.DataFrame) -> tuple[Any, Any]:
    """Take the standard deviation over EBM's bags, as its figures draw it."""
    from interpret import glassbox

    X, y, family, _ = rows
    objective = {
        "counts": "poisson_deviance",
        "tweedie": "tweedie_deviance:variance_power=1.5",
    }
    model = glassbox.ExplainableBoostingRegressor(
        objective=objective.get(family, "rmse")
    )
    if family == "labels":
        model = glassbox.ExplainableBoostingClassifier()
    model.set_params(interactions=0, n_jobs=1).fit(X, y)
    at = pd.concat(
        [X[:1].assign(**{c: v}) for c, v in points[["column", "value"]].to_numpy()]
    )
    own = np.arange(len(at)), X.columns.get_indexer(points["column"])
    scores, output = (
        model.eval_terms(at)[own],
        model.eval_terms(new).sum(axis=1) + model.intercept_,
    )
    model.term_scores_ = model.standard_deviations_
    by_row = _ends(output, np.linalg.norm(model.eval_terms(new), axis=1))
    by_point = dict(
        zip(map(tuple, points[["column", "value"]].to_numpy()), scores, strict=True)
    )
    return by_row, _ends(
        _at_points(points, lambda *point: by_point[point]), model.eval_terms(at)[own]
    )


def summarise(draws: Sequence[dict[str, Any]]) -> dict[str, float]:
    """Return the share of truths held, and the width over what the errors call for."""
    found, column, rare = {}, np.array(draws[0]["column"]), np.array(draws[0]["rare"])
    for part in ("rows", "curves"):
        error, low, high = np.array([each[part] for each in draws]).transpose(2, 0, 1)
        held = ((low <= 0) & (high >= 0)).mean(axis=0)
        found[part] = held.mean()
        if part == "curves":
            by_curve = pd.Series(held).groupby(column).mean()
            found |= {
                part: by_curve.mean(),
                "worst curve": by_curve.min(),
                "rare levels": held[rare].mean(),
            }
        needed = 2 * Z * np.sqrt(np.square(error).mean(axis=0))
        found[f"width, {part}"] = (high - low).mean() / needed.mean()
    return found


def trial(
    table: pd.DataFrame, design: str, differs: bool, seed: int
) -> dict[str, float]:
    """Test a treatment by subgroup on 800 rows, beside the GLM that is right."""
    rng = np.random.default_rng([seed, differs, design == "trial"])
    X = table[COLUMNS].sample(800, random_state=seed)
    base = truth(X)
    treated = rng.random(800) < (
        0.5 if design == "trial" else 1 / (1 + np.exp(-1.5 * (base + 0.3)))
    )
    marker = rng.random(800) < 0.5
    effect = -0.5 - 0.9 * differs * (marker - 0.5)
    X = X.assign(arm=np.where(treated, "treated", "control"), marker=marker)
    y = draw("labels", base + treated * effect, rng)
    model = ours("self", "labels", store_relevance=False).fit(X, y)
    found = contrast(
        model, X, y, "arm", ["control", "treated"], by="marker", confidence_level=LEVEL
    )
    true = np.array([effect.mean(), effect[~marker].mean(), effect[marker].mean()])
    held = (found["low"] <= true) & (true <= found["high"])
    right = glm("labels", np.c_[treated * marker, treated, marker, base], y)
    return {
        "held, overall": float(held.iloc[0]),
        "held, subgroups": held.iloc[1:].mean(),
        "reports a difference": float(found["p_heterogeneity"].iloc[0] < 0.05),
        "the true GLM reports one": float(right.pvalues[1] < 0.05),
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=["intervals", "contrast"],
        default=["intervals", "contrast"],
    )
    parser.add_argument(
        "--models",
        nargs="+",
        choices=["self", "additive", "glm", "ebm"],
        default=["self", "additive", "glm", "ebm"],
    )
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--rows", nargs="+", type=int, default=[400, 2500, 20_000])
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--runs", type=int, default=100, help="of each trial")
    parser.add_argument("--seed", type=int, default=0, help="of the first draw")
    args = parser.parse_args(argv)
    cache, table = common.start(args), common.load_suite(args.data, ["bank"])["bank"][0]
    new, code = table[COLUMNS].sample(500, random_state=1), ours("self", "labels")
    # A few of the new rows have a level that a small sample lacks.
    warnings.simplefilter("ignore", UnseenWarning)
    warnings.simplefilter("ignore", ReliabilityWarning)
    for name in args.models if "intervals" in args.parts else ():
        found = {}
        for n_rows in args.rows:
            for kind in args.kinds:

                def job(
                    n_rows: int = n_rows, kind: str = kind, name: str = name
                ) -> Any:
                    seeds = range(args.seed, args.seed + args.draws)
                    return summarise(
                        [
                            measure(name, task(table, kind, n_rows, s), new)
                            for s in seeds
                        ]
                    )

                label, key = f"coverage {name} {kind} {n_rows}", [args.draws, args.seed]
                is_ours = name in ("self", "additive")
                result = (
                    cache.for_model(label, code, key, job)
                    if is_ours
                    else cache.get(label, key, job)
                )
                found[f"{n_rows:,}, {kind}"] = result or {}
        common.print_table(
            f"{LEVEL:.0%} intervals of {name}", pd.DataFrame(found).T, ".2f"
        )
    if "contrast" in args.parts:
        found = {}
        for design in ("trial", "confounded"):
            for differs in (False, True):
                runs = [
                    cache.for_model(
                        f"contrast {design} {differs} {s}",
                        code,
                        [],
                        functools.partial(trial, table, design, differs, s),
                    )
                    for s in range(args.seed, args.seed + args.runs)
                ]
                found[f"{design}, {'unequal' if differs else 'equal'} effects"] = (
                    pd.DataFrame(filter(None, runs)).mean()
                )
        common.print_table("Contrasts", pd.DataFrame(found).T, ".2f")


if __name__ == "__main__":
    main()
