"""A feature's effect in each level of a context column, and the findings in words."""

from collections.abc import Sequence
from math import comb
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._base.messages import counted, listed
from ..._data.grouping import cut, level_words, value_words
from .fold import Fold, Points, commonest

#: A quantity with more values is cut into ranges.
_FEW_VALUES, _QUARTILES = 6, np.linspace(0, 1, 5)
_MAX_LEVELS, _POINTS = 32, 16
#: Rows, from all folds together, over which the other columns are averaged.
_ROWS = 120
#: The correlation of effect and value from which an effect has a direction.
_TREND = 0.7
#: A weaker effect, in the network's units, has none: it leaks through a shut gate.
_LEAST = 0.01
#: So many columns are named, and so many pairs described level by level.
_DETAILED = 10
#: A level with fewer values of the feature is not singled out.
_LEVEL_ROWS = 20
#: Strengths that differ by a smaller factor are not contrasted.
_CONTRAST = 1.1


class Levels(NamedTuple):
    """A pair, described."""

    #: By level: rows, gaps, strength and direction.
    table: pd.DataFrame
    #: level, value and effect.
    curves: pd.DataFrame
    #: The output that directions and curves refer to: the one that differs most.
    output: int
    #: Whether the feature is a quantity.
    numeric: bool
    #: Each level's strength if the feature were spread there as in all the rows.
    comparable: np.ndarray
    #: Each level's strength without the feature's special values.
    along: np.ndarray
    #: Which points of `curves` are special values.
    is_special: np.ndarray
    #: For a feature of two levels, 1 in each level of the context where the second
    #: raises the output, -1 where it lowers it, and else 0. None for other features.
    contrast: np.ndarray | None
    second: Any


def describe(folds: Sequence[Fold], context: str, feature: str) -> Levels:
    """Average the folds' amended models, with the context set to each level in turn.

    The other columns are the same in all levels, so they add no difference.
    """
    folds = [f for f in folds if {context, feature} <= set(f.model.schema.names)]
    by, own = _SharedColumn(folds, context), _SharedColumn(folds, feature)
    known = ~np.isnan(own.values)
    if own.numeric:
        basis = Points.of_numbers(own.values, _POINTS, own.special, _MAX_LEVELS)
    else:
        basis = Points.of_levels(own.values, _MAX_LEVELS)
    points = np.append(basis.knots, basis.codes)
    weights = basis.weights(own.values)[:, : len(points)]
    covered = weights.any(axis=1)
    weight = np.concatenate([fold.weight for fold in folds])
    shares = weight @ weights / (weight @ covered or 1)

    levels, rows, curves, effects, comparable = by.levels(), [], [], [], []
    for _, inside in levels:
        curve = _curve(folds, by, own, inside, points)
        # Centred on all the rows, the levels' curves coincide if their shapes do.
        curve -= shares @ curve
        comparable.append(np.sqrt(shares @ np.square(curve).mean(axis=1)))
        reached = weights[inside].any(axis=0)
        curves.append((points[reached], curve[reached]))
        rows.append((inside.sum(), np.average(~known[inside], weights=weight[inside])))
        at = inside & covered
        effects.append(_Effect(own.values[at], weights[at] @ curve, weight[at]))

    # A special value is neither high nor low, so it has no say in a direction.
    plain = [e.centred(~np.isin(e.cells, own.special)) for e in effects]
    sizes, along = (
        np.array([e.share @ np.square(e.effect) for e in each])
        for each in ([e.centred(slice(None)) for e in effects], plain)
    )
    step = folds[0].model.objective.step or 1
    trends = np.array([e.trend(step) for e in plain])
    is_clear = (abs(trends) >= _TREND) & (np.sqrt(along) >= _LEAST * step)
    directions = np.where(is_clear, np.sign(trends), 0).astype(int)
    is_two = not own.numeric and len(points) == 2
    directions *= own.numeric or is_two
    signed = np.sqrt(sizes) * np.where(directions < 0, -1, 1)
    counts = np.array([e.share.sum() for e in effects]) + 1e-9
    apart = signed - np.average(signed, axis=0, weights=counts)
    output = int((counts @ np.square(apart)).argmax())

    labels = [label for label, _ in levels]
    index = pd.Index(labels, dtype=object, name=context, tupleize_cols=False)
    table = pd.DataFrame(rows, index, ["rows", "gaps"]).assign(
        strength=np.sqrt(sizes.mean(axis=1)),
        direction=directions[:, output] * own.numeric,
    )
    values = np.concatenate([knots for knots, _ in curves])
    drawn = pd.DataFrame(
        {
            "level": index.repeat([len(knots) for knots, _ in curves]),
            "value": own.decode(values),
            "effect": np.concatenate([curve[:, output] for _, curve in curves]),
        }
    )
    return Levels(
        table,
        drawn,
        output,
        own.numeric,
        np.array(comparable),
        np.sqrt(along.mean(axis=1)),
        np.isin(values, own.special),
        directions[:, output] if is_two else None,
        own.decode(points[1:]).iloc[0] if is_two else None,
    )


