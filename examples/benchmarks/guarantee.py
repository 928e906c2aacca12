"""Test SelectiveClassifier's guarantee: in simulation, against MAPIE, under drift."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax
from scipy.stats import norm
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split

import epiattn_sklearn
from epiattn_sklearn import ReliabilityWarning, SelectiveClassifier, metrics

from . import common
from .models import MODELS

CELLS = 4000
# Requests on real tables; class 1 is the rarer one on each.
REQUESTS = [
    ("spambase", {"max_error": 0.02}),
    ("telco_churn", {"max_error": 0.1}),
    ("support2", {"max_error": 0.1, "max_miss": {1: 0.2}}),
    ("online_shoppers", {"max_error": 0.05}),
    ("magic", {"max_error": 0.05}),
    ("bank", {"max_error": 0.02}),
    ("bank", {"max_error": 0.05, "max_miss": {1: 0.05}}),
    ("adult", {"max_error": 0.05}),
    ("adult", {"max_error": {0: 0.05, 1: 0.1}}),
]


class Stated(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its own probabilities."""

    def fit(self, X: np.ndarray, y: Any = None) -> "Stated":
        self.classes_ = np.arange(X.shape[1])
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X.argmax(axis=1)


@dataclass
class World:
    """Equally likely kinds of row, with their true and stated probabilities."""

    true: np.ndarray
    stated: np.ndarray
    n_rows: int
    request: dict[str, Any]

    def sample(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        cells = rng.integers(len(self.true), size=self.n_rows)
        below = self.true[cells, :-1].cumsum(axis=1)
        return self.stated[cells], (rng.random((self.n_rows, 1)) > below).sum(axis=1)

    def judge(self, thresholds: np.ndarray) -> tuple[float, bool]:
        """Return a rule's exact coverage, and whether it breaks any bound."""
        said = self.stated.argmax(axis=1)
        answered = self.stated.max(axis=1) >= thresholds[said]
        error = 1 - self.true[np.arange(len(said)), said]
        bounds = self.request["max_error"] or {}
        if isinstance(bounds, dict):
            parts = [(answered & (said == k), bound) for k, bound in bounds.items()]
        else:
            parts = [(answered, bounds)]
        broken = [error[rows].sum() > bound * rows.sum() for rows, bound in parts]
        broken += [
            self.true[answered & (said != k), k].sum() > bound * self.true[:, k].sum()
            for k, bound in self.request.get("max_miss", {}).items()
        ]
        return float(answered.mean()), any(broken)


def worlds() -> dict[str, World]:
    """Return populations in which the risk of every rule is known exactly."""

    def binary(true: Any, stated: Any, n_rows: int, **request: Any) -> World:
        pairs = (np.column_stack([1 - p, p]) for p in (true, stated))
        return World(*pairs, n_rows, {"max_error": 0.05} | request)

    z = norm.ppf((np.arange(CELLS) + 0.5) / CELLS)
    even, rare = expit(4 * z), expit(2.5 * z - 5)
    flat = np.where(z > 0, 0.9499, 0.0501)
    inverted = np.where(np.abs(z) > 2, expit(np.sign(z)), expit(8 * z))
    logits = np.random.default_rng(0).normal([0, 0, 0, -4], 5, (CELLS, 4))
    four, hasty = softmax(logits, axis=1), softmax(1.5 * logits, axis=1)
    return {
        "calibrated": binary(even, even, 1000),
        "calibrated, few rows": binary(even, even, 200),
        "overconfident": binary(even, expit(12 * z), 1000),
        "tied scores": binary(even, even.round(1), 1000),
        "every rule just too risky": binary(flat, even, 1000),
        "surest rows often wrong": binary(inverted, even, 1000),
        "4% class": binary(rare, rare, 2000, max_error=0.02, max_miss={1: 0.1}),
        "4% class, reweighted and tied": binary(
            rare, expit(logit(rare) + 2).round(2), 2000, max_miss={1: 0.1}
        ),
        "4% class, misses only": binary(
            rare, rare, 2000, max_error=None, max_miss={1: 0.1}
        ),
        "bounds by class": binary(
            even, even, 2000, max_error={0: 0.02, 1: 0.1}, max_miss={0: 0.1}
        ),
        "four classes": World(
            four, hasty, 2000, {"max_error": 0.05, "max_miss": {3: 0.05}}
        ),
        "four classes, by class": World(
            four, hasty, 2000, {"max_error": dict.fromkeys(range(4), 0.1)}
        ),
    }


def quietly_fit(model: SelectiveClassifier, X: Any, y: Any) -> SelectiveClassifier:
    with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):
        return model.fit(X, y)


