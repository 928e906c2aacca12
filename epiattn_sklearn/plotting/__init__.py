"""Figures. Each function takes `ax` and returns a `Plot` with the numbers drawn."""

from ._abstention import (
    plot_outcomes,
    plot_reliability,
    plot_risk_coverage,
    plot_spread,
)
from ._cells import plot_uncertain_cells
from ._checks import plot_deletion, plot_drift, plot_shap_comparison
from ._common import Plot
from ._contrast import plot_contrast
from ._effects import plot_effect
from ._evidence import plot_evidence, plot_pair
from ._overview import plot_model
from ._relevance import plot_relevance, plot_relevance_by_group, plot_relevance_spread
from ._scorecard import plot_scorecard
from ._survival import plot_hazard_ratio, plot_relevance_over_time, plot_survival
from ._timeline import plot_timeline
from ._validation import (
    plot_actual_vs_expected,
    plot_calibration_curve,
    plot_decision_curve,
    plot_lift,
)
from ._waterfall import plot_waterfall

__all__ = [
    "Plot",
    "plot_actual_vs_expected",
    "plot_calibration_curve",
    "plot_contrast",
    "plot_decision_curve",
    "plot_deletion",
    "plot_drift",
    "plot_effect",
    "plot_evidence",
    "plot_hazard_ratio",
    "plot_lift",
    "plot_model",
    "plot_outcomes",
    "plot_pair",
    "plot_relevance",
    "plot_relevance_by_group",
    "plot_relevance_over_time",
    "plot_relevance_spread",
    "plot_reliability",
    "plot_risk_coverage",
    "plot_scorecard",
    "plot_shap_comparison",
    "plot_spread",
    "plot_survival",
    "plot_timeline",
    "plot_uncertain_cells",
    "plot_waterfall",
]
