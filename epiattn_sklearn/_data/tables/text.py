"""Numbers, dates and time spans that arrive as text.

A *notation* says how a column writes them. `fit` finds it once, so that a cell is
later read the same way whatever else is in its batch.
"""

import math
import re

import numpy as np
import pandas as pd

from ..._base.messages import show, some
from .cells import CellError, to_floats

# Up to this many distinct values, text that merely resembles numbers is levels.
FEW_LEVELS = 20

MISSING = {"", "?", "-", "--", ".", "na", "n/a", "nan", "nat", "null", "none"}
MISSING |= {"<na>", "#n/a", "\\n", "\N{EN DASH}", "\N{EM DASH}"}
_UNIT = "[$€£¥₹%]"
_TIDY = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{NO-BREAK SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{THIN SPACE}": " ",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        # Full-width digits and signs.
        **{chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)},
    }
)


def _number_pattern(point: str, groups: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{groups})"
    digits = rf"(?:{whole})(?:{point}\d*)?|{point}\d+"
    return re.compile(rf"[-+]?(?:(?:{digits})(?:e[-+]?\d+)?|inf|infinity)", re.I | re.A)


# Each notation: its pattern, and how to rewrite a match for float().
_NUMBERS = {
    "plain": (_number_pattern(r"\.", r"(?:[ ']\d{3})+"), str.maketrans("", "", " '")),
    "thousands comma": (
        _number_pattern(r"\.", r"(?:,\d{3})+|(?:,\d\d)+,\d{3}"),
        str.maketrans("", "", ","),
    ),
    "decimal comma": (
        _number_pattern(",", r"(?:[ '.]\d{3})+"),
        str.maketrans(",", ".", " '."),
    ),
}
_WITH_UNIT = re.compile(rf"([-+]?)({_UNIT}) ?(.+)|(.+?) ?({_UNIT})")
#: Diagnoses such as V45 and E888 mark the numbers beside them as codes too.
_LETTERED, _SOME_CODES = re.compile(r"[A-Za-z]{1,2}\d+(?:\.\d+)?"), 5
_CODE = re.compile(r"0\d+(?:[-. ]\d+)*|\d{16,}")
# Also '<5', '(12)', '3+' and '70 kg'; not '1.2.3', '10-19' or '12 High Street'.
_LIKE_NUMBER = re.compile(
    rf"[-+<>≤≥=~( ]*{_UNIT}? ?-?(?=[.,]?\d)\d*(?:[.,' ]\d{{3}}|,\d\d)*(?:[.,]\d*)?"
    rf"(?:[eE][-+]?\d+)?[-+)]?(?: ?{_UNIT}| [^\d\s]{{1,6}}|[a-z]{{2}})?"
)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d.*)?")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_LIKE_DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}"
    r"|\d\d?/\d\d?/\d\d|\d\d([-.])\d\d\3\d\d"
    rf"|\d\d?[- ]?{_MONTH}[- ]?\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:[T ]\d.*)?",
    re.I,
)
_DAYS = ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d"]
_DAYS += ["%d-%b-%Y", "%d%b%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
SPAN = re.compile(r"(?:-?\d+ days?,? \+?)?\d+:\d\d:\d\d(?:\.\d+)?|-?\d+ days?")

KEEP_AS_LEVELS = "If the values are codes, name the column in categorical_features."


def marks_missing(text: str) -> bool:
    """Tell whether text stands for a missing number or date."""
    return text.strip().lower() in MISSING


def _tidy(text: str) -> str:
    return (text if text.isascii() else text.translate(_TIDY)).strip()


def _split_unit(text: str) -> tuple[str, str]:
    """Split '-$5' into '-5' and '$'."""
    match = _WITH_UNIT.fullmatch(text)
    if match is None:
        return text, ""
    return (match[1] + match[3], match[2]) if match[2] else (match[4], match[5])


def _number(text: str, notation: str) -> float:
    pattern, rewrite = _NUMBERS[notation]
    return float(text.translate(rewrite)) if pattern.fullmatch(text) else math.nan


def _numbers(
    texts: list[str], notation: str, unit: str, ruled_out: dict[str, str]
) -> np.ndarray:
    """Read each cell alone, and refuse them if no one notation agrees with it all."""
    numbers = np.empty(len(texts))
    for i, cell in enumerate(texts):
        bare, found = _split_unit(cell) if unit else (cell, "")
        bare = bare if found == unit else cell
        numbers[i] = _lone_number(bare, notation)
        if math.isnan(numbers[i]):
            continue
        for other in _NUMBERS:
            if other not in ruled_out and _number(bare, other) != numbers[i]:
                ruled_out[other] = cell
        if len(ruled_out) == len(_NUMBERS):
            raise CellError(
                f"has the texts {some(sorted(set(ruled_out.values())))}, in which "
                "points and commas cannot be read one way without a guess. Convert "
                "the column to numbers first, for example with the decimal and "
                "thousands arguments of pandas.read_csv."
            )
    return numbers


def _lone_number(text: str, notation: str) -> float:
    """Read by the column's notation, or else by any that is unambiguous."""
    number = _number(text, notation)
    if math.isnan(number):
        readings = {n for n in (_number(text, other) for other in _NUMBERS) if n == n}
        if len(readings) == 1:
            return readings.pop()
    return number


def _dates(texts: list[str], notation: str) -> np.ndarray:
    """Read dates in ISO 8601, or in the day format `notation` with any time."""
    seconds = np.full(len(texts), np.nan)
    cells = np.array(texts, dtype=object)
    is_iso = np.array([bool(ISO_DATE.fullmatch(text)) for text in texts], dtype=bool)
    attempts = [("ISO8601", is_iso)]
    if notation != "plain":
        # pandas would read 'now' and 'today' under any format.
        others = ~is_iso & [bool(_LIKE_DATE.fullmatch(text)) for text in texts]
        attempts += [(notation + time, others) for time in _TIMES]
    for form, candidates in attempts:
        todo = candidates & np.isnan(seconds)
        if todo.any():
            dates = pd.to_datetime(cells[todo], format=form, utc=True, errors="coerce")
            seconds[todo] = to_floats(dates.tz_convert(None).to_numpy())
    return seconds


def _spans(texts: list[str]) -> np.ndarray:
    spans = [text if SPAN.fullmatch(text) else None for text in texts]
    return to_floats(pd.to_timedelta(spans, errors="coerce").to_numpy())


def parse(
    texts: list[str], kind: str, notation: str, unit: str, ruled_out: dict[str, str]
) -> np.ndarray:
    """Read text as a 'number', 'date' or 'span'. What is not one becomes NaN.

    `ruled_out` gathers, over the parts of one column, a cell against each notation.
    """
    texts = [_tidy(text) for text in texts]
    if kind == "number":
        return _numbers(texts, notation, unit, ruled_out)
    return _dates(texts, notation) if kind == "date" else _spans(texts)


def find_notation(texts: list[str], n_numbers: int) -> tuple[str, str, str] | None:
    """Find the kind, notation and unit that read all the texts; None for words.

    `texts` are a column's distinct texts, without the marks of missing values, and
    `n_numbers` counts the distinct real numbers beside them. It is a `CellError` if
    the texts have two readings, or if all but a few of them have one.
    """
    texts = [_tidy(text) for text in texts]
    many = len(texts) + n_numbers > FEW_LEVELS
    if _mostly(_LIKE_DATE, texts, 0):
        return _find_date_notation(texts, many)
    if many and all(SPAN.fullmatch(text) for text in texts):
        return "span", "plain", ""
    if not _mostly(_LIKE_NUMBER, texts, n_numbers) and many:
        return None
    if any(_CODE.fullmatch(text) for text in texts):
        return None
    if sum(bool(_LETTERED.fullmatch(text)) for text in texts) >= _SOME_CODES:
        return None
    return _find_number_notation(texts, many)


def _mostly(pattern: re.Pattern[str], texts: list[str], n_more: int) -> bool:
    """Tell whether four in five texts match, counting `n_more` as matches."""
    misses_left = (len(texts) + n_more) // 5
    for text in texts:
        misses_left -= len(text) > 60 or not pattern.fullmatch(text)
        if misses_left < 0:
            return False
    return True


def _find_number_notation(texts: list[str], many: bool) -> tuple[str, str, str] | None:
    split = [_split_unit(text) for text in texts]
    bare = [number for number, _ in split]
    units = sorted({unit for _, unit in split} - {""})
    misses: dict[str, list[str]] = {}
    for notation, (pattern, _) in _NUMBERS.items():
        misses[notation] = [
            text
            for text, number in zip(texts, bare, strict=True)
            if not pattern.fullmatch(number)
        ]
        if not misses["plain"]:
            break
    fitting = [notation for notation, missed in misses.items() if not missed]
    if len(fitting) == 1 and len(units) <= 1:
        return "number", fitting[0], "".join(units)
    if len(fitting) > 1:
        raise CellError(
            f"holds text such as {show(misses['plain'][0])}, where the comma may be a "
            "decimal comma or a thousands separator. Read the file with decimal=',' "
            f"or thousands=',' to say which. {KEEP_AS_LEVELS}"
        )
    if not many:
        return None
    if fitting:
        cause = f"in several units ({some(units)})"
    else:
        strays = min(misses.values(), key=len)
        cause = f"but {some(sorted(strays))} cannot be read with the rest"
    raise CellError(
        f"looks like numbers written as text, {cause}. Correct those cells, or turn "
        "them into NaN with pandas.to_numeric(column, errors='coerce'). "
        + KEEP_AS_LEVELS
    )


def _find_date_notation(texts: list[str], many: bool) -> tuple[str, str, str] | None:
    dated = (text for text in texts if _LIKE_DATE.fullmatch(text))
    first = min((text for text in dated if not ISO_DATE.fullmatch(text)), default="")
    days = [day for day in _DAYS if np.isfinite(_dates([first], day)[0])] or ["plain"]
    readings = {day: _dates(texts, day) for day in days}
    fitting = [day for day in days if not np.isnan(readings[day]).any()]
    remedy = (
        f"Convert the column with pandas.to_datetime(column, format=...). "
        f"{KEEP_AS_LEVELS}"
    )
    # 01/01/2020 reads alike both ways, but the next date will not.
    if len(fitting) > 1 and "%m" in fitting[0]:
        raise CellError(
            f"holds dates as text, such as {show(first)}, that may have the day or "
            f"the month first. {remedy}"
        )
    if fitting:
        return "date", fitting[0], ""
    if not many:
        return None
    unread = min((np.isnan(seconds) for seconds in readings.values()), key=np.sum)
    strays = sorted(texts[i] for i in np.flatnonzero(unread))
    raise CellError(
        f"looks like dates written as text, but {some(strays)} cannot be read "
        f"without a guess. {remedy}"
    )
