"""How often the validation report raises an alert, rightly and wrongly."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

import epiattn_sklearn as ea
from epiattn_sklearn._base.estimates import Weights
from epiattn_sklearn._data.rows import WeightedRows
from epiattn_sklearn._glm.objectives.quantities import Quantities
from epiattn_sklearn.metrics._balance import Audit
from epiattn_sklearn.metrics._calibration import Outcomes
from epiattn_sklearn.metrics._cells import cut_frame

from . import common

PARTS = ["tests", "whole"]
#: Each kind of outcome, with its loss.
KINDS = {
    "classes": None,
    "classes, weighted": None,
    "classes, half the negatives": None,
    "classes, as counts": None,
    "rare class": None,
    "counts over exposures": "poisson",
    "amounts over exposures": "tweedie",
    "numbers": "squared_error",
}
#: The rows, the true slope, and how far one level is off.
FAULTS = {
    "calibrated, 400": (400, 1.0, 0.0),
    "calibrated, 2,000": (2000, 1.0, 0.0),
    "slope 0.6, 400": (400, 0.6, 0.0),
    "level too low, 2,000": (2000, 1.0, 0.7),
    "level too high, 2,000": (2000, 1.0, -0.7),
}


def table(n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return seven numbers and three columns of levels, one with a level of 15%."""
    X = pd.DataFrame(rng.normal(size=(n_rows, 7))).add_prefix("x")
    return X.assign(
        region=rng.choice(list("abcd"), n_rows, p=[0.15, 0.25, 0.3, 0.3]),
        trade=rng.integers(10, size=n_rows),
        owner=rng.random(n_rows) < 0.5,
    )


def draw(
    kind: str, n_rows: int, slope: float, offset: float, rng: np.random.Generator
) -> tuple[pd.DataFrame, Outcomes]:
    """Return rows and their outcomes. The true output has a standard deviation of 1."""
    X, weight = table(n_rows, rng), np.ones(n_rows)
    signal = (X["x0"] + X["x1"]).to_numpy() / 2**0.5
    base = -3.5 if kind == "rare class" else -0.5
    stated = base + signal / slope
    true = base + signal + offset * (X["region"] == "a").to_numpy()
    if "weighted" in kind or "exposures" in kind:
        weight = rng.uniform(0.2, 1, n_rows)
    if (loss := KINDS[kind]) is None:
        stated, y = expit(stated), rng.random(n_rows) < expit(true)
        if "negatives" in kind:
            weight = np.where(y, 1.0, 2.0 * (rng.random(n_rows) < 0.5))
        elif "counts" in kind:
            # Four rows alike become a line of events and a line of the rest.
            lines = np.tile(np.arange(n_rows // 4), 2)
            events = rng.binomial(4, expit(true[: n_rows // 4]))
            X, stated, y = (
                X.iloc[lines],
                stated[lines],
                np.arange(len(lines)) < len(events),
            )
            weight = np.append(events, 4 - events).astype(float)
    elif loss == "squared_error":
        y = true + rng.standard_t(5, n_rows) * (1 + (X["x2"] > 0).to_numpy())
    else:
        stated, y = np.exp(stated), rng.poisson(np.exp(true) * weight).astype(float)
        if loss == "tweedie":
            claims = np.repeat(np.arange(n_rows), y.astype(int))
            y = np.bincount(claims, rng.lognormal(-0.5, 1, len(claims)), n_rows)
        y = y / weight
    kept = weight > 0
    weights = Weights.of(weight[kept], "as counts" in kind)
    objective = None if loss is None else Quantities.of(loss, 0.5, 1.5)
    return X[kept], Outcomes(stated[kept], y[kept], weights, objective)


def rates(kind: str, fault: str, n_draws: int) -> dict[str, int]:
    """Count the draws with any alert, with the right one, and that pass as sound."""
    n_rows, slope, offset = FAULTS[fault]
    rng, counts = np.random.default_rng(0), np.zeros(3, int)
    for _ in range(n_draws):
        X, outcomes = draw(kind, n_rows, slope, offset, rng)
        count = outcomes.weights.count
        columns = cut_frame(X, WeightedRows.read(count, len(X), are_counts=True))
        found = Audit(outcomes, columns, n_bins=10)
        tables = found.total, found.bins, found.cells
        is_alert = found.slope.excludes(1) or any(t["flagged"].any() for t in tables)
        is_named = found.cells["flagged"]["region", "a"]
        is_right = is_named if offset else found.slope.excludes(1)
        counts += is_alert, is_right, found.is_conclusive and not is_alert
    return dict(zip(["any", "right", "passed"], counts.tolist(), strict=True))


def whole_reports(n_draws: int) -> dict[str, int]:
    """Count alerts where y follows a fitted model, beside a rival that is as good."""
    rng = np.random.default_rng(0)
    X = table(1000, rng)
    y = rng.random(1000) < expit(X["x0"] + X["x1"])
    model = ea.EpiAttentionClassifier(
        feature_columns=["x0", "x1"], context_columns=[], random_state=0
    ).fit(X, y)
    n_alerts = 0
    for _ in range(n_draws):
        X = table(400, rng)
        p = model.predict_proba(X)[:, 1]
        rival = expit(np.log(p / (1 - p)) + rng.normal(0, 0.01, 400))
        report = ea.model_report(model, X, rng.random(400) < p, compare={"twin": rival})
        n_alerts += not report.alerts.empty
    return {"draws": n_draws, "with an alert": n_alerts}


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--draws", type=int, default=200)
    args = parser.parse_args(argv)
    cache, draws = common.start(args), args.draws
    # Keyed by a model, stored results last only as long as the package's code.
    stored = functools.partial(cache.for_model, model=ea.EpiAttentionClassifier())
    if "tests" in args.parts:
        found = {
            (kind, fault): stored(
                "report",
                key=[kind, fault, draws],
                measure=functools.partial(rates, kind, fault, draws),
            )
            or {}
            for kind in KINDS
            for fault in FAULTS
        }
        frame = pd.DataFrame(found, index=["any", "right", "passed"]).T
        titles = {
            "any": "Draws with any alert",
            "right": "Draws with an alert on the slope or, where it is off, the level",
            "passed": "Draws with no alert, and rows enough to say so",
        }
        for name, title in titles.items():
            wide = frame[name].unstack().loc[list(KINDS), list(FAULTS)]
            common.print_table(f"{title}, of {draws}", wide, ".0f")
    if "whole" in args.parts:
        run = functools.partial(whole_reports, draws)
        counts = stored("whole reports", key=[draws], measure=run) or {}
        common.print_table("Whole reports", pd.DataFrame([counts], ["calibrated"]))


if __name__ == "__main__":
    main()
