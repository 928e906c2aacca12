"""All that a report measures, before any of it is worded or drawn."""

from dataclasses import dataclass

import pandas as pd

from .._base.estimates import Estimate
from ..metrics._audit import Audit, audit
from ..metrics._balance import by_part
from ..metrics._calibration import Outcomes
from ..metrics._cells import Partition
from ..metrics._recalibration import intercept_of, slope_of
from . import scores
from .alerts import find_alerts, standings
from .rivals import Rivals, compare_with
from .rows import Groupings, Scored


@dataclass(frozen=True, kw_only=True)
class Findings:
    """The frames of a `ModelReport`, and what its sentences need besides."""

    scores: pd.DataFrame
    #: The constant's loss less the model's.
    gain: Estimate
    #: Sentences on the constant and the rivals, by whether the model does worse.
    standings: dict[bool, list[str]]
    #: The calibration intercept and slope.
    line: tuple[Estimate, Estimate]
    measures: pd.DataFrame
    calibration: pd.DataFrame
    audit: Audit
    groups: pd.DataFrame
    rivals: Rivals
    comparison: pd.DataFrame
    alerts: pd.DataFrame


def measure(
    scored: Scored, cells: dict[str, Partition], groupings: Groupings, rivals: Rivals
) -> Findings:
    """Score the rows, and test all that could be wrong."""
    outcomes, n_bins, by_class = scored.outcomes, scores.n_bins(scored), {}
    if scored.classes is not None and len(scored.classes) > 2:
        by_class = {
            label: Outcomes(p, scored.truth == k, scored.weights, None)
            for k, (label, p) in enumerate(
                zip(scored.classes, scored.prediction.T, strict=True)
            )
        }
    tests = audit(outcomes, cells, n_bins, by_class)
    table, gain = scores.overall(scored)
    line = intercept_of(outcomes), slope_of(outcomes)
    verdicts = standings(scored, table, gain, rivals)
    return Findings(
        scores=table,
        gain=gain,
        standings=verdicts,
        line=line,
        measures=scores.measures(scored, *line),
        calibration=by_part(outcomes, outcomes.bins(n_bins)),
        audit=tests,
        groups=scores.by_group(scored, groupings),
        rivals=rivals,
        comparison=compare_with(scored, rivals),
        alerts=find_alerts(scored, tests, verdicts[True]),
    )
