"""Tables with effects of known size, and the GLM that is right for them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

from epiattn_sklearn import (
    EpiAttentionClassifier,
    EpiAttentionRegressor,
    SelfEpiAttentionClassifier,
    SelfEpiAttentionRegressor,
)

FAMILIES = {
    "labels": sm.families.Binomial(),
    "normal": sm.families.Gaussian(),
    "counts": sm.families.Poisson(),
    "tweedie": sm.families.Tweedie(var_power=1.5),
}
#: The planted slopes, in standard errors.
STRENGTHS = (0, 0, 0, 2, 3, 4, 6)
_LOSSES = {"normal": "squared_error", "counts": "poisson", "tweedie": "tweedie"}
#: About three in four amounts are then 0.
_TWEEDIE_DISPERSION = 6.0


class Planted(NamedTuple):
    """Rows, with their columns as standardised numbers and their true output."""

    X: pd.DataFrame
    y: np.ndarray
    numbers: np.ndarray
    output: np.ndarray


def draw(kind: str, output: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw y of this kind round the true outputs."""
    if kind == "labels":
        return (rng.random(len(output)) < expit(output)).astype(int)
    if kind == "normal":
        return rng.normal(output)
    if kind == "counts":
        return rng.poisson(np.exp(output)).astype(float)
    root = np.exp(output / 2)
    n_claims = rng.poisson(2 * root / _TWEEDIE_DISPERSION)
    return rng.gamma(n_claims, _TWEEDIE_DISPERSION * root / 2)


def planted(kind: str, n_rows: int, seed: int) -> Planted:
    """Return one strong column and then `STRENGTHS`, by turns normal and two-level."""
    rng, family = np.random.default_rng([seed, n_rows]), FAMILIES[kind]
    numbers = rng.normal(size=(n_rows, 1 + len(STRENGTHS)))
    X = pd.DataFrame(numbers.copy()).add_prefix("x")
    for column in range(1 + seed % 2, numbers.shape[1], 2):
        numbers[:, column] = np.sign(numbers[:, column])
        X[f"x{column}"] = np.where(numbers[:, column] > 0, "yes", "no")
    output = numbers[:, 0] * (1 if kind in ("labels", "normal") else 0.5) - 0.5
    information = family.weights(family.link.inverse(output)).sum()
    information /= _TWEEDIE_DISPERSION if kind == "tweedie" else 1
    output += numbers[:, 1:] @ STRENGTHS / information**0.5
    return Planted(X, draw(kind, output, rng), numbers, output)


def glm(kind: str, design: Any, y: np.ndarray, **options: Any) -> Any:
    """Fit an unpenalised GLM with an intercept, which comes first."""
    design = sm.add_constant(np.asarray(design, dtype=float), has_constant="add")
    return sm.GLM(y, design, FAMILIES[kind], **options).fit()


def ours(model: str, kind: str, **parameters: Any) -> Any:
    """Return the "additive" model or "self" for this kind of y."""
    parameters = {"random_state": 0} | parameters
    classes = SelfEpiAttentionClassifier, SelfEpiAttentionRegressor
    if model == "additive":
        classes = EpiAttentionClassifier, EpiAttentionRegressor
        parameters["context_columns"] = []
    if kind == "labels":
        return classes[0](**parameters)
    return classes[1](loss=_LOSSES[kind], **parameters)


def size_kept(model: Any, kind: str, rows: Planted) -> dict[str, Any]:
    """Compare a fitted model's slopes and squared error with the GLM's."""
    output, right = model.explain(rows.X).output, glm(kind, rows.numbers, rows.y)
    slopes = np.linalg.lstsq(right.model.exog, output)[0]
    errors = output - rows.output, right.model.exog @ right.params - rows.output
    return {
        "kept": (slopes / right.params)[2:].tolist(),
        "in standard errors": (slopes / right.bse)[2:].tolist(),
        "squared errors": [float(np.mean(error**2)) for error in errors],
    }
