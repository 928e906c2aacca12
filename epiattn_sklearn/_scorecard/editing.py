"""Read a scorecard back from its frame. Whatever is wrong is refused by its line."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._base.messages import show, some, warn
from .._data.tables.cells import plain_value
from .._data.tables.lookup import find_columns
from .bins import Bins, Term, least_steps
from .frames import PLACES, cells, edits, is_dropped, is_optional
from .model import PointScale, ScorecardModel
from .wording import INTERCEPT, Bin, Wording, is_blank, read_number, snapped

#: The columns that give a line's size.
_SIZES = ("effect", "points", "factor")
#: A step against a constraint is rounding if under this share of the largest effect.
_ROUNDING = 1e-14
_GIVE_SCALE = (
    "the frame does not state the scale of its points. Pass it, as in edited(frame, "
    'points={"base": 600, "odds": 50, "pdo": 20}), or drop the column.'
)


class Entry(NamedTuple):
    """A line of the frame."""

    position: int
    term: str
    cells: dict[str, Any]
    #: Those of `_SIZES` that are filled in.
    sizes: dict[str, float]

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


class _Sizes:
    """Reads each line's effect from whichever of its sizes was changed."""

    def __init__(
        self, model: ScorecardModel, entries: list[Entry], scale: PointScale | None
    ) -> None:
        self.model, self.scale = model, scale
        self.is_whole = all(e.sizes.get("points", math.nan) % 1 == 0 for e in entries)
        texts = (f"{abs(v):.11e}" for e in entries for v in e.sizes.values() if v % 1)
        digits = [len(text[:13].rstrip("0")) - 1 for text in texts]
        #: The significant digits that the file has kept.
        self.digits = max(6, int(np.median(digits or [15])))
        #: The lines read so far, with their effects before and after.
        self.read: list[tuple[Entry, float, float]] = []

    def effect(self, entry: Entry, was: float) -> float:
        """Return a line's effect. A change outranks a rounding, and that no change."""
        options = [
            self._option(entry, name, was)
            for name in entry.sizes
            if name != "points" or self.scale
        ]
        if not options:
            raise entry.error(_GIVE_SCALE)
        # Of two that agree, a reader would go by the factor, or else by the rounder.
        change, reach, effect, name = max(
            options, key=lambda v: (v[0], v[3] == "factor", v)
        )
        for other_change, other_reach, other, other_name in options:
            if other_change == change and abs(other - effect) > reach + other_reach:
                raise entry.error(
                    f"its {other_name} and its {name} disagree. Change only one of "
                    "them, or empty the other's cell."
                )
        if change and name == "points" and self.model.scale and entry.sizes[name] % 1:
            raise entry.error("this scorecard is in whole points. Round them.")
        if change and "effect" in entry.sizes:
            effect = snapped(effect, np.array([entry.sizes["effect"]]))
        self.read.append((entry, was, effect))
        return effect

    def _option(self, entry: Entry, name: str, was: float) -> tuple[Any, ...]:
        """Return how much a size has changed, and its precision, effect and name."""
        given, total = entry.sizes[name], entry.term == INTERCEPT
        shown, effect, slope = was, given, 1.0
        if name == "factor":
            shown, effect, slope = math.exp(min(was, 709)), math.log(given), 1 / given
        elif name == "points" and (scale := self.scale):
            shown, slope = scale.points(was, total=total), scale.unit
            effect = scale.effect(given, total=total)
        # The most that rounding to its decimals could have moved it.
        fits = (d for d in range(2 * (name != "points"), 9) if _has_decimals(given, d))
        slack = max(0.501 * 10.0 ** -next(fits, 9), 1e-5 * abs(given))
        if snapped(given, np.array([shown]), self.digits) == shown:
            return 0, slope * slack, was, name
        return 2 - (abs(given - shown) <= slack), slope * slack, effect, name

    def check_unscaled(self) -> None:
        """Refuse points of no known scale, unless they follow from the effects."""
        lines = [line for line in self.read if "points" in line[0].sizes]
        if self.scale or not lines:
            return
        lines = [v for v in lines if v[0].term != INTERCEPT and not math.isnan(v[1])]
        points, misses = np.array([entry.sizes["points"] for entry, *_ in lines]), []
        # Those before the edit, or those after it.
        for effects in np.reshape([line[1:] for line in lines], (-1, 2)).T:
            slope = min(points @ effects / (effects @ effects or 1), 0)
            misses.append(
                np.abs(points - slope * effects) if slope else np.abs(effects)
            )
        if min(each.max(initial=0) for each in misses) > 0.01:
            entry = lines[misses[0].argmax()][0]
            raise entry.error(f"its points changed, and {_GIVE_SCALE}")
        warn(f"Any change to the intercept's points is not read, since {_GIVE_SCALE}")

    def whole_scale(self) -> PointScale | None:
        """Return the frame's scale if all its lines are whole, and else the model's."""
        if not (self.scale and self.is_whole) or self.model.roles.offsets:
            return self.model.scale
        totals = np.array([entry.term == INTERCEPT for entry, *_ in self.read])
        points = self.scale.points(np.array([v for *_, v in self.read]), total=totals)
        is_whole = np.abs(points - points.round()).max() < 0.01
        return self.scale if is_whole else self.model.scale


