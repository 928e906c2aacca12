"""The figure of one row's contributions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from .._base.arguments import COUNT, check_row, one_of
from .._base.messages import counted, show
from .._data.tables.lookup import find_columns
from .._data.tables.table import take_rows
from .._estimators.explanation import Explanation, given_cells, values_of
from .._estimators.shap_format import as_inferred, cell_text
from .._estimators.wrappers import resolve
from .._explain.effects import Bands
from .._explain.intervals import has_class_weights, row_intervals
from .._explain.shapley import read_background, shapley_values
from .._network.models.interface import AdditiveModel
from ._common import Axes, Plot, get_axes, label_rows
from ._scale import Scale, number_text, read_scale
from ._style import BLUE, GREY, VERMILION, plain

#: Fewer rows give no base rate.
_LEAST_REFERENCE = 20
#: A step in probability is small below this share of the largest step.
_SMALL = 0.05
#: Steps are stretched at most this much to span a row's distance from the base rate.
_STRETCH = 4
#: A base rate is a mean over at most this many rows.
_REFERENCE_ROWS = 20_000


def plot_waterfall(
    model: Any,
    X: Any,
    *,
    row: int = 0,
    label: Any = None,
    max_columns: int = 12,
    scale: str = "output",
    reference: Any = None,
    names: Mapping[Any, str] | None = None,
    ax: Axes | None = None,
) -> Plot:
    """Draw how one row's contributions lead to its output, beside their gates.

    A whisker is the 95% confidence interval of a column's effect in this row, drawn
    round the end of its bar. The title has that of the prediction. An inferred cell is
    labelled as such, and has no whisker.

    Parameters
    ----------
    $model
    $rows
    row : int, default=0
        The position of the row to draw.
    label : class label, optional
        The class whose output is drawn: by default the second of two, or else the
        predicted one.
    max_columns : int, default=12
        How many of the largest contributions to draw. The rest share one bar.
    scale : {"output", "probability", "factor"}, default="output"
        "probability" starts from the base rate, the mean probability of the reference
        rows. Its bars are in proportion to the impacts that `reasons` gives against
        those rows; near the base rate, one may belong to no column. Small steps are
        pooled, and the gates left out. "factor" draws what the prediction is multiplied
        by under a log link, or the odds for two classes.
    reference : array-like of shape (reference rows, columns), optional
        For "probability": at least 20 rows, by default `X`. Of more than 20,000, a
        fixed sample is used.
    names : dict, optional
        Readable names, by column.
    $ax_and_returned_plot
        Its `data` has each bar's `value` as text, `contribution` and `relevance`, and
        the running total at its `start` and `end`, and the contribution's `low` and
        `high`. For "probability", the contribution and the totals are probabilities,
        with no intervals. For "factor", the totals are products, and there is a column
        `factor`.

    Examples
    --------
    $iris
    >>> list(plot_waterfall(model, X, row=7).data)
    ['value', 'contribution', 'relevance', 'start', 'end', 'low', 'high']
    """
    COUNT.check(max_columns, "max_columns")
    one_of("output", "probability", "factor").check(scale, "scale")
    row = check_row(row, X.shape[0] if hasattr(X, "shape") else len(X))
    resolved = resolve(model, take_rows(X, [row]))
    estimator, one = resolved.reached
    explanation, as_risk = estimator.explain(one), scale == "probability"
    probability = getattr(explanation, "probability", None)
    if as_risk and probability is None:
        raise ValueError("A regressor has no probability to draw. Leave scale out.")
    if reference is not None and not as_risk:
        raise ValueError("reference serves only scale='probability'. Pass that too.")
    best = 0 if probability is None else int(probability[0].argmax())
    output = read_scale(estimator, label, "output" if as_risk else scale, best)
    readable = _readable(names, explanation.columns)

    bands, values = Bands(resolved.fitted), values_of(explanation)
    data = pd.DataFrame(
        {
            "value": list(map(cell_text, values[0], given_cells(explanation)[0])),
            "contribution": output.pick(explanation.contributions[0], 1),
        },
        index=explanation.columns,
    ).assign(relevance=explanation.relevance.iloc[0])
    inferred = explanation.inferred.iloc[0]
    data.loc[inferred, "value"] = data["value"].map(as_inferred)
    data["label"] = [
        f"{plain(name, max_length=40)} = {plain(value, max_length=32 if long else 20)}"
        for name, value, long in zip(readable, data["value"], inferred, strict=True)
    ]
    if as_risk:
        given = X if reference is None else reference
        others = read_background(model, given, "reference", _REFERENCE_ROWS)
        sample = read_background(model, given, "reference")
        start, steps, rest = _risks(bands.model, explanation, others, sample, output)
        data = data.iloc[steps.index].assign(contribution=steps.to_numpy())
        large = np.flatnonzero(steps.abs() >= _SMALL * steps.abs().max())
        data = _pooled(data, min(max_columns, large[-1] + 1))
        if abs(rest) > 1e-9:
            data = _with_bar(data, "averaging over rows", rest)
        # Random gates average probabilities, which no sum of terms quite gives.
        end = explanation.probability[0, output.position]
        if abs(rest := end - start - data["contribution"].sum()) > 1e-9:
            data = _with_bar(data, "averaging over draws", rest)
        data = data.iloc[_within_bounds(start, data["contribution"].tolist())]
    else:
        start = output.pick(explanation.intercept, 0)
        data = data.sort_values("contribution", key=abs, ascending=False)
        data = _pooled(data, max_columns)
    ends = start + data["contribution"].cumsum()
    data = data.assign(
        start=output.show(ends - data["contribution"]), end=output.show(ends)
    )

    ax = get_axes(ax, size=(8.0, 1.7 + 0.3 * len(data)))
    if as_risk:
        title = _draw_risks(ax, data, len(others))
        of_class = plain(estimator.classes_[output.position], max_length=30)
        ax.set_xlabel(f"Probability of class {of_class}")
    else:
        reach = _reach(bands, values, data.index, output)
        data[["low", "high"]] = reach + data[["contribution"]].to_numpy()
        if scale == "factor":
            data["factor"] = np.exp(data["contribution"])
        title = _draw_terms(ax, data, reach, explanation, output)
    if bands.covariance is not None and not has_class_weights(estimator):
        title += _interval_words(bands, values, output)
    ax.set_title(title, fontsize=10)
    return Plot(ax, data.drop(columns="label").rename_axis("column"))


def _reach(bands: Bands, values: np.ndarray, bars: pd.Index, output: Scale) -> Any:
    """Return how far below and above its contribution each bar's interval reaches."""
    values, (inferred,), _ = bands.model.filled(values)
    others, found = bands.means(values), np.full((len(bars), 2), np.nan)
    names = bands.model.schema.names
    for at, column in enumerate(pd.Index(names).get_indexer(bars)):
        if column >= 0 and not inferred[column]:
            band = bands.of_column(column, values[:, column], None, others)
            found[at] = np.sort(output.pick(band.squeeze(), 1))
    return found


