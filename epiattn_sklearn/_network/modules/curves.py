"""Learned functions of one column each: curves for numbers, offsets for levels."""

import numpy as np
import torch
from torch import Generator, Tensor, nn

from ..._base.disclosure import is_dominant, is_thin
from ..._data.grid import Grid
from ...nn._gate import normal_parameter

#: For many channels of up to this many slots, a product trains faster than a gather.
_MAX_MULTIPLIED = 72


class SlotStatistics(nn.Module):
    """What the training rows say about each slot of a grid.

    A new basis is all zeros, until `measure` or ``load_state_dict`` fills it.
    """

    column: Tensor
    is_knot: Tensor
    #: The share of its column's weight that each slot carries.
    mass: Tensor
    #: The same among the column's knots alone.
    knot_mass: Tensor
    #: (2, slots) the rise since the last knot of two standardised straight lines,
    #: one in the values and one in their ranks.
    trend: Tensor
    #: The root of the share of ranks since the last knot.
    width: Tensor
    is_level: Tensor
    is_spike: Tensor

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        column = grid.column_of_slot
        self.n_columns = len(grid.numeric)
        self.register_buffer("column", torch.tensor(column), persistent=False)
        self.register_buffer("is_knot", torch.tensor(grid.is_knot), persistent=False)
        for name in ("mass", "knot_mass", "width", "is_level", "is_spike"):
            self.register_buffer(name, torch.zeros(len(column)))
        self.register_buffer("trend", torch.zeros(2, len(column)))

    def measure(
        self,
        grid: Grid,
        slot: np.ndarray,
        fraction: np.ndarray,
        weight: np.ndarray,
        is_lone: np.ndarray,
        spikes: np.ndarray | None = None,
    ) -> None:
        """Fill the basis from the located training rows. `spikes` flags some knots.

        `is_lone` flags the slots that one row has, whose terms would give its y away.
        """
        n_slots = len(grid.knots)
        mass, knot_mass, width = np.zeros((3, n_slots + 1))
        trend = np.zeros((2, n_slots + 1))
        share = weight / weight.max()
        share /= share.sum()
        for column, (start, end) in enumerate(
            zip(grid.starts[:-1], grid.starts[1:] + 1, strict=True)
        ):
            low, part = slot[:, column] - start, fraction[:, column]
            size, own = end - start, share
            if (is_special := slot[:, column] >= grid.starts[-1]).any():
                np.add.at(mass, slot[is_special, column], share[is_special])
                low, own = np.where(is_special, 0, low), np.where(is_special, 0, share)
            # Sums would tell where a few cells lie, so those move to mid-quarter.
            is_between, quarter = part % 1 > 0, (4 * part).clip(0, 3).astype(int)
            place = 4 * low + quarter
            is_vague = is_between & is_thin(np.bincount(place, is_between))[place]
            if grid.extrapolate:
                # A line's sums are over all its cells, and hide all but a huge one.
                is_vague = is_between & is_dominant(np.where(low > 0, part, np.nan))
            part = np.where(is_vague, (quarter + 0.5) / 4, part)
            mass[start:end] += np.bincount(low, own * (1 - part), size)
            mass[start:end] += np.bincount(low + 1, own * part, size)

            knots = grid.slots_of(column)
            if not grid.numeric[column] or knots.stop == knots.start:
                continue
            knot_mass[knots] = mass[knots] / mass[knots].sum()
            if knots.stop - knots.start == 1:
                continue
            rises = slice(knots.start + 1, knots.stop)
            rank = np.cumsum(knot_mass[knots]) - knot_mass[knots] / 2
            present = low > 0
            located = (v[present] for v in (low - 1, part, share, is_vague))
            line = _standardised(grid.knots[knots], *located)
            if grid.extrapolate:
                trend[0, rises] = np.diff(line)
                continue
            # Squashed, so that a few far values do not set the slope for all.
            trend[0, rises] = np.diff(3 * np.arcsinh(line / 3))
            spread = np.sqrt(knot_mass[knots] @ (rank - 0.5) ** 2)
            trend[1, rises] = np.diff(rank) / np.maximum(spread, 0.1)
            even = 1 / (knots.stop - rises.start)
            width[rises] = np.sqrt((np.diff(rank) + even) / 2)

        is_knot = self.is_knot.numpy()
        found: dict[str, np.ndarray] = {
            "mass": mass[:-1],
            "knot_mass": knot_mass[:-1],
            "trend": trend[:, :-1],
            "width": width[:-1],
            "is_level": ~is_knot & (mass[:-1] > 0) & ~is_lone,
            "is_spike": np.zeros(n_slots) if spikes is None else spikes,
        }
        self.load_state_dict({name: torch.tensor(v) for name, v in found.items()})

    def column_sums(self, table: Tensor) -> Tensor:
        """Sum (channels, slots) over each column's slots."""
        sums = table.new_zeros(len(table), self.n_columns)
        return sums.scatter_add(1, self.column.expand_as(table), table)

    def centred(self, table: Tensor) -> tuple[Tensor, Tensor]:
        """Return (channels, slots) less each column's mean, and those means.

        A slot that has no term counts for nothing, and stays 0.
        """
        has_term = self.is_level + self.is_knot
        share = 1 - self.column_sums(self.mass * (1 - has_term).unsqueeze(0))
        means = self.column_sums(table * self.mass) / share.clamp(min=1e-6)
        return (table - self.spread(means)) * has_term, means

    def spread(self, by_column: Tensor) -> Tensor:
        """Repeat (channels, columns) over each column's slots."""
        return by_column.gather(1, self.column.expand(len(by_column), -1))


