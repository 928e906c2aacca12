"""A Gaussian copula, which gives each cell's distribution given the rest of its row."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from ..._base.batches import fixed_sample
from ..._base.estimates import Weights
from .normal import Conditional
from .scores import Scores

N_DRAWS = 8
#: The share of wrong cells that is assumed in looking for them, if none is given.
USUAL_ERROR_RATE = 0.005
#: A conflict is listed from this probability.
LISTED = 0.1
#: A right cell's residual is Student's t, with these degrees of freedom ...
FREEDOM = 9
#: ... and a wrong cell's score is Cauchy, with this scale.
_WRONG_SCALE = 4.0
#: At lower odds of being wrong, a cell is taken as given in every draw.
_LEAST_ODDS = 0.05
#: A training score beyond this is a stray, and is left out.
_STRAY = 6.0
#: The odds are lowered until this share of training rows has a conflict ...
_FLAGGED = 0.01
#: ... but by no more than this factor, since the training rows may be dirty.
_LEAST_FACTOR = 0.03
_MAX_ROWS = 20_000
_RESIDUAL_ROWS = 2048


class Draws(NamedTuple):
    """What is inferred about some rows' scores."""

    #: (rows, draws, scores) a draw wherever the score is unknown or taken for wrong.
    scores: Tensor
    is_wrong: Tensor
    #: (rows, scores) that the score is wrong.
    probability: Tensor


class Search(NamedTuple):
    """The draws so far, and those in which a score was just found wrong."""

    draws: Draws
    #: (active,) their places among the rows times the draws.
    active: Tensor
    #: (active, scores) flags that score.
    chosen: Tensor
    state: Conditional


