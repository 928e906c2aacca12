"""Estimators that say which features mattered, and when not to trust the answer."""

# Above the imports, since saved files record it.
__version__ = "0.4.0"

from . import datasets, metrics, nn, plotting
from ._base import migrations as _migrations
from ._base.messages import InputWarning, ReliabilityWarning, UnseenWarning
from ._estimators.binner import SequenceBinner
from ._estimators.classifiers import (
    EpiAttentionClassifier,
    SelfEpiAttentionClassifier,
    UncertaintyAttentionClassifier,
)
from ._estimators.docstrings import fill_docstrings as _fill_docstrings
from ._estimators.explanation import Explanation
from ._estimators.regressors import (
    EpiAttentionRegressor,
    SelfEpiAttentionRegressor,
    UncertaintyAttentionRegressor,
)
from ._estimators.selective import SelectiveClassifier
from ._estimators.sequence import SequenceAttentionClassifier, SequenceExplanation
from ._estimators.siamese import SiameseEpiAttentionEncoder
from ._estimators.survival import EpiAttentionSurvival, SelfEpiAttentionSurvival
from ._explain.cells import uncertain_cells
from ._explain.comparison import ShapComparison, compare_with_shap, relevance_stability
from ._explain.contrast import contrast
from ._explain.drift.report import drift_report
from ._explain.evidence.pooling import relevance_evidence
from ._explain.evidence.result import RelevanceEvidence
from ._explain.faithfulness import Faithfulness, faithfulness
from ._explain.groups import context_embedding, gate_drivers, relevance_by_group
from ._explain.intervals import confidence_interval, effects
from ._explain.methods import (
    explain,
    feature_relevance,
    predict_survival_function,
    predict_with_abstain,
)
from ._explain.reasons import reasons
from ._explain.shapley import shap_values
from ._io.models import load, save
from ._io.onnx.export import to_onnx
from ._io.sql import to_sql
from ._report import ModelReport, model_report
from ._scorecard.estimators import ScorecardClassifier, ScorecardRegressor

_migrations.register_old_paths(__name__)

__all__ = [
    "EpiAttentionClassifier",
    "EpiAttentionRegressor",
    "EpiAttentionSurvival",
    "Explanation",
    "Faithfulness",
    "InputWarning",
    "ModelReport",
    "RelevanceEvidence",
    "ReliabilityWarning",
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
    "UnseenWarning",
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
    "predict_survival_function",
    "predict_with_abstain",
    "reasons",
    "relevance_by_group",
    "relevance_evidence",
    "relevance_stability",
    "save",
    "shap_values",
    "to_onnx",
    "to_sql",
    "uncertain_cells",
]

_fill_docstrings(globals(), vars(metrics), vars(plotting))