def _interval_words(bands: Bands, values: np.ndarray, output: Scale) -> str:
    ends = row_intervals(bands, values)[0]
    if bands.model.objective.classes is None:
        low, high = (number_text(v, np.abs(ends).max() / 10) for v in ends)
    else:
        by_class = ends if ends.ndim > 1 else [1 - ends[::-1], ends]
        low, high = (f"{v:.1%}" for v in by_class[output.position])
    return f"\n95% confidence interval of the prediction: {low} to {high}"


def _readable(names: Any, columns: list[str]) -> list[Any]:
    if not isinstance(names, Mapping | None):
        raise TypeError(f"names must be a dict by column, got {show(names)}.")
    given = names or {}
    places = find_columns(given, columns, "names", among="a column of the model")
    chosen = dict(zip(places, given.values(), strict=True))
    return [chosen.get(j, name) for j, name in enumerate(columns)]


def _pooled(data: pd.DataFrame, n_own: int) -> pd.DataFrame:
    """Give all but the first columns one bar, unless only one is left."""
    if len(rest := data["contribution"][n_own:]) < 2:
        return data
    return _with_bar(data[:n_own], f"{len(rest)} other columns", rest.sum())


def _with_bar(data: pd.DataFrame, name: str, step: float) -> pd.DataFrame:
    bar = pd.DataFrame({"value": "", "contribution": step, "label": name}, [name])
    return pd.concat([data, bar])


def _risks(
    fitted: AdditiveModel,
    explanation: Explanation,
    others: np.ndarray,
    sample: np.ndarray,
    output: Scale,
) -> tuple[float, pd.Series, float]:
    """Return the base rate, the steps by column position and in order, and the rest.

    A mean probability is not that of the mean output, so near it the impacts may add up
    the other way. Only then is there a rest.
    """
    if len(others) < _LEAST_REFERENCE:
        raise ValueError(
            f"A base rate needs at least {_LEAST_REFERENCE} rows, and there "
            f"{'is' if len(others) == 1 else 'are'} {len(others)}. Pass rows like "
            "those of the population as reference."
        )

    def rates(outputs: np.ndarray) -> np.ndarray:
        draws = outputs.reshape(len(outputs), -1).T[None]
        return fitted.objective.predict(draws, link_first=False)[:, output.position]

    base = fitted.completed(others, lambda rows: rates(fitted.output(rows))).mean()
    (end,) = rates(explanation.output)
    (typical,) = rates(fitted.output(sample).mean(axis=0, keepdims=True))
    ends = np.clip([typical, end], 1e-15, 1 - 1e-15)
    # One slope for all the columns keeps their signs and their ranks.
    (run,), n_outputs = np.diff(logit(ends)), fitted.objective.n_outputs
    slope = (ends[1] - ends[0]) / run if abs(run) > 1e-6 else ends[0] * (1 - ends[0])
    # A centred logit moves the log-odds by more than itself, as the others give way.
    slope *= output.sign if n_outputs == 1 else n_outputs / (n_outputs - 1)
    values, chosen = values_of(explanation), np.array([output.position])
    steps = pd.Series(slope * shapley_values(fitted, values, sample, chosen)[0][0])
    if 0 < (end - base) * steps.sum() <= _STRETCH * steps.sum() ** 2:
        steps *= (end - base) / steps.sum()
    steps = steps.sort_values(key=abs, ascending=False, kind="stable")
    return float(base), steps, float(end - base - steps.sum())


