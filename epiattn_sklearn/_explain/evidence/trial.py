"""Read a refitted model's effects, and test them on its held-out rows."""

import copy
from functools import cache
from typing import NamedTuple

import numpy as np

from ..._base.estimates import Weights
from ..._glm.objectives import Target
from ..._network.models.surfaces import tabulate
from ..._network.models.table import TableModel
from .fold import Amendment, Claim, Fold, Points, read_surface
from .neighbours import Neighbours
from .scores import ScoreTest, Verdict

#: The limit on used columns times outputs.
_MAX_CURVES = 1_000
#: The limit on context columns times feature columns.
_MAX_GATINGS = 40_000
#: The corrections have about this many unknowns at most.
UNKNOWNS = 3 * _MAX_CURVES
_KNOTS, _FINE_KNOTS, _LEVELS = (4, 12), 96, 32
#: The limit on the rows times the fine points from which neighbours are found.
_MAX_CELLS = 20_000_000
_BACKGROUND_ROWS = 32
#: A fold tests this many pairs: those that are strongest in its model.
_SCREENED = 60
#: A smaller effect, beside the size of the output, is rounding error.
_ROUNDING = 1e-9
#: If other columns imitate all but this share of an effect, the rest may be only the
#: error of their curves.
LEAST_NEW = 0.02


class Sample(NamedTuple):
    """Encoded rows, in a random order that favours the heavy ones."""

    values: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    #: Rows that share a group index may be dependent.
    groups: np.ndarray

    @property
    def weights(self) -> Weights:
        """The weights with the groups."""
        return Weights.of(self.weight, group=self.groups)

    def join(self, other: "Sample", limit: int | None = None) -> "Sample":
        """Add the other's rows, up to `limit` in all."""
        pairs = zip(self, other, strict=True)
        return Sample(*(np.concatenate(pair)[:limit] for pair in pairs))


def examine(model: TableModel, training: Sample, held: Sample) -> Fold:
    """Read effects off the model and its `training` rows, and test them on `held`."""
    # On the network's own scale, y's unit and origin play no part.
    unscaled = copy.copy(model)
    unscaled.objective = model.objective.unscaled()
    trial = _Trial(unscaled, training, held)
    names, step = model.schema.names, model.objective.step
    pairs, amendments = trial.pairs()

    def shown(claim: Claim) -> Claim:
        return claim._replace(strength=step * claim.strength)

    return Fold(
        model,
        held.values,
        trial.overall,
        {names[j]: shown(claim) for j, claim in trial.columns().items()},
        {frozenset((names[a], names[b])): shown(c) for (a, b), c in pairs.items()},
        {
            (names[a], names[b]): step * _size(surface, trial.known[a], trial.known[b])
            for (a, b), surface in trial.gated.items()
        },
        held.weight,
        tuple(a._replace(surface=step * a.surface) for a in amendments),
    )


