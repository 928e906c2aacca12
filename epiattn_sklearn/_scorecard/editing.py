"""A scorecard as a frame, and back. Whatever is wrong is refused by its line."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._base.arguments import POSITIVE, number
from .._base.messages import show, some
from .._data.tables.lookup import find_columns
from .bins import Bins, Term, least_steps
from .model import ScorecardModel
from .wording import INTERCEPT, OFFSET, Bin, Wording, is_blank, read_number, snapped

#: What says which cell a line is, for a table's first column and for its second.
PLACES = (("lower", "upper", "level"), ("lower_2", "upper_2", "level_2"))
_NOWHERE = (math.nan, math.nan, None)
#: A step against a constraint is rounding if under this share of the largest effect.
_ROUNDING = 1e-14


def cells(
    wording: Wording, table: Term
) -> Iterator[tuple[tuple[Bin, ...], float, float]]:
    """Yield each cell's bins, rows and effect, in the order shown."""
    seen = set()
    for each in product(*map(wording.shown, table.bins)):
        at, bins = zip(*each, strict=True)
        # A pool that takes several lines has its rows on the first.
        yield bins, table.rows[at] * (at not in seen), float(table.effect[at])
        seen.add(at)


def to_frame(model: ScorecardModel, points: Any) -> pd.DataFrame:
    """Do as the estimators' method of this name."""
    wording = Wording(model.schema)
    n_rows = (model.original or model).tables[0].rows.sum()
    lines: list[Any] = [(INTERCEPT, *_NOWHERE * 2, n_rows, float(model.intercept))]
    for j in model.roles.offsets:
        lines.append((wording.term((j,)), *_NOWHERE[:2], OFFSET, *_NOWHERE, n_rows, 1))
    for table in model.tables:
        name = wording.term(table.columns)
        for own, rows, effect in cells(wording, table):
            first, second, *_ = *map(wording.write, table.bins, own), _NOWHERE
            lines.append((name, *first, *second, rows, effect))
    names = ["term", *PLACES[0], *PLACES[1], "rows", "effect"]
    frame = pd.DataFrame(lines, columns=names)
    if (frame["rows"] % 1 == 0).all():
        frame["rows"] = frame["rows"].astype(np.int64)
    if model.objective.has_log_link:
        frame["factor"] = np.exp(frame["effect"]).mask(frame["level"] == OFFSET)
    if points is not None:
        base, odds, pdo = _read_points(points, model)
        frame["points"] = -pdo / math.log(2) * frame["effect"] + 0.0
        frame.loc[0, "points"] += base - pdo * math.log2(odds)
    return frame


def _read_points(points: Any, model: ScorecardModel) -> tuple[float, float, float]:
    if model.objective.classes is None:
        raise ValueError("points stand for odds, and a regressor has none. Omit them.")
    if not isinstance(points, Mapping) or set(points) != {"base", "odds", "pdo"}:
        raise ValueError(
            'points must be a dict such as {"base": 600, "odds": 50, "pdo": 20}, got '
            f"{show(points)}."
        )
    number("a finite number", math.isfinite).check(points["base"], "points['base']")
    for name in ("odds", "pdo"):
        POSITIVE.check(points[name], f"points[{name!r}]")
    return points["base"], points["odds"], points["pdo"]


def edits(model: ScorecardModel) -> pd.DataFrame:
    """List the cells that are not as they were fitted."""
    wording, old, found = Wording(model.schema), model.original or model, []
    if model.intercept != old.intercept:
        found.append((INTERCEPT, "", old.intercept, model.intercept))
    for table, fitted in zip(model.tables, old.tables, strict=True):
        before = {key_of(own): effect for own, _, effect in cells(wording, fitted)}
        for own, _, effect in cells(wording, table):
            if (was := before.get(key_of(own), math.nan)) != effect:
                cell = " & ".join(map(wording.words, table.bins, own))
                found.append((wording.term(table.columns), cell, was, effect))
    frame = pd.DataFrame(found, columns=["term", "cell", "before", "after"])
    return frame.astype({"before": float, "after": float})


def key_of(bins: tuple[Bin, ...]) -> tuple[Bin, ...]:
    """Return what is equal for the same cell, however its levels are ordered."""
    return tuple(one._replace(levels=tuple(sorted(one.levels))) for one in bins)


class Entry(NamedTuple):
    """A line of the frame."""

    position: int
    term: str
    cells: dict[str, Any]

    def error(self, reason: Any) -> ValueError:
        """Return an error that names the line."""
        return ValueError(
            f"The frame's line at position {self.position} (row {self.position + 2} of "
            f"a spreadsheet, term {show(self.term)}) is refused: {reason}"
        )

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name the line in any error about its cells."""
        try:
            yield
        except (ValueError, TypeError) as error:
            raise self.error(error) from None

    def effect(self, known: Any) -> float:
        """Return the line's effect, or the `known` one if it stands for that."""
        with self.blamed():
            if math.isinf(number := read_number(self.cells["effect"], "effect")):
                raise ValueError("its effect is infinite. Give it a finite one.")
        return snapped(number, np.atleast_1d(known))


