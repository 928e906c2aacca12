"""The model of the row, against the normal distribution's formulas."""

import numpy as np
import pytest
import torch
from scipy.stats import norm

from epiattn_sklearn._network.cells.copula import N_DRAWS, Copula
from epiattn_sklearn._network.cells.normal import Conditional
from epiattn_sklearn._network.cells.scores import MAX_SCORES


def related(n_rows, n_columns=5, seed=0):
    """Return positive numbers whose logs have correlations of 0.96."""
    rng = np.random.default_rng(seed)
    common = rng.normal(size=(n_rows, 1))
    return np.exp(0.5 * common + 0.1 * rng.normal(size=(n_rows, n_columns)))


def learn(values, weight=None, levels=()):
    columns = np.arange(values.shape[1])
    weight = np.ones(len(values)) if weight is None else weight
    numeric = ~np.isin(columns, levels)
    return Copula.learn(values, weight, numeric, columns < 0, columns.tolist())


def draws_of(copula, values, error_rate=0.005):
    return copula.draw(copula.given(torch.tensor(values)), error_rate)


@pytest.fixture(scope="module")
def normal():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(7, 9))
    scores = np.where(rng.random((40, 7)) < 0.4, np.nan, rng.normal(size=(40, 7)))
    scores[0], scores[1] = np.nan, 1.0
    return root @ root.T, scores


def test_unknown_scores_have_the_schur_complement(normal):
    covariance, scores = normal
    precision = torch.tensor(np.linalg.inv(covariance))
    state = Conditional.given(torch.tensor(scores), precision)
    for row, mean, directions in zip(scores, state.mean, state.directions, strict=True):
        u, k = np.isnan(row), ~np.isnan(row)
        slopes = covariance[u][:, k] @ np.linalg.inv(covariance[k][:, k])
        np.testing.assert_allclose(mean[u], slopes @ row[k], atol=1e-10)
        np.testing.assert_array_equal(mean[k], row[k])
        expected = covariance[u][:, u] - slopes @ covariance[k][:, u]
        found = (directions.T @ directions).numpy()
        np.testing.assert_allclose(found[u][:, u], expected, atol=1e-10)


def test_a_residual_is_given_the_other_known_scores_alone(normal):
    covariance, scores = normal
    precision = torch.tensor(np.linalg.inv(covariance))
    state = Conditional.given(torch.tensor(scores), precision)
    for row, found in zip(scores, state.residuals(precision)[0], strict=True):
        k = ~np.isnan(row)
        marginal = np.linalg.inv(covariance[k][:, k])
        expected = marginal @ row[k] / np.sqrt(marginal.diagonal())
        np.testing.assert_allclose(found[k], expected, atol=1e-10)


def test_scores_can_become_unknown_one_at_a_time(normal):
    covariance, scores = normal
    precision, scores = torch.tensor(np.linalg.inv(covariance)), torch.tensor(scores)
    state = Conditional.given(scores.nan_to_num(), precision)
    for column in torch.eye(7, dtype=torch.bool):
        state = state.without(scores.isnan() & column, precision)
    expected = Conditional.given(scores, precision)
    torch.testing.assert_close(state.mean, expected.mean)
    torch.testing.assert_close(state.variance, expected.variance)


def test_scores_are_normal_scores_and_go_on_beyond_the_rows():
    margins = learn(related(20_000, 1)).margins
    truth = np.linspace(-5, 5, 21)
    cells = torch.tensor(np.exp(np.hypot(0.5, 0.1) * truth))[:, None]
    found = margins.of(cells)[:, 0].numpy()
    np.testing.assert_allclose(found[6:-6], truth[6:-6], atol=0.05)
    assert (np.diff(found) > 0).all()
    assert found[0] < -3
    assert found[-1] > 4.5


def test_a_drawn_cell_is_one_that_its_column_can_hold():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.poisson(0.5, 500), rng.integers(0, 3, 500)]) * 1.0
    margins = learn(values, levels=[1]).margins
    common = values[values[:, 0] < 2]
    np.testing.assert_array_equal(
        margins.cells(margins.of(torch.tensor(common))), common
    )
    drawn = margins.cells(torch.tensor(rng.normal(size=(200, 3))))
    assert np.isin(drawn, range(6)).all()


def test_draws_have_the_conditional_mean_and_variance():
    copula, rows = learn(related(2000)), related(10, seed=1)
    rows[:, :3] = np.nan
    state = copula.given(torch.tensor(rows))
    scores = copula.draw(state, 0.0).scores
    assert scores.shape[1] == N_DRAWS
    torch.testing.assert_close(scores.mean(dim=1), state.mean)
    torch.testing.assert_close(scores.var(dim=1, correction=0), state.variance)


def test_conditional_intervals_hold_new_cells():
    copula, rows = learn(related(1000)), related(4000, seed=1)
    truth = copula.margins.of(torch.tensor(rows))[:, 0]
    rows[:, 0] = np.nan
    state = copula.given(torch.tensor(rows))
    errors = (truth - state.mean[:, 0]).abs() / state.variance[:, 0].sqrt()
    assert 0.87 < (errors < norm.ppf(0.95)).double().mean() < 0.94


@pytest.mark.parametrize("n_strays", [0, 10])
def test_slips_are_found_and_their_neighbours_spared(n_strays):
    training, rows = related(1000), related(500, seed=1)
    training[:n_strays, 0] = 9999
    copula = learn(training)
    assert (draws_of(copula, rows).probability >= 0.1).any(dim=1).double().mean() < 0.02
    rows[:, :2] *= [10, 0.1]
    probability = draws_of(copula, rows).probability.mean(dim=0)
    assert probability[:2].min() > 0.9
    assert probability[2:].max() < 0.02


def test_two_copies_share_the_suspicion():
    values = related(2000, 1).repeat(2, axis=1)
    high, low = np.quantile(values[:, 0], [0.9, 0.1])
    draws = draws_of(learn(values), np.array([[high, low]]))
    np.testing.assert_allclose(draws.probability[0], 0.5, atol=0.05)
    assert draws.is_wrong[0].sum(dim=0).tolist() == [N_DRAWS / 2] * 2


def test_weights_choose_the_rows_that_are_described():
    rng = np.random.default_rng(0)
    a = rng.normal(size=2000)
    sign = np.repeat([1, -1], 1000)
    values = np.column_stack([a, sign * a + 0.1 * rng.normal(size=2000)])
    for heavy in 1, -1:
        copula = learn(values, np.where(sign == heavy, 1000.0, 1.0))
        mean = copula.given(torch.tensor([[1.0, np.nan]], dtype=torch.double)).mean
        assert mean[0, 1] == pytest.approx(heavy, abs=0.15)


def test_a_wide_table_keeps_its_first_columns():
    values = np.random.default_rng(0).normal(size=(50, 3000))
    assert learn(values).margins.column.tolist() == list(range(MAX_SCORES))


def test_rows_that_do_not_vary_have_no_copula():
    assert learn(np.full((100, 2), [1.0, np.nan])) is None
