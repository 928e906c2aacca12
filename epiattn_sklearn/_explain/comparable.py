"""The design on which `contrast` compares rows that are alike in all other columns."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from .._base.batches import fixed_sample
from .._base.messages import show, some
from .._glm.adjusted import FREE, indicators
from .._network.models.covariance import MAX_UNKNOWNS, Departures
from .._network.models.interface import AdditiveModel

#: The prior variance of a subgroup's departure. It tells only where one has no events.
_SUBGROUP_VARIANCE = 9.0
#: The design has at most about this many cells.
_MAX_CELLS = 40_000_000
#: The column with the most levels gives the strata, if it has more than these.
_MANY_LEVELS = 30
#: The prior variance of all the other lines and levels together.
_SHARED_VARIANCE = 25.0
#: If they leave fewer rows over, it is the second number: the variance of a scaled y.
_SPARE_ROWS, _CROWDED_VARIANCE = 5, 4.0
#: The prior of a product with the changed column is this share as wide as the others,
#: or rows with no events would widen the interval. It is freed if the rows support it.
_OWN_PRODUCT = 0.25
#: A number is far out if it lies this many interquartile ranges beyond a quartile.
_FENCE = 3.0
#: Of sums of squares, a smaller share is rounding.
_ROUNDING = 1e-9
#: A rule that assigns the values may have a split for so many rows of the rarer one, up
#: to the second number. It is sought in a sample of the third.
_ROWS_A_SPLIT, _MAX_SPLITS, _RULE_ROWS = 15, 7, 20_000


class Comparison:
    """A design in which one column changes between two `ends`, in each subgroup.

    As in a GLM, that column and the lines and levels of all others are free. Bends and
    products have the priors of the model's intervals.
    """

    def __init__(
        self,
        model: AdditiveModel,
        cells: np.ndarray,
        column: int,
        ends: np.ndarray,
        subgroup: np.ndarray,
    ) -> None:
        self.model, self.cells, self.column, self.ends = model, cells, column, ends
        self.member = subgroup[:, None] == np.arange(subgroup.max() + 1)
        n_levels = np.diff(model.grid.starts) * ~model.grid.numeric
        n_levels[column] = 0
        most = int(n_levels.argmax())
        self.stratifier = most if n_levels[most] > _MANY_LEVELS + 1 else None
        stratum = np.zeros(len(cells)) if self.stratifier is None else cells[:, most]
        self.strata = indicators(stratum)

        limit = min(MAX_UNKNOWNS, max(50, _MAX_CELLS // len(cells)))
        basis = Departures.choose(model, cells, limit + self.strata.shape[1])
        self.functions = functions = basis.functions
        owner, is_bend = functions.column, functions.is_bend
        at_ends = functions.at(np.array([self.changed(end)[0] for end in ends]))
        chosen = np.union1d(
            basis.joint[owner[basis.joint] != self.stratifier][:limit],
            np.flatnonzero(np.ptp(at_ends.toarray(), axis=0)),
        )
        self.own, others = (
            chosen[~is_bend[chosen] & ((owner[chosen] == column) == is_own)]
            for is_own in (True, False)
        )
        self.bends, pairs = chosen[is_bend[chosen]], basis.joint[basis.pairs]
        self.pairs = pairs[(owner[pairs] != self.stratifier).all(axis=1)]
        self.bend_sd = np.sqrt(basis.priors[self.bends])
        self.pair_sd = np.sqrt(basis.variances[-1])
        values = functions.at(cells)
        self.means = values.mean(axis=0)
        self.sds = np.sqrt((values.power(2).mean(axis=0) - self.means**2).clip(1e-12))

        #: (rows, any) the other columns' lines and levels, and the column of each.
        self.lines, self.owners = self._lines(cells, others)
        self.lines = self._within(self.lines)
        own = self._within(self._lines(cells, self.own)[0])
        n_spare = len(cells) - len(others) - self.strata.shape[1] - len(self.own)
        self.is_crowded = n_spare < min(_SPARE_ROWS, len(others) - _MANY_LEVELS)
        apart = self.lines - own @ np.linalg.lstsq(own, self.lines, 1e-6)[0]
        squares, axes = _axes(self.lines if self.is_crowded else apart)
        # Whitened, their prior depends on no coding, and spares near copies.
        variance = (_CROWDED_VARIANCE if self.is_crowded else _SHARED_VARIANCE) * len(
            cells
        )
        self.whitened = self.lines @ (axes * np.sqrt(variance / squares / len(squares)))

    def changed(self, end: float) -> np.ndarray:
        """Return the rows with the column set to a value."""
        rows = self.cells.copy()
        rows[:, self.column] = end
        return rows

    def _lines(self, rows: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return these flags and lines in some rows, and the column of each.

        A line is straight, with a slope of its own beyond each fence. So a stray value
        moves nothing else, and a true line is still held exactly.
        """
        is_flag, owner = self.functions.is_flag[places], self.functions.column[places]
        parts = [self.functions.at(rows)[:, places[is_flag]].toarray()]
        owners = [owner[is_flag]]
        seen, asked = self.model.plain(self.cells), self.model.plain(rows)
        for column in owner[~is_flag]:
            if len(distinct := np.unique(seen[~np.isnan(seen[:, column]), column])) > 1:
                low, high = np.quantile(distinct, [0.25, 0.75])
                line = (asked[:, column] - low) / (high - low)
                inner = line.clip(-_FENCE, 1 + _FENCE)
                reach = (distinct[[0, -1]] - low) / (high - low) - [-_FENCE, 1 + _FENCE]
                far = np.outer(line - inner, 1 / reach[reach * [-1, 1] > 0]).clip(0)
                parts.append(np.nan_to_num(np.c_[inner, far]))
                owners.append([column] * parts[-1].shape[1])
        return np.hstack(parts), np.concatenate(owners)

    def _within(self, values: np.ndarray) -> np.ndarray:
        """Return values less their strata's means, over their size among all rows."""
        means = self.strata.T @ values / self.strata.sum(axis=0)[:, None]
        return np.asarray((values - self.strata @ means) / _sizes(values))

    def _free(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the column's lines and levels, and their departures by subgroup."""
        ends = np.repeat(rows[:1], 2, axis=0)
        ends[:, self.column] = self.ends
        own, ends = (self._lines(v, self.own)[0] for v in (rows, ends))
        varying = (own - ends.mean(axis=0))[:, ends[0] != ends[1]]
        # A line spans 2 between two values, and their two flags √2.
        varying /= 2**0.5 if self.model.grid.numeric[self.column] else 1
        varying = np.c_[np.ones(len(own)), varying]
        by_group = (varying[:, :, None] * self.member[:, None]).reshape(len(own), -1)
        return own, by_group[:, :0] if self.member.all() else by_group

    def design(self, rows: np.ndarray, *, is_steady: bool) -> np.ndarray:
        """Return the design, for priors that are standard normal.

        The rows differ from `cells` in the column alone. If its effect `is_steady`, it
        enters no product.
        """
        values, (own, by_group) = self.functions.at(rows), self._free(rows)
        is_own = np.isin(self.pairs, self.own).any(axis=1)
        pair_sd = self.pair_sd * np.where(is_own, 0 if is_steady else _OWN_PRODUCT, 1)
        first, second = (
            (values[:, side].toarray() - self.means[side]) / self.sds[side]
            for side in self.pairs.T
        )
        return np.c_[
            own * FREE**0.5,
            by_group * _SUBGROUP_VARIANCE**0.5,
            self.whitened,
            values[:, self.bends].toarray() * self.bend_sd,
            first * second * pair_sd,
        ]

    def check(self, subgroups: pd.Index, groups: np.ndarray | None) -> None:
        """Refuse a change that cannot be told from those of the other columns."""
        self._check_lines(subgroups)
        cells = pd.Index(self.cells[:, self.column])
        first, second = (cells.isin([end]) for end in self.ends)
        if self.model.grid.numeric[self.column] and not (first | second).all():
            return
        units = np.arange(len(cells)) if groups is None else groups
        n_units = min(len(np.unique(units[side])) for side in (first, second))
        is_shared = np.isin(units[first], units[second]).any()
        if groups is not None and n_units < 2 and not is_shared:
            raise ValueError(
                "One of groups holds all the rows of a value of "
                f"{self.model.schema.names[self.column]!r}, so the effect cannot be "
                "told from that group's own. Each value needs at least two groups."
            )
        if n_splits := min(n_units // _ROWS_A_SPLIT, _MAX_SPLITS):
            # A few thresholds, as on age, may assign the values though no line does.
            rows = np.flatnonzero(first | second)
            rows = rows[fixed_sample(len(rows), _RULE_ROWS)]
            ranks = pd.DataFrame(self.cells[rows]).rank().fillna(0).to_numpy(copy=True)
            ranks[:, self.column] = 0
            tree = DecisionTreeClassifier(max_leaf_nodes=1 + n_splits, random_state=0)
            is_exact = tree.fit(ranks, first[rows]).score(ranks, first[rows]) == 1
            if is_exact and tree.get_depth():
                raise self._determined("X", np.flatnonzero(tree.feature_importances_))

    def _check_lines(self, subgroups: pd.Index) -> None:
        """Refuse a change that is no weighted sum of the rows of the free functions."""
        free, before, after = (
            np.hstack(self._free(rows))
            for rows in (self.cells, *map(self.changed, self.ends))
        )
        changes = self.member.T @ (after - before) / _sizes(free)
        changes /= np.linalg.norm(changes, axis=1, keepdims=True).clip(1e-300)
        alone, adjusted = (free - free.mean(axis=0)) / _sizes(free), self._within(free)
        if not self.is_crowded:
            adjusted = np.c_[adjusted, self.lines]
        for design in (alone, adjusted):
            axes = _axes(design)[1]
            left = np.pad(changes, [(0, 0), (0, len(axes) - free.shape[1])])
            is_left = abs(left - left @ axes @ axes.T) > 1e-4
            for group in np.flatnonzero(is_left.any(axis=1) | ~changes.any(axis=1)):
                where = f"the group {show(subgroups[group])}" if len(subgroups) else "X"
                if design is alone:
                    raise ValueError(
                        f"Nothing can be compared, as {where} does not have both "
                        f"values of {self.model.schema.names[self.column]!r}. Merge it "
                        "with another group, or drop it."
                    )
                causes = self.owners[np.flatnonzero(is_left[group, free.shape[1] :])]
                raise self._determined(where, [*causes] or [self.stratifier])

    def _determined(self, where: str, causes: Any) -> ValueError:
        names = self.model.schema.names
        return ValueError(
            f"In {where}, {names[self.column]!r} is determined by "
            f"{some([names[j] for j in np.unique(causes)])}: no rows that are alike in "
            "those have both values, so its effect cannot be told from theirs. If they "
            "do not confound it, fit without them. If whole sites were assigned, pass "
            "the sites as groups and not in X."
        )


def _sizes(values: np.ndarray) -> np.ndarray:
    """Return the standard deviations, or 1 for a constant."""
    return np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)


def _axes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of squares along the principal axes that have any, and those."""
    squares, axes = np.linalg.eigh(values.T @ values)
    is_kept = squares > _ROUNDING * len(values)
    return squares[is_kept], axes[:, is_kept]
