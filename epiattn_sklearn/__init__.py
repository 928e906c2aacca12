"""Estimators that say which features mattered, and when not to trust the answer."""

# Above the imports, since saved files record it.
__version__ = "0.3.0"

from . import datasets, metrics, nn, plotting
from ._attribution.context import context_embedding, gate_drivers
from ._attribution.groups import relevance_by_group
from ._attribution.methods import explain, feature_relevance, predict_with_abstain
from ._attribution.reasons import reasons
from ._attribution.shapley import shap_values
from ._drift import drift_report
from ._estimators.binner import SequenceBinner
from ._estimators.classifiers import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
)
from ._estimators.regressors import (
    EpiAttentionRegressor,
    SelfEpiAttentionRegressor,
    UncertaintyAttentionRegressor,
)
from ._estimators.selective import SelectiveClassifier
from ._estimators.sequence import SequenceAttentionClassifier
from ._estimators.siamese import SiameseEpiAttentionEncoder
from ._estimators.survival import EpiAttentionSurvival, SelfEpiAttentionSurvival
from ._explanation import Explanation
from ._inspection.comparison import ShapComparison, compare_with_shap
from ._inspection.evidence import RelevanceEvidence, relevance_evidence
from ._inspection.faithfulness import Faithfulness, faithfulness
from ._inspection.stability import relevance_stability
from ._intervals.contrast import contrast
from ._intervals.estimates import confidence_interval, effects
from ._onnx.export import to_onnx
from ._persistence import load, save
from ._report import ModelReport, model_report
from ._scorecard.estimators import ScorecardClassifier, ScorecardRegressor
from ._scorecard.sql import to_sql
from ._sequence_explanation import SequenceExplanation

__all__ = [
    "EpiAttentionClassifier",
    "EpiAttentionRegressor",
    "EpiAttentionSurvival",
    "Explanation",
    "Faithfulness",
    "ModelReport",
    "RelevanceEvidence",
    "ScorecardClassifier",
    "ScorecardRegressor",
    "SelectiveClassifier",
    "SelfEpiAttentionClassifier",
    "SelfEpiAttentionRegressor",
    "SelfEpiAttentionSurvival",
    "SequenceAttentionClassifier",
    "SequenceBinner",
    "SequenceExplanation",
    "ShapComparison",
    "SiameseEpiAttentionEncoder",
    "UncertaintyAttentionClassifier",
    "UncertaintyAttentionRegressor",
    "compare_with_shap",
    "confidence_interval",
    "context_embedding",
    "contrast",
    "datasets",
    "drift_report",
    "effects",
    "explain",
    "faithfulness",
    "feature_relevance",
    "gate_drivers",
    "load",
    "metrics",
    "model_report",
    "nn",
    "plotting",
    "predict_with_abstain",
    "reasons",
    "relevance_by_group",
    "relevance_evidence",
    "relevance_stability",
    "save",
    "shap_values",
    "to_onnx",
    "to_sql",
]
