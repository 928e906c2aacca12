"""Classifiers that say which features mattered, and when not to trust the answer."""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "EpiAttentionClassifier": "_estimators.classifiers",
    "SelfEpiAttentionClassifier": "_estimators.classifiers",
    "UncertaintyAttentionClassifier": "_estimators.classifiers",
    "SelectiveClassifier": "_estimators.selective",
    "Explanation": "_explanation",
    "explain": "_inspection.reach",
    "feature_relevance": "_inspection.reach",
    "predict_with_abstain": "_inspection.reach",
    "shap_values": "_inspection.shapley",
    "compare_with_shap": "_inspection.comparison",
    "faithfulness": "_inspection.faithfulness",
    "relevance_stability": "_inspection.stability",
    "gate_drivers": "_inspection.context",
    "context_embedding": "_inspection.context",
    "relevance_by_group": "_inspection.groups",
    "SequenceAttentionClassifier": "_estimators.sequence",
    "SequenceBinner": "_estimators.binner",
    "SiameseEpiAttentionEncoder": "_estimators.siamese",
    "save": "_persistence",
    "load": "_persistence",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
