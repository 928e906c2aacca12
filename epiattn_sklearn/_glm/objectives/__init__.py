"""All that depends on the kind of target."""

from .base import Objective, Prediction, Quadratic, Target
from .classes import Classes
from .hazards import Hazards
from .pairs import Pairs
from .quantities import Quantities
