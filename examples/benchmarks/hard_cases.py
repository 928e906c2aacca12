"""Tables on which a cautious model erases a real effect, each beside a GLM."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss, mean_tweedie_deviance, r2_score
from sklearn.metrics import root_mean_squared_error as rmse

from epiattn_sklearn import EpiAttentionClassifier, metrics

from .planted import draw, glm, ours

Found = dict[str, float]
BASELINE = "site age risk gender sod pep recpanc psphinc precut difcan amp paninj train"


def normal(n_rows: int, n_columns: int, seed: int) -> tuple[pd.DataFrame, Any]:
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x"), rng


def change(model: Any, X: pd.DataFrame, column: str, values: Any) -> np.ndarray:
    """Return what changing a column from one value to the other does to each output."""
    low, high = (model.explain(X.assign(**{column: v})).output for v in values)
    return high - low


def dummies(X: pd.DataFrame) -> pd.DataFrame:
    return pd.get_dummies(X, drop_first=True, dtype=float)


def indo_rct(data: Path, seed: int) -> Found:
    """Return the odds ratio of the treatment in a randomised trial."""
    frame = pd.read_csv(data / "tables/indo_rct.csv.gz")
    X, y = frame[["rx", *BASELINE.split()]], (frame.outcome == "1_yes").to_numpy() * 1
    found = {"GLM": glm("labels", dummies(X), y).params[3]}
    for name in ("additive", "self"):
        model = ours(name, "labels", random_state=seed).fit(X, y)
        found[name] = change(model, X, "rx", ["0_placebo", "1_indomethacin"]).mean()
    return {name: float(np.exp(effect)) for name, effect in found.items()}


def rotterdam(data: Path, seed: int) -> Found:
    """Return the hazard ratio of hormone therapy, from yearly person-periods."""
    frame = pd.read_csv(data / "survival/rotterdam.csv.gz").query("nodes > 0")
    years = np.where(frame.recur, frame.rtime, frame.dtime) / 365.25
    frame = frame.assign(end=years, event=frame.recur | frame.death)
    rows = frame.loc[frame.index.repeat(np.ceil(years))]
    rows = rows.assign(period=rows.groupby("pid").cumcount())
    exposure = (rows.end - rows.period).clip(upper=1).to_numpy()
    rate = (rows.event * (rows.end - rows.period <= 1)).to_numpy() / exposure
    X = rows[
        [
            "hormon",
            "age",
            "meno",
            "size",
            "grade",
            "nodes",
            "pgr",
            "er",
            "chemo",
            "period",
        ]
    ]
    logs = X.assign(nodes=np.log(X.nodes), pgr=np.log1p(X.pgr), er=np.log1p(X.er))
    model = ours("additive", "counts", random_state=seed)
    model.fit(X, rate, exposure, groups=rows.pid)
    return {
        "GLM": np.exp(
            glm("counts", dummies(logs), rate, var_weights=exposure).params[1]
        ),
        "additive": np.exp(change(model, X[:1], "hormon", [0, 1])[0]),
    }


def _tariffs(
    X: pd.DataFrame, amount: Any, years: Any, small: pd.DataFrame, seed: int
) -> dict[str, np.ndarray]:
    """Fit a Tweedie tariff, and a GLM of the columns `small`."""
    model = ours("self", "tweedie", random_state=seed, store_relevance=False)
    right = glm("tweedie", dummies(small), amount / years, var_weights=years)
    own = model.fit(X, amount / years, years).predict(X)
    return {"GLM": right.fittedvalues, "ours": own}


def australian_levels(data: Path, seed: int) -> Found:
    """Count the levels whose claims differ from a tariff by more than chance."""
    frame = pd.read_csv(data / "insurance/australian_car.csv.gz")
    X = frame[["VehValue", "VehAge", "VehBody", "Gender", "DrivAge"]]
    amount, years = frame.ClaimAmount.to_numpy(), frame.Exposure.to_numpy()
    found, is_youngest = {}, (X.DrivAge == "youngest people").to_numpy()
    for name, rate in _tariffs(X, amount, years, X, seed).items():
        table = metrics.actual_vs_expected(
            amount / years, rate, X, loss="tweedie", sample_weight=years
        )
        found[f"{name}, levels off"] = int(table["flagged"].sum())
        found[f"{name}, youngest"] = np.average(rate, weights=years * is_youngest)
    return found


def french_young(data: Path, seed: int) -> Found:
    """Return actual over expected under age 23, and Gini, on 150,000 policies."""
    frame = pd.read_csv(data / "insurance/fremtpl2_freq.csv.gz")
    frame = frame.sample(150_000, random_state=seed)
    claims = pd.read_csv(data / "insurance/fremtpl2_sev.csv.gz").groupby("IDpol")
    amount = frame.IDpol.map(claims.ClaimAmount.sum()).fillna(0).to_numpy()
    X, years = frame.iloc[:, 3:], frame.Exposure.to_numpy()
    small = X[["BonusMalus", "VehAge"]].assign(
        age=pd.cut(X.DrivAge, [0, 22, 30, 50, 70, 200]), density=np.log(X.Density)
    )
    found, is_young = {}, (X.DrivAge < 23).to_numpy()
    for name, rate in _tariffs(X, amount, years, small, seed).items():
        found[f"{name}, young"] = (amount @ is_young) / ((rate * years) @ is_young)
        found[f"{name}, Gini"] = metrics.gini_coefficient(
            amount / years, rate, sample_weight=years
        )
    return found


def marker(seed: int) -> Found:
    """Return the interaction in a trial whose treatment works only with a marker."""
    X, rng = normal(800, 4, seed)
    arm, has = rng.integers(2, size=(2, 800))
    X = X.assign(arm=np.array(["control", "treated"])[arm], marker=has)
    y = draw("labels", 0.7 * X.x0.to_numpy() + np.log(0.3) * arm * has, rng)
    right = glm("labels", np.c_[arm * has, dummies(X)], y)
    model = EpiAttentionClassifier(context_columns="arm", random_state=seed).fit(X, y)
    effect = change(model, X, "arm", ["control", "treated"])
    return {
        "GLM": right.params[1],
        "GLM's z": right.tvalues[1],
        "ours": effect[has == 1].mean() - effect[has == 0].mean(),
    }


def short_exposure(seed: int) -> Found:
    """Return the error of log predictions, with a huge claim on a day's exposure."""
    X, rng = normal(4000, 4, seed)
    exposure, rate = rng.uniform(0.2, 1, 4000), np.exp(0.5 * X.x0 + 0.3 * X.x1 - 1.5)
    amount = rng.gamma(10 * rng.poisson(rate * exposure), 100)
    amount[0], exposure[0] = 20_000, 1 / 365
    y, truth = amount / exposure, np.log(1000 * rate)
    model = ours("self", "tweedie", random_state=seed).fit(X, y, exposure)
    right = glm("tweedie", X, y, var_weights=exposure).fittedvalues
    return {
        "GLM": rmse(truth, np.log(right)),
        "ours": rmse(truth, np.log(model.predict(X))),
    }


