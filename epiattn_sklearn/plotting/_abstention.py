"""Figures of abstention, calibration and uncertainty."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.stats import beta
from sklearn.utils import check_consistent_length

from .. import metrics
from .._data.grouping import read_grouping
from .._estimators.abstention.labels import as_labels, is_wrong, label_and_probability
from .._estimators.selective import SelectiveClassifier
from .._estimators.wrappers import layers, require_gates, unwrap
from .._explain.methods import answers as answers_of
from . import _quantities as quantities
from ._common import (
    BLUE,
    GREY,
    VERMILION,
    Plot,
    add_legend,
    finish,
    get_axes,
    plain,
    series_style,
    stack,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_INTERVAL = ("in the 90% interval", "outside")


def plot_risk_coverage(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    criterion: str = "probability",
    ax: Axes | None = None,
) -> Plot:
    """Plot the error among answered rows against the share answered.

    Parameters
    ----------
    model : classifier, or dict of them by name
        Any fitted classifier with probabilities. A dot marks the certified rule of
        a `SelectiveClassifier`. For an `UncertaintyAttentionRegressor` the error is
        the mean absolute one, and "probability" stands for "std".
    X, y : frame or array, and array-like of shape (n_rows,)
        Held-out rows and their labels.
    criterion : {"probability", "epistemic", "std"}, default="probability"
        What decides which rows are answered first. The last two need one of this
        package's classifiers.
    ax : matplotlib Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    plot : Plot
        Its `data` has `model`, `threshold`, `coverage` and `risk`. For the last two
        criteria the threshold is on the negated uncertainty.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> model = GaussianNB().fit(X[::2], y[::2])
    >>> float(plot_risk_coverage(model, X[1::2], y[1::2]).data["coverage"].max())
    1.0
    """
    if criterion not in ("probability", "epistemic", "std"):
        raise ValueError(
            f"criterion must be 'probability', 'epistemic' or 'std'; got {criterion!r}."
        )
    models, curves, labels = _by_name(model), {}, []
    of_numbers = quantities.are_regressors(*models.values())
    for name, each in models.items():
        if of_numbers:
            doubt = "std" if criterion == "probability" else criterion
            curves[name] = quantities.error_curve(each, X, y, doubt)
            labels.append(name)
            continue
        predicted, confidence = label_and_probability(each, X)
        if criterion != "probability":
            confidence = -_uncertainty(each, X)[criterion].to_numpy()
        curves[name] = metrics.risk_coverage_curve(y, predicted, confidence)
        area = metrics.area_under_risk_coverage(y, predicted, confidence)
        labels.append(f"{name} (area {area:.4f})")
    ax, handles, rules = get_axes(ax), [], []
    for index, (name, curve) in enumerate(curves.items()):
        style = series_style(index)
        marker = "." if len(curve) < 30 else ""
        handles += ax.plot(curve["coverage"], curve["risk"], marker=marker, **style)
        if any(
            isinstance(each, SelectiveClassifier) and each.certified_
            for each in layers(models[name])
        ):
            answers, withheld = answers_of(models[name], X, {})
            point = (
                metrics.coverage(withheld),
                metrics.selective_error(y, answers, withheld),
            )
            rules += ax.plot(*point, "o", color=style["color"], mec="black", zorder=3)
    data = stack(curves)
    # One early error is a risk of up to 100%, which would flatten all the rest.
    top = data.loc[data["coverage"] >= 0.05, "risk"].max()
    ax.set(xlim=(0, 1.01), ylim=(0, 1.15 * top or 0.01))
    ax.set(xlabel="Share of rows answered", ylabel="Error among answered rows")
    if of_numbers:
        ax.set_ylabel(f"Mean absolute error of the answers, {quantities.UNITS}")
    labels += ["certified rule"] * bool(rules)
    add_legend(ax, handles + rules[:1], labels, loc="upper left")
    return finish(ax, data)


def plot_reliability(
    model: Any, X: Any, y: ArrayLike, *, n_bins: int = 10, ax: Axes | None = None
) -> Plot:
    """Plot observed frequency against stated probability, with 95% intervals.

    Parameters
    ----------
    model : classifier, or dict of them by name
        Any fitted classifier with probabilities, or this package's regressors.
    X, y : frame or array, and array-like of shape (n_rows,)
        Held-out rows and their labels.
    n_bins : int, default=10
        As in `metrics.reliability_curve`. A regressor's hold equally many rows.
    ax : matplotlib Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    plot : Plot
        Its `data` has `model`, `probability`, `frequency`, `rows`, and the exact
        binomial interval's ends, `low` and `high`. For a regressor, `prediction` and
        `observed` take the place of the first two: the bin's mean prediction, and that
        plus the mean error, or plus the quantile of the errors that the loss aims at.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> model = GaussianNB().fit(X[::2], y[::2])
    >>> int(plot_reliability(model, X[1::2], y[1::2]).data["rows"].sum())
    75
    """
    models, curves, labels = _by_name(model), {}, []
    if quantities.are_regressors(*models.values()):
        curves = {
            name: quantities.bins_of(m, X, y, n_bins) for name, m in models.items()
        }
        ax = get_axes(ax, size=(5.0, 4.8))
        add_legend(ax, quantities.draw_bins(ax, list(curves.values())), list(curves))
        ax.set_xlabel(f"Predicted, {quantities.UNITS}")
        ax.set_ylabel(f"Observed, {quantities.UNITS}")
        return finish(ax, stack(curves))
    for name, each in models.items():
        proba, classes = each.predict_proba(X), each.classes_
        curve = metrics.reliability_curve(y, proba, labels=classes, n_bins=n_bins)
        hits = (curve["frequency"] * curve["rows"]).round()
        others = curve["rows"] - hits
        curves[name] = curve.assign(
            low=np.nan_to_num(beta.ppf(0.025, hits, others + 1), nan=0),
            high=np.nan_to_num(beta.ppf(0.975, hits + 1, others), nan=1),
        )
        ece = metrics.expected_calibration_error(
            y, proba, labels=classes, n_bins=n_bins
        )
        labels.append(f"{name} (ECE {ece:.3f})")
    ax, handles = get_axes(ax, size=(5.0, 4.8)), []
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    for index, curve in enumerate(curves.values()):
        style, stated = series_style(index), curve["probability"]
        ax.vlines(stated, curve["low"], curve["high"], color=style["color"], alpha=0.4)
        handles += ax.plot(
            stated, curve["frequency"], marker="o", markersize=4, **style
        )
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), ylabel="Observed frequency")
    ax.set_xlabel(_probability_label(classes))
    add_legend(ax, handles, labels, loc="best")
    return finish(ax, stack(curves))


def plot_outcomes(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    by: Any = None,
    ax: Axes | None = None,
    **rule: Any,
) -> Plot:
    """Plot the shares of rows answered rightly, answered wrongly and withheld.

    Parameters
    ----------
    model : classifier, or dict of them by name
        A fitted `SelectiveClassifier`, or one of this package's classifiers. An
        `UncertaintyAttentionRegressor` is right where its 90% interval holds y.
    X, y : frame or array, and array-like of shape (n_rows,)
        Held-out rows and their labels.
    by : column name or label, or array-like of shape (n_rows,), default=None
        Draw a bar for each value, such as each class with ``by=y``. At most 50 bars.
    ax : matplotlib Axes, default=None
        Where to draw; by default a new figure.
    **rule
        Options of `predict_with_abstain`, such as ``coverage=0.8``.

    Returns
    -------
    plot : Plot
        Its `data` has `model`, `group`, `rows`, `right`, `wrong` and `withheld`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0).fit(X, y)
    >>> plot_outcomes(model, X, y, by=y, coverage=0.8).data["rows"].tolist()
    [50, 50, 50]
    """
    models, truth, tables = _by_name(model), as_labels(y, "y"), {}
    of_numbers = quantities.are_regressors(*models.values())
    grouping = ["all"] * len(truth) if by is None else by
    codes, groups = read_grouping(grouping, X, len(truth))
    if (n_bars := len(models) * len(groups)) > 50:
        raise ValueError(f"{n_bars} bars cannot be read; group `by` into at most 50.")
    for name, each in models.items():
        if of_numbers:
            withheld = quantities.withheld_rows(each, X, rule)
            wrong = quantities.outside_interval(each, X, y) & ~withheld
        else:
            answers, withheld = answers_of(each, X, rule)
            check_consistent_length(truth, answers)
            wrong = np.zeros_like(withheld)
            if not withheld.all():
                wrong[~withheld] = is_wrong(truth[~withheld], answers[~withheld])
        shares = pd.DataFrame(
            {"right": ~withheld & ~wrong, "wrong": wrong, "withheld": withheld}
        ).groupby(codes)
        table = shares.size().to_frame("rows").join(shares.mean())
        tables[name] = table.set_axis(groups).reset_index()
    data = stack(tables)
    ax = get_axes(ax, size=(6.5, 1.3 + 0.4 * n_bars))
    left, handles = np.zeros(n_bars), []
    colours = {"right": BLUE, "wrong": VERMILION, "withheld": "#D0D0D0"}
    for outcome, colour in colours.items():
        handles.append(ax.barh(range(n_bars), data[outcome], left=left, color=colour))
        texts = [f"{share:.0%}" if share >= 0.07 else "" for share in data[outcome]]
        ink = "black" if outcome == "withheld" else "white"
        ax.bar_label(handles[-1], texts, label_type="center", color=ink)
        left = left + data[outcome].to_numpy()
    # The wrong share matters most, and is usually too thin to hold its own label.
    words = [*(_INTERVAL if of_numbers else ("right", "wrong")), "withheld"]
    for place, share in enumerate(data["wrong"]):
        ax.text(1.015, place, f"{share:.1%} {words[1]}", color=VERMILION, va="center")
    shown = ["model"] * (by is None or len(models) > 1) + ["group"] * (by is not None)
    names = [", ".join(map(str, line)) for line in data[shown].to_numpy(dtype=object)]
    ax.set_yticks(range(n_bars), [plain(name, max_length=40) for name in names])
    ax.set(xlim=(0, 1), ylim=(n_bars - 0.5, -0.5), xlabel="Share of rows")
    add_legend(ax, handles, words, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return finish(ax, data)


def plot_spread(
    model: Any, X: Any, y: ArrayLike | None = None, *, ax: Axes | None = None
) -> Plot:
    """Plot each row's spread over members and draws against its probability.

    Parameters
    ----------
    model : classifier
        One of this package's classifiers, bare or wrapped. An
        `UncertaintyAttentionRegressor` has its `std` drawn against its prediction,
        and is wrong where its 90% interval misses y.
    X : frame or array of shape (n_rows, n_columns)
        The rows to draw.
    y : array-like of shape (n_rows,), default=None
        Their labels, to mark the wrong predictions.
    ax : matplotlib Axes, default=None
        Where to draw; by default a new figure.

    Returns
    -------
    plot : Plot
        Its `data` has `probability` (of the second of two classes, else the
        highest; for a regressor, `prediction`), `std` and, with `y`, `wrong`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0).fit(X, y)
    >>> list(plot_spread(model, X, y).data)
    ['probability', 'std', 'wrong']
    """
    if of_numbers := quantities.are_regressors(model):
        data = quantities.spread_of(model, X, y)
    else:
        spread, proba = _uncertainty(model, X)["std"], model.predict_proba(X)
        stated = proba[:, 1] if proba.shape[1] == 2 else proba.max(axis=1)
        data = pd.DataFrame({"probability": stated, "std": spread})
        if y is not None:
            check_consistent_length(y, data)
            data["wrong"] = is_wrong(y, model.predict(X))
    wrong = np.zeros(len(data), dtype=bool) if y is None else data["wrong"].to_numpy()
    ax, crowding = get_axes(ax), np.sqrt(max(len(data), 300) / 300)
    handles = [
        ax.scatter(
            data.iloc[:, 0][rows],
            data["std"][rows],
            s=4 + 16 / crowding,
            alpha=0.2 + 0.6 / crowding,
            color=colour,
            marker=marker,
            linewidths=0,
            rasterized=len(data) > 2000,
        )
        for rows, colour, marker in ((~wrong, BLUE, "o"), (wrong, VERMILION, "X"))
    ]
    if of_numbers:
        ax.set(ylim=(0, None), xlabel=f"Prediction, {quantities.UNITS}")
        ax.set_ylabel(f"Standard deviation, {quantities.UNITS}")
    else:
        ax.set(xlim=(-0.02, 1.02), xlabel=_probability_label(model.classes_))
        ax.set(ylim=(0, None), ylabel="Standard deviation over draws")
    if y is not None:
        words = _INTERVAL if of_numbers else ("right", "wrong")
        add_legend(ax, handles, words, markerscale=1.8, loc="upper right")
    return finish(ax, data)


def _by_name(model: Any) -> dict[Any, Any]:
    if not isinstance(model, Mapping):
        return {type(model).__name__: model}
    if not model:
        raise ValueError("model is an empty dict; give at least one fitted classifier.")
    return dict(model)


def _probability_label(classes: np.ndarray) -> str:
    if len(classes) == 2:
        return f"Probability of class {plain(classes[1], max_length=30)}"
    return "Probability of the most probable class"


def _uncertainty(model: Any, X: Any) -> pd.DataFrame:
    require_gates(model, "This measure of doubt")
    classifier, rows = unwrap(model, X)
    return classifier.predict_uncertainty(rows)
