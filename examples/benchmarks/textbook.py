"""What a statistician would answer to a design: a GLM, an exact test or Cox's model.

The textbook knows which model is true, and leaves out a row that is recorded wrongly.
"""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.exceptions import ConvergenceError
from scipy import stats
from scipy.special import logit
from statsmodels.discrete.conditional_models import ConditionalLogit

from .designs import HAVE_EVENTS, Design

LEVEL = 0.9
FAMILIES = {
    "log_loss": sm.families.Binomial(),
    "squared_error": sm.families.Gaussian(),
    "absolute_error": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(var_power=1.5),
}
#: An arm with fewer events gets an exact test, if one is valid.
_FEW_EVENTS = 5
#: Sites with no more rows are conditioned on, since terms for them bias an odds ratio.
_SMALL_SITE = 20
#: The fewest subjects that one of our stored times may belong to.
_POOLED = 5


@dataclass
class Answers:
    """A method's answers to a design. What it cannot answer is absent."""

    #: The ends and p-value for the coefficient of "null", "real" or "a", and for the
    #: "difference" that "real" makes to the mean.
    intervals: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    #: (clean rows,) each one's mean or risk.
    predicted: np.ndarray | None = None
    #: (clean rows, 2) the ends round those, or NaN.
    ends: np.ndarray | None = None


def answer(design: Design) -> Answers:
    """Apply the method that suits the design."""
    factors, rows = design.factors, design.X.copy()
    rows[["null", "real"]] = rows[["null", "real"]].astype(float)
    rows = rows.assign(weight=design.weight, offset=design.offset, group=design.groups)
    if factors["loss"] == "survival":
        rows = rows.assign(y=design.y["event"].astype(int), time=design.y["time"])
    else:
        rows = rows.assign(y=design.y)
    rows = rows[design.is_clean].reset_index(drop=True)
    is_plain = factors["weights"] != "sampling" and design.groups is None
    method = _cox if factors["loss"] == "survival" else _glm
    try:
        with warnings.catch_warnings(action="ignore"):
            found = method(design, rows, is_plain)
    except (ConvergenceError, np.linalg.LinAlgError):
        found = Answers()

    has_exact = is_plain and factors["loss"] in ("log_loss", "poisson", "survival")
    is_random = factors["confounding"] == "none"
    is_random &= factors["empty cells"] != "site by arm"
    for arm in ("null", "real") if factors["loss"] in HAVE_EVENTS else ():
        fewest = (rows["y"] > 0).groupby(rows[arm]).sum().min()
        if factors["loss"] == "log_loss":
            fewest = min(fewest, (rows["y"] == 0).groupby(rows[arm]).sum().min())
        if fewest < _FEW_EVENTS and has_exact and is_random:
            found.intervals[arm] = _exact(factors["loss"], rows, arm)
        elif not fewest:
            # The estimate is infinite, and Wald's interval means nothing.
            found.intervals.pop(arm, None)
    return found


def _wald(estimate: float, variance: float, freedom: float) -> tuple[float, ...]:
    error = np.sqrt(variance)
    reach = stats.t.ppf(0.5 + LEVEL / 2, freedom) * error
    p_value = 2 * stats.t.sf(abs(estimate) / error, freedom)
    return estimate - reach, estimate + reach, p_value


def _coefficients(params: pd.Series, variances: Any, freedom: float) -> dict[str, Any]:
    variances = pd.Series(np.asarray(variances), params.index)
    return {
        name: _wald(params[name], variances[name], freedom)
        for name in ("null", "real", "a")
        if name in params and 0 < variances[name] < np.inf
    }


def _estimable(rows: pd.DataFrame) -> list[str]:
    """Return the columns that vary within some site."""
    most = rows.groupby("site")[["null", "real", "a", "b"]].nunique().max()
    return list(most.index[most > 1])