def few_rows(n_rows: int, seed: int) -> Found:
    """Return R² on a nearly exact line."""
    X, rng = normal(n_rows + 200, 2, seed)
    y = 3 * X.x0 + rng.normal(0, 0.2, len(X))
    new = X[n_rows:].clip(X[:n_rows].min(), X[:n_rows].max(), axis=1)
    return _beside_ridge(X[:n_rows], y[:n_rows], new, 3 * new.x0, seed, r2_score)


def _beside_ridge(X: Any, y: Any, new: Any, y_new: Any, seed: int, score: Any) -> Found:
    models = {
        "ridge": RidgeCV(np.logspace(-3, 4, 15)),
        "ours": ours("self", "normal", random_state=seed),
    }
    return {name: score(y_new, m.fit(X, y).predict(new)) for name, m in models.items()}


def halves(X: pd.DataFrame, y: Any, seed: int, score: Any = rmse) -> Found:
    half = len(X) // 2
    return _beside_ridge(X[:half], y[:half], X[half:], y[half:], seed, score)


def weak_beside_strong(seed: int) -> Found:
    """Return the RMSE with one slope of 10 and twenty of .5, among 100 columns."""
    X, rng = normal(3000, 100, seed)
    return halves(X, rng.normal(10 * X.x0 + X.iloc[:, 1:21].sum(axis=1) / 2, 0.5), seed)


