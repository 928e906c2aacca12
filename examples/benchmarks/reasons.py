"""Reasons beside converged SHAP, the effects of special values, and a report's cost."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from epiattn_sklearn import model_report, reasons, shap_values

from . import common
from .common import Table
from .models import OURS, ours

K = 4
REFERENCE_ROWS = 100
#: Each copy of the reference gives `shap_values` 100 more orders of the columns.
COPIES = 5
CODES = {-9: 0.5, -8: -1.5, 999: 1.2}


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = call()
    return time.process_time() - start, result


def agreement(listed: np.ndarray, truth: np.ndarray) -> list[float]:
    """Return the share of the leading columns found, and the favourable ones listed."""
    leading = (np.argsort(np.argsort(-truth, axis=1), axis=1) < K) & (truth > 0)
    return [(listed & leading).sum() / leading.sum(), int((listed & (truth < 0)).sum())]


def on_table(table: Table, n_rows: int) -> dict[str, Any]:
    """Fit Self on the first split, and measure its reasons and its report."""
    X, y = table
    train, test = common.splits(X, y)[0]
    fit, model = timed(lambda: OURS["self"]().fit(X.iloc[train], y[train]))
    reference, X = X.iloc[train[:REFERENCE_ROWS]], X.iloc[test].reset_index(drop=True)
    predicted, found = model.predict(X), {}
    for label, count in (1, n_rows), (0, n_rows // 2):
        rows = X[predicted == label][:count]
        exact = shap_values(model, rows, background=pd.concat([reference] * COPIES))
        truth = exact.values * (2 * label - 1)
        listed = {
            "reasons": reasons(model, rows, reference=reference, k=K)["reason"],
            "top": model.explain(rows).top(K)["column"],
        }
        for name, columns in listed.items():
            mask = np.zeros(truth.shape, dtype=bool)
            mask[
                rows.index.get_indexer(columns.index), X.columns.get_indexer(columns)
            ] = 1
            found[f"{len(rows)} of class {label}, {name}"] = agreement(mask, truth)

    # In turns, so that a busy machine slows both alike.
    rows, seconds = X[predicted == 1][:60], np.zeros(2)
    for start in range(0, len(rows), 30):
        some = rows[start : start + 30]
        seconds += [
            timed(functools.partial(shap_values, model, some, background=reference))[0],
            timed(functools.partial(reasons, model, some, reference=reference))[0],
        ]
    making, report = timed(lambda: model_report(model, X, y[test]))
    costs = {
        "reasons, ms a row": 1e3 * seconds[1] / len(rows),
        "times as fast as shap_values": seconds[0] / seconds[1],
        "report, in fits": making / fit,
        "report, MB": len(report.to_html().encode()) / 1e6,
    }
    return {"agreement": found, "costs": costs}


def bureau(n_rows: int, seed: int) -> Table:
    """Return rows whose risk falls with the months, except at three codes."""
    rng = np.random.default_rng(seed)
    months = rng.integers(80, size=n_rows).astype(float)
    is_code = rng.random(n_rows) < 0.36
    months[is_code] = rng.choice(list(CODES), is_code.sum())
    X = pd.DataFrame({"months": months, "debt": rng.normal(size=n_rows)})
    X["home"] = rng.choice(["own", "rent"], n_rows)
    logit = X["months"].map(CODES).fillna(1 - X["months"] / 40) + X["debt"] / 2
    return X, (rng.random(n_rows) < expit(logit)).astype(int)


def code_errors(kind: str, n_seeds: int) -> dict[str, float]:
    """Return the worst error of a code's log-odds, and the curve's largest rise."""
    errors, rises = [], []
    for seed in range(n_seeds):
        make = ours(kind, monotonic_cst={"months": -1}, special_values=list(CODES))
        model, X = make().fit(*bureau(6_000, seed)), bureau(200, 1_000 + seed)[0]
        points = [*CODES, *range(-5, 100, 3)]
        outputs = np.array([model.explain(X.assign(months=v)).output for v in points])
        effects = (outputs[: len(CODES)] - X["debt"].to_numpy() / 2).mean(axis=1)
        errors.append(np.abs(effects - list(CODES.values())).max())
        rises.append(np.diff(outputs[len(CODES) :], axis=0).max())
    return {"worst error": max(errors), "largest rise": max(rises)}


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    add, parts = parser.add_argument, ["tables", "codes"]
    add("--parts", nargs="+", choices=parts, default=parts, help="default: both")
    add(
        "--tables", nargs="+", default=["credit_default", "bank"], help="of two classes"
    )
    add("--rows", type=int, default=80, help="rows predicted as class 1 (80)")
    add("--seeds", type=int, default=3, help="generated tables with codes (3)")
    args = parser.parse_args(argv)
    if args.rows < 2 or args.seeds < 1:
        parser.error("--rows must be at least 2, and --seeds at least 1")
    cache = common.start(args)
    names = args.tables * ("tables" in args.parts)
    for name, table in common.load_suite(args.data, names).items() if names else ():
        key = common.digest(*table), args.rows
        measure = functools.partial(on_table, table, args.rows)
        result = cache.for_model(f"reasons {name}", OURS["self"](), key, measure)
        if result is None:
            print(f"### {name}\n\n{common.MISSING}\n")
            continue
        found = pd.DataFrame(result["agreement"], ["found", "favourable"], dtype=object)
        common.print_table(f"Reasons on {name}", found.T)
        common.print_table(f"Costs on {name}", pd.DataFrame(result["costs"], [name]))
    if "codes" in args.parts:
        lines = {
            kind: cache.for_model(
                f"codes {kind}",
                OURS[kind](),
                [args.seeds],
                functools.partial(code_errors, kind, args.seeds),
            )
            or {}
            for kind in ("epi", "self")
        }
        common.print_table("Special values at 6,000 rows", pd.DataFrame(lines).T)


if __name__ == "__main__":
    main()