def edited(model: ScorecardModel, frame: Any) -> ScorecardModel:
    """Return the model that a frame like `to_frame`'s describes."""
    wording = Wording(model.schema)
    names = [wording.term(table.columns) for table in model.tables]
    offsets = [wording.term((j,)) for j in model.roles.offsets]
    entries = _by_term(frame, [INTERCEPT, *offsets, *names])
    for name in (INTERCEPT, *offsets):
        if len(entries[name]) > 1:
            raise entries[name][1].error("this term has only one line.")
    for name in offsets:
        if (entry := entries[name][0]).effect(1.0) != 1:
            raise entry.error("an offset is added as it is, so keep it at 1.")
    (constant,) = entries[INTERCEPT]
    intercept, tables = constant.effect(model.intercept), []
    kept = [(constant, float(model.intercept))]
    for name, old in zip(names, model.tables, strict=True):
        table, known = _read_table(wording, old, entries[name])
        tables.append(table)
        kept += known
    _check_derived(kept)
    found = model.edited(intercept, tables)
    _check_constraints(wording, found, [entries[name] for name in names])
    assert found.original is not None
    return found if len(edits(found)) else found.original


def _by_term(frame: Any, names: list[str]) -> dict[str, list[Entry]]:
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(
            f"edited takes a pandas DataFrame like to_frame's, got {show(frame)}. Read "
            "a file with pandas.read_csv or pandas.read_excel first."
        )
    needed = ["term", *PLACES[0], "effect"]
    if absent := [name for name in needed if list(frame).count(name) != 1]:
        raise ValueError(
            f"The frame needs one column each called {some(absent, 5)}, and has "
            f"{some(list(frame))}. Keep to_frame's header in the file's first row, and "
            "read the file with its own separator."
        )
    found: dict[str, list[Entry]] = {name: [] for name in names}
    for position, row in enumerate(frame.itertuples(index=False, name=None)):
        own = dict(zip(frame.columns, row, strict=True))
        if all(is_blank(own[name]) for name in needed):
            continue
        entry = Entry(position, str(own["term"]).strip(), own)
        if entry.term not in found:
            with entry.blamed():
                find_columns([entry.term], names, "it", among="a term of the scorecard")
        found[entry.term].append(entry)
    if absent := [name for name in names if not found[name]]:
        raise ValueError(
            f"The frame has no line for {some(absent)}. Pass the whole frame. To take "
            "a term out, set its effects to 0."
        )
    return found


def _read_table(
    wording: Wording, old: Term, entries: list[Entry]
) -> tuple[Term, list[tuple[Entry, float]]]:
    """Return a table, and the lines whose cell is not new, with its old effect."""
    given: dict[tuple[Bin, ...], Entry] = {}
    for entry in entries:
        with entry.blamed():
            places = [[entry.cells.get(name) for name in names] for names in PLACES]
            if len(old.bins) == 1 and not all(map(is_blank, places[1])):
                raise ValueError("this term has no second column. Empty those cells.")
            own = zip(old.bins, places, strict=False)
            key = key_of(tuple(wording.read(bins, *place) for bins, place in own))
        if (first := given.setdefault(key, entry)) is not entry:
            raise entry.error(f"it repeats the cell at position {first.position}.")
    axes = []
    for axis, bins in enumerate(old.bins):
        lines: dict[Bin, Entry] = {}
        for key, entry in given.items():
            lines.setdefault(key[axis], entry)
        axes.append(_read_bins(wording, bins, lines))
    before = {key_of(own): (rows, v) for own, rows, v in cells(wording, old)}
    shape, known = tuple(len(lines) for _, lines in axes), []
    table = Term(tuple(bins for bins, _ in axes), np.empty(shape), np.empty(shape))
    for at, key in zip(np.ndindex(shape), product(*(v for _, v in axes)), strict=True):
        if key not in given:
            cell = " & ".join(map(wording.words, old.bins, key))
            beside = next(e for other, e in given.items() if other[0] == key[0])
            raise beside.error(f"its table lacks the cell {cell[:200]}. Add that line.")
        table.rows[at], was = before.get(key, (math.nan, math.nan))
        table.effect[at] = given[key].effect(was)
        if key in before:
            known.append((given[key], was))
    n_same = sum(entry.effect(was) == was for entry, was in known)
    return (old if n_same == len(before) == len(given) else table), known


