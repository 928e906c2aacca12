"""A fitted table network: its columns, its grid and what can be read from it."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Generator, Tensor

from .._tables import Schema, Table
from .fitted import ClassifierModel, by_row, stack_array
from .grid import Grid
from .recipe import Recipe
from .table import Noise, Parts, Roles, TableNetwork

_ENCODED_CELLS = 2**20
_PASS_ELEMENTS = 2**20


class Terms(NamedTuple):
    """A prediction taken apart."""

    #: (rows, used columns) or (rows, used columns, classes).
    contributions: np.ndarray
    #: (rows, features).
    relevance: np.ndarray
    #: (rows, classes).
    probability: np.ndarray


class TableModel(ClassifierModel):
    """The fitted part of a table classifier."""

    network: TableNetwork

    def __init__(self, schema: Schema, grid: Grid, network: TableNetwork) -> None:
        self.schema, self.grid, self.network = schema, grid, network
        self.roles = network.roles
        self.averages_probabilities = network.recipe.variant is not None

    @property
    def pass_rows(self) -> int:
        """How many rows one pass takes, to stay within the processor's cache."""
        recipe = self.network.recipe
        each_gate = max(self.network.n_outputs, recipe.key_dim) * recipe.n_draws
        width = max(recipe.hidden_dim, recipe.n_gates * each_gate)
        row = recipe.n_members * len(self.schema.names) * width
        return int(np.clip(_PASS_ELEMENTS // row, 16, 2048))

    def chunks(self, data: Table) -> Iterator[np.ndarray]:
        """Yield the values of a table, in pieces small enough for one pass."""
        n_rows = max(self.pass_rows, _ENCODED_CELLS // len(self.schema.names))
        for values in self.schema.encode_chunks(data, n_rows):
            yield from self.split(values)

    def inputs(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Locate each cell on the grid."""
        slot, fraction = self.grid.locate(values)
        return {"slot": slot, "fraction": fraction}

    def novel(self, values: np.ndarray) -> np.ndarray:
        """Flag the rows with an unseen level or a value far outside the knots."""
        return np.asarray(self.grid.outside(values).any(axis=1))

    def parts(self, values: np.ndarray, *, noisy: bool = True) -> tuple[Parts, Tensor]:
        """Return one pass's parts, and its gates as the layer's `attend` gives them."""
        noise = self.network.fixed_noise if noisy else Noise()
        parts = self.network.parts(**self.tensors(values), noise=noise)
        return parts, self.network.attention.attend(
            parts.queries, parts.keys, noise.gates
        )

    @property
    def intercept(self) -> np.ndarray:
        """The constant term: a scalar, or (classes,)."""
        return by_row(self.network.intercept.mean(dim=0))[0]

    def contributions(self, parts: Parts, gates: Tensor) -> np.ndarray:
        """Return each used column's term, averaged over members and draws."""
        gated = (gates.mean(dim=0).unsqueeze(3) * parts.values).sum(dim=2).mean(dim=0)
        terms = gated.new_empty(len(self.schema.names), *gated.shape[1:])
        terms[list(self.roles.features)] = gated
        terms[self.network.context_only] = parts.direct.mean(dim=0)
        return by_row(terms)

    def relevance(self, parts: Parts, gates: Tensor) -> Tensor:
        """Return (draws times members, rows, features).

        A feature's gates are averaged in proportion to the size of what they gate.
        """
        share = parts.scales / parts.scales.sum(dim=2, keepdim=True)
        return (gates * share.unsqueeze(3)).sum(dim=3).flatten(0, 1).mT.clamp(0, 1)

    def terms(self, values: np.ndarray) -> Terms:
        """Take one pass apart."""
        parts, gates = self.parts(values)
        logits = self.network.logits(parts, gates, self.network.fixed_noise)
        return Terms(
            self.contributions(parts, gates),
            self.relevance(parts, gates).mean(dim=0).numpy(),
            np.exp(self.log_probability(logits.flatten(0, 1))),
        )

    def output(self, values: np.ndarray, *, noisy: bool = True) -> np.ndarray:
        """Return the sum of intercept and contributions, for any number of rows."""
        sums = (
            self.contributions(*self.parts(piece, noisy=noisy)).sum(axis=1)
            for piece in self.split(values)
        )
        return self.intercept + stack_array(sums, len(values))

    def permutation_effects(
        self, values: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return how far the output moves, on average, when each column is shuffled.

        Random gates stay at their means, which spares the cost of all the draws.
        """
        before = self.output(values, noisy=False)
        effects = np.empty(values.shape[1])
        shuffled = values.copy()
        for column in range(values.shape[1]):
            shuffled[:, column] = rng.permutation(values[:, column])
            effects[column] = np.abs(self.output(shuffled, noisy=False) - before).mean()
            shuffled[:, column] = values[:, column]
        return effects

    def typical_rows(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Make up values in which each column, on its own, is spread as in training."""
        mass = self.network.basis.mass.numpy()
        rows = np.empty((n_rows, len(self.schema.names)))
        for column, start in enumerate(self.grid.starts[:-1]):
            slots = self.grid.slots_of(column)
            cells = self.grid.knots[slots]
            if not self.grid.numeric[column]:
                cells = np.arange(len(cells), dtype=float)
            shares = np.cumsum(mass[start : slots.stop])
            places = (rng.permutation(n_rows) + 0.5) / n_rows * shares[-1]
            rows[:, column] = np.append(np.nan, cells)[shares.searchsorted(places)]
        return rows

    def to_state(self) -> dict[str, Any]:
        """Describe the model in plain Python values and NumPy arrays."""
        return {
            "schema": self.schema.to_state(),
            "grid": self.grid.to_state(),
            "roles": {name: list(v) for name, v in self.roles._asdict().items()},
            "recipe": asdict(self.network.recipe),
            "n_outputs": self.network.n_outputs,
            "weights": self.weights(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        grid = Grid(**state["grid"])
        roles, recipe = Roles(**state["roles"]), Recipe(**state["recipe"])
        network = TableNetwork(grid, roles, recipe, state["n_outputs"], Generator())
        model = cls(Schema.from_state(state["schema"]), grid, network)
        return model.load_weights(state["weights"])

    @classmethod
    def start(
        cls,
        schema: Schema,
        values: np.ndarray,
        weight: np.ndarray,
        roles: Roles,
        recipe: Recipe,
        n_outputs: int,
        generator: Generator,
    ) -> tuple[Self, dict[str, np.ndarray]]:
        """Return an untrained model for these training rows, and their inputs."""
        counted = values if weight.all() else values[weight > 0]
        n_levels = [None if levels is None else len(levels) for levels in schema.levels]
        grid = Grid.learn(counted, n_levels, recipe.max_knots, recipe.max_knots == 2)
        model = cls(
            schema, grid, TableNetwork(grid, roles, recipe, n_outputs, generator)
        )
        inputs = model.training_inputs(values)
        model.network.basis.measure(grid, weight=weight, **inputs)
        return model, inputs

    def training_inputs(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return `inputs` in 32 bits, with no large temporary arrays."""
        slot = np.empty(values.shape, dtype=np.int32)
        fraction = np.empty(values.shape, dtype=np.float32)
        size = max(1, _ENCODED_CELLS // values.shape[1])
        for start in range(0, len(values), size):
            rows = slice(start, start + size)
            slot[rows], fraction[rows] = self.grid.locate(values[rows])
        return {"slot": slot, "fraction": fraction}

    def outgrown(self, values: np.ndarray) -> list[str]:
        """Name the numeric columns whose knots these rows outgrow, and new gaps."""
        no_gaps = self.network.basis.mass[torch.tensor(self.grid.starts[:-1])] == 0
        new_gaps = no_gaps.numpy() & np.isnan(values).any(axis=0)
        far = self.grid.outside(values).any(axis=0)
        beyond = self.grid.outside(values, margin=0).sum(axis=0) > 0.1 * len(values) + 1
        found = new_gaps | (self.grid.numeric & (far | beyond))
        return [self.schema.names[column] for column in np.flatnonzero(found)]
