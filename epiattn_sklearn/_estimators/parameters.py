"""Checks of constructor arguments, run by `fit`."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class Rule(NamedTuple):
    """What an argument may be, in words and as a test."""

    words: str
    allows: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.words} or {other.words}",
            lambda value: self.allows(value) or other.allows(value),
        )


def one_of(*options: str) -> Rule:
    """Allow these strings."""
    return Rule(
        " or ".join(map(repr, options)),
        lambda value: isinstance(value, str) and value in options,
    )


def _number(words: str, kind: type, test: Callable[[Any], bool]) -> Rule:
    return Rule(
        words, lambda v: isinstance(v, kind) and not isinstance(v, bool) and test(v)
    )


AUTO = one_of("auto")
NONE = Rule("None", lambda value: value is None)
FLAG = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
COUNT = _number("an integer of at least 1", Integral, lambda v: v >= 1)
POSITIVE = _number("a number above 0", Real, lambda v: 0 < v < math.inf)
NON_NEGATIVE = _number("a number of at least 0", Real, lambda v: 0 <= v < math.inf)
_WHOLE = _number("an integer of at least 0", Integral, lambda v: v >= 0)

#: An argument means the same on every estimator that has it.
RULES = {
    "architecture": one_of("tuned", "paper"),
    "variant": one_of("ua", "ua+", "independent", "stochastic", "deterministic"),
    "n_draws": COUNT,
    "n_estimators": COUNT | AUTO,
    "sparsity": NON_NEGATIVE | AUTO,
    "dropout": _number("a number from 0 to below 1", Real, lambda v: 0 <= v < 1),
    "learning_rate": POSITIVE,
    "batch_size": COUNT | AUTO,
    "max_iter": COUNT,
    "early_stopping": FLAG,
    "validation_fraction": _number(
        "a number between 0 and 1", Real, lambda v: 0 < v < 1
    ),
    "n_iter_no_change": COUNT | AUTO,
    "class_weight": NONE
    | one_of("balanced")
    | Rule("a dict of weights by class", lambda value: isinstance(value, Mapping)),
    "store_relevance": FLAG,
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
        if name in rules and not rules[name].allows(value):
            raise ValueError(
                f"The {name!r} parameter of {type(estimator).__name__} must be "
                f"{rules[name].words}, got {value!r}."
            )
