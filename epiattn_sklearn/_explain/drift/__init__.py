"""Compare new rows with the histograms that a model keeps of its training rows."""

from .report import drift_report

__all__ = ["drift_report"]
