"""Tests of whether the explanations describe what the model does."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_expit, log_softmax
from sklearn.linear_model import LogisticRegression, QuantileRegressor, TweedieRegressor
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from .._attribution import games
from .._attribution.background import read_background
from .._attribution.summaries import mean_interval, of_class, places, predicted_codes
from .._checks.arguments import COUNT
from .._checks.messages import progress
from .._estimators.base import model_of
from .._explanation import Explanation, cells_of
from .._models.table import TableModel
from .._objectives import Prediction, Target
from .._objectives.quantities import Quantities
from .._splits.samples import fixed_sample
from .._wrappers import reach_table

_MAX_STEPS = 12
_PROBE_ROWS = 20_000
#: A quantile regression is a linear program, whose time grows fast with the rows.
_QUANTILE_ROWS = 2_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Faithfulness:
    """The result of `faithfulness`.

    Attributes
    ----------
    summary, deletion, losses : DataFrame
        As that function describes them.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, faithfulness
    >>> X, y = load_iris(return_X_y=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0)
    >>> model = model.fit(X[::2], y[::2])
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
    model: Any, X: Any, y: Any, *, background: Any = None, max_rows: int = 200
) -> Faithfulness:
    """Test the explanations against the model's own behaviour.

    - *Do the features called important move the prediction?* Each row's features are
      deleted, that is, replaced by the background's, largest first: by relevance, by
      contribution, by SHAP value, and at random. Columns that are only context stay.
    - *Does the attention do anything?* Every gate is frozen at its mean over `X`.
    - *Does the attention hold the answer?* A cross-validated linear model of the same
      loss predicts y from relevance alone, on at most 20,000 rows (2,000 for a median
      or quantile). If it does well, the gates carry evidence themselves, and a closed
      gate does not mean that nothing was read.

    Parameters
    ----------
    model : estimator
        A fitted table estimator, bare or wrapped, as for `feature_relevance`.
    X : array-like of shape (rows, columns)
        Held-out rows, as `model` takes them.
    y : array-like of shape (rows,)
        Their targets.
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
        that of ``class shares``. It is the model's own loss in y's units, with all rows
        weighed alike: the squared or absolute error, the pinball loss or the deviance.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, faithfulness
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0)
    >>> model = model.fit(X[::2], y[::2])
    >>> result = faithfulness(model, X[1::2], y[1::2], max_rows=5)
    >>> list(result.losses.index)
    ['model', 'frozen gates', 'relevance alone', 'class shares']
    """
    COUNT.check(max_rows, "max_rows")
    estimator, rows = reach_table(model, X)
    fitted, reference = model_of(estimator), read_background(model, background)
    explanation = estimator.explain(rows)
    target = fitted.objective.encode(y, len(explanation.output), "y")

    curves, areas = _deletion(fitted, explanation, target, reference, max_rows)
    objective, relevance = fitted.objective, explanation.relevance.to_numpy()
    frozen = fitted.predict_with_mean_gates(cells_of(explanation).values)
    if isinstance(objective, Quantities):
        best = objective.baseline(Target.of(target, np.ones(len(target))), len(target))
        constant = objective.decode(objective.as_target(best)).repeat(len(target))
        plain = {"best constant": _losses(objective, constant, target)}
        own = explanation.prediction
    else:
        plain = {"class shares": -np.log(np.bincount(target)[target] / len(target))}
        own = explanation.probability
    losses = {
        "model": _losses(objective, own, target),
        "frozen gates": _losses(objective, frozen, target),
        "relevance alone": _probe(objective, relevance, target),
    } | plain
    measure = _loss_name(objective)
    differences = {
        ("deletion area over random", order): areas[order] - areas["random"]
        for order in list(areas)[:-1]
    } | {
        (f"{measure.replace('_', ' ')} over model", name): losses[name]
        - losses["model"]
        for name in list(losses)[1:]
    }
    summary = pd.DataFrame(
        [mean_interval(v[~np.isnan(v)]) for v in differences.values()],
        index=pd.MultiIndex.from_tuples(differences, names=["measure", "of"]),
        dtype=float,
    )
    means = pd.DataFrame(losses).mean().to_frame(measure)
    return Faithfulness(summary=summary, deletion=curves, losses=means)


def _loss_name(objective: Prediction) -> str:
    return "loss" if isinstance(objective, Quantities) else "log_loss"


def _losses(
    objective: Prediction, prediction: np.ndarray, target: np.ndarray
) -> np.ndarray:
    return objective.row_losses(prediction, target) * objective.loss_unit


def _deletion(
    fitted: TableModel,
    explanation: Explanation,
    target: np.ndarray,
    background: np.ndarray,
    max_rows: int,
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Return the mean curves, and for each order the area under each row's curve."""
    chosen, features = fixed_sample(len(target), max_rows), list(fitted.roles.features)
    values, target = cells_of(explanation).values[chosen], target[chosen]
    predicted = predicted_codes(explanation)[chosen]
    shapley = games.by_column(fitted, values, background)
    contributions = explanation.contributions[chosen]
    sizes = {
        "relevance": explanation.relevance.to_numpy()[chosen],
        "contributions": of_class(contributions, predicted)[:, features],
        "shap": of_class(shapley, predicted)[:, features],
        "random": np.random.default_rng(0).random((len(chosen), len(features))),
    }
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
        outputs.append(games.worth(fitted, row, background, distinct)[which.ravel()])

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
        curve = {"order": order, "deleted": steps} | mean_interval(change)
        curves.append(pd.DataFrame(curve | {_loss_name(objective): loss.mean(axis=0)}))
    table = pd.concat(curves, ignore_index=True)
    return table.rename(columns={"mean": "change"}), areas


def _probe(
    objective: Prediction, relevance: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """Return each row's out-of-fold loss from relevance alone, or NaN if not used."""
    is_quantile = isinstance(objective, Quantities) and objective.quantile is not None
    chosen = fixed_sample(len(target), _QUANTILE_ROWS if is_quantile else _PROBE_ROWS)
    losses, X, y = np.full(len(target), np.nan), relevance[chosen], target[chosen]
    _, codes, counts = np.unique(
        objective.strata(y), return_inverse=True, return_counts=True
    )
    if len(counts) < 2 or counts.min() < 2:
        return losses
    folds = StratifiedKFold(min(5, counts.min()), shuffle=True, random_state=0)

    def predict(linear: Any, y: np.ndarray, method: str) -> Any:
        model = make_pipeline(StandardScaler(), linear)
        return cross_val_predict(model, X, y, cv=folds.split(X, codes), method=method)

    if not isinstance(objective, Quantities):
        probability = predict(
            LogisticRegression(max_iter=2_000), codes, "predict_proba"
        )
        losses[chosen] = objective.row_losses(probability, codes)
        return losses
    # The penalty of the logistic regression.
    linear = TweedieRegressor(power=objective.power, alpha=1 / len(y), max_iter=2_000)
    if is_quantile:
        linear = QuantileRegressor(quantile=objective.quantile, alpha=1 / len(y))
    losses[chosen] = _losses(
        objective, objective.decode(predict(linear, y, "predict")), y
    )
    return losses
