"""Shapley values of a fitted model's output.

A coalition's value is the mean output over background rows, with the coalition's
columns taken from the row explained.

shap's own explainers are not called. They reseed NumPy's global generator, give a row
different values in different batches, and skip a cell that is merely close to the
background's, as timestamps and tiny numbers are, so that the values fail to add up.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import comb

from .._base.batches import sample_by_value
from .._base.messages import progress, some
from .._estimators.explanation import of_class
from .._estimators.shap_format import as_shap
from .._estimators.wrappers import resolve
from .._network.models.interface import AdditiveModel, Filled
from .._network.models.table import TableModel
from .._scorecard.model import ScorecardModel
from ..nn._ambient import plain_torch
from .impacts import Impacts

#: Up to this many columns, every coalition is evaluated.
EXACT_COLUMNS = 8
#: Otherwise at least this many orders of the columns are, each in both directions.
MIN_ORDERS = 100
_BLOCK_CELLS = 2**20
_TYPICAL_ROWS, _MAX_BACKGROUND = 100, 1_000
if TYPE_CHECKING:
    import shap


def read_background(
    model: Any, rows: Any, argument: str = "background", limit: int = _MAX_BACKGROUND
) -> np.ndarray:
    """Return the values of the user's background rows, or made-up ones for None."""
    if rows is None:
        return np.asarray(resolve(model).fitted.typical_rows(_TYPICAL_ROWS))
    if (rows.shape if hasattr(rows, "shape") else np.shape(rows))[:1] == (0,):
        raise ValueError(
            f"{argument} has no rows. Widen the filter that selects them, or leave it "
            "out to compare with rows that are spread as in training."
        )
    try:
        values = resolve(model, rows).values
    except (TypeError, ValueError) as error:
        error.add_note(f"This is about {argument}, which must be rows like those of X.")
        raise
    return values[sample_by_value(values, limit)]