def _glm(design: Design, everyone: pd.DataFrame, is_plain: bool) -> Answers:
    loss, by_site = design.factors["loss"], everyone.groupby("site")["y"]
    # A site with no events, or nothing else, is fitted exactly and informs no slope.
    predicted = by_site.transform("mean").to_numpy(copy=True)
    is_used = np.ones(len(everyone), dtype=bool)
    if loss in HAVE_EVENTS:
        is_used = (predicted > 0) & ((predicted < 1) | (loss != "log_loss"))
    rows, family = everyone[is_used], FAMILIES[loss]
    columns = _estimable(rows)
    exog = rows[columns].join(pd.get_dummies(rows["site"], dtype=float))
    freedom = len(rows) - exog.shape[1]
    if freedom < 1 or not columns:
        return Answers()

    if loss == "absolute_error":
        fitted = sm.QuantReg(rows["y"], exog).fit()
    else:
        model = sm.GLM(
            rows["y"], exog, family, offset=rows["offset"], var_weights=rows["weight"]
        )
        options: dict[str, Any] = {} if is_plain else {"cov_type": "HC0"}
        if design.groups is not None:
            options = {"cov_type": "cluster", "cov_kwds": {"groups": rows["group"]}}
        fitted = model.fit(maxiter=25, tol=1e-6, **options)
    covariance = fitted.cov_params().to_numpy()
    if design.groups is not None:
        freedom = rows["group"].nunique() - 1
    elif not is_plain:
        covariance = covariance * len(rows) / freedom
    elif loss in ("log_loss", "poisson"):
        freedom = np.inf
    intervals = _coefficients(fitted.params, np.diag(covariance), freedom)
    if loss == "log_loss" and is_plain and by_site.size().mean() <= _SMALL_SITE:
        intervals = _conditional(rows, columns)

    def output(exog: pd.DataFrame) -> np.ndarray:
        return (exog @ fitted.params + rows["offset"]).to_numpy()

    if "real" in columns:
        share = rows["weight"].to_numpy() / everyone["weight"].sum()
        arms = exog.assign(real=0.0), exog.assign(real=1.0)
        means = [share @ family.fitted(output(arm)) for arm in arms]
        before, after = (
            (share * family.link.inverse_deriv(output(arm))) @ arm.to_numpy()
            for arm in arms
        )
        variance = (after - before) @ covariance @ (after - before)
        intervals["difference"] = _wald(means[1] - means[0], variance, freedom)
    predicted[is_used] = family.fitted(output(exog))
    variances = (exog.to_numpy() @ covariance * exog.to_numpy()).sum(axis=1)
    ends = np.full((len(everyone), 2), np.nan)
    ends[is_used] = family.fitted(
        np.array(_wald(output(exog), variances, freedom)[:2])
    ).T
    return Answers(intervals, predicted, ends)


def _conditional(rows: pd.DataFrame, columns: list[str]) -> dict[str, Any]:
    # Whitened, since the optimiser stalls on near copies.
    centred = rows[columns] - rows.groupby("site")[columns].transform("mean")
    back = np.linalg.inv(np.linalg.cholesky(centred.cov())).T
    model = ConditionalLogit(rows["y"], centred.to_numpy() @ back, groups=rows["site"])
    try:
        fitted = model.fit(disp=False)
    except ValueError:  # The information is singular, as under separation.
        return {}
    params = pd.Series(back @ np.asarray(fitted.params), columns)
    variances = np.diag(back @ np.asarray(fitted.cov_params()) @ back.T)
    return _coefficients(params, variances, np.inf)


