"""What the arguments of constructors and functions may be."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class ArgumentError(ValueError, TypeError):
    """An argument of the wrong type or value."""


class Rule(NamedTuple):
    """What an argument may be, in words and as a test."""

    words: str
    allows: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.words} or {other.words}",
            lambda value: self.allows(value) or other.allows(value),
        )

    def check(self, value: Any, name: str) -> None:
        """Raise unless the argument called `name` follows the rule."""
        if not self.allows(value):
            raise ArgumentError(f"{name} must be {self.words}, got {value!r}.")


def one_of(*options: str) -> Rule:
    """Allow these strings."""
    return Rule(
        " or ".join(map(repr, options)),
        lambda value: isinstance(value, str) and value in options,
    )


def is_integer(value: Any) -> bool:
    """Tell whether `value` is a Python or NumPy integer, and no boolean."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def integer(least: int, most: float = math.inf) -> Rule:
    """Allow the integers from `least` to `most`."""
    span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
    return Rule(f"an integer {span}", lambda v: is_integer(v) and least <= v <= most)


def number(words: str, test: Callable[[Any], bool]) -> Rule:
    """Allow the numbers that pass `test`."""
    # NumPy registers a time span as an integer, though its unit would be lost.
    others = bool, np.timedelta64
    return Rule(
        words, lambda v: isinstance(v, Real) and not isinstance(v, others) and test(v)
    )


AUTO = one_of("auto")
NONE = Rule("None", lambda value: value is None)
FLAG = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
COUNT = integer(1)
POSITIVE = number("a number above 0", lambda v: 0 < v < math.inf)
NON_NEGATIVE = number("a number of at least 0", lambda v: 0 <= v < math.inf)
_WHOLE = integer(0)
SHARE = number(
    "a number above 0 and below 1 (a share, not a percentage)", lambda v: 0 < v < 1
)

#: An argument means the same on every estimator that has it.
RULES = {
    "architecture": one_of("tuned", "paper"),
    "variant": one_of("ua", "ua+", "independent", "stochastic", "deterministic"),
    "n_draws": COUNT,
    "n_estimators": COUNT | AUTO,
    "sparsity": NON_NEGATIVE | AUTO,
    "dropout": number("a number from 0 to below 1", lambda v: 0 <= v < 1),
    "cell_error_rate": number("a share from 0 to below 0.5", lambda v: 0 <= v < 0.5),
    "learning_rate": POSITIVE,
    "batch_size": COUNT | AUTO,
    "max_iter": COUNT,
    "early_stopping": FLAG,
    "validation_fraction": SHARE,
    "n_iter_no_change": COUNT | AUTO,
    "class_weight": NONE
    | one_of("balanced")
    | Rule("a dict of weights by class", lambda value: isinstance(value, Mapping)),
    "store_relevance": FLAG,
    "frequency_weights": FLAG | AUTO,
    "callbacks": NONE
    | Rule("a list of skorch callbacks", lambda v: isinstance(v, list | tuple)),
    "verbose": _WHOLE | FLAG,
    "random_state": NONE
    | _WHOLE
    | Rule(
        "a NumPy RandomState or Generator",
        lambda value: isinstance(value, np.random.RandomState | np.random.Generator),
    ),
}


def check_parameters(estimator: Any, rules: Mapping[str, Rule]) -> None:
    """Raise for the first of the estimator's arguments that breaks its rule."""
    for name, value in estimator.get_params(deep=False).items():
        if name in rules:
            owner = type(estimator).__name__
            rules[name].check(value, f"The {name!r} parameter of {owner}")


def check_row(row: Any, n_rows: int) -> int:
    """Return the position that `row` means, which may count from the end."""
    integer(-n_rows, n_rows - 1).check(row, f"row, a position among {n_rows} rows,")
    return int(row) % n_rows
