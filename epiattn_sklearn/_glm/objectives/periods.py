"""How follow-up is cut up, and the hazard that all subjects share.

The baseline hazard is constant within each of some *pieces*, which hold about equally
many events. A subject's factor on it is constant within each of a few *periods*, which
are runs of pieces. A *place* is a time counted in pieces, so it has no unit. A
subject's *exit* is the place where its follow-up ended, negated for an event.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..._base.disclosure import blur, counted_cells
from ..._data.events import Events
from ..._data.vectors import read_quantities

#: The fewest events to aim for in a period and in a piece.
_PERIOD_EVENTS, _PIECE_EVENTS = 30, 15
_MAX_PERIODS, _PIECES_A_PERIOD = 6, 6
#: A place or an exposure is at least this, so that it can carry a sign.
_LEAST = 1e-9


class AtRisk(NamedTuple):
    """A row for each subject and each period that it entered."""

    subject: np.ndarray
    period: np.ndarray
    #: The events that the baseline expects in the row, negated if it has the event.
    exposure: np.ndarray


@dataclass(frozen=True)
class Periods:
    """The arrays are (pieces,)."""

    #: Each piece includes its end. The last is the longest follow-up, rounded up.
    ends: np.ndarray
    period: np.ndarray
    #: Where events are tied at a piece's end, they are taken to lie this far before it.
    lead: np.ndarray
    n_events: np.ndarray
    #: The cumulative hazard that each piece adds: of all subjects pooled, which sets
    #: the exposures, and the baseline that the model's factors multiply.
    pooled: np.ndarray
    baseline: np.ndarray

    @classmethod
    def learn(cls, events: Events, weight: np.ndarray, *, are_counts: bool) -> Self:
        """Cut follow-up at quantiles of the events' times."""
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
        total = weight[event].sum() if are_counts else event.sum()
        n_periods = int(np.clip(total // _PERIOD_EVENTS, 1, _MAX_PERIODS))
        each = np.clip(total // (n_periods * _PIECE_EVENTS), 1, _PIECES_A_PERIOD)
        times, tie = np.unique(time[event], return_inverse=True)
        held = counted_cells(time, weight) if are_counts else time
        weight = weight / weight.max()
        mass = np.bincount(tie, weight[event]) / weight[event].sum()
        # Rounded, so that weights and repeated rows give the same cuts.
        reached, n_pieces = mass.cumsum().round(12), int(n_periods * each)
        last = reached.searchsorted((np.arange(1, n_pieces + 1) / n_pieces).round(12))
        cuts = np.unique(blur(times[last.clip(max=len(times) - 1)], held))
        # Of the cuts that part the events alike, the first is kept.
        last, first = np.unique(
            times.searchsorted(cuts, "right") - 1, return_index=True
        )
        shares = np.diff(reached[last], prepend=0)
        period = ((reached[last] - shares / 2) * n_periods).astype(int)
        ends = np.append(cuts[first[:-1]], blur([time.max()], held, decimal=True))
        found = cls(
            ends,
            np.unique(period, return_inverse=True)[1],
            # As in a life table, ties are spread over the time that led up to them.
            mass[last] / shares / 2 * (ends == times[last]),
            shares * total,
            shares,
            shares,
        )
        hazard = found.rates(found.exits(events), weight, np.ones((len(time), 1)))
        return replace(found, pooled=hazard, baseline=hazard)

    @property
    def n_periods(self) -> int:
        """The number of periods."""
        return int(self.period[-1]) + 1

    @property
    def starts(self) -> np.ndarray:
        """Where each piece begins. Many events at 0 make a piece of no length."""
        return np.append(0.0, self.ends[:-1])

    @property
    def edges(self) -> np.ndarray:
        """The places at which the periods begin and end, (periods + 1,)."""
        return self.period.searchsorted(np.arange(self.n_periods + 1))

    def time_at(self, places: np.ndarray) -> np.ndarray:
        """Undo `places`."""
        knots = np.append(0.0, self.ends)
        return np.asarray(np.interp(places, np.arange(len(knots)), knots))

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

    def piece_at(self, time: float) -> int:
        """Return the piece whose hazard holds at a time."""
        return int(np.argmax((self.ends >= time) & (self.ends > 0)))

    def places(self, times: np.ndarray) -> np.ndarray:
        """Count times in pieces. Later ones stop at the last end."""
        piece = self.ends.searchsorted(times).clip(max=len(self.ends) - 1)
        left, length = self.ends[piece] - times, (self.ends - self.starts)[piece]
        return np.asarray(piece + 1 - left.clip(0) / np.where(length > 0, length, 1))

    def exits(self, events: Events) -> np.ndarray:
        """Return each subject's exit. One that outlasts the pieces is censored."""
        event = events.event & (events.time <= self.ends[-1])
        places = self.places(events.time)
        piece = self.ends.searchsorted(events.time).clip(max=len(self.ends) - 1)
        places -= self.lead[piece] * (event & (events.time == self.ends[piece]))
        return np.where(event, -1, 1) * places.clip(_LEAST)

    def rates(
        self, exits: np.ndarray, weight: np.ndarray, factors: np.ndarray
    ) -> np.ndarray:
        """Return the likeliest baseline under `factors`, (subjects, periods or 1)."""
        places, n_pieces = np.abs(exits), len(self.ends)
        seen = np.bincount(_piece_of(places), weight * (exits < 0), n_pieces)
        column = self.period.clip(max=factors.shape[1] - 1)
        at_risk = [
            (weight * factors[:, column[piece]]) @ (places - piece).clip(0, 1)
            for piece in range(n_pieces)
        ]
        return np.asarray(seen / at_risk)

    def at_risk(self, exits: np.ndarray) -> AtRisk:
        """Return the person-periods, with each subject's together and in order."""
        places = np.abs(exits)
        last = self.period[_piece_of(places)]
        subject, period = np.nonzero(np.arange(self.n_periods) <= last[:, None])
        exposure = self._by_period(self.pooled, places)[subject, period].clip(_LEAST)
        has_event = (exits < 0)[subject] & (period == last[subject])
        return AtRisk(subject, period, np.where(has_event, -exposure, exposure))

    def cumulative(self, times: np.ndarray) -> np.ndarray:
        """Return each period's part of the baseline up to times, (times, periods)."""
        return self._by_period(self.baseline, self.places(times))

    def _by_period(self, rises: np.ndarray, places: np.ndarray) -> np.ndarray:
        totals, edges = np.append(0, rises.cumsum()), self.edges
        within = places[:, None].clip(edges[:-1], edges[1:])
        reached = np.interp(within, np.arange(len(totals)), totals)
        return np.asarray(reached - totals[edges[:-1]])


def _piece_of(places: np.ndarray) -> np.ndarray:
    return np.ceil(places).astype(int) - 1
