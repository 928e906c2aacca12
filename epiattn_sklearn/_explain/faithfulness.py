"""Tests of whether the explanations describe what the model does."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_expit, log_softmax
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from .._base.arguments import COUNT
from .._base.batches import sample_by_value
from .._base.estimates import Estimate, Weights, mean_of
from .._base.messages import progress
from .._data.rows import WeightedRows
from .._data.tables.table import as_table
from .._estimators.base import model_of
from .._estimators.explanation import (
    Explanation,
    of_class,
    predicted_classes,
    values_of,
)
from .._estimators.wrappers import resolve
from .._glm.objectives import Prediction, Target
from .._glm.objectives.quantities import Quantities
from .._glm.shrinkage import FLAT
from .._glm.solver import Curvature, Expansion, Product, fit_glm
from .._network.models.table import TableModel
from .comparison import places, terms_by_method
from .shapley import coalition_values, read_background, shapley_values

_MAX_STEPS = 12
_PROBE_ROWS = 20_000
_PROBE_STEPS = 12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Faithfulness:
    """The result of `faithfulness`.

    Attributes
    ----------
    summary, deletion, losses : DataFrame
        As that function describes them.

    Examples
    --------
    $half_of_iris
    >>> from epiattn_sklearn import faithfulness
    >>> list(faithfulness(model, X[1::2], y[1::2], max_rows=2).summary)
    ['mean', 'low', 'high']
    """

    summary: pd.DataFrame
    deletion: pd.DataFrame
    losses: pd.DataFrame

    def __repr__(self) -> str:
        table = self.summary.to_string(float_format=self._digits)
        return f"Faithfulness, with 95% intervals\n{table}"

    def _repr_html_(self) -> str:
        table = self.summary.to_html(float_format=self._digits)
        return f"<p>Faithfulness, with 95% intervals</p>{table}"

    def _digits(self, number: float) -> str:
        return format(number, ".3f" if "log_loss" in self.losses else ".4g")


def faithfulness(
    model: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    background: Any = None,
    max_rows: int = 200,
) -> Faithfulness:
    """Test the explanations against the model's own behaviour.

    - *Do the features called important move the prediction?* Each row's features are
      deleted, that is, replaced by the background's, largest first: by relevance, by
      contribution, by SHAP value, and at random. Columns that are only context stay.
    - *Does the attention do anything?* Every gate is frozen at its mean over `X`.
    - *Does the attention hold the answer?* A cross-validated linear model of the same
      loss predicts y from context relevance alone, on at most 20,000 rows. If it does
      well, the gates carry evidence themselves, and a closed gate does not mean that
      nothing was read.

    Parameters
    ----------
    $model
    X : array-like of shape (rows, columns)
        Held-out rows, as `model` takes them.
    y : array-like of shape (rows,)
        Their targets.
    sample_weight : array-like of shape (rows,), optional
        As in ``fit``, such as the exposure of each rate. They are counts if the model
        has `frequency_weights`; otherwise only their ratios matter, and intervals rest
        on the effective number of rows. A row of weight 0 is as if absent.
    background : array-like of shape (background rows, columns), optional
        As in `shap_values`.
    max_rows : int, default=200
        Deletion is slow, so it uses a fixed random sample of this many rows.

    Returns
    -------
    Faithfulness
        An object of frames, which `plotting.plot_deletion` draws.

        deletion
            For each ``order`` and number of features ``deleted``: the mean absolute
            ``change`` of the output (for three or more classes, of the predicted
            class's), its 95% interval ``low`` to ``high``, and the ``log_loss`` that
            the changed output would have.
        losses
            The ``log_loss`` of the ``model``, of ``frozen gates``, of ``relevance
            alone`` (NaN if `y` has one class, or a class with one row), and of
            always giving the ``class shares`` of `y`.
        summary
            The ``mean``, ``low`` and ``high`` of each order's area under its deletion
            curve less random order's, and of each log loss less the model's.

        For a regressor, ``loss`` takes the place of ``log_loss``, and ``best constant``
        that of ``class shares``. It is the model's own loss in y's units: the squared
        or absolute error, the pinball loss or the deviance. Every rival keeps the
        model's `offset_column`.

    Examples
    --------
    $half_of_iris
    >>> from epiattn_sklearn import faithfulness
    >>> result = faithfulness(model, X[1::2], y[1::2], max_rows=5)
    >>> list(result.losses.index)
    ['model', 'frozen gates', 'relevance alone', 'class shares']
    """
    COUNT.check(max_rows, "max_rows")
    estimator, rows = resolve(model, X, gates_for="faithfulness").reached
    fitted, reference = model_of(estimator), read_background(model, background)
    table = as_table(rows)
    kept = WeightedRows.read(
        sample_weight, table.n_rows, are_counts=estimator.frequency_weights
    ).repeated(table.n_columns, at_random=True)
    explanation, objective = estimator.explain(kept.take(table.data)), fitted.objective
    y = objective.encode(kept.target(y), len(kept.origin), "y")
    weights = kept.weights.weight
    target = Target.of(y, weights)
    for column in fitted.roles.offsets:
        offset = explanation.contributions[:, column] / objective.step
        target = target._replace(offset=offset)

    chosen = sample_by_value(np.c_[values_of(explanation), y, weights], max_rows)
    sample = target.take(chosen)
    curves, areas = _deletion(fitted, explanation[chosen], sample, reference)
    is_number = isinstance(objective, Quantities)
    own = explanation.prediction if is_number else explanation.probability
    drawn = fitted.completed(values_of(explanation), np.asarray).swapaxes(0, 1)
    frozen = np.mean([*map(fitted.predict_with_mean_gates, drawn)], axis=0)
    # Row relevance holds the size of each term, which is evidence by design.
    gates = estimator.feature_relevance(kept.take(table.data), kind="context")
    losses = {
        "model": _losses(objective, own, target.values),
        "frozen gates": _losses(objective, frozen, target.values),
        "relevance alone": _probe(objective, gates.to_numpy(), target),
        "best constant" if is_number else "class shares": _constant(objective, target),
    }

    measure = _loss_name(objective)
    differences = {
        ("deletion area over random", order): _mean(
            areas[order] - areas["random"], sample.weight
        )
        for order in list(areas)[:-1]
    } | {
        (f"{measure.replace('_', ' ')} over model", name): _mean(
            losses[name] - losses["model"], weights
        )
        for name in list(losses)[1:]
    }
    summary = pd.DataFrame(differences, ["mean", "low", "high"]).T
    summary.index.names = ["measure", "of"]
    means = pd.Series({name: _mean(each, weights)[0] for name, each in losses.items()})
    return Faithfulness(
        summary=summary, deletion=curves, losses=means.to_frame(measure)
    )


def _mean(numbers: np.ndarray, weight: np.ndarray) -> Estimate:
    """Return the mean of the known numbers, with its 95% interval."""
    known = ~np.isnan(numbers)
    return mean_of(numbers[known], Weights.of(weight)[known])


def _loss_name(objective: Prediction) -> str:
    return "loss" if isinstance(objective, Quantities) else "log_loss"


def _losses(
    objective: Prediction, prediction: np.ndarray, target: np.ndarray
) -> np.ndarray:
    return objective.row_losses(prediction, target) * objective.loss_unit


def _deletion(
    fitted: TableModel, explanation: Explanation, sample: Target, background: np.ndarray
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Return the mean curves, and for each order the area under each row's curve."""
    (target, weights, _), features = sample, list(fitted.roles.features)
    values, predicted = values_of(explanation), predicted_classes(explanation)
    shapley, _ = shapley_values(fitted, values, background)
    values = fitted.filled(values).values
    sizes = terms_by_method(fitted, explanation, shapley)
    sizes["random"] = np.random.default_rng(0).random((len(values), len(features)))
    steps = np.arange(len(features) + 1)
    if len(features) > _MAX_STEPS:
        spaced = np.geomspace(1, len(features), _MAX_STEPS).round().astype(int)
        steps = np.union1d(0, spaced)

    ranks = np.stack([places(size) for size in sizes.values()], axis=1)
    outputs = []
    for row, rank in zip(progress(values, "Deletion"), ranks, strict=True):
        kept = np.ones((len(sizes) * len(steps), len(row)), dtype=bool)
        kept[:, features] = (rank[:, None] >= steps[:, None]).reshape(len(kept), -1)
        # Orders often pass through the same sets of features.
        distinct, which = np.unique(kept, axis=0, return_inverse=True)
        means = coalition_values(fitted, row, background, distinct)
        outputs.append(means[which.ravel()])

    curves, areas, objective = [], {}, fitted.objective
    each = np.split(np.array(outputs), len(sizes), axis=1)
    for order, output in zip(sizes, each, strict=True):
        followed = of_class(output, predicted)
        change = np.abs(followed - followed[:, :1])
        areas[order] = np.trapezoid(change, steps / len(features), axis=1)
        if isinstance(objective, Quantities):
            loss = _losses(objective, objective.link(output), target[:, None])
        elif output.ndim == 2:
            loss = -log_expit(output * (2 * target[:, None] - 1))
        else:
            loss = -of_class(log_softmax(output, axis=2), target)
        curves += [
            (order, step, *_mean(moved, weights), np.average(lost, weights=weights))
            for step, moved, lost in zip(steps, change.T, loss.T, strict=True)
        ]
    names = ["order", "deleted", "change", "low", "high", _loss_name(objective)]
    return pd.DataFrame(curves, columns=names), areas


def _output_losses(
    objective: Prediction, outputs: np.ndarray, target: Target
) -> np.ndarray:
    """Return each row's loss at outputs, (rows or 1, outputs), and its offset."""
    draws = (outputs + target.offset[:, None]).T[None]
    return _losses(objective, objective.predict(draws, link_first=False), target.values)


def _constant(objective: Prediction, target: Target) -> np.ndarray:
    """Return each row's loss under the best model that reads the offset alone."""
    y, weight, offset = target
    if isinstance(objective, Quantities) or (offset.any() and np.ptp(y)):
        return _output_losses(
            objective, objective.baseline(target, len(y))[None], target
        )
    return np.asarray(-np.log(np.bincount(y, weight)[y] / weight.sum()))


def _probe(objective: Prediction, relevance: np.ndarray, target: Target) -> np.ndarray:
    """Return each row's out-of-fold loss from relevance alone, or NaN if not used."""
    losses = np.full(len(relevance), np.nan)
    chosen = sample_by_value(np.c_[relevance, *target], _PROBE_ROWS)
    strata = objective.strata(target.values[chosen])
    counts = np.unique(strata, return_counts=True)[1]
    if len(counts) < 2 or counts.min() < 2:
        return losses
    scaler = StandardScaler().fit(relevance, sample_weight=target.weight)
    design = np.c_[scaler.transform(relevance), np.ones(len(relevance))]
    folds = StratifiedKFold(min(5, counts.min()), shuffle=True, random_state=0)
    for train, held in ((chosen[a], chosen[b]) for a, b in folds.split(chosen, strata)):
        outputs = design[held] @ _ridge(objective, design[train], target.take(train))
        losses[held] = _output_losses(objective, outputs, target.take(held))
    return losses


def _ridge(objective: Prediction, design: np.ndarray, target: Target) -> np.ndarray:
    """Fit a GLM with standard normal priors, but on its last column: the constant."""
    variance = np.append(np.ones(design.shape[1] - 1), FLAT)
    start = np.zeros((len(variance), objective.n_outputs))
    start[-1] = objective.baseline(target, len(design))

    def precondition(at: Expansion) -> Product:
        curvature = Curvature(design, at.weight * at.quadratic.curvature)
        return curvature.posterior(variance)[0]

    return fit_glm(
        design,
        objective,
        target._replace(weight=target.weight / target.weight.mean()),
        variance,
        start=start,
        precondition=precondition,
        max_steps=_PROBE_STEPS,
    ).coefficients
