"""Choose a scorecard's bins and pairs, and fit them to a network's outputs.

The network has already told signal from noise, so the tables are fitted to what it
predicts and not to y. Copies of the rows with some cells swapped show what it does with
each column apart from those that go with it.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit

from .._base.batches import stack_rows
from .._glm.objectives import Classes, Quadratic, Target
from .._glm.solver import fit_glm
from .._network.models.interface import AdditiveModel
from .bins import Bins, Term, digits, evenly, finest, segment
from .glm import TableFit, purify, rounded
from .pairs import Pair, PairBins, PairSearch

#: Only this many columns get more than one bin, and this many are tried in pairs. Of
#: the pairs, this many are cut in each round.
MAX_COLUMNS, _PAIRED_COLUMNS, _CUT_PAIRS = 300, 40, 6
#: The share of a copy's cells that are swapped, and of all the weight that copies have.
_SWAPPED, _COPIES = 0.3, 0.5
#: A row has four copies, or up to forty in a small table, within these limits.
_LEAST_COPIES, _MOST_COPIES, _COPIED_CELLS = 8000, 60_000, 3_000_000
#: Log-odds are divided by this. A network is so sure of most of its training rows that
#: their probabilities would hardly pin the tables down.
_SOFTER = 1.5
#: Weak priors on the cells, in the network's unit.
_MAIN_VARIANCE, _PAIR_VARIANCE = 100.0, 25.0
#: The nats that a bin must gain: this many, and this many times one row's misfit.
_BIN_COST, _MISFITS = 0.005, 5.0
#: A range of this many rows must gain twice that, and one of a tenth as many 11 times.
_FEW_ROWS = 50
#: Two more digits in an edge must gain as much as a bin, plus this share of its curve.
_DIGIT_COST = 5e-4
#: The nats that a pair must gain beyond its cells' cost: this many, and as many a row.
#: A network's chance interactions are mostly below that.
_PAIR_COST, _PAIR_COST_A_ROW = 2.0, 5e-5
#: A level with this many rows has a bin of its own, if all the levels could.
_OWN_BIN = 20
#: Levels are first joined into at most this many runs.
_LEVEL_RUNS = 200
#: The network's interaction in a pair is measured on this many rows, or fewer if wide.
_PROBED_ROWS, _PROBED_CELLS = (24, 128), 12_000


class Request(NamedTuple):
    """A scorecard's arguments, by position among the used columns."""

    max_pairs: int
    pairs: list[Pair] | None
    max_bins: int
    bins: Mapping[int, Bins]


