"""Quick estimates of Shapley values, from the way a table network is built.

A column's Shapley value is what it adds to a coalition that holds each other column
with probability t, averaged over t from 0 to 1. Two values of t stand for that mean,
which is exact while no more than four columns act together. Each member plays
coalitions of its own against every reference row.

What a column adds has two parts. The change in its own term is exact for all columns
at once, since no column is in its own key. What it does to other gates takes a pass
for each column. In a wide context the gradient stands in for that, and the columns
that move them most get their pass: two always, and more until the values add up.
"""

import copy
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .._base.batches import sample_by_value
from .._network.models.table import TableModel
from .._network.modules.base import Noise
from .._network.modules.table import Reads

#: The lower of Gauss's two points on 0 to 1.
_LOW = 0.5 - 12**-0.5
#: The fewest coalitions for a row, over all members.
_COALITIONS = 600
#: The most passes. So few context columns all get theirs, on twice the coalitions.
_NARROW = 8
#: The fewest passes. The total cannot vouch for the gradient, whose error in one
#: column may be offset in another, so both columns of the strongest pair get theirs.
_FEWEST = 2
#: The values may miss their total by this share of their summed sizes.
_TOLERANCE = 0.05
#: A value's error, as a share of the mean size of what the column does to gates.
_ERROR = 0.25
#: The same for its own term, which errs only by the draw of the coalitions.
_OWN_ERROR = 0.05
#: The sign of a larger value is certain, however much cancels in it.
_MAX_ERROR = 0.25
#: In 32 bits, products of smaller weights would be subnormal, which is slow.
_TINY = 1e-12


