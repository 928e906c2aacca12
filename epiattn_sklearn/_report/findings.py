"""All that a report measures, before any of it is worded or drawn."""

from ..metrics._balance import audit, by_part
from ..metrics._calibration import Outcomes
from ..metrics._cells import Partition
from ..metrics._recalibration import intercept_of, slope_of
from . import scores
from .alerts import find_alerts, standings
from .rivals import Rivals, compare_with
from .rows import Groupings, Scored


class Findings:
    """The frames of a `ModelReport`, and what its sentences need besides."""

    def __init__(
        self,
        scored: Scored,
        columns: dict[str, Partition],
        groupings: Groupings,
        rivals: Rivals,
    ) -> None:
        outcomes, n_bins, by_class = scored.outcomes, scores.n_bins(scored), {}
        if scored.classes is not None and len(scored.classes) > 2:
            for k, label in enumerate(scored.classes):
                event = scored.prediction[:, k], scored.truth == k
                by_class[label] = Outcomes(*event, scored.weights, None)
        self.audit = audit(outcomes, columns, n_bins, by_class)
        #: The gain is the constant's loss less the model's.
        self.scores, self.gain = scores.overall(scored)
        self.line = intercept_of(outcomes), slope_of(outcomes)
        self.measures = scores.measures(scored, *self.line)
        self.calibration = by_part(outcomes, outcomes.bins(n_bins))
        self.groups = scores.by_group(scored, groupings)
        self.rivals, self.comparison = rivals, compare_with(scored, rivals)
        self.standings = standings(scored, self.scores, self.gain, rivals)
        self.alerts = find_alerts(scored, self.audit, self.standings[True])
