"""A scorecard's tables: bars for a column, and a heat map for a pair."""

import textwrap
from typing import Any

import numpy as np

from .._base.arguments import integer
from .._estimators.base import model_of
from .._scorecard.bins import Bins, Term, by_bin
from .._scorecard.estimators import find_scorecard
from .._scorecard.wording import Wording
from ._common import Axes, Plot, get_grid
from ._scale import Scale, number_text, read_scale
from ._style import BLUE, GREY, VERMILION, plain

_MAX_PANELS, _ACROSS = 48, 3
#: A heat map of more cells than this has no numbers in them.
_NUMBERED_CELLS = 49
#: A pool's names take up to two lines of this many characters.
_LABEL = 32


def plot_scorecard(
    card: Any, *, max_terms: int = 12, scale: str = "output", ax: Axes | None = None
) -> Plot:
    """Draw a scorecard's strongest tables, the columns' first and then the pairs'.

    The columns share one axis and the pairs one range of colours. A line for missing
    values or the like is left out if it has no training rows and was not edited.

    Parameters
    ----------
    card : ScorecardClassifier or ScorecardRegressor
        Fitted: bare, or inside a search or a ``FrozenEstimator``.
    max_terms : int, default=12
        The most tables, up to 48. A quarter of the places are kept for pairs.
    scale : {"output", "factor"}, default="output"
        Effects as they add up, in any `points`, or as factors on the odds or on the
        prediction.
    ax : matplotlib Axes, optional
        A subplot, whose place the panels take; by default a new figure.

    Returns
    -------
    plot : Plot
        Its `data` has the lines of ``card.to_frame()`` for the tables drawn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import ScorecardClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> card = ScorecardClassifier(random_state=0).fit(X, y == 2)
    >>> plot_scorecard(card, max_terms=2).data["term"].nunique()
    2
    """
    integer(1, _MAX_PANELS).check(max_terms, "max_terms")
    card = find_scorecard(card, "plot_scorecard")
    model, output = model_of(card), read_scale(card, None, scale)
    every, wording = model.active or model.tables[:1], Wording(model.schema)
    ranked = sorted(every, key=_size, reverse=True)
    singles, pairs = ([t for t in ranked if len(t.bins) == n] for n in (1, 2))
    n_pairs = min(len(pairs), max(max_terms // 4, max_terms - len(singles)))
    tables = singles[: max_terms - n_pairs] + pairs[:n_pairs]
    edited = set(card.edits_["term"])
    names = [wording.term(table.columns) for table in tables]
    lines = [
        [
            _shown(wording, table, axis, name in edited)
            for axis in range(len(table.bins))
        ]
        for table, name in zip(tables, names, strict=True)
    ]
    across = min(len(tables), _ACROSS)
    heights = [
        max(
            1.6 + _spacing(own[0]) * len(own[0]) + 0.9 * (len(own) - 1)
            for own in lines[at : at + across]
        )
        for at in range(0, len(tables), across)
    ]
    panels = get_grid(ax, len(tables), across, 0.6 + 4.2 * across, heights)
    effects = [
        t.effect[np.ix_(*map(list, own))] for t, own in zip(tables, lines, strict=True)
    ]
    words = output.label("Effect on")
    if model.scale and not output.product:
        effects, words = [*map(model.scale.whole, effects)], "Points"
    reach = {
        n: max((np.abs(v).max() for v in effects if v.ndim == n), default=0) or 1.0
        for n in (1, 2)
    }
    for panel, table, name, own, effect in zip(
        panels, tables, names, lines, effects, strict=True
    ):
        columns = [plain(model.schema.names[j], max_length=24) for j in table.columns]
        (_bars if len(own) == 1 else _heat_map)(panel, effect, reach[len(own)], output)
        panel.set_yticks(range(len(own[0])), own[0].values())
        if own[1:]:
            panel.set_xticks(
                range(len(own[1])), own[1].values(), rotation=35, ha="right"
            )
            panel.set_xlabel(columns[1], fontsize=8)
        panel.tick_params(labelsize=8)
        title = " & ".join(columns) + " (edited)" * (name in edited)
        panel.set_title(title, loc="left", fontsize=9)
    words += f"; {len(tables)} of {len(every)} tables" * (len(tables) < len(every))
    if ax is None:
        panels[0].figure.suptitle(words, fontsize=10)
    else:
        panels[0].set_xlabel(words, fontsize=8)
    data = card.to_frame()
    return Plot(panels[0], data[data["term"].isin(names)])


def _size(table: Term) -> float:
    """Return the mean square of the effect. An edited table's cells count alike."""
    weight = None if np.isnan(table.rows).any() else table.rows
    return float(np.average(table.effect**2, weights=weight))


def _shown(wording: Wording, table: Term, axis: int, is_edited: bool) -> dict[int, str]:
    """Return the label of each line to draw, by its position."""
    bins: Bins = table.bins[axis]
    rows = by_bin(table.rows, axis).sum(axis=1)
    found: dict[int, str] = {}
    for at, line in wording.shown(bins):
        if line.levels:
            levels: Any = wording.schema.levels[bins.column]
            names = ", ".join(plain(levels[k], max_length=24) for k in line.levels[:40])
            rest = f" … ({np.count_nonzero(bins.pools == at):,} in all)"
            label = textwrap.fill(names, _LABEL, max_lines=2, placeholder=rest)
            found.setdefault(at, label)
        elif line.ends or rows[at] != 0 or is_edited:
            found[at] = plain(wording.words(bins, line), max_length=28)
    return found


def _spacing(labels: dict[int, str]) -> float:
    return 0.28 if any("\n" in label for label in labels.values()) else 0.17


def _text(effect: Any, reach: float, output: Scale) -> str:
    if isinstance(effect, np.integer):
        return f"{effect:+,}"
    return (
        f"{np.exp(effect):.2f}"
        if output.product
        else number_text(effect, max(reach, 1) if reach > 0.1 else reach, "+")
    )


def _bars(ax: Axes, effect: np.ndarray, reach: float, output: Scale) -> None:
    places, zero = np.arange(len(effect)), output.show(0.0)
    # Whole numbers are points, of which more mean less risk.
    rises = effect < 0 if effect.dtype.kind == "i" else effect > 0
    colours = [VERMILION if each else BLUE for each in rises]
    bars = ax.barh(places, output.show(effect) - zero, left=zero, color=colours)
    ax.bar_label(bars, [_text(v, reach, output) for v in effect], padding=2, fontsize=7)
    ax.axvline(zero, color=GREY, linewidth=0.8)
    output.mark(ax.xaxis)
    ax.set_xlim(output.show(-1.4 * reach), output.show(1.4 * reach))
    ax.set_ylim(len(effect) - 0.4, -0.6)
    ax.spines[["top", "right"]].set_visible(False)


def _heat_map(ax: Axes, effect: np.ndarray, reach: float, output: Scale) -> None:
    colours = "RdBu" if effect.dtype.kind == "i" else "RdBu_r"
    image = ax.imshow(effect, cmap=colours, vmin=-reach, vmax=reach, aspect="auto")
    if effect.size <= _NUMBERED_CELLS:
        for (y, x), each in np.ndenumerate(effect):
            colour = "white" if abs(each) > 0.6 * reach else "black"
            text = _text(each, reach, output)
            ax.text(x, y, text, ha="center", va="center", fontsize=6, color=colour)
    key = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    ticks = [-reach, 0, reach]
    key.set_ticks(ticks, labels=[_text(v, reach, output) for v in ticks], fontsize=7)
