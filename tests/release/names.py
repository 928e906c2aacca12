"""The package's public names, each with its signature."""

import dataclasses
import inspect

from sklearn.base import BaseEstimator

import epiattn_sklearn


def _default(value):
    return value.__name__ if callable(value) else repr(value)


def _arguments(function):
    return [
        f"{a.kind.name.lower()} {a.name}"
        + ("" if a.default is a.empty else f"={_default(a.default)}")
        for a in inspect.signature(function).parameters.values()
        if not a.name.startswith("_")
    ]


def _members(cls):
    """Yield the public members, but for those of torch and scikit-learn's base."""
    for name in dir(cls):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        if not name.startswith("_") and not owner.__module__.startswith("torch"):
            member = getattr(cls, name)
            if not hasattr(BaseEstimator, name):
                is_ours = getattr(member, "__module__", "").startswith("epiattn")
                yield name, _arguments(member) if is_ours else []
    if dataclasses.is_dataclass(cls):
        fields = (field.name for field in dataclasses.fields(cls))
        yield from ((name, []) for name in fields if not name.startswith("_"))


def public_names(module=epiattn_sklearn):
    """Return the arguments of each public name, by its dotted path."""
    found = {}
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            found |= public_names(value)
            continue
        found[path] = _arguments(value)
        if inspect.isclass(value):
            found |= {f"{path}.{member}": v for member, v in _members(value)}
    return found