class _Trial:
    """A model's effects as tables, and the tests of them on held-out rows."""

    def __init__(self, model: TableModel, training: Sample, held: Sample) -> None:
        y, groups = held.y, held.groups
        self.model, self.held, offsets = model, held, list(model.roles.offsets)
        self.bases, fine = choose_bases(model, training.values)
        self.tested = [j for j in range(len(fine)) if j not in offsets]
        #: For each column, each point's share of the training rows ...
        self.shares = [
            _shares(training.weight @ basis.weights(cells))
            for basis, cells in zip(self.bases, training.values.T, strict=True)
        ]
        # A feature has no effect where it is missing, whatever the context.
        self.in_pairs = [
            ~np.isnan(basis.points) | (j not in model.roles.features)
            for j, basis in enumerate(self.bases)
        ]
        #: ... and of those that take part in pairs.
        self.known = [
            _shares(s * used)
            for s, used in zip(self.shares, self.in_pairs, strict=True)
        ]
        self.weights = list(map(Points.weights, self.bases, held.values.T))
        self.alone, self.gated = tabulate(
            model, [b.points for b in self.bases], training.values[:_BACKGROUND_ROWS]
        )
        self.surfaces: dict[tuple[int, int], np.ndarray] = {}
        for (context, feature), surface in self.gated.items():
            a, b = sorted((context, feature))
            turned = surface if a == context else surface.swapaxes(0, 1)
            self.surfaces[a, b] = self.surfaces.get((a, b), 0) + turned

        output = model.output(held.values, noisy=False).reshape(len(y), -1)
        target = Target(y, held.weight, offset_of(model, held.values))
        curves = [w[:, :0] if j in offsets else w for j, w in enumerate(self.weights)]
        self.test = ScoreTest(model.objective, output, target, curves, groups)
        self.rounding = _ROUNDING * abs(output).max()
        whole = self.test.fitted - self.test.fitted.mean(axis=0)
        plain = ScoreTest(model.objective, output, target, [], groups)
        self.overall = plain.judge(whole).z if self._sd(whole) else np.nan

        most = max(len(y), _MAX_CELLS // sum(len(basis.points) for basis in fine))
        both = held.join(training, most)
        self.neighbours = Neighbours(both.values, both.weights, self.bases, fine)
        #: For each column, its neighbours, and what they leave of its held-out weights.
        self.near = {j: self.neighbours.of(j, self.tested) for j in self.tested}
        new = self.neighbours.new
        self.new = {j: new(j, near)[: len(y)] for j, near in self.near.items()}

    def _sd(self, part: np.ndarray) -> float:
        share = _shares(self.held.weight)
        sd = float(np.sqrt((share @ np.square(part - share @ part)).mean()))
        return sd if sd > self.rounding else 0.0

    def _judge(
        self, new: np.ndarray, size: float, column: int | None = None
    ) -> Verdict:
        """Test what is `new` in an effect of this size."""
        is_new = self._sd(new) > LEAST_NEW * size
        return self.test.judge(new, column) if is_new else Verdict()

    def columns(self) -> dict[int, Claim]:
        """Test each column, which acts by its own term and by each gate it moves."""
        shares, weights = self.shares, self.weights
        curves = [table.copy() for table in self.alone]
        for (context, feature), surface in self.gated.items():
            curves[context] += np.einsum("cfo,f->co", surface, shares[feature])
        both = {j: np.stack([weights[j], self.new[j]]) for j in self.tested}
        effects = {j: w @ (curves[j] - shares[j] @ curves[j]) for j, w in both.items()}
        for (a, b), surface in self.surfaces.items():
            centred = _centred(surface, shares[a], shares[b])
            effects[a] += [read_surface(centred, w, weights[b]) for w in both[a]]
            effects[b] += [read_surface(centred, weights[a], w) for w in both[b]]
        return {
            j: Claim(self._sd(effect), *self._judge(new, self._sd(effect), j))
            for j, (effect, new) in effects.items()
        }

    def pairs(self) -> tuple[dict[tuple[int, int], Claim], list[Amendment]]:
        """Test the strongest pairs, each for what it adds to any stronger ones."""
        sizes = {
            (a, b): _size(surface, self.known[a], self.known[b])
            for (a, b), surface in self.surfaces.items()
        }
        claims = {pair: Claim(size, np.nan) for pair, size in sizes.items()}
        amendments = []
        partners: dict[int, list[int]] = {j: [] for j in self.tested}
        shortfall = cache(self._shortfall)
        for a, b in sorted(sizes, key=sizes.__getitem__, reverse=True)[:_SCREENED]:
            surface = _centred(self.surfaces[a, b], self.known[a], self.known[b])
            surface *= np.outer(self.in_pairs[a], self.in_pairs[b])[:, :, None]
            joint, new = self._joint(a, b, surface, partners)
            verdict = self._judge(new, sizes[a, b])
            claims[a, b] = Claim(self._sd(joint), *verdict)
            partners[a].append(b)
            partners[b].append(a)
            # A description keeps to the directions that the user has set.
            if not any(self.model.roles.directions[j] for j in (a, b)):
                more = (verdict.factor - 1) * surface
                more += shortfall(a)[:, None] + shortfall(b)
                bases = {self.model.schema.names[j]: self.bases[j] for j in (a, b)}
                amendments.append(Amendment(bases, more))
        return claims, amendments

    def _shortfall(self, column: int) -> np.ndarray:
        """Return what the held-out rows add to a column's curve, in that shape."""
        curve = self.alone[column] - self.shares[column] @ self.alone[column]
        size = self._sd(self.weights[column] @ curve)
        verdict = self._judge(self.new[column] @ curve, size, column)
        return np.asarray((verdict.factor - 1) * curve)

    def _joint(
        self, a: int, b: int, surface: np.ndarray, partners: dict[int, list[int]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a pair's effect less all that is additive, and what is new in it.

        For near copies that is little: their product is a curve in either.
        """
        near, first, second = self.neighbours, self.weights[a], self.weights[b]
        new = read_surface(surface, near.new(a, partners[b]), near.new(b, partners[a]))
        if closest := self.near[a][:1] + self.near[b][:1]:
            new = near.beyond(new, {a, b, *closest})
        used = (first @ self.in_pairs[a] > 0) & (second @ self.in_pairs[b] > 0)
        both = np.hstack([read_surface(surface, first, second), new[: len(used)]])
        both *= used[:, None]
        curves = np.hstack([self.bases[j].with_bends(self.weights[j]) for j in (a, b)])
        curves *= used[:, None]
        weighed = curves.T * np.einsum("ikk->i", self.test.curvature)
        inverse = np.linalg.pinv(weighed @ curves, 1e-10, hermitian=True)
        joint, new = np.hsplit(both - curves @ (inverse @ (weighed @ both)), 2)
        return joint, new


def choose_bases(
    model: TableModel, training: np.ndarray
) -> tuple[list[Points], list[Points]]:
    """Return the points at which to tabulate each column, and a finer basis."""
    n_columns, n_outputs = training.shape[1], model.objective.n_outputs
    roles = model.roles
    check_size(n_columns, n_outputs, len(roles.context) * len(roles.features))
    most = UNKNOWNS // (n_columns * n_outputs)
    n_knots = int(np.clip(1.2 * len(training) ** 0.25, *_KNOTS))
    n_knots, n_special = min(most, n_knots), int(np.clip(most - n_knots, 1, _LEVELS))
    bases = [
        Points.of_numbers(
            training[:, j], n_knots, model.grid.special_values(j), n_special
        )
        if levels is None
        else Points.of_levels(training[:, j], min(most, _LEVELS))
        for j, levels in enumerate(model.schema.levels)
    ]
    size = min(int(len(training) ** 0.5) + n_knots, _FINE_KNOTS, UNKNOWNS // n_columns)
    return bases, [b.refined(v, size) for b, v in zip(bases, training.T, strict=True)]


def offset_of(model: TableModel, values: np.ndarray) -> np.ndarray:
    """Return the known part of each row's output, on the network's own scale."""
    if not (offsets := list(model.roles.offsets)):
        return np.zeros(len(values))
    known = model.contributions(values)[:, offsets].sum(axis=1)
    return np.asarray(known / (model.objective.step or 1))


def check_size(n_columns: int, n_outputs: int, n_gatings: int) -> None:
    """Refuse a model that is too wide to test."""
    remedy = (
        "Select columns in an earlier step of a Pipeline, so each fold has its own."
    )
    if n_columns * n_outputs > _MAX_CURVES:
        raise ValueError(
            f"The model reads {n_columns:,} columns; with this target, the limit for "
            f"relevance_evidence is {_MAX_CURVES // n_outputs:,}. {remedy}"
        )
    if n_gatings > _MAX_GATINGS:
        raise ValueError(
            f"The model's context columns times its features are {n_gatings:,}; the "
            f"limit for relevance_evidence is {_MAX_GATINGS:,}. {remedy}"
        )


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / (counts.sum() or 1)


def _centred(surface: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Take each column's mean effect, under these shares, off a surface."""
    surface = surface - np.einsum("a,abo->bo", first, surface)
    return surface - np.einsum("b,abo->ao", second, surface)[:, None]


def _size(surface: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    squares = np.square(_centred(surface, first, second)).mean(axis=2)
    return float(np.sqrt(first @ squares @ second))
