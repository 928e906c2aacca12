"""The one trainer, on skorch."""

from .batches import BLOCK, Rows
from .network import Network, Output, log_probabilities
from .splits import validation_masks
from .trainer import Schedule, resolve_device, train

__all__ = [
    "BLOCK",
    "Network",
    "Output",
    "Rows",
    "Schedule",
    "log_probabilities",
    "resolve_device",
    "train",
    "validation_masks",
]
