"""Seeded properties over generated tables."""

import datetime as dt
import json
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from epiattn_sklearn._data.tables import Schema

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)

CELLS = [
    st.floats(allow_nan=False, allow_infinity=False),
    st.integers(-(2**53), 2**53),
    st.booleans(),
    st.sampled_from(["a", "b", "B", "é", "a b", "$x$", " "]),
    st.dates(dt.date(1700, 1, 1), dt.date(2200, 1, 1)),
    st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2200, 1, 1)),
    st.timedeltas(dt.timedelta(-9999), dt.timedelta(9999)),
    st.decimals(-1000, 1000, places=2),
]


@st.composite
def tables(draw):
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    n_rows = draw(st.sampled_from([1, 5, 120]))
    columns = {}
    for j, cells in enumerate(draw(st.lists(st.sampled_from(CELLS), min_size=1))[:4]):
        pool = draw(st.lists(cells | st.none(), min_size=1, max_size=6))
        columns[f"c{j}"] = [pool[i] for i in rng.integers(len(pool), size=n_rows)]
    return columns


@seeded
@given(columns=tables(), named=st.sampled_from([None, [0]]))
def test_the_library_and_the_row_order_do_not_matter(fit, libraries, columns, named):
    reference = fit(libraries[0](columns), named)
    backwards = {name: cells[::-1] for name, cells in columns.items()}
    for library in libraries:
        model = fit(library(backwards), named)
        assert model.schema.to_state() == reference.schema.to_state()
        assert_array_equal(model.values[::-1], reference.values)
        assert_array_equal(reference.encode(library(columns)), reference.values)


@seeded
@given(columns=tables())
def test_a_row_is_read_alike_alone_and_the_frame_is_untouched(frame, fit, columns):
    X = frame(**columns)
    model = fit(X)
    first = {name: cells[:1] for name, cells in columns.items()}
    assert_array_equal(model.encode(frame(**first)), model.values[:1])
    chunks = model.schema.encode_chunks(model.table, 59)
    assert_array_equal(np.vstack(list(chunks)), model.values)
    model.values[:] = 0
    assert X.equals(frame(**columns))


@seeded
@given(
    cents=st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=30),
    marks=st.sampled_from([("", "."), (",", "."), (".", ","), (" ", ","), ("", ",")]),
)
def test_written_amounts_are_read_back_exactly(fit, cents, marks):
    rewrite = str.maketrans({",": marks[0], ".": marks[1]})
    cells = [f"{cent / 100:,.2f}".translate(rewrite) for cent in cents]
    with pytest.warns(UserWarning, match="numbers as text"):
        model = fit(pd.DataFrame({"a": cells}))
    assert_array_equal(model.values[:, 0], np.array(cents) / 100)


@settings(seeded, max_examples=300)
@given(st.lists(st.text("0129.,-/: e$%aN", max_size=10), min_size=1, max_size=4))
def test_any_text_is_encoded_or_refused_by_name(fit, cells):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model = fit(pd.DataFrame({"a": cells}))
        except ValueError as error:
            model, caught = None, [error]
    for problem in caught:
        assert str(getattr(problem, "message", problem)).startswith("Column 'a'")
    if model:
        state = json.loads(json.dumps(model.schema.to_state(), allow_nan=False))
        assert_array_equal(Schema.from_state(state).encode(model.table), model.values)
        assert not np.isinf(model.values).any()
