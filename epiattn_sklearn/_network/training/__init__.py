"""The one trainer, on skorch."""

from .batches import OwnRows, Rows, couples
from .schedule import Schedule, Settings
from .trainer import train
