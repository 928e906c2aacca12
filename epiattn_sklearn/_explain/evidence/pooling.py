"""`relevance_evidence`: the folds' tests, pooled and corrected for their number."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from scipy.stats import false_discovery_control, norm
from sklearn.base import is_classifier
from sklearn.utils.parallel import Parallel, delayed

from ..._base.arguments import NONE, RULES, SHARE, Rule, is_integer
from ..._base.messages import progress
from ..._data.rows import WeightedRows
from ..._data.tables.table import as_table
from ..._estimators.table import TableEstimator
from ..._estimators.wrappers import resolve
from ..observations import stratified
from .fold import Claim, Fold
from .levels import write_findings
from .refits import Observations, carried_over, make_splits, run_fold, template_of
from .result import RelevanceEvidence
from .trial import check_size

_JOBS = NONE | Rule("an integer other than 0", lambda v: is_integer(v) and v != 0)
_ABSENT = Claim(0.0, np.nan)
#: The GLM's share of a column's chance of a false finding. Held-out rows get the rest.
_GLM_SHARE = 0.75


def relevance_evidence(
    model: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    cv: Any = 5,
    groups: Any = None,
    fdr: float = 0.1,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> RelevanceEvidence:
    """Test which columns matter, and which context changes which feature's effect.

    A clone of the model is fitted in each fold. What it learned about each column and
    each pair is then tested on the rows that it has not seen. Given enough rows, each
    column's line or levels are also tested in a GLM on all of them.

    - A *column* is supported if it adds to what the other columns tell, by its own
      term or through the gates of others. Near copies can therefore hide one another.
    - A *pair* is supported if its joint effect is more than the sum of a curve in each
      column, on the scale of the output: log-odds for a classifier, and for a
      regressor y's units, or logs under a log link.
    - Each clone chooses its own default context, without its held-out rows. To test
      certain pairs, name `context_columns` and `feature_columns`.
    - A survival model has the context ``"time"``, and a supported pair with it is a
      hazard ratio that changes. Its held-out rows are subjects in each period.

    An `offset_column` is taken as known: it is not tested, and the others must add to
    it.

    Parameters
    ----------
    model : estimator
        A table estimator, fitted or not, bare or wrapped. It is not changed. All steps
        of a Pipeline are refitted. Of a fitted search, the best estimator is refitted;
        an unfitted one is run in each fold. The estimator may read up to 1,000
        columns, or with three or more classes 1,000 divided by their number. Context
        columns times features may be 40,000, which is 200 that all gate each other.
    X, y : array-like of shape (rows, columns), and of shape (rows,)
        All the rows, as `model` takes them, and their targets.
    sample_weight : array-like of shape (rows,), optional
        As in ``fit``, such as the exposure of each rate. They are counts if the model
        has `frequency_weights`; otherwise only their ratios matter. A row of weight 0
        is as if absent.
    cv : int, splitter or list of splits, default=5
        An integer gives shuffled folds, stratified by any classes. No row may be held
        out twice. Each fold tests on at least 10 rows, and on at most 20,000.
    groups : array-like of shape (rows,), optional
        Rows of one group, such as a patient, stay in one fold and count as one
        observation.
    fdr : float, default=0.1
        The expected share of false findings to allow among the supported columns,
        and among the supported pairs.
    n_jobs : int, optional
        Folds to fit at once. -1 uses every core.
    random_state : int, RandomState or Generator, optional
        Draws the folds, and seeds each part of `model` that has no seed of its own.

    Returns
    -------
    RelevanceEvidence
        With ``columns``, ``pairs``, ``findings`` and ``by_level``.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from epiattn_sklearn import EpiAttentionClassifier, relevance_evidence
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"dose": rng.normal(size=600), "ward": ["a", "b"] * 300})
    >>> y = 3 * X.dose * (X.ward == "a") > rng.logistic(size=600)
    >>> model = EpiAttentionClassifier(n_estimators=1, max_iter=15)
    >>> relevance_evidence(model, X, y, cv=2, random_state=0).pairs.iloc[0, :2].tolist()
    ['ward', 'dose']
    """
    SHARE.check(fdr, "fdr")
    _JOBS.check(n_jobs, "n_jobs")
    RULES["random_state"].check(random_state, "random_state")
    template, searched = template_of(model)
    table = as_table(X)
    estimator = resolve(template, need="nothing").estimator
    kept = WeightedRows.read(
        sample_weight,
        table.n_rows,
        are_counts=estimator.frequency_weights,
        groups=groups,
    ).repeated(table.n_columns, at_random=True)
    y, strata = stratified(estimator, y, kept)
    classes = np.unique(y) if is_classifier(estimator) else None
    # Where the model reads every column, its width is known before any fit.
    chosen = getattr(template, "feature_columns", None)
    if isinstance(template, TableEstimator) and chosen is None:
        n_outputs = 1 if classes is None or len(classes) < 3 else len(classes)
        are_context = not hasattr(template, "context_columns")
        check_size(table.n_columns, n_outputs, are_context * table.n_columns**2)
    if (groups := kept.groups) is not None:
        groups = np.unique(groups, return_inverse=True)[1]
    weight = None if (kept.weight == 1).all() else kept.weight
    rows = Observations(kept.take(table.data), y, weight, groups)
    cv = carried_over(cv, kept.origin, table.n_rows)

    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1)
    rng = np.random.default_rng(random_state)
    splits = make_splits(cv, rows.X, strata, groups, int(rng.integers(2**31)))
    seeds = rng.integers(2**31, size=len(splits)).tolist()
    jobs = (
        delayed(run_fold)(template, rows, split, seed, split is splits[-1])
        for split, seed in zip(splits, seeds, strict=True)
    )
    # In rounds, for the progress bar: not every backend can yield results as they come.
    rounds = iter(lambda: list(islice(jobs, effective_n_jobs(n_jobs))), [])
    results = chain.from_iterable(map(Parallel(n_jobs), rounds))
    outcomes = list(progress(results, "Folds", len(splits)))
    folds, glm = [fold for fold, _ in outcomes], outcomes[-1][1]

    columns, pairs = _columns(folds, glm, fdr), _pairs(folds, fdr)
    found = pairs.loc[pairs["supported"], ["context", "feature"]].to_numpy()
    folds = [fold.amended_for(map(frozenset, found)) for fold in folds]
    predicts = _p_value([fold.overall for fold in folds], folds) <= fdr / 2
    is_copy = glm["is_copy"].reindex(columns.index, fill_value=False)
    copies = list(columns.index[is_copy & ~columns["supported"]])
    return RelevanceEvidence(
        columns=columns,
        pairs=pairs,
        findings=write_findings(
            columns, pairs, folds, classes, copies, predicts=predicts, searched=searched
        ),
        fdr=float(fdr),
        _folds=folds,
        _classes=classes,
    )


def _p_value(z: Sequence[float], folds: Sequence[Fold]) -> float:
    """Pool one z from each fold. A fold that made no test counts as 0."""
    if np.isnan(z).all():
        return 1.0
    rows = np.array([len(fold.values) for fold in folds])
    pooled = np.nan_to_num(z) @ np.sqrt(rows / rows.sum())
    # Each fold's model has learned the others' noise. Any chance agreement of two
    # folds thus counts in both, which doubles the variance.
    return float(norm.sf(pooled / np.sqrt(min(len(folds), 2))))


def _verdicts(
    claims: list[list[Claim]], folds: Sequence[Fold], fdr: float, glm: Any = None
) -> dict[str, np.ndarray]:
    """Judge effects by their claims in each fold and any tests in a `glm`."""
    p_values = np.array([_p_value([c.z for c in each], folds) for each in claims])
    line, size = (np.nan, np.nan) if glm is None else glm.to_numpy().T
    # Simes's rule with unequal shares, which is NaN where the GLM made no test.
    either = np.minimum(line / _GLM_SHARE, p_values / (1 - _GLM_SHARE))
    both = np.minimum(either, np.maximum(line, p_values))
    p_values = np.where(np.isnan(both), p_values, both)
    supported = false_discovery_control(p_values) <= fdr
    strength = np.array(list(map(_strength, claims, supported)))
    return {
        "strength": np.fmax(strength, size * supported),
        "p_value": p_values,
        "supported": supported,
    }


def _strength(claims: list[Claim], is_supported: bool) -> float:
    """Return an effect's size: in the held-out rows, if those show that it is real.

    A model may have an effect's shape right, and still shrink it to nearly nothing.
    """
    if not is_supported:
        return float(np.mean([c.strength for c in claims]))
    sizes = [c.strength * c.factor for c in claims if not np.isnan(c.z)]
    return max(float(np.mean(sizes or 0)), 0.0)


def _ranked(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.sort_values(["supported", "strength"], ascending=False, kind="stable")


def _columns(folds: Sequence[Fold], glm: pd.DataFrame, fdr: float) -> pd.DataFrame:
    # An earlier step may put out different columns in different folds.
    names = list(dict.fromkeys(name for fold in folds for name in fold.columns))
    claims = [[fold.columns.get(name, _ABSENT) for fold in folds] for name in names]
    index = pd.Index(names, name="column")
    glm = glm.reindex(index)[["p_value", "strength"]]
    return _ranked(pd.DataFrame(_verdicts(claims, folds, fdr, glm), index))


def _pairs(folds: Sequence[Fold], fdr: float) -> pd.DataFrame:
    """Judge every pair that a model could have learned, screened in or not.

    One fold's screening has seen the rows that another tests on, so counting only the
    screened pairs would overstate the evidence.
    """
    gating: Counter[tuple[str, str]] = Counter()
    few_values = set()
    for fold in folds:
        gating.update(fold.gating)
        schema = fold.model.schema
        for name, levels, cells in zip(
            schema.names, schema.levels, fold.values.T, strict=True
        ):
            if levels is not None or len(np.unique(cells[~np.isnan(cells)])) <= 2:
                few_values.add(name)
    # Of two columns that gate each other, the one with levels reads best as context.
    named: dict[frozenset[str], tuple[str, str]] = {}
    for pair in sorted(gating, key=lambda p: (p[0] not in few_values, -gating[p])):
        named.setdefault(frozenset(pair), pair)
    claims = [[fold.pairs.get(pair, _ABSENT) for fold in folds] for pair in named]
    frame = pd.DataFrame(list(named.values()), columns=["context", "feature"])
    return _ranked(frame.assign(**_verdicts(claims, folds, fdr))).reset_index(drop=True)
