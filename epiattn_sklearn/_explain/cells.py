"""The cells that are missing, unseen, or at odds with the rest of their row."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._data.tables import Schema, read_table
from .._estimators.table import as_given
from .._estimators.wrappers import resolve
from .._network.models.audit import describe_cells
from .._network.models.hazards import HazardModel, log_factors, of_period
from .._network.models.table import TableModel


def uncertain_cells(model: Any, X: Any) -> pd.DataFrame:
    """List the cells not to trust, with what they should be and whether that matters.

    These are unseen levels, missing values in a column that training seldom saw empty,
    and numbers that conflict with the rest of their row. All are listed, whichever of
    them `impute` and `cell_error_rate` let the predictions replace. No y is needed.

    Parameters
    ----------
    model : estimator
        A fitted table network, for survival too, bare or wrapped.
    $rows

    Returns
    -------
    DataFrame of shape (cells, 8)
        Indexed as the rows, in their order. A row with no such cell has no line.

        - ``column``, and the ``value`` that was given.
        - ``kind``: "missing", "unseen" or "conflict".
        - ``probability``: that the cell is wrong. A conflict is listed from 0.1, and
          the other kinds have 1.
        - ``expected``: the median, or the likeliest level, given the rest of the row.
          ``low`` and ``high`` are a 90% interval, which a level does not have. Dates
          are given as dates. No level is expected where a rare one is likeliest.
        - ``impact``: the range of the output over the cell's plausible values and its
          given one, on the scale of `explain`. It is the largest over three or more
          classes, and over time for a log hazard.

        The last four are missing for a column that the model of the row leaves out.

    Raises
    ------
    TypeError
        For a scorecard, which has no model of the row.
    ValueError
        If the model was fitted before release 0.4, or on too few rows.

    Examples
    --------
    $iris
    >>> from epiattn_sklearn import uncertain_cells
    >>> X.loc[60, "petal length (cm)"] *= 10
    >>> uncertain_cells(model, X[55:65])[["column", "value", "kind"]]
                   column value      kind
    60  petal length (cm)  35.0  conflict
    """
    return find_cells(model, X)[0]


def find_cells(model: Any, X: Any) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the result of `uncertain_cells`, and the position of each line's row."""
    found = resolve(model, X)
    fitted = found.fitted
    if not isinstance(fitted, TableModel):
        raise TypeError(
            f"A {type(found.estimator).__name__} takes every cell as given, and has no "
            "model of the row to judge cells by. Pass the network that it came from."
        )
    if fitted.row_model is None:
        raise ValueError(
            "This model has no model of the row to judge cells by. It was fitted "
            "before release 0.4, or on too few rows that differ. Fit it again, on at "
            "least 20 rows."
        )
    output: Any = fitted.output
    if isinstance(fitted, HazardModel):
        output, fitted = partial(log_factors, fitted), of_period(fitted, 0)
    schema, table = fitted.schema, read_table(found.rows, found.estimator, reset=False)
    values = schema.encode(table, quiet=True)
    cells = describe_cells(fitted, values, output)
    row, column = cells.pop("row"), cells["column"]
    cells["column"] = np.array(schema.names, dtype=object)[column]
    given = as_given(schema, table, values)
    names = "value", "expected", "low", "high"
    shown = {name: _decode(schema, column, cells[name], given) for name in names}
    for at in np.flatnonzero(cells["kind"] == "unseen"):
        shown["value"][at] = given[column[at]][row[at]]
    # Or pandas would make dates of all the missing values, were one of them a date.
    frame = pd.DataFrame(cells).assign(**pd.DataFrame(shown, dtype=object))
    return frame.set_axis(row if table.index is None else table.index[row]), row


def _decode(
    schema: Schema, column: np.ndarray, values: np.ndarray, given: dict[int, Any]
) -> np.ndarray:
    """Return cells of several columns as objects, with dates in the zone of X's."""
    found = np.empty(len(values), dtype=object)
    for j in np.unique(column).tolist():
        cells = pd.Series(schema.decode_column(j, values[column == j]))
        if schema.kinds[j] == "date" and given[j]:
            zone = next(iter(given[j].values())).tzinfo
            cells = cells.dt.tz_localize("UTC").dt.tz_convert(zone)
        found[column == j] = cells.to_numpy(dtype=object)
    return found
