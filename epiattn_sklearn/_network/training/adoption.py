"""Take in the user's skorch callbacks: copy them, and refuse what cannot work."""

import copy
from collections.abc import Mapping, Sequence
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
