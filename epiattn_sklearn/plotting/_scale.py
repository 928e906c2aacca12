"""Which output a figure shows, on what scale, and what that is called."""

from typing import Any, NamedTuple

import numpy as np

from .._base.arguments import one_of
from .._estimators.base import model_of
from .._estimators.explanation import NO_FACTORS
from .._explain.reasons import class_position
from ._style import plain


class Scale(NamedTuple):
    """The output drawn."""

    #: The position of the class, or 0 for a regressor.
    position: int
    #: -1 for the first of two classes, whose output is the second's negated.
    sign: int
    #: The output in words, ready for a label.
    name: str
    #: What the factors multiply, or None if terms are drawn as they are.
    product: str | None

    def pick(self, terms: Any, axes: int) -> Any:
        """Return the class's part of terms that have `axes` other axes."""
        return terms[..., self.position] if np.ndim(terms) > axes else self.sign * terms

    def show(self, terms: Any) -> Any:
        """Return terms as they are drawn."""
        return terms if self.product is None else np.exp(terms)

    def label(self, start: str) -> str:
        """Name an axis of terms, as in "Effect on" the output."""
        if self.product is None:
            return f"{start} {self.name}"
        return f"Factor on {self.product}"

    def mark(self, axis: Any) -> None:
        """Make an axis logarithmic, with plain numbers, if it holds factors."""
        if self.product is not None:
            from matplotlib import ticker

            from ._ticks import FactorLocator

            axis.axes.set(**{f"{axis.axis_name}scale": "log"})
            axis.set_major_locator(FactorLocator())
            axis.set_major_formatter(ticker.FuncFormatter(lambda v, _: f"{v:,g}"))
            axis.set_minor_locator(ticker.NullLocator())


def read_scale(
    estimator: Any, label: Any, scale: str = "output", of_many: int = -1
) -> Scale:
    """Check the arguments of a figure. Of three or more classes, `of_many` is drawn."""
    one_of("output", "factor").check(scale, "scale")
    classes, product = getattr(estimator, "classes_", None), None
    if classes is None:
        if label is not None:
            raise ValueError(
                f"label={label!r} picks a class, and a regressor has none. Omit it."
            )
        position, sign, name = 0, 1, "the prediction, in y's units"
        if (objective := model_of(estimator).objective).has_log_link:
            product = objective.prediction_name
            name = f"the log of {product}"
    else:
        position = 1 if len(classes) == 2 else of_many % len(classes)
        position = (
            position if label is None else class_position(label, classes, "label")
        )
        of_class = f"of class {plain(classes[position], max_length=20)}"
        sign, name = 1, f"centred logit {of_class}"
        if len(classes) == 2:
            sign, name = 2 * position - 1, f"log-odds {of_class}"
            product = f"the odds {of_class}"
    if scale == "factor" and product is None:
        raise ValueError(f"{NO_FACTORS} Leave scale out.")
    return Scale(position, sign, name, product if scale == "factor" else None)


def number_text(value: float, largest: float, sign: str = "") -> str:
    """Write a number with the decimals that suit the largest one beside it."""
    if not 1e-4 < largest < 1e9:
        return f"{value:{sign}.3g}"
    return f"{value:{sign},.{max(0, 2 - int(np.floor(np.log10(largest))))}f}"