class Copula(NamedTuple):
    """The joint distribution of the training rows' scores, and of their residuals."""

    margins: Scores
    #: (scores, scores) the inverse of their covariance.
    precision: Tensor
    #: (scores,) the variance of each when no other is known.
    variance: Tensor
    #: (scores,) the scale of the residuals, in their nominal standard deviations.
    scale: Tensor
    #: (scores,) a factor on the odds of being wrong, and 0 for a score never suspected.
    suspicion: Tensor
    #: (scores, draws) for each step, stored so that answers repeat on any machine.
    normal: Tensor
    uniform: Tensor

    @classmethod
    def learn(
        cls,
        values: np.ndarray,
        weight: np.ndarray,
        numeric: np.ndarray,
        is_date: np.ndarray,
        order: Sequence[int],
    ) -> Self | None:
        """Learn from rows with NaN for an unknown cell, unless no column varies."""
        rows = fixed_sample(len(values), _MAX_ROWS)
        values, weight = values[rows], weight[rows] / weight[rows].max()
        margins = Scores.learn(values, weight, numeric, is_date, order)
        if not (n_scores := len(margins.column)):
            return None
        pieces = torch.from_numpy(values).split(_RESIDUAL_ROWS)
        scores = torch.cat([margins.of(piece) for piece in pieces]).numpy()
        numbers = scores[:, : margins.n_numbers]
        numbers[np.abs(numbers) > _STRAY] = np.nan
        precision, leverage = _precision(scores, weight)

        sample = scores[fixed_sample(len(scores), _RESIDUAL_ROWS)]
        sizes, states = [], []
        for piece in torch.from_numpy(sample).split(128):
            state = Conditional.given(piece, precision)
            sizes.append(state.residuals(precision)[0].abs() + 0 * piece)
            states.append(state._replace(directions=state.directions[:, :0].clone()))
        scale = _residual_scale(torch.cat(sizes))
        # A residual says little where nearly all the rows hold one value.
        is_flat = (sample == torch.from_numpy(sample).nanmedian(0)[0].numpy()).mean(0)
        is_suspect = (np.arange(n_scores) < margins.n_numbers) & (
            is_flat < 0.8 * np.isfinite(sample).mean(axis=0)
        )
        suspicion = torch.from_numpy(is_suspect).double()
        variance, noise = precision.inverse().diagonal().clone(), _fixed_noise(n_scores)
        copula = cls(margins, precision, variance, scale, suspicion, *noise)
        odds = torch.cat([copula.odds(state, USUAL_ERROR_RATE) for state in states])
        usual = odds.amax(dim=1).quantile(1 - _FLAGGED)
        factor = (LISTED / (1 - LISTED) / usual).clamp(_LEAST_FACTOR, 1)
        # A new row's residuals are larger than those of the rows that were fitted.
        return copula._replace(
            scale=scale / (1 - leverage), suspicion=suspicion * factor
        )

    def given(self, values: Tensor) -> Conditional:
        """Return the distribution of the scores of the cells that are unknown."""
        return Conditional.given(self.margins.of(values), self.precision)

    def odds(self, state: Conditional, error_rate: float) -> Tensor:
        """Return the odds that each known score is wrong, if the others are right."""
        residual, deviation = state.residuals(self.precision)
        # A small scale is owed to the neighbours, and is lost when they are unknown.
        least = self.precision.diagonal().reciprocal()
        added = (deviation.square() - least).relu() * self.scale.clamp(min=1).square()
        width = (least * self.scale.square() + added).sqrt()
        surprise = 1 + (residual * deviation / width).square() / FREEDOM
        right = _PEAK / (width * surprise ** ((FREEDOM + 1) // 2))
        wrong = _WRONG_SCALE / (np.pi * (_WRONG_SCALE**2 + state.mean.square()))
        prior = self.suspicion * error_rate / (1 - error_rate)
        return torch.where(state.unknown, 0.0, prior * wrong / right)

    def choose(
        self, state: Conditional, error_rate: float, uniform: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each score's chance to be the next one found wrong, and draws of it.

        `uniform` is (rows or 1, draws), and the draws are (rows, draws, scores). Two
        cells that explain one conflict equally well share the suspicion.
        """
        odds = self.odds(state, error_rate)
        likely = torch.where(odds > _LEAST_ODDS, odds, 0.0)
        total = likely.sum(dim=1, keepdim=True)
        # A far score would stay unexplained were its neighbour set aside instead.
        blame = likely * (1 + (odds > 1) * (state.mean / _WRONG_SCALE) ** (FREEDOM + 1))
        blame = blame * total / blame.sum(dim=1, keepdim=True).clamp(min=_LEAST_ODDS)
        reached = (blame / (1 + total)).cumsum(dim=1).unsqueeze(1)
        chance = torch.where(odds > _LEAST_ODDS, blame, odds) / (1 + total)
        place = (reached <= uniform.unsqueeze(2)).sum(dim=2, keepdim=True)
        return chance, place == torch.arange(len(self.scale), device="cpu")

    def draw(self, state: Conditional, error_rate: float) -> Draws:
        """Draw the unknown scores, and in each draw set wrong ones aside in turn.

        The ONNX export traces the three stages, and joins them as this does.
        """
        draws = self.sample(state)
        if not error_rate:
            return draws
        search = self.start(state, draws, error_rate)
        while len(search.active):
            search = self.step(search, error_rate)
        return search.draws

    def sample(self, state: Conditional) -> Draws:
        """Draw the unknown scores, and take the others for right."""
        steps = torch.arange(state.directions.shape[1], device="cpu")
        normal = self.normal[steps % len(self.normal)]
        # The new axis keeps onnxruntime from fusing, as in `Conditional.without`.
        scores = state.mean.unsqueeze(1) + normal.T.unsqueeze(0) @ state.directions
        is_wrong = torch.zeros_like(scores, dtype=torch.bool)
        return Draws(scores, is_wrong, torch.zeros_like(state.mean))

    def start(self, state: Conditional, draws: Draws, error_rate: float) -> Search:
        """Choose each draw's first wrong score. Most rows have none."""
        chance, chosen = self.choose(state, error_rate, self.uniform[:1])
        chosen = chosen.flatten(0, 1)
        active = chosen.any(dim=1).nonzero()[:, 0]
        draws, state = draws._replace(probability=chance), state.take(active // N_DRAWS)
        return Search(draws, active, chosen[active], state)

    def step(self, search: Search, error_rate: float) -> Search:
        """Draw the chosen scores anew, and choose the next wrong ones."""
        (scores, is_wrong, probability), active, chosen, before = search
        row, draw = active // N_DRAWS, active % N_DRAWS
        found = is_wrong[row, draw] | chosen
        n_found = found.sum(dim=1)
        state = before.without(chosen, self.precision)
        noise = state.directions[:, -1] * self.normal[-n_found, draw, None]
        moved = scores[row, draw] + (state.mean - before.mean + noise)
        uniform = self.uniform[n_found % len(self.uniform), draw, None]
        chance, chosen = self.choose(state, error_rate, uniform)
        draws = Draws(
            scores.index_put((row, draw), moved),
            is_wrong.index_put((row, draw), found),
            probability.index_add(0, row, chance / N_DRAWS).clamp(max=1),
        )
        goes_on = chosen[:, 0].any(dim=1).nonzero()[:, 0]
        return Search(draws, active[goes_on], chosen[goes_on, 0], state.take(goes_on))

    def to_state(self) -> dict[str, Any]:
        """Describe the copula in NumPy arrays."""
        margins = {k: v.numpy() for k, v in self.margins._asdict().items()}
        own = {name: getattr(self, name).numpy() for name in self._fields[1:]}
        return own | {"margins": margins}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        margins = Scores(**{k: torch.tensor(v) for k, v in state["margins"].items()})
        return cls(margins, *(torch.tensor(state[name]) for name in cls._fields[1:]))


_PEAK = float(stats.t.pdf(0, FREEDOM))


def _precision(scores: np.ndarray, weight: np.ndarray) -> tuple[Tensor, float]:
    """Return the inverse of a shrunk covariance, and a row's mean leverage on it."""
    known, filled = ~np.isnan(scores), np.nan_to_num(scores)
    weighted = filled * weight[:, None]
    # Each correlation is over the rows that have both scores.
    squares = (weighted * filled).T @ known.astype(float) + 1e-12
    correlation = weighted.T @ filled / np.sqrt(squares * squares.T)
    deviation = np.sqrt(squares.diagonal() / (weight @ known + 1e-12))
    sizes, axes = np.linalg.eigh(correlation)
    # Such a matrix may have negative sizes, and smaller positive ones are then noise.
    sizes = np.maximum(sizes, -sizes[0])
    n_rows = Weights.of(weight).effective
    ridge = 0.003 + 0.2 * len(sizes) / n_rows
    inverse = (1 + ridge) * (axes / (sizes + ridge)) @ axes.T
    leverage = min(0.9, (sizes / (sizes + ridge)).sum() / n_rows)
    return torch.from_numpy(inverse / np.outer(deviation, deviation)), leverage


def _residual_scale(sizes: Tensor) -> Tensor:
    """Return the least scale at which Student's t covers each column's residuals."""
    shares = np.array([0.5, 0.9, 0.98])
    expected = torch.from_numpy(stats.t.ppf((1 + shares) / 2, FREEDOM))
    found = sizes.nanquantile(torch.from_numpy(shares), dim=0).nan_to_num(1.0)
    return (found / expected.unsqueeze(1)).amax(dim=0).clamp(min=0.05)


def _fixed_noise(n_steps: int) -> tuple[Tensor, Tensor]:
    """Return normal and uniform numbers, (steps, draws), that are evenly spread.

    The normal ones have mean 0 and variance 1 exactly, and neighbours are orthogonal.
    """
    even = np.tile((np.arange(N_DRAWS) + 0.5) / N_DRAWS, (n_steps, N_DRAWS, 1))
    uniform = np.random.default_rng(0).permuted(even, axis=2)
    blocks = stats.norm.ppf(uniform)
    blocks[:, 0] = 1
    normal = np.linalg.qr(blocks.mT)[0].mT[:, 1:].reshape(-1, N_DRAWS) * N_DRAWS**0.5
    return torch.tensor(normal[:n_steps]), torch.tensor(uniform[:, 0])