class SinglePrecision:
    """A model's gates in 32 bits, for estimates whose sampling error is far larger."""

    def __init__(self, model: TableModel) -> None:
        self.model, self.attention = model, copy.deepcopy(model.network.attention)
        for weight in self.attention.float().parameters():
            weight.copy_(_single(weight))
        fixed = model.network.fixed_noise
        self.noise = Noise(*(v if v is None else v.float() for v in fixed))
        self.features = list(model.roles.features)
        self.context = list(model.roles.context)

    def read(self, values: np.ndarray) -> Reads:
        """Look up one batch, (rows, columns) or (rows, members, columns)."""
        network, flat = self.model.network, values.reshape(-1, values.shape[-1])
        located = {k: v.view(values.shape) for k, v in self.model.tensors(flat).items()}
        return Reads(*map(_single, network.read(network.tables(), **located)))

    def gates(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Return the mean over draws, (members, features, gates, rows)."""
        return self.attention.attend(queries, keys, self.noise.gates).mean(dim=0)


class Impacts(SinglePrecision):
    """The game of one model against one reference, to be played for any row.

    Each row is played alone and on the same coalitions, so its values repeat.
    """

    def __init__(self, model: TableModel, reference: np.ndarray) -> None:
        super().__init__(model)
        self.is_narrow = len(self.context) <= _NARROW

        members, (n_rows, n_columns) = model.n_members, reference.shape
        copies = -(-_COALITIONS * (1 + self.is_narrow) // (members * n_rows))
        copies += copies % 2 if self.is_narrow or members % 2 else 0
        rng = np.random.default_rng(0)
        # Evenly spread, so that each column joins its exact share of the coalitions.
        shape = (n_columns, members * copies // 2, n_rows)
        even = (np.arange(shape[1] * n_rows) + 0.5) / (shape[1] * n_rows)
        chance = rng.permuted(np.tile(even, (n_columns, 1)), axis=1).reshape(shape)
        first = (chance < _LOW) ^ (np.arange(n_rows) % 2 == 1)
        # Each coalition is followed by its complement.
        joined = np.stack([first, ~first], axis=2).reshape(n_columns, members, -1)
        masks = torch.tensor(joined, dtype=torch.float32, device="cpu").transpose(0, 1)

        rows, size = np.tile(reference, (copies, 1)), max(16, 2 * model.batch_rows)
        self.blocks = []
        for at in range(0, len(rows), size):
            reads, mask = self.read(rows[at : at + size]), masks[..., at : at + size]
            queries = self.attention.queries(reads.own)
            self.blocks.append((reads, queries, mask.contiguous()))
        self.n_coalitions = members * len(rows)
        self.base = model.output(reference).mean(axis=0)

    def estimate(
        self, values: np.ndarray, classes: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each row's values, (columns,), and how far each may be off.

        With three or more classes, `classes` picks the output of each row.
        """
        objective = self.model.objective
        to_output = objective.by_row(np.eye(objective.n_outputs))
        totals = self.model.output(values) - self.base
        rows = (
            Reads(*(cells[..., [i]] for cells in reads))
            for reads in map(self.read, self.model.split(values))
            for i in range(reads.own.shape[-1])
        )
        for row, total, k in zip(rows, totals, classes, strict=True):
            mix = to_output[:, k] if total.ndim else to_output
            # The game is played in the network's units, which 32 bits always hold.
            unit = np.abs(mix).max() or 1.0
            total = (total[k] if total.ndim else total) / unit
            found, error = self._play(row, mix / unit, total)
            yield unit * found, unit * error

    def _play(
        self, row: Reads, mix: np.ndarray, total: float
    ) -> tuple[np.ndarray, np.ndarray]:
        weights = torch.tensor(mix[:, None], dtype=torch.float32, device="cpu")
        plays = [_Play(self, row, weights, *block) for block in self.blocks]
        own = np.sum([play.own.numpy() for play in plays], axis=0, dtype=float)

        def values() -> np.ndarray:
            found = own.copy()
            for play in plays:
                found[self.context] += play.indirect.sum(dim=(0, 2)).numpy()
            return found / self.n_coalitions

        for done in range(min(len(self.context), _NARROW)):
            if not self.is_narrow and done >= _FEWEST:
                found = values()
                if abs(total - found.sum()) <= _TOLERANCE * np.abs(found).sum():
                    break
            for play in plays:
                play.flip()
        error = np.zeros(len(own))
        for play in plays:
            error[self.context] += _ERROR * play.indirect.abs().sum(dim=(0, 2)).numpy()
            error[self.features] += _OWN_ERROR * play.own_size.numpy()
        share = 0.25 if self.is_narrow else 1
        return values(), (share * error / self.n_coalitions).clip(max=_MAX_ERROR)


class _Play:
    """One row against a block of reference rows, each in a coalition."""

    def __init__(
        self,
        game: Impacts,
        row: Reads,
        weights: Tensor,
        other: Reads,
        other_queries: Tensor,
        mask: Tensor,
    ) -> None:
        self.game = game
        joined = mask[:, game.features, None]
        values = [(cells.values * weights).sum(dim=3) for cells in (other, row)]
        queries = game.attention.queries(row.own)
        self.queries = torch.lerp(other_queries, queries, joined)
        self.values = torch.lerp(values[0], values[1], joined)
        #: What takes each context column to the other side of its coalition.
        self.sign = 1 - 2 * mask[:, game.context]
        self.shift = row.context - other.context
        self.context = other.context + self.shift * mask[:, game.context, None]

        context = self.context.clone().requires_grad_(not game.is_narrow)
        with torch.enable_grad():
            keys = game.attention.keys(context, game.noise.masks)
            terms = self._terms(self.queries, keys, self.values)
            #: (members, context columns, rows) what each does to the others' terms.
            self.indirect = torch.zeros_like(self.sign)
            if not game.is_narrow:
                (slope,) = torch.autograd.grad(terms.sum(), context)
                self.indirect = (slope * self.shift).sum(dim=2)
        terms = terms.detach()
        self.output = terms.sum(dim=1)

        flipped = self._terms(
            torch.lerp(queries, other_queries, joined),
            keys.detach(),
            torch.lerp(values[1], values[0], joined),
        )
        #: (columns,) the changes in each column's own term, summed.
        self.own = mask.new_zeros(mask.shape[1])
        change = (flipped - terms) * (1 - 2 * joined.squeeze(2))
        self.own[game.features] = change.sum(dim=(0, 2))
        self.own_size = change.abs().sum(dim=(0, 2))
        direct = ((row.direct - other.direct) * weights).sum(dim=(0, 2, 3))
        self.own[game.model.network.context_only] = direct

    @cached_property
    def reach(self) -> Tensor:
        """How far each context column moves the hidden layer, shaped as `indirect`.

        The gradient would not do: a gate that swings shut has none at either end.
        """
        weight = self.game.attention.hidden_weight
        return ((weight.mT @ weight) @ self.shift * self.shift).sum(dim=2)

    def _terms(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Return each feature's term, (members, features, rows)."""
        return (self.game.gates(queries, keys) * values).sum(dim=2)

    def flip(self) -> None:
        """Measure the indirect effect of each coalition's column next in reach."""
        column = self.reach.max(dim=1, keepdim=True).indices
        self.reach.scatter_(1, column, -1.0)
        sign = self.sign.gather(1, column)
        step = torch.zeros_like(self.sign).scatter_(1, column, sign)
        context = torch.addcmul(self.context, self.shift, step.unsqueeze(2))
        keys = self.game.attention.keys(context, self.game.noise.masks)
        output = self._terms(self.queries, keys, self.values).sum(dim=1)
        self.indirect.scatter_(1, column, (output - self.output).unsqueeze(1) * sign)


def _single(tensor: Tensor) -> Tensor:
    return torch.where(tensor.abs() < _TINY, 0, tensor).float().contiguous()


class DealtRows(SinglePrecision):
    """Rows that a network has read once, in which one context column is then set.

    Each member takes `n_rows` of its own, so their mean rests on many times as many.
    """

    def __init__(self, model: TableModel, values: np.ndarray, n_rows: int) -> None:
        super().__init__(model)
        chosen = sample_by_value(values, model.n_members * n_rows)
        order = np.random.default_rng(0).permutation(chosen)
        rows = values[np.resize(order, (model.n_members, n_rows)).T]
        self.first = values[:1]
        # Copies of a few rows take several points at once.
        self.batches = [
            (len(v), self.read(np.tile(v, (model.batch_rows // len(v), 1, 1))))
            for v in model.split(rows)
        ]

    def means(self, column: int, cells: np.ndarray) -> list[np.ndarray]:
        """Return the mean term at each cell, and the mean sum by member and by row."""
        points = self.first.repeat(len(cells), axis=0)
        points[:, column] = cells
        new = self.read(points)
        found = [self._terms(column, new, *batch) for batch in self.batches]
        own, total = torch.cat(found, dim=-1).double().numpy()
        means = own.mean((0, 3)), total.mean(3), np.moveaxis(total.mean(0), 2, 0)
        by_point = self.model.objective.by_row
        return [by_point(v).reshape(len(cells), *v.shape[:-1]) for v in means]

    def _terms(self, column: int, new: Reads, n_rows: int, reads: Reads) -> Tensor:
        """Return the column's term and the sum, (2, members, outputs, points, rows)."""
        n_points, found = new.own.shape[-1], []
        size = min(n_points, reads.own.shape[-1] // n_rows)
        reads = Reads(*(v[..., : size * n_rows].clone() for v in reads))
        direct = self.model.network.context_only
        roles = self.features, self.context, self.features, direct
        for start in range(0, n_points, size):
            at = np.arange(start, start + size).clip(max=n_points - 1).repeat(n_rows)
            for cells, others, columns in zip(reads, new, roles, strict=True):
                if column in columns:
                    place = columns.index(column)
                    cells[:, place] = others[:, place, ..., at]
            keys = self.attention.keys(reads.context, self.noise.masks)
            gates = self.gates(self.attention.queries(reads.own), keys)
            gated = (gates.unsqueeze(3) * reads.values).sum(dim=2)
            terms = torch.cat([gated, reads.direct], dim=1)
            own = terms[:, [*self.features, *direct].index(column)]
            found.append(torch.stack([own, terms.sum(dim=1)]))
        return torch.cat(found, dim=-1).unflatten(-1, (-1, n_rows))[..., :n_points, :]
