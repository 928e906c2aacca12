"""`drift_report`, and its word on a certified bound."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr
from scipy.stats import binom
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from ..._base.arguments import is_integer
from ..._base.batches import fixed_sample, sort_keys
from ..._base.estimates import CORRELATED_ROWS
from ..._base.messages import ReliabilityWarning, quiet_of_unseen, some, warn
from ..._data.rows import WeightedRows, means_counts
from ..._estimators.base import read_rows
from ..._estimators.selective import SelectiveClassifier
from ..._estimators.wrappers import resolve
from ..._network.models.audit import audit
from ..._network.models.columns import ENCODED_CELLS
from .chance import (
    Sample,
    design_effects,
    excess,
    n_independent,
    p_value,
    score_drift,
    stability_index,
)
from .histograms import Histogram, of_batch, of_training
from .impact import impacts

#: With no drift, at most this share of reports flags any column.
_FALSE_ALARMS = 0.02
#: A column has drifted if, beyond chance, more than this share of its cells conflict.
_MANY_CONFLICTS = 0.1
#: Impacts and conflicts are measured on this many rows, and on fewer in a wide table.
_SAMPLE_ROWS, _SAMPLE_CELLS = 1024, 40_000


def drift_report(
    model: Any,
    X: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    reference: Any = None,
    reference_weight: Any = None,
    reference_groups: Any = None,
) -> pd.DataFrame:
    """Compare new rows with a model's training rows, column by column.

    It needs no labels and no training rows, since a model keeps their histograms. So
    it cannot see a change in how y depends on X.

    Parameters
    ----------
    model : estimator
        A fitted table classifier or regressor, bare or wrapped, as for `explain`, or
        inside a `CalibratedClassifierCV`.
    X : array-like of shape (rows, columns)
        Rows as `model` takes them. Earlier steps are applied.
    sample_weight : array-like of shape (rows,), optional
        Weights like those given to `fit`, such as exposures. They are counts if the
        model has `frequency_weights`; otherwise only their ratios matter.
    groups : array-like of shape (rows,), optional
        Rows of one group, such as a patient, count as dependent. If `fit` had no
        groups, the training rows are taken to have come in groups like these.
    reference : array-like of shape (earlier rows, columns), optional
        Other rows, such as those on which the model was validated. If given, the
        predictions for X are compared with those for these rows.
    reference_weight, reference_groups : array-like of shape (earlier rows,), optional
        Their weights and groups.

    Returns
    -------
    DataFrame of shape (used columns, 9)
        The drifted columns first, and then by the size of ``impact``.

        - ``psi``: the population stability index.
        - ``gaps``, ``training_gaps``: the share of missing values now, and in training.
        - ``unseen``, ``out_of_range``: the share of rows with a new level, and with a
          number outside the training range.
        - ``conflicts``: the share of rows in which the number is probably wrong, given
          the rest of its row, as after a change of unit or a faulty join. Two columns
          that contradict each other share it. It is NaN for a model that
          `uncertain_cells` does not take.
        - ``impact``: how far the column's change has moved the mean output, on the
          scale of the contributions, and with no cell inferred. Among three or more
          classes it has no sign.
        - ``row_impact``: how far it moves a row's output, on average, up or down.
        - ``drifted``: whether the change is beyond chance, given the size of both
          samples, or over a tenth of the rows conflict. With no drift, at most about
          one report in fifty flags any column.

        For a certified `SelectiveClassifier`, ``attrs`` has the ``coverage`` of these
        rows and ``bound_in_doubt``. With `reference`, it has ``score_drifted``, which
        chance makes true at most one time in fifty, ``score_psi``, and ``score_shift``:
        the change of the mean prediction, or of the second class's mean probability.
        Of more classes, the last two are the largest over them, with no sign.

    Warns
    -----
    ReliabilityWarning
        If a certified bound should no longer be trusted: a column or the score has
        drifted, or the share of rows answered has changed by more than chance.

    Examples
    --------
    $half_of_iris
    >>> from epiattn_sklearn import drift_report
    >>> report = drift_report(model, X[1::2] * [10, 1, 1, 1])
    >>> list(report.index[report["drifted"]])
    ['sepal length (cm)']
    >>> drift_report(model, X[1::4], reference=X[3::4]).attrs["score_drifted"]
    False
    """
    for name, given in ("weight", reference_weight), ("groups", reference_groups):
        if reference is None and given is not None:
            raise ValueError(f"reference_{name} needs its rows, as reference.")
    if reference is not None and groups is not None and reference_groups is None:
        raise ValueError(
            "X has groups, so reference may have them too. Pass reference_groups, with "
            "a different value for each row if its rows are independent."
        )
    found = resolve(model, X, calibrated=True)
    estimator, fitted, table = found.estimator, found.fitted, read_rows(*found.reached)
    are_counts = means_counts(estimator.frequency_weights)
    if sample_weight is None and fitted.support.is_weighted and not are_counts:
        raise ValueError(
            "The training rows had unequal weights, so rows of equal weight may differ "
            "from them with no drift. Pass sample_weight like that of fit, or ones if "
            "these rows need none."
        )
    kept = WeightedRows.read(
        sample_weight, table.n_rows, are_counts=are_counts, groups=groups
    )
    weight = np.bincount(kept.origin, kept.weight, table.n_rows)
    names, rng, keys = fitted.schema.names, np.random.default_rng(0), []

    def chunks() -> Iterator[np.ndarray]:
        size = max(1, ENCODED_CELLS // len(names))
        for values in fitted.schema.encode_chunks(table, size, quiet=True):
            keys.append(sort_keys(values))
            yield values

    def values_at(places: np.ndarray) -> np.ndarray:
        return fitted.schema.encode(table.take(kept.origin[places]), quiet=True)

    training = of_training(fitted, fitted.support.n_rows)
    batch = of_batch(fitted, chunks(), weight, kept.weights.effective)
    order = np.concatenate(keys)[kept.origin].argsort()
    alike = np.full(len(names), np.nan)
    if groups is not None:
        chosen = order[fixed_sample(len(order), CORRELATED_ROWS)]
        alike = kept.weights[chosen].correlations(values_at(chosen))
    effects = design_effects(fitted.support, kept.weights.group_size, alike)
    pairs = list(zip(training, batch, strict=True))
    p_values = [
        p_value(*map(Histogram.discounted, pair, effect), pooled=rule.pooled)
        for pair, effect, rule in zip(
            pairs, effects.T, fitted.schema.columns, strict=True
        )
    ]

    n_sampled = int(np.clip(_SAMPLE_CELLS // len(names), 128, _SAMPLE_ROWS))
    running = np.cumsum(kept.weights.weight[order])
    places = (np.arange(n_sampled) + rng.random(n_sampled)) / n_sampled * running[-1]
    rows = values_at(order[running.searchsorted(places)])
    n_rows = np.clip(kept.weights.effective / effects[1], 1, n_sampled).round()
    conflicts, level = audit(fitted, rows)[1].mean(axis=0), _FALSE_ALARMS / len(names)
    drifted = n_rows * conflicts > binom.isf(level, n_rows, _MANY_CONFLICTS)
    drifted |= np.array(p_values) <= level
    impact, row_impact = impacts(fitted, rows, pairs, drifted, rng)
    report = pd.DataFrame(
        {
            "psi": [stability_index(*pair) for pair in pairs],
            "gaps": [now.shares[0] for now in batch],
            "training_gaps": [then.shares[0] for then in training],
            "unseen": [now.shares[1] for now in batch],
            "out_of_range": [now.beyond for now in batch],
            "conflicts": conflicts,
            "impact": impact,
            "row_impact": row_impact,
            "drifted": drifted,
        },
        index=pd.Index(names, name="column"),
    ).iloc[np.lexsort((-np.abs(impact), ~drifted))]
    # Sums of shares round: an emptied column should read 1.
    shares = ["gaps", "training_gaps", "unseen", "out_of_range"]
    report[shares] = report[shares].round(12)

    if reference is not None:
        then = _scores(model, reference, reference_weight, reference_groups)
        now = _scores(model, X, weight, groups)
        report.attrs |= score_drift(then, now, _FALSE_ALARMS)
    selective, reaching = found.outermost(SelectiveClassifier)
    if selective is not None and selective.certified_:
        _judge_bound(selective, reaching, kept, report)
    return report


def _scores(model: Any, X: Any, weight: Any, groups: Any) -> Sample:
    """Return the predictions, (rows, outputs), of the rows that have weight."""
    found = resolve(model, X, calibrated=True)
    calibrator, reached = found.outermost(CalibratedClassifierCV)
    with quiet_of_unseen():
        if calibrator is not None:
            scores = calibrator.predict_proba(reached)
        else:
            scores = found.fitted.predict(found.values)
    are_counts = found.estimator.frequency_weights
    kept = WeightedRows.read(
        weight,
        len(scores),
        are_counts=are_counts,
        groups=groups,
        argument="reference_weight",
    )
    scores = scores.reshape(len(scores), -1)[kept.origin]
    return scores[:, 1:] if scores.shape[1] == 2 else scores, kept.weights


def _judge_bound(
    model: SelectiveClassifier, X: Any, kept: WeightedRows, report: pd.DataFrame
) -> None:
    """Note in the report whether the rows still look like the calibration rows."""
    with quiet_of_unseen():
        _, mask = model.predict_with_abstain(X, abstain_label=None, return_mask=True)
    answered, counts = ~mask[kept.origin], kept.weights.by_rows()
    coverage, n_rows = counts.mean(answered), n_independent(answered, counts)
    score = excess(model.coverage_, model.n_calibration_, coverage, n_rows)
    signs = []
    if names := list(report.index[report["drifted"]]):
        signs.append(f"{some(names)} {'have' if names[1:] else 'has'} drifted")
    if report.attrs.get("score_drifted"):
        signs.append("the score has drifted")
    if 2 * ndtr(-abs(score)) <= _FALSE_ALARMS:
        signs.append(
            f"it answers {coverage:.1%} of these rows, against {model.coverage_:.1%} "
            "in calibration"
        )
    report.attrs |= {"coverage": coverage, "bound_in_doubt": bool(signs)}
    if not signs:
        return
    message = (
        f"Do not trust SelectiveClassifier's certified bound on these rows: "
        f"{', and '.join(signs)}. Repair the columns, or calibrate again on recent "
        "labelled rows, with the model in a FrozenEstimator."
    )
    at_random = model.cv is None or is_integer(model.cv)
    if names and (isinstance(model.estimator, FrozenEstimator) or not at_random):
        message += (
            " Columns are compared with the training rows, so drift that the "
            "calibration rows already had does not void the bound."
        )
    warn(message, ReliabilityWarning)
