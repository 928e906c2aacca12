"""A target that says which rows are alike, under the contrastive loss."""

import numpy as np
from torch import Tensor

from .base import Objective, Weighing


class Pairs(Objective):
    """The target is a code for each label, and the outputs are an embedding."""

    def weigh(self, target: np.ndarray, weight: np.ndarray, *, whole: bool) -> Weighing:
        """Weigh all labels alike, once they are known to make both kinds of pair."""
        if not has_both_pairs(target):
            raise ValueError(
                "The encoder learns from pairs with equal labels and pairs with "
                f"different ones, but y has {target.max() + 1} labels in "
                f"{len(target)} rows. Give rows that belong together one label."
            )
        return Weighing()

    def strata(self, target: np.ndarray) -> np.ndarray:
        """Return the labels."""
        return target

    def loss(
        self, outputs: Tensor, target: Tensor, weight: Tensor, forgiveness: float = 0.0
    ) -> Tensor:
        """Return the contrastive loss of a batch of couples, one label a couple."""
        return contrastive_loss(outputs[0, 0].T, target.repeat_interleave(2))


def has_both_pairs(target: np.ndarray) -> bool:
    """Tell whether some rows are alike and some differ."""
    return 1 < len(np.unique(target)) < len(target)


def contrastive_loss(embedding: Tensor, target: Tensor) -> Tensor:
    """Score every pair of rows of `embedding`, (rows, components).

    At distance d, a pair of one class costs d² and any other pair max(0, 1 - d)².
    Each kind is averaged apart, or many classes would drown out the first.
    """
    gram = embedding @ embedding.T
    lengths = gram.diagonal()
    # Above 0, where the root has no gradient.
    squared = (lengths + lengths.unsqueeze(1) - 2 * gram).clamp(min=1e-12)
    unlike = target != target.unsqueeze(1)
    alike = (~unlike).fill_diagonal_(False)
    pull = (squared * alike).sum() / alike.sum().clamp(min=1)
    push = ((1 - squared.sqrt()).relu().square() * unlike).sum()
    return (pull + push / unlike.sum().clamp(min=1)) / 2
