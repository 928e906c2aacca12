"""Rows that tie are answered together, so `coverage` is met or exceeded."""

import numpy as np
import pandas as pd
import pytest

from epiattn_sklearn import SelfEpiAttentionClassifier, UncertaintyAttentionRegressor

LEVELS = pd.DataFrame({"kind": ["a", "b", "c"]})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("cls", "criteria"),
    [
        (SelfEpiAttentionClassifier, ["probability", "epistemic", "std"]),
        (UncertaintyAttentionRegressor, ["std", "aleatoric", "epistemic"]),
    ],
)
def test_coverage_is_met_on_a_column_of_three_levels(cls, criteria, seed):
    rng = np.random.default_rng(seed)
    level = np.arange(600) % 3
    y = rng.normal(1.5 - level / 2, 1 + level)
    y = y > 0 if cls is SelfEpiAttentionClassifier else y
    model = cls(max_iter=5, random_state=seed).fit(LEVELS.iloc[level], y)
    for criterion in criteria:
        for coverage in 0.1, 0.4, 0.7, 0.8:
            _, withheld = model.predict_with_abstain(
                LEVELS, coverage=coverage, criterion=criterion, return_mask=True
            )
            assert 1 - withheld.mean() >= coverage
    withheld = model.predict_with_abstain(LEVELS, coverage=0.4, return_mask=True)[1]
    assert withheld.tolist() == [False, False, True]
