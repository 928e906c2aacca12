"""Fit a network through skorch: Adam, a running average of weights, early stopping."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping, PrintLog
from skorch.utils import noop
from torch import Generator, Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ..._glm.objectives import Objective
from ..._glm.objectives.quantities import Quantities
from ...nn._ambient import plain_torch
from ..modules.base import Network, Output
from .batches import Batches, Rows
from .callbacks import (
    DivergenceCheck,
    EpochBar,
    PositiveLosses,
    Stop,
    Stopped,
    adopt,
    check_monitor,
    check_patterns,
    check_thawed,
    diverged,
    holds,
    noting_ctrl_c,
)
from .schedule import Schedule

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class Trained(NamedTuple):
    """What a run leaves besides the weights."""

    n_epochs: int
    #: Adam's moments and the unaveraged weights, from which a later run can go on.
    progress: dict[str, np.ndarray]
    #: Whether a callback of the user's chose the weights, which must then stay.
    is_overruled: bool


@plain_torch()
def train(
    network: Network,
    objective: Objective,
    rows: Rows,
    validation: Rows | None,
    schedule: Schedule,
    generator: Generator,
    progress: Mapping[str, np.ndarray] | None = None,
) -> Trained:
    """Train a float32 copy of `network`, and on success freeze it with the result.

    Early stopping watches the loss on `validation`, or else the training loss.
    """
    theirs = adopt(
        schedule.callbacks,
        objective,
        validates=validation is not None,
        streaming=schedule.streaming,
    )
    # Ours come first, so that theirs have the last word on the weights.
    callbacks: list[Any] = [DivergenceCheck()]
    stops = schedule.patience is not None and not holds(theirs, EarlyStopping)
    if stops:
        stop = Stop(
            "train_loss" if validation is None else "valid_loss",
            patience=schedule.patience,
            threshold=schedule.tolerance,
            threshold_mode="abs",
            sink=noop,
            load_best=True,
        )
        callbacks.append(stop)
    if isinstance(objective, Quantities):
        callbacks.append(PositiveLosses())
    if schedule.verbose:
        callbacks.append(EpochBar())
    pair = _Averaged(network, generator)
    net = _Net(
        pair,
        criterion=nn.Identity,
        lr=schedule.learning_rate,
        batch_size=schedule.batch_size,
        max_epochs=schedule.max_epochs,
        iterator_train=Batches,
        iterator_train__generator=generator,
        iterator_valid=Batches,
        # With no gradients to keep, more rows fit in the same memory.
        iterator_valid__batch_size=3 * schedule.batch_size,
        train_split=lambda *_: (rows, validation),
        callbacks=callbacks + theirs,
        device=schedule.device,
        verbose=holds(theirs, PrintLog),
        objective=objective,
        schedule=schedule,
    ).initialize()
    check_patterns(net)
    if progress:
        net.resume(progress)
    with noting_ctrl_c(net.presses) if theirs else nullcontext():
        n_epochs = net.run(rows)

    # On the CPU first: `network` may be in float64, which MPS lacks.
    weights = {name: v.cpu() for name, v in pair.average.state_dict().items()}
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise diverged("some weights are not finite", schedule.learning_rate)
    network.load_state_dict(weights)
    network.freeze()
    overruled = net.stopped_by_user or any(
        getattr(c, "load_best", False)
        for _, c in net.callbacks_
        if not isinstance(c, Stop)
    )
    return Trained(n_epochs, net.progress(), overruled or holds(theirs, EarlyStopping))


class _Averaged(nn.Module):
    """A network in training and the running average of it, which is validated."""

    def __init__(self, network: Network, generator: Generator) -> None:
        super().__init__()
        self.live = copy.deepcopy(network)
        self.live.thaw()
        self.live.train()
        self.average = copy.deepcopy(self.live).requires_grad_(False).eval()
        self.generator = generator
        self.n_steps = 0
        self._pairs = list(self.average.parameters()), list(self.live.parameters())

    def train(self, mode: bool = True) -> "_Averaged":
        # Each copy keeps its own mode, which saves a walk over all modules a step.
        self.training = mode
        return self

    def forward(self, weight: Tensor, **inputs: Tensor) -> Output:
        network = self.live if self.training else self.average
        return network(**inputs, generator=self.generator)

    def update(self, average_steps: float) -> None:
        self.n_steps += 1
        # A short span at first lets the average forget the initial weights.
        span = min(average_steps, 1 + self.n_steps / 4)
        get_ema_multi_avg_fn(1 - 1 / span)(*self._pairs, None)


class _Net(NeuralNet):
    """The skorch net."""

    def __init__(
        self, *args: Any, objective: Objective, schedule: Schedule, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.objective, self.schedule = objective, schedule
        self.presses: list[KeyboardInterrupt] = []
        self.stopped_by_user = False

    def get_default_callbacks(self) -> list[Any]:
        # PrintLog lays out its table every epoch, even when it prints nothing.
        defaults = super().get_default_callbacks()
        return [item for item in defaults if not isinstance(item[1], PrintLog)]

    def get_all_learnable_params(self) -> Iterator[tuple[str, Tensor]]:
        """Yield what Adam trains, by the network's own names, for callbacks."""
        trained = {p for group in self.optimizer_.param_groups for p in group["params"]}
        for name, parameter in self.module_.live.named_parameters():
            if parameter in trained:
                yield name, parameter

    def initialize_optimizer(self, triggered_directly: None = None) -> "_Net":
        rate = self.lr * self.schedule.step_scale
        self.optimizer_ = torch.optim.Adam(
            self.module_.live.parameter_groups(rate, self.schedule.n_rows),
            betas=(0.9, 0.99),
            fused=not self.device.startswith("mps"),
        )
        return self

    def get_loss(
        self, y_pred: Output, y_true: Tensor, X: Any = None, training: bool = False
    ) -> Tensor:
        given = y_pred.logits, y_true.to(self.device), X["weight"].to(self.device)
        if not training:
            # With the penalty, training goes on until useless gates have closed.
            floor = self.module_.average.likelihood_floor
            return self.objective.validation_loss(*given, floor) + y_pred.penalty
        loss = self.objective.training_loss(*given)
        ramp = min(1.0, self.module_.n_steps / self.schedule.ramp_steps)
        prior = self.module_.live.prior() / self.schedule.n_rows
        return loss + ramp * y_pred.penalty + prior

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        step = super().train_step(batch, **fit_params)
        self.module_.update(self.schedule.average_steps)
        return step

    def notify(self, method_name: str, **kwargs: Any) -> None:
        """Tell every callback, even after one of them has asked to stop."""
        getattr(self, method_name)(self, **kwargs)
        stop = False
        for _, callback in self.callbacks_:
            if method_name == "on_epoch_end":
                check_monitor(callback, self.history[-1])
            try:
                getattr(callback, method_name)(self, **kwargs)
            except Stopped:
                stop = True
            except KeyboardInterrupt:
                in_loop = method_name not in ("on_train_begin", "on_train_end")
                if self.presses or not (in_loop and self.schedule.callbacks):
                    raise
                stop = self.stopped_by_user = True
        if stop:
            raise Stopped
        if method_name == "on_epoch_begin":
            check_thawed(self)

    def run(self, rows: Rows) -> int:
        """Train and count the epochs. skorch's `partial_fit` would swallow Ctrl-C."""
        self.notify("on_train_begin", X=rows, y=None)
        n_earlier = len(self.history)
        try:
            with suppress(Stopped):
                self.fit_loop(rows)
        except KeyboardInterrupt:
            # Bars and logs still close, but restoring a best epoch is pointless.
            for _, callback in self.callbacks_:
                if not getattr(callback, "load_best", False):
                    callback.on_train_end(self, X=rows, y=None)
            raise
        # Loading a checkpoint winds the history back.
        n_epochs = len(self.history) - n_earlier
        self.notify("on_train_end", X=rows, y=None)
        return n_epochs

    def progress(self) -> dict[str, np.ndarray]:
        tensors = {"n_steps": torch.tensor(self.module_.n_steps)}
        for name, parameter in self.module_.live.named_parameters():
            tensors[f"{name}.value"] = parameter.detach()
            for moment, value in self.optimizer_.state.get(parameter, {}).items():
                tensors[f"{name}.{moment}"] = value
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}

    @torch.no_grad()
    def resume(self, progress: Mapping[str, np.ndarray]) -> None:
        self.module_.n_steps = int(progress["n_steps"].item())
        for name, parameter in self.module_.live.named_parameters():
            parameter.copy_(torch.tensor(progress[f"{name}.value"]))
            if f"{name}.step" in progress:
                self.optimizer_.state[parameter] = {
                    moment: torch.tensor(
                        progress[f"{name}.{moment}"], device=self.device
                    )
                    for moment in _MOMENTS
                }