def rare_flag(seed: int) -> Found:
    """Return the RMSE where a flag in 5 of 1,500 rows adds 30, among 80 columns."""
    X, rng = normal(3000, 80, seed)
    X["x1"] = (np.arange(3000) % 300 == 0) * 1.0
    return halves(X, rng.normal(X.x0 + 30 * X.x1), seed)


def one_hot(seed: int) -> Found:
    """Return the RMSE with 150 levels, encoded as a column each."""
    X, rng = normal(3000, 2, seed)
    level = rng.integers(150, size=3000)
    y = rng.normal(X.x0 + rng.normal(0, 0.7, 150)[level], 0.5)
    return halves(X.join(pd.get_dummies(level, "level", dtype=float)), y, seed)


def product(seed: int) -> Found:
    """Return R² where y is the product of two of 120 columns."""
    X, rng = normal(3000, 120, seed)
    return halves(X, rng.normal(X.x0 * X.x1, 0.5), seed, r2_score)


def ceiling(seed: int) -> Found:
    """Return R² where most of y is at its maximum, and then for -y."""
    X, rng = normal(1200, 200, seed)
    y = np.minimum(rng.normal(X.x0 + X.x1, 0.2), -1.1)
    return {
        "y": halves(X, y, seed, r2_score)["ours"],
        "-y": halves(X, -y, seed, r2_score)["ours"],
    }


def switch(seed: int) -> Found:
    """Return the log loss where a category reverses x0, by the number of features."""
    X, rng = normal(8000, 120, seed)
    kind = rng.choice(["a", "b"], 8000)
    y = draw("labels", (np.where(kind == "a", 2, -2) * X.x0 + X.x1).to_numpy(), rng)
    found = {}
    for width in (10, 79, 80, 120):
        rows = X.iloc[:, :width].assign(kind=kind)
        model = EpiAttentionClassifier(random_state=seed).fit(rows[:4000], y[:4000])
        found[f"{width} features"] = log_loss(
            y[4000:], model.predict_proba(rows[4000:])
        )
    return found


def claim_sizes(seed: int) -> Found:
    """Return the deviance where x1 drives only the size of claims, among 80 columns."""
    X, rng = normal(12_000, 80, seed)
    y = rng.gamma(4 * rng.poisson(np.exp(0.5 * X.x0 - 1.7)), 25 * np.exp(0.7 * X.x1))
    model = ours("self", "tweedie", random_state=seed).fit(X[:4000], y[:4000])
    right = glm("tweedie", X.iloc[:4000, :2], y[:4000]).params
    predicted = {
        "GLM of x0 and x1": np.exp(right[0] + X.iloc[4000:, :2] @ right[1:]),
        "ours": model.predict(X[4000:]),
    }
    return {
        k: mean_tweedie_deviance(y[4000:], v, power=1.5) for k, v in predicted.items()
    }


def one_more_row(seed: int) -> Found:
    """Return the log loss with 30 columns and an interaction, by training rows."""
    X, rng = normal(4000, 30, seed)
    y = rng.random(4000) < expit(X.x0 + 1.5 * X.x1 * X.x2)
    found = {}
    for n_rows in (499, 500):
        model = ours("self", "labels", random_state=seed).fit(X[:n_rows], y[:n_rows])
        found[f"{n_rows} rows"] = log_loss(y[500:], model.predict_proba(X[500:]))
    return found


REAL: dict[str, Callable[[Path, int], Found]] = {
    "indo_rct": indo_rct,
    "rotterdam": rotterdam,
    "australian_levels": australian_levels,
    "french_young": french_young,
}
GENERATED: dict[str, Callable[[int], Found]] = {
    "10 rows": lambda seed: few_rows(10, seed),
    "20 rows": lambda seed: few_rows(20, seed),
} | {
    case.__name__: case
    for case in (
        marker,
        short_exposure,
        weak_beside_strong,
        rare_flag,
        one_hot,
        product,
        ceiling,
        switch,
        claim_sizes,
        one_more_row,
    )
}
