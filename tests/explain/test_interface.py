"""A model that is no network can be examined through `AdditiveModel` alone."""

import numpy as np
import pytest

from epiattn_sklearn._estimators.wrappers import resolve
from epiattn_sklearn._explain import shapley
from epiattn_sklearn._explain.drift.histograms import of_batch, of_training
from epiattn_sklearn._explain.drift.impact import impacts
from epiattn_sklearn._explain.effects import Bands, effect_tables, points_of
from epiattn_sklearn._network.models.interface import AdditiveModel
from tests.common import loans

SLOPES = np.array([2.0, 0.0, -0.1, 0.0, 0.0])


class Lines:
    """A linear model on the columns of a fitted one."""

    intercept, covariance, is_context = np.float64(1), None, np.zeros(5, bool)

    row_model = None
    member_terms, filled = AdditiveModel.member_terms, AdditiveModel.filled

    def __init__(self, other):
        for name in ("schema", "roles", "objective", "grid", "histograms"):
            setattr(self, name, getattr(other, name))

    def contributions(self, values):
        return np.nan_to_num(values) * SLOPES

    def output(self, values, *, noisy=True):
        return self.intercept + self.contributions(values).sum(axis=1)


@pytest.fixture
def lines(fitted):
    found = resolve(fitted["EpiAttentionClassifier"], loans(300)[0])
    return Lines(found.fitted), found.values


def test_its_shapley_values_are_its_centred_terms(lines):
    model, values = lines
    terms = model.contributions(values)
    found = shapley.shapley_values(model, values[:3], values)[0]
    np.testing.assert_allclose(found, terms[:3] - terms.mean(axis=0), atol=1e-12)


def test_its_effects_have_its_slopes(lines):
    model, values = lines
    ((_, table),) = effect_tables(
        Bands(model), values, {0: points_of(model, values, 0)}
    )
    assert np.polyfit(table.value, table.effect, 1)[0] == pytest.approx(2)


def test_its_drift_moves_the_output_by_the_slope(lines):
    model, values = lines
    moved = values.copy()
    moved[:, 0] = np.abs(moved[:, 0]).clip(max=values[:, 0].max())
    batch = of_batch(model, [moved], np.ones(300), 300)
    pairs = list(zip(of_training(model, 300), batch, strict=True))
    found, _ = impacts(model, moved, pairs, np.ones(5, bool), np.random.default_rng(0))
    assert found[0] == pytest.approx(2 * (moved - values)[:, 0].mean(), abs=0.05)