class _Effect(NamedTuple):
    """A feature's cells in some rows, its effects (rows, outputs), and the weights."""

    cells: np.ndarray
    effect: np.ndarray
    share: np.ndarray

    def centred(self, rows: np.ndarray | slice) -> "_Effect":
        """Return these rows, with effects less the mean and shares that add up to 1."""
        cells, effect, share = (array[rows] for array in self)
        share, varies = share / (share.sum() or 1), len(np.unique(cells)) > 1
        return _Effect(cells, (effect - share @ effect) * varies, share)

    def trend(self, step: float) -> np.ndarray:
        """Correlate each output's centred effect with the ranks of the cells."""
        ranks, effect = pd.Series(self.cells).rank().to_numpy(), self.effect / step
        ranks = ranks - self.share @ ranks
        scale = np.sqrt((self.share @ ranks**2) * (self.share @ effect**2))
        return (self.share * ranks) @ effect / np.where(scale > 1e-9, scale, np.inf)


def _curve(
    folds: Sequence[Fold],
    by: "_SharedColumn",
    own: "_SharedColumn",
    inside: np.ndarray,
    knots: np.ndarray,
) -> np.ndarray:
    """Return the mean output at each knot, in the context of the rows `inside`."""
    ends = np.cumsum([len(fold.values) for fold in folds])[:-1]
    n_outputs, curves = folds[0].model.objective.n_outputs, []
    for k, (fold, here) in enumerate(zip(folds, np.split(inside, ends), strict=True)):
        if here.any() and len(knots):
            background = fold.values[: -(-_ROWS // len(folds))]
            contexts = fold.values[here, by.columns[k]]
            blocks = np.repeat([background], len(knots), axis=0)
            blocks[:, :, by.columns[k]] = np.resize(contexts, len(background))
            blocks[:, :, own.columns[k]] = own.encode(knots, k)[:, None]
            rows, names = np.concatenate(blocks), fold.model.schema.names
            output = fold.model.output(rows, noisy=False).reshape(len(rows), -1)
            cells = {names[c.columns[k]]: rows[:, c.columns[k]] for c in (by, own)}
            for amendment in fold.amendments:
                if amendment.bases.keys() == cells.keys():
                    output = output + amendment.at(cells)
            curves.append(output.reshape(len(knots), -1, n_outputs).mean(axis=1))
    return np.mean(curves, axis=0) if curves else np.zeros((0, n_outputs))


class _SharedColumn:
    """One column's held-out cells, with level indices that all the folds share."""

    def __init__(self, folds: Sequence[Fold], name: str) -> None:
        schemas = [fold.model.schema for fold in folds]
        self.columns = [schema.names.index(name) for schema in schemas]
        self.schema = schemas[0]
        self.known = [s.levels[s.names.index(name)] or [] for s in schemas]
        self.numeric = not any(self.known)
        self.labels = list(dict.fromkeys(v for known in self.known for v in known))
        place = {label: k for k, label in enumerate(self.labels)}
        pieces = []
        for fold, column, known in zip(folds, self.columns, self.known, strict=True):
            cells = fold.values[:, column]
            if not self.numeric:
                # A level that the fold's model never saw stays at -1.
                shared = np.array([*(place[label] for label in known), -1.0])
                own = np.where((cells >= 0) & (cells < len(known)), cells, -1)
                cells = np.where(np.isnan(cells), np.nan, shared[own.astype(int)])
            pieces.append(cells)
        self.values = np.concatenate(pieces)
        pairs = zip(folds, self.columns, strict=True)
        special = [fold.model.grid.special_values(j) for fold, j in pairs]
        self.special = np.unique(np.concatenate(special) if self.numeric else [])

    def encode(self, values: np.ndarray, fold: int) -> np.ndarray:
        """Turn shared values into one fold's."""
        if self.numeric:
            return values
        place = {label: k for k, label in enumerate(self.known[fold])}
        return np.array([place.get(self.labels[int(c)], -1) for c in values], float)

    def decode(self, values: np.ndarray) -> pd.Series:
        """Turn shared values into the user's cells."""
        if not self.numeric:
            return pd.Series([self.labels[int(k)] for k in values], dtype=object)
        return pd.Series(self.schema.decode_column(self.columns[0], values))

    def levels(self) -> list[tuple[Any, np.ndarray]]:
        """Return each level's label and a mask of its rows, with missing values last.

        Special values are levels of their own, after a quantity's other values.
        """
        values, missing = self.values, np.isnan(self.values)
        is_special = np.isin(values, self.special)
        plain = ~missing & ~is_special
        if not self.numeric:
            found = self._commonest(values >= 0)
        elif len(np.unique(values[plain])) <= _FEW_VALUES:
            found = self._commonest(plain)
        else:
            ranges = np.full(len(values), -1)
            ranges[plain] = cut(values[plain], _QUARTILES, isolate_ties=True)
            found = [self._range(ranges == k) for k in range(ranges.max() + 1)]
        found += self._commonest(is_special)
        return [*found, (np.nan, missing)] if missing.any() else found

    def _commonest(self, rows: np.ndarray) -> list[tuple[Any, np.ndarray]]:
        distinct = commonest(self.values[rows], _MAX_LEVELS)
        masks = [self.values == value for value in distinct]
        return list(zip(self.decode(distinct), masks, strict=True))

    def _range(self, mask: np.ndarray) -> tuple[Any, np.ndarray]:
        cells = self.values[mask]
        low, high = self.decode(np.array([cells.min(), cells.max()]))
        return (low if low == high else pd.Interval(low, high, "both")), mask


def write_findings(
    columns: pd.DataFrame,
    pairs: pd.DataFrame,
    folds: Sequence[Fold],
    classes: np.ndarray | None,
    copies: list[str],
    *,
    predicts: bool,
    searched: bool,
) -> list[str]:
    """Return a sentence on the columns, one on each supported pair, and any caveats."""
    found = [_on_columns(columns, predicts=predicts)]
    if copies and predicts:
        found[0] += (
            f" Other columns nearly determine {_listed(copies)}, and such near copies "
            "can hide one another."
        )
    supported = pairs.loc[pairs["supported"], ["context", "feature"]].to_numpy()
    for rank, (context, feature) in enumerate(supported):
        detail = _detail(folds, context, feature, classes) if rank < _DETAILED else ""
        found.append(f"The effect of {feature} depends on {context}{detail}.")
    if not len(supported):
        found.append(_on_no_pair(columns, pairs))
    if searched:
        found.append(
            "The search was not repeated: each fold refitted its best estimator. If it "
            "chose among many on these rows, the evidence is somewhat overstated."
        )
    return found


def _on_columns(columns: pd.DataFrame, *, predicts: bool) -> str:
    names = list(columns.index[columns["supported"]])
    if not names and predicts:
        return (
            "The columns together predict the target, but there is no evidence that "
            "any one adds to the others."
        )
    if not names:
        return "There is no evidence that any column matters."
    return (
        f"There is evidence for {len(names):,} of {counted(len(columns), 'column')}"
        f"{', strongest first' * (len(names) > 1)}: {_listed(names)}."
    )


def _listed(names: list[str]) -> str:
    n_more = len(names) - _DETAILED
    return listed(names[:_DETAILED] + [f"{n_more:,} more"] * (n_more > 0))


def _on_no_pair(columns: pd.DataFrame, pairs: pd.DataFrame) -> str:
    start = "There is no evidence that any context changes a feature's effect"
    if not len(pairs):
        return f"{start}, as the model has no such pair."
    sentence = f"{start}, among {counted(len(pairs), 'pair')}."
    names = {*columns.index, *pairs["context"], *pairs["feature"]}
    if untested := comb(len(names), 2) - len(pairs):
        others = counted(untested, "other pair")
        sentence += f" That leaves untested {others}, which the model cannot form."
    return sentence


def _detail(
    folds: Sequence[Fold], context: str, feature: str, classes: np.ndarray | None
) -> str:
    levels = describe(folds, context, feature)
    table = levels.table.assign(comparable=levels.comparable, along=levels.along)
    cause, up, down = "higher values", "raise", "lower"
    if levels.contrast is not None:
        table["direction"] = levels.contrast
        cause, up, down = f"its level {level_words(levels.second)}", "raises", "lowers"
    table = table[table["rows"] * (1 - table["gaps"]) >= _LEVEL_ROWS]
    # A feature that does not vary in a level can have no effect there.
    table = table[table["strength"] > 0].sort_values("strength", ascending=False)
    if len(table) < 2:
        return ""

    def where(rows: pd.DataFrame, position: int) -> str:
        return f"where {context} is {level_words(rows.index[position])}"

    strongest, weakest = table["strength"].iloc[[0, -1]]
    clear = table[table["along"] >= strongest / 3]
    rising, falling = (clear[clear["direction"] == sign] for sign in (1, -1))
    if len(rising) and len(falling):
        outcome = folds[0].model.objective.prediction_name
        if classes is not None:
            label = classes[levels.output if len(classes) > 2 else 1]
            outcome = f"the chance of class {label}"
        return (
            f": {cause} {up} {outcome} {where(rising, 0)}, and {down} it "
            f"{where(falling, 0)}"
        )
    # A level's strength also grows with the feature's spread there.
    most, least = table["comparable"].iloc[[0, -1]]
    if strongest < _CONTRAST * weakest or most < _CONTRAST * least:
        return ""
    return (
        f": strongest {where(table, 0)} ({value_words(strongest, 2)}), and weakest "
        f"{where(table, -1)} ({value_words(weakest, 2)})"
    )
