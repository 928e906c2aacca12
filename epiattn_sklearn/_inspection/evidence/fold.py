"""What one refitted model claims, and how far its held-out rows agree."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._attribution.effects import codes_of
from ..._models.surfaces import tabulate
from ..._models.table import TableModel
from .bases import Basis
from .scores import ScoreTest

#: The limit on used columns times outputs.
_MAX_CURVES = 1_000
#: The limit on context columns times feature columns.
_MAX_GATINGS = 40_000
#: The corrections have about this many unknowns at most.
_UNKNOWNS = 3 * _MAX_CURVES
_KNOTS, _LEVELS = (4, 12), 32
_BACKGROUND_ROWS = 32
#: A fold tests this many pairs: those that are strongest in its model.
_SCREENED = 60
#: A smaller effect, beside the size of the output, is rounding error.
_ROUNDING = 1e-9


class Claim(NamedTuple):
    """An effect in one fold."""

    strength: float
    #: NaN if it was not tested.
    z: float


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


def examine(
    model: TableModel,
    training: np.ndarray,
    values: np.ndarray,
    target: np.ndarray,
    groups: np.ndarray,
) -> Fold:
    """Read effects off the model and `training` rows, and test them on the others.

    The training rows come in random order.
    """
    # On the network's own scale, y's unit and origin play no part.
    shown, step, model = model, model.objective.step, copy.copy(model)
    model.objective = shown.objective.unscaled()
    names, bases = model.schema.names, _bases(model, training)
    shares = [
        _shares(basis.weights(cells).sum(axis=0))
        for basis, cells in zip(bases, training.T, strict=True)
    ]
    weights = [b.weights(cells) for b, cells in zip(bases, values.T, strict=True)]
    alone, gated = tabulate(
        model, [basis.points for basis in bases], training[:_BACKGROUND_ROWS]
    )
    output = model.output(values, noisy=False).reshape(len(values), -1)
    test = ScoreTest(model.objective, output, target, weights, groups)

    def claim(part: np.ndarray, column: int | None = None) -> Claim:
        strength = float(np.sqrt(part.var(axis=0).mean()))
        if strength <= _ROUNDING * abs(output).max():
            return Claim(0.0, np.nan)
        return Claim(step * strength, test.z(part, column))

    # A column acts through its own term, and through each gate that it moves.
    effects = [w @ (t - s @ t) for w, t, s in zip(weights, alone, shares, strict=True)]
    surfaces: dict[tuple[int, int], np.ndarray] = {}
    for (context, feature), surface in gated.items():
        steering = np.einsum("cfo,f->co", surface, shares[feature])
        effects[context] += weights[context] @ (steering - shares[context] @ steering)
        a, b = sorted((context, feature))
        turned = surface if a == context else surface.swapaxes(0, 1)
        surfaces[a, b] = surfaces.get((a, b), 0) + turned
    for (a, b), surface in surfaces.items():
        joint = _at(_centred(surface, shares[a], shares[b]), weights[a], weights[b])
        effects[a] += joint
        effects[b] += joint
    columns = {names[j]: claim(effect, j) for j, effect in enumerate(effects)}

    # A feature has no effect where it is a gap, which says nothing of the context.
    for j in model.roles.features:
        known = ~np.isnan(bases[j].points)
        shares[j], weights[j] = _shares(shares[j] * known), weights[j] * known
    sizes = {(a, b): _size(s, shares[a], shares[b]) for (a, b), s in surfaces.items()}
    pairs = {pair: Claim(step * size, np.nan) for pair, size in sizes.items()}
    importance = np.einsum("ikk->i", test.curvature)
    for a, b in sorted(sizes, key=sizes.__getitem__, reverse=True)[:_SCREENED]:
        joint = _at(
            _centred(surfaces[a, b], shares[a], shares[b]), weights[a], weights[b]
        )
        curves = np.hstack([bases[j].with_bends(weights[j]) for j in (a, b)])
        curves[(weights[a].sum(axis=1) == 0) | (weights[b].sum(axis=1) == 0)] = 0
        pairs[a, b] = claim(_not_additive(joint, curves, importance))

    constant = np.broadcast_to(output.mean(axis=0), output.shape)
    return Fold(
        shown,
        values,
        ScoreTest(model.objective, output, target, [], groups).z(output - constant),
        columns,
        {frozenset((names[a], names[b])): found for (a, b), found in pairs.items()},
        {
            (names[a], names[b]): step * _size(surface, shares[a], shares[b])
            for (a, b), surface in gated.items()
        },
    )


def _bases(model: TableModel, training: np.ndarray) -> list[Basis]:
    n_columns, n_outputs = training.shape[1], model.objective.n_outputs
    roles = model.roles
    check_size(n_columns, n_outputs, len(roles.context) * len(roles.features))
    most = _UNKNOWNS // (n_columns * n_outputs)
    n_knots = int(np.clip(1.2 * len(training) ** 0.25, *_KNOTS))
    n_knots, n_codes = min(most, n_knots), int(np.clip(most - n_knots, 1, _LEVELS))
    return [
        Basis.with_codes(training[:, j], n_knots, codes_of(model, j), n_codes)
        if levels is None
        else Basis.learn(training[:, j], min(most, _LEVELS), numeric=False)
        for j, levels in enumerate(model.schema.levels)
    ]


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


def _not_additive(
    joint: np.ndarray, curves: np.ndarray, importance: np.ndarray
) -> np.ndarray:
    """Return what the two columns' own curves cannot imitate of a joint effect.

    For near copies that is little: their product is a curve in either.
    """
    weighed = curves.T * importance
    inverse = np.linalg.pinv(weighed @ curves, 1e-10, hermitian=True)
    left = joint - curves @ (inverse @ (weighed @ joint))
    return left if abs(left).max() > 1e-4 * abs(joint).max() else 0 * left