def _exact(loss: str, rows: pd.DataFrame, arm: str) -> tuple[float, ...]:
    """Apply Fisher's test, or the binomial test of the treated's share of events."""
    if loss == "log_loss":
        table = pd.crosstab(rows[arm], rows["y"]).to_numpy()
        ends = stats.contingency.odds_ratio(table).confidence_interval(LEVEL)
        with np.errstate(divide="ignore"):
            return *np.log(ends), stats.fisher_exact(table).pvalue
    events = (rows["y"] * rows["weight"]).round().astype(int)
    if loss == "poisson":
        exposure = rows["weight"] * np.exp(rows["offset"])
        share = np.average(rows[arm], weights=exposure)
    else:
        times = rows["time"][events > 0]
        share = np.mean([rows[arm][rows["time"] >= time].mean() for time in times])
    test = stats.binomtest(events[rows[arm] > 0].sum(), events.sum(), share)
    return *(logit(test.proportion_ci(LEVEL)) - logit(share)), test.pvalue


def _cox(design: Design, rows: pd.DataFrame, is_plain: bool) -> Answers:
    events = rows.groupby("site")["y"].transform("sum")
    options: dict[str, Any] = {"weights_col": "weight", "robust": not is_plain}
    used = rows[events > 0]
    columns = _estimable(used)
    frame = used[[*columns, "time", "y", "weight"]]
    if events[events > 0].min() >= _FEW_EVENTS:
        frame = frame.join(pd.get_dummies(used["site"], drop_first=True, dtype=float))
    else:
        frame, options["strata"] = frame.join(used["site"]), "site"
    freedom = np.inf
    if design.groups is not None:
        frame, options["cluster_col"] = frame.join(used["group"]), "group"
        freedom = used["group"].nunique() - 1
    cox = CoxPHFitter().fit(
        frame, "time", "y", fit_options={"max_steps": 15}, **options
    )
    # The baseline is a step function, which lifelines would interpolate.
    steps = cox.baseline_cumulative_hazard_.loc[: design.horizon]
    baseline = steps.max().fillna(0)
    baseline = baseline[used["site"]].to_numpy() if cox.strata else baseline.iloc[0]
    predicted = np.zeros(len(rows))
    factor = cox.predict_partial_hazard(frame).to_numpy()
    predicted[events > 0] = -np.expm1(-baseline * factor)
    return Answers(
        _coefficients(cox.params_, cox.standard_errors_**2, freedom), predicted
    )


def kaplan_meier(design: Design) -> pd.DataFrame:
    """Return the cohort's curve at its times and on a grid, up to the last of them.

    The columns are "survival", its interval's "low" and "high", and the "tolerance":
    Greenwood's standard error, or the fall over five events if that is more.
    """
    event, time = design.y["event"].to_numpy(), design.y["time"].to_numpy()
    # The weights then add up to the effective number of subjects.
    weight = design.weight * design.weight.sum() / np.square(design.weight).sum()
    fitted = KaplanMeierFitter(alpha=1 - LEVEL).fit(time, event, weights=weight)
    table, curve = fitted.event_table, fitted.survival_function_.iloc[:, 0]
    terms = (
        table["observed"] / table["at_risk"] / (table["at_risk"] - table["observed"])
    )
    error = (curve * np.sqrt(terms.cumsum())).fillna(0)

    counts = pd.Series(event).groupby(time).sum().reindex(curve.index, fill_value=0)
    so_far = counts.cumsum()
    known = np.r_[0, so_far[counts > 0]], np.r_[1, curve[counts > 0]]
    falls = [abs(np.interp(so_far + k, *known) - curve) for k in (-_POOLED, _POOLED)]
    found = fitted.confidence_interval_.set_axis(["low", "high"], axis=1)
    found = found.assign(survival=curve, tolerance=np.max([error, *falls], axis=0))
    # Before any event, Greenwood's interval has no width. This is the exact one.
    exact = ((1 - LEVEL) / 2) ** (1 / table["at_risk"])
    found["low"] = found["low"].mask(so_far == 0, exact)
    grid = np.linspace(0, min(time.max(), 2 * design.horizon), 50)
    times = np.unique(np.r_[grid, design.horizon, time])
    return found.reindex(times, method="ffill")
