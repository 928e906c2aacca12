"""skorch callbacks: the trainer's own, and checked copies of the user's."""

import copy
import math
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MethodType
from typing import Any

import numpy as np
from skorch import NeuralNet
from skorch.callbacks import (
    BatchScoring,
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    Initializer,
    InputShapeSetter,
    LoadInitState,
    LRScheduler,
    ParamMapper,
    TrainEndCheckpoint,
    WandbLogger,
)
from tqdm.auto import tqdm

from ..._base.messages import show
from ..._glm.objectives import Objective
from .scoring import Scorer

#: What to do in a stream, in place of the callbacks that span epochs.
_IN_A_STREAM = {
    LRScheduler: "Call set_params(learning_rate=...) between calls",
    EarlyStopping: "Score rows of your own between calls, and end your loop",
    Initializer: "Use it in fit, from which partial_fit can go on",
    LoadInitState: "Go on from a model that epiattn_sklearn.load has opened",
}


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
    """Early stopping that keeps no epoch from before a number of steps."""

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        """Note an improvement, or count the lack of one."""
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


def adopt(
    items: Sequence[Any], objective: Objective, *, validates: bool, streaming: bool
) -> list[Any]:
    """Return private copies of callbacks, each alone or as (name, callback)."""
    adopted: list[Any] = []
    copies: dict[int, Any] = {}
    for item in items:
        is_named = isinstance(item, tuple | list) and len(item) == 2
        callback = item[1] if is_named else item
        if callback is None:
            continue
        if not hasattr(callback, "on_epoch_end"):
            raise ValueError(
                f"callbacks holds {show(item)}, which is no skorch callback. Pass "
                "instances of skorch.callbacks.Callback, or (name, callback) pairs."
            )
        callback = callback() if isinstance(callback, type) else _copy(callback, copies)
        _check_kind(callback)
        if streaming:
            _check_in_stream(callback)
        if not validates:
            _check_without_validation(callback)
        if isinstance(callback, EpochScoring | BatchScoring):
            adopted.append(Scorer(callback, objective))
        if isinstance(callback, LoadInitState):
            # A TrainEndCheckpoint knows its files only after this.
            callback.checkpoint.initialize()
        adopted.append((item[0], callback) if is_named else callback)
    return adopted


def holds(items: Sequence[Any], kind: type) -> bool:
    """Tell whether any of the callbacks that `adopt` returned is of this kind."""
    return any(isinstance(i[1] if isinstance(i, tuple) else i, kind) for i in items)


def _copy(callback: Any, copies: dict[int, Any]) -> Any:
    """Copy a callback with its plain data, and share all else.

    A deep copy would fail on a writer or an open file, or send the log to a twin.
    """

    def own(value: Any) -> Any:
        if isinstance(value, Callback):
            return _copy(value, copies)
        if isinstance(value, MethodType) and value.__self__ is callback:
            return MethodType(value.__func__, twin)
        if type(value) in (list, tuple):
            return type(value)(map(own, value))
        if isinstance(value, dict):
            entries = copy.copy(value)
            for key, entry in value.items():
                entries[key] = own(entry)
            return entries
        return value.copy() if isinstance(value, set | np.ndarray) else value

    if id(callback) not in copies:
        twin = copies[id(callback)] = copy.copy(callback)
        twin.__dict__ = own(vars(twin))
    return copies[id(callback)]


def _check_kind(callback: Any) -> None:
    name = type(callback).__name__
    if isinstance(callback, InputShapeSetter):
        raise ValueError(
            f"{name} has nothing to set, since the network takes its shape from X. "
            "Remove it from callbacks."
        )
    if isinstance(callback, Checkpoint | TrainEndCheckpoint) and callback.f_pickle:
        raise ValueError(
            f"{name}(f_pickle=...) would pickle the trainer, which cannot predict. "
            "Use f_params for the weights, and epiattn_sklearn.save or pickle for the "
            "fitted estimator."
        )


def _check_in_stream(callback: Any) -> None:
    remedies = [v for kind, v in _IN_A_STREAM.items() if isinstance(callback, kind)]
    at = callback.at if isinstance(callback, ParamMapper) else 1
    if isinstance(at, int) and at > 1:
        remedies.append("Set callbacks, with at=1, before the call that it is for")
    if remedies:
        raise ValueError(
            f"{type(callback).__name__} would start afresh in each call of "
            "partial_fit, which is a single epoch. Remove it from callbacks. "
            f"{remedies[0]}."
        )


def _check_without_validation(callback: Any) -> None:
    remedy = None
    if isinstance(callback, EpochScoring | BatchScoring) and not callback.on_train:
        remedy = "on_train=True"
    elif isinstance(callback, WandbLogger) and callback.save_model:
        remedy = "save_model=False"
    elif getattr(callback, "monitor", None) in ("valid_loss", "valid_loss_best") and (
        isinstance(callback, EarlyStopping | Checkpoint | LRScheduler)
    ):
        remedy = f"monitor={callback.monitor.replace('valid', 'train')!r}"
    if remedy:
        raise ValueError(
            f"{type(callback).__name__} needs held-out rows. There are none in "
            "partial_fit, with early_stopping=False, or where the rows are too few. "
            f"Give it {remedy}, or call fit with early_stopping=True."
        )


def check_monitor(callback: Any, epoch: Mapping[str, Any]) -> None:
    """Check that the epoch's record has the score which a callback is about to read."""
    if not isinstance(callback, EarlyStopping | Checkpoint):
        return
    if isinstance(callback.monitor, str) and callback.monitor not in epoch:
        raise ValueError(
            f"{type(callback).__name__} monitors {callback.monitor!r}, but the history "
            f"has only {sorted(set(epoch) - {'batches'})}. Name one of those, or put "
            "an EpochScoring of that name before it in callbacks."
        )


def check_patterns(net: NeuralNet) -> None:
    """Check that each pattern of a Freezer or its kin names some weights."""
    for _, mapper in net.callbacks_:
        if not isinstance(mapper, ParamMapper):
            continue
        # The trainer's module holds the network as "live".
        mapper.patterns = [
            p.removeprefix("live.") if isinstance(p, str) else p
            for p in mapper.patterns
        ]
        weights = list(mapper.named_parameters(net))
        for pattern in mapper.patterns:
            if not any(mapper.filter_parameters([pattern], weights)):
                raise ValueError(
                    f"{type(mapper).__name__}({show(pattern)}) matches no weights. "
                    f"Match some of {[name for name, _ in weights]}."
                )


def check_thawed(net: NeuralNet) -> None:
    """Check that the callbacks have left some weight to train."""
    if not any(weight.requires_grad for _, weight in net.get_all_learnable_params()):
        raise ValueError(
            "The callbacks have frozen every weight, so nothing is left to train. "
            "Give Freezer a narrower pattern."
        )
