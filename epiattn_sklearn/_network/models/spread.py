"""How far a regressor errs in each row, learned by a second, smaller network.

Everything here is on the scale of the target, which `Quantities.decode` undoes.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Generator

from ..._base.batches import stack_array, stack_rows
from ..._glm.objectives import Quantities, Target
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
    """A sample of rows, (rows,) each, with what the model expected of them."""

    #: The target less the prediction.
    error: np.ndarray
    weight: np.ndarray
    #: Variances, before `factor`.
    aleatoric: np.ndarray
    epistemic: np.ndarray
    #: The same by all the members, of which some trained on the row.
    seen_aleatoric: np.ndarray
    seen_epistemic: np.ndarray

    @property
    def factor(self) -> float:
        """What makes the variances as large as the squared errors, on average."""
        ratios = self.error**2 / (self.aleatoric + self.epistemic)
        return float(np.average(ratios, weights=self.weight))

    def bounds(self, level: float) -> np.ndarray:
        """Return the two ends, in standard deviations, that hold `level` of the errors.

        The tails are equal, unless that would leave the prediction itself outside.
        """
        if not (factor := self.factor):
            return np.zeros(2)
        scores = self.error / np.sqrt(factor * (self.aleatoric + self.epistemic))
        order = scores.argsort()
        scores, weight = scores[order], self.weight[order] / self.weight.mean()
        # A new error is as likely in any of the n + 1 spaces among n earlier ones.
        places = (weight.cumsum() - weight / 2 + 0.5) / (len(scores) + 1)
        below = np.interp(0, scores, places)
        tail = np.clip((1 - level) / 2, below - level, below)
        low, high = np.interp([tail, tail + level], places, scores)
        return np.array([min(low, 0), max(high, 0)])

    def less(self, variance: np.ndarray) -> "Errors":
        """Shrink each error as if its row had that much less variance, at most half."""
        whole = self.factor * (self.aleatoric + self.epistemic)
        share = np.minimum(variance / np.where(whole > 0, whole, 1), 0.5)
        return self._replace(error=self.error * np.sqrt(1 - share))

    def before(self, older: "Errors", n_rows: int) -> "Errors":
        """Return these rows, and after them the older ones that fit in `n_rows`."""
        n_rows = max(n_rows, len(self.error))
        return Errors(*(np.append(*v)[:n_rows] for v in zip(self, older, strict=True)))


class Spread(NamedTuple):
    """A model of errors, and what a standard deviation of 1 is in y's units."""

    errors: TableModel
    scale: float

    def std(self, model: TableModel, values: np.ndarray) -> np.ndarray:
        """Return one batch's spread about the predictions of `model`."""
        found = measure_answers(model, self.errors, values)
        own = self.scale * np.sqrt(found["aleatoric"] + found["epistemic"])
        objective: Any = model.objective
        return np.asarray(np.hypot(own, objective.unit * np.sqrt(found["inferred"])))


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
    """Do as `measure` for a user's rows, with the variance of "inferred" cells."""
    answers = model.answers(values)
    found, each = answers.mean(lambda v: measure(model, spread, v))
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
    weight = target.weight / target.weight.mean()
    seen = stack_rows(
        (measure(model, spread, v) for v in model.split(values)), len(values)
    )
    variances = (own[k] for own in (found, seen) for k in ("aleatoric", "epistemic"))
    errors = Errors(error, weight, *variances)
    # One member errs more than the ensemble will.
    return errors.less(found["missed"])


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
