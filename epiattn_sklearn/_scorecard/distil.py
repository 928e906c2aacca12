"""Choose a scorecard's bins and pairs, and fit them to a network's outputs.

The network has already told signal from noise, so the bins follow what it predicts and
not y. Copies of the rows with some cells swapped show what it does with each column
apart from those that go with it.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit

from .._base.batches import stack_rows
from .._base.disclosure import MIN_ROWS
from .._glm.objectives import Target
from .._network.models.interface import AdditiveModel
from .bins import Bins, Term, digits, finest, segment
from .glm import Key, TableFit
from .pairs import Pair, PairSearch
from .request import Request

#: Only this many columns get more than one bin, and this many are tried in pairs. Of
#: the pairs, this many are cut in each round.
MAX_COLUMNS, _PAIRED_COLUMNS, _CUT_PAIRS = 300, 40, 10
#: The share of a copy's cells that are swapped, and of all the weight that copies have.
_SWAPPED, _COPIES = 0.3, 0.6
#: A row has four copies, or up to forty in a small table, within these limits.
_LEAST_COPIES, _MOST_COPIES, _COPIED_CELLS = 8000, 60_000, 3_000_000
#: Log-odds are divided by this. A network is so sure of most of its training rows that
#: their probabilities would hardly pin the tables down.
_SOFTER = 1.5
#: A weak prior on the cells, in the network's unit.
_VARIANCE = 25.0
#: The nats that a bin must gain: this many, and this share of the network's loss. It is
#: never more than what a step of two standard errors gains.
_BIN_COST, _LOSS_SHARE, _MOST_COST = 0.05, 1.6e-4, 2.0
#: A digit of an edge must gain this share of a bin's cost, and this of its curve.
_DIGIT_COST, _DIGIT_SHARE = 0.05, 2.5e-4
#: The nats that a pair must gain beyond its cells, and a cell's share of a bin's cost.
_PAIR_COST, _CELL_SHARE = 2.0, 0.3
#: The chance that noise in y gives any pair a table is about this.
_FALSE_ALARMS = 0.01
#: Levels are first joined into at most this many runs.
_LEVEL_RUNS = 200
#: The network's interaction in a pair is measured on this many rows, or fewer if wide.
_PROBED_ROWS, _PROBED_CELLS = (24, 128), 12_000


class Distiller:
    """One rewriting of a network as tables."""

    def __init__(
        self,
        network: AdditiveModel,
        importance: np.ndarray,
        outcomes: TableFit,
        weight: np.ndarray,
        request: Request,
        rng: np.random.Generator,
    ) -> None:
        """Take the training rows as `outcomes` has them, and the user's `weight`."""
        self.teacher, self.request, self.rng = network, request, rng
        self.outcomes, self.share = outcomes, weight / weight.sum()
        schema, values = network.schema, outcomes.values
        named = [*request.bins, *(j for pair in request.pairs or () for j in pair)]
        ranked = np.argsort(-importance, kind="stable").tolist()
        used = [j for j in ranked if importance[j] and j not in network.roles.offsets]
        # By name, so that the order of the columns does not matter.
        by_name = schema.names.__getitem__
        self.columns = sorted({*named, *used[:MAX_COLUMNS]}, key=by_name)
        self.paired = sorted(used[:_PAIRED_COLUMNS], key=by_name)
        self.whole = Bins.wholes(schema)
        self.fine = {
            j: request.bins.get(j)
            or finest(self.whole[j], values[:, j], schema.kinds[j])
            for j in self.columns
        }
        #: The pairs that the network cannot form, which only y can give an effect.
        self.from_y: list[Key] = []

        self.real = slice(len(values))
        values, origin = _with_copies(values, np.argsort(schema.names), rng)
        objective: Any = network.objective
        self.softer = 1.0 if objective.classes is None else _SOFTER
        self.goal, self.curves, offset = self._ask(values)
        goal = self.goal[self.real, None] * self.softer
        near, nats = objective.quadratic(goal, outcomes.target), outcomes.target.weight
        loss = float(nats @ near.loss(0 * goal))
        self.cost = min(_BIN_COST + _LOSS_SHARE * loss, _MOST_COST)
        weight = self.softer**2 * nats[origin]
        if objective.classes is None and objective.quantile is not None:
            # A quantile is copied by least squares, like a mean.
            objective = replace(objective, quantile=None)
            weight *= near.curvature[0]
        total, copies = weight[self.real].sum(), slice(self.real.stop, None)
        weight[self.real] *= 1 - _COPIES
        weight[copies] *= _COPIES * total / weight[copies].sum()
        means = (objective.as_target if objective.classes is None else expit)(self.goal)
        target = Target(means, weight, offset)
        self.fit = TableFit(values, objective, target, outcomes.counts)

    def _ask(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the network's outputs, its terms of `columns`, and the offset."""
        network, objective = self.teacher, self.teacher.objective
        step, offsets = (objective.step or 1) * self.softer, list(network.roles.offsets)
        parts = (
            {"sum": v.sum(axis=1), "curves": (v[:, self.columns] / step).astype("f4")}
            for v in map(network.contributions, network.split(values))
        )
        found = stack_rows(parts, len(values))
        output = found["sum"] / step + (network.intercept - objective.origin) / step
        return output, found["curves"], values[:, offsets].sum(axis=1) / step

    def run(self) -> tuple[float, list[Term]]:
        """Return the intercept, a table for each column, and then the pairs'."""
        fit = self.fit
        near = fit.objective.quadratic(self.goal[:, None], fit.target)
        curvature, sizes = fit.target.weight * near.curvature, {}
        for j, curve in zip(self.columns, self.curves.T, strict=True):
            self._join_levels(j, curve)
            sums = fit.sums(self.fine[j], curvature, curvature * curve)
            fit.put_near(self._cut(j, *sums, cost=self.cost / 20), curve, curvature)
            sizes[j] = _gain(*sums)
        del self.curves
        fit.shift(np.average(self.goal - fit.output, weights=curvature))
        self._solve(fit.terms)
        # A bin must also gain more than it could by mending the misfit of one row.
        curvature, residual = fit.working()
        self.cost += (residual @ residual) / curvature.sum()
        # The weakest go first, so that their kin can take over what they lose.
        self.columns.sort(key=sizes.__getitem__)
        for j in self.columns:
            self._cut_again(j)
        self._solve(fit.terms)
        self._add_pairs()
        for j in self.columns:
            self._cut_again(j)
        self._solve(fit.terms, self.teacher.roles.directions)

        offsets = self.teacher.roles.offsets
        terms = [
            fit.terms.get((j,)) or Term((bins,), *np.zeros((2, bins.n_bins)))
            for j, bins in enumerate(self.whole)
            if j not in offsets
        ]
        terms += [term for term in fit.terms.values() if term.bins[1:]]
        terms = [term._replace(effect=self.softer * term.effect) for term in terms]
        return self.softer * fit.intercept, terms

    def _solve(self, keys: Collection[Key], directions: Any = ()) -> None:
        self.fit.solve(dict.fromkeys(keys, _VARIANCE), directions, tolerance=5e-4)

    def _join_levels(self, j: int, curve: np.ndarray) -> None:
        """Join a few rows' level, or very many levels, to those of like term."""
        fine, counts = self.fine[j], self.fit.counts
        if fine.pools is None or j in self.request.bins or fine.n_plain < 2:
            return
        sums = self.fit.sums(fine, counts, counts * curve[self.real])
        rows, total = (v[: fine.n_plain] for v in sums)
        order = np.argsort(effect := total / rows.clip(1e-300), kind="stable")
        # The widest steps part the runs, with cuts at even shares between them.
        steps = np.diff(effect[order], prepend=-np.inf)
        starts = np.argsort(-steps, kind="stable")[: (half := _LEVEL_RUNS // 2)]
        starts = np.union1d(starts, np.arange(len(rows))[:: 1 + len(rows) // half])
        runs = starts.searchsorted(np.arange(len(rows)), side="right") - 1
        rows, total = (np.bincount(runs, v[order]) for v in (rows, total))
        costs = np.where(_too_few(rows, MIN_ROWS), np.inf, -1e-9)
        groups = segment(rows[:, None], total[:, None], _LEVEL_RUNS, costs)
        self.fine[j] = fine.merged(groups[runs][order.argsort()])

    def _cut(
        self,
        j: int,
        weight: np.ndarray,
        total: np.ndarray,
        *,
        cost: float,
        evenly: bool = False,
    ) -> Bins:
        """Return the bins that keep most of a curve, with the cuts of its pairs.

        `weight` and the curve's weighted `total` are by the column's finest bins. To
        cut `evenly` is to go on from the cuts of its own table, into equal shares.
        """
        fine, fit = self.fine[j], self.fit
        if j in self.request.bins or (n_plain := fine.n_plain) < 2:
            return fine
        tables = [t for key, t in fit.terms.items() if j in key and (key[1:] or evenly)]
        index = [fine.places_in(t.bins[t.columns.index(j)])[:n_plain] for t in tables]
        marks = np.column_stack([np.zeros(n_plain), *index])
        weight = weight[:n_plain].clip(1e-300)
        curve, order = total[:n_plain] / weight, np.arange(n_plain)
        rows, share = (v[:n_plain] for v in fit.sums(fine, fit.counts, self.share))
        costs = np.full((n_plain + 1,) * 2, cost)
        if fine.pools is not None:
            order = np.lexsort((curve, *marks.T))
        else:
            least = self.request.min_bin_share * (1 - 1e-9)
            costs[_too_few(rows, MIN_ROWS) | _too_few(share, least)] = np.inf
            if direction := self.teacher.roles.directions[j]:
                curve = isotonic_regression(direction * curve, weights=weight).x
        weight, curve = weight[order], curve[order]
        if evenly:
            weight = share[order].clip(1e-300)
            curve = weight.cumsum() - weight / 2
        if self.teacher.schema.kinds[j] == "number":
            a_digit = _DIGIT_COST * cost + _DIGIT_SHARE * _gain(weight, weight * curve)
            costs[1:-1] += a_digit * digits(fine.edges)[:, None]
        kept = np.count_nonzero(np.diff(marks[order], axis=0), axis=1) > 0
        sums = weight[:, None], (weight * curve)[:, None]
        return fine.merged(
            segment(*sums, self.request.max_bins, costs, kept)[order.argsort()]
        )

    def _cut_again(self, j: int) -> None:
        """Cut a column for all that the other tables leave to it, or drop it."""
        fit = self.fit
        (curvature, residual), own = fit.working(), fit.own((j,))
        by_row = curvature, residual + curvature * own
        bins = self._cut(j, *fit.sums(self.fine[j], *by_row), cost=self.cost)
        weight, total = fit.sums(bins, *by_row)
        is_needed = j in self.request.bins or any(j in k for k in fit.terms if k[1:])
        if is_needed or _gain(weight, total) > self.cost * np.count_nonzero(weight):
            fit.put_near(bins, own, curvature)
        else:
            fit.drop((j,))

    def _add_pairs(self) -> None:
        """Add the pairs one by one: those that only y can show, and then the others."""
        fit, request, roles = self.fit, self.request, self.teacher.roles
        pairs, is_context = request.pairs or [], self.teacher.is_context
        if request.pairs is None and request.max_pairs:
            pairs = list(combinations(self.paired, 2))
        formed = [
            pair
            for pair in pairs
            if any(is_context[a] and b in roles.features for a, b in (pair, pair[::-1]))
        ]
        others = [
            pair
            for pair in pairs
            if pair not in formed
            and (request.pairs or all(roles.directions[j] for j in pair))
        ]
        (curvature, residual), grids = fit.working(), {}
        for j in {j for pair in formed + others for j in pair}:
            sums = fit.sums(
                self.fine[j], curvature, residual + curvature * fit.own((j,))
            )
            grids[j] = self._cut(j, *sums, cost=0.0, evenly=True)
        limit, y = max(2, request.max_bins // 2), self.outcomes

        target = y.target._replace(offset=self.softer * self.goal[self.real])
        of_y = TableFit(y.values, y.objective, target, y.counts)
        # Noise alone gains half a nat a cell, and more in the best of many pairs.
        search = PairSearch(of_y, grids, limit, self.cost + 1)
        chance = math.log(max(len(others), 1) / _FALSE_ALARMS)
        for pair in self._put_pairs(search, others, chance, lambda _: math.inf):
            self.from_y.append(pair)
            of_y.put(fit.terms[pair].bins)
            of_y.solve({pair: _VARIANCE})

        search = PairSearch(fit, grids, limit, self.cost * _CELL_SHARE)
        added = self._put_pairs(search, formed, _PAIR_COST, cache(self._interaction))
        for n_added, pair in enumerate(added, 1):
            # All the tables are refitted only now and then, which saves half the time.
            self._solve([pair, pair[:1], pair[1:]] if n_added % 3 else fit.terms)

    def _put_pairs(
        self,
        search: PairSearch,
        pairs: list[Pair],
        least: float,
        most: Callable[[Pair], float],
    ) -> Iterator[Pair]:
        """Give the best pair an empty table and yield it, while any gains `least`.

        No pair's gain counts as over its `most`. The user's pairs all get a table.
        """
        while pairs:
            if self.request.pairs:
                best = pairs[0]
            elif sum(len(key) > 1 for key in self.fit.terms) < self.request.max_pairs:
                pairs = search.ranked(pairs)
                gains = {p: min(search.cut(p)[0], most(p)) for p in pairs[:_CUT_PAIRS]}
                if gains[best := max(gains, key=gains.__getitem__)] < least:
                    return
            else:
                return
            pairs = [pair for pair in pairs if pair != best]
            self.fit.put(search.cut(best)[1])
            for j in best:
                self._cut_again(j)
            yield best
            search.look()

    def _interaction(self, pair: Pair) -> float:
        """Return four times the nats in the network's own interaction of two columns.

        Among related columns, a pair could else gain by mending its columns' steps.
        The margin is for an interaction in rare rows, which a few probes understate.
        """
        fit, step = self.fit, (self.teacher.objective.step or 1) * self.softer
        n_rows = np.clip(_PROBED_CELLS // fit.values.shape[1], *_PROBED_ROWS)
        own, others = np.split(self.rng.integers(self.real.stop, size=2 * n_rows), 2)
        rows = np.tile(fit.values[own], (4, 1, 1))
        rows[1::2, :, pair[0]] = fit.values[others, pair[0]]
        rows[2:, :, pair[1]] = fit.values[others[::-1], pair[1]]
        outputs = self.teacher.output(np.concatenate(rows)) / step
        twist = [1, -1, -1, 1] @ outputs.reshape(4, -1)
        return float(2 * np.mean(twist**2) * fit.working()[0].sum())


def _gain(weight: np.ndarray, total: np.ndarray) -> float:
    """Return the nats that the means of some bins gain over one mean of all."""
    apart = (total**2 / weight.clip(1e-300)).sum()
    return float(apart - total.sum() ** 2 / max(weight.sum(), 1e-300)) / 2


def _too_few(amount: np.ndarray, least: float) -> np.ndarray:
    """Flag the runs of bins that hold under `least`, by start and stop, but for all."""
    running = np.append(0, amount.cumsum())
    found = running - running[:, None] < least
    found[0, -1] = False
    return np.asarray(found)


def _with_copies(
    values: np.ndarray, columns: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and then their copies, by column, and the row that each is of."""
    n_rows, n_columns = values.shape
    most = min(_MOST_COPIES, _COPIED_CELLS // n_columns + 1)
    n_copies = min(max(4 * n_rows, min(40 * n_rows, _LEAST_COPIES)), most)
    origin = np.append(np.arange(n_rows), np.resize(rng.permutation(n_rows), n_copies))
    found = np.empty((len(origin), n_columns), order="F")
    for column in columns:
        rows = origin.copy()
        swapped = n_rows + np.flatnonzero(rng.random(n_copies) < _SWAPPED)
        rows[swapped] = rng.integers(n_rows, size=len(swapped))
        found[:, column] = values[rows, column]
    return found, origin
