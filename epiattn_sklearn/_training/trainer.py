"""Fit a network through skorch: Adam, a running average of weights, early stopping."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping
from torch import Generator, Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from .._networks.base import Network, Output
from .._objectives import Objective
from .batches import Batches, Rows
from .callbacks import DivergenceCheck, ProgressBar, Stop, diverged
from .schedule import Schedule

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class Trained(NamedTuple):
    """What a run leaves besides the weights."""

    n_epochs: int
    #: Adam's moments and the unaveraged weights, from which a later run can go on.
    progress: dict[str, np.ndarray]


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
    callbacks: list[Any] = [DivergenceCheck(), *schedule.callbacks]
    if schedule.verbose:
        callbacks.append(("epoch_bar", ProgressBar()))
    if schedule.patience is not None:
        stop = Stop(
            "train_loss" if validation is None else "valid_loss",
            patience=schedule.patience,
            threshold=schedule.tolerance,
            threshold_mode="abs",
            load_best=True,
        )
        callbacks.append(("stop", stop))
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
        callbacks=callbacks,
        # It lays out its table every epoch, even when it prints nothing.
        callbacks__print_log=None,
        device=schedule.device,
        verbose=0,
        objective=objective,
        schedule=schedule,
    ).initialize()
    if progress:
        net.resume(progress)
    with torch.enable_grad():
        net.partial_fit(rows)
    if net.interrupted:
        raise KeyboardInterrupt

    # On the CPU first: `network` may be in float64, which MPS lacks.
    weights = {name: v.cpu() for name, v in pair.average.state_dict().items()}
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise diverged("some weights are not finite", schedule.learning_rate)
    network.load_state_dict(weights)
    network.freeze()
    return Trained(len(net.history), net.progress())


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
        self.interrupted = False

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
        network = self.module_.live if training else self.module_.average
        loss = self.objective.loss(
            y_pred.logits,
            y_true.to(self.device),
            X["weight"].to(self.device),
            0.0 if training else network.forgiveness,
        )
        if not training:
            # With the penalty, training goes on until useless gates have closed.
            return loss + y_pred.penalty
        ramp = min(1.0, self.module_.n_steps / self.schedule.ramp_steps)
        prior = network.prior() / self.schedule.n_rows
        return loss + ramp * y_pred.penalty + prior

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        step = super().train_step(batch, **fit_params)
        self.module_.update(self.schedule.average_steps)
        return step

    def fit_loop(self, *args: Any, **kwargs: Any) -> "_Net":
        # skorch stops early by raising KeyboardInterrupt, and so swallows Ctrl-C.
        try:
            super().fit_loop(*args, **kwargs)
        except KeyboardInterrupt:
            self.interrupted = not any(
                isinstance(stop, EarlyStopping) and stop.misses_ >= stop.patience
                for _, stop in self.callbacks_
            )
            if self.interrupted:
                # Restoring a best epoch is pointless, and fails in mid-epoch.
                self.callbacks_: list[tuple[str, Any]] = [
                    (name, callback)
                    for name, callback in self.callbacks_
                    if not isinstance(callback, EarlyStopping)
                ]
        return self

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
