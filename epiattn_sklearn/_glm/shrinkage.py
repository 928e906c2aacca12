"""How far to shrink each term, by empirical Bayes.

A term's prior variance is one of a ladder, from none to huge. How common each rung is
among the terms is learned from them all. So where few columns matter, those keep their
size and the others go. Where many matter a little, all are shrunk alike, as by ridge.
"""

import numpy as np
from scipy.special import softmax

#: The base rates of the rungs count as this many terms.
_BASE_TERMS = 8.0
_N_RUNGS = 24
#: The base rates of no effect at all: of a line or levels, and of bends.
_NONE, _NO_BENDS = 0.2, 0.7
#: A term that keeps this many times what it loses then loses only half as much.
_CLEAR = 5.0
#: The top rung, which is also the variance of a coefficient that is not shrunk.
FLAT = 100.0


class Shrinkage:
    """The prior variances of coefficients that come in terms of these `sizes`."""

    def __init__(self, sizes: np.ndarray, is_bends: np.ndarray, n_free: int) -> None:
        self.starts, self.sizes = np.cumsum(sizes) - sizes, sizes
        self.is_bends, self.n_free = is_bends, n_free

    def variances(
        self, precision: np.ndarray, z2: np.ndarray, information: float
    ) -> np.ndarray:
        """Return variances that shrink each coefficient about to its posterior mean.

        `precision` and `z2`, the squared z, say what the rows alone know of each.
        `information` is the precision of a standardised line that is unlike all others.
        """
        ladder = np.geomspace(min(1e-3 / information, 1e-3), FLAT, _N_RUNGS)
        ladder[0] *= 1e-3
        ratio = precision[:, None] * ladder
        kept = ratio / (1 + ratio)
        each = (z2[:, None] * kept - self.n_free * np.log1p(ratio)) / 2
        evidence = np.add.reduceat(each, self.starts)

        # The base rates peak at effects of about three standard errors.
        signal = ladder * information
        base = 0.1 + signal / (4 + signal) * (signal.clip(10) / 10) ** -0.35
        base[0] = 0
        posterior = np.empty(evidence.shape)
        for own, none in ((~self.is_bends, _NONE), (self.is_bends, _NO_BENDS)):
            prior = (1 - none) * base / base.sum()
            prior[0] = none
            likelihood, rates = softmax(evidence[own], axis=1), prior
            for _ in range(30):
                counts = rates * (likelihood.T @ (1 / (likelihood @ rates)))
                rates = (counts + _BASE_TERMS * prior) / (own.sum() + _BASE_TERMS)
            posterior[own] = likelihood * rates / (likelihood @ rates)[:, None]
        posterior = posterior.repeat(self.sizes, axis=0)
        odds = (posterior * kept).sum(axis=1) / (posterior / (1 + ratio)).sum(axis=1)
        # A posterior mean would take a tenth off an effect of four standard errors.
        odds *= 1 + odds / _CLEAR
        return np.asarray(odds / precision).clip(ladder[0], FLAT)
