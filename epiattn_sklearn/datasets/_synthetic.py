"""Synthetic tasks in which the features that matter in each row are known."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.utils import Bunch, check_random_state

from .._base.arguments import COUNT, integer

Seed = int | np.random.RandomState | np.random.Generator | None
Random = np.random.RandomState | np.random.Generator

# The basic task that each Syn task follows where x11 < 0, and the one elsewhere.
_SYN_BRANCHES = {1: (1, 1), 2: (2, 2), 3: (3, 3), 4: (1, 2), 5: (1, 3), 6: (2, 3)}
# The basic task that each of x1 to x10 belongs to.
_SYN_OWNER = np.array([1, 1, 2, 2, 2, 2, 3, 3, 3, 3])


def make_context_switch(n_samples: int = 10_000, *, random_state: Seed = None) -> Bunch:
    """Generate rows in which a category decides which three numbers matter.

    The columns ``x0`` to ``x15`` are standard normal. The category ``g`` has the
    equally likely levels 0 to 3, and ``h`` has three levels and no effect. Where
    ``g`` is k, let a, b and c be the columns 3k, 3k + 1 and 3k + 2. The log-odds
    are ``(-1)**k * (1.5*a - 2*tanh(2*b) + 2*(abs(c) - 0.8))``.

    Parameters
    ----------
    n_samples : int, default=10_000
        The number of rows.
    random_state : int, RandomState, Generator or None, default=None
        An int gives the same rows on every call. None draws fresh ones.

    Returns
    -------
    Bunch
        data : DataFrame of shape (n_samples, 18)
            The 16 numbers, then ``g`` and ``h`` with dtype ``category``.
        target : Series of shape (n_samples,)
            0 or 1.
        probability : Series of shape (n_samples,)
            The true chance that `target` is 1; no model predicts better.
        relevant : DataFrame of shape (n_samples, 16)
            True for the three numbers that count in the row.

    Examples
    --------
    >>> from epiattn_sklearn.datasets import make_context_switch
    >>> task = make_context_switch(100, random_state=0)
    >>> matters = task.relevant[task.data["g"] == 1].all()
    >>> list(matters.index[matters])
    ['x3', 'x4', 'x5']
    """
    COUNT.check(n_samples, "n_samples")
    rng = _random(random_state)
    x = rng.standard_normal((n_samples, 16))
    g, h = rng.choice(4, n_samples), rng.choice(3, n_samples)
    relevant = np.arange(16) // 3 == g[:, None]
    a, b, c = x[relevant].reshape(n_samples, 3).T
    logit = (-1.0) ** g * (1.5 * a - 2 * np.tanh(2 * b) + 2 * (np.abs(c) - 0.8))
    data = pd.DataFrame(x, columns=[f"x{j}" for j in range(16)]).assign(
        g=pd.Categorical(g, categories=[0, 1, 2, 3]),
        h=pd.Categorical(h, categories=[0, 1, 2]),
    )
    return _task(data, logit, relevant, rng)


def make_syn(
    number: int, n_samples: int = 10_000, *, random_state: Seed = None
) -> Bunch:
    """Generate one of the tasks Syn1 to Syn6 of Yoon, Jordon and van der Schaar.

    The columns ``x1`` to ``x11`` are standard normal, and the target is 1 with
    probability ``1 / (1 + exp(h))``, where h is:

    1. ``x1 * x2``
    2. ``x3**2 + x4**2 + x5**2 + x6**2 - 4``
    3. ``-10 * sin(0.2 * x7) + abs(x8) + x9 + exp(-x10) - 2.4``
    4. that of Syn1 where ``x11 < 0``, else that of Syn2
    5. that of Syn1 where ``x11 < 0``, else that of Syn3
    6. that of Syn2 where ``x11 < 0``, else that of Syn3

    Parameters
    ----------
    number : int
        Which task, from 1 to 6.
    n_samples : int, default=10_000
        The number of rows.
    random_state : int, RandomState, Generator or None, default=None
        An int gives the same rows on every call. None draws fresh ones.

    Returns
    -------
    Bunch
        data : DataFrame of shape (n_samples, 11)
            The columns ``x1`` to ``x11``.
        target : Series of shape (n_samples,)
            0 or 1.
        probability : Series of shape (n_samples,)
            The true chance that `target` is 1; no model predicts better.
        relevant : DataFrame of shape (n_samples, 10)
            True for the columns in the row's formula. ``x11`` is left out, since
            it only chooses the formula.

    Notes
    -----
    The tasks come from "INVASE: Instance-wise Variable Selection using Neural
    Networks" (ICLR 2019). Syn3 is the version behind the published scores, which
    differs from the formula that the papers print.

    Examples
    --------
    >>> from epiattn_sklearn.datasets import make_syn
    >>> task = make_syn(4, 100, random_state=0)
    >>> matters = task.relevant[task.data["x11"] < 0].all()
    >>> list(matters.index[matters])
    ['x1', 'x2']
    """
    integer(1, 6).check(number, "number")
    COUNT.check(n_samples, "n_samples")
    rng = _random(random_state)
    names = [f"x{j}" for j in range(1, 12)]
    x = pd.DataFrame(rng.standard_normal((n_samples, 11)), columns=names)
    formulas = [
        x.x1 * x.x2,
        x.x3**2 + x.x4**2 + x.x5**2 + x.x6**2 - 4,
        -10 * np.sin(0.2 * x.x7) + x.x8.abs() + x.x9 + np.exp(-x.x10) - 2.4,
    ]
    branch = np.where(x.x11 < 0, *_SYN_BRANCHES[number])
    h = np.choose(branch - 1, formulas)
    return _task(x, -h, branch[:, None] == _SYN_OWNER, rng)


def _random(random_state: Seed) -> Random:
    # For None, check_random_state would hand out NumPy's global generator.
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return check_random_state(random_state)


def _task(
    data: pd.DataFrame, logit: np.ndarray, relevant: np.ndarray, rng: Random
) -> Bunch:
    probability = expit(logit)
    target = (rng.random(len(data)) < probability).astype(np.int64)
    return Bunch(
        data=data,
        target=pd.Series(target, name="target"),
        probability=pd.Series(probability, name="probability"),
        relevant=pd.DataFrame(relevant, columns=data.columns[: relevant.shape[1]]),
    )
