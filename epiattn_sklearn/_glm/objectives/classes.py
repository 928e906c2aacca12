"""A target of class labels, under the log loss."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit, logsumexp, softmax
from torch import Tensor
from torch.nn import functional as F

from ..._base.arguments import NON_NEGATIVE
from ..._data.tables.cells import as_objects, find_labels
from ..._data.vectors import encode_labels
from .base import Prediction, Quadratic, Target, Weighing

#: From this Gini impurity, that of 8% positives, a row counts as telling in full.
_COMMON = 0.15


class Classes(Prediction):
    """The target is each label's position in `classes`, and the outputs are logits.

    Two classes have one output, the log-odds of the second.
    """

    constant_name = "the base rate"

    def __init__(self, classes: np.ndarray, class_weight: Any = None) -> None:
        self.classes, self.class_weight = classes, class_weight
        self.n_outputs = 1 if len(classes) == 2 else len(classes)

    @property
    def link_name(self) -> str:
        """The name of the link."""
        return "logit" if self.n_outputs == 1 else "softmax"

    def encode(self, y: Any, n_rows: int, argument: str) -> np.ndarray:
        """Return the position of each label."""
        return encode_labels(y, self.classes, n_rows, argument)

    def weigh(self, target: Target, *, whole: bool) -> Weighing:
        """Apply `class_weight`."""
        if not whole and self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' would change from one call of partial_fit to "
                "the next. Pass a dict of weights by class instead."
            )
        indices, weight = target.values, target.weight
        weighing = Weighing(self._class_weights(indices, weight))
        if whole and len(np.unique(indices[weight * weighing(indices) > 0])) < 2:
            raise ValueError(
                "Fewer than two classes have rows of positive weight. Check "
                "sample_weight and class_weight."
            )
        totals = np.bincount(indices, weight / weight.max() * weighing(indices))
        if np.count_nonzero(totals) > 1:
            impurity = 1 - np.square(totals / totals.sum()).sum()
            self.information = float(np.clip(impurity / _COMMON, 0.01, 1))
        return weighing

    def _class_weights(self, target: np.ndarray, weight: np.ndarray) -> np.ndarray:
        labels, given = as_objects(self.classes).tolist(), self.class_weight
        if given is None:
            return np.ones(len(labels))
        if not isinstance(given, Mapping):
            totals = np.bincount(target, weight / weight.max(), len(labels))
            return 1 / np.where(totals > 0, totals, np.inf)
        places = find_labels(given, labels)
        unknown = [label for label, k in zip(given, places, strict=True) if k < 0]
        by_class = dict(zip(places, given.values(), strict=True))
        # A fold may lack a rare class, but then every class it has is named.
        if unknown and not all(k in by_class for k in range(len(labels))):
            raise ValueError(
                f"class_weight names {unknown}, but the classes are {labels}. Use "
                "the labels of y as its keys."
            )
        if not all(map(NON_NEGATIVE.allows, given.values())):
            raise ValueError(
                f"class_weight must hold finite weights of at least 0, got {given}."
            )
        return np.array([by_class.get(k, 1) for k in range(len(labels))], float)

    def strata(self, target: np.ndarray) -> np.ndarray:
        """Return the classes."""
        return target

    def baseline(self, target: Target, n_rows: int) -> np.ndarray:
        """Return the logits of the classes' shares."""
        n_classes = len(self.classes)
        totals = np.bincount(target.values, target.weight, n_classes)
        # A class that a stream has yet to show would take long to climb from nothing.
        absent = np.bincount(target.values, minlength=n_classes) == 0
        totals[absent] = totals[~absent].min()
        base = np.log(totals / max(totals.sum(), 1e-300) + 0.5 / n_rows)
        if n_classes > 2:
            return base - base.mean()
        if not target.offset.any():
            return np.diff(base)
        share, reach = expit(base[1] - base[0]), np.abs(target.offset).max() + 50

        def excess(shift: float) -> float:
            return float(
                np.average(expit(target.offset + shift), weights=target.weight) - share
            )

        return np.array([brentq(excess, -reach, reach)])

    def loss(
        self,
        outputs: Tensor,
        target: Tensor,
        weight: Tensor,
        likelihood_floor: float = 0.0,
    ) -> Tensor:
        """Score each member alone, by the log of its mean likelihood over draws."""
        target = target.movedim(0, -1)
        if outputs.shape[2] == 1:
            chosen = F.logsigmoid(outputs.squeeze(2) * (2 * target - 1))
        else:
            index = target.unsqueeze(-2).expand(*outputs.shape[:2], 1, -1)
            chosen = outputs.log_softmax(dim=2).gather(2, index).squeeze(2)
        if len(chosen) > 1:
            chosen = chosen.logsumexp(dim=0) - math.log(len(chosen))
        if likelihood_floor:
            chosen = (likelihood_floor + (1 - likelihood_floor) * chosen.exp()).log()
        return -(chosen * weight.T).mean()

    validation_loss = loss

    def log_probability(self, draws: np.ndarray, *, link_first: bool) -> np.ndarray:
        """Return the log of `predict`, without its rounding near 0."""
        logits = torch.from_numpy(draws)
        if link_first:
            total = _log_probabilities(logits).logsumexp(dim=0)
            return total.log_softmax(dim=0).T.numpy()
        return _log_probabilities(logits.mean(dim=0)).T.numpy()

    def predict(self, draws: np.ndarray, *, link_first: bool) -> np.ndarray:
        """Return probabilities, (rows, classes)."""
        return np.exp(self.log_probability(draws, link_first=link_first))

    def traced_predict(self, draws: Tensor, *, link_first: bool) -> Tensor:
        """Do as `predict` on tensors."""
        if not link_first:
            draws = draws.mean(dim=0, keepdim=True)
        if self.n_outputs == 1:
            draws = torch.cat([torch.zeros_like(draws), draws], dim=1)
        return draws.mT.softmax(dim=2).mean(dim=0)

    def pool(self, outputs: Tensor) -> Tensor:
        """Return the logits of the mean probabilities."""
        total = _log_probabilities(outputs).logsumexp(dim=0)
        return total[1:] - total[:1] if self.n_outputs == 1 else total

    def predict_each(self, draws: np.ndarray) -> np.ndarray:
        """Return each draw's probabilities, (draws times members, rows, classes)."""
        return _log_probabilities(torch.from_numpy(draws)).exp().mT.numpy()

    def by_row(self, terms: np.ndarray) -> np.ndarray:
        """Return (rows, ...), or for more classes (rows, ..., classes), centred."""
        array = np.moveaxis(terms, -1, 0)
        if self.n_outputs == 1:
            return array[..., 0]
        return array - array.mean(axis=-1, keepdims=True)

    def squared_sizes(self, terms: np.ndarray) -> np.ndarray:
        """Return the mean square of the log-odds between two classes."""
        if self.n_outputs == 1:
            return terms**2
        return np.asarray(2 * terms.var(axis=-1, ddof=1))

    def row_losses(self, prediction: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return each row's log loss."""
        true = prediction[np.arange(len(target)), target]
        return -np.log(true.clip(np.finfo(float).eps))

    def quadratic(self, outputs: np.ndarray, target: Target) -> Quadratic:
        """Return the log loss near these logits. Of two classes, y may be a share."""
        y = target.values[:, None]
        if self.n_outputs == 1:
            p = expit(outputs)
            variance = p * (1 - p) + 1e-12
            return Quadratic(
                y - p,
                variance[:, 0],
                lambda v: variance * v,
                lambda v: (_softplus(outputs + v) - y * (outputs + v))[:, 0],
            )
        p, is_class = softmax(outputs, axis=1), y == np.arange(self.n_outputs)
        return Quadratic(
            is_class - p,
            (p * (1 - p)).sum(axis=1) / (self.n_outputs - 1) + 1e-12,
            lambda v: p * (v - (p * v).sum(axis=1, keepdims=True)),
            lambda v: logsumexp(outputs + v, axis=1) - (outputs + v)[is_class],
        )


def _softplus(x: np.ndarray) -> np.ndarray:
    """Return log(1 + exp(x)), several times faster than `np.logaddexp`."""
    return np.asarray(np.log(1 + np.exp(-np.abs(x))) + x.clip(0))


def _log_probabilities(logits: Tensor) -> Tensor:
    """Map logits (..., outputs, rows) to log probabilities (..., classes, rows)."""
    if logits.shape[-2] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], dim=-2)
    return logits.log_softmax(dim=-2)
