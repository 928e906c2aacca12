"""Nested Python values and NumPy arrays, as strict JSON plus plain arrays.

None, booleans, integers, finite floats, text, lists and dicts with text keys stand
for themselves. Anything else is ``{"$": kind, "value": ...}``.
"""

import datetime as dt
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from .._base.messages import show

_BIT_GENERATORS = {
    name: getattr(np.random, name)
    for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


class UnsupportedValueError(TypeError):
    """A value that the file has no form for."""


def _timestamp_parts(time: pd.Timestamp) -> list[Any]:
    # A named zone where there is one, else the offset from UTC.
    zone = getattr(time.tz, "key", None) or getattr(time.tz, "zone", None)
    return [time.to_datetime64(), zone or time.utcoffset()]


def _timestamp(parts: list[Any]) -> pd.Timestamp:
    time, zone = parts
    if zone is None:
        return pd.Timestamp(time)
    zone = zone if isinstance(zone, str) else dt.timezone(zone)
    return pd.Timestamp(time, tz="UTC").tz_convert(zone)


def _generator(state: dict[str, Any]) -> np.random.Generator:
    bits = _BIT_GENERATORS[state["bit_generator"]](0)
    bits.state = state
    return np.random.Generator(bits)


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    random = np.random.RandomState(_BIT_GENERATORS[state["bit_generator"]](0))
    random.set_state(state)
    return random


#: For each kind: its type, how to take a value apart and how to put it together. A
#: subclass stands before its base. The kinds' names are part of the format.
_KINDS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "scalar": (np.generic, np.array, lambda array: array[()]),
    "float": (float, repr, float),
    "tuple": (tuple, list, tuple),
    "dict": (Mapping, lambda v: [list(pair) for pair in v.items()], dict),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "pandas.Timestamp": (pd.Timestamp, _timestamp_parts, _timestamp),
    "pandas.Timedelta": (pd.Timedelta, pd.Timedelta.to_timedelta64, pd.Timedelta),
    "pandas.Period": (
        pd.Period,
        lambda v: {"ordinal": v.ordinal, "freq": v.freqstr},
        lambda parts: pd.Period(**parts),
    ),
    "pandas.Interval": (
        pd.Interval,
        lambda v: [v.left, v.right, v.closed],
        lambda parts: pd.Interval(*parts),
    ),
    "datetime": (dt.datetime, pd.Timestamp, pd.Timestamp.to_pydatetime),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "timedelta": (
        dt.timedelta,
        lambda v: [v.days, v.seconds, v.microseconds],
        lambda parts: dt.timedelta(*parts),
    ),
    "Generator": (np.random.Generator, lambda v: v.bit_generator.state, _generator),
    "RandomState": (
        np.random.RandomState,
        lambda v: v.get_state(legacy=False),
        _random_state,
    ),
}


def tagged(kind: str, value: Any) -> dict[str, Any]:
    """Mark a JSON value with the kind of thing that it describes."""
    return {"$": kind, "value": value}


class Encoder:
    """Describes values in JSON, and collects their numeric arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def encode(self, value: Any, where: str) -> Any:
        """Describe `value`. `where` is its place in the model, and names its arrays."""
        kind = type(value)
        if kind in (type(None), bool, int, str):
            return value
        if kind is float and math.isfinite(value):
            return value
        if isinstance(value, list):
            return [self.encode(item, f"{where}/{i}") for i, item in enumerate(value)]
        if kind is dict and all(type(key) is str and key != "$" for key in value):
            return {key: self.encode(v, f"{where}/{key}") for key, v in value.items()}
        if isinstance(value, np.ndarray):
            return tagged("array", self._encode_array(value, where))
        for name, (base, take_apart, _) in _KINDS.items():
            if isinstance(value, base):
                return tagged(name, self.encode(take_apart(value), where))
        raise _unsupported(value, kind.__name__, where)

    def _encode_array(self, array: np.ndarray, where: str) -> dict[str, Any]:
        dtype = array.dtype.newbyteorder("=") if array.dtype.kind != "T" else None
        layout = {"dtype": dtype.str if dtype else "T", "shape": list(array.shape)}
        if dtype is None or dtype.kind in "OUS":
            return layout | {"items": self.encode(array.ravel().tolist(), where)}
        if dtype.kind not in "biufmM" or dtype.itemsize > 8:
            raise _unsupported(array, f"array of {dtype}", where)
        # safetensors reads an array's memory as it lies, whatever its strides.
        plain = np.asarray(array, dtype, order="C")
        name = ascii(where)[1:-1]
        while name in self.arrays:
            name += "+"
        self.arrays[name] = plain.view(np.int64) if dtype.kind in "mM" else plain
        return layout | {"tensor": name}


def _unsupported(value: Any, kind: str, where: str) -> UnsupportedValueError:
    return UnsupportedValueError(
        f"Cannot save {where}: a saved model has no form for {show(value)}, of type "
        f"{kind}. Replace it with text, numbers or dates, or use pickle."
    )


def decode(node: Any, arrays: Mapping[str, np.ndarray], more: Mapping[str, Any]) -> Any:
    """Undo `Encoder`. `more` has a function that puts each further kind together."""
    if isinstance(node, list):
        return [decode(item, arrays, more) for item in node]
    if not isinstance(node, dict):
        return node
    if "$" not in node:
        return {key: decode(value, arrays, more) for key, value in node.items()}
    kind, parts = node["$"], decode(node["value"], arrays, more)
    if kind != "array":
        return (more.get(kind) or _KINDS[kind][2])(parts)
    dtype = np.dtype(parts["dtype"])
    if "tensor" in parts:
        array = arrays[parts["tensor"]].astype(dtype)
    elif dtype.kind == "O":
        # np.array would take tuples among the items for a further axis.
        array = np.fromiter(parts["items"], dtype)
    else:
        array = np.array(parts["items"], dtype)
    return array.reshape(parts["shape"])
