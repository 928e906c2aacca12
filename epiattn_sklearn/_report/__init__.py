"""The validation report: one HTML page about a fitted table model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from .._base.arguments import SHARE
from .._base.disclosure import MIN_ROWS
from .._base.files import write_whole
from .._base.messages import each_warning_once
from .._data.rows import WeightedRows
from .._estimators.survival import SurvivalEstimator
from .._estimators.wrappers import Resolved, resolve
from .._explain.evidence.result import RelevanceEvidence
from .._scorecard.model import ScorecardModel
from ..plotting._overview import Overview
from ..plotting._scale import read_scale
from . import facts, findings, page
from .kinds import AtHorizon, OfClasses, OfNumbers
from .rows import Scored, blurred_values, read_cells, read_groupings
from .scores import read_rivals

_MAX_CURVES = 48


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelReport:
    """The result of `model_report`. It shows in a notebook, and prints its summary.

    Attributes
    ----------
    summary : list of str
        The sentences with which the page opens: first the alerts, or that none arose.
    alerts : DataFrame of shape (alerts, 2)
        All that is wrong beyond chance. Each has a ``message`` and a ``kind``:
        "bound", "comparison", "calibration" or "balance". With few rows, none may be
        found although the model is poor, and the summary then says so.
    scores : DataFrame of shape (measures, 4)
        The ``model``'s scores with their intervals, ``low`` and ``high``, beside those
        of the best ``constant``.
    measures : DataFrame of shape (measures, 3)
        The ``value``, ``low`` and ``high`` of those that apply: the calibration
        intercept and slope, Gini, KS, and sensitivity and the like at the threshold.
    comparison : DataFrame
        Indexed by the ``name`` of each rival and ``measure``, with the ``difference``,
        ours less theirs, ``low`` and ``high``.
    balance : DataFrame
        As from `metrics.actual_vs_expected`, for every column and grouping, but with
        intervals that hold together at 97.5%. Three or more classes add the level
        ``class``. For a quantile, the means are shares of y below the prediction.
    calibration : DataFrame of shape (bins, 5)
        The mean ``prediction``, what was ``observed`` with ``low`` and ``high``, and
        the number of ``rows``.
    groups : DataFrame
        Indexed by ``by``, ``group`` and ``measure``, with ``rows``, ``value``, ``low``
        and ``high``.
    over_time : DataFrame
        For a survival model, indexed by ``by``, ``group`` and ``time``: the mean
        ``predicted`` risk, Kaplan and Meier's ``observed`` one with ``low`` and
        ``high``, and the number ``at_risk``, while that is five or more.

    Examples
    --------
    $half_of_iris
    >>> from epiattn_sklearn import model_report
    >>> model_report(model, X[1::2], y[1::2]).to_html()[:15]
    '<!DOCTYPE html>'
    """

    summary: list[str]
    scores: pd.DataFrame
    calibration: pd.DataFrame
    groups: pd.DataFrame
    alerts: pd.DataFrame = field(default_factory=pd.DataFrame)
    measures: pd.DataFrame = field(default_factory=pd.DataFrame)
    comparison: pd.DataFrame = field(default_factory=pd.DataFrame)
    balance: pd.DataFrame = field(default_factory=pd.DataFrame)
    over_time: pd.DataFrame = field(default_factory=pd.DataFrame)
    _page: str

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write the page to `path`, or return it if there is none.

        The page loads nothing from elsewhere and runs no script. It names levels, but
        leaves out groups of under five rows, and rounds values that so few hold.
        """
        if path is None:
            return self._page
        write_whole(Path(path).expanduser(), self._page.encode())
        return None

    def __repr__(self) -> str:
        return "\n".join(["Model report", *(f"- {line}" for line in self.summary)])

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        return (
            '<iframe title="Model report" sandbox="" '
            'style="width:100%;height:48em;border:1px solid #ccc" '
            f'srcdoc="{escape(self._page)}"></iframe>'
        )


