"""The stage that fits the model of the row."""

from dataclasses import replace

import numpy as np
import torch

from ..._data.tables import resolve_columns
from ..cells.copula import Copula
from ..cells.model import RowModel
from ..models.table import TableModel
from ..training import Settings
from .data import Fitted, TrainingData

#: The effect of a missing value is learnt from this many rows, or this share of them.
_TEACHING_ROWS, _TEACHING_SHARE = 10, 0.05


def read_impute(data: TrainingData, settings: Settings) -> np.ndarray:
    """Flag the columns of X that may be inferred."""
    columns = np.arange(data.rows.n_columns)
    if isinstance(settings.impute, bool | np.bool_):
        return np.full(len(columns), settings.impute)
    return np.isin(columns, resolve_columns(settings.impute, data.rows, "impute"))


def learn_row_model(
    model: TableModel, fitted: Fitted, data: TrainingData, settings: Settings
) -> RowModel | None:
    """Describe the rows, strongest columns first, unless they are too few to tell.

    A stream keeps the copula of its largest chunk.
    """
    schema, grid, roles = model.schema, model.grid, model.roles
    earlier = model.row_model
    assert fitted.importances is not None
    importance = fitted.importances[schema.positions]
    if earlier and earlier.n_rows >= data.n_observed:
        copula: Copula | None = earlier.copula
    else:
        values = np.where(~grid.numeric & (data.values < 0), np.nan, data.values)
        order = np.argsort(-importance, kind="stable").tolist()
        copula = Copula.learn(
            model.plain(values), data.target.weight, grid.numeric, _dates(model), order
        )
    if copula is None:
        return earlier
    n_rows = max(fitted.n_rows_seen, data.n_observed)
    missing = model.histograms[grid.starts[:-1]]
    is_held = np.array(roles.directions) != 0
    is_held[list(roles.offsets)] = True
    return RowModel(
        copula,
        n_rows=max(data.n_observed, earlier.n_rows if earlier else 0),
        error_rate=float(settings.cell_error_rate) * (settings.architecture != "paper"),
        is_level=torch.tensor(~grid.numeric),
        # Half a row less, since the shares are rounded.
        seldom_missing=torch.tensor(
            missing < min((_TEACHING_ROWS - 0.5) / n_rows, _TEACHING_SHARE)
        ),
        is_allowed=torch.tensor(read_impute(data, settings)[schema.positions]),
        is_held=torch.tensor(is_held),
        importance=torch.tensor(importance / importance.max()),
    )


def let_dates_move_on(model: TableModel) -> None:
    """Keep mere lateness from making a row novel: in use, every row's date is later."""
    high = model.support.high.copy()
    last = np.where(np.isnan(high), -np.inf, high).argmax(axis=1)
    dates = np.flatnonzero(_dates(model))
    high[dates, last[dates]] = np.inf
    model.support = replace(model.support, high=high)


def _dates(model: TableModel) -> np.ndarray:
    return np.array([kind == "date" for kind in model.schema.kinds])