def _has_decimals(number: float, decimals: int) -> bool:
    return math.isclose(round(number, decimals), number, rel_tol=1e-13)


def edited(model: ScorecardModel, frame: Any, points: Any) -> ScorecardModel:
    """Return the model that a frame like `to_frame`'s describes."""
    wording, fitted = Wording(model.schema), model.original or model
    names = [wording.term(table.columns) for table in model.tables]
    offsets = [wording.term((j,)) for j in model.roles.offsets]
    entries = _by_term(frame, [INTERCEPT, *offsets, *names], model)
    needed = [v for v, t in zip(names, fitted.tables, strict=True) if not is_dropped(t)]
    if absent := [name for name in (INTERCEPT, *offsets, *needed) if not entries[name]]:
        raise ValueError(
            f"The frame has no line for {some(absent)}. Pass the whole frame. To take "
            "a term out, set its effects to 0."
        )
    for name in (INTERCEPT, *offsets):
        if len(entries[name]) > 1:
            raise entries[name][1].error("this term has only one line.")
    (constant,), scale = entries[INTERCEPT], PointScale.read(points)
    if not is_blank(stated := constant.cells["level"]):
        try:
            own_scale = PointScale.read(json.loads(" ".join(str(stated).split())))
        except (ValueError, TypeError):
            raise constant.error(
                f"its level {show(stated)} is no scale of points. Keep it as to_frame "
                "wrote it, or empty the cell."
            ) from None
        if scale and scale != own_scale:
            raise constant.error(
                f"it states the scale {stated}, and points is another. Omit points. To "
                "change the scale, edit to_frame(points=...)."
            )
        scale = own_scale
    every = [entry for own in entries.values() for entry in own]
    # Only an unedited card's frame has predictions. Against an edited card, the sizes
    # that were left alone in it would seem to be the changed ones.
    if not all(is_blank(entry.cells.get("predicted")) for entry in every):
        model = fitted
    sizes = _Sizes(model, every, scale or model.scale)
    for name in offsets:
        if sizes.effect(entries[name][0], 1.0) != 1:
            raise entries[name][0].error(
                "an offset is added as it is, so keep it at 1."
            )
    intercept = sizes.effect(constant, float(model.intercept))
    wording = Wording(model.schema, sizes.digits)
    tables = [
        _read_table(wording, sizes, old, first, entries[name])
        if entries[name]
        else first
        for name, old, first in zip(names, model.tables, fitted.tables, strict=True)
    ]
    sizes.check_unscaled()
    if scale := sizes.whole_scale():
        intercept = scale.effect(scale.whole(intercept, total=True), total=True)
        tables = [
            t._replace(effect=scale.effect(scale.whole(t.effect))) for t in tables
        ]
    found = model.edited(intercept, tables)
    found.scale = scale
    changed = {entry.position for entry, was, now in sizes.read if was != now}
    _check_constraints(wording, found, [entries[name] for name in names], changed)
    return found if len(edits(found)) or scale != fitted.scale else fitted


