"""A target that says which rows are alike, under the contrastive loss."""

import numpy as np
import torch
from torch import Tensor

from .base import Objective, Target, Weighing


class Pairs(Objective):
    """The target is each row's label index, and the outputs are an embedding."""

    def weigh(self, target: Target, *, whole: bool) -> Weighing:
        """Weigh all labels alike, once they are known to make both kinds of pair."""
        if not has_both_pairs(labels := target.values):
            raise ValueError(
                "The encoder learns from pairs with equal labels and pairs with "
                f"different ones, but y has {labels.max() + 1} labels in "
                f"{len(labels)} rows. Give rows that belong together one label."
            )
        return Weighing()

    def strata(self, target: np.ndarray) -> np.ndarray:
        """Return the labels."""
        return target

    def loss(self, outputs: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """Return the contrastive loss of a batch of couples.

        `target` is (couples, 2, 2): the label and the block of each row.
        """
        label, block = target.flatten(0, 1).T
        return contrastive_loss(outputs[0, 0].T, label, block)


def has_both_pairs(target: np.ndarray) -> bool:
    """Tell whether some rows are alike and some differ."""
    return 1 < len(np.unique(target)) < len(target)


def contrast_blocks(target: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return each row's block, which holds the rows that it is contrasted with.

    `levels`, (rows, columns), holds the categorical context's level indices. Where
    labels keep to one level of a column, as subjects do to a site, the level alone
    would tell most pairs apart. Such columns make the blocks; with none there is one.
    """
    n_alike = _n_pairs(target)
    n_unlike = len(target) * (len(target) - 1) // 2 - n_alike
    block = np.zeros(len(target), dtype=np.int64)
    for column in levels.T:
        both = _n_pairs(_joined(target, column))
        alike_apart = 1 - both / n_alike
        unlike_apart = 1 - (_n_pairs(column) - both) / n_unlike
        # Not only where it is 0, since a few subjects may have moved.
        if alike_apart < unlike_apart / 2:
            block = _joined(block, column)
    return block


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return an index for each combination of two columns of indices."""
    return np.unique(np.c_[first, second], axis=0, return_inverse=True)[1].ravel()


def _n_pairs(labels: np.ndarray) -> int:
    sizes = np.unique(labels, return_counts=True)[1]
    return int(sizes @ (sizes - 1)) // 2


def contrastive_loss(embedding: Tensor, target: Tensor, block: Tensor) -> Tensor:
    """Score pairs of rows of `embedding`, (rows, components).

    At distance d, a pair of one class costs d² and any other pair max(0, 1 - d)².
    Each kind is averaged apart, or many classes would drown out the first. A row is
    contrasted with those of its block, or with all if its block has no other class.
    """
    gram = embedding @ embedding.T
    lengths = gram.diagonal()
    # Above 0, where the root has no gradient.
    squared = (lengths + lengths.unsqueeze(1) - 2 * gram).clamp(min=1e-12)
    unlike = target != target.unsqueeze(1)
    alike = (~unlike).fill_diagonal_(False)
    pull = (squared * alike).sum() / alike.sum().clamp(min=1)
    near = unlike & (block == block.unsqueeze(1))
    rivals = torch.where(near.any(dim=1, keepdim=True), near, unlike)
    # A row's rivals stand for all that differ from it, however few they are.
    share = unlike.sum(dim=1) / rivals.sum(dim=1).clamp(min=1)
    push = (((1 - squared.sqrt()).relu().square() * rivals).sum(dim=1) * share).sum()
    return (pull + push / unlike.sum().clamp(min=1)) / 2
