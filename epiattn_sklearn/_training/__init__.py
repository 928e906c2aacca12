"""The one trainer, on skorch."""

from .batches import OwnRows, Rows, whole_blocks
from .network import Network, Output, log_probabilities
from .splits import validation_masks
from .trainer import Schedule, resolve_device, train

__all__ = [
    "Network",
    "Output",
    "OwnRows",
    "Rows",
    "Schedule",
    "log_probabilities",
    "resolve_device",
    "train",
    "validation_masks",
    "whole_blocks",
]
