"""Rounding that hides the values of a few rows, and keeps their distribution."""

import numpy as np
import pytest

from epiattn_sklearn._base.disclosure import blur, blurred_knots, mixture, summary

RNG = np.random.default_rng(0)
COLUMNS = {
    "normal": RNG.normal(size=200),
    "stray": np.append(RNG.random(50), 1e9),
    "whole": RNG.integers(100, size=300) * 1.0,
    "every whole number": np.arange(-20.0, 21),
    "tenths": RNG.integers(80, size=200) / 10,
    "nearly constant": np.append(np.zeros(50), 7.31),
    "three rows": np.array([0.0, 2, 5]),
    "huge": RNG.uniform(-1, 1, 30) * 1.7e308,
}
each_column = pytest.mark.parametrize("cells", COLUMNS.values(), ids=COLUMNS)


@each_column
@pytest.mark.parametrize("decimal", [False, True])
@pytest.mark.parametrize("way", [-1, 1])
def test_only_what_few_rows_hold_moves_and_never_onto_such_a_value(cells, way, decimal):
    values, counts = np.unique(cells, return_counts=True)
    moved = blur(values, cells, way, decimal=decimal)
    np.testing.assert_array_equal(moved == values, counts >= 5)
    assert (way * moved >= way * values).all()
    assert np.isfinite(moved).all()
    assert not np.isclose(moved[:, None] / 2, values[counts < 5] / 2, 1e-9, 0).any()


@pytest.mark.parametrize("decimal", [False, True])
def test_an_extreme_value_leaves_only_its_size(decimal):
    columns = (np.append(COLUMNS["normal"], v) for v in np.linspace(1e6, 2e6, 50))
    assert len({blur(v[-1:], v, decimal=decimal).item() for v in columns}) <= 4


@each_column
def test_knots_span_the_rows(cells):
    knots = blurred_knots(np.unique(cells), cells)
    assert knots[0] <= cells.min() < knots[1]
    assert knots[-2] < cells.max() <= knots[-1]


def test_units_do_not_matter():
    cells = COLUMNS["whole"]
    other = 1.8 * cells + 32
    np.testing.assert_allclose(blur(other, other), 1.8 * blur(cells, cells) + 32)


def test_a_summary_keeps_the_quantiles_and_the_ties():
    sample = np.append(RNG.exponential(size=700), np.full(300, 0.5))
    found, places = summary(sample), np.linspace(0.01, 0.99, 50)
    assert not np.isin(found, sample[:700]).any()
    assert np.mean(found == 0.5) == pytest.approx(0.3, abs=0.003)
    for limit in np.quantile(sample, places):
        assert np.mean(found <= limit) == pytest.approx(
            np.mean(sample <= limit), abs=0.006
        )
    np.testing.assert_array_equal(summary(found), found)


def test_weights_and_mixtures_give_each_part_its_share():
    low, high = RNG.random(100), 5 + RNG.random(100)
    weighted = summary(np.append(low, high), np.repeat([1, 3], 100))
    for found in weighted, mixture(summary(low), summary(high), 0.25):
        assert np.mean(found < 3) == pytest.approx(0.25, abs=0.003)
