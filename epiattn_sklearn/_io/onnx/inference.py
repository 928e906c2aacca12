"""The model of the row in ONNX: its own stages, traced and joined with loops."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._network.cells.copula import N_DRAWS, USUAL_ERROR_RATE, Draws
from ..._network.cells.model import RowModel
from ..._network.cells.normal import Conditional
from ..._network.models.answers import pooling_shift, shares_in_shift, trust
from .tracing import Symbol, Tracer

Outputs = dict[str, Any]


class _Conditioning(NamedTuple):
    """`Conditional.given` under way. ONNX has no solver, so it goes score by score."""

    #: The rows that have a score left to make unknown, and flags for those scores.
    active: Tensor
    left: Tensor
    state: Conditional


class _Answers(NamedTuple):
    #: The rows whose outputs are yet to be averaged over their completions.
    active: Any
    found: Outputs


class Inference:
    """Does as `Answers.terms`, `TableModel.novel` and `measure_answers`.

    `outputs` is the function of values as given. Methods that take symbols join the
    stages, and those that take tensors are stages.
    """

    def __init__(
        self, tracer: Tracer, model: Any, outputs: Callable[[Tensor], Outputs]
    ) -> None:
        self.call, self.loop, self.model = tracer.call, tracer.loop, model
        self.rows: RowModel = model.row_model
        self.outputs, self.holds = outputs, bool(self.rows.is_held.any())
        self.copula, rate = self.rows.copula, self.rows.error_rate or USUAL_ERROR_RATE
        self.start = partial(self.copula.start, error_rate=rate)
        self.step = partial(self.copula.step, error_rate=rate)

    def answer(self, values: Symbol) -> Outputs:
        """Return the outputs for a user's rows."""
        call, rows = self.call, self.rows
        heard, *unheld = (
            self.loop(partial(call, self._forget), begun).state
            for begun in call(self._begin, values)
        )
        draws = call(self.copula.sample, heard)
        audit = self._search(heard, draws)
        if unheld:
            draws = call(self.copula.sample, unheld[0])
        if rows.error_rate:
            draws = self._search(unheld[0], draws) if unheld else audit
        changed, distrust = call(rows.changes, values, draws)

        def average(answers: _Answers) -> Any:
            completed, places = call(self._complete, values, draws, answers.active)
            each = call(self.outputs, completed)
            return call(self._average, answers, values, completed, each, places)

        # This loop has one turn, or none if every row is whole.
        found = self.loop(average, _Answers(changed, call(self.outputs, values))).found
        return dict(call(self._judge, found, values, distrust, heard, audit))

    def _search(self, state: Any, draws: Any) -> Any:
        search = self.call(self.start, state, draws)
        return self.loop(partial(self.call, self.step), search).draws

    def _begin(self, values: Tensor) -> tuple[_Conditioning, ...]:
        """Begin with every column, and again without the held ones if there are any."""
        scores = self.copula.margins.of(self.model.plain(values))
        unknown, found = [scores.isnan()], []
        if self.holds:
            unknown.append(unknown[0] | self.rows.is_held[self.copula.margins.column])
        for left in unknown:
            mean = torch.where(left, 0.0, scores)
            none = torch.zeros_like(mean).unsqueeze(1)[:, :0]
            sharpness = self.copula.precision.diagonal().expand_as(mean)
            state = Conditional(mean, none, sharpness, torch.zeros_like(left))
            found.append(self._forget(_Conditioning(left, left, state)))
        return tuple(found)

    def _forget(self, before: _Conditioning) -> _Conditioning:
        first = before.left & (before.left.long().cumsum(dim=1) == 1)
        left = before.left & ~first
        state = before.state.without(first, self.copula.precision)
        return _Conditioning(left.any(dim=1).nonzero()[:, 0], left, state)

    def _complete(
        self, values: Tensor, draws: Draws, rows: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the completions as rows, and their places, (changed rows, draws)."""
        draws = Draws(*(part[rows] for part in draws))
        completed = self.rows.substitute(values[rows], draws).flatten(0, 1)
        return completed, torch.arange(completed.shape[0]).view(-1, N_DRAWS)

    def _average(
        self,
        answers: _Answers,
        values: Tensor,
        completed: Tensor,
        each: Outputs,
        places: Tensor,
    ) -> _Answers:
        model, (rows, found) = self.model, answers
        each = {name: v[places] for name, v in each.items() if name != "novel"}
        mean = {name: v.mean(dim=1) for name, v in each.items()}
        share = shares_in_shift(
            model, values[rows], completed[places], each["contributions"]
        )
        shift = model.by_row(pooling_shift(model, each["outputs"].movedim(0, 2)))
        share = share if shift.ndim == 1 else share.unsqueeze(2)
        mean["contributions"] += share * shift.unsqueeze(1)
        if "std" in each:
            added = (
                (each["prediction"] - mean["prediction"][:, None]).square().mean(dim=1)
            )
            total = each["std"].square().mean(dim=1) + added
            mean |= {
                "std": total.sqrt(),
                "inferred": torch.where(total > 0, added / total, 0.0),
            }
        mean = {name: found[name].index_put((rows,), v) for name, v in mean.items()}
        return _Answers(rows[:0], found | mean)

    def _judge(
        self,
        found: Outputs,
        values: Tensor,
        distrust: Tensor,
        state: Conditional,
        audit: Draws,
    ) -> Outputs:
        novel = self.rows.novel(values, state, self.rows.by_column(audit.probability))
        relevance = found["relevance"] * trust(self.model, distrust, "row")
        return found | {"novel": found["novel"] | novel, "relevance": relevance}
