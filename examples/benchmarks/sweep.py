"""Whole designs drawn at random, each given to us and to the textbook."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import beta

import epiattn_sklearn as ea

from . import common, designs, textbook
from .designs import FACTORS, Design, draw_design
from .textbook import LEVEL, Answers

MOST_FALSE, LEAST_HELD, MOST_HELD, WIDEST, MOST_ERROR = 0.07, 0.86, 0.96, 1.15, 2.0
#: The intervals: of the treatments, of "a", of the difference, and of rows' means.
INTERVALS = {
    "treatments": ("null", "real"),
    "a": ("a",),
    "difference": ("difference",),
    "rows": ("rows",),
    "risks": ("risks",),
}


def estimator(factors: dict[str, Any]) -> Any:
    """Return our model at its defaults, with what the manual says to tell it."""
    kind = {"log_loss": "Classifier", "survival": "Survival"}.get(
        factors["loss"], "Regressor"
    )
    prefix = "Self" if factors["model"] == "self" else ""
    model = getattr(ea, f"{prefix}EpiAttention{kind}")(random_state=0)
    if kind == "Regressor":
        model.set_params(loss=factors["loss"])
    if factors["weights"] == "summed":
        model.set_params(frequency_weights=True)
    if factors["weights"] == "offset":
        model.set_params(offset_column="log exposure")
    return model


def columns(design: Design) -> pd.DataFrame:
    """Return X, with the offset as a column if there is one."""
    if design.factors["weights"] == "offset":
        return design.X.assign(**{"log exposure": design.offset})
    return design.X


def training_rows(design: Design) -> tuple[pd.DataFrame, Any, dict[str, Any]]:
    """Return X, y and the other arguments of both `fit` and `contrast`."""
    X, y, weights = columns(design), design.y, design.factors["weights"]
    weight = design.weight if weights in ("sampling", "exposure") else None
    if weights == "summed":
        cells = X.assign(y=y).value_counts(sort=False).reset_index()
        X, y, weight = cells[X.columns], cells["y"], cells["count"].to_numpy()
    return X, y, {"sample_weight": weight, "groups": design.groups}


def our_answers(design: Design) -> tuple[Any, Answers, dict[str, str]]:
    """Return the fitted model or None, its answers, and the errors that it raised."""
    X, y, given = training_rows(design)
    model, found, errors = estimator(design.factors), Answers(), {}
    clean = columns(design)[design.is_clean]
    when = {"horizon": design.horizon} if design.factors["loss"] == "survival" else {}

    @contextlib.contextmanager
    def noting(question: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A crash is a finding, and must not end the run.
            errors[question] = f"{type(error).__name__}: {error}"

    def contrast(column: str, values: Any, **options: Any) -> pd.Series:
        options |= given | {"confidence_level": LEVEL}
        return ea.contrast(model, X, y, column, values, **options).iloc[0]

    with noting("fit"):
        model.fit(X, y, **given)
    if errors:
        return None, found, errors
    low, high = np.quantile(clean["a"], [0.2, 0.8], method="nearest")
    changes = {"null": (False, True), "real": (False, True), "a": (low, high)}
    for column, values in changes.items():
        with noting(column):
            line, step = contrast(column, values), float(values[1]) - values[0]
            found.intervals[column] = line.low / step, line.high / step, line.p_value
            if column == "real":
                with noting("difference"):
                    line = contrast(column, values, **when) if when else line
                    ends = line.difference_low, line.difference_high
                    found.intervals["difference"] = *ends, line.p_value
    with noting("predict"):
        if when:
            survival = model.predict_survival_function(clean, times=[design.horizon])
            found.predicted = 1 - survival[:, 0]
        elif design.factors["loss"] == "log_loss":
            found.predicted = model.predict_proba(clean)[:, 1]
        else:
            found.predicted = model.predict(clean)
    with noting("risks" if when else "rows"):
        found.ends = ea.confidence_interval(
            model, clean, confidence_level=LEVEL, **when
        )
    return model, found, errors


def _scores(design: Design, found: Answers) -> dict[str, float]:
    """Compare one method's answers with the truth."""
    untreated = design.output - design.slopes["real"] * design.X["real"].to_numpy()
    change = design.mean(untreated + design.slopes["real"]) - design.mean(untreated)
    truths = design.slopes | {"difference": np.average(change, weights=design.weight)}
    scores = {}
    for name, (low, high, p_value) in found.intervals.items():
        scores[f"held {name}"] = low <= truths[name] <= high
        scores[f"width {name}"], scores[f"p {name}"] = high - low, p_value
    true = design.mean(design.output)[design.is_clean]
    if found.predicted is not None:
        squares = np.square(found.predicted - true)
        scores["error"] = np.average(squares, weights=design.weight[design.is_clean])
    if found.ends is not None:
        (low, high), is_survival = found.ends.T, design.factors["loss"] == "survival"
        held = ((low <= true) & (true <= high))[~np.isnan(low)]
        scores["held risks" if is_survival else "held rows"] = held.mean()
    return {name: float(score) for name, score in scores.items()}


