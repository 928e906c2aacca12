"""The trainer's own skorch callbacks."""

import math
from typing import Any

from skorch import NeuralNet
from skorch.callbacks import Callback
from torch import Tensor
from tqdm.auto import tqdm

from .stopping import Stopped


class DivergenceCheck(Callback):
    """Raise as soon as the loss shows that training has blown up."""

    #: No useful classifier is this wrong: the loss of guessing is log(classes).
    limit = 1e4

    def on_batch_end(self, net: NeuralNet, **step: Any) -> None:
        """Check the batch's loss."""
        loss = step["loss"].item()
        if not math.isfinite(loss) or loss > self.limit:
            raise diverged(
                f"the loss is {loss:.3g} in epoch {len(net.history)}", net.lr
            )


class Stop(Callback):
    """Early stopping, whose patience starts to run only after a number of steps.

    skorch's own deep-copies the best weights, which is slow beside a short epoch.
    """

    #: As on skorch's callbacks that end training with earlier weights.
    load_best = True

    def __init__(self, monitor: str) -> None:
        self.monitor = monitor

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        """Start with no best epoch."""
        self.misses_, self.to_beat_ = 0, math.inf
        self.best_epoch_ = 0
        self.best_weights_: dict[str, Tensor] = {}

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        """Note an improvement, or count the lack of one."""
        schedule, n_steps, epoch = net.schedule, net.module_.n_steps, net.history[-1]
        if n_steps <= schedule.least_steps:
            # Whatever its loss, this epoch then replaces the earlier ones as the best.
            self.to_beat_ = math.inf
        if epoch[self.monitor] < self.to_beat_:
            self.misses_, self.to_beat_ = 0, epoch[self.monitor] - schedule.tolerance
            weights = net.module_.state_dict().items()
            self.best_weights_ = {name: tensor.clone() for name, tensor in weights}
            self.best_epoch_ = epoch["epoch"]
        elif n_steps > schedule.grace_steps:
            self.misses_ += 1
        if self.misses_ == schedule.patience:
            raise Stopped

    def on_train_end(self, net: NeuralNet, **kwargs: Any) -> None:
        """Go back to the best epoch, unless one of the user's callbacks chose this."""
        if net.stopped_by_user or not self.best_weights_:
            return
        if self.best_epoch_ != net.history[-1, "epoch"]:
            net.module_.load_state_dict(self.best_weights_)


class EpochBar(Callback):
    """One bar over the epochs, with the latest losses."""

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        """Open the bar."""
        self.bar_ = tqdm(total=net.max_epochs, desc="fit", unit="epoch")

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        """Advance the bar."""
        epoch = net.history[-1]
        losses = {
            key: epoch[key] for key in ("train_loss", "valid_loss") if key in epoch
        }
        self.bar_.set_postfix(losses, refresh=False)
        self.bar_.update()

    def on_train_end(self, net: NeuralNet, **kwargs: Any) -> None:
        """Close the bar, full even after an early stop."""
        self.bar_.total = self.bar_.n
        self.bar_.close()


def diverged(symptom: str, learning_rate: float) -> ValueError:
    """Return the error for a fit that blew up."""
    return ValueError(
        f"Training diverged: {symptom}. Lower learning_rate, now {learning_rate:g}."
    )
