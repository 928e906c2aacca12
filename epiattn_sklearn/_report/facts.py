"""What a report states without scoring: columns, constraints and any scorecard."""

import platform
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from .. import __version__
from .._base.batches import sample_by_value
from .._base.disclosure import MIN_ROWS, is_thin
from .._base.messages import some
from .._data.grouping import blurred_ends
from .._estimators.shap_format import cell_text
from .._explain.evidence.result import RelevanceEvidence
from .._network.models.audit import describe_cells
from .._scorecard.bins import Bins
from .._scorecard.frames import to_frame
from .._scorecard.model import ScorecardModel
from .._scorecard.wording import Bin, Wording
from ..plotting._scale import number_text
from ..plotting._style import shorten
from .rows import Scored

_LIBRARIES = ("numpy", "pandas", "scikit-learn", "scipy", "skorch", "torch")
#: The table of columns lists at most this many, the most important.
MAX_LISTED = 200
#: Uncertain cells are looked for in about this many cells, and in 200 rows or more.
_AUDITED_CELLS = 100_000


def check_evidence(evidence: Any, scored: Scored) -> None:
    """Raise unless `evidence` is absent, or about the model's columns."""
    if evidence is None:
        return
    if not isinstance(evidence, RelevanceEvidence):
        raise TypeError(
            "evidence must be the result of relevance_evidence(model, X, y), got "
            f"{type(evidence).__name__}."
        )
    names = scored.fitted.schema.names
    offsets = {names[column] for column in scored.fitted.roles.offsets}
    if odd := sorted((set(evidence.columns.index) ^ set(names)) - offsets):
        raise ValueError(
            f"evidence and the model differ in the columns {some(odd)}. "
            "Pass the result of relevance_evidence for this model."
        )


def data(estimator: Any, scored: Scored) -> list[dict[str, Any]]:
    """Describe each column, the most important first."""
    fitted, lines = scored.fitted, []
    schema, roles = fitted.schema, fitted.roles
    importance = estimator.feature_importances_[schema.positions]
    # An offset was given, and is no finding.
    importance[list(roles.offsets)] = np.nan
    importance /= np.nansum(importance) or 1
    for column in np.argsort(-importance, kind="stable")[:MAX_LISTED]:
        cells, levels = scored.values[:, column], schema.levels[column]
        is_special = np.isin(cells, fitted.grid.special_values(column))
        is_seen = ~np.isnan(cells) & ~is_special
        seen, extent = cells[is_seen], "none"
        if levels is not None:
            extent = f"{len(np.unique(seen[seen >= 0])):,} of {len(levels):,} levels"
            if n_unseen := scored.weights[cells < 0].n_rows:
                extent += f"; an unseen one in {n_unseen:,} of the rows"
        elif len(seen):
            shown = pd.Series(schema.decode_column(column, seen))
            counts = scored.weights.count[is_seen]
            ends = blurred_ends(shown, np.zeros(len(seen)), counts)
            extent = " to ".join(cell_text(np.nan, end) for end in ends)
        if scored.weights[is_special].n_rows >= MIN_ROWS:
            extent += f"; a special value in {scored.weights.mean(is_special):.1%}"
        parts = {
            "feature": roles.features,
            "context": roles.context,
            "offset": roles.offsets,
        }
        lines.append(
            {
                "name": schema.names[column],
                "role": " and ".join(k for k, own in parts.items() if column in own),
                "extent": extent,
                "missing": scored.weights.mean(np.isnan(cells)),
                "training_missing": fitted.histograms[fitted.grid.starts[column]],
                "importance": importance[column],
            }
        )
    return lines