def _within_bounds(start: float, steps: list[float]) -> list[int]:
    """Order steps, with the other direction first where one would pass 0 or 1."""
    left, order = list(range(len(steps))), []
    while left:
        turns = (k for k in left if steps[k] * steps[left[0]] < 0)
        is_inside = -1e-9 <= start + steps[left[0]] <= 1 + 1e-9
        order.append(left[0] if is_inside else next(turns, left[0]))
        left.remove(order[-1])
        start += steps[order[-1]]
    return order


def _draw_risks(ax: Axes, data: pd.DataFrame, n_rows: int) -> str:
    """Draw steps in probability, and return the title."""
    from matplotlib.ticker import PercentFormatter

    points = 100 * data["contribution"]
    digits = 1 if points.abs().max() >= 1 else 3
    _draw_steps(ax, data, [f"{step:+.{digits}f}" for step in points])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    low, high = ax.get_xlim()
    ax.set_xticks([at for at in ax.get_xticks() if max(low, 0) <= at <= min(high, 1)])
    return (
        f"From a base rate of {data['start'].iloc[0]:.{digits}%} to "
        f"{data['end'].iloc[-1]:.{digits}%}\nSteps in percentage points, from the mean "
        f"prediction for {counted(n_rows, 'row')}"
    )


def _draw_terms(
    ax: Axes,
    data: pd.DataFrame,
    reach: np.ndarray,
    explanation: Explanation,
    output: Scale,
) -> str:
    """Draw terms with their intervals and gates, and return the title."""
    start, end = data["start"].iloc[0], data["end"].iloc[-1]
    largest = data["contribution"].abs().max()
    if hasattr(explanation, "probability"):
        largest = 1
        result = f"probability {explanation.probability[0, output.position]:.3f}"
    else:
        predicted = explanation.prediction[0]
        result = f"prediction {number_text(predicted, abs(predicted) / 10)}"
    if output.product is None:
        texts = [number_text(step, largest, "+") for step in data["contribution"]]
        first, last = (number_text(v, largest, "+") for v in (start, end))
        title = f"Intercept {first}, output {last}, {result}"
        ax.set_xlabel(f"Running total: {output.name}")
    else:
        texts = [f"\N{MULTIPLICATION SIGN}{factor:.2f}" for factor in data["factor"]]
        title = f"Base {number_text(start, start)}, {result}"
        ax.set_xlabel(f"Running product: {output.product}")
        ax.set_xscale("log")
    at = data[["end"]].to_numpy()
    ends = at + reach if output.product is None else at * np.exp(reach)
    ax.hlines(np.arange(len(data)) + 0.4, *ends.T, color="#222222", linewidth=1.2)
    _draw_steps(ax, data, texts)
    output.mark(ax.xaxis)
    if explanation.relevance.shape[1]:
        _draw_gates(ax, data["relevance"].to_numpy())
    return title


def _draw_steps(ax: Axes, data: pd.DataFrame, texts: list[str]) -> None:
    places, steps = np.arange(len(data)), data["end"] - data["start"]
    colours = [VERMILION if step > 0 else BLUE for step in steps]
    bars = ax.barh(places, steps, left=data["start"], height=0.65, color=colours)
    ax.bar_label(bars, texts, padding=3, fontsize=8)
    ax.vlines(data["end"], places, places + 1, color=GREY, linewidth=0.8)
    ax.axvline(data["start"].iloc[0], color=GREY, linestyle=":", linewidth=1, zorder=0)
    ax.use_sticky_edges = False
    ax.margins(x=0.14)
    label_rows(ax, list(data["label"]))


def _draw_gates(ax: Axes, relevance: np.ndarray) -> None:
    side = ax.inset_axes((1.04, 0, 0.24, 1))
    gated = np.flatnonzero(~np.isnan(relevance))
    tracks = side.barh(gated, 1, height=0.45, color="#E4E4E4")
    side.barh(gated, relevance[gated], height=0.45, color="#444444")
    side.bar_label(
        tracks, [f"{v:.2f}" for v in relevance[gated]], padding=2, fontsize=8
    )
    side.set(xlim=(0, 1.7), ylim=ax.get_ylim(), xticks=[0, 1], yticks=[])
    side.set_xlabel("Relevance", loc="left")
    side.spines["bottom"].set_bounds(0, 1)
    side.spines[["top", "right", "left"]].set_visible(False)
