"""How follow-up is cut up, and the hazard that all subjects share.

The baseline is Breslow's, pooled into *steps* of at least five events. A step's hazard
is constant, but for a jump at its end if many events are tied there. Only the first
step's is Weibull's, since a hazard may start far from its later level. A subject's
factor on it is constant within each of a few *periods*, which are runs of steps.

A *place* is a time counted in steps, so it has no unit, and a jump takes up the last
part of its step. A subject's *exit* is where its follow-up ended, negated for an event.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import exprel

from ..._base.disclosure import MIN_ROWS, blur, counted_cells
from ..._data.events import Events
from ..._data.vectors import read_quantities

_MAX_STEPS, _MAX_PERIODS = 256, 6
#: The fewest events to aim for in a period.
PERIOD_EVENTS = 30
#: The hazard at a time is a mean over this many events on each side, or this share.
_NEAR_EVENTS, _NEAR_SHARE = 10.0, 0.02
#: Rounds of expectation and maximisation for the jumps.
_ROUNDS = 50
#: A place or an exposure is at least this, so that it can carry a sign.
_LEAST = 1e-9


class AtRisk(NamedTuple):
    """A row for each subject and each period that it entered."""

    subject: np.ndarray
    period: np.ndarray
    #: (rows, 2) as `Hazards` takes it.
    target: np.ndarray


@dataclass(frozen=True)
class Periods:
    """The arrays are (steps,). A last step of no events has the time after them all."""

    #: Each step includes its end. The last is the longest follow-up, rounded up.
    ends: np.ndarray
    period: np.ndarray
    n_events: np.ndarray
    #: The share of those that are tied at the end.
    tied: np.ndarray
    #: The cumulative hazard that each step adds, which a model's factors multiply.
    baseline: np.ndarray
    #: The hazard at a time is a mean over the steps within this many events of it.
    reach: float
    #: Whether the curves jump at ties. A pickled one that does not say has no jumps.
    has_jumps: bool = False
    #: In the first step, the cumulative hazard grows as this power of the time.
    onset: float = 1.0

    @classmethod
    def learn(cls, events: Events, weight: np.ndarray, *, are_counts: bool) -> Self:
        """Cut follow-up at the events' times, with the baseline of all subjects."""
        event, time = events
        if not event.any():
            raise ValueError(
                "y has no event: every subject is censored, so no hazard can be "
                "learned. Check that its first field is True where the event was seen."
            )
        if not time.any():
            raise ValueError(
                "Every time in y is 0. Pass the time from the start of follow-up to "
                "the event or to censoring."
            )
        count = weight if are_counts else np.ones(len(time))
        ends, n_events, tied = _steps(events, count)
        total = n_events.sum()
        n_periods = np.clip(total // PERIOD_EVENTS, 1, _MAX_PERIODS)
        period = _even_runs(n_events, int(n_periods))
        reach = float(max(_NEAR_EVENTS, _NEAR_SHARE * total))
        found = cls(ends, period, n_events, tied, n_events, reach, has_jumps=True)
        found = replace(found, onset=_onset(events, count, ends[0]))
        alike = np.ones((len(time), 1))
        return found.fitted(found.exits(events), weight / weight.max(), alike)

    @property
    def n_periods(self) -> int:
        """The number of periods."""
        return int(self.period[-1]) + 1

    @property
    def lengths(self) -> np.ndarray:
        """How long each step lasts. Many events at 0 make one of no length."""
        return np.diff(self.ends, prepend=0)

    @property
    def edges(self) -> np.ndarray:
        """The places at which the periods begin and end, (periods + 1,)."""
        return self.period.searchsorted(np.arange(self.n_periods + 1))

    @property
    def _jumps(self) -> np.ndarray:
        """The share of each step that a curve takes at once."""
        return self.tied if self.has_jumps else np.zeros(len(self.ends))

    def places(self, times: np.ndarray, jumps: np.ndarray | None = None) -> np.ndarray:
        """Count times in steps. Later ones stop at the last end."""
        step = self.ends.searchsorted(times).clip(max=len(self.ends) - 1)
        left, length = self.ends[step] - times, self.lengths[step]
        jump = (self._jumps if jumps is None else jumps)[step]
        passed = 1 - left / np.where(length > 0, length, 1)
        passed = passed ** np.where(step, 1, self.onset) * (1 - jump)
        return np.asarray(step + np.where(left > 0, passed, 1))

    def time_at(self, places: np.ndarray) -> np.ndarray:
        """Undo `places`."""
        step = _step_of(places).clip(0)
        passed = (places - step) / (1 - self._jumps[step]).clip(_LEAST)
        passed = passed.clip(0, 1) ** np.where(step, 1, 1 / self.onset)
        return np.asarray(self.ends[step] - (1 - passed) * self.lengths[step])

    def read_times(self, times: Any, argument: str) -> np.ndarray:
        """Check that a time, or several, lie within the follow-up."""
        given = times if np.ndim(times) else [times]
        if np.asarray(given).dtype == bool:
            raise TypeError(
                f"{argument} must be in the unit of y, and not True or False. For an "
                "array of chances, as from scikit-survival's return_array, pass the "
                "times that you want."
            )
        found = read_quantities(given, len(given), argument)
        if len(bad := found[(found < 0) | (found > self.ends[-1])]):
            raise ValueError(
                f"{argument} must lie from 0 to {self.ends[-1]:.12g}, the longest "
                f"follow-up in fit, got {bad[0]:.12g}. The model knows nothing of "
                "other times. Ask within that range, in the unit of y."
            )
        return found

    def hazard_at(self, time: float) -> tuple[int, float, float]:
        """Return a time's period, its baseline hazard, and the events behind that."""
        step = int(np.argmax((self.ends >= time) & (self.ends > 0)))
        middles = self.n_events.cumsum() - self.n_events / 2
        last = min(step, np.flatnonzero(self.n_events)[-1])
        near = (abs(middles - middles[last]) <= self.reach) & (self.n_events > 0)
        near &= self.period == self.period[step]
        n_events, length = self.n_events[near].sum(), self.lengths[near].sum()
        rise = self.baseline[near].sum()
        # After the last event, the hazard is at most what would give half of another.
        if step > last and 2 * n_events * self.lengths[step] > length:
            n_events, rise, length = 0.5, rise / n_events / 2, self.lengths[step]
        return self.period[step], float(rise / length), n_events

    def exits(self, events: Events) -> np.ndarray:
        """Return each subject's exit. One that outlasts the steps is censored."""
        event = events.event & (events.time <= self.ends[-1])
        last = self.ends[self.n_events > 0][-1]
        time = np.where(event, events.time.clip(max=last), events.time)
        places = self.places(time, self.tied.clip(max=1 - _LEAST))
        return np.where(event, -1, 1) * places.clip(_LEAST)

    def _ties(self, exits: np.ndarray) -> np.ndarray:
        """Return the share of its step that each exit's jump takes, or else 0."""
        return self.tied[_step_of(abs(exits))] * ((exits < 0) & (exits % 1 == 0))

    def fitted(
        self, exits: np.ndarray, weight: np.ndarray, factors: np.ndarray
    ) -> Self:
        """Return the likeliest baseline under `factors`, (subjects, periods or 1).

        A tied event is known only to lie within its jump, as in Prentice and
        Gloeckler's model for grouped times.
        """
        step, ties, n_steps = _step_of(abs(exits)), self._ties(exits), len(self.ends)
        places, column = abs(exits) - ties, self.period.clip(max=factors.shape[1] - 1)
        seen = np.bincount(step, weight * (exits < 0), n_steps)
        at_risk = np.array(
            [
                (weight * factors[:, column[k]]) @ (places - k).clip(0, 1)
                for k in range(n_steps)
            ]
        )
        rows = np.flatnonzero(ties)
        step, weight = step[rows], weight[rows]
        sizes, lived = ties[rows] * factors[rows, column[step]], np.full(len(rows), 0.5)
        for _ in range(_ROUNDS):
            exposure = at_risk + np.bincount(step, weight * sizes * lived, n_steps)
            baseline = seen / exposure.clip(1e-300)
            # The share of its jump that each is expected to have lived through.
            jumps = (sizes * baseline[step]).clip(_LEAST)
            lived = (1 - 1 / exprel(jumps)) / jumps
        return replace(self, baseline=baseline)

    def at_risk(self, exits: np.ndarray) -> AtRisk:
        """Return the person-periods, with each subject's together and in order."""
        step, ties = _step_of(abs(exits)), self._ties(exits)
        last = self.period[step]
        subject, period = np.nonzero(np.arange(self.n_periods) <= last[:, None])
        exposure = self.parts(abs(exits) - ties)[subject, period].clip(_LEAST)
        has_event = (exits < 0)[subject] & (period == last[subject])
        jump = (ties * self.baseline[step])[subject] * has_event
        return AtRisk(subject, period, np.c_[exposure * (1 - 2 * has_event), jump])

    def cut_at(self, step: int) -> Self:
        """Move the nearest edge between periods, so that one begins with this step."""
        edges = self.edges
        edges[1 + abs(edges[1:-1] - step).argmin()] = step
        return replace(self, period=np.arange(self.n_periods).repeat(np.diff(edges)))

    def cumulative(self, times: np.ndarray) -> np.ndarray:
        """Return each period's part of the baseline up to times, (times, periods)."""
        return self.parts(self.places(times))

    def parts(self, places: np.ndarray) -> np.ndarray:
        """Do as `cumulative`, up to places."""
        totals, edges = np.append(0, self.baseline.cumsum()), self.edges
        within = places[:, None].clip(edges[:-1], edges[1:])
        reached = np.interp(within, np.arange(len(totals)), totals)
        return np.asarray(reached - totals[edges[:-1]])

    def variance_within(self, times: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Return the variance that comes from how each period's events fall within it.

        `slopes`, (queries, periods), are on the logs of `cumulative` at the `times`.
        """
        period, n_events = self.period, self.n_events.clip(0.5)
        passed = (self.places(times)[:, None] - np.arange(len(period))).clip(0, 1)
        shares = self.baseline * passed / self.cumulative(times)[:, period].clip(1e-300)
        by_step = np.square(shares) / n_events @ np.eye(self.n_periods)[period]
        own = (by_step - 1 / np.bincount(period, self.n_events)).clip(0)
        return np.asarray((np.square(slopes) * own).sum(axis=1))


def _onset(events: Events, count: np.ndarray, end: float) -> float:
    """Estimate the power by which the first step's events pile up, to a half-octave."""
    inner = events.event & (events.time > 0) & (events.time < end)
    logs = count[inner] @ np.log(end / events.time[inner])
    # Half an event speaks for a constant hazard.
    power = (count[inner].sum() + 0.5) / (logs + 0.5)
    return float(2 ** (np.round(2 * np.log2(power)) / 2))


def _step_of(places: np.ndarray) -> np.ndarray:
    return np.ceil(places).astype(int) - 1


def _even_runs(n_events: np.ndarray, n_runs: int) -> np.ndarray:
    """Label the steps by at most `n_runs` runs of about equally many events."""
    n_events = n_events.clip(max=n_events.sum() / n_runs)
    middles = (n_events.cumsum() - n_events / 2) / n_events.sum()
    run = np.maximum.accumulate((middles * n_runs).astype(int) * (n_events > 0))
    return np.unique(run, return_inverse=True)[1]


def _steps(events: Events, count: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the steps' ends, their events, and the shares tied at the ends."""
    held = counted_cells(events.time, count)
    (follow_up,) = blur([held.max()], held, decimal=True)
    times, tie = np.unique(events.time[events.event], return_inverse=True)
    totals = np.append(0, np.bincount(tie, count[events.event]).cumsum())
    cuts = np.unique(blur(times, held).clip(max=follow_up))
    before, reached = (totals[times.searchsorted(cuts, v)] for v in ("left", "right"))
    n_tied = (reached - before) * (reached - before >= MIN_ROWS)
    least, total = max(MIN_ROWS, totals[-1] / (_MAX_STEPS - 2)), totals[-1]
    chosen, pooled = [], 0.0
    while pooled < total:
        chosen.append(reached.searchsorted(min(pooled + least, total)))
        pooled, size = reached[chosen[-1]], reached[chosen[-1]] - pooled
    if size < MIN_ROWS and len(chosen) > 1:
        # Too few are left for a step. They join the last, which keeps any jump's time.
        del chosen[-1 if n_tied[chosen[-2]] else -2]
        n_tied[chosen[-1]] += total - reached[chosen[-1]]
    n_events = np.diff([0, *reached[chosen[:-1]], total])
    found = np.array([cuts[chosen], n_events, n_tied[chosen] / n_events])
    if found[0, -1] < follow_up:
        found = np.c_[found, [follow_up, 0, 0]]
    return tuple(found)
