"""All that depends on the kind of target."""

from .base import Objective, Prediction
from .classes import Classes
from .pairs import Pairs
from .quantities import Quantities

__all__ = ["Classes", "Objective", "Pairs", "Prediction", "Quantities"]
