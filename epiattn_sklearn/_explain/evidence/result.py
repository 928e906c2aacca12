"""The result of `relevance_evidence`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from ..._base.estimates import Weights
from ..._base.messages import counted, show
from ..._data.grouping import value_words
from ..._data.tables.lookup import find_columns
from ..._network.models.table import TableModel
from .fold import Fold
from .levels import Levels, describe

_SHOWN_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RelevanceEvidence:
    """The result of `relevance_evidence`.

    It keeps each fold's model and held-out cells, from which `by_level` works.

    Attributes
    ----------
    columns : DataFrame of shape (used columns, 3)
        Indexed by column, the supported first, and then by ``strength``: the standard
        deviation of the column's effect on the output. That is in the refitted models,
        and scaled to fit the rows if they support it. An offset has no row.
        ``p_value`` is before the correction for many tests, and ``supported`` after.
    pairs : DataFrame of shape (pairs, 5)
        ``context``, ``feature`` and the same three, for what the two do beyond their
        separate effects. Two columns that gate each other are one pair. A pair that no
        fold tested has a ``p_value`` of 1.
    findings : list of str
        The same in sentences.
    fdr : float
        The false discovery rate that ``supported`` holds.

    Examples
    --------
    $iris
    >>> from epiattn_sklearn import relevance_evidence
    >>> evidence = relevance_evidence(model, X, y, cv=2, random_state=0)
    >>> list(evidence.by_level(X.columns[0], X.columns[2]))
    ['rows', 'gaps', 'strength', 'direction']
    """

    columns: pd.DataFrame
    pairs: pd.DataFrame
    findings: list[str]
    fdr: float
    _folds: list[Fold]
    _classes: np.ndarray | None

    def by_level(self, context: Any, feature: Any) -> pd.DataFrame:
        """Describe a feature's effect in each level or range of a context column.

        This describes the refitted models, and tests nothing: levels differ by chance
        unless `pairs` supports the pair. If it does, their effects are scaled to fit
        the held-out rows.

        Parameters
        ----------
        context, feature : str
            The columns of one of the `pairs`, in either order.

        Returns
        -------
        DataFrame of shape (levels, 4)
            Indexed by the 32 commonest levels, or by quartile for a quantity of over
            six values, and then by the context's special values and missing ones.
            ``rows`` counts the held-out rows, and ``gaps`` is the share of their
            weight that lacks the feature.
            ``strength`` is the standard deviation of the feature's effect over its
            values there. ``direction`` is 1 if the output rises with the feature, -1
            if it falls, and 0 if neither or if the feature is categorical. Special
            values play no part in it. Among three or more classes it refers to the one
            whose curves differ most, which is ``attrs["class"]``.
        """
        levels, label = levels_of(self, context, feature)
        if label is not None:
            levels.table.attrs["class"] = label
        return levels.table

    def _caption(self) -> str:
        weight = np.concatenate([fold.weight for fold in self._folds])
        rows = counted(len(weight), f"held-out {refit_of(self).objective.row_name}")
        if (n_effective := round(Weights.of(weight).effective)) < len(weight):
            rows += f", whose weights give an effective size of {n_effective:,},"
        return (
            f"Evidence from {rows} in "
            f"{counted(len(self._folds), 'fold')}, at a false discovery rate of "
            f"{self.fdr:g}"
        )

    def _tables(self, write: Callable[..., str]) -> Iterator[tuple[str, str]]:
        # A regressor's strengths are in y's units, which may be tiny or huge.
        in_units = partial(value_words, digits=3)
        strength = in_units if self._classes is None else "{:.3f}".format
        formats = {"strength": strength, "p_value": "{:.2g}".format}
        frames = {"Columns": self.columns.reset_index(), "Pairs": self.pairs}
        for title, frame in frames.items():
            if len(frame) > _SHOWN_ROWS:
                title += f", the first {_SHOWN_ROWS} of {len(frame):,}"
            if len(frame):
                yield title, write(frame[:_SHOWN_ROWS], index=False, formatters=formats)

    def __repr__(self) -> str:
        findings = "\n".join(f"- {sentence}" for sentence in self.findings)
        tables = map("\n".join, self._tables(pd.DataFrame.to_string))
        return "\n\n".join([f"{self._caption()}\n{findings}", *tables])

    def _repr_html_(self) -> str:
        findings = "".join(f"<li>{escape(text)}</li>" for text in self.findings)
        parts = self._tables(pd.DataFrame.to_html)
        tables = "".join(f"<p>{title}</p>{table}" for title, table in parts)
        # The classes keep a notebook from reading dollar signs as formulas.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p>{self._caption()}</p><ul>{findings}</ul>{tables}</div>"
        )


def refit_of(evidence: RelevanceEvidence) -> TableModel:
    """Return one of the refitted models, which knows the unit and the levels."""
    return evidence._folds[0].model  # noqa: SLF001


def levels_of(
    evidence: RelevanceEvidence, context: Any, feature: Any
) -> tuple[Levels, Any]:
    """Describe a pair, and name the class described if there are three or more."""
    # A survival model's time is context, and no column.
    pairs = evidence.pairs[["context", "feature"]].to_numpy().ravel("F")
    names = list(dict.fromkeys([*evidence.columns.index, *pairs]))
    among = "a column that the model reads"
    (first,) = find_columns([context], names, "context", among=among)
    (second,) = find_columns([feature], names, "feature", among=among)
    folds, classes = evidence._folds, evidence._classes  # noqa: SLF001
    if not any(frozenset((names[first], names[second])) in f.pairs for f in folds):
        raise ValueError(
            f"{show(context)} and {show(feature)} are no pair: no fold's model has "
            "either as context for the other. Choose a row of pairs, or name the "
            "estimator's context_columns and feature_columns."
        )
    levels = describe(folds, names[first], names[second])
    if classes is None or len(classes) < 3:
        return levels, None
    return levels, classes.tolist()[levels.output]
