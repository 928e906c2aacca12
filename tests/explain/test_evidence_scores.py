"""The parts of the held-out test, on outputs whose errors are known."""

import numpy as np
import pytest
from scipy.special import expit

from epiattn_sklearn import SelfEpiAttentionClassifier
from epiattn_sklearn._estimators.wrappers import resolve
from epiattn_sklearn._explain.evidence.fold import Points
from epiattn_sklearn._explain.evidence.scores import ScoreTest
from epiattn_sklearn._glm.objectives import Classes, Target
from epiattn_sklearn._network.models.surfaces import tabulate
from tests.common import loans, quick


@pytest.mark.parametrize("cls", [None, SelfEpiAttentionClassifier])
def test_surfaces_are_mean_contributions(cls):
    X, y, _ = loans(200)
    model = (quick(cls) if cls else quick()).fit(X, y + (X.age > 27))
    found = resolve(model, X)
    fitted, values = found.fitted, found.values
    points = [np.unique(cells)[-3:] for cells in values.T]
    alone, surfaces = tabulate(fitted, points, values[:7])
    assert len(surfaces) == (20 if cls else 6)

    def term(column, cells):
        rows = values[:7].copy()
        rows[:, list(cells)] = list(cells.values())
        return fitted.contributions(rows)[:, column].mean(axis=0)

    for j, table in enumerate(alone):
        np.testing.assert_allclose(table[-1], term(j, {j: points[j][-1]}), atol=1e-12)
    for (a, b), table in surfaces.items():
        expected = term(b, {a: points[a][0], b: points[b][-1]})
        np.testing.assert_allclose(table[0, -1], expected, atol=1e-12)


def scores(wrong, *, true_size=0.0, repeats=1):
    """Return z in many samples, for a product of two correlated columns."""
    rng, found = np.random.default_rng(0), []
    for _ in range(150):
        a = rng.uniform(-2, 2, 600 // repeats)
        b = 0.7 * a + rng.uniform(-1, 1, len(a))
        truth = a**2 - 1 + b
        y = rng.random(len(a)) < expit(truth + true_size * a * b)
        rows = np.repeat(np.arange(len(a)), repeats)
        curves = [Points.of_numbers(v, 7).weights(v[rows]) for v in (a, b)]
        part = 0.2 * (a * b)[rows, None]
        output = wrong(truth, a)[rows, None] + part
        target = Target.of(y[rows] * 1, np.ones(len(rows)))
        test = ScoreTest(Classes(np.arange(2)), output, target, curves, rows)
        found.append(test.judge(part).z)
    return np.array(found)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda truth, a: truth,
        lambda truth, a: 0.5 * truth,
        lambda truth, a: truth + 2,
        lambda truth, a: truth - 0.3 * a**2,
    ],
    ids=["right", "shrunk", "shifted", "bent"],
)
def test_errors_in_the_main_effects_do_not_pass_for_an_interaction(wrong):
    z = scores(wrong)
    assert abs(z.mean()) < 0.5
    assert z.std() < 1.15
    assert (z > 1.645).mean() <= 0.08


def test_a_true_interaction_is_borne_out():
    assert scores(lambda truth, a: truth, true_size=1.0).mean() > 2


def test_copies_of_a_row_in_one_group_count_once():
    assert scores(lambda truth, a: truth, repeats=10).std() < 1.15
