"""The colours and the text that every figure shares."""

from itertools import count
from typing import Any

import pandas as pd

from .._data.tables import Schema
from .._data.tables.cells import find_labels

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, BLACK, YELLOW = "#CC79A7", "#56B4E9", "#000000", "#F0E442"
GREY = "#999999"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, BLACK, YELLOW)
SEQUENTIAL = "viridis"


def shorten(value: Any, max_length: int | None) -> str:
    """Return a value as text of at most this length."""
    text = str(value)
    if max_length is not None and len(text) > max_length:
        # Long names often differ only at the end.
        tail = max_length // 3
        text = f"{text[: max_length - tail - 1]}…{text[len(text) - tail :]}"
    return text


def plain(value: Any, *, max_length: int | None = None) -> str:
    """Return a user's value as a label that matplotlib does not read as a formula."""
    return shorten(value, max_length).replace("$", r"\$")


def series_style(index: int) -> dict[str, Any]:
    """Return the colour and dashes of line `index`; dashes vary once colours repeat."""
    turn, position = divmod(index, len(PALETTE))
    return {"color": PALETTE[position], "linestyle": ("-", "--", ":", "-.")[turn % 4]}


def colour_slots(groups: pd.Index, schema: Schema, column: Any) -> list[int]:
    """Return each group's place in the palette.

    The levels of a column of the model have theirs whichever of them the rows hold.
    """
    levels = dict(zip(schema.names, schema.levels, strict=True)).get(str(column)) or []
    spare = count(len(levels))
    return [k if k >= 0 else next(spare) for k in find_labels(groups, levels)]


def group_name(group: Any, max_length: int = 24) -> str:
    """Return a group's label, short and not yet escaped."""
    return shorten("missing" if pd.isna(group) is True else group, max_length)
