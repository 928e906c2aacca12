import numpy as np
import pandas as pd
import pytest

from epiattn_sklearn import EpiAttentionRegressor
from tests.common import quick


@pytest.fixture(scope="module")
def counts(small):
    X = small[0]
    return quick(EpiAttentionRegressor, loss="poisson").fit(X, np.exp(X["a"]))


@pytest.mark.parametrize("kind", [2, 3, "counts"])
@pytest.mark.parametrize(
    "rows", [3, -1, slice(2, 6), [5, 3, 3], pd.Series(np.arange(20) % 3 == 0)]
)
def test_some_rows_of_an_explanation_explain_those_rows(small, epi, counts, kind, rows):
    model, X = epi.get(kind, counts), small[0][:20].copy()
    X.iloc[3, 1] = "moon"
    with pytest.warns(UserWarning, match="unseen"):
        whole = model.explain(X)
    kept = np.atleast_1d(np.arange(20)[rows])
    part, lines = whole[rows], (5 * kept[:, None] + np.arange(5)).ravel()
    pd.testing.assert_frame_equal(part.top(5), whole.top(5).iloc[lines])
    np.testing.assert_array_equal(part.output, whole.output[kept])
    field = "prediction" if kind == "counts" else "probability"
    np.testing.assert_array_equal(getattr(part, field), getattr(whole, field)[kept])
    assert "Explanation of" in repr(part)


def test_an_index_that_is_no_position_is_refused(small, epi):
    explanation = epi[2].explain(small[0][:4])
    for key in "a", 1.5, (0, 1), True:
        with pytest.raises(TypeError, match="positions of rows"):
            explanation[key]
    assert len(list(explanation)) == 4
    assert explanation[[]].to_frame().shape == (0, 5)
    assert "0 rows" in repr(explanation[:0])


@pytest.mark.parametrize("rows", [0, slice(None)])
def test_it_displays_as_a_table_in_which_markup_stays_text(awkward, rows):
    model, X, _ = awkward
    explanation = model.explain(X)[rows]
    page = explanation._repr_html_()
    assert "<table" in page
    assert "<b>" not in page
    assert "&lt;b&gt;" in page
    terms = explanation.contributions[:10].ravel()
    assert f"{terms[np.abs(terms).argmax()]:.4g}" in repr(explanation)


def test_factors_multiply_to_the_prediction(small, epi, counts):
    explanation = counts.explain(small[0])
    product = explanation.to_frame(factors=True).prod(axis=1)
    np.testing.assert_allclose(
        np.exp(explanation.intercept) * product, counts.predict(small[0])
    )
    with pytest.raises(ValueError, match="factors only"):
        epi[3].explain(small[0]).to_frame(factors=True)
