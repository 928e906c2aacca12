"""One batch of a table model, from its values to its outputs, traced into ONNX."""

from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from onnx import GraphProto
from torch import Tensor

from ..._data.grid import Grid
from ..._data.support import FARTHEST_TREND
from ..._data.tables.spellings import float32_twins
from ..._glm.objectives.quantities import FARTHEST_LOG
from ..._network.models.interface import AdditiveModel
from ..._network.models.relevance import row_relevance
from ..._network.models.spread import REACH, Spread
from ..._network.models.table import TableModel
from ..._network.modules.table import Parts
from ..._scorecard.model import ScorecardModel
from ...nn._ambient import plain_torch
from .inference import Inference
from .tracing import Tracer


@plain_torch()
def trace(
    model: TableModel | ScorecardModel, spread: Spread | None, prefix: str
) -> tuple[GraphProto, list[str]]:
    """Return the graph from values, (rows, used columns), and its outputs' meanings.

    The names of its tensors begin with `prefix`.
    """
    noise = model.network.fixed_noise.gates if isinstance(model, TableModel) else None
    tracer = Tracer(prefix, None if noise is None else torch.special.ndtr(noise))
    values = tracer.symbol(torch.from_numpy(model.typical_rows(1)))
    if isinstance(model, ScorecardModel):
        found = tracer.call(_TensorScorecard(model), values)
    else:
        own = _TensorModel(model)
        outputs = partial(own.outputs, spread=spread)
        if own.row_model:
            found = Inference(tracer, own, outputs).answer(values)
        else:
            found = tracer.call(outputs, values)
        del found["outputs"]
    return tracer.finish(values, found), [*found]


def _constant(array: Any) -> Tensor:
    """Make a tensor. The exporter rounds a bare number, or drops it if near 0 or 1."""
    return torch.tensor(np.atleast_1d(array), device="cpu")


class _Locator:
    """`Grid.locate` on tensors. ONNX has no search, so this one halves intervals."""

    def __init__(self, grid: Grid) -> None:
        first, last = grid.starts[:-1] + 1, grid.starts[1:] - 1
        n_inner = np.where(grid.numeric, last - first - 1, 0).clip(0)
        self.depth = int(n_inner.max()).bit_length()
        # A row for each column, with its inner knots from the second place on.
        inner = np.full((len(first), 2**self.depth), np.nan)
        for column, (start, size) in enumerate(zip(first, n_inner, strict=True)):
            inner[column, 1 : size + 1] = grid.knots[start + 1 : start + size + 1]
        origins = np.arange(len(first)) * inner.shape[1]
        self.inner, self.origins = _constant(inner.ravel()), _constant(origins)
        self.first, self.if_missing = _constant(first - origins), _constant(first - 1)
        self.numeric, self.is_bare = _constant(grid.numeric), _constant(last < first)
        self.curved = _constant(grid.numeric & (last > first))
        self.low = _constant(grid.knots / 2)
        self.width = _constant(np.diff(grid.knots / 2, append=0))
        self.bounds = [_constant(ends) for ends in grid.bounds]

        # By column, the slot of each special value and of its twin in float32.
        known = []
        for slots in map(grid.special_slots, range(len(first))):
            own = dict(zip(grid.knots[slots].tolist(), count(slots.start)))
            twins = float32_twins(grid.knots[slots]).items()
            known.append(own | {twin: own[v[0]] for twin, v in twins if len(v) == 1})
        shape = len(first), max(map(len, known))
        special, special_slots = np.full(shape, np.nan), np.zeros(shape, dtype=np.int64)
        for column, own in enumerate(known):
            special[column, : len(own)], special_slots[column, : len(own)] = (
                [*own],
                [*own.values()],
            )
        self.special, self.special_slots = _constant(special), _constant(special_slots)

    def match_special(self, values: Tensor) -> Tensor | None:
        """Do as `Grid.match_special`, or return None if no value is special."""
        if not self.special.numel():
            return None
        return ((values.unsqueeze(2) == self.special) * self.special_slots).sum(dim=2)

    def __call__(self, values: Tensor) -> tuple[Tensor, Tensor]:
        missing = values.isnan()
        level = torch.where(self.numeric | missing, 0.0, values).long()
        place = self.origins
        for power in reversed(range(self.depth)):
            further = place + 2**power
            place = torch.where(values >= _at(self.inner, further), further, place)
        slot = torch.where((level < 0) | self.is_bare, 0, self.first + place + level)
        fraction = (values / 2 - _at(self.low, slot)) / _at(self.width, slot)
        between = self.curved & ~fraction.isnan()
        slot = torch.where(missing, self.if_missing, slot)
        if (special := self.match_special(values)) is not None:
            slot = torch.where(special > 0, special, slot)
            between = between & (special == 0)
        return slot, torch.where(between, fraction, 0.0).clamp(*self.bounds)


