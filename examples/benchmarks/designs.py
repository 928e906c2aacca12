"""Whole studies drawn at random, in each of which a GLM or Cox's model is true.

Every study has two treatments, "null" with no effect and "real" with one, two numbers
"a" and "b", and a column of levels, "site".
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, stats
from scipy.special import expit

#: The values of each factor, with their odds where the earlier factors allow them.
FACTORS: dict[str, dict[Any, float]] = {
    "loss": {
        "log_loss": 6,
        "squared_error": 3,
        "absolute_error": 1,
        "poisson": 3,
        "gamma": 1,
        "tweedie": 1,
        "survival": 5,
    },
    "model": {"self": 3, "epi": 1},
    "rows": {40: 14, 100: 22, 300: 30, 1000: 22, 3000: 10, 20_000: 2},
    "signal": {"some": 9, "none": 1},
    "events": {"a handful": 2, "5%": 2, "30%": 4, "70%": 2},
    "clusters": {"none": 6, "of both arms": 1, "of one arm": 1},
    "weights": {"none": 6, "sampling": 2, "summed": 2, "exposure": 5, "offset": 3},
    "levels": {2: 2, 10: 2, 30: 2, 150: 3, 1000: 6},
    "confounding": {"none": 8, "by site": 8, "by a": 3, "site decides": 1},
    "empty cells": {"none": 6, "site by arm": 1, "site by event": 1, "arm by event": 2},
    "correlation": {0: 3, 0.9: 1, 0.99: 1, 0.9999: 1},
    "y follows": {"a": 2, "b less a": 1},
    "ties": {"none": 4, "columns": 1, "y": 2},
    "outliers": {"none": 6, "a of 999": 1, "skewed a": 1, "heavy tails": 2},
    "censoring": {"at the end": 2, "even": 2, "heavy": 2, "one far time": 1},
    "hazard": {"constant": 1, "rising": 1, "falling": 1, "early": 1},
}
HAVE_EVENTS = ("log_loss", "poisson", "tweedie", "survival")
#: Cumulative hazards, over a follow-up that runs from 0 to 1.
HAZARDS = {
    "constant": lambda t: t,
    "rising": lambda t: t**3,
    "falling": lambda t: t**0.4,
    "early": lambda t: np.minimum(t / 0.08, 1),
}
DAYS, VISITS = 365, 5
_HANDFUL, _CLUSTER_CORRELATION = 8, 0.3


@dataclass
class Design:
    """A study, with a line in each array for each subject."""

    factors: dict[str, Any]
    X: pd.DataFrame
    #: For survival, a frame of "event" and "time".
    y: Any
    weight: np.ndarray
    offset: np.ndarray
    groups: np.ndarray | None
    #: False in a row whose cell is recorded wrongly.
    is_clean: np.ndarray
    #: The true output, offset included.
    output: np.ndarray
    #: The true coefficients of "null", "real" and "a".
    slopes: dict[str, float]
    #: The time, in days, by which a survival study's risks are asked for.
    horizon: float

    def mean(self, output: np.ndarray) -> np.ndarray:
        """Return the mean of y at these outputs, or the risk by the horizon."""
        if self.factors["loss"] != "survival":
            return _mean(self.factors["loss"], output)
        elapsed = HAZARDS[self.factors["hazard"]](self.horizon / DAYS)
        return _mean("survival", output + np.log(elapsed))


def _mean(loss: str, output: np.ndarray) -> np.ndarray:
    if loss == "survival":
        return -np.expm1(-np.exp(output))
    if loss == "log_loss":
        return expit(output)
    return output if loss.endswith("error") else np.exp(output)


def _cluster_rows(n_rows: int) -> int:
    return 4 if n_rows <= 100 else 15


def _is_allowed(factor: str, value: Any, drawn: dict[str, Any]) -> bool:
    """Tell whether a value makes sense beside those drawn, and has a textbook."""
    loss, rows = drawn.get("loss"), drawn.get("rows", 0)
    match factor, value:
        case "rows", 20_000:
            return loss != "survival"
        case "events", "5%":
            return loss in HAVE_EVENTS and 0.05 * rows > _HANDFUL
        case ("events", _) | ("empty cells", "site by event" | "arm by event"):
            is_quiet = factor == "empty cells" and drawn["signal"] == "none"
            return loss in HAVE_EVENTS and not is_quiet
        case ("censoring" | "hazard", _):
            return loss == "survival"
        case ("clusters" | "weights", _) if loss == "absolute_error":
            return value == "none"
        case "weights", "summed":
            return loss in ("log_loss", "poisson") and drawn["clusters"] == "none"
        case "weights", "exposure" | "offset":
            return loss in ("poisson", "tweedie")
        case "levels", _:
            if drawn["clusters"] == "of one arm":
                return 4 * value <= rows // _cluster_rows(rows)
            if loss == "absolute_error":
                return 10 * value <= rows
            # The textbook's dense design would take minutes.
            is_slow = value == 1000 and (rows > 3000 or loss == "survival")
            return 3 * value <= rows and not is_slow
        case "ties", _ if drawn["weights"] == "summed":
            return value == "columns"
        case "ties", "y":
            return loss in ("squared_error", "survival")
        case "outliers", "heavy tails":
            return loss.endswith("error")
    return True


def draw_factors(rng: np.random.Generator) -> dict[str, Any]:
    """Draw a value of each factor that applies."""
    drawn: dict[str, Any] = {}
    for factor, odds in FACTORS.items():
        if factor == "signal" and drawn["loss"] == "survival":
            # Only these studies can be laid beside one Kaplan-Meier curve.
            odds = {"some": 3, "none": 2}
        if values := [value for value in odds if _is_allowed(factor, value, drawn)]:
            shares = np.array([odds[value] for value in values])
            drawn[factor] = values[rng.choice(len(values), p=shares / shares.sum())]
    return drawn


def draw_design(seed: int, **fixed: Any) -> Design:
    """Draw the study of this seed, with any factors in `fixed` overridden."""
    rng = np.random.default_rng(seed)
    factors = draw_factors(rng) | fixed
    while not _is_a_study(design := _draw_study(factors, rng)):
        pass
    return design


def _is_a_study(design: Design) -> bool:
    """Tell whether there are a few events, and a few independent units in each arm."""
    is_survival = design.factors["loss"] == "survival"
    arms = design.X[["null", "real"]]
    units = arms if design.groups is None else arms.groupby(design.groups).mean()
    return bool(
        np.count_nonzero(design.y["event"] if is_survival else design.y) >= 3
        and min(*(units > 0).sum(), *(units < 1).sum()) >= 3
        and (arms["null"] == arms["real"]).nunique() == 2
    )


def _draw_study(factors: dict[str, Any], rng: np.random.Generator) -> Design:
    n_rows, loss = factors["rows"], factors["loss"]
    groups = None
    if factors["clusters"] != "none":
        groups = np.arange(n_rows) // _cluster_rows(n_rows)
    X, site_effect = _draw_columns(factors, groups, rng)

    weight, offset = np.ones(n_rows), np.zeros(n_rows)
    exposure = np.ones(n_rows)
    if factors["weights"] == "sampling":
        weight = rng.lognormal(0, 1, n_rows)
    elif factors["weights"] == "exposure":
        weight = exposure = rng.uniform(0.05, 2, n_rows)
    elif factors["weights"] == "offset":
        offset = np.log(rng.uniform(0.05, 2, n_rows))

    share = {"a handful": _HANDFUL / n_rows, "5%": 0.05, "30%": 0.3, "70%": 0.7}.get(
        factors.get("events")
    )
    slopes = {"null": 0.0, "real": rng.choice([-0.7, 0.7]), "a": 0.5, "b": 0.0}
    if factors["y follows"] == "b less a":
        slopes["b"] = 0.5 / np.sqrt(1 - factors["correlation"] ** 2)
        slopes["a"] = -factors["correlation"] * slopes["b"]
    if factors["empty cells"] == "arm by event":
        # The treated then expect a third of an event in all, or more if few are not.
        share = min(share, 0.3)
        slopes["real"] = -np.log(3 * share * n_rows)
    if factors["signal"] == "none":
        slopes, site_effect = dict.fromkeys(slopes, 0.0), 0 * site_effect
    output = X[list(slopes)].to_numpy(float) @ list(slopes.values())
    output += site_effect + offset
    if share:
        output += optimize.brentq(
            lambda shift: _mean(loss, output + shift).mean() - share, -40, 40
        )

    chance = _draw_chances(n_rows, groups, rng)
    horizon = DAYS * rng.choice([1, 3]) / VISITS
    if loss == "survival":
        y = _draw_times(factors, output, chance, rng)
        horizon = min(horizon, y["time"].max())
    else:
        y = _draw_y(factors, _mean(loss, output), exposure, chance, rng)
    is_clean = np.ones(n_rows, dtype=bool)
    if factors["outliers"] == "a of 999":
        X.loc[0, "a"], is_clean[0] = 999, False
    return Design(
        factors, X, y, weight, offset, groups, is_clean, output, slopes, horizon
    )


def _draw_columns(
    factors: dict[str, Any], groups: np.ndarray | None, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return X, and the effect of each row's site."""
    n_rows, n_levels = factors["rows"], factors["levels"]
    # What is drawn by unit is the same throughout a cluster of one arm.
    unit = groups if factors["clusters"] == "of one arm" else np.arange(n_rows)
    site = rng.permutation(np.arange(unit.max() + 1) % n_levels)[unit]
    quality = rng.normal(size=n_levels)[site]

    a, apart = rng.normal(size=(2, n_rows))
    if factors["outliers"] == "skewed a":
        a = stats.zscore(rng.gamma(2, size=n_rows))
    if factors["confounding"] == "by a":
        a = a[unit]
    if factors["ties"] == "columns":
        a, apart = a.round(), np.sign(apart)
    r = factors["correlation"]
    X = pd.DataFrame({"a": a, "b": r * a + np.sqrt(1 - r**2) * apart})

    leaning = {"by site": 1.2 * quality, "by a": a}.get(factors["confounding"], 0)
    is_odd = site % 3 == 1
    for name in ("null", "real"):
        X[name] = rng.logistic(size=n_rows)[unit] < leaning
        if factors["empty cells"] == "site by arm":
            X[name] &= ~is_odd
    if factors["confounding"] == "site decides":
        X["null"] = quality > np.median(np.unique(quality))
    X["site"] = [f"site {k}" for k in site]
    has_no_events = is_odd & (factors["empty cells"] == "site by event")
    return X, 0.7 * quality - 5 * has_no_events


