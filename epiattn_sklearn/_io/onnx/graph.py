"""One pass of a table model, from its values to its outputs, traced into ONNX."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ..._data.grid import Grid
from ..._data.tables.spellings import float32_twins
from ..._glm.objectives.quantities import FARTHEST_LOG
from ..._network.models.interface import AdditiveModel
from ..._network.models.relevance import row_relevance
from ..._network.models.spread import REACH, Spread
from ..._network.models.table import TableModel
from ..._network.modules.table import Parts
from ..._scorecard.model import ScorecardModel
from ...nn._ambient import plain_torch

if TYPE_CHECKING:
    from onnx import GraphProto

OPSET = 18
#: A sum over at most this many slices is spelled out.
_SHORT_AXIS = 4
#: A traced pass gives these, rows first. A scorecard has no relevance, and the last
#: needs a `Spread`.
OUTPUTS = ("prediction", "contributions", "relevance", "novel", "std")


def trace(model: TableModel | ScorecardModel, spread: Spread | None) -> "GraphProto":
    """Return the graph from "values", (rows, used columns), to the `OUTPUTS`."""
    # The rest of the package runs on an older torch, whose exporter fails obscurely.
    if torch.__version__ < "2.9":
        raise ImportError(
            f"to_onnx needs torch 2.9 or later, found {torch.__version__}. Install "
            'this package\'s onnx extra: in its folder, run pip install ".[onnx]".'
        )
    # A size of 1, or one that a layer shares, could be taken for a constant.
    example = torch.from_numpy(model.typical_rows(997))
    with plain_torch(), _quiet():
        if isinstance(model, ScorecardModel):
            module: nn.Module = _ScorecardPass(model)
            names = [name for name in OUTPUTS[:-1] if name != "relevance"]
        else:
            module, names = _Pass(model, spread), [*OUTPUTS[: None if spread else -1]]
        program = torch.export.export(
            module.eval(),
            (example,),
            dynamic_shapes=({0: torch.export.Dim.AUTO},),
            strict=False,
        )
        exported = torch.onnx.export(
            program,
            input_names=["values"],
            output_names=names,
            opset_version=OPSET,
            dynamo=True,
            optimize=True,
            verbose=False,
        )
    assert exported is not None
    graph = exported.model_proto.graph
    # The exporter's notes hold stack traces, with the paths of the user's files.
    for part in (graph, *graph.node, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    for end in (*graph.input, *graph.output):
        end.ClearField("metadata_props")
    return graph


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporter's remarks on torchvision, its optimiser and deprecations."""
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def _constant(array: Any) -> Tensor:
    """Make a tensor. The exporter rounds a bare number, or drops it if near 0 or 1."""
    return torch.tensor(np.atleast_1d(array), device="cpu")


class _InDoubles(TorchFunctionMode):
    """Respell the functions that onnxruntime lacks in float64, or does badly."""

    def __init__(self, uniform_noise: Tensor | None) -> None:
        super().__init__()
        self.spellings: dict[Any, Callable[..., Any]] = {
            F.softplus: lambda x: x.relu() + ((-x.abs()).exp() + 1).log(),
            Tensor.matmul: _matmul,
            Tensor.mean: _mean,
            Tensor.sum: _sum,
            torch.sigmoid: lambda x: ((-x).exp() + 1).reciprocal(),
            # The gates' fixed noise is all that it is applied to.
            torch.special.ndtr: lambda noise: uniform_noise,
        }

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return self.spellings.get(func, func)(*args, **(kwargs or {}))


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    """Do without the empty tensors of a model with no context, which ONNX misreads."""
    return a @ b if a.shape[-1] else a.new_zeros(*a.shape[:-1], b.shape[-1])


