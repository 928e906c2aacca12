"""Tables for the evidence benchmark in which the truth is known."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import load_breast_cancer

N_ROWS = 450
#: The noise in a copy, in standard deviations of its original. Runs take them in turn.
COPY_NOISE = (0.1, 0.3, 0.6)
SHAPES = ("step", "labels", "curve", "product", "noisy")
EFFECTS = ("number", "label", "rate")
CANCER = ["mean radius", "mean texture", "mean smoothness"]


class Known(NamedTuple):
    """Rows and their target, with the columns and pairs that make it."""

    X: pd.DataFrame
    y: np.ndarray
    #: "log_loss" for labels, or else a regressor's loss.
    loss: str
    columns: set[str]
    pairs: list[set[str]]
    weight: Any = None


def copy_task(shape: str, run: int, n_rows: int = N_ROWS) -> Known:
    """Return rows in which "copy" is x0 plus noise, and tells nothing more of y.

    Odd runs take x0 to x2 from Breast Cancer, and even runs draw them.
    """
    rng = np.random.default_rng([10 + SHAPES.index(shape), run])
    cells = rng.normal(size=(n_rows, 3))
    if run % 2:
        real = load_breast_cancer(as_frame=True).data[CANCER].to_numpy()
        cells = rng.permutation((real - real.mean(axis=0)) / real.std(axis=0))[:n_rows]
    (x0, x1, _), (apart, noise) = cells.T, rng.normal(size=(2, n_rows))
    X = pd.DataFrame(cells).add_prefix("x")
    X["copy"] = x0 + COPY_NOISE[run % 3] * apart
    step = x0 > rng.uniform(-0.5, 0.5)
    y = {
        "step": step + 0.01 * noise,
        "labels": step.astype(int),
        "curve": x0 + np.sin(3 * x0) + 0.01 * noise,
        "product": x0 * x1 + 0.05 * noise,
        "noisy": x0 + noise,
    }[shape]
    loss = "log_loss" if shape == "labels" else "squared_error"
    if shape == "product":
        return Known(X, y, loss, {"x0", "x1"}, [{"x0", "x1"}])
    return Known(X, y, loss, {"x0"}, [])


def second_effect_task(effect: str, run: int) -> Known:
    """Return rows in which x1 correlates with x0 by 0.8, and has a slope of its own.

    That slope is about 3.5 standard errors. Rates have very uneven exposures.
    """
    rng = np.random.default_rng([20 + EFFECTS.index(effect), run])
    X = pd.DataFrame(rng.normal(size=(N_ROWS, 4))).add_prefix("x")
    X["x1"] = 0.8 * X["x0"] + 0.6 * X["x1"]
    x0, x1, real = X["x0"].to_numpy(), X["x1"].to_numpy(), {"x0", "x1"}
    if effect == "number":
        y = x0 + 0.28 * x1 + rng.normal(size=N_ROWS)
        return Known(X, y, "squared_error", real, [])
    if effect == "label":
        y = rng.random(N_ROWS) < expit(x0 + 0.7 * x1)
        return Known(X, y.astype(int), "log_loss", real, [])
    exposure = rng.gamma(0.7, 1.0, N_ROWS) + 0.003
    events = rng.poisson(exposure * np.exp(0.5 * x0 + 0.28 * x1))
    return Known(X, events / exposure, "poisson", real, [], exposure)


def trial_task(run: int) -> Known:
    """Return a trial of 800, with an odds ratio of 0.3 given a marker and else 1."""
    rng = np.random.default_rng([30, run])
    X = pd.DataFrame(rng.normal(size=(800, 3))).add_prefix("x")
    X["arm"] = rng.choice(["control", "treated"], 800)
    X["marker"] = rng.integers(2, size=800)
    logit = 0.5 * X["x0"] + np.log(0.3) * (X["arm"] == "treated") * X["marker"]
    y = (logit > rng.logistic(size=800)).to_numpy(dtype=int)
    return Known(X, y, "log_loss", {"x0", "arm", "marker"}, [{"arm", "marker"}])