def _draw_chances(
    n_rows: int, groups: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Return uniform numbers, which a cluster shares in part.

    Unlike a random effect, this copula leaves each row's own distribution as it is.
    """
    noise = rng.normal(size=n_rows)
    if groups is not None:
        shared = rng.normal(size=n_rows)[groups] * _CLUSTER_CORRELATION**0.5
        noise = shared + noise * (1 - _CLUSTER_CORRELATION) ** 0.5
    return stats.norm.cdf(noise)


def _draw_y(
    factors: dict[str, Any],
    mean: np.ndarray,
    exposure: np.ndarray,
    chance: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    match factors["loss"]:
        case "log_loss":
            return (chance < mean).astype(int)
        case "poisson":
            return stats.poisson.ppf(chance, mean * exposure) / exposure
        case "gamma":
            return stats.gamma.ppf(chance, 2) * mean / 2
        case "tweedie":
            # A power of 1.5, and about as many claims as the counts have.
            size = np.sqrt(mean / mean.mean())
            claims = stats.poisson.ppf(chance, mean / size * exposure)
            return rng.gamma(claims, size) / exposure
    noise = stats.t(3) if factors["outliers"] == "heavy tails" else stats.norm
    y = mean + noise.ppf(chance)
    return y.round() if factors["ties"] == "y" else y


def _draw_times(
    factors: dict[str, Any],
    output: np.ndarray,
    chance: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    grid = np.linspace(0, 1, 2001) ** 2
    elapsed, needed = HAZARDS[factors["hazard"]](grid), -np.log(chance) / np.exp(output)
    time = np.where(needed < 1, np.interp(needed, elapsed, grid), np.inf)
    end = np.ones(len(time))
    if factors["censoring"] == "even":
        end = rng.uniform(0, 1.5, len(time)).clip(max=1)
    elif factors["censoring"] == "heavy":
        end = rng.exponential(0.5, len(time)).clip(max=1)
    if factors["ties"] == "y":
        time, end = np.ceil(np.array([time, end]) * VISITS) / VISITS
    y = pd.DataFrame({"event": time <= end, "time": DAYS * np.minimum(time, end)})
    if factors["censoring"] == "one far time":
        y.loc[y["event"].idxmin(), "time"] = 99_999
    return y