def shapley_values(
    fitted: AdditiveModel,
    values: np.ndarray,
    background: np.ndarray,
    quick_for: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, (rows, columns[, classes]), and how far each may be off.

    A closed form is used wherever there is one. With `quick_for`, a class for each row,
    only those classes' values are returned, and they may be `Impacts`' estimates. No
    other method states an error. Inferred cells are filled in first.
    """
    filled, roles = fitted.filled(values), fitted.roles
    values, rest = filled.values, averaging(fitted, values, filled)
    one_apart = len(roles.context) == 1 and not roles.features_are_context
    if isinstance(fitted, ScorecardModel):
        found = fitted.shapley(values, background)
    elif not roles.context or values.shape[1] == 1:
        found = fitted.contributions(values) - fitted.contributions(background).mean(0)
    elif isinstance(fitted, TableModel) and one_apart:
        order = np.argsort([*sorted([*roles.features, *roles.offsets]), *roles.context])
        found = with_context_grouped(fitted, values, background, 0 * rest)[:, order]
    elif isinstance(fitted, TableModel) and quick_for is not None:
        with plain_torch():
            rows = Impacts(fitted, background).estimate(values, quick_for)
            found = np.array(list(progress(rows, "Reasons", len(values))))
        return found[:, 0] + of_class(rest, quick_for), found[:, 1]
    else:
        solve = _enumerated if values.shape[1] <= EXACT_COLUMNS else _sampled
        each = progress(values, "SHAP values")
        found = np.array([solve(fitted, row, background) for row in each])
    found = found + rest if quick_for is None else of_class(found + rest, quick_for)
    return found, np.zeros(found.shape)


def averaging(fitted: AdditiveModel, values: np.ndarray, filled: Filled) -> np.ndarray:
    """Return how far the answers' terms lie from those of the filled rows."""
    rest = np.zeros(values.shape + np.shape(fitted.intercept))
    if (rows := filled.is_averaged).any():
        terms = [fitted.terms(v).contributions for v in fitted.split(values[rows])]
        rest[rows] = np.concatenate(terms) - fitted.contributions(filled.values[rows])
    return rest


def coalition_values(
    fitted: AdditiveModel, row: np.ndarray, background: np.ndarray, kept: np.ndarray
) -> np.ndarray:
    """Return the value of each coalition in `kept`, a mask (coalitions, columns)."""
    size = max(1, _BLOCK_CELLS // background.size)
    means = []
    for start in range(0, len(kept), size):
        mixed = np.where(kept[start : start + size, None], row, background)
        output = fitted.output(mixed.reshape(-1, len(row)))
        means.append(output.reshape(mixed.shape[:2] + output.shape[1:]).mean(axis=1))
    return np.concatenate(means)


def _enumerated(
    fitted: AdditiveModel, row: np.ndarray, background: np.ndarray
) -> np.ndarray:
    n_columns = len(row)
    kept = (np.arange(2**n_columns)[:, None] >> np.arange(n_columns) & 1).astype(bool)
    means = coalition_values(fitted, row, background, kept)
    shares = []
    for column in range(n_columns):
        without = np.flatnonzero(~kept[:, column])
        weight = 1 / (n_columns * comb(n_columns - 1, kept[without].sum(axis=1)))
        shares.append(weight @ (means[without + 2**column] - means[without]))
    return np.array(shares)


def _sampled(
    fitted: AdditiveModel, row: np.ndarray, background: np.ndarray
) -> np.ndarray:
    """Walk from each background row to `row`, changing one column at a time.

    The steps of a walk add up to the whole difference, so the estimate does too.
    Walking each order backwards as well makes it exact for pairwise interactions.
    """
    n_columns = len(row)
    starts = background.repeat(-(-MIN_ORDERS // len(background)), axis=0)
    # Latin squares, so that one background row's walks give a column different turns.
    rng, square = np.random.default_rng(0), np.arange(n_columns)
    cycles = (square + square[: len(starts), None]) % n_columns
    squares = [
        rng.permutation(square)[cycles][:, rng.permutation(square)]
        for _ in range(0, len(starts), n_columns)
    ]
    turns = np.concatenate(squares)[: len(starts)]
    turns = np.concatenate([turns, n_columns - 1 - turns])
    first = np.concatenate([fitted.output(starts)] * 2)
    starts = np.concatenate([starts, starts])

    # A cell that is the same at both ends needs no step.
    differs = (starts != row) & ~(np.isnan(starts) & np.isnan(row))
    walk, column = np.nonzero(differs)
    column = column[np.lexsort((turns[walk, column], walk))]
    after = np.empty((len(walk), *first.shape[1:]))
    size = max(1, _BLOCK_CELLS // n_columns)
    for at in range(0, len(walk), size):
        walks, columns = walk[at : at + size], column[at : at + size]
        changed = turns[walks] <= turns[walks, columns][:, None]
        after[at : at + size] = fitted.output(np.where(changed, row, starts[walks]))

    before = np.roll(after, 1, axis=0)
    begins = np.diff(walk, prepend=-1) > 0
    before[begins] = first[walk[begins]]
    totals = np.zeros((n_columns, *first.shape[1:]))
    np.add.at(totals, column, after - before)
    return totals / len(starts)


def with_context_grouped(
    fitted: TableModel, values: np.ndarray, background: np.ndarray, rest: np.ndarray
) -> np.ndarray:
    """Return (rows, features + 1[, classes]), with the context as the last player.

    An offset counts among the features. `rest` is the result of `averaging`.

    A feature's term depends on that feature and the context alone. It is a game of
    two players, in which each gets the mean of what it adds first and adds second.
    """
    offsets = list(fitted.roles.offsets)
    features = sorted([*fitted.roles.features, *offsets])
    neither = fitted.contributions(background).mean(axis=0)
    batches, results = fitted.crossed_terms(values, background), []
    total = -(-len(values) // fitted.batch_rows)
    for both, feature_alone, context_alone in progress(batches, "SHAP values", total):
        own = (both - context_alone + feature_alone - neither) / 2
        own[:, offsets] = (both - neither)[:, offsets]
        own = own[:, features]
        shared = (both - neither).sum(axis=1) - own.sum(axis=1)
        results.append(np.concatenate([own, shared[:, None]], axis=1))
    found = np.concatenate(results)
    found[:, :-1] += rest[:, features]
    found[:, -1] += rest[:, list(fitted.roles.context)].sum(axis=1)
    return found


def shap_values(
    model: Any, X: Any, *, background: Any = None, group_context: bool = False
) -> "shap.Explanation":
    """Share out how far each row's output lies from the background's mean output.

    The output is that of `explain`: log-odds for two classes, centred logits for more,
    and for a regressor the prediction, or its log under a log link.
    The values always add up to it. They are exact for up to 8 columns, with
    `group_context`, and wherever `reasons` is. Otherwise they are estimated from at
    least 100 orders of the columns, at a cost of about 200 predictions for each column
    of each row.

    An inferred cell of `X` is filled in first, and is marked in shap's plots. The
    background's cells are taken as given.

    Results repeat, and a row's values do not depend on the rest of `X`. A run that
    lasts more than five seconds shows a progress bar.

    Parameters
    ----------
    $model
    $rows
    background : array-like of shape (background rows, columns), optional
        Rows like `X`, whose cells stand in for a column that is left out. About 100
        training rows are best; time grows with their number. Of more than 1,000, a
        fixed random sample of 1,000 is used. A model keeps no training rows, so the
        default is 100 made-up ones in which each column, independently of the others,
        is spread as in training.
    group_context : bool, default=False
        Count all context columns as one, named ``context`` and placed last. The values
        then have a closed form, which is far quicker. No column may be both context
        and feature.

    Returns
    -------
    shap.Explanation of shape (rows, columns) or (rows, columns, classes)
        For the columns that the model uses. Plot one class as ``result[:, :, k]``.

    Examples
    --------
    $context_switch
    >>> from epiattn_sklearn import shap_values
    >>> import numpy as np
    >>> X = task.data
    >>> result = shap_values(model, X[:5], background=X[:100], group_context=True)
    >>> result.shape, result.feature_names[-1]
    ((5, 17), 'context')
    >>> total = result.base_values + result.values.sum(axis=1)
    >>> np.allclose(total, model.explain(X[:5]).output)
    True
    """
    found = resolve(model, X, gates_for="group_context=True" if group_context else None)
    fitted, values = found.fitted, found.values
    roles = fitted.roles
    shared = [fitted.schema.names[j] for j in roles.context if j in roles.features]
    if group_context and shared:
        raise ValueError(
            "group_context=True needs context apart from the features, but here "
            f"{some(shared)} play both roles: a column cannot be a player on its own "
            "and part of the context too. Use group_context=False, or fit a model "
            "whose context_columns and feature_columns do not overlap."
        )
    reference = read_background(model, background)
    filled = fitted.filled(values)
    if group_context:
        rest, grouped = averaging(fitted, values, filled), roles.context
        terms = with_context_grouped(fitted, filled.values, reference, rest)
    else:
        terms, grouped = shapley_values(fitted, values, reference)[0], None
    base, classes = fitted.output(reference).mean(axis=0), fitted.objective.classes
    return as_shap(
        terms, base, values, filled.inferred, fitted.schema, classes, grouped
    )
