"""Figures of what held-out rows support."""

from typing import Any

import numpy as np
import pandas as pd

from .._base.arguments import COUNT
from .._base.messages import counted
from .._data.grouping import level_words, top_counts
from .._explain.evidence.result import RelevanceEvidence, levels_of, refit_of
from ._common import BESIDE, Axes, Plot, add_legend, check_result, get_axes, label_rows
from ._effects import Panel
from ._style import BLUE, PALETTE, colour_slots, plain, series_style, shorten

_LABEL = 28


def plot_evidence(
    evidence: RelevanceEvidence, *, max_pairs: int = 15, ax: Axes | None = None
) -> Plot:
    """Draw the strength of each supported pair, or say that there is none.

    Parameters
    ----------
    evidence : RelevanceEvidence
        The result of `relevance_evidence`.
    max_pairs : int, default=15
        How many of the strongest pairs to draw.
    $ax_and_returned_plot
        Its ``data`` holds the rows of ``evidence.pairs`` that were drawn.

    Examples
    --------
    $iris
    >>> from epiattn_sklearn import relevance_evidence
    >>> evidence = relevance_evidence(model, X, y, cv=2, random_state=0)
    >>> list(plot_evidence(evidence).data)
    ['context', 'feature', 'strength', 'p_value', 'supported']
    """
    check_result(evidence, RelevanceEvidence, "relevance_evidence")
    COUNT.check(max_pairs, "max_pairs")
    supported = evidence.pairs[evidence.pairs["supported"]]
    data = supported.head(max_pairs)
    ax = get_axes(ax, size=(7.0, 1.5 + 0.32 * max(len(data), 1)))
    shown = f"; the strongest {len(data)}" if len(data) < len(supported) else ""
    ax.set_title(
        f"{len(supported):,} of {counted(len(evidence.pairs), 'pair')} supported at a "
        f"false discovery rate of {evidence.fdr:g}{shown}",
        loc="right" if len(data) else "center",
        fontsize="medium",
    )
    if not len(data):
        words = "No evidence that any context changes a feature's effect"
        ax.text(0.5, 0.5, words, ha="center", va="center", transform=ax.transAxes)
        ax.set_axis_off()
        return Plot(ax, data)

    places = np.arange(len(data))
    bars = ax.barh(places, data["strength"], height=0.65, color=BLUE)
    p_values = [f"p = {p:.1g}" if p > 1e-99 else "p < 1e-99" for p in data["p_value"]]
    ax.bar_label(bars, p_values, padding=4, fontsize="small")
    labels = [
        f"{plain(feature, max_length=_LABEL)} by {plain(context, max_length=_LABEL)}"
        for context, feature in zip(data["context"], data["feature"], strict=True)
    ]
    label_rows(ax, labels)
    ax.set_xlim(0, 1.25 * data["strength"].max())
    unit = refit_of(evidence).objective.unit_name
    ax.set_xlabel(f"Strength of the joint effect, in {unit}")
    return Plot(ax, data)


def plot_pair(
    evidence: RelevanceEvidence, context: Any, feature: Any, *, ax: Axes | None = None
) -> Plot:
    """Draw a feature's effect in each level or range of a context column.

    Each curve is a mean over the refitted models, drawn over the values that its
    level holds, and centred so that curves of one shape coincide.
    Special values are diamonds, beside the curves. The title says whether the
    difference is supported.

    Parameters
    ----------
    evidence : RelevanceEvidence
        The result of `relevance_evidence`.
    context, feature : str
        As for its ``by_level``. Up to eight levels are drawn: those with most values
        of the feature.
    $ax_and_returned_plot
        Its ``data`` has the ``level``, ``value`` and ``effect`` of each point.

    Examples
    --------
    $iris
    >>> from epiattn_sklearn import relevance_evidence
    >>> evidence = relevance_evidence(model, X, y, cv=2, random_state=0)
    >>> list(plot_pair(evidence, X.columns[0], X.columns[2]).data)
    ['level', 'value', 'effect']
    """
    check_result(evidence, RelevanceEvidence, "relevance_evidence")
    levels, label = levels_of(evidence, context, feature)
    table, curves = levels.table, levels.curves
    counts = (table["rows"] * (1 - table["gaps"])).round().astype(int).to_numpy()
    owner = table.index.get_indexer(
        pd.Index(curves["level"], dtype=object, tupleize_cols=False)
    )
    present = np.unique(owner)
    drawn = present[top_counts(counts[present], len(PALETTE))]
    kind = np.where(levels.is_special, "code", "value")
    points = curves.assign(kind=kind, low=np.nan, high=np.nan, owner=owner)
    points = points[np.isin(owner, drawn)].reset_index(drop=True)

    ax, fitted = get_axes(ax, size=(7.5, 4.2)), refit_of(evidence)
    panel = Panel(ax, points, [] if levels.numeric else list(points["value"].unique()))
    slots, lines, names = colour_slots(table.index, fitted.schema, context), [], []
    for level, curve in points.groupby("owner"):
        lines.append(
            panel.draw(curve, "effect", series_style(slots[level]), marker="D")
        )
        words = shorten(level_words(table.index[level]), 50)
        names.append(f"{words} ({counted(counts[level], 'row')})")
    title = plain(context, max_length=_LABEL)
    # The layout leaves a little too little room beside the special values.
    room = {"borderaxespad": 0, "borderpad": 1.5}
    add_legend(panel.side, lines, names, title=title, **BESIDE, **room)
    ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    ax.set_xlabel(plain(feature, max_length=2 * _LABEL) + panel.unit)
    of_class = "" if label is None else f" for class {plain(label, max_length=_LABEL)}"
    ax.set_ylabel(f"Effect on the output{of_class}, in {fitted.objective.unit_name}")

    both = evidence.pairs[["context", "feature"]].isin([str(context), str(feature)])
    supported = evidence.pairs.loc[both.all(axis=1), "supported"].item()
    verdict = "Held-out rows support" if supported else "No evidence of"
    ax.set_title(f"{verdict} a difference between the curves", fontsize="medium")
    return Plot(ax, points[list(curves)])
