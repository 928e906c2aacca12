"""How far a regressor errs in each row, learned by a second, smaller network.

Everything here is on the scale of the target, which `Quantities.decode` undoes.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Generator

from ..._base.batches import stack_array, stack_rows
from ..._base.disclosure import mixture, summary
from ..._base.estimates import Weights
from ..._glm.objectives import Quantities, Target
from ..._glm.objectives.quantities import FARTHEST_LOG
from ...nn._ambient import plain_torch
from ..modules.recipe import tuned
from ..modules.table import TableNetwork
from .table import TableModel

#: A smaller error counts as this one, since the network learns its log.
_LEAST_ERROR = 1e-4
#: An error counts as at most this many times the 99th centile, lest one drown all.
_WILD = 3.0
#: The spread stays within this many e-folds of its mean.
REACH = 8.0


class Errors(NamedTuple):
    """How some rows' errors and expected variances were spread."""

    #: The targets less the predictions, in standard deviations before `factor`.
    scores: np.ndarray
    weight: np.ndarray
    #: (3, 2, values) the aleatoric, epistemic and total variances before `factor`: by
    #: the members that held a row out, and by all.
    variances: np.ndarray
    #: What makes the variances as large as the squared errors, on average.
    factor: float
    n_rows: int
    #: How many rows of equal weight would place a quantile as closely.
    n_effective: float

    def summarised(self) -> "Errors":
        """Return the same with no value of any one row."""
        scores, variances = summary(self.scores, self.weight), summary(self.variances)
        return Errors(scores, np.ones(len(scores)), variances.clip(0), *self[3:])

    def bounds(self, level: float) -> np.ndarray:
        """Return the two ends, in standard deviations, that hold `level` of the errors.

        The tails are equal, unless that would leave the prediction itself outside.
        """
        if not self.factor:
            return np.zeros(2)
        order = self.scores.argsort()
        scores = self.scores[order] / self.factor**0.5
        weight = self.weight[order] * (self.n_effective / self.weight.sum())
        # A new error is as likely in any of the n + 1 spaces among n earlier ones.
        places = (weight.cumsum() - weight / 2 + 0.5) / (self.n_effective + 1)
        below = np.interp(0, scores, places)
        tail = np.clip((1 - level) / 2, below - level, below)
        low, high = np.interp([tail, tail + level], places, scores)
        return np.array([min(low, 0), max(high, 0)])

    def before(self, older: "Errors", n_rows: int) -> "Errors":
        """Join to these rows as many of the older ones as fit in `n_rows`."""
        n_rows = max(self.n_rows, min(n_rows, self.n_rows + older.n_rows))
        share, older = self.n_rows / n_rows, older.summarised()
        noise = share**2 / self.n_effective + (1 - share) ** 2 / older.n_effective
        return self._replace(
            scores=mixture(self.scores, older.scores, share),
            variances=mixture(self.variances, older.variances, share),
            factor=share * self.factor + (1 - share) * older.factor,
            n_rows=n_rows,
            n_effective=min(n_rows, 1 / noise),
        )


class Spread(NamedTuple):
    """A model of errors, and what a standard deviation of 1 is in y's units."""

    errors: TableModel
    scale: float

    def std(self, model: TableModel, values: np.ndarray) -> np.ndarray:
        """Return one batch's spread about the predictions of `model`."""
        found = measure_answers(model, self.errors, values)
        own = self.scale * np.sqrt(found["aleatoric"] + found["epistemic"])
        objective: Any = model.objective
        added = found["inferred"] + found["trend"]
        return np.asarray(np.hypot(own, objective.unit * np.sqrt(added)))


