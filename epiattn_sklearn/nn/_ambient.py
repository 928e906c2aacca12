"""Shelter from the settings that the caller has given torch."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

#: These make floats unless told otherwise ...
_OF_FLOATS = {torch.empty, torch.eye, torch.linspace, torch.ones, torch.zeros}
_OF_FLOATS |= {torch.rand, torch.randn}
#: ... and these take their type from their arguments.
_OF_ARGUMENTS = {torch.arange, torch.as_tensor, torch.full, torch.tensor}
_FACTORIES = _OF_FLOATS | _OF_ARGUMENTS | {torch.randint, torch.randperm}


class _FactoryDefaults(TorchFunctionMode):
    """Make new tensors in float32 on the CPU, in this thread alone.

    Setting the default dtype would set it for the caller's other threads too.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func not in _FACTORIES:
            return func(*args, **kwargs)
        source = args[0] if args else None
        if kwargs.get("device") is None:
            kwargs["device"] = source.device if torch.is_tensor(source) else "cpu"
        is_typed = isinstance(source, np.ndarray | np.floating | torch.Tensor)
        if kwargs.get("dtype") is None and (
            func in _OF_FLOATS
            or (
                func in _OF_ARGUMENTS
                and not is_typed
                and func(*args, **kwargs).is_floating_point()
            )
        ):
            kwargs["dtype"] = torch.float32
        return func(*args, **kwargs)


@contextmanager
def plain_torch(*, building: bool = False) -> Iterator[None]:
    """Run as in a fresh process: with gradients, no autocast, float32 and the CPU.

    All that it changes belongs to this thread. It also serves as a decorator.

    Watching for new tensors slows every operation, so that is done only under other
    defaults, and when `building` a network, whose weights would suffer if another
    thread changed the default dtype meanwhile. Prediction needs no shelter: it names
    its device, and runs in float64, which autocast leaves alone.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        new = torch.empty(0)
        if building or new.dtype != torch.float32 or not new.is_cpu:
            stack.enter_context(_FactoryDefaults())
        yield