@each_warning_once()
def model_report(
    model: Any,
    X: Any,
    y: Any,
    *,
    by: Any = None,
    evidence: RelevanceEvidence | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    compare: Mapping[Any, Any] | None = None,
    threshold: float | None = None,
    horizon: float | None = None,
) -> ModelReport:
    """Describe a fitted model and score it on these rows, as one page for a validator.

    The page opens with its verdict. It has the data, scores, calibration, actual
    against expected in every column, the curves of up to 48 columns or a scorecard in
    full, results by group, and whatever else applies. A calibrated model raises an
    alert in at most about one report in ten.

    Parameters
    ----------
    model : estimator
        A fitted table estimator, bare or wrapped, as for `feature_relevance`, or
        inside a `CalibratedClassifierCV`.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them. They should have played no part in `fit`, which
        the report cannot check.
    y : array-like of shape (rows,)
        Their targets, or for a survival model their events and times.
    by : column name, list of column names, or array-like of shape (rows,), optional
        What to report errors and coverage by, with at most 50 groups in each grouping.
        A classifier's are always reported by true class too.
    evidence : RelevanceEvidence, optional
        The result of `relevance_evidence` for this model.
    sample_weight : array-like of shape (rows,), optional
        Weights for all the measures, such as exposure. They are counts if the model
        has `frequency_weights`; otherwise only their ratios matter. A row of weight 0
        is left out.
    groups : array-like of shape (rows,), optional
        Rows of one group, such as a patient or a site, count as dependent in every
        interval and alert. Without it, all count as independent.
    compare : dict, optional
        Rivals by name. Each is a fitted model that takes X, or its predictions for X:
        numbers, (rows,), or probabilities, (rows, classes), in the order of
        `classes_`. Of two classes, the second's column is enough. A model that was
        fitted on only some of the named columns gets those. A rival of a survival model
        is one like scikit-survival's, or its risks of the event by the horizon.
    threshold : float, optional
        For two classes, the probability of the second from which a row is flagged,
        above 0 and below 1. By default it is that of any threshold classifier. For a
        survival model, it is a risk of the event by the horizon.
    horizon : float, optional
        For a survival model, which needs it: the time, in the unit of y, by which the
        risk of the event is scored. The curves are the hazard ratios at that time.

    Returns
    -------
    ModelReport
        Save it with ``to_html(path)``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from epiattn_sklearn import SelfEpiAttentionRegressor, model_report
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> X = X[["bmi", "sex"]]
    >>> model = SelfEpiAttentionRegressor(max_iter=2, random_state=0)
    >>> model = model.fit(X[:300], y[:300])
    >>> list(model_report(model, X[300:], y[300:], by="sex").scores)
    ['model', 'low', 'high', 'constant']
    >>> from sklearn.linear_model import LinearRegression
    >>> rival = LinearRegression().fit(X[:300], y[:300])
    >>> report = model_report(model, X[300:], y[300:], compare={"linear": rival})
    >>> list(report.comparison.loc["linear"].index)
    ['root mean squared error', 'mean absolute error']
    """
    n_given = X.shape[0] if hasattr(X, "shape") else len(X)
    are_counts = resolve(model, calibrated=True).estimator.frequency_weights
    kept = WeightedRows.read(
        sample_weight, n_given, are_counts=are_counts, groups=groups
    )
    if (n_rows := kept.weights.n_rows) < MIN_ROWS:
        raise ValueError(
            f"A report needs at least {MIN_ROWS} rows that count, and X has {n_rows}. "
            "Of fewer, it would give their outcomes away. Pass more rows."
        )
    if kept.groups is not None and kept.groups.min() == kept.groups.max():
        raise ValueError(
            "groups puts all the rows in one group, which gives no interval. Pass rows "
            "of several groups or, for a report on this group alone, no groups."
        )
    resolved, scored = _score(model, X, y, kept, threshold, horizon)
    estimator, groupings = resolved.estimator, read_groupings(by, X, scored)
    facts.check_evidence(evidence, scored)
    cells = read_cells(
        X, scored, groupings, is_transformed=resolved.rows is not resolved.X
    )
    found = findings.Findings(scored, cells, groupings, read_rivals(compare, X, scored))
    view = sheet = None
    if isinstance(scored.fitted, ScorecardModel):
        sheet = facts.sheet(scored.fitted)
    else:
        # Of three or more classes, the curves are those of the last.
        output = read_scale(estimator, None, "factor" if scored.in_logs else "output")
        view = Overview(
            scored.fitted, blurred_values(scored), estimator, output, _MAX_CURVES
        )
    data, opening = facts.data(estimator, scored), findings.opening(found)
    summary = findings.summary(estimator, scored, found, data, evidence)
    text = page.render(
        title=f"{type(estimator).__name__} for {scored.aim}",
        opening=opening,
        summary=summary,
        scored=scored,
        found=found,
        view=view,
        sheet=sheet,
        evidence=evidence,
        data=data,
        uncertain=facts.uncertain_cells(scored),
        edits=getattr(estimator, "edits_", ()),
        constraints=facts.constraints(scored),
        bounds=() if scored.selective is None else findings.bounds(scored),
        settings=facts.settings(resolved.layers),
        versions=facts.versions(),
    )
    return ModelReport(
        summary=opening + summary,
        alerts=found.alerts,
        scores=found.scores,
        measures=found.measures,
        comparison=found.comparison,
        balance=found.audit.cells,
        calibration=found.calibration,
        groups=found.groups,
        over_time=found.over_time,
        _page=text,
    )


def _score(
    model: Any, X: Any, y: Any, kept: WeightedRows, threshold: Any, horizon: Any
) -> tuple[Resolved, Scored]:
    """Check the rows, and predict them."""
    estimator = resolve(model, calibrated=True).estimator
    found = resolve(model, kept.take(X), calibrated=True)
    if threshold is not None:
        SHARE.check(threshold, "threshold")
        threshold = float(threshold)
    if isinstance(estimator, SurvivalEstimator):
        return found, AtHorizon(found, kept, y, horizon, threshold)
    if horizon is not None:
        raise ValueError(
            "horizon is a time of follow-up, and this is no survival model. Omit it."
        )
    if threshold is not None and len(getattr(estimator, "classes_", ())) != 2:
        raise ValueError(
            "threshold is a probability of the second of two classes, and this model "
            "does not have two. Omit it."
        )
    name = y.name if isinstance(getattr(y, "name", None), str) else None
    if hasattr(estimator, "classes_"):
        return found, OfClasses(found, kept, y, name, threshold)
    return found, OfNumbers(found, kept, y, name)
