"""Held-out tests of which columns matter, and of which change another's effect."""

from .pooling import relevance_evidence
from .result import RelevanceEvidence

__all__ = ["RelevanceEvidence", "relevance_evidence"]
