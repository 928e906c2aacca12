"""Fit on a table as it is, and predict rows whose cells are missing or wrong."""

import copy
import functools
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.metrics import roc_auc_score

from epiattn_sklearn import metrics
from epiattn_sklearn._estimators.base import model_of, read_rows
from epiattn_sklearn._network.cells.copula import LISTED, Copula
from epiattn_sklearn._network.cells.model import RowModel

from . import common, regression
from .common import Split, Table
from .models import MODELS, OURS

#: The most training rows in each part.
PARTS = {"loss": 8000, "dates": 3000, "intervals": 3000}
TEST_ROWS = 2000
EMPTY_SHARE, SLIPPED_SHARE, SWAPPED_SHARE = 0.3, 0.05, 0.1
#: Only a column with more values than this has decimals to slip.
FEW_VALUES = 15

Scores = dict[str, float]


def fit(model: Any, X: pd.DataFrame, y: np.ndarray) -> tuple[Any, float]:
    """Return the fitted model, and the share of the time that its row model took."""
    spent = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            started, result = time.process_time(), function(*args)
            spent.append(time.process_time() - started)
            return result

        return run

    with ExitStack() as stack:
        for owner, name in (Copula, "learn"), (RowModel, "complete"):
            stack.enter_context(
                mock.patch.object(owner, name, timed(getattr(owner, name)))
            )
        started = time.process_time()
        model.fit(X, y)
    return model, sum(spent) / (time.process_time() - started)


def with_error_rate(model: Any, rate: float) -> Any:
    """Return the model that this `cell_error_rate` gives: training never reads it."""
    model = copy.deepcopy(model)
    fitted = model_of(model)
    fitted.row_model = replace(fitted.row_model, error_rate=rate)
    return model


def chance_wrong(model: Any, X: pd.DataFrame) -> pd.DataFrame:
    """Return every cell's probability, of which `uncertain_cells` lists the highest."""
    fitted = model_of(model)
    found = [
        fitted.row_model.audit(fitted.plain(values))[1].numpy()
        for values in fitted.chunks(read_rows(model, X))
    ]
    frame = pd.DataFrame(np.concatenate(found), X.index, fitted.schema.names)
    return frame.reindex(columns=X.columns, fill_value=0.0)


def is_novel(model: Any, X: pd.DataFrame) -> np.ndarray:
    """Return the "novel" of `predict_uncertainty`, without the cost of the rest."""
    fitted = model_of(model)
    return fitted.novel(fitted.encode(read_rows(model, X)))


