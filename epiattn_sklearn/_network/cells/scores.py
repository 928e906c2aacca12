"""A row's cells as standard scores: normal scores of numbers, indicators of levels."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from ..._base.disclosure import blur

#: A row is described by at most this many scores.
MAX_SCORES = 256
_N_QUANTILES = 64
#: A column's commonest levels have a score each, and the others are pooled.
_MAX_LEVELS = 16
#: A level's score, and the outermost quantiles, rest on at least this many rows.
_LEAST_ROWS = 5
_FARTHEST = 1e6
#: A number is a stray this many widths of the middle nine tenths from their centre ...
_FENCE = 2.0
#: ... unless more than this share of the rows lie that far, as zeros beside years do.
_MOST_STRAYS = 0.01


class Scores(NamedTuple):
    """The margins of a Gaussian copula. The numbers' scores come first."""

    #: (scores,) the column of each.
    column: Tensor
    #: (numbers, quantiles) blurred values of the rows, and their normal scores.
    quantiles: Tensor
    normal: Tensor
    #: (3, numbers) the knee of `_signed_log`, and on its scale the steps that add 1 to
    #: a score below and above the quantiles. A later date has no step, and no score.
    tails: Tensor
    #: (indicators,) the level of each, and its share of the rows.
    level: Tensor
    share: Tensor
    #: (columns of levels, most indicators) their places among the indicators, or -1.
    members: Tensor
    #: (columns of levels,) the level that has no indicator, or -1 if several have none.
    rest: Tensor

    @classmethod
    def learn(
        cls,
        values: np.ndarray,
        weight: np.ndarray,
        numeric: np.ndarray,
        is_date: np.ndarray,
        order: Sequence[int],
    ) -> Self:
        """Describe the columns that vary, in this `order`, while there is room."""
        numbers, levels, room = {}, {}, MAX_SCORES
        for column in order:
            known = ~np.isnan(values[:, column])
            cells, place = np.unique(values[known, column], return_inverse=True)
            if not room or len(cells) < 2 or len(place) < 4 * _LEAST_ROWS:
                continue
            share = np.bincount(place, weight[known] / weight[known].sum())
            if not numeric[column]:
                common = np.argsort(-share, kind="stable")[:-1]
                common = common[np.bincount(place)[common] >= _LEAST_ROWS]
                if len(common := common[: min(room, _MAX_LEVELS)]):
                    others = np.delete(cells, common)
                    rest = others[0] if len(others) == 1 else -1
                    levels[column] = cells[common], share[common], rest
                    room -= len(common)
            elif margin := _margin(cells, share, cells[place], is_date[column]):
                numbers[column], room = margin, room - 1
        sizes = np.array([len(own[0]) for own in levels.values()], dtype=np.int64)
        steps, starts = np.arange(sizes.max(initial=1)), sizes.cumsum() - sizes
        arrays = (
            np.append([*numbers], np.repeat([*levels], sizes)).astype(np.int64),
            np.reshape([own[0] for own in numbers.values()], (-1, _N_QUANTILES)),
            np.reshape([own[1] for own in numbers.values()], (-1, _N_QUANTILES)),
            np.reshape([own[2] for own in numbers.values()], (-1, 3)).T.copy(),
            np.concatenate([[], *(own[0] for own in levels.values())]),
            np.concatenate([[], *(own[1] for own in levels.values())]),
            np.where(steps < sizes[:, None], starts[:, None] + steps, -1),
            np.array([own[2] for own in levels.values()], dtype=float),
        )
        return cls(*map(torch.from_numpy, arrays))

    @property
    def n_numbers(self) -> int:
        """How many of the scores are of numbers."""
        return len(self.quantiles)

    @property
    def columns(self) -> Tensor:
        """The columns described, in the order of `cells`."""
        first = self.n_numbers + self.members[:, 0]
        return torch.cat([self.column[: self.n_numbers], self.column[first]])

    def of(self, values: Tensor) -> Tensor:
        """Return the scores of rows, (rows, scores), with NaN for an unknown cell."""
        cells = values.index_select(1, self.column)
        numbers, levels = cells[:, : self.n_numbers], cells[:, self.n_numbers :]
        inner = numbers.clamp(self.quantiles[:, 0], self.quantiles[:, -1])
        place = (inner.unsqueeze(2) >= self.quantiles[:, 1:-1]).sum(dim=2)
        low, high = (_pick(self.quantiles, place + k) for k in (0, 1))
        fraction = torch.where(high > low, (inner - low) / (high - low), 0.0)
        low, high = (_pick(self.normal, place + k) for k in (0, 1))
        # A rank would hide how far out a stray value lies.
        knee, below, above = self.tails
        beyond = _signed_log(numbers, knee) - _signed_log(inner, knee)
        beyond = beyond / torch.where(numbers > inner, above, below)
        normal = low + fraction * (high - low) + beyond.clamp(-_FARTHEST, _FARTHEST)
        indicators = ((levels == self.level).double() - self.share) / self._deviation
        return torch.cat([normal, torch.where(levels >= 0, indicators, torch.nan)], 1)

    def cells(self, scores: Tensor) -> Tensor:
        """Undo `of`, into (rows, `columns`). A level among the pooled ones is -1.

        A number is the nearest quantile, which is whole where common values are.
        """
        between = (self.normal[:, 1:] + self.normal[:, :-1]) / 2
        place = (scores[:, : self.n_numbers, None] > between).sum(dim=2)
        shares, levels = self.level_shares(scores)
        return torch.cat(
            [_pick(self.quantiles, place), _pick(levels, shares.argmax(dim=2))], dim=1
        )

    def level_shares(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return how far rows are at each level, and those levels.

        The shapes are (rows, columns of levels, levels), and the same without rows.
        """
        shares = scores[:, self.n_numbers :] * self._deviation + self.share
        is_real, places = self.members >= 0, self.members.clamp(min=0)
        shares = shares[:, places] * is_real
        rest = 1 - shares.sum(dim=2, keepdim=True)
        levels = torch.where(is_real, self.level[places], -1.0)
        return torch.cat([shares, rest], 2), torch.cat([levels, self.rest[:, None]], 1)

    @property
    def _deviation(self) -> Tensor:
        return (self.share * (1 - self.share)).sqrt()


def _pick(table: Tensor, place: Tensor) -> Tensor:
    """Read (columns, places) at (rows, columns)."""
    return table.mT.gather(0, place)


def _signed_log(numbers: Tensor, knee: Tensor) -> Tensor:
    """Return a scale that is straight near 0, and logarithmic beyond the knee."""
    return numbers.sign() * ((numbers.abs() + knee).log() - knee.log())


def _margin(
    cells: np.ndarray, share: np.ndarray, held: np.ndarray, is_date: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Return the quantiles, normal scores and tails of sorted numbers, if they vary.

    `held` has each row's number.
    """
    # Among the distinct numbers, a stray such as 9999 counts once.
    knee = np.abs(cells[cells != 0]).min()
    logs = _signed_log(torch.from_numpy(cells), torch.tensor(knee)).numpy()
    low, high = logs[[len(cells) // 20, -1 - len(cells) // 20]]
    is_usual = np.abs(logs - (low + high) / 2) <= _FENCE * (high - low)
    if share[~is_usual].sum().round(9) <= _MOST_STRAYS:
        cells, share = cells[is_usual], share[is_usual] / share[is_usual].sum()
    reach = -ndtri(max(0.005, _LEAST_ROWS / len(held)))
    edges = np.concatenate([[0], share.cumsum()[:-1].clip(max=1), [1]])
    place = edges[1:].searchsorted(ndtr(np.linspace(-reach, reach, _N_QUANTILES)))
    inwards = np.repeat([1, -1], _N_QUANTILES // 2)
    quantiles = np.sort(blur(cells[place], held, inwards))
    # Tied rows get the mean of the scores that they span.
    density = np.exp(-(ndtri(edges) ** 2) / 2) / np.sqrt(2 * np.pi)
    scores = (-np.diff(density) / share.clip(1e-12)).clip(
        ndtri(edges[:-1]), ndtri(edges[1:])
    )
    normal = np.interp(quantiles / 2, cells / 2, scores)
    knee = np.abs(quantiles[quantiles != 0]).min(initial=np.inf)
    logs = _signed_log(torch.from_numpy(quantiles), torch.tensor(knee)).numpy()
    quarter = _N_QUANTILES // 4
    spans = np.array([[0, -1], [0, quarter], [-1, -1 - quarter]])
    with np.errstate(all="ignore"):
        whole, *ends = (np.diff(logs[spans]) / np.diff(normal[spans])).ravel()
    if not 0 < whole < np.inf:
        return None
    # An end that is cut off sharply would make the next value seem far away.
    low, high = np.fmax(whole / 2, ends)
    return quantiles, normal, np.array([knee, low, np.nan if is_date else high])
