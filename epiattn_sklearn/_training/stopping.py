"""Tell a callback that ends training from Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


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