def slip(X: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Make some numbers ten times too large or too small."""
    numbers = X.select_dtypes("number")
    numbers = numbers.loc[:, numbers.nunique() > FEW_VALUES]
    factor = rng.choice([0.1, 10], numbers.shape)
    factor[rng.random(numbers.shape) >= SLIPPED_SHARE] = 1
    return X.assign(**dict((numbers * factor).items()))


def swap(X: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Take some cells from other rows."""
    others = X.apply(lambda column: column.iloc[rng.permutation(len(X))].array)
    return X.mask(rng.random(X.shape) < SWAPPED_SHARE, others)


def empty(X: pd.DataFrame, column: str) -> pd.DataFrame:
    """Leave no value in one column."""
    return X.assign(**{column: X[column].mask(np.ones(len(X), bool))})


def damaged(X: pd.DataFrame, strongest: str) -> dict[str, pd.DataFrame]:
    """Return the rows as they are, and under each kind of damage."""
    rng = np.random.default_rng(0)
    return {
        "clean": X,
        "strongest column empty": empty(X, strongest),
        "30% empty": X.mask(rng.random(X.shape) < EMPTY_SHARE),
        "slipped": slip(X, rng),
        "swapped": swap(X, rng),
    }


def imputer(train: pd.DataFrame) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Fit `IterativeImputer` to the numbers and one-hot levels, and return its use."""
    levels = {
        name: train[name].value_counts().index
        for name in common.categorical_columns(train)
    }
    numbers = [name for name in train if name not in levels]
    starts = np.cumsum([len(numbers), *map(len, levels.values())])

    def encode(X: pd.DataFrame) -> np.ndarray:
        indicators = [
            np.where(
                X[[name]].isna(), np.nan, np.eye(len(own))[own.get_indexer(X[name])]
            )
            for name, own in levels.items()
        ]
        scaled = (X[numbers].to_numpy(float) - mean) / deviation
        return np.hstack([scaled, *indicators])

    mean = train[numbers].mean().to_numpy()
    deviation = train[numbers].std().replace(0, 1).to_numpy()
    fitted = IterativeImputer(max_iter=5, random_state=0).fit(encode(train)[:2000])

    def fill(X: pd.DataFrame) -> pd.DataFrame:
        scaled, *indicators = np.split(fitted.transform(encode(X)), starts[:-1], axis=1)
        guess = pd.DataFrame(scaled * deviation + mean, X.index, numbers)
        for (name, own), shares in zip(levels.items(), indicators, strict=True):
            guess[name] = own[shares.argmax(axis=1)]
        return X.fillna(guess[X.columns[X.isna().any()]])

    return fill


def _loss(model: Any, X: pd.DataFrame, y: np.ndarray) -> float:
    return common.scores(y, model.predict_proba(X))["log_loss"]


def _answers(model: Any, X: pd.DataFrame, y: np.ndarray) -> Scores:
    """Score one of our classifiers, and time its `predict_proba`."""
    started, proba = time.process_time(), model.predict_proba(X)
    seconds = time.process_time() - started
    novel = is_novel(model, X)
    return {
        "loss": common.scores(y, proba)["log_loss"],
        "calibration error": metrics.expected_calibration_error(y, proba),
        "novel": novel.mean(),
        "wrong and not novel": np.mean((proba.argmax(axis=1) != y) & ~novel),
        "microseconds a row": 1e6 * seconds / len(X),
    }


def _ranking(model: Any, clean: pd.DataFrame, X: pd.DataFrame) -> Scores:
    """Return the share of rows with a conflict, and the AUC of the changed numbers."""
    chance = chance_wrong(model, X)
    found = {"rows flagged": (chance >= LISTED).any(axis=1).mean()}
    numbers = clean.select_dtypes("number")
    numbers = numbers.loc[:, numbers.nunique() > FEW_VALUES]
    known = (numbers.notna() & X[numbers.columns].notna()).to_numpy()
    if (changed := (numbers != X[numbers.columns]).to_numpy()[known]).any():
        found["AUC"] = roc_auc_score(changed, chance[numbers.columns].to_numpy()[known])
    return found


def loss(table: Table, split: Split) -> dict[str, Scores]:
    """Score the classifiers and their peers under each kind of damage."""
    (X, y), (train, test) = table, split
    known, y_known, y = X.iloc[train], y[train], y[test]
    ours = {kind: fit(OURS[kind](), known, y_known) for kind in ("self", "uncertainty")}
    strongest = X.columns[ours["self"][0].feature_importances_.argmax()]
    fill, trusting = imputer(known), with_error_rate(ours["uncertainty"][0], 0)
    catboost = imputed = fit(MODELS["catboost"](), known, y_known)[0]
    if known.isna().any(axis=None):
        imputed = fit(MODELS["catboost"](), fill(known), y_known)[0]
    found = {}
    for damage, rows in damaged(X.iloc[test], strongest).items():
        found[damage] = scores = _ranking(ours["self"][0], X.iloc[test], rows) | {
            "catboost: loss": _loss(catboost, rows, y),
            "imputed catboost: loss": _loss(imputed, fill(rows), y),
        }
        if "empty" not in damage:
            scores["uncertainty at rate 0: loss"] = _loss(trusting, rows, y)
        for kind, (model, share) in ours.items():
            own = _answers(model, rows, y)
            own |= {"row model's share of fit": share} if damage == "clean" else {}
            scores |= {f"{kind}: {name}": value for name, value in own.items()}
    return found


def intervals(table: Table, split: Split) -> dict[str, Scores]:
    """Set intervals with the strongest column empty beside a refit's without it."""
    (X, y), (train, test), make = table, split, regression.OURS["uncertainty"]
    model, share = fit(make(), X.iloc[train], y[train])
    strongest = X.columns[model.feature_importances_.argmax()]
    rest = X.drop(columns=strongest)
    refit = fit(make(), rest.iloc[train], y[train])[0]
    X, rest, y = X.iloc[test], rest.iloc[test], y[test]
    own = regression.interval_scores(model, empty(X, strongest), y)
    other = regression.interval_scores(refit, rest, y)

    def rmse(model: Any, X: pd.DataFrame) -> float:
        return float(np.mean((model.predict(X) - y) ** 2) ** 0.5)

    found = {
        "coverage": own["coverage"],
        "the refit's coverage": other["coverage"],
        "width over the refit's": own["width"] / other["width"],
        "RMSE over the refit's": rmse(model, empty(X, strongest)) / rmse(refit, rest),
        "clean: RMSE over rate 0": rmse(model, X) / rmse(with_error_rate(model, 0), X),
        "clean: novel": is_novel(model, X).mean(),
        "row model's share of fit": share,
    }
    return {"strongest column empty": found}


def dates(table: Table, split: Split) -> dict[str, Scores]:
    """Return what withholding novel rows costs, on rows of the same time and later."""
    (X, y), (train, later) = table, split
    is_label = y.dtype.kind == "i"
    make = OURS["uncertainty"] if is_label else regression.OURS["uncertainty"]
    model, found = fit(make(), X.iloc[train], y[train])[0], {}
    same = np.setdiff1d(np.arange(train.max()), train)
    same = np.random.default_rng(0).permutation(same)[:TEST_ROWS]
    periods = {"same period": same, "next tenth": later[: len(later) // 10]}
    for period, rows in (periods | {"later": later}).items():
        new = X.iloc[rows]
        error = model.predict(new) - y[rows]
        error = error != 0 if is_label else np.abs(error)
        novel = is_novel(model, new)
        found[period] = {"novel": novel.mean()}
        for name, on in ("answered", "auto"), ("answered, novel too", False):
            mask = model.predict_with_abstain(
                new, abstain_on_novel=on, return_mask=True
            )
            found[period][name] = 1 - mask[1].mean()
        for name, chosen in ("error, novel", novel), ("error, others", ~novel):
            found[period] |= {name: error[chosen].mean()} if chosen.any() else {}
    return found


def cases(
    part: str, folder: str | None, names: Sequence[str] | None, rows: str
) -> dict[str, tuple[Table, Split]]:
    """Return a part's tables, each with its first split, cut to size."""
    if part == "loss":
        tables = common.load_suite(folder)
        splits = {
            name: common.splits(*table, rows)[0] for name, table in tables.items()
        }
    elif part == "intervals":
        suite = regression.read_suite(folder, "suite_regression", None)
        tables = {name: regression.separate(*found) for name, found in suite.items()}
        splits = {n: regression.splits(len(y), rows)[0] for n, (_, y) in tables.items()}
    else:
        tables = _dated_tables(folder)
        splits = {name: _by_date(len(y), rows) for name, (_, y) in tables.items()}
    return {
        name: (tables[name], (train[: PARTS[part]], test[:TEST_ROWS]))
        for name, (train, test) in splits.items()
        if names is None or name in names
    }


def _dated_tables(folder: str | None) -> dict[str, Table]:
    """Return tables in date order. Bank Marketing has no column of dates."""
    bikes = regression.read_suite(folder, "suite_regression", ["bike_hourly"])
    frame, entry = bikes["bike_hourly"]
    X, y = regression.separate(frame, entry)
    return common.load_suite(folder, ["bank"]) | {
        "bike_hourly": (X.assign(date=pd.to_datetime(frame["dteday"])), y),
        "bike_hourly, with a row counter": (X.assign(instant=frame["instant"]), y),
    }


def _by_date(n_rows: int, rows: str) -> Split:
    """Return the first three quarters, shuffled, and rows from the last, in order."""
    end = n_rows if rows == "test" else n_rows * 3 // 4
    cut = end * 3 // 4
    later = np.linspace(cut, end - 1, min(TEST_ROWS, end - cut)).astype(int)
    return np.random.default_rng(0).permutation(cut), later


def report(part: str, results: pd.DataFrame) -> None:
    """Print tables from a line of scores for each table and condition."""
    if part == "dates":
        results.index = pd.Index([", ".join(pair) for pair in results.index])
        common.print_table("Novel rows in tables split by date", results)
    elif part == "intervals":
        results = results.droplevel(1)
        results.loc["median"] = results.median()
        common.print_table("90% intervals, with the strongest column empty", results)
    else:
        losses = results.filter(like=": loss")
        ratios = losses.div(losses["catboost: loss"], axis=0)
        by_damage = functools.partial(pd.DataFrame.groupby, level=1, sort=False)
        title = "Log loss over CatBoost's"
        common.print_table(f"{title}: geometric mean", by_damage(ratios).agg(gmean).T)
        for kind in "self", "uncertainty":
            by_table = ratios[f"{kind}: loss"].unstack(sort=False)
            common.print_table(f"{title}: {kind}", by_table)
        others = by_damage(results.drop(columns=losses.columns))
        for summary in "mean", "median", "max":
            common.print_table(f"The {summary} over tables", others.agg(summary).T)


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tables", nargs="+", help="default: all")
    parser.add_argument("--rows", choices=["test", "validation"], default="test")
    args = parser.parse_args(argv)
    cache, models = common.start(args), [OURS["uncertainty"](), MODELS["catboost"]()]
    for part in args.parts:
        measure, lines = (
            {"loss": loss, "intervals": intervals, "dates": dates}[part],
            {},
        )
        for name, case in cases(part, args.data, args.tables, args.rows).items():
            key = [common.fingerprint(models), common.digest(*case[0]), *case[1]]
            with warnings.catch_warnings():
                # Empty columns and unseen levels are what is being measured.
                warnings.simplefilter("ignore", UserWarning)
                found = cache.get(
                    f"damage {part} {name}", key, functools.partial(measure, *case)
                )
            lines |= {(name, condition): v for condition, v in (found or {}).items()}
        if lines:
            index = pd.MultiIndex.from_tuples(lines)
            report(part, pd.DataFrame([*lines.values()], index))


if __name__ == "__main__":
    main()
