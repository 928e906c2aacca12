"""The trainer's own skorch callbacks."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping
from tqdm.auto import tqdm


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


class Stop(EarlyStopping):
    """Early stopping whose patience starts to run only after a number of steps."""

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        """Note an improvement, or count the lack of one."""
        if net.module_.n_steps <= net.schedule.grace_steps:
            self.misses_ = -1
        if net.module_.n_steps <= net.schedule.least_steps:
            # Whatever its loss, this epoch then replaces the earlier ones as the best.
            self.dynamic_threshold_ = math.inf
        try:
            super().on_epoch_end(net, **kwargs)
        except KeyboardInterrupt:
            if self.misses_ != self.patience:
                raise
            raise Stopped from None

    def on_train_end(self, net: NeuralNet, **kwargs: Any) -> None:
        """Go back to the best epoch, unless one of the user's callbacks chose this."""
        if not net.stopped_by_user:
            super().on_train_end(net, **kwargs)


class PositiveLosses(Callback):
    """Report a loss in logs, which has either sign, as the exponential of twice it.

    skorch and torch judge progress relative to the loss, so it must be above 0. Under
    the squared error, the result is the mean squared error with the penalties.
    """

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        """Rewrite the epoch's losses."""
        for key in {"train_loss", "valid_loss"} & set(net.history[-1]):
            net.history.record(key, math.exp(min(2 * net.history[-1, key], 700)))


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


class Stopped(Exception):
    """Training is to end here, and its model to be kept."""


@contextmanager
def noting_ctrl_c(presses: list[KeyboardInterrupt]) -> Iterator[None]:
    """Add to `presses` each KeyboardInterrupt that comes from a signal.

    skorch's callbacks stop training by raising the same exception.
    """
    handler = signal.getsignal(signal.SIGINT)
    # Python handles signals in the main thread only.
    if threading.current_thread() != threading.main_thread() or not callable(handler):
        yield
        return

    def note(*arguments: Any) -> None:
        try:
            handler(*arguments)
        except KeyboardInterrupt as press:
            presses.append(press)
            raise

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