class Distiller:
    """One rewriting of a network as tables."""

    def __init__(
        self,
        network: AdditiveModel,
        importance: np.ndarray,
        values: np.ndarray,
        target: Target,
        counts: np.ndarray,
        request: Request,
        rng: np.random.Generator,
    ) -> None:
        """Take the training rows, each of which stands for its `counts`."""
        self.teacher, self.request, self.rng = network, request, rng
        self.objective: Any = network.objective
        self.target, self.counts, schema = target, counts, network.schema
        self.whole = {
            j: bins
            for j, bins in enumerate(Bins.wholes(schema))
            if j not in network.roles.offsets
        }
        ranked = np.argsort(-importance, kind="stable").tolist()
        named = [*request.bins, *(j for pair in request.pairs or () for j in pair)]
        used = [j for j in ranked if importance[j] > 0 and j in self.whole]
        self.columns = list(dict.fromkeys([*named, *used[:MAX_COLUMNS]]))
        self.fine = {
            j: request.bins.get(j)
            or finest(self.whole[j], values[:, j], schema.kinds[j])
            for j in self.columns
        }

        self.real = slice(len(values))
        values, origin = _with_copies(values, rng)
        self.goal, self.curves, offset = self._ask(values)
        objective: Any = self.objective
        goal = self.goal[self.real]
        #: On the training rows, in the unit shown.
        self.teacher_output = objective.origin + objective.step * goal
        near = objective.quadratic(goal[:, None], target)
        spread = objective.dispersion(near, target.weight, 0)
        #: Each training row's weight, in nats.
        self.weight = target.weight / max(spread / target.weight.mean(), 1e-4)
        weight = self.weight[origin]
        if objective.classes is not None:
            objective = _Softened(objective.classes)
        elif objective.quantile is not None:
            # A quantile is copied by least squares, like a mean.
            objective = replace(objective, quantile=None)
            weight *= near.curvature[0]
        total, copies = weight[self.real].sum(), slice(self.real.stop, None)
        weight[self.real] *= 1 - _COPIES
        weight[copies] *= _COPIES * total / weight[copies].sum()
        self.fit = TableFit(values, objective, Target(self._means(), weight, offset))

    def _ask(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the network's outputs, its terms of `columns`, and the offset."""
        network, step = self.teacher, self.objective.step or 1
        offsets = list(network.roles.offsets)
        parts = (
            {"sum": v.sum(axis=1), "curves": (v[:, self.columns] / step).astype("f4")}
            for v in map(network.contributions, network.split(values))
        )
        found = stack_rows(parts, len(values))
        output = (
            found["sum"] / step + (network.intercept - self.objective.origin) / step
        )
        return output, found["curves"], values[:, offsets].sum(axis=1) / step

    def _means(self) -> np.ndarray:
        """Return the mean of the target in each row, if the goal were the truth."""
        if self.objective.classes is None:
            return np.asarray(self.objective.as_target(self.goal))
        return expit(self.goal / _SOFTER)

    def run(self) -> tuple[list[Term], float]:
        """Return a table for each column and then the pairs', and the intercept."""
        fit, directions = self.fit, self.teacher.roles.directions
        near = fit.objective.quadratic(self.goal[:, None], fit.target)
        curvature = fit.weight * near.curvature
        self.first = {}
        for j, curve in zip(self.columns, self.curves.T, strict=True):
            self._join_lone_levels(j, curve)
            weight, total = self._sums(j, curvature, curvature * curve)
            self.first[j] = total / weight.clip(1e-300)
            bins = self._cut(j, weight, total, _BIN_COST)
            fit.put((bins,), _MAIN_VARIANCE, curve)
        del self.curves
        fit.intercept = np.average(self.goal - fit.output, weights=fit.weight)
        fit.output += fit.intercept
        fit.solve(3)
        self._cut_again()
        if self._add_pairs() % 3:
            fit.solve(2)
        self._cut_again()
        fit.count(self.counts)
        fit.solve(5, directions)

        terms, intercept = purify(list(fit.terms.values()), fit.intercept)
        step, found = self.objective.step, {t.columns: t for t in terms}
        for j, bins in self.whole.items():
            if (j,) not in found:
                index = bins.locate(fit.values[self.real, j])
                rows = np.bincount(index, self.counts, bins.n_bins)
                found[j,] = Term((bins,), 0 * rows, rows)
        terms = [found[j,] for j in self.whole] + [t for t in terms if t.bins[1:]]
        return rounded(
            [term._replace(effect=term.effect * step) for term in terms],
            float(self.objective.origin + step * (intercept + self._shift())),
            step or 1,
            directions,
        )

    def _join_lone_levels(self, j: int, curve: np.ndarray) -> None:
        """Let the levels of one row share a bin with the level of least effect."""
        fine = self.fine[j]
        if fine.pools is None or j in self.request.bins:
            return
        rows, total = self._sums(j, self.counts, self.counts * curve[self.real])
        if (is_lone := rows == 1).any():
            size = np.where(rows > 1, np.abs(total) / rows.clip(1), np.inf)
            self.fine[j] = fine.merged(np.where(is_lone, size.argmin(), fine.pools))

    def _shift(self) -> float:
        """Return what gives the training rows, without the copies, the right level."""
        objective, (y, weight, _) = self.objective, self.target
        output, goal = self.fit.output[self.real], self.goal[self.real]
        if objective.classes is None:
            y = objective.as_target(goal) if objective.quantile is None else y
            return float(objective.best_shift(output, y, weight))
        target, ones = Target(expit(goal), weight, output), np.ones((len(goal), 1))
        return float(fit_glm(ones, objective, target, longest=1).coefficients.item())

    def _sums(self, j: int, *by_row: np.ndarray) -> list[np.ndarray]:
        """Sum over each of a column's finest plain bins."""
        fine = self.fine[j]
        index = fine.locate(self.fit.values[: len(by_row[0]), j])
        return [np.bincount(index, v, fine.n_bins)[: fine.n_plain] for v in by_row]

    def _cost(self, curvature: np.ndarray, residual: np.ndarray) -> float:
        """Return what a bin must gain, or it may only fit the misfit of a few rows."""
        return float(_BIN_COST + _MISFITS * (residual @ residual) / curvature.sum())

    def _cut(self, j: int, weight: np.ndarray, total: np.ndarray, cost: float) -> Bins:
        """Return the bins that keep most of a curve, with the cuts of its pairs."""
        fine, limit = self.fine[j], self.request.max_bins
        if j in self.request.bins or fine.n_plain < 2:
            return fine
        pairs = [t for key, t in self.fit.terms.items() if j in key and key[1:]]
        index = [fine.places_in(t.bins[t.columns.index(j)]) for t in pairs]
        marks = np.column_stack([np.zeros(fine.n_bins), *index])[: fine.n_plain]
        if fine.pools is not None:
            return fine.merged(self._pool(j, weight, total, cost, marks))
        if direction := self.teacher.roles.directions[j]:
            held = weight.clip(1e-300)
            curve = isotonic_regression(direction * total / held, weights=held).x
            total = weight * curve
        kept = np.count_nonzero(np.diff(marks, axis=0), axis=1) > 0
        rows = np.append(0, self._sums(j, self.counts)[0].cumsum())
        costs = cost * (1 + _FEW_ROWS / (rows - rows[:, None]).clip(1))
        if self.teacher.schema.kinds[j] == "number":
            held = weight.clip(1e-300)
            gain = ((total**2 / held).sum() - total.sum() ** 2 / held.sum()) / 2
            a_digit = (cost + _DIGIT_COST * gain) / 2
            costs[1:-1] += a_digit * digits(fine.edges)[:, None]
        return fine.merged(segment(weight[:, None], total[:, None], limit, costs, kept))

    def _pool(
        self,
        j: int,
        weight: np.ndarray,
        total: np.ndarray,
        cost: float,
        marks: np.ndarray,
    ) -> np.ndarray:
        """Join levels of like effect, unless their `marks` differ."""
        (rows,), limit = self._sums(j, self.counts), self.request.max_bins
        own = (rows >= _OWN_BIN) * (len(rows) <= limit) * np.arange(1, len(rows) + 1)
        apart = np.unique(np.c_[marks, own], axis=0, return_inverse=True)[1].ravel()
        # A rare level is placed by the network's own term, and not by its rows' misfit.
        trust = rows / (rows + _OWN_BIN)
        effect = trust * total / weight.clip(1e-300) + (1 - trust) * self.first[j]
        order = np.lexsort((effect, apart))
        is_apart = np.diff(apart[order]) > 0
        # The widest steps part the first runs, with cuts at even shares between them.
        cuts = is_apart.copy()
        cuts[np.argsort(-np.diff(effect[order]))[: _LEVEL_RUNS // 2]] = True
        cuts[:: max(1, 2 * len(cuts) // _LEVEL_RUNS)] = True
        runs = np.append(0, cuts.cumsum())
        weight, total = (np.bincount(runs, v[order])[:, None] for v in (weight, total))
        return segment(weight, total, limit, cost, is_apart[cuts])[
            runs[order.argsort()]
        ]

    def _cut_again(self) -> None:
        """Cut each column for all that the other tables leave to it."""
        curvature, residual = self.fit.working()
        cost = self._cost(curvature, residual)
        for j in self.columns:
            sums = self._sums(j, curvature, residual + curvature * self.fit.own((j,)))
            self.fit.put((self._cut(j, sums[0], sums[1], cost),), _MAIN_VARIANCE)
        self.fit.solve(3)

    def _bins_for_pairs(self, j: int) -> Bins:
        """Return a column's bins, with its largest halved while it may have more."""
        fine, (main,) = self.fine[j], self.fit.terms[j,].bins
        if j in self.request.bins or fine.n_plain < 2:
            return main
        (rows,) = self._sums(j, self.counts)
        index = fine.places_in(main)[: fine.n_plain]
        order = np.arange(len(rows))
        if fine.pools is not None:
            order = np.lexsort((rows, index))
        index[order] = evenly(rows[order], self.request.max_bins, index[order])
        return fine.merged(index)

    def _add_pairs(self) -> int:
        """Add the pairs one by one, and count them."""
        fit, request, roles = self.fit, self.request, self.teacher.roles
        is_chosen, is_context = request.pairs is None, self.teacher.is_context
        pairs = request.pairs or []
        if is_chosen and request.max_pairs:
            pairs = list(combinations(sorted(self.columns[:_PAIRED_COLUMNS]), 2))
        fine = {j: self._bins_for_pairs(j) for j in {j for p in pairs for j in p}}
        formed = [
            pair
            for pair in pairs
            if any(is_context[a] and b in roles.features for a, b in (pair, pair[::-1]))
        ]
        others = [
            pair
            for pair in pairs
            if pair not in formed
            and (not is_chosen or all(roles.directions[j] for j in pair))
        ]
        limit = max(2, request.max_bins // 2)
        n_pairs = self._add_from_y(others, fine, limit, is_chosen) if others else 0
        search, most = PairSearch(fit, fine, limit), cache(self._interaction)
        least = _PAIR_COST + _PAIR_COST_A_ROW * self.counts.sum()
        while formed and (not is_chosen or n_pairs < request.max_pairs):
            cost = self._cost(search.curvature, search.residual) / 2
            if is_chosen:
                formed = search.ranked(formed)
                cuts = {pair: search.cut(pair, cost) for pair in formed[:_CUT_PAIRS]}
                capped = [
                    (min(gain, most(p)), bins) for p, (gain, bins) in cuts.items()
                ]
                gain, bins = max(capped, key=lambda each: each[0])
                if gain < least:
                    break
            else:
                bins = search.cut(formed[0], cost, least=2)[1]
            formed.remove((bins[0].column, bins[1].column))
            fit.put(bins, _PAIR_VARIANCE)
            n_pairs += 1
            # All the tables are refitted only now and then, which saves half the time.
            fit.solve(2, among=[each.column for each in bins] if n_pairs % 3 else None)
            search.look()
        return n_pairs

    def _interaction(self, pair: Pair) -> float:
        """Return the nats in the network's own interaction of two columns.

        Among related columns, a pair could else gain by mending its columns' steps.
        """
        fit = self.fit
        n_rows = np.clip(_PROBED_CELLS // fit.values.shape[1], *_PROBED_ROWS)
        own, others = np.split(self.rng.integers(self.real.stop, size=2 * n_rows), 2)
        rows = np.tile(fit.values[own], (4, 1, 1))
        rows[1::2, :, pair[0]] = fit.values[others, pair[0]]
        rows[2:, :, pair[1]] = fit.values[others[::-1], pair[1]]
        outputs = self.teacher.output(np.concatenate(rows)) / (self.objective.step or 1)
        twist = [1, -1, -1, 1] @ outputs.reshape(4, -1)
        return float(np.mean(twist**2) / 2 * fit.working()[0].sum())

    def _add_from_y(
        self, pairs: list[Pair], fine: Mapping[int, Bins], limit: int, is_chosen: bool
    ) -> int:
        """Learn the pairs that the network cannot form, and add them to the goal."""
        values = self.fit.values
        target = Target(self.target.values, self.weight, self.goal[self.real])
        own = TableFit(values[self.real], self.objective, target)
        search, n_tests = PairSearch(own, fine, limit), len(pairs)
        added: list[PairBins] = []
        while pairs and (not is_chosen or len(added) < self.request.max_pairs):
            tests = {pair: search.test(pair, n_tests) for pair in pairs}
            if is_chosen:
                tests = {pair: test for pair, test in tests.items() if test[0]}
            if not tests:
                break
            best = max(tests, key=lambda pair: tests[pair][1])
            pairs, (_, variance, bins) = [p for p in tests if p != best], tests[best]
            own.put(bins, variance)
            # The network's curves have taken up what they could of the pair.
            for each in bins:
                own.put((each,), 10 * variance)
            own.solve(5)
            search.look()
            added.append(bins)
        if added:
            self.goal += own.intercept + sum(t.at(values) for t in own.terms.values())
            self.fit.target = self.fit.target._replace(values=self._means())
            for bins in added:
                self.fit.put(bins, _PAIR_VARIANCE)
            self.fit.solve(3)
        return len(added)


def _with_copies(
    values: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and then their copies, by column, and the row that each is of."""
    n_rows, n_columns = values.shape
    most = min(_MOST_COPIES, _COPIED_CELLS // n_columns + 1)
    n_copies = min(max(4 * n_rows, min(40 * n_rows, _LEAST_COPIES)), most)
    origin = np.append(np.arange(n_rows), np.resize(rng.permutation(n_rows), n_copies))
    found = np.empty((len(origin), n_columns), order="F")
    for column in range(n_columns):
        rows = origin.copy()
        swapped = n_rows + np.flatnonzero(rng.random(n_copies) < _SWAPPED)
        rows[swapped] = rng.integers(n_rows, size=len(swapped))
        found[:, column] = values[rows, column]
    return found, origin


class _Softened(Classes):
    """The log loss of log-odds that are divided by `_SOFTER`, with their curvature."""

    def quadratic(self, outputs: np.ndarray, target: Target) -> Quadratic:
        near = super().quadratic(outputs / _SOFTER, target)
        return near._replace(
            residual=_SOFTER * near.residual,
            loss=lambda change: _SOFTER**2 * near.loss(change / _SOFTER),
        )