def _chance_error(design: Design) -> float:
    """Return about the squared error that chance gives a GLM, to pool designs by."""
    mean = design.mean(design.output)
    is_risk = design.factors["loss"] == "survival"
    noise = mean * (1 - mean) if is_risk else np.square(design.y - mean)
    effective = design.weight.sum() ** 2 / np.square(design.weight).sum()
    return float(noise.mean() * (4 + design.factors["levels"]) / effective)


def measure(design: Design) -> dict[str, Any]:
    """Give a design to both methods, and score their answers."""
    with warnings.catch_warnings(action="ignore"):
        model, ours, errors = our_answers(design)
        theirs = textbook.answer(design)
        found = {"ours": _scores(design, ours), "textbook": _scores(design, theirs)}
        if design.factors["loss"] == "survival":
            curve = textbook.kaplan_meier(design)
            low, high = 1 - curve.loc[design.horizon, ["high", "low"]]
            true = design.mean(design.output).mean()
            found["textbook"]["held risks"] = float(low <= true <= high)
            if model is not None and design.factors["signal"] == "none":
                found["ours"]["curve"] = _departure(model, design, curve)
    about = {"factors": design.factors, "chance error": _chance_error(design)}
    return about | found | {"errors": errors}


def _departure(model: Any, design: Design, curve: pd.DataFrame) -> float:
    """Return how far our mean curve strays from Kaplan-Meier's, in tolerances."""
    curve = curve[:: 1 + len(curve) // 400].loc[: model.follow_up_]
    each = model.predict_survival_function(design.X, times=curve.index.to_numpy())
    mean = np.average(each, axis=0, weights=design.weight)
    return float((abs(mean - curve["survival"]) / curve["tolerance"]).max())


def tabulate(results: dict[int, dict[str, Any]]) -> pd.DataFrame:
    """Return a line of measures for each seed, with NaN where one does not apply."""
    names = [name for kinds in INTERVALS.values() for name in kinds]
    wanted = [f"{kind} {name}" for kind in ("held", "width", "p") for name in names]
    ours, theirs = (
        pd.DataFrame([each[method] for each in results.values()], list(results))
        .reindex(columns=[*wanted, "error", "curve"])
        .astype(float)
        for method in ("ours", "textbook")
    )
    factors = pd.DataFrame(
        [each["factors"] for each in results.values()], ours.index, dtype=object
    )
    found = pd.DataFrame(index=ours.index)
    # Nothing can tell what "null" does where the site decides it.
    is_decided = factors["confounding"] == "site decides"
    found["groundless"] = ours["held null"].notna()[is_decided].astype(float)
    ours.loc[is_decided, ours.columns.str.endswith("null")] = np.nan
    held = ours.columns[ours.columns.str.startswith("held")]
    refused = ours[held].isna() & theirs[held].notna()
    found["refused"] = refused.any(axis=1).astype(float)
    ours[held] = ours[held].mask(refused, 0.0)

    chance = [each["chance error"] for each in results.values()]
    has_effect = factors["signal"] != "none"
    has_errors = ours["error"].notna() & theirs["error"].notna()
    for side, scores in {"": ours, ", textbook": theirs}.items():
        is_found = (scores[["p null", "p real"]] < 0.05).astype(float)
        is_found = is_found.where(scores[["p null", "p real"]].notna())
        found[f"false{side}"] = is_found.assign(
            **{"p real": is_found["p real"].mask(has_effect)}
        ).mean(axis=1)
        is_asked = has_effect & theirs["p real"].notna()
        found[f"power{side}"] = is_found["p real"].fillna(0)[is_asked]
        for kind, names in INTERVALS.items():
            found[kind + side] = scores[[f"held {n}" for n in names]].mean(axis=1)
        found[f"error{side}"] = (scores["error"] / chance)[has_errors]
    widths = (ours / theirs.replace(np.inf, np.nan)).filter(like="width")
    found["width"] = widths[["width null", "width real"]].mean(axis=1)
    found["width of a"] = widths["width a"]
    found["error ratio"] = found["error"] / found["error, textbook"]
    found["curve"] = ours["curve"]
    return pd.concat({"factors": factors, "measures": found}, axis=1)


def p_above(shares: pd.Series, limit: float) -> float:
    """Test whether the mean of independent shares exceeds a limit.

    Shares of 0 and 1 get the exact binomial test. Others count as the number of trials
    that would give their variance, up to ten each.
    """
    shares = shares.dropna()
    if not (mean := shares.mean()) > 0:
        return 1.0
    variance = shares.var(ddof=0)
    trials = len(shares) * (min(10, mean * (1 - mean) / variance) if variance else 1)
    return float(beta.cdf(limit, mean * trials, (1 - mean) * trials + 1))


def by_value(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the measures of all designs, and of those with each value of a factor."""
    factors, measures = table["factors"], table["measures"]
    parts = {
        f"{factor}: {value}": measures[factors[factor] == value]
        for factor in factors.columns.intersection(list(FACTORS))
        for value in FACTORS[factor]
    }
    return {"all": measures} | {name: part for name, part in parts.items() if len(part)}


def _summary(part: pd.DataFrame) -> dict[str, Any]:
    def shares(name: str) -> str:
        ours, theirs = part[name].mean(), part[f"{name}, textbook"].mean()
        return f"{ours:.2f} ({theirs:.2f})".replace("nan", "-")

    return {
        "designs": len(part),
        "false findings": shares("false"),
        "power": shares("power"),
        **{f"held: {kind}": shares(kind) for kind in INTERVALS},
        "width": part["width"].dropna().median(),
        "width of a": part["width of a"].dropna().median(),
        "error, typical": np.exp(np.log(part["error ratio"]).mean()),
        "error, pooled": part["error"].mean() / part["error, textbook"].mean(),
        "refused": part["refused"].mean(),
    }


def verdicts(table: pd.DataFrame) -> pd.DataFrame:
    """Return, for each target, whether it is met and where it is not."""
    parts, measures = by_value(table), table["measures"]
    summary = pd.DataFrame({name: _summary(part) for name, part in parts.items()}).T
    missed, excused = {}, {}

    def test(target: str, measure: str, limit: float, *, is_least: bool) -> None:
        tested = {name: p for name, p in parts.items() if p[measure].notna().any()}

        def fails(shares: pd.Series, level: float) -> bool:
            if is_least:
                return p_above(1 - shares, 1 - limit) < level
            return p_above(shares, limit) < level

        level = 0.05 / max(len(tested), 1)  # Bonferroni's.
        missed[target], excused[target] = [], []
        for name, part in tested.items():
            if fails(part[measure], level):
                is_hard = fails(part[f"{measure}, textbook"], level)
                (excused if is_hard else missed)[target].append(name)

    test(
        f"False findings at most {MOST_FALSE:.0%}", "false", MOST_FALSE, is_least=False
    )
    for kind in INTERVALS:
        test(f"Held at least {LEAST_HELD:.0%}: {kind}", kind, LEAST_HELD, is_least=True)
    above = {
        f"Risks held at most {MOST_HELD:.0%}": measures[["risks"]].mean() > MOST_HELD,
        f"Median width at most {WIDEST}": summary["width"][:1] > WIDEST,
        f"Typical error at most {MOST_ERROR}": summary["error, typical"] > MOST_ERROR,
        f"Pooled error at most {MOST_ERROR}": summary["error, pooled"] > MOST_ERROR,
        "No number where the site decides": measures["groundless"] > 0,
        "Every curve near Kaplan-Meier's": measures["curve"] > 1,
    }
    missed |= {target: list(found.index[found]) for target, found in above.items()}

    def some(names: list[Any]) -> str:
        more = f", and {len(names) - 8} more" if len(names) > 8 else ""
        return "; ".join(map(str, names[:8])) + more

    lines = {
        target: [
            "missed" if names else "met",
            some(names),
            some(excused.get(target, [])),
        ]
        for target, names in missed.items()
    }
    return pd.DataFrame(lines, ["verdict", "where", "the textbook fails too"]).T


def worst(results: dict[int, dict[str, Any]], table: pd.DataFrame) -> pd.DataFrame:
    """Return the five worst designs by each measure, with their unusual factors."""
    measures = table["measures"]
    p_values = pd.DataFrame([each["ours"] for each in results.values()], list(results))
    badness = {
        "-log10 p of null": -np.log10(p_values["p null"].clip(1e-300))[
            measures["groundless"].isna()
        ],
        "rows missed": 1 - measures["rows"].fillna(measures["risks"]),
        "width": measures["width"][measures["treatments, textbook"] == 1],
        "error ratio": measures["error ratio"],
        "curve": measures["curve"],
    }
    lines = [
        (seed, name, value, describe(results[seed]["factors"]))
        for name, values in badness.items()
        for seed, value in values.dropna().nlargest(5).items()
    ]
    names = ["seed", "measure", "value", "design"]
    return pd.DataFrame(lines, columns=names).set_index("seed")


def describe(factors: dict[str, Any]) -> str:
    """Name the factors, but for those that are at their plainest."""
    plain = ("none", "some", "self", "a", 0)
    return ", ".join(
        f"{name} {value}"
        for name, value in factors.items()
        if value not in plain or (name, value) == ("signal", "none")
    )


def report(results: dict[int, dict[str, Any]]) -> None:
    """Print the tables."""
    table = tabulate(results)
    summary = {name: _summary(part) for name, part in by_value(table).items()}
    title = "By factor, with the textbook's rates in brackets"
    common.print_table(title, pd.DataFrame.from_dict(summary, "index"), ".2f")
    common.print_table("Targets", verdicts(table))
    common.print_table("The worst designs", worst(results, table), ".2f")
    errors = [
        (seed, question, message.translate(str.maketrans("\n", " ", "0123456789"))[:70])
        for seed, each in results.items()
        for question, message in each["errors"].items()
    ]
    errors = pd.DataFrame(errors, columns=["seed", "question", "error"]).groupby(
        "error"
    )
    common.print_table(
        "Refusals",
        errors.agg(
            designs=("seed", "nunique"),
            question=("question", "first"),
            seed=("seed", "first"),
        ),
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    add = parser.add_argument
    add("--designs", type=int, default=1000, help="how many (default: 1000)")
    add("--seed", type=int, default=0, help="of the first design")
    add("--shard", nargs=2, type=int, default=(0, 1), help="run part K of N, from 0")
    add("--only", type=int, help="measure the design of this seed again, and print it")
    args = parser.parse_args(argv)
    cache = common.start(args)
    if args.only is not None:
        found = measure(draw_design(args.only))
        scores = pd.DataFrame({side: found[side] for side in ("ours", "textbook")})
        common.print_table(describe(found["factors"]), scores, ".3g")
        print(*(f"{name}: {text}" for name, text in found["errors"].items()), sep="\n")
        return
    code = [Path(part.__file__).read_text("utf-8") for part in (designs, textbook)]
    key = [*code, common.version("statsmodels"), common.version("lifelines")]
    results = {}
    for seed in range(args.seed, args.seed + args.designs)[
        slice(args.shard[0], None, args.shard[1])
    ]:
        design = draw_design(seed)
        job = functools.partial(measure, design)
        if found := cache.for_model(
            f"sweep {seed}", estimator(design.factors), key, job
        ):
            results[seed] = found
    if not results:
        raise SystemExit("No design is stored for this code. Run without --report.")
    report(results)


if __name__ == "__main__":
    main()
