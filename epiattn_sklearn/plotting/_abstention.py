"""Figures of abstention, calibration and uncertainty."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import check_consistent_length

from .. import metrics
from .._base.arguments import COUNT, one_of
from .._base.estimates import Weights, binomial
from .._data.grouping import read_grouping
from .._data.vectors import read_quantities
from .._estimators.abstention.labels import as_labels, is_wrong, label_and_probability
from .._estimators.selective import SelectiveClassifier
from .._estimators.wrappers import resolve
from .._explain.methods import answers as answers_of
from ..metrics._balance import by_part
from ..metrics._calibration import Outcomes
from ..metrics._ranking import risks_by_confidence
from ._common import ABOVE, Axes, Plot, add_legend, by_name, get_axes, label_rows, stack
from ._style import BLUE, VERMILION, group_name, plain, series_style
from ._validation import draw_bins

_UNITS = "in y's units"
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
    $ax_and_returned_plot
        Its `data` has `model`, `threshold`, `coverage` and `risk`. For the last two
        criteria the threshold is on the negated uncertainty.

    Examples
    --------
    $naive_bayes
    >>> float(plot_risk_coverage(model, X[1::2], y[1::2]).data["coverage"].max())
    1.0
    """
    one_of("probability", "epistemic", "std").check(criterion, "criterion")
    (models, of_numbers), curves, labels = _read_models(model), {}, []
    for name, each in models.items():
        if of_numbers:
            curves[name] = _error_curve(each, X, y, criterion)
            labels.append(name)
            continue
        predicted, confidence = label_and_probability(each, X)
        if criterion != "probability":
            classifier, rows = _uncertain(each, X)
            confidence = -classifier.predict_uncertainty(rows)[criterion].to_numpy()
        curves[name] = metrics.risk_coverage_curve(y, predicted, confidence)
        area = metrics.area_under_risk_coverage(y, predicted, confidence)
        labels.append(f"{name} (area {area:.4f})")
    ax, handles, rules = get_axes(ax), [], []
    for index, (name, curve) in enumerate(curves.items()):
        style = series_style(index)
        marker = "." if len(curve) < 30 else ""
        handles += ax.plot(curve["coverage"], curve["risk"], marker=marker, **style)
        selective, _ = resolve(models[name], need="fitted").outermost(
            SelectiveClassifier
        )
        if selective is not None and selective.certified_:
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
        ax.set_ylabel(f"Mean absolute error of the answers, {_UNITS}")
    labels += ["certified rule"] * bool(rules)
    add_legend(ax, handles + rules[:1], labels, loc="upper left")
    return Plot(ax, data)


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
    $ax_and_returned_plot
        Its `data` has `model`, `probability`, `frequency`, `rows`, and the exact
        binomial interval's ends, `low` and `high`. For a regressor, `prediction` and
        `observed` take the place of the first two: the bin's mean prediction, and that
        plus the mean error, or plus the quantile of the errors that the loss aims at.

    Examples
    --------
    $naive_bayes
    >>> int(plot_reliability(model, X[1::2], y[1::2]).data["rows"].sum())
    75
    """
    COUNT.check(n_bins, "n_bins")
    (models, of_numbers), curves, labels = _read_models(model), {}, []
    for name, each in models.items():
        if of_numbers:
            objective = resolve(each, need="ours").fitted.objective
            predicted = each.predict(X)
            truth = objective.read(y, len(predicted), "y")
            outcomes = Outcomes(
                predicted, truth, Weights.of(np.ones(len(truth))), objective
            )
            curves[name] = by_part(outcomes, outcomes.bins(n_bins))
            labels.append(name)
            continue
        proba = each.predict_proba(X)
        options = {"labels": each.classes_, "n_bins": n_bins}
        curves[name] = curve = metrics.reliability_curve(y, proba, **options)
        curve["low"], curve["high"] = binomial(curve["frequency"], curve["rows"], 0.95)
        ece = metrics.expected_calibration_error(y, proba, **options)
        labels.append(f"{name} (ECE {ece:.3f})")
    ax, tables = get_axes(ax, size=(5.0, 4.8)), list(curves.values())
    if of_numbers:
        handles = draw_bins(ax, tables)
        ax.set(xlabel=f"Predicted, {_UNITS}", ylabel=f"Observed, {_UNITS}")
    else:
        handles = draw_bins(ax, tables, "probability", "frequency")
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), ylabel="Observed frequency")
        ax.set_xlabel(_probability_label(each.classes_))
    add_legend(ax, handles, labels, loc="best")
    return Plot(ax, stack(curves))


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
    $ax
    **rule
        Options of `predict_with_abstain`, such as ``coverage=0.8``.

    Returns
    -------
    plot : Plot
        Its `data` has `model`, `group`, `rows`, `right`, `wrong` and `withheld`.

    Examples
    --------
    $iris
    >>> plot_outcomes(model, X, y, by=y, coverage=0.8).data["rows"].tolist()
    [50, 50, 50]
    """
    (models, of_numbers), truth, tables = _read_models(model), as_labels(y, "y"), {}
    member, groups = read_grouping(by, X, len(truth))
    if (n_bars := len(models) * len(groups)) > 50:
        raise ValueError(f"{n_bars} bars cannot be read; group `by` into at most 50.")
    for name, each in models.items():
        if of_numbers:
            regressor, rows = _uncertain(each, X)
            _, withheld = regressor.predict_with_abstain(rows, return_mask=True, **rule)
            wrong = _outside_interval(regressor, rows, y) & ~withheld
        else:
            answers, withheld = answers_of(each, X, rule)
            check_consistent_length(truth, answers)
            wrong = np.zeros_like(withheld)
            if not withheld.all():
                wrong[~withheld] = is_wrong(truth[~withheld], answers[~withheld])
        shares = pd.DataFrame(
            {"right": ~withheld & ~wrong, "wrong": wrong, "withheld": withheld}
        ).groupby(member)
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
    lines = data[shown].to_numpy(dtype=object)
    names = [", ".join(group_name(part, 40) for part in line) for line in lines]
    label_rows(ax, [plain(name, max_length=40) for name in names])
    ax.set(xlim=(0, 1), xlabel="Share of rows")
    add_legend(ax, handles, words, **ABOVE)
    return Plot(ax, data)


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
    $ax_and_returned_plot
        Its `data` has `probability` (of the second of two classes, else the
        highest; for a regressor, `prediction`), `std` and, with `y`, `wrong`.

    Examples
    --------
    $iris
    >>> list(plot_spread(model, X, y).data)
    ['probability', 'std', 'wrong']
    """
    estimator, reached = _uncertain(model, X)
    spread = estimator.predict_uncertainty(reached)["std"]
    if of_numbers := isinstance(estimator, RegressorMixin):
        data = pd.DataFrame({"prediction": estimator.predict(reached), "std": spread})
        if y is not None:
            data["wrong"] = _outside_interval(estimator, reached, y)
    else:
        proba = model.predict_proba(X)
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
        ax.set(ylim=(0, None), xlabel=f"Prediction, {_UNITS}")
        ax.set_ylabel(f"Standard deviation, {_UNITS}")
    else:
        ax.set(xlim=(-0.02, 1.02), xlabel=_probability_label(model.classes_))
        ax.set(ylim=(0, None), ylabel="Standard deviation over draws")
    if y is not None:
        words = _INTERVAL if of_numbers else ("right", "wrong")
        add_legend(ax, handles, words, markerscale=1.8, loc="upper right")
    return Plot(ax, data)


def _read_models(model: Any) -> tuple[dict[Any, Any], bool]:
    """Return the models by name, and whether they are regressors."""
    models = by_name(model, type(model).__name__)
    inner = (resolve(each, need="fitted").estimator for each in models.values())
    found = {isinstance(each, RegressorMixin) for each in inner}
    if len(found) > 1:
        raise TypeError("Classifiers and regressors cannot share a figure. Draw two.")
    return models, found.pop()


def _probability_label(classes: np.ndarray) -> str:
    if len(classes) == 2:
        return f"Probability of class {plain(classes[1], max_length=30)}"
    return "Probability of the most probable class"


def _uncertain(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the estimator that measures its uncertainty, with its rows."""
    found = resolve(model, X, need="ours", gates_for="This measure of uncertainty")
    if not hasattr(found.estimator, "predict_uncertainty"):
        raise TypeError(
            f"{type(found.estimator).__name__} learns no spread, which this figure "
            "needs. Use UncertaintyAttentionRegressor."
        )
    return found.reached


def _error_curve(model: Any, X: Any, y: Any, criterion: str) -> pd.DataFrame:
    """Return the mean absolute error of the surest rows, at every threshold."""
    regressor, rows = _uncertain(model, X)
    criterion = "std" if criterion == "probability" else criterion
    spread = regressor.predict_uncertainty(rows)[criterion]
    errors = np.abs(read_quantities(y, len(spread), "y") - regressor.predict(rows))
    return risks_by_confidence(errors, -spread.to_numpy())


def _outside_interval(regressor: Any, rows: Any, y: Any) -> np.ndarray:
    """Flag the rows whose y lies outside their 90% interval."""
    low, high = regressor.predict_interval(rows, 0.9).T
    truth = read_quantities(y, len(low), "y")
    return np.asarray((truth < low) | (truth > high))
