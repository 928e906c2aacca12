"""What a level stands for, when another type, precision or a file has carried it."""

import math
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal, InvalidOperation

import numpy as np
import pandas as pd

from . import text
from .cells import Value, kind_of, plain_value

_BIN = re.compile(r"([\[(])([^,]+), ?([^,]+)([\])])")
_PERIOD = re.compile(r"\d{4}(?:-\d\d|Q[1-4]|-\d\d-\d\d/\d{4}-\d\d-\d\d)")
_WHOLE = re.compile(r"-?(?:0|[1-9]\d*)(?:\.0)?")


def spelled_value(word: str) -> Value | None:
    """Give the boolean, number, date, span or bin that a text is the writing of."""
    word = word.strip()
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    if found := _BIN.fullmatch(word):
        left, right = _edge(found[2]), _edge(found[3])
        if left is None or right is None:
            return None
        return f"{found[1]}{left}, {right}{found[4]}"
    with suppress(InvalidOperation, ValueError):
        if text.ISO_DATE.fullmatch(word):
            return plain_value(pd.Timestamp(word))
        if _PERIOD.fullmatch(word):
            return plain_value(pd.Period(word.partition("/")[0]))
        if text.SPAN.fullmatch(word):
            return plain_value(pd.Timedelta(word))
        if word[-1:].isdigit() and "_" not in word:
            return plain_value(Decimal(word))
    return None


def spellings_of(levels: list[Value]) -> list[Value]:
    """Return what a database may hold for some levels, and perhaps more."""
    if {kind_of(level) for level in levels} in ({"date"}, {"span"}):
        return levels
    found: list[Value] = []
    for word in map(str, levels):
        found += [word, unicodedata.normalize("NFD", word)]
        if (value := spelled_value(word)) is not None:
            found += [str(value).lower(), str(value).removesuffix(" 00:00:00")]
            # Whole numbers, or the edges of a bin, as floats print.
            found.append(re.sub(r"(?<![\d.:])\d+(?=$|[,\])])", r"\g<0>.0", word))
        if isinstance(value, int | float) and math.isfinite(value):
            found += [value, *float32_twins(np.array([float(value)]))]
    return list(dict.fromkeys(found))


def _edge(word: str) -> Value | None:
    return float(word) if word in ("inf", "-inf") else spelled_value(word)


def is_bin(word: str) -> bool:
    """Tell whether text is written like an interval of `pandas.cut`."""
    return bool(_BIN.fullmatch(word))


def is_printed(level: Value) -> bool:
    """Recognise text whose form depends on the rows printed with it, such as '1.0'.

    Codes such as '01' and '1.10' are not among it.
    """
    patterns = (_BIN, _WHOLE, text.ISO_DATE, text.SPAN)
    return isinstance(level, str) and any(p.fullmatch(level) for p in patterns)


def same_number(one: float, other: float) -> bool:
    """Tell whether two fractions differ only by the precision that carried them."""
    if math.isclose(one, other, rel_tol=1e-14):
        return True
    with np.errstate(over="ignore", under="ignore"):
        return any(
            float(np.float32(wide)) == narrow
            # So few digits say little, unless they are all that the number has.
            or (
                float(np.float16(wide)) == narrow and str(np.float16(wide)) == str(wide)
            )
            for wide, narrow in ((one, other), (other, one))
        )


def float32_twins(numbers: np.ndarray) -> dict[float, list[float]]:
    """Return the other numbers that a cast to float32 makes of some, and of which."""
    twins: dict[float, list[float]] = {}
    with np.errstate(over="ignore", under="ignore"):
        narrow = numbers.astype(np.float32).tolist()
    for twin, number in zip(narrow, numbers.tolist(), strict=True):
        if twin and math.isfinite(twin) and twin not in numbers:
            twins.setdefault(twin, []).append(number)
    return twins
