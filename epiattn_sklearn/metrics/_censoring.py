"""Whether an event happens by a horizon, where some subjects are lost before it."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .._base.estimates import UNKNOWN, Estimate, Weights, binomial
from .._data.events import Events
from ._balance import cell_means
from ._calibration import Outcomes


class KaplanMeier:
    """The product-limit estimate. Its arrays follow the distinct `times`."""

    def __init__(self, events: Events, weights: Weights) -> None:
        self.events, self.weights = events, weights
        self.times, self.place = np.unique(events.time, return_inverse=True)
        self.leaving = np.bincount(self.place, weights.weight)
        self.failing = np.bincount(self.place, weights.weight * events.event)
        self.at_risk = self.leaving[::-1].cumsum()[::-1]
        self.survival = (1 - self.failing / self.at_risk).clip(0).cumprod()

    @property
    def followed(self) -> np.ndarray:
        """The chance of not having been censored. At one time, events come first."""
        able = (self.at_risk - self.failing).clip(1e-300)
        return np.asarray((1 - (self.leaving - self.failing) / able).clip(0).cumprod())

    def risk(self, horizon: float, level: float = 0.95) -> Estimate:
        """Return the chance of the event by then, or NaN if none is followed so long.

        The interval is Clopper and Pearson's, on the effective number of rows that
        Greenwood's variance implies.
        """
        n_times = self.times.searchsorted(horizon, "right")
        left = np.append(1, self.survival)[n_times]
        if self.times[-1] < horizon and left > 1e-12:
            return UNKNOWN
        event, time = self.events
        n_rows = self.weights[(time >= horizon) | event].effective
        own = np.zeros(len(time))
        if 1e-12 < left < 1:
            able = (self.at_risk - self.failing)[:n_times]
            steps = np.append(
                0, (self.failing / self.at_risk)[:n_times] / able
            ).cumsum()
            place = self.place.clip(max=n_times - 1)
            own = (event & (time <= horizon)) / able[place] - steps[place + 1]
            n_rows = (1 - left) / left / (self.weights.squares @ own**2)
        n_rows /= self.weights.design_effect(own, level)
        return Estimate(1 - left, *map(float, binomial(1 - left, n_rows, level)))


class Censored(Outcomes):
    """Predicted risks by a horizon. `observed` says that the event was seen by then."""

    def __init__(
        self, predicted: np.ndarray, events: Events, horizon: float, weights: Weights
    ) -> None:
        seen = events.event & (events.time <= horizon)
        super().__init__(predicted, seen, weights, None)
        self.events, self.horizon, self.seen = events, horizon, seen

    def __getitem__(self, rows: Any) -> "Censored":
        events = self.events.take(rows)
        return Censored(self.predicted[rows], events, self.horizon, self.weights[rows])

    def share(self, level: float = 0.95) -> Estimate:
        """Return Kaplan and Meier's chance of the event by the horizon."""
        return KaplanMeier(self.events, self.weights).risk(self.horizon, level)

    @cached_property
    def inverse(self) -> np.ndarray:
        """Graf's factor on each row: 1 over its chance of a known outcome, or 0."""
        time, horizon = self.events.time, self.horizon
        if time.max() == horizon:
            # A study that ends at the horizon knows the outcome of all who reach it.
            time = np.where(~self.seen & (time == horizon), np.inf, time)
        curve = KaplanMeier(Events(self.events.event, time), self.weights)
        place = curve.times.searchsorted(time.clip(max=horizon), "right")
        chance, is_known = np.append(1, curve.followed)[place], time > horizon
        return np.asarray((self.seen | is_known) / chance.clip(1e-300))

    @cached_property
    def known(self) -> Weights:
        """The weights under which the known outcomes stand for all."""
        weight, risk = self.weights.weight * self.inverse, self.share().value
        # Censorings tied with events would leave the events' share a little high.
        totals = np.bincount(self.seen, weight, 2).clip(1e-300)
        shares = np.nan_to_num([1 - risk, risk]) / totals
        weight = weight * shares[self.seen.astype(int)]
        return replace(self.weights, weight=weight / (weight.max() or 1))


@cell_means.register
def _(outcomes: Censored, members: Any, levels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Use each cell's own Kaplan-Meier curve, as censoring may differ between cells."""
    by_cell = members.tocsr()
    cells = (outcomes[rows] for rows in np.split(by_cell.indices, by_cell.indptr[1:-1]))
    lines = [
        (cell.weights.mean(cell.predicted), *cell.share(level))
        for cell, level in zip(cells, levels, strict=True)
    ]
    return tuple(np.transpose(lines))
