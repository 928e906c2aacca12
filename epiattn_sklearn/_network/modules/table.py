"""The network of the table estimators.

    logit = intercept + sum_j a_j * v_j(x_j) + sum_l u_l(c_l)

All members of the ensemble are computed together, with rows on the last axis.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor, nn

from ..._data.grid import Grid
from ..._data.tables.roles import Roles
from ...nn._gate import dropout_mask, paired_normal, softplus
from .base import Network, Noise, Output
from .curves import Curves, SlotStatistics, look_up
from .gates import attention_layer
from .recipe import Recipe

#: The cost of a value's root mean square, beside 1 for its open gate.
_SCALE_COST = 1 / 6
#: The standard error of a slope in log-odds, times the root of the number of rows.
CHANCE = 2.0
#: The norm that noise alone gives a column's nonlinear coefficients, likewise.
_CHANCE_BENDS = 20.0
_FEW_LEVELS = 30
#: The share of its priors that a column keeps once it is known to interact.
_RELAXED = 0.2
#: The cost of moving the pilot's gate fully, for a column that does not interact.
_ANCHOR = 0.03


class Tables(NamedTuple):
    """All that is learned about single columns, ready to look up."""

    #: (members * embedding_dim, slots).
    embeddings: Tensor
    #: (members * gates * outputs, slots).
    values: Tensor
    #: As in `Parts`.
    scales: Tensor
    #: (members, used columns, gates) the same for the departure from the pilot.
    departures: Tensor | None = None


class Reads(NamedTuple):
    """What the tables hold for some rows. Each entry depends on one cell alone."""

    #: (members, features, embedding_dim, rows) for the queries.
    own: Tensor
    #: (members, context columns, embedding_dim, rows) for the keys.
    context: Tensor
    #: As in `Parts`.
    values: Tensor
    direct: Tensor


class Parts(NamedTuple):
    """A forward pass up to the point where features meet their context."""

    #: As the attention layer returns them.
    queries: Tensor
    keys: Tensor
    #: (members, features, gates, outputs, rows) the ungated v_j.
    values: Tensor
    #: (members, context-only columns, outputs, rows) the u_l.
    direct: Tensor
    #: (members, features, gates) the root mean square of each v_j in training.
    scales: Tensor


class TableNetwork(Network):
    """Gated curves, one or a few a feature, summed."""

    takes_own_rows = True

    direction: Tensor | None
    free: Tensor
    #: (members, outputs, slots) the pilot's curves.
    pilot: Tensor | None
    #: (used columns,) near 0 for a column that interacts with another, and else 1.
    additive: Tensor
    #: (slots,) the rows that a level needs to count as context, or 0.
    rare_rows: Tensor | None
    pilot_gain: Tensor
    #: (slots,) where an offset's own values take the place of a learned curve.
    is_fixed: Tensor | None
    #: (features,) from the size of a gated curve to relevance on the common scale.
    gauge: Tensor | None
    #: (2,) from the squares of that and of the term to the square of a row's relevance.
    row_gauge: Tensor | None

    def __init__(
        self,
        grid: Grid,
        roles: Roles,
        recipe: Recipe,
        n_outputs: int,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.grid, self.roles, self.recipe = grid, roles, recipe
        self.n_outputs, self.likelihood_floor = n_outputs, recipe.likelihood_floor
        self.link_first = recipe.variant is not None
        self.context_only = sorted({*roles.context, *roles.offsets} - {*roles.features})
        self.numeric = frozenset(grid.numeric.nonzero()[0].tolist())
        members, n_features = recipe.n_members, len(roles.features)

        self.basis = SlotStatistics(grid)
        self.embeddings = Curves(
            self.basis,
            members * recipe.embedding_dim,
            std=0.5,
            # Rough embeddings let the gates find sharp thresholds.
            bend_std=2.0,
            spikes=False,
            generator=generator,
        )
        self.values = Curves(
            self.basis,
            members * recipe.n_gates * n_outputs,
            std=0.0 if recipe.has_pilot else 0.01,
            bend_std=0.0 if recipe.has_pilot else 0.01,
            spikes=recipe.spike_prior is not None,
            generator=generator,
        )
        self.attention = attention_layer(roles, recipe, generator)
        self.intercept = nn.Parameter(torch.zeros(members, n_outputs, 1))
        if recipe.variant == "ua+":
            shape = (members, n_outputs, n_features * recipe.n_gates)
            self.logit_scale_weight = nn.Parameter(torch.zeros(shape))
            self.logit_scale_bias = nn.Parameter(torch.full_like(self.intercept, -1))

        directions = torch.tensor(roles.directions, dtype=torch.float32)
        by_slot = directions[self.basis.column] * self.basis.is_knot
        self.register_buffer("direction", by_slot if by_slot.any() else None, False)
        self.register_buffer("free", (directions == 0).view(-1, 1, 1), False)
        n_levels = (np.diff(grid.starts) * ~grid.numeric)[grid.column_of_slot]
        rare = np.minimum(recipe.rare_rows, n_levels / 10) * (n_levels > _FEW_LEVELS)
        rare_rows = torch.tensor(rare, dtype=torch.float32) if rare.any() else None
        self.register_buffer("rare_rows", rare_rows, False)
        self.register_buffer("additive", torch.ones(len(grid.numeric)))
        pilot = torch.zeros(members, n_outputs, len(grid.knots))
        self.register_buffer("pilot", pilot if recipe.has_pilot else None)
        # The pilot's gate starts half open, and a direct effect is a mean over gates.
        gain = torch.zeros(recipe.n_gates, 1, len(grid.numeric))
        gain[0], gain[0, :, self.context_only] = 2, recipe.n_gates
        self.register_buffer("pilot_gain", gain[..., self.basis.column], False)
        if recipe.has_pilot:
            self.scale_pilot_keys(0)
        is_fixed = np.isin(
            grid.column_of_slot,
            roles.offsets if recipe.direct_effects else self.context_only,
        )
        self.register_buffer(
            "is_fixed", torch.tensor(is_fixed) if roles.offsets else None, False
        )
        gauge = torch.ones(n_features) if recipe.common_scale else None
        self.register_buffer("gauge", gauge)
        row_gauge = torch.ones(2) if recipe.row_relevance else None
        self.register_buffer("row_gauge", row_gauge)
        self.frozen: Tables | None = None
        fixed = Noise()
        if recipe.variant is not None:
            fixed = self._draw(recipe.n_draws, recipe.n_draws, generator)
        self.keep_noise(fixed)

    @property
    def prior_factor(self) -> Tensor:
        """A factor on each column's priors, which is low for one that interacts."""
        # With several classes nearly all columns do, and the priors are weak already.
        relaxed = _RELAXED ** (1 / self.n_outputs)
        return relaxed + (1 - relaxed) * self.additive

    def freeze(self) -> None:
        """Get ready to predict: in float64, with the tables computed once."""
        super().freeze()
        self.frozen = None
        tables = self.tables()
        # Rounding in the running sum would leave a screened column 1e-8 from zero.
        sizes = self.values.slopes.abs().sum(dim=0)
        sizes = sizes + self.basis.column_sums(self.values.levels.abs()).sum(dim=0)
        if self.pilot is not None:
            sizes = sizes + self.basis.column_sums(self.pilot.abs().flatten(0, 1)).sum(
                dim=0
            )
        sizes[list(self.roles.offsets)] = 1
        self.frozen = tables._replace(
            values=tables.values * (sizes > 0)[self.basis.column]
        )

    @torch.no_grad()
    def scale_pilot_keys(self, factor: float) -> None:
        """Scale the logits of the pilot's gates. At 0 they are always half open."""
        for weight in (self.attention.key_weight, self.attention.key_bias):
            keys = weight.unflatten(2, (-1, self.recipe.n_gates, self.recipe.key_dim))
            keys[:, :, 0, 0] *= factor

    def thaw(self) -> None:
        """Get ready to train."""
        self.frozen = None
        super().thaw()

    def tables(self) -> Tables:
        """Turn the weights of the curves into lookup tables."""
        if self.frozen is not None:
            return self.frozen
        base = None
        if self.pilot is not None:
            base = (self.pilot.unsqueeze(1) * self.pilot_gain).flatten(0, 2)
        values = self.values(self.basis, self.direction, base)
        scales = departures = self._root_mean_squares(values)
        if base is not None:
            values = values + base
            if not self.training:  # Only relevance needs them.
                scales = self._root_mean_squares(values.detach())
        if self.is_fixed is not None:
            is_offset = np.isin(self.grid.column_of_slot, self.roles.offsets)
            line = self.grid.knots * is_offset * self.recipe.offset_scale
            values = torch.where(self.is_fixed, values.new_tensor(line), values)
        embeddings = self.embeddings(self.basis)
        if self.rare_rows is not None:
            # Through a rare level's embedding, the gates would learn its rows by heart.
            rows = self.basis.mass * self.recipe.n_rows + 1e-9
            embeddings = embeddings * (rows / (rows + self.rare_rows)).square()
        return Tables(
            embeddings, values, _take(scales, self.roles.features, dim=1), departures
        )

    def _root_mean_squares(self, values: Tensor) -> Tensor:
        """Return the size of each curve in training, (members, used columns, gates)."""
        squares = self.basis.column_sums(values.square() * self.basis.mass)
        squares = squares.unflatten(0, (self.recipe.n_members, -1, self.n_outputs))
        return (squares.mean(dim=2).mT + 1e-8).sqrt()

    def forward(
        self,
        slot: Tensor,
        fraction: Tensor,
        generator: Generator | None = None,
        rest: Tensor | None = None,
    ) -> Output:
        """Return the logits of rows located on the grid, and in training a penalty.

        `rest`, (rows, members, outputs), is the sum of other columns' terms.
        """
        noise = self.fixed_noise
        if self.training:
            noise = self._draw(1, self.recipe.training_draws, generator)
        elif self.frozen is None and noise.masks is not None:
            # Validation runs every epoch; one set of weights is enough for it.
            noise = noise._replace(masks=None)
        tables = self.tables()
        parts = self.parts_of(self.read(tables, slot, fraction), tables, noise)
        gates = self.attention.attend(parts.queries, parts.keys, noise.gates)
        logits = self.logits(parts, gates, noise)
        if rest is not None:
            # Where each member has its own rows, they come with every member's sums.
            own = rest if rest.ndim == 3 else rest.diagonal(dim1=1, dim2=2).mT
            logits = logits + own.movedim(0, -1)
        if self.frozen is not None or tables.departures is None:
            return Output(logits)
        return Output(logits, self._penalty(tables.departures, gates))

    def _penalty(self, departures: Tensor, gates: Tensor) -> Tensor:
        recipe, opening = self.recipe, gates.mean(dim=(0, 4))
        sizes = _take(departures, self.roles.features, dim=1)
        # The pilot's gate is free, or closing it would shrink a real effect.
        charged = opening[:, :, int(recipe.has_pilot) :].clamp(
            min=recipe.min_penalized_gate
        )
        # Charging for open gates alone would let the values grow to make up for it.
        cost = recipe.sparsity * (charged.sum() + _SCALE_COST * sizes.sum())
        if recipe.has_pilot and recipe.effect_prior:
            # Adam's noise would move the gate of a weak effect as far as any other.
            drift = (2 * gates[:, :, :, 0].mean(dim=0) - 1).square().mean(dim=2)
            additive = _take(self.additive, self.roles.features, dim=0)
            cost = cost + _ANCHOR * recipe.information * (drift * additive).sum()
        if recipe.effect_prior:
            # Steep near zero and flat far from it: a useless effect goes, a real one
            # is hardly shrunk. It is the same however gate and curve share the effect.
            chance = CHANCE / (recipe.n_rows * recipe.information) ** 0.5
            effect, order = (opening * sizes).sum(dim=2), list(self.roles.features)
            if recipe.has_pilot and self.context_only:
                direct = _take(departures, self.context_only, dim=1).mean(dim=2)
                effect = torch.cat([effect, direct], dim=1)
                order = order + self.context_only
            # In full it would stop training after the validation loss has turned, and
            # without it, before the useless effects have gone.
            weight = recipe.effect_prior / recipe.n_rows * (1 if self.training else 0.5)
            charge = self.prior_factor.index_select(
                0, self.basis.column.new_tensor(order)
            )
            cost = cost + weight * ((effect / chance).log1p() * charge).sum()
        return cost / recipe.n_members

    def logits(self, parts: Parts, gates: Tensor, noise: Noise) -> Tensor:
        """Sum the terms into (draws, members, outputs, rows)."""
        terms = gates.unsqueeze(4) * parts.values
        logits = terms.sum(dim=(2, 3)) + (parts.direct.sum(dim=1) + self.intercept)
        if noise.logits is None:
            return logits
        return logits + self._logit_scale(terms) * noise.logits

    def parts(self, slot: Tensor, fraction: Tensor, noise: Noise) -> Parts:
        """Compute all that depends on the features alone or on the context alone."""
        tables = self.tables()
        return self.parts_of(self.read(tables, slot, fraction), tables, noise)

    def parts_of(self, reads: Reads, tables: Tables, noise: Noise) -> Parts:
        """Do as `parts`, for cells that have been looked up."""
        return Parts(
            queries=self.attention.queries(reads.own),
            keys=self.attention.keys(reads.context, noise.masks),
            values=reads.values,
            direct=reads.direct,
            scales=tables.scales,
        )

    def read(self, tables: Tables, slot: Tensor, fraction: Tensor) -> Reads:
        """Look located cells up."""
        recipe, roles = self.recipe, self.roles
        members = recipe.n_members

        def read(table: Tensor, columns: Sequence[int], *shape: int) -> Tensor:
            """Return (members, columns, *shape, rows)."""
            curved = not self.numeric.isdisjoint(columns)
            part = _take(fraction, columns, dim=-1) if curved else None
            cells = look_up(table, _take(slot, columns, dim=-1), part)
            return cells.unflatten(0, (members, *shape)).movedim(-2, 1)

        own = read(tables.embeddings, roles.features, -1).contiguous()
        context = own
        if list(roles.context) != list(roles.features):
            context = read(tables.embeddings, roles.context, -1).contiguous()
        if self.direction is not None:
            own = own * _take(self.free, roles.features, dim=0)
        if (recipe.direct_effects and self.context_only) or roles.offsets:
            means = tables.values.unflatten(0, (members, recipe.n_gates, -1)).mean(1)
            direct = read(means.flatten(0, 1), self.context_only, -1)
        else:
            shape = (members, len(self.context_only), self.n_outputs, slot.shape[0])
            direct = own.new_zeros(shape)
        values = read(tables.values, roles.features, recipe.n_gates, -1)
        return Reads(own, context, values, direct)

    def parameter_groups(
        self, learning_rate: float, n_rows: int
    ) -> list[dict[str, Any]]:
        """Give each kind of weight its own rate, and its prior as weight decay."""
        recipe = self.recipe
        decays = recipe.tail is None
        settings = {
            "values.slopes": (recipe.slope_rate, recipe.slope_prior * decays),
            "values.bends": (0.3, recipe.bend_prior * decays),
            "values.levels": (1.0, recipe.level_prior * decays),
            "embeddings.": (1.0, recipe.embedding_prior),
            "attention.hidden_weight": (1.0, recipe.key_prior),
            "attention.key_weight": (1.0, recipe.key_prior),
            "": (1.0, 0.0),
        }
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in self.named_parameters():
            kind = next(prefix for prefix in settings if name.startswith(prefix))
            groups.setdefault(settings[kind], []).append(parameter)
        return [
            {
                "params": parameters,
                "lr": learning_rate * rate,
                "weight_decay": (prior / n_rows + recipe.weight_decay)
                / recipe.n_members,
            }
            for (rate, prior), parameters in groups.items()
        ]

    def _draw(self, n_masks: int, n_draws: int, generator: Generator | None) -> Noise:
        recipe = self.recipe
        each = (recipe.n_members, len(self.roles.features))
        masks = gates = logits = None
        if recipe.dropout:
            shape = (n_masks, *each, recipe.hidden_dim)
            masks = dropout_mask(shape, recipe.dropout, generator)
        if recipe.variant not in (None, "deterministic"):
            gates = paired_normal(n_draws, (*each, recipe.n_gates, 1), generator)
        if recipe.variant == "ua+":
            logits = paired_normal(n_draws, self.intercept.shape, generator)
        drawn = (masks, gates, logits)
        return Noise(*(v if v is None else v.to(self.intercept) for v in drawn))

    def _logit_scale(self, terms: Tensor) -> Tensor:
        """Read the scale of each logit from the attended values."""
        # A scale that followed a constrained column could undo its direction.
        free = self.free[list(self.roles.features)].unsqueeze(1)
        weight = self.logit_scale_weight.unflatten(2, terms.shape[2:4]).movedim(1, 3)
        scale = (terms * (weight.unsqueeze(4) * free)).sum(dim=(2, 3))
        return softplus(scale + self.logit_scale_bias)

    def prior(self) -> Tensor | float:
        """Keep spikes rare, and curves straight unless the rows insist."""
        recipe, curves = self.recipe, self.values
        cost: Tensor | float = 0.0
        if curves.spikes is not None and recipe.spike_prior is not None:
            cost = recipe.spike_prior * curves.spikes.abs().sum()
        if recipe.shape_prior:
            bends = curves.bends.unflatten(0, (recipe.n_members, -1)).square().sum(1)
            size = (
                self.basis.column_sums(bends * (self.basis.width > 0)) + 1e-8
            ).sqrt()
            size = size * recipe.n_rows**0.5 / _CHANCE_BENDS
            cost = cost + recipe.shape_prior * size.log1p().sum()
        if recipe.tail is not None:
            cost = cost + self._size_cost(recipe.tail)
        return cost / recipe.n_members

    def _size_cost(self, tail: float) -> Tensor:
        """Return L2 on each column's values, which relents where the rows insist."""
        recipe, curves, basis = self.recipe, self.values, self.basis

        def squares(weight: Tensor) -> Tensor:
            return weight.square().unflatten(0, (recipe.n_members, -1)).sum(dim=1)

        by_slot = recipe.bend_prior * squares(curves.bends)
        by_slot = by_slot.add(squares(curves.levels), alpha=recipe.level_prior)
        nats = (
            basis.column_sums(by_slot).add(
                squares(curves.slopes), alpha=recipe.slope_prior
            )
            / 2
        )
        # Many levels add up to a high cost by chance alone.
        limit = tail * (1 + basis.column_sums(basis.is_level[None]) / 10)
        return (limit * (nats * self.prior_factor / limit).log1p()).sum()


def _take(tensor: Tensor, columns: Sequence[int], dim: int) -> Tensor:
    """Select sorted columns along `dim`, without a copy where that is all of them."""
    if len(columns) == tensor.shape[dim]:
        return tensor
    index = torch.tensor(columns, dtype=torch.long, device=tensor.device)
    return tensor.index_select(dim, index)