def our_thresholds(proba: np.ndarray, y: np.ndarray, request: dict) -> np.ndarray:
    model = SelectiveClassifier(FrozenEstimator(Stated().fit(proba)), **request)
    return quietly_fit(model, proba, y).thresholds_


def mapie_thresholds(
    proba: np.ndarray, y: np.ndarray, request: dict, *, per_class: bool, method: str
) -> np.ndarray:
    """Return the two classes' thresholds that MAPIE certifies for the request."""
    from mapie.risk_control import BinaryClassificationController, BinaryRisk

    def answer(rows: np.ndarray, *thresholds: float) -> np.ndarray:
        said = rows.argmax(axis=1)
        answered = rows.max(axis=1) >= np.array(thresholds, dtype=float)[said]
        return np.where(answered, said, np.nan)

    def errors_among(condition: Any) -> Any:
        return BinaryRisk(lambda y, said: said == 1 - y, condition, False)

    bounds = request["max_error"] or {}
    if isinstance(bounds, dict):
        risks = {errors_among(lambda y, p, k=k: p == k): b for k, b in bounds.items()}
    else:
        risks = {errors_among(lambda y, p: ~np.isnan(p)): bounds}
    for k, bound in request.get("max_miss", {}).items():
        risks[errors_among(lambda y, p, k=k: y == k)] = bound
    steps = expit(np.linspace(0, 6, 16)) if per_class else np.linspace(0.5, 0.995, 100)
    grid = [(a, b) for a in steps for b in (steps if per_class else [a])]
    # A rule that answers no row gets a p-value of NaN in MAPIE, which stops its whole
    # procedure, so such rules are left out in its favour.
    first = len(y) * 3 // 10 if method == "split_fixed_sequence" else len(y)
    for part in filter(len, [proba[:first], proba[first:]]):
        top = [part[part.argmax(axis=1) == k, k].max(initial=0) for k in (0, 1)]
        enough = all if isinstance(bounds, dict) and bounds else any
        grid = [rule for rule in grid if enough(np.greater_equal(top, rule))]
    controller = BinaryClassificationController(
        answer,
        list(risks),
        list(risks.values()),
        best_predict_param_choice="abstention_rate",
        list_predict_params=np.array(grid),
        fwer_method=method,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if method == "split_fixed_sequence":
            controller.learn_fixed_sequence_order(
                proba[:first], y[:first], np.logspace(-25, 0, 100), binary=True
            )
            proba, y = proba[first:], y[first:]
        best = controller.calibrate(proba, y).best_predict_param
    return np.array(best or [np.inf, np.inf], dtype=float)


METHODS = {
    "ours": our_thresholds,
    "Holm, one": partial(mapie_thresholds, per_class=False, method="bonferroni_holm"),
    "Holm, two": partial(mapie_thresholds, per_class=True, method="bonferroni_holm"),
    "split, one": partial(
        mapie_thresholds, per_class=False, method="split_fixed_sequence"
    ),
    "split, two": partial(
        mapie_thresholds, per_class=True, method="split_fixed_sequence"
    ),
}


def simulate(world: World, runs: int, method: Any = our_thresholds) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    results = [
        world.judge(method(*world.sample(rng), world.request)) for _ in range(runs)
    ]
    covered, broken = np.array(results).T
    return {
        "certified": np.mean(covered > 0),
        "bound broken": broken.mean(),
        "coverage": covered.mean(),
    }


def compare_in_world(world: World, runs: int) -> dict[str, float]:
    return {
        name: simulate(world, runs, method)["coverage"]
        for name, method in METHODS.items()
    }


def compare_on_table(X: Any, y: np.ndarray, request: dict, runs: int) -> dict:
    """Fit boosting on half the rows; halve the rest to calibrate and to test."""
    X_fit, X, y_fit, y = train_test_split(X, y, test_size=0.5, random_state=0)
    proba = MODELS["hgb"]().fit(X_fit, y_fit).predict_proba(X)
    covered = dict.fromkeys(METHODS, 0.0)
    for run in range(runs):
        seen, test, y_seen, _ = train_test_split(
            proba, y, test_size=0.5, random_state=run
        )
        for name, method in METHODS.items():
            thresholds = method(seen, y_seen, request)[test.argmax(axis=1)]
            covered[name] += np.mean(test.max(axis=1) >= thresholds) / runs
    return covered


def on_bank(model: Any, X: pd.DataFrame, y: np.ndarray, split: str) -> dict[str, Any]:
    """Certify 2% on three quarters of the rows, and test on the rest."""
    train, test = common.splits(X, y)[0]
    if split != "random":
        train, test = np.split(np.arange(len(y)), [len(train)])
    first = len(train) * 3 // 4
    latest = [np.split(np.arange(len(train)), [first])]
    selective = SelectiveClassifier(
        model,
        max_error=0.02,
        cv=latest if split == "by date, calibrated on the latest" else None,
        random_state=0,
    )
    quietly_fit(selective, X.iloc[train], y[train])
    labels, withheld = selective.predict_with_abstain(X.iloc[test], return_mask=True)
    return {
        "certified": selective.certified_,
        "answered": metrics.coverage(withheld),
        "of no": metrics.coverage(withheld[y[test] == 0]),
        "of yes": metrics.coverage(withheld[y[test] == 1]),
        "error": metrics.selective_error(y[test], labels, withheld),
    }


def main(argv: Sequence[str] | None = None) -> None:
    parts = ["simulation", "mapie", "bank"]
    parser = common.parser(__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--runs", type=int, default=500, help="calibrations in each population")
    add("--mapie-runs", type=int, default=200, help="the same, beside MAPIE")
    add("--table-runs", type=int, default=20, help="the same, on each real table")
    add(
        "--models", nargs="+", default=["self", "hgb"], help="models for Bank Marketing"
    )
    args = parser.parse_args(argv)
    cache = common.start(args)
    package = Path(epiattn_sklearn.__file__).parent
    sources = [Path(__file__), *sorted(package.glob("_estimators/abstention/*.py"))]
    code = common.digest([path.read_text(encoding="utf-8") for path in sources])

    def show(title: str, heading: str, results: dict[str, Any]) -> None:
        lines = [result or {} for result in results.values()]
        frame = pd.DataFrame(lines, index=pd.Index(results, name=heading))
        common.print_table(title, frame)

    def case(name: str, request: dict[str, Any]) -> str:
        return f"{name}: " + ", ".join(f"{k[4:]} {v}" for k, v in request.items() if v)

    if "simulation" in args.parts:
        results = {
            case(f"{name}, {world.n_rows} rows", world.request): cache.get(
                f"guarantee {name}",
                [code, args.runs],
                partial(simulate, world, args.runs),
            )
            for name, world in worlds().items()
        }
        show(f"{args.runs} calibrations at 90% confidence", "population", results)
    if "mapie" in args.parts:
        if not common.version("mapie"):
            raise SystemExit("The comparison needs MAPIE: pip install mapie.")
        runs, key = args.mapie_runs, [code, common.version("mapie")]
        results = {
            name: cache.get(
                f"mapie {name}", [*key, runs], partial(compare_in_world, world, runs)
            )
            for name, world in worlds().items()
            if world.true.shape[1] == 2
        }
        for name, request in REQUESTS:
            X, y = common.load_suite(args.data, [name])[name]
            results[case(name, request)] = cache.for_model(
                f"mapie {name}",
                MODELS["hgb"](),
                [*key, args.table_runs, request, common.digest(X, y)],
                partial(compare_on_table, X, y, request, args.table_runs),
            )
        show("Mean coverage beside MAPIE", "case", results)
    if "bank" in args.parts:
        X, y = common.load_suite(args.data, ["bank"])["bank"]
        results = {
            f"{name}, {split}": cache.for_model(
                f"bank {name} {split}",
                make(),
                [code, common.digest(X, y)],
                partial(on_bank, make(), X, y, split),
            )
            for name, make in common.pick(MODELS, args.models).items()
            for split in ["random", "by date", "by date, calibrated on the latest"]
        }
        show("Bank Marketing at max_error=0.02", "model, split", results)


if __name__ == "__main__":
    main()
