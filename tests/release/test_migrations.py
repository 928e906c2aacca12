"""What the fixtures' recorded outputs do not show of earlier releases."""

import pickle

import numpy as np
import pytest

from epiattn_sklearn import load, relevance_evidence
from tests.common import loans, quick
from tests.release.make_fixtures import FIXTURES, as_sequences, result_numbers

# Releases wrote these into pickles of survival functions, SHAP values, binned readings,
# scorers and other kinds of evidence than those among the fixtures.
RELEASED = [
    "_attribution.methods.feature_relevance",
    "_estimators.hazard.HazardAtTime",
    "_estimators.survival.SurvivalFunction",
    "_explanation.shap_format._Moment",
    "_models.hazards.HazardModel",
    "_networks.gates.PilotGate",
    "_objectives.hazards.Hazards",
    "_objectives.periods.Periods",
    "_report.ModelReport",
    "_sequences.arrays.labelled",
    "_shap_format._Moment",
    "_tables.sequences.labelled",
    "_validation.measures.gini_coefficient",
    "metrics.neg_aurc_scorer",
]


@pytest.mark.parametrize("path", RELEASED)
def test_pickle_finds_a_released_name(path):
    module, _, name = path.rpartition(".")
    assert callable(pickle.loads(f"cepiattn_sklearn.{module}\n{name}\n.".encode()))


@pytest.mark.parametrize("name", ["EpiAttention", "SequenceAttention"])
def test_format_1_allows_half_a_range_either_side_and_empty_rows(name):
    model = load(FIXTURES / "format_1" / f"{name}Classifier.safetensors")
    X = loans(300)[0]
    low, high = X.debt.min(), X.debt.max()
    reach = (high - low) / 2
    debts = [high + 0.99 * reach, high + 1.01 * reach, low - 1.01 * reach, low]
    rows = X[:16].assign(debt=np.repeat(debts, 4))
    rows = rows.reindex(range(20))  # The last four are empty.
    rows = as_sequences(rows) if name == "SequenceAttention" else rows[::4]
    novel = model.predict_uncertainty(rows)
    assert novel["novel"].tolist() == [False, True, True, False, False]


def test_evidence_is_pickled_as_state_with_no_torch_object():
    X, y, _ = loans(300)
    evidence = relevance_evidence(quick(), X, y, cv=2, random_state=0)
    written = pickle.dumps(evidence)
    assert b"torch" not in written
    opened = pickle.loads(written)
    assert result_numbers(opened) == result_numbers(evidence)
    assert opened.by_level("city", "debt").equals(evidence.by_level("city", "debt"))
