"""Figures. Each function takes `ax` and returns a `Plot` with the numbers drawn."""

from ._abstention import (
    plot_outcomes,
    plot_relevance_spread,
    plot_reliability,
    plot_risk_coverage,
    plot_spread,
)
from ._common import Plot

__all__ = [
    "Plot",
    "plot_outcomes",
    "plot_relevance_spread",
    "plot_reliability",
    "plot_risk_coverage",
    "plot_spread",
]