def _by_term(
    frame: Any, names: list[str], model: ScorecardModel
) -> dict[str, list[Entry]]:
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(
            f"edited takes a pandas DataFrame like to_frame's, got {show(frame)}. Read "
            "a file with pandas.read_csv or pandas.read_excel first."
        )
    header = ["_".join(str(name).lower().split()) for name in frame]
    has = True, model.objective.classes is not None, model.objective.has_log_link
    sizes = [v for v, fits in zip(_SIZES, has, strict=True) if fits and v in header]
    needed = ["term", *PLACES[0], *(sizes or ["effect"])]
    if absent := [name for name in needed if header.count(name) != 1]:
        raise ValueError(
            f"The frame needs one column each called {some(absent, 5)}, and has "
            f"{some(list(frame))}. Keep to_frame's header in the file's first row, and "
            "read the file with its own separator."
        )
    found: dict[str, list[Entry]] = {name: [] for name in names}
    spelled = {plain_value(name): name for name in names} | {v: v for v in names}
    for position, row in enumerate(frame.itertuples(index=False, name=None)):
        own = dict(zip(header, row, strict=True))
        if all(is_blank(own[name]) for name in needed):
            continue
        term = str(own["term"]).strip()
        term = spelled.get(term) or spelled.get(plain_value(term), term)
        with (entry := Entry(position, term, own, {})).blamed():
            if term not in found:
                find_columns([term], names, "it", among="a term of the scorecard")
            for name in [v for v in sizes if not is_blank(own[v])] or sizes:
                size = entry.sizes[name] = read_number(own[name], name)
                if math.isinf(size) or (name == "factor" and size <= 0):
                    fault = "infinite" if math.isinf(size) else "not above 0"
                    raise ValueError(f"its {name} is {fault}. Give it another.")
        found[term].append(entry)
    return found


def _read_table(
    wording: Wording, sizes: _Sizes, old: Term, fitted: Term, entries: list[Entry]
) -> Term:
    given: dict[tuple[Bin, ...], Entry] = {}
    for entry in entries:
        with entry.blamed():
            places = [[entry.cells.get(name) for name in names] for names in PLACES]
            if len(old.bins) == 1 and not all(map(is_blank, places[1])):
                raise ValueError("this term has no second column. Empty those cells.")
            own = zip(old.bins, places, strict=False)
            key = tuple(wording.read(bins, *place) for bins, place in own)
        if (first := given.setdefault(key, entry)) is not entry:
            raise entry.error(f"it repeats the cell at position {first.position}.")
    axes = []
    for axis, bins in enumerate(old.bins):
        lines: dict[Bin, Entry] = {}
        for key, entry in given.items():
            lines.setdefault(key[axis], entry)
        axes.append(_read_bins(wording, bins, lines))
    before, keys = cells(wording, old), [*product(*(v for _, v in axes))]
    shape, is_same = tuple(len(lines) for _, lines in axes), len(keys) == len(before)
    table = Term(tuple(bins for bins, _ in axes), np.zeros(shape), np.zeros(shape))
    left = old.rows.copy()
    for at, key in zip(np.ndindex(shape), keys, strict=True):
        was = table.rows[at] = math.nan
        if key in before:
            was, table.rows[at] = old.effect[before[key]], left[before[key]]
            left[before[key]] = 0
        elif key in given:
            # A new line that was copied from an old one still has its count of rows.
            rows = pd.to_numeric(given[key].cells.get("rows"), errors="coerce")
            if pd.notna(rows) and len(alike := set(old.effect[old.rows == rows])) == 1:
                was = alike.pop()
        if key in given:
            table.effect[at] = sizes.effect(given[key], float(was))
        elif not is_optional(fitted, key):
            cell = " & ".join(map(wording.words, old.bins, key))
            beside = next((e for k, e in given.items() if k[0] == key[0]), entries[-1])
            raise beside.error(f"its table lacks the cell {cell[:200]}. Add that line.")
        is_same &= key in before and table.effect[at] == was
    return old if is_same else table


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
    return bins, plain + [Bin(special=k) for k in range(len(old.codes) + 1)]


def _check_constraints(
    wording: Wording,
    model: ScorecardModel,
    entries: list[list[Entry]],
    changed: set[int],
) -> None:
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
            table, axis = model.tables[k], model.tables[k].columns.index(column)
            for entry in entries[k]:
                place = map(entry.cells.get, PLACES[axis])
                if edge in (wording.read(table.bins[axis], *place).ends or ()):
                    beside.append(entry)
        # Of the lines on either side, an edited one is to blame.
        raise max(beside, key=lambda entry: entry.position in changed).error(
            f"{model.schema.names[column]!r} may only "
            f"{'rise' if direction > 0 else 'fall'}, but at "
            f"{wording.edge(column, edge)} some rows would move "
            f"{-least[is_broken][0]:.3g} the other way"
            f"{', counting its pairs' * (len(own) > 1)}."
        )
