"""The one trainer, on skorch."""

from .batches import OwnRows, Rows, couples
from .devices import resolve_device
from .schedule import Schedule
from .trainer import train

__all__ = ["OwnRows", "Rows", "Schedule", "couples", "resolve_device", "train"]
