"""The validation report: one HTML page about a fitted table model."""

import os
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from .._checks.messages import each_warning_once
from .._files import write_whole
from .._inspection.evidence import RelevanceEvidence
from .._wrappers import find_table
from ..plotting._overview import Overview
from ..plotting._scale import read_scale
from . import facts, page, scores, words
from .rows import read_groupings, read_scored

_MAX_CURVES = 48


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelReport:
    """The result of `model_report`. It shows in a notebook, and prints its summary.

    Attributes
    ----------
    summary : list of str
        The sentences with which the page opens.
    scores : DataFrame of shape (measures, 4)
        The ``model``'s scores with their intervals, ``low`` and ``high``, beside those
        of the best ``constant``.
    calibration : DataFrame of shape (bins, 5)
        The mean ``prediction``, what was ``observed`` with ``low`` and ``high``, and
        the number of ``rows``.
    groups : DataFrame
        Indexed by ``by``, ``group`` and ``measure``, with ``rows``, ``value``, ``low``
        and ``high``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, model_report
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0)
    >>> model = model.fit(X[::2], y[::2])
    >>> model_report(model, X[1::2], y[1::2]).to_html()[:15]
    '<!DOCTYPE html>'
    """

    summary: list[str]
    scores: pd.DataFrame
    calibration: pd.DataFrame
    groups: pd.DataFrame
    _page: str

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write the page to `path`, or return it if there is none.

        The page loads nothing from elsewhere and runs no script. It holds no single
        row, but it does show levels, ranges and the results of small groups.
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
) -> ModelReport:
    """Describe a fitted model and score it on these rows, as one page for a validator.

    The page has a summary in words, the data, scores beside those of a constant,
    calibration, the curves of up to 48 columns, constraints, any evidence, the
    abstention rule, results by group, and versions. Its intervals are at 95%, and take
    the rows to be independent.

    Parameters
    ----------
    model : estimator
        A fitted table estimator, bare or wrapped, as for `feature_relevance`.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them. They should have played no part in `fit`, which
        the report cannot check.
    y : array-like of shape (rows,)
        Their targets.
    by : column name, list of column names, or array-like of shape (rows,), optional
        What to report errors and coverage by, with at most 50 groups in each grouping.
        A classifier's are always reported by true class too.
    evidence : RelevanceEvidence, optional
        The result of `relevance_evidence` for this model.
    sample_weight : array-like of shape (rows,), optional
        Weights for the scores, calibration and groups, such as exposure. Only their
        ratios matter, and a row of weight 0 is left out.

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
    """
    estimator = find_table(model)
    scored = read_scored(model, X, y, sample_weight)
    groupings = read_groupings(by, X, scored)
    facts.check_evidence(evidence, scored)
    table, gain = scores.overall(scored)
    calibration = scored.outcomes.by_bin(scores.n_bins(scored))
    groups = scores.by_group(scored, groupings)
    # Of three or more classes, the curves are those of the last.
    output = read_scale(estimator, None, "factor" if scored.in_logs else "output")
    view = Overview(scored.fitted, scored.values, estimator, output, _MAX_CURVES)
    summary = words.summary(estimator, scored, table, gain, view, evidence)
    text = page.render(
        summary=summary,
        scored=scored,
        scores=table,
        calibration=calibration,
        groups=groups,
        view=view,
        evidence=evidence,
        data=facts.data(estimator, scored),
        constraints=facts.constraints(scored),
        abstention=words.abstention(scored),
        settings=facts.settings(model),
        versions=facts.versions(),
    )
    return ModelReport(
        summary=summary,
        scores=table,
        calibration=calibration,
        groups=groups,
        _page=text,
    )