def _at(table: Tensor, index: Tensor) -> Tensor:
    return table.gather(0, index.flatten()).view_as(index)


class _Novelty:
    """A model's `novel` on tensors."""

    def __init__(self, model: AdditiveModel, locate: _Locator) -> None:
        self.locate, self.support = locate, model.support
        self.is_unused = _constant(model.histograms == 0)
        self.is_closed = _constant(self.support.closed(model.grid))
        self.low, self.high = _constant(self.support.low), _constant(self.support.high)

    def __call__(self, values: Tensor) -> Tensor:
        each, missing = values.unsqueeze(2), values.isnan()
        inside = _count((each >= self.low) & (each <= self.high)) > 0
        numeric = self.locate.numeric
        odd = (numeric & ~inside & ~missing) | (self.is_closed & (values < 0))
        if (slot := self.locate.match_special(values)) is not None:
            unused = _at(self.is_unused.long(), slot) > 0
            odd = (odd & (slot == 0)) | (unused & (slot > 0))
        novel = _count(odd) > 0
        if self.support.has_empty_rows:
            return novel
        return novel | (_count(~missing) == 0)


class _TensorModel(TableModel):
    """A table model that keeps to tensors from its values to its outputs."""

    def __init__(self, model: TableModel) -> None:
        vars(self).update(vars(model))
        self.locate = _Locator(self.grid)
        self._novel = _Novelty(model, self.locate)

    def plain(self, values: Any) -> Any:
        """Return the values with NaN for those that are special."""
        slot = self.locate.match_special(values)
        return values if slot is None else torch.where(slot > 0, torch.nan, values)

    def by_row(self, terms: Tensor) -> Tensor:
        """Do as the objective's `by_row`."""
        terms = terms.movedim(-1, 0)
        if terms.shape[-1] == 1:
            return terms.squeeze(-1) * _constant(self.objective.step)
        return terms - terms.mean(dim=terms.ndim - 1, keepdim=True)

    def outputs(self, values: Any, spread: Spread | None) -> dict[str, Any]:
        """Do as `given_terms`, and add "novel" and perhaps "std"."""
        located = self.locate(values)
        parts, gates, draws = _run(self, located)
        gated = self._gated(parts, gates).mean(dim=0)
        context = self._context(parts, gates)
        is_unseen = ~self.locate.numeric & (values < 0)
        found = {
            "prediction": self.objective.traced_predict(
                draws, link_first=self.link_first
            ),
            "contributions": self.by_row(self._in_order(gated, parts.direct.mean(0))),
            "relevance": row_relevance(self.network, context, gated, is_unseen),
            "outputs": draws.mean(dim=0).T,
            "novel": self._novel(values),
        }
        if spread:
            std = self._std(draws[:, 0], located, spread)
            if self.support.slopes is not None:
                trend = self._trend(values, found["prediction"])
                std = (std.square() + trend.square()).sqrt()
            # The second is the share of the variance that is due to inferred cells.
            found |= {"std": std, "inferred": torch.zeros_like(std)}
        return found

    def _trend(self, values: Tensor, prediction: Tensor) -> Tensor:
        """Return how far a trend beyond the training range could move a prediction."""
        ends, slopes = _constant(self.grid.limits()), _constant(self.support.slopes)
        numbers = self.plain(values)
        moves = (ends[0] - numbers) * slopes[0], (numbers - ends[1]) * slopes[1]
        low, high = (torch.where(each > 0, each, 0.0) for each in moves)
        trend = (low + high).sum(dim=1).minimum(_constant(FARTHEST_TREND))
        if self.objective.has_log_link:
            trend = prediction * (trend.clamp(max=FARTHEST_LOG).exp() - 1)
        return trend * _constant(self.objective.step)

    def _std(
        self, draws: Tensor, located: tuple[Tensor, Tensor], spread: Spread
    ) -> Tensor:
        own: Any = self.objective
        if own.has_log_link:
            draws = draws.clamp(-FARTHEST_LOG, FARTHEST_LOG).exp()
        variance = (draws - draws.mean(dim=0)).square().mean(dim=0)
        errors: Any = spread.errors.objective
        logs = _run(spread.errors, located)[2].flatten(0, 1).mean(dim=0)
        logs = logs.clamp(-REACH, REACH) * _constant(2.0 * (not errors.is_constant))
        variance = variance + logs.exp() * _constant(np.pi / 2 * errors.unit**2)
        return variance.sqrt() * _constant(spread.scale)