def moments(model: Any, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's prediction, and its variance over members and draws."""
    mean = model.objective.as_target
    return mean(draws[:, 0].mean(axis=0)), mean(draws[:, 0]).var(axis=0)


def missed_averaging(model: Any, draws: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Return the variance that the `unseen` members' mean has beyond the ensemble's.

    It is told from the other members, or is 0 where those are fewer than two.
    """
    by_member = draws[:, 0].reshape(-1, *unseen.T.shape).mean(axis=0)
    means, seen = model.objective.as_target(by_member).T, ~unseen
    n_seen = seen.sum(axis=1)
    centre = (means * seen).sum(axis=1) / n_seen.clip(1)
    squares = (seen * (means - centre[:, None]) ** 2).sum(axis=1)
    variance = squares / (n_seen - 1).clip(1)
    return np.asarray(variance * (1 / unseen.sum(axis=1) - 1 / unseen.shape[1]))


def error_sizes(
    model: TableModel, values: np.ndarray, target: np.ndarray, unseen: np.ndarray | None
) -> np.ndarray:
    """Return each row's absolute error, by the members that did not train on it.

    Where `unseen`, (rows, members), marks none, all the members predict.
    """
    if unseen is None:
        unseen = np.zeros((len(values), model.n_members), dtype=bool)
    unseen = unseen | ~unseen.any(axis=1, keepdims=True)
    batches = zip(model.split(values), model.split(unseen), strict=True)
    means = (moments(model, model.unseen_draws(*rows))[0] for rows in batches)
    sizes = np.abs(target - stack_array(means, len(values))).clip(_LEAST_ERROR)
    return np.asarray(sizes.clip(max=_WILD * np.quantile(sizes, 0.99)))


def measure(
    model: TableModel,
    spread: TableModel,
    values: np.ndarray,
    unseen: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Return one batch's predictions, and its variances before they are scaled."""
    draws, sizes = (
        each.draws(values) if unseen is None else each.unseen_draws(values, unseen)
        for each in (model, spread)
    )
    mean, epistemic = moments(model, draws)
    found = {
        "prediction": model.combine(draws),
        "mean": mean,
        "aleatoric": noise_variance(spread, sizes),
        "epistemic": epistemic,
    }
    if unseen is not None:
        found["missed"] = missed_averaging(model, draws, unseen)
    return found


def measure_answers(
    model: TableModel, spread: TableModel, values: np.ndarray
) -> dict[str, np.ndarray]:
    """Do as `measure` for a user's rows, with two further variances.

    They are those of "inferred" cells, and of a "trend" beyond the training range.
    """

    def with_trend(rows: np.ndarray) -> dict[str, np.ndarray]:
        found = measure(model, spread, rows)
        trend = model.support.trend(model.grid, model.plain(rows))
        if model.objective.has_log_link:
            trend = found["mean"] * np.expm1(trend.clip(max=FARTHEST_LOG))
        return found | {"trend": trend**2}

    answers = model.answers(values)
    found, each = answers.mean(with_trend)
    found["inferred"] = np.zeros(len(values))
    if each:
        found["inferred"][answers.completions.rows] = each["mean"].var(axis=1)
    return found


def measure_errors(
    model: TableModel,
    spread: TableModel,
    values: np.ndarray,
    target: Target,
    unseen: np.ndarray,
) -> Errors:
    """Compare predictions with targets, as if no member had trained on the rows."""
    batches = zip(model.split(values), model.split(unseen), strict=True)
    found = stack_rows((measure(model, spread, *rows) for rows in batches), len(values))
    error = (
        target.values - found["mean"] if model.objective.step else np.zeros(len(values))
    )
    seen = stack_rows(
        (measure(model, spread, v) for v in model.split(values)), len(values)
    )
    parts = np.array([[found[k], seen[k]] for k in ("aleatoric", "epistemic")])
    variances = np.array([*parts, parts.sum(axis=0)])
    total, weight = variances[2, 0], target.weight / target.weight.mean()
    scores = error / np.sqrt(total)
    # One member errs more than the ensemble will, by at most half of the variance.
    whole = np.average(scores**2, weights=weight) * total
    scores *= np.sqrt(1 - (found["missed"] / np.where(whole, whole, 1)).clip(max=0.5))
    factor = float(np.average(scores**2, weights=weight))
    n_rows = len(values), Weights.of(weight).effective
    return Errors(scores, weight, variances, factor, *n_rows).summarised()


@plain_torch(building=True)
def start_spread(
    model: TableModel, sizes: np.ndarray, weight: np.ndarray, generator: Generator
) -> TableModel:
    """Return an untrained model of the errors' `sizes`, on the grid of `model`."""
    objective = Quantities(quantile=None, power=2.0).scaled_to(sizes, weight)
    target = Target.of(objective.scale(sizes), weight)
    objective.weigh(target, whole=True)
    n_columns = len(model.schema.names)
    n_rows = max(model.network.recipe.n_rows, len(sizes))
    # A constraint on the prediction says nothing of its error.
    roles = model.roles._replace(directions=[0] * n_columns)
    recipe = replace(
        tuned(n_rows, n_rows, n_columns, 1, roles.features_are_context),
        n_members=model.n_members,
        n_gates=1,
        has_pilot=False,
        offset_scale=0.0,
        spike_prior=None,
        common_scale=False,
        row_relevance=False,
    )
    network = TableNetwork(model.grid, roles, recipe, 1, generator)
    network.basis.load_state_dict(model.network.basis.state_dict())
    spread = TableModel(model.schema, model.grid, network, objective, model.support)
    spread.start_at(objective.baseline(target, len(sizes)))
    return spread


def noise_variance(spread: TableModel, draws: np.ndarray) -> np.ndarray:
    """Turn the draws of a model of errors into the variance of a normal error."""
    objective: Any = spread.objective
    size = objective.link(objective.origin + draws[:, 0].mean(0).clip(-REACH, REACH))
    return np.asarray(np.pi / 2 * size**2)
