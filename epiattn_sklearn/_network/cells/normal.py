"""A multivariate normal distribution in which each row has its own unknown scores."""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class Conditional(NamedTuple):
    """The distribution of each row's unknown scores, given its known ones.

    Each unknown score has a direction, conjugate to the earlier ones under the
    precision matrix. So one more can be made unknown without a solver.
    """

    #: (rows, scores) the known scores, and the means of the unknown ones.
    mean: Tensor
    #: (rows, steps, scores) with standard normal weights, they add up to a draw.
    directions: Tensor
    #: (rows, scores) the precision of each known score, given the other known ones.
    sharpness: Tensor
    #: (rows, scores)
    unknown: Tensor

    @classmethod
    def given(cls, scores: Tensor, precision: Tensor) -> Self:
        """Do as `without` for each score that is NaN, in order, but all at once."""
        unknown = scores.isnan()
        scores, n_steps = scores.nan_to_num(), int(unknown.sum(dim=1).max())
        place = (~unknown).byte().argsort(dim=1, stable=True)[:, :n_steps]
        is_real = unknown.gather(1, place).unsqueeze(2)
        unit = precision.new_ones(n_steps).diag()
        block = precision[place.unsqueeze(2), place.unsqueeze(1)]
        root = torch.linalg.cholesky(torch.where(is_real & is_real.mT, block, unit))
        inverse = torch.linalg.solve_triangular(root, unit, upper=False)
        inverse = inverse * is_real
        pulls = inverse @ precision[place]
        directions = torch.zeros_like(pulls).scatter(
            2, place.unsqueeze(1).expand_as(inverse), inverse
        )
        mean = scores - ((pulls @ scores.unsqueeze(2)).mT @ directions).squeeze(1)
        sharpness = precision.diagonal() - pulls.square().sum(dim=1)
        return cls(mean, directions, sharpness, unknown)

    def without(self, chosen: Tensor, precision: Tensor) -> "Conditional":
        """Make unknown the one score that `chosen` flags in a row, if it flags any."""
        unit = chosen.double()
        overlap = (self.directions @ (unit @ precision).unsqueeze(2)).squeeze(2)
        # Not transposed: onnxruntime 1.23 and older cannot multiply that in float64.
        direction = unit - (overlap.unsqueeze(1) @ self.directions).squeeze(1)
        pull = direction @ precision
        size = (direction * pull).sum(dim=1, keepdim=True)
        size = torch.where(size > 0, size, 1.0).sqrt()
        direction, pull = direction / size, pull / size
        return Conditional(
            self.mean - direction * (pull * self.mean).sum(dim=1, keepdim=True),
            torch.cat([self.directions, direction.unsqueeze(1)], dim=1),
            self.sharpness - pull.square(),
            self.unknown | chosen,
        )

    def residuals(self, precision: Tensor) -> tuple[Tensor, Tensor]:
        """Return each known score's residual in standard deviations, and those."""
        deviation = torch.where(self.unknown, 1.0, self.sharpness).rsqrt()
        return (self.mean @ precision) * deviation, deviation

    @property
    def variance(self) -> Tensor:
        """(rows, scores) 0 for a known score."""
        return self.directions.square().sum(dim=1)

    def take(self, rows: Tensor) -> "Conditional":
        """Return these rows."""
        return Conditional(*(part.index_select(0, rows) for part in self))
