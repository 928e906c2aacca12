"""What one refitted model claims, and how far its held-out rows agree."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from ..._attribution.effects import codes_of
from ..._models.surfaces import tabulate
from ..._models.table import TableModel
from ..._objectives import Target
from .bases import Basis
from .neighbours import Neighbours
from .scores import ScoreTest, Verdict

#: The limit on used columns times outputs.
_MAX_CURVES = 1_000
#: The limit on context columns times feature columns.
_MAX_GATINGS = 40_000
#: The corrections have about this many unknowns at most.
_UNKNOWNS = 3 * _MAX_CURVES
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
_LEAST_NEW = 0.02


class Sample(NamedTuple):
    """Encoded rows, in a random order that favours the heavy ones."""

    values: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    #: Rows that share a code may be dependent.
    groups: np.ndarray


class Claim(NamedTuple):
    """An effect in one fold."""

    strength: float
    #: NaN if it was not tested.
    z: float
    #: How many times the effect the held-out rows call for.
    factor: float = 1.0


class Amendment(NamedTuple):
    """What held-out rows would add to a model's surface for a pair of columns."""

    #: By the names of the two columns.
    bases: dict[str, Basis]
    #: (first's points, second's points, outputs).
    surface: np.ndarray

    def at(self, cells: dict[str, np.ndarray]) -> np.ndarray:
        """Return it at cells of the two columns, (rows, outputs)."""
        first, second = (b.weights(cells[name]) for name, b in self.bases.items())
        return _at(self.surface, first, second)