class Curves(nn.Module):
    """Many channels of functions over a basis, each centred on the training rows.

    A curve is two straight lines plus small bends, whose running sum keeps it
    smooth. Levels and missing values have an offset each. So may knots: spikes.
    """

    def __init__(
        self,
        basis: SlotStatistics,
        n_channels: int,
        *,
        std: float,
        bend_std: float,
        spikes: bool,
        generator: Generator | None,
    ) -> None:
        super().__init__()
        by_slot = (n_channels, len(basis.column))
        by_column = (2 * n_channels, basis.n_columns)
        self.slopes = normal_parameter(by_column, std, generator)
        self.bends = normal_parameter(by_slot, bend_std, generator)
        self.levels = normal_parameter(by_slot, std, generator)
        self.spikes = nn.Parameter(torch.zeros(by_slot)) if spikes else None

    def forward(
        self,
        basis: SlotStatistics,
        direction: Tensor | None = None,
        base: Tensor | None = None,
    ) -> Tensor:
        """Return the lookup table, (channels, slots).

        `direction` is (slots,): 1 or -1 on the knots of a curve that may only rise or
        only fall, and 0 elsewhere. It holds for the sum with the table `base`.
        """
        # Most of a small table's step is overhead, so what it lacks is not computed.
        # Another device would have to stop and wait to tell what that is.
        may_skip = basis.is_knot.is_cpu
        has_knots = not may_skip or bool(basis.is_knot.any())
        if may_skip and has_knots and not (basis.is_level + basis.is_spike).any():
            return self._of_knots(basis, direction, base)
        offsets = self.levels * basis.is_level
        if self.spikes is not None:
            free = basis.is_spike * (True if direction is None else direction == 0)
            offsets = torch.addcmul(offsets, self.spikes, free)
        table = basis.centred(offsets)[0]
        return table + self._of_knots(basis, direction, base) if has_knots else table

    def _of_knots(
        self, basis: SlotStatistics, direction: Tensor | None, base: Tensor | None
    ) -> Tensor:
        slopes = basis.spread(self.slopes).unflatten(0, (-1, 2))
        rises = torch.addcmul((slopes * basis.trend).sum(1), self.bends, basis.width)
        if direction is not None:
            # Not abs(), whose gradient at the initial zero is zero.
            given = 0 if base is None else (base - base.roll(1, 1)) * (basis.width > 0)
            total = rises + given
            rises = torch.where(total * direction < 0, -total - given, rises)
        # One running sum serves all columns: centring removes what came before.
        curves = rises.cumsum(dim=1)
        curves = curves - basis.spread(basis.column_sums(curves * basis.knot_mass))
        return curves * basis.is_knot


def look_up(table: Tensor, slot: Tensor, fraction: Tensor | None) -> Tensor:
    """Read (channels, slots) at (rows, columns), into (channels, columns, rows).

    Cells of shape (rows, members, columns) give each member its share of the channels.
    Levels lie exactly on their slots, and need no `fraction`.
    """
    trains_on_cpu = table.requires_grad and table.is_cpu
    if trains_on_cpu and slot.ndim == 2 and slot.numel() and fraction is not None:
        first = slot.amin(dim=0).long()
        n_slots = int((slot - first).max()) + 2
        if n_slots <= min(len(table) // 2, _MAX_MULTIPLIED):
            return _multiplied(table, first, n_slots, slot, fraction)
    # Not len(slot), which would fix the number of rows in an exported graph.
    shape = (len(table), slot.shape[-1], slot.shape[0])
    n_readers = slot.shape[1] if slot.ndim == 3 else 1

    def flat(cells: Tensor) -> Tensor:
        return cells.movedim(0, -1).reshape(n_readers, 1, shape[1] * shape[2])

    table = table.unflatten(0, (n_readers, -1))
    index = flat(slot).long().expand(-1, table.shape[1], -1)
    cells = table.gather(2, index)
    if fraction is not None:
        rise = table.roll(-1, dims=2) - table
        cells = torch.addcmul(cells, rise.gather(2, index), flat(fraction))
    return cells.view(shape)


def _multiplied(
    table: Tensor, first: Tensor, n_slots: int, slot: Tensor, fraction: Tensor
) -> Tensor:
    """Do as `look_up` by a matrix product, on `n_slots` from each column's `first`."""
    own = (first[:, None] + torch.arange(n_slots)).clamp(max=table.shape[1] - 1)
    low, part = (slot - first).T.unsqueeze(1), fraction.T.unsqueeze(1)
    shares = table.new_zeros(len(first), n_slots, len(slot))
    shares.scatter_(1, low, 1 - part).scatter_(1, low + 1, part)
    by_column = table.index_select(1, own.flatten()).unflatten(1, own.shape)
    return (by_column.transpose(0, 1) @ shares).transpose(0, 1)


def _standardised(
    knots: np.ndarray,
    low: np.ndarray,
    part: np.ndarray,
    share: np.ndarray,
    is_vague: np.ndarray,
) -> np.ndarray:
    """Return the knots in standard deviations of the rows located among them.

    A vague row is spread evenly over a quarter of the way between two knots.
    """
    unit = knots / np.abs(knots).max()
    unit = (unit - unit[0]) / (unit[-1] - unit[0])
    width = np.diff(unit)[low]
    mean = np.average(rows := unit[low] + part * width, weights=share)
    squares = (rows - mean) ** 2 + is_vague * (width / 4) ** 2 / 12
    std = np.sqrt(np.average(squares, weights=share))
    return (unit - mean) / max(std, 1e-6)
