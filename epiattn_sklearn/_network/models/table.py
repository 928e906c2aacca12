"""A fitted table network: its columns, its grid and what can be read from it."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Generator, Tensor

from ..._base.batches import stack_array
from ..._base.messages import progress
from ..._data.grid import Grid
from ..._data.support import Support
from ..._data.tables import Schema
from ..._data.tables.roles import Roles
from ..._glm.objectives import Prediction
from ..cells.model import Completions, RowModel
from ..modules.base import Noise
from ..modules.recipe import Recipe
from ..modules.table import Parts, Reads, TableNetwork
from .answers import Answers, Arrays
from .base import Predictor
from .columns import ColumnModel
from .covariance import Covariance
from .interface import AdditiveModel, Terms
from .relevance import context_relevance, row_relevance, set_scale

_EMBEDDING_ROWS = 32
_BATCH_ELEMENTS = 2**20


class Columns(NamedTuple):
    """How the training rows' columns are read, and those rows on the grid."""

    schema: Schema
    roles: Roles
    grid: Grid
    inputs: dict[str, np.ndarray]


class TableModel(ColumnModel, Predictor, AdditiveModel):
    """The fitted part of a table estimator.

    Methods that say *one batch* take at most `batch_rows` rows.
    """

    network: TableNetwork

    def __init__(
        self,
        schema: Schema,
        grid: Grid,
        network: TableNetwork,
        objective: Prediction,
        support: Support,
    ) -> None:
        self.support = support
        self.schema, self.grid, self.network = schema, grid, network
        self.roles, self.objective = network.roles, objective
        columns = np.unique(grid.special_columns).tolist()
        schema.special_values = {j: grid.special_values(j) for j in columns}
        self.link_first = network.link_first

    @property
    def batch_rows(self) -> int:
        """How many rows one batch takes, to stay within the processor's cache."""
        recipe = self.network.recipe
        each_gate = max(self.network.n_outputs, recipe.key_dim) * recipe.n_draws
        width = max(recipe.hidden_dim, recipe.n_gates * each_gate)
        row = recipe.n_members * len(self.schema.names) * width
        return int(np.clip(_BATCH_ELEMENTS // row, 16, 2048))

    @property
    def is_context(self) -> np.ndarray:
        """(used columns,) whether the column moves a gate."""
        found = np.zeros(len(self.schema.names), dtype=bool)
        found[list(self.roles.context)] = (
            self.network.attention.hidden_weight.numpy().any(axis=(0, 2, 3))
        )
        return found

    @property
    def screened(self) -> np.ndarray:
        """(used columns,) whether the column's term is 0 in every row."""
        held = self.network.tables().values.numpy().any(axis=0)
        return np.asarray(np.bincount(self.grid.column_of_slot, held) == 0)

    @property
    def interacts(self) -> np.ndarray:
        """(used columns,) from 0 to 1, how surely the column interacts with another."""
        return 1 - self.network.additive.numpy()

    def _parts(self, values: np.ndarray, *, noisy: bool = True) -> tuple[Parts, Tensor]:
        """Return one batch's parts, and its gates as `attend` gives them."""
        noise = self.network.fixed_noise if noisy else Noise()
        parts = self.network.parts(**self.tensors(values), noise=noise)
        return parts, self.network.attention.attend(
            parts.queries, parts.keys, noise.gates
        )

    def _gated(self, parts: Parts, gates: Tensor) -> Tensor:
        """Return (members, features, outputs, rows), averaged over draws."""
        return (gates.mean(dim=0).unsqueeze(3) * parts.values).sum(dim=2)

    def _in_order(self, gated: Tensor, direct: Tensor) -> Tensor:
        """Join the features' terms to the others', (..., columns, outputs, rows)."""
        shape = *gated.shape[:-3], len(self.schema.names), *gated.shape[-2:]
        terms = gated.new_empty(shape)
        terms[..., list(self.roles.features), :, :] = gated
        terms[..., self.network.context_only, :, :] = direct
        return terms

    def _terms(self, parts: Parts, gates: Tensor) -> Tensor:
        """Return (used columns, outputs, rows), averaged over members and draws."""
        return self._in_order(self._gated(parts, gates).mean(0), parts.direct.mean(0))

    def _contributions(self, parts: Parts, gates: Tensor) -> np.ndarray:
        return self._by_row(self._terms(parts, gates))

    def _context(self, parts: Parts, gates: Tensor) -> Tensor:
        """Return the context relevance, (rows, features), not yet held to 1."""
        return context_relevance(self.network, parts, gates).mean(dim=0)

    def _relevance(
        self, values: np.ndarray, context: Tensor, terms: Tensor, kind: str
    ) -> np.ndarray:
        if kind == "context":
            return context.clamp(0, 1).numpy()
        is_unseen = torch.from_numpy((values < 0) & ~self.grid.numeric)
        return row_relevance(self.network, context, terms, is_unseen).numpy()

    def given_relevance(self, values: np.ndarray, kind: str) -> np.ndarray:
        """Return one batch's relevance, (rows, features), with its cells as given."""
        parts, gates = self._parts(values)
        terms = self._gated(parts, gates).mean(dim=0)
        return self._relevance(values, self._context(parts, gates), terms, kind)

    def relevance_draws(self, values: np.ndarray, kind: str) -> np.ndarray:
        """Return the same in each draw, (rows, draws times members, features)."""
        parts, gates = self._parts(values)
        context = context_relevance(self.network, parts, gates)
        terms = (gates.unsqueeze(4) * parts.values).sum(dim=3).flatten(0, 1)
        return self._relevance(values, context, terms, kind).swapaxes(0, 1)

    def scale_relevance(self, values: np.ndarray) -> None:
        """Put all features' relevance on one scale, from a sample of training rows."""
        if self.network.gauge is not None:
            self.network.gauge.fill_(1)
            batches = [
                (self._context(parts, gates), self._gated(parts, gates).mean(dim=0))
                for parts, gates in map(self._parts, self.split(values))
            ]
            set_scale(self.network, batches)

    def contributions(self, values: np.ndarray) -> np.ndarray:
        """Return the terms of any number of rows, (rows, used columns[, classes])."""
        terms = [self._contributions(*self._parts(v)) for v in self.split(values)]
        return np.concatenate(terms)

    def member_terms(self, values: np.ndarray) -> np.ndarray:
        """Return each member's terms, (rows, members, used columns[, classes])."""
        terms = (
            self._in_order(self._gated(parts, gates), parts.direct)
            for parts, gates in map(self._parts, self.split(values))
        )
        return np.concatenate([*map(self._by_row, terms)])

    def given_terms(self, values: np.ndarray) -> Arrays:
        """Take one batch apart, with its cells as given."""
        parts, gates = self._parts(values)
        draws = self.network.logits(parts, gates, self.network.fixed_noise).flatten(
            0, 1
        )
        gated = self._gated(parts, gates).mean(dim=0)
        return {
            "contributions": self._by_row(self._in_order(gated, parts.direct.mean(0))),
            "relevance": self._relevance(
                values, self._context(parts, gates), gated, "row"
            ),
            "prediction": self.combine(draws.numpy()),
            "outputs": draws.mean(dim=0).T.numpy(),
        }

    def answers(self, values: np.ndarray) -> Answers:
        """Infer the missing and wrong cells in one batch of a user's rows."""
        if self.row_model is None:
            return Answers(self, values, Completions.none(values))
        return Answers(
            self, values, self.row_model.complete(values, self.plain(values))
        )

    def summarise(
        self, values: np.ndarray, summary: Callable[[np.ndarray], Arrays]
    ) -> Arrays:
        """Apply a function to the `draws` of one batch of a user's rows."""
        return self.answers(values).summarise(summary)

    def terms(self, values: np.ndarray) -> Terms:
        """Take the answers for one batch apart."""
        return self.answers(values).terms()

    def novel(self, values: np.ndarray) -> np.ndarray:
        """Also flag a conflict, or a cell that is hard to infer, where it matters."""
        found = super().novel(values)
        if rows := self.row_model:
            flags = (
                rows.novel(
                    torch.tensor(v, device="cpu"), *rows.audit(self.plain(v))
                ).numpy()
                for v in self.split(values)
            )
            found |= stack_array(flags, len(values))
        return found

    def output(self, values: np.ndarray, *, noisy: bool = True) -> np.ndarray:
        """Return the sum of intercept and contributions, for any number of rows."""
        sums = (
            self._contributions(*self._parts(piece, noisy=noisy)).sum(axis=1)
            for piece in self.split(values)
        )
        return self.intercept + stack_array(sums, len(values))

    def first_order_moves(
        self, values: np.ndarray, others: np.ndarray, signs: np.ndarray
    ) -> np.ndarray:
        """Estimate, in one batch, what taking each column alone from `others` does.

        Return how the outputs, times `signs` (outputs, rows or 1), move: (used columns,
        rows). A column's own term is exact, and what it does to other gates follows
        from their gradient.
        """
        network, tables = self.network, self.network.tables()
        now, then = (network.read(tables, **self.tensors(v)) for v in (values, others))

        def terms(reads: Reads) -> Tensor:
            parts = network.parts_of(reads, tables, Noise())
            gates = network.attention.attend(parts.queries, parts.keys)
            return (self._terms(parts, gates) * torch.from_numpy(signs)).sum(dim=1)

        context = now.context.clone().requires_grad_()
        with torch.enable_grad():
            before = terms(now._replace(context=context))
            (slope,) = torch.autograd.grad(before.sum(), context)
        shifts = terms(then._replace(context=now.context)) - before.detach()
        through_gates = slope * (then.context - now.context)
        shifts[list(self.roles.context)] += through_gates.sum(dim=(0, 2))
        return self.objective.step * shifts.numpy()

    def relevance_shifts(self, values: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Take each context column in turn from `others`, in one batch.

        Return how far context relevance moves, summed over rows: (context, features).
        """
        attend, noise = self.network.attention.attend, self.network.fixed_noise.gates
        parts, gates = self._parts(values)
        before, shifts = self._context(parts, gates).clamp(0, 1), []
        for column in self.roles.context:
            changed = values.copy()
            changed[:, column] = others[:, column]
            gates = attend(parts.queries, self._parts(changed)[0].keys, noise)
            after = self._context(parts, gates).clamp(0, 1)
            shifts.append((after - before).abs().sum(dim=0).numpy())
        return np.reshape(shifts, (-1, len(self.roles.features)))

    def crossed_terms(
        self, values: np.ndarray, background: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield, a batch at a time, the rows' contributions and two means of them.

        In the first mean the context comes from each background row in turn, and in
        the second the features do. No column may have both roles.
        """
        others = [
            [tensor[..., [i]] for tensor in (parts.queries, parts.keys, parts.values)]
            for parts, gates in map(self._parts, self.split(background))
            for i in range(gates.shape[-1])
        ]
        attend, noise = self.network.attention.attend, self.network.fixed_noise.gates
        for parts, gates in map(self._parts, self.split(values)):
            both = self._contributions(parts, gates)
            mean_gates, context_alone = torch.zeros_like(gates), np.zeros_like(both)
            for queries, keys, curves in others:
                mean_gates += attend(parts.queries, keys, noise)
                context_alone += self._contributions(
                    parts._replace(values=curves), attend(queries, parts.keys, noise)
                )
            features_alone = self._contributions(parts, mean_gates / len(others))
            yield both, features_alone, context_alone / len(others)

    def predict_with_mean_gates(self, values: np.ndarray) -> np.ndarray:
        """Predict with each gate, in each draw, at its mean over these rows."""
        sums = (self._parts(v)[1].sum(dim=-1, keepdim=True) for v in self.split(values))
        gates = sum(sums, start=next(sums)) / len(values)
        draws = (
            self.network.logits(self._parts(piece)[0], gates, self.network.fixed_noise)
            for piece in self.split(values)
        )
        return np.concatenate([self.combine(v.flatten(0, 1).numpy()) for v in draws])

    def level_keys(self, column: int, n_levels: int) -> np.ndarray:
        """Return each level's keys, with the other context spread as in training."""
        rows, keys = self.typical_rows(_EMBEDDING_ROWS), []
        for level in progress(range(n_levels), "Levels"):
            rows[:, column] = level
            # The first moment is the gate's mean; a second would be its scale.
            each = self._parts(rows, noisy=False)[0].keys[:, :, :, 0]
            keys.append(each.mean(dim=(0, -1)).flatten().numpy())
        return np.array(keys)

    def to_state(self) -> dict[str, Any]:
        """Describe the model in plain Python values and NumPy arrays."""
        return {
            "schema": self.schema.to_state(),
            "grid": dict(vars(self.grid)),
            "roles": {name: list(v) for name, v in self.roles._asdict().items()},
            "recipe": asdict(self.network.recipe),
            "n_outputs": self.network.n_outputs,
            "weights": self.weights(),
            "support": dict(vars(self.support)),
            "row_model": self.row_model and self.row_model.to_state(),
            "covariance": self.covariance and dict(vars(self.covariance)),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], objective: Prediction) -> Self:
        """Undo `to_state`."""
        grid = Grid(**state["grid"])
        roles, recipe = Roles(**state["roles"]), Recipe(**state["recipe"])
        network = TableNetwork(grid, roles, recipe, state["n_outputs"], Generator())
        support = Support(**state["support"])
        schema = Schema.from_state(state["schema"])
        model = cls(schema, grid, network, objective, support)
        if state["row_model"]:
            model.row_model = RowModel.from_state(state["row_model"])
        if state["covariance"]:
            model.covariance = Covariance(**state["covariance"])
        return model.load_weights(state["weights"])

    def start_from(
        self, tables: np.ndarray, intercepts: np.ndarray, additive: np.ndarray
    ) -> None:
        """Give each member its pilot. `tables` is (members, slots, outputs)."""
        state = self.network.state_dict()
        curves = torch.from_numpy(tables).mT.flatten(0, 1)
        curves, means = self.network.basis.centred(curves)
        intercepts = intercepts + means.sum(dim=1).reshape(intercepts.shape).numpy()
        state["pilot"].copy_(curves.unflatten(0, intercepts.shape))
        state["intercept"].copy_(torch.from_numpy(intercepts[..., None]))
        state["additive"].copy_(torch.from_numpy(additive))

    def continued(self, n_rows: int, objective: Prediction) -> Self:
        """Return a copy to train further, whose priors suit `n_rows` in all."""
        model = copy.copy(self)
        model.network, model.objective = copy.deepcopy(self.network), objective
        # Behind the pilot's half-open gate, a curve must move twice as far.
        recipe = self.network.recipe
        rate = 2.0 if recipe.has_pilot else 1.0
        model.network.recipe = replace(recipe, n_rows=n_rows, slope_rate=rate)
        model.covariance = None
        return model

    def admit(self, slot: np.ndarray) -> None:
        """Give a term to each level that one row had, and several located rows have."""
        is_shared = (self.grid.rows_at(slot) > 1) & (self.histograms > 0)
        self.network.basis.is_level[torch.from_numpy(is_shared)] = 1

    def training_inputs(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return `inputs` in 32 bits, with no large temporary arrays."""
        return self.grid.locate_all(values)

    def outgrown(self, values: np.ndarray) -> list[str]:
        """Name the numeric columns with cells that the knots have no place for."""
        special = self.grid.match_special(values)
        slot = np.where(np.isnan(values), self.grid.starts[:-1], special)
        is_new = ((slot > 0) & (self.histograms[slot] == 0)).any(axis=0)
        numbers = np.where(special, np.nan, values)
        far = Support.around(self.grid, 0.5).outside(numbers).any(axis=0)
        n_beyond = Support.around(self.grid, 0).outside(numbers).sum(axis=0)
        beyond = n_beyond > 0.1 * len(values) + 1
        found = is_new | (self.grid.numeric & (far | beyond))
        return [self.schema.names[column] for column in np.flatnonzero(found)]
