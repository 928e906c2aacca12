"""Finite-sample bounds on the errors of a classifier that may abstain.

A rule answers a row when the probability of its predicted class reaches that class's
threshold. For a rule fixed in advance, the errors among its answers are binomial
given their number, and so are the misses among a class's rows. Hence Learn-then-Test:

1. Up to a tenth of the rows, and at most 1,000, plan a sequence of ever looser rules,
   and share the error probability among them. Those rows are not used again.
2. The other rows test each rule with exact binomial tails. A rule passes only if
   every bound does, which needs no correction (an intersection-union test).
3. A rule that passes hands its level to the next (the fallback procedure), so the
   chance that any bad rule passes is at most the sum of the shares. The loosest rule
   that passes is kept.

If the planning rows have no error, the last rule, which answers everything, is given
the share that it needs to pass should the other rows have none either.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import binom

from ..._base.disclosure import blur
from ..._base.messages import progress
from .planning import Planner, Predictions, allowed_errors

_PLANNING_SHARE = 0.1
_MAX_PLANNING_ROWS = 1000
_LOOSER_BOUNDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)


@dataclass(frozen=True)
class Request:
    """Bounds to certify, with classes as positions."""

    max_error: float | dict[int, float]
    max_miss: dict[int, float] = field(default_factory=dict)
    confidence_level: float = 0.9

    @property
    def level(self) -> float:
        """The error probability of each separately tested family of rules."""
        families = 1
        if isinstance(self.max_error, dict):
            families = len(self.max_error) + len(self.max_miss)
        return (1 - self.confidence_level) / families

    @property
    def bounds(self) -> list[float]:
        """Every bound in the request."""
        error = self.max_error
        errors = list(error.values()) if isinstance(error, dict) else [error]
        return errors + list(self.max_miss.values())


def rows_needed(bound: float, level: float) -> int:
    """Return the fewest rows, all right, that certify `bound` at `level`."""
    return math.ceil(math.log(level) / math.log1p(-bound))


def certify(rows: Predictions, request: Request) -> np.ndarray:
    """Return a threshold for each class; all are infinite if no rule passes.

    With probability `request.confidence_level` over independent `rows`, the rule
    returned meets every bound on their population, or answers nothing.
    """
    n_rows, n_classes = rows.proba.shape
    nothing = np.full(n_classes, np.inf)
    members = np.bincount(rows.truth, minlength=n_classes)
    if not n_rows or any(
        members[k] < rows_needed(bound, request.level)
        for k, bound in request.max_miss.items()
    ):
        return nothing
    # The split depends on the number of rows alone, so a fixed seed does no harm,
    # and the same rows always give the same thresholds.
    order = np.random.default_rng(0).permutation(n_rows)
    binding = max if isinstance(request.max_error, dict) else min
    spare = n_rows - rows_needed(binding(request.bounds), request.level)
    n_planning = min(int(_PLANNING_SHARE * n_rows), _MAX_PLANNING_ROWS, spare // 4)
    planning, tested = np.split(order, [max(n_planning, 0)])
    planner, test_rows = Planner(rows.take(planning), len(tested)), rows.take(tested)

    def passing(
        bound: float, max_miss: dict[int, float], only: int | None = None
    ) -> np.ndarray:
        path, levels = planner.plan(bound, max_miss, request.level, only)
        planned, tried = _answers_of(planner.rows, only), _answers_of(test_rows, only)
        # A class's answers are independent given which rows it is predicted for, so
        # their number may shape the test. Whether they are wrong may not.
        if len(tried.truth) < rows_needed(bound, request.level):
            # No plan could pass. The last rule needs none, and can have all the rows.
            path, levels = path[-1:], np.array([request.level])
            tried = _answers_of(rows, only)
        elif not planned.wrong.any():
            flawless = binom.cdf(0, len(tried.truth), bound)
            levels = _with_last_share(levels, flawless * (1 + 1e-9))
        return path[fallback_test(_p_values(tried, path, bound, max_miss), levels)]

    if not isinstance(request.max_error, dict):
        rules = passing(request.max_error, request.max_miss)
        return rules[-1] if len(rules) else nothing

    # A class's errors depend on its own threshold alone, and misses only fall as
    # thresholds rise. So each bound is certified apart and the results are combined.
    thresholds = np.zeros(n_classes)
    for k, bound in request.max_miss.items():
        floor = _miss_threshold(rows, k, bound, request.level)
        if floor == np.inf:
            return nothing
        others = np.arange(n_classes) != k
        thresholds[others] = np.maximum(thresholds[others], floor)
    for k, bound in progress(request.max_error.items(), "Certifying each class"):
        passed = passing(bound, {}, only=k)[:, k]
        thresholds[k] = passed[passed >= thresholds[k]].min(initial=np.inf)
    bounded = thresholds[list(request.max_error)]
    if len(bounded) and np.isinf(bounded).all():
        return nothing
    return thresholds if (rows.score >= thresholds[rows.predicted]).any() else nothing


def _answers_of(rows: Predictions, k: int | None) -> Predictions:
    return rows if k is None else rows.take(np.flatnonzero(rows.predicted == k))


def _with_last_share(levels: np.ndarray, share: float) -> np.ndarray:
    """Raise the last step's level to `share`, at the cost of the other steps."""
    total = levels.sum()
    share = min(share, total)
    if levels[-1] >= share:
        return levels
    return np.append(levels[:-1] * (total - share) / levels[:-1].sum(), share)