@dataclass(frozen=True)
class Fold:
    """One refitted model, with the values of its held-out rows and their verdicts."""

    model: TableModel
    values: np.ndarray
    #: The z of the model's output as a whole.
    overall: float
    columns: dict[str, Claim]
    pairs: dict[frozenset[str], Claim]
    #: By (context, feature), the part of a pair's strength that is in that gate.
    gating: dict[tuple[str, str], float]
    # Results that were pickled in format 2 have neither of these.
    given_weight: np.ndarray | None = None
    amendments: tuple[Amendment, ...] = ()

    @property
    def weight(self) -> np.ndarray:
        """The weight of each held-out row."""
        given = self.given_weight
        return np.ones(len(self.values)) if given is None else given

    def amended_for(self, pairs: Iterable[frozenset[str]]) -> Self:
        """Keep the amendments of these pairs alone. The others would add noise."""
        kept = set(pairs)
        own = tuple(a for a in self.amendments if frozenset(a.bases) in kept)
        return replace(self, amendments=own)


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
        self.bases, fine = _bases(model, training.values)
        self.tested = [j for j in range(len(fine)) if j not in offsets]
        #: For each column, each point's share of the training rows ...
        self.shares = [
            _shares(training.weight @ basis.weights(cells))
            for basis, cells in zip(self.bases, training.values.T, strict=True)
        ]
        # A feature has no effect where it is a gap, which says nothing of the context.
        self.in_pairs = [
            ~np.isnan(basis.points) | (j not in model.roles.features)
            for j, basis in enumerate(self.bases)
        ]
        #: ... and of those that take part in pairs.
        self.known = [
            _shares(s * used)
            for s, used in zip(self.shares, self.in_pairs, strict=True)
        ]
        self.weights = [
            b.weights(cells) for b, cells in zip(self.bases, held.values.T, strict=True)
        ]
        self.alone, self.gated = tabulate(
            model, [b.points for b in self.bases], training.values[:_BACKGROUND_ROWS]
        )
        self.surfaces: dict[tuple[int, int], np.ndarray] = {}
        for (context, feature), surface in self.gated.items():
            a, b = sorted((context, feature))
            turned = surface if a == context else surface.swapaxes(0, 1)
            self.surfaces[a, b] = self.surfaces.get((a, b), 0) + turned

        output = model.output(held.values, noisy=False).reshape(len(y), -1)
        target = Target.of(y, held.weight)
        if offsets:
            offset = model.contributions(held.values)[:, offsets].sum(axis=1)
            target = target._replace(offset=offset)
        curves = [w[:, :0] if j in offsets else w for j, w in enumerate(self.weights)]
        self.test = ScoreTest(model.objective, output, target, curves, groups)
        self.rounding = _ROUNDING * abs(output).max()
        whole = self.test.fitted - self.test.fitted.mean(axis=0)
        plain = ScoreTest(model.objective, output, target, [], groups)
        self.overall = plain.judge(whole).z if self._sd(whole) else np.nan

        most = max(len(y), _MAX_CELLS // sum(len(basis.points) for basis in fine))
        values = np.vstack([held.values, training.values[: most - len(y)]])
        weight = np.append(held.weight, training.weight)[: len(values)]
        self.neighbours = Neighbours(values, weight, self.bases, fine)

    def _sd(self, part: np.ndarray) -> float:
        share = _shares(self.held.weight)
        sd = float(np.sqrt((share @ np.square(part - share @ part)).mean()))
        return sd if sd > self.rounding else 0.0

    def _judge(
        self, effect: np.ndarray, new: np.ndarray, column: int | None = None
    ) -> Verdict:
        """Test what is `new` in an effect."""
        is_new = self._sd(new) > _LEAST_NEW * self._sd(effect)
        return self.test.judge(new, column) if is_new else Verdict()

    def _new(self, column: int, among: Iterable[int]) -> np.ndarray:
        """Return a column's weights, less what its neighbours `among` these tell."""
        others, own = self.neighbours.of(column, among), self.weights[column]
        return own - self.neighbours.foretold(column, others, len(own))

    def columns(self) -> dict[int, Claim]:
        """Test each column, which acts by its own term and by each gate it moves."""
        shares, weights = self.shares, self.weights
        curves = [table.copy() for table in self.alone]
        for (context, feature), surface in self.gated.items():
            curves[context] += np.einsum("cfo,f->co", surface, shares[feature])
        # For each column, (2, rows, points): its weights, and what is new in them.
        both = {
            j: np.stack([weights[j], self._new(j, self.tested)]) for j in self.tested
        }
        effects = {j: w @ (curves[j] - shares[j] @ curves[j]) for j, w in both.items()}
        for (a, b), surface in self.surfaces.items():
            centred = _centred(surface, shares[a], shares[b])
            effects[a] += [_at(centred, w, weights[b]) for w in both[a]]
            effects[b] += [_at(centred, weights[a], w) for w in both[b]]
        return {
            j: Claim(self._sd(effect), *self._judge(effect, new, j))
            for j, (effect, new) in effects.items()
        }

    def pairs(self) -> tuple[dict[tuple[int, int], Claim], list[Amendment]]:
        """Test the strongest pairs, each for what it adds to any stronger ones."""
        sizes = {
            (a, b): _size(surface, self.known[a], self.known[b])
            for (a, b), surface in self.surfaces.items()
        }
        claims = {pair: Claim(size, np.nan) for pair, size in sizes.items()}
        importance, amendments = np.einsum("ikk->i", self.test.curvature), []
        partners: dict[int, list[int]] = {j: [] for j in self.tested}
        shortfall = cache(self._shortfall)
        for a, b in sorted(sizes, key=sizes.__getitem__, reverse=True)[:_SCREENED]:
            surface = _centred(self.surfaces[a, b], self.known[a], self.known[b])
            surface *= np.outer(self.in_pairs[a], self.in_pairs[b])[:, :, None]
            curves, used = self._curves(a, b, self.held.values, self.bases)
            joint = _at(surface, self.weights[a], self.weights[b])
            new = _at(surface, self._new(a, partners[b]), self._new(b, partners[a]))
            new = (new - self._additive(surface, a, b)) * used[:, None]
            joint, new = (
                v - curves @ _fit(v, curves, importance) for v in (joint, new)
            )
            if self._sd(new) <= _LEAST_NEW * sizes[a, b]:
                new = 0 * new
            verdict = self._judge(joint, new)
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
        effect = self.weights[column] @ curve
        new = self._new(column, self.tested) @ curve
        return np.asarray((self._judge(effect, new, column).factor - 1) * curve)

    def _curves(
        self, a: int, b: int, values: np.ndarray, bases: Sequence[Basis]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return curves in each of two columns, and the rows that the pair is in."""
        first, second = (
            self.bases[j].weights(values[:, j]) @ self.in_pairs[j] > 0 for j in (a, b)
        )
        curves = [bases[j].weights(values[:, j]) for j in (a, b)]
        if bases is self.bases:
            curves = [
                bases[j].with_bends(w) for j, w in zip((a, b), curves, strict=True)
            ]
        return np.hstack(curves) * (first & second)[:, None], first & second

    def _additive(self, surface: np.ndarray, a: int, b: int) -> np.ndarray:
        """Return what fine curves in two columns imitate of their joint effect.

        For near copies that is most of it: their product is a curve in either.
        """
        near, n_rows = self.neighbours, len(self.held.values)
        if not near.of(a, [b]):
            return np.zeros((n_rows, 1))
        weights = (self.bases[j].weights(near.values[:, j]) for j in (a, b))
        curves = self._curves(a, b, near.values, near.fine)[0]
        return curves[:n_rows] @ _fit(_at(surface, *weights), curves, near.share)


def _bases(model: TableModel, training: np.ndarray) -> tuple[list[Basis], list[Basis]]:
    """Return the points at which to tabulate each column, and a finer basis."""
    n_columns, n_outputs = training.shape[1], model.objective.n_outputs
    roles = model.roles
    check_size(n_columns, n_outputs, len(roles.context) * len(roles.features))
    most = _UNKNOWNS // (n_columns * n_outputs)
    n_knots = int(np.clip(1.2 * len(training) ** 0.25, *_KNOTS))
    n_knots, n_codes = min(most, n_knots), int(np.clip(most - n_knots, 1, _LEVELS))
    bases = [
        Basis.with_codes(training[:, j], n_knots, codes_of(model, j), n_codes)
        if levels is None
        else Basis.learn(training[:, j], min(most, _LEVELS), numeric=False)
        for j, levels in enumerate(model.schema.levels)
    ]
    size = min(int(len(training) ** 0.5) + n_knots, _FINE_KNOTS, _UNKNOWNS // n_columns)
    return bases, [b.refined(v, size) for b, v in zip(bases, training.T, strict=True)]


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


def _at(surface: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Read a surface at each row, from the two columns' weights."""
    return np.einsum("ibo,ib->io", np.tensordot(first, surface, 1), second)


def _fit(effect: np.ndarray, curves: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the coefficients of weighted least squares."""
    weighed = curves.T * weight
    inverse = np.linalg.pinv(weighed @ curves, 1e-10, hermitian=True)
    return np.asarray(inverse @ (weighed @ effect))