def _sum(x: Tensor, dim: int | tuple[int, ...], keepdim: bool = False) -> Tensor:
    """Add a short axis slice by slice: a reduction is slow for a few rows."""
    for axis in sorted((dim,) if isinstance(dim, int) else dim, reverse=True):
        if 0 < x.shape[axis] <= _SHORT_AXIS:
            x = reduce(torch.add, x.split(1, axis) if x.shape[axis] > 1 else [x])
        else:
            x = torch.sum(x, axis, keepdim=True)
    return x if keepdim else x.squeeze(dim)


def _mean(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    total = _sum(x, dim, keepdim)
    return total if x.shape[dim] == 1 else total / x.shape[dim]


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
        self.low, self.high = _constant(self.support.low), _constant(self.support.high)

    def __call__(self, values: Tensor) -> Tensor:
        each, missing = values.unsqueeze(2), values.isnan()
        inside = _count((each >= self.low) & (each <= self.high)) > 0
        numeric = self.locate.numeric
        odd = (numeric & ~inside & ~missing) | (~numeric & (values < 0))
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

    def outputs(self, values: Any, spread: Spread | None) -> tuple[Tensor, ...]:
        """Return what `terms` and `novel` do, in the order of `OUTPUTS`."""
        located = self.locate(values)
        parts, gates, draws = _run(self, located)
        gated = self._gated(parts, gates).mean(dim=0)
        terms = self._in_order(gated, parts.direct.mean(dim=0)).movedim(-1, 0)
        is_unseen = ~self.locate.numeric & (values < 0)
        if terms.shape[2] == 1:
            terms = terms.squeeze(2) * _constant(self.objective.step)
        else:
            terms = terms - terms.mean(dim=2, keepdim=True)
        return (
            self.objective.traced_predict(draws, link_first=self.link_first),
            terms,
            row_relevance(self.network, self._context(parts, gates), gated, is_unseen),
            self._novel(values),
            *([self._std(draws[:, 0], located, spread)] if spread else []),
        )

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


class _Pass(nn.Module):
    def __init__(self, model: TableModel, spread: Spread | None) -> None:
        super().__init__()
        self.spread = spread
        self.second_network = spread.errors.network if spread else None
        self.network, self.model = model.network, _TensorModel(model)
        noise = model.network.fixed_noise.gates
        self.uniform_noise = None if noise is None else torch.special.ndtr(noise)

    def forward(self, values: Tensor) -> tuple[Tensor, ...]:
        with _InDoubles(self.uniform_noise):
            return self.model.outputs(values, self.spread)


class _ScorecardPass(nn.Module):
    """Look all the tables up at once. A column's own has a first axis of no width."""

    def __init__(self, model: ScorecardModel) -> None:
        super().__init__()
        self.link, self.novel = (
            model.objective.link_name,
            _Novelty(model, _Locator(model.grid)),
        )
        tables = model.active or model.tables[:1]
        axes = [table.bins[end] for end in (0, -1) for table in tables]
        self.columns = _constant([bins.column for bins in axes])
        edges = np.full((len(axes), max(1, *(len(b.edges) for b in axes))), np.nan)
        for axis, bins in enumerate(axes):
            edges[axis, : len(bins.edges)] = bins.edges
        # Each axis has a run of bins: an unseen level's, and then each level's.
        pools = [np.r_[b.n_plain, [] if b.pools is None else b.pools] for b in axes]
        self.edges, self.pools = (
            _constant(edges),
            _constant(np.concatenate(pools).astype(int)),
        )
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

    def forward(self, values: Tensor) -> tuple[Tensor, ...]:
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
        lines, n_tables = (
            torch.where(cells.isnan(), self.if_missing, lines),
            len(self.width),
        )
        place = self.origins + lines[:, :n_tables] * self.width + lines[:, n_tables:]
        terms = _at(self.effects, place) @ self.shares
        terms = torch.where(self.is_offset, values, terms)
        output = terms.sum(dim=1) + self.intercept
        if self.link == "logit":
            output = torch.stack([torch.zeros_like(output), output], 1).softmax(dim=1)
        return output.exp() if self.link == "log" else output, terms, self.novel(values)