def uncertain_cells(scored: Scored) -> dict[str, Any] | None:
    """Sum up the uncertain cells by column and kind, where the rows are enough."""
    fitted, n_columns = scored.fitted, scored.values.shape[1]
    if fitted.row_model is None:
        return None
    sample = sample_by_value(scored.values, max(200, _AUDITED_CELLS // n_columns))
    cells = pd.DataFrame(describe_cells(fitted, scored.values[sample], fitted.output))
    weights, lines = scored.weights[sample], []
    for _, own in cells.groupby(["column", "kind"]):
        if (among := weights[own["row"].to_numpy()]).n_rows >= MIN_ROWS:
            lines.append(
                {
                    "name": fitted.schema.names[own["column"].iloc[0]],
                    "kind": own["kind"].iloc[0],
                    "share": weights.mean(np.isin(range(len(sample)), own["row"])),
                    "impact": among.mean(own["impact"].to_numpy()),
                }
            )
    lines.sort(key=lambda line: -np.nan_to_num(line["share"] * line["impact"]))
    return {"n_rows": weights.n_rows, "lines": lines[:MAX_LISTED]}


def constraints(scored: Scored) -> list[dict[str, str]]:
    """Describe each column that has a direction or special values."""
    fitted, lines = scored.fitted, []
    for column, direction in enumerate(fitted.roles.directions):
        slots, cells = fitted.grid.special_slots(column), scored.values[:, column]
        special = [
            f"{cell_text(value, float(value))} "
            + (
                f"({scored.weights.mean(cells == value):.1%})"
                if mass
                else "(not seen in training)"
            )
            for value, mass in zip(
                fitted.grid.knots[slots], fitted.histograms[slots], strict=True
            )
            if mass or (cells == value).any()
        ]
        if direction or special:
            words = {1: "may only rise", -1: "may only fall", 0: "may do either"}
            lines.append(
                {
                    "name": fitted.schema.names[column],
                    "direction": words[direction],
                    "special": ", ".join(special) or "none",
                }
            )
    return lines


def settings(layers: list[Any]) -> list[tuple[str, str]]:
    """Name each wrapper from the outside in, with its plain arguments."""
    lines = []
    for layer in layers:
        arguments = layer.get_params(deep=False)
        for name, loss in ("quantile", "quantile"), ("power", "tweedie"):
            if arguments.get("loss", loss) != loss:
                arguments.pop(name, None)
        shown = [
            f"{name}={shorten(' '.join(repr(value).split()), 500)}"
            for name, value in arguments.items()
            if name not in ("estimator", "steps") and value is not None
        ]
        steps = [
            " ".join(repr(step).split()) for _, step in vars(layer).get("steps", ())
        ]
        lines.append((type(layer).__name__, ", ".join(steps[:-1] or shown)))
    return lines


def versions() -> dict[str, str]:
    """Return the versions under which the report is made."""
    ours = {"epiattn-sklearn": __version__, "Python": platform.python_version()}
    return ours | {name: version(name) for name in _LIBRARIES}


def sheet(model: ScorecardModel) -> dict[str, Any]:
    """Return the lines of each term, with their sizes in points, factors or effects."""
    frame, wording, names = to_frame(model), Wording(model.schema), model.schema.names
    size = next(name for name in ("points", "factor", "effect") if name in frame)
    effects = frame["effect"][frame["table"].notna()].to_numpy()
    reach = np.abs(effects).max(initial=0) or 1.0

    def write(effect: float, *, total: bool = False) -> str:
        if np.isnan(effect):
            return ""
        if model.scale:
            return f"{model.scale.whole(effect, total=total):,}"
        if size == "factor":
            return number_text(factor := np.exp(effect), min(factor, 1) / 10)
        return number_text(effect, reach / 10)

    frame["bar"] = frame["effect"] / reach * (-50 if model.scale else 50)
    frame["share"] = frame["weight"] / frame["weight"][0]
    frame["rows"] = [
        "" if np.isnan(n) else f"under {MIN_ROWS}" if is_thin(n) else f"{n:,.0f}"
        for n in frame["rows"]
    ]
    if model.scale:
        frame[["low", "high"]] = frame[["high", "low"]].to_numpy()
    terms, used = [], {*model.roles.offsets}
    for k, own in frame.groupby("table"):
        table, lines = model.tables[int(k)], own.to_dict("records")
        for line in lines:
            places = zip(table.bins, line["cell"], strict=True)
            line["bins"] = [_names(wording, *place) for place in places]
        used.update(table.columns)
        iv = own["iv"].sum(min_count=1) if "iv" in own else np.nan
        terms.append(([names[j] for j in table.columns], iv, lines))
    return {
        "size": size,
        "write": write,
        "intercept": frame.iloc[0],
        "terms": terms,
        "offsets": [names[j] for j in model.roles.offsets],
        "dropped": [name for j, name in enumerate(names) if j not in used],
    }


def _names(wording: Wording, bins: Bins, one: Bin) -> str | list[str]:
    """Return the name of each level, or the words for any other bin."""
    levels: Any = wording.schema.levels[bins.column]
    names = [str(levels[k]).removesuffix(" 00:00:00") for k in one.levels]
    return names or wording.words(bins, one)