def _read_bins(
    wording: Wording, old: Bins, given: dict[Bin, Entry]
) -> tuple[Bins, list[Bin]]:
    """Return the bins that a table's lines give, and each of them in order."""
    name, last = wording.schema.names[old.column], [*given.values()][-1]
    plain = sorted(one for one in given if one.special is None)
    if old.pools is None:
        reached = -math.inf
        for one in plain:
            assert one.ends is not None
            low, high = one.ends
            if low != reached:
                fault = "overlaps the one before" if low < reached else "leaves a hole"
                raise given[one].error(
                    f"its bin of {name!r} {fault}. It starts at "
                    f"{wording.edge(old.column, low)}, where "
                    f"{wording.edge(old.column, reached)} is due."
                )
            reached, last = high, given[one]
        if reached != math.inf:
            raise last.error(
                f"no bin of {name!r} follows it. The last must end at inf."
            )
        bins = replace(old, edges=np.array([v.ends[0] for v in plain[1:] if v.ends]))
    else:
        pools, levels = np.full(len(old.pools), -1), wording.schema.levels[old.column]
        for place, one in enumerate(plain):
            for level in one.levels:
                if pools[level] >= 0:
                    other = given[plain[pools[level]]].position
                    raise given[one].error(
                        f"its level {show((levels or [])[level])} of {name!r} is also "
                        f"in the line at position {other}. Keep it in one."
                    )
                pools[level] = place
        if absent := [(levels or [])[k] for k in np.flatnonzero(pools < 0)]:
            raise last.error(f"its table lacks {some(absent)} of {name!r}. Add them.")
        bins = replace(old, pools=pools)
    specials = [Bin(special=k) for k in range(len(old.codes) + 1)]
    if lacking := [wording.words(old, one) for one in specials if one not in given]:
        raise last.error(f"its table lacks the bin {lacking[0]} of {name!r}. Add it.")
    return bins, plain + specials


def _decimals(numbers: Any) -> int:
    """Return how many decimals some numbers have been rounded to, up to 9."""
    fits = (d for d in range(9) if np.allclose(np.round(numbers, d), numbers, 1e-13, 0))
    return next(fits, 9)


def _check_derived(lines: list[tuple[Entry, float]]) -> None:
    """Refuse a factor or points that were edited in the place of their effect.

    `lines` have their effects before the edit. Any column may have been rounded.
    """
    now = np.array([entry.effect(was) for entry, was in lines])
    moved = np.abs(now - [was for _, was in lines])
    is_kept = moved <= 0.51 * 10.0 ** -np.maximum([*map(_decimals, now)], 1)
    for column in ("factor", "points"):
        found = []
        for place in np.flatnonzero(is_kept):
            entry, was = lines[place]
            is_scaled = column == "points" and entry.term == INTERCEPT
            if not is_scaled and not is_blank(cell := entry.cells.get(column)):
                with entry.blamed():
                    found.append((entry, was, moved[place], read_number(cell, column)))
        if not found:
            continue
        effects, slack, given = np.array([each[1:] for each in found]).T
        allowed = 0.501 * 10.0 ** -_decimals(given) + 1e-9 * np.abs(given)
        if column == "factor":
            factors = np.exp(effects)
            off = np.abs(given - factors) - allowed - 2 * slack * factors
            is_wrong = not (off <= 0).all()
        else:
            # Some one falling line must give all the points from their effects.
            divisors, sizes = np.where(effects, effects, 1), np.abs(effects) + 1e-300
            ratios = given / divisors
            slope = np.quantile(ratios, 0.5, weights=sizes, method="inverted_cdf")
            allowed += slack * abs(slope)
            off = np.abs(given - slope * effects) - allowed
            reach, held = allowed / np.abs(divisors), effects != 0
            low = (ratios - reach)[held].max(initial=-np.inf)
            high = (ratios + reach)[held].min(initial=np.inf)
            is_wrong = low > high or (off[~held] > 0).any()
            is_wrong |= held.any() and not slope < 0
        if is_wrong:
            raise found[off.argmax()][0].error(
                f"its {column} and its effect disagree, and only effects are read. "
                f"Change the effect, or drop the column {column!r}."
            )


def _check_constraints(
    wording: Wording, model: ScorecardModel, entries: list[list[Entry]]
) -> None:
    assert model.original is not None
    for column in np.flatnonzero(model.roles.directions).tolist():
        direction = model.roles.directions[column]
        own = [k for k, table in enumerate(model.tables) if column in table.columns]
        tables = [model.tables[k] for k in own]
        edges, least = least_steps(tables, column, direction)
        is_broken = least < -_ROUNDING * max(np.abs(t.effect).max() for t in tables)
        if not is_broken.any():
            continue
        edge, beside = edges[is_broken.argmax()], []
        for k in own:
            table, fitted = model.tables[k], model.original.tables[k]
            axis, was = table.columns.index(column), fitted.effect.ravel()
            for entry in entries[k]:
                place = map(entry.cells.get, PLACES[axis])
                if edge in (wording.read(table.bins[axis], *place).ends or ()):
                    beside.append((entry.effect(was) in was, entry))
        # Of the lines on either side, an edited one is to blame.
        raise min(beside, key=lambda each: each[0])[1].error(
            f"{model.schema.names[column]!r} may only "
            f"{'rise' if direction > 0 else 'fall'}, but at "
            f"{wording.edge(column, edge)} some rows would move "
            f"{-least[is_broken][0]:.3g} the other way"
            f"{', counting its pairs' * (len(own) > 1)}."
        )