def fallback_test(p_values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Test in order; a rejected hypothesis adds its level to the next one's."""
    passed = np.zeros(len(p_values), dtype=bool)
    level = 0.0
    for step, (p_value, share) in enumerate(zip(p_values, levels, strict=True)):
        level += share
        passed[step] = level > 0 and p_value <= level
        if not passed[step]:
            level = 0.0
    return passed


def nearest_request(
    rows: Predictions, request: Request
) -> tuple[Request, float] | None:
    """Return a looser request that these rows pass, and the share it answers."""
    floor = min(request.bounds)
    for least in progress(_LOOSER_BOUNDS, "Trying looser requests"):
        if least <= floor or len(rows.proba) < rows_needed(least, request.level):
            continue
        error = request.max_error
        looser = Request(
            _at_least(error, least) if isinstance(error, dict) else max(error, least),
            _at_least(request.max_miss, least),
            request.confidence_level,
        )
        answered = rows.score >= certify(rows, looser)[rows.predicted]
        if answered.any():
            return looser, float(answered.mean())
    return None


def _at_least(bounds: dict[int, float], least: float) -> dict[int, float]:
    return {k: max(bound, least) for k, bound in bounds.items()}


def _p_values(
    rows: Predictions, path: np.ndarray, max_error: float, max_miss: dict[int, float]
) -> np.ndarray:
    """Return, for each rule, the p-value of "it breaks at least one bound"."""
    score, wrong = rows.score, rows.wrong
    # Thresholds only fall along the path, so a row is answered from some step on.
    first = np.empty(len(score), dtype=int)
    for k in np.unique(rows.predicted):
        said = rows.predicted == k
        first[said] = np.searchsorted(-path[:, k], -score[said])

    def answered(among: np.ndarray) -> np.ndarray:
        return np.bincount(first[among], minlength=len(path) + 1)[:-1].cumsum()

    p_values = binom.cdf(answered(wrong), answered(np.ones_like(wrong)), max_error)
    for k, bound in max_miss.items():
        members = rows.truth == k
        misses = answered(members & wrong)
        p_values = np.maximum(p_values, binom.cdf(misses, members.sum(), bound))
    return p_values


def _miss_threshold(rows: Predictions, k: int, bound: float, level: float) -> float:
    """Return the lowest threshold for the other classes that bounds k's misses.

    This is a fixed sequence over every threshold from high to low, which takes no
    planning because each test counts all the rows of the class.
    """
    members = rows.truth == k
    allowed = int(allowed_errors(int(members.sum()), bound, level))
    if allowed < 0:
        return np.inf
    scores = np.sort(rows.score[members & rows.wrong])[::-1]
    if allowed >= len(scores):
        return 0.0
    return float(np.nextafter(blur(scores[[allowed]], rows.score).item(), 2))
