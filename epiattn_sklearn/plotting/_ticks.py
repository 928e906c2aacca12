"""Where a logarithmic axis of factors has its ticks."""

from typing import Any

import numpy as np
from matplotlib import ticker

#: A tick nearer to 1 than this share of the axis would collide with its label.
_APART = 0.08
_BELOW = np.array(
    [1e-6, 1e-3, 0.01, 0.1, 0.2, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99]
)
_ABOVE = np.array([1e6, 1e3, 100, 10, 5, 2, 1.5, 1.3, 1.2, 1.1, 1.05, 1.02, 1.01])


class FactorLocator(ticker.Locator):
    """Round numbers, with one on each side of 1 wherever the axis has room for it."""

    def __call__(self) -> Any:
        assert self.axis is not None
        return self.tick_values(*self.axis.get_view_interval())

    def tick_values(self, vmin: float, vmax: float) -> Any:
        """Return the ticks between two limits."""
        low, high = sorted((vmin, vmax))
        usual: ticker.Locator = ticker.LogLocator(numticks=7)
        if high < 4 * low:
            usual = ticker.MaxNLocator(5, steps=[1, 2, 5, 10])
        elif high < 300 * low:
            usual = ticker.LogLocator(subs=(1, 2, 5), numticks=9)
        ticks = [v for v in usual.tick_values(low, high) if low <= v <= high]
        room = _APART * np.log(high / low)
        for side, rounds in (-1, _BELOW), (1, _ABOVE):
            inside = rounds[(rounds >= low) & (rounds <= high)]
            if low < 1 < high and not (side * np.log(ticks) > 1e-9).any():
                ticks += [v for v in inside[:1] if abs(np.log(v)) >= room]
        return np.sort(ticks)

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        """Keep the limits positive, as a logarithmic axis needs."""
        usual = ticker.LogLocator()
        usual.set_axis(self.axis)
        return usual.nonsingular(v0, v1)