def _run(
    model: TableModel, located: tuple[Tensor, Tensor]
) -> tuple[Parts, Tensor, Tensor]:
    """Return the parts, the gates and the draws of located cells."""
    network, noise = model.network, model.network.fixed_noise
    parts = network.parts(*located, noise)
    gates = network.attention.attend(parts.queries, parts.keys, noise.gates)
    return parts, gates, network.logits(parts, gates, noise).flatten(0, 1)


def _count(flags: Tensor) -> Tensor:
    return flags.long().sum(dim=-1)


class _TensorScorecard:
    """Look all the tables up at once. A column's own has a first axis of no width."""

    def __init__(self, model: ScorecardModel) -> None:
        self.link, self.scale = model.objective.link_name, model.scale
        self.novel = _Novelty(model, _Locator(model.grid))
        tables = model.active or model.tables[:1]
        axes = [table.bins[end] for end in (0, -1) for table in tables]
        self.columns = _constant([bins.column for bins in axes])
        edges = np.full((len(axes), max(1, *(len(b.edges) for b in axes))), np.nan)
        for axis, bins in enumerate(axes):
            edges[axis, : len(bins.edges)] = bins.edges
        # Each axis has a run of bins: an unseen level's, and then each level's.
        pools = [np.r_[b.n_plain, [] if b.pools is None else b.pools] for b in axes]
        self.edges = _constant(edges)
        self.pools = _constant(np.concatenate(pools).astype(int))
        self.first_level = _constant(np.cumsum([1, *map(len, pools[:-1])]))
        self.has_levels = _constant([bins.pools is not None for bins in axes])
        self.if_missing = _constant([bins.n_bins - 1 for bins in axes])
        self.first_special = _constant(
            [b.n_plain - model.grid.special_slots(b.column).start for b in axes]
        )
        self.width = _constant(
            [t.effect.shape[-1] * (t.effect.ndim - 1) for t in tables]
        )
        self.origins = _constant(np.cumsum([0, *(t.effect.size for t in tables[:-1])]))
        self.effects = _constant(np.concatenate([t.effect.ravel() for t in tables]))
        shares = np.zeros((len(tables), len(model.schema.names)))
        for place, table in enumerate(tables):
            shares[place, list(table.columns)] = 1 / len(table.bins)
        self.shares, self.intercept = _constant(shares), _constant(model.intercept)
        self.is_offset = _constant(np.isin(range(shares.shape[1]), model.roles.offsets))

    def __call__(self, values: Tensor) -> dict[str, Tensor]:
        cells = values.index_select(1, self.columns)
        level = torch.where(self.has_levels & ~cells.isnan(), cells, -1.0).long()
        lines = torch.where(
            self.has_levels,
            _at(self.pools, self.first_level + level),
            _count(cells.unsqueeze(2) >= self.edges),
        )
        if (slot := self.novel.locate.match_special(values)) is not None:
            slot = slot.index_select(1, self.columns)
            lines = torch.where(slot > 0, slot + self.first_special, lines)
        lines = torch.where(cells.isnan(), self.if_missing, lines)
        n_tables = len(self.width)
        place = self.origins + lines[:, :n_tables] * self.width + lines[:, n_tables:]
        terms = _at(self.effects, place) @ self.shares
        terms = torch.where(self.is_offset, values, terms)
        output, found = terms.sum(dim=1) + self.intercept, {}
        if self.scale:
            even, unit = _constant(self.scale.even), _constant(self.scale.unit)
            points = (even - output / unit).round()
            output, found = (even - points) * unit, {"points": points.long()}
        if self.link == "logit":
            output = torch.stack([torch.zeros_like(output), output], 1).softmax(dim=1)
        return found | {
            "prediction": output.exp() if self.link == "log" else output,
            "contributions": terms,
            "novel": self.novel(values),
        }
