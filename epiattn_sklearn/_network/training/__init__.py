"""The one trainer, on skorch."""

from .batches import OwnRows, Rows, couples
from .schedule import Schedule, resolve_device
from .trainer import train

__all__ = ["OwnRows", "Rows", "Schedule", "couples", "resolve_device", "train"]
