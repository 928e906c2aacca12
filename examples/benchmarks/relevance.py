"""Does relevance belong to the row? Swapped cells, two seeds, SHAP and a minority."""

import functools
import time
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.metrics import roc_auc_score
from sklearn.utils import Bunch

from epiattn_sklearn import compare_with_shap
from epiattn_sklearn._estimators.wrappers import resolve

from . import common
from .common import Cache, Factory, Table
from .models import KINDS, MODELS, OURS, needs_context
from .peers import LightGBM
from .synthetic import precision, sizes

N_DONORS, SEED_ROWS = 40, 2_000
SHARES, MINORITY_ROWS = (0.05, 0.1), 5_000
RIVALS = {name: MODELS[name] for name in ("self", "epi", "self_paper", "ebm")} | {
    "lightgbm": LightGBM
}


def swap_changes(
    model: BaseEstimator, rows: pd.DataFrame, donors: pd.DataFrame
) -> pd.DataFrame:
    """Return how far the output moves, in root mean square, if a cell is a donor's."""
    found, others = resolve(model, rows), resolve(model, donors).values
    # The public methods would take a swapped cell for a wrong one, or fill it in.
    fitted, shape, changes = found.fitted, (len(rows), len(donors), -1), []
    before = fitted.output(found.values).reshape(len(rows), 1, -1)
    for column in fitted.roles.features:
        swapped = found.values.repeat(len(donors), axis=0)
        swapped[:, column] = np.tile(others[:, column], len(rows))
        moves = fitted.output(swapped).reshape(shape) - before
        changes.append(np.sqrt(np.square(moves).mean(axis=(1, 2))))
    return pd.DataFrame(np.transpose(changes), rows.index, fitted.feature_names)


def within_columns(first: pd.DataFrame, second: pd.DataFrame) -> float:
    """Correlate two matrices less their columns' means; 0 if either has only those."""
    pair = [np.ravel(frame - frame.mean()) for frame in (first, second)]
    return float(np.corrcoef(pair)[0, 1]) if np.std(pair, axis=1).min() > 1e-9 else 0.0


def score_table(
    make: Factory, table: Table, rows: str, n_swapped: int, n_shap: int
) -> dict[str, float]:
    """Score both kinds of relevance, from two fits on the first split."""
    (X, y), (train, test) = table, common.splits(*table, rows)[0]
    model, other = (
        make().set_params(random_state=seed).fit(X.iloc[train], y[train])
        for seed in (0, 1)
    )
    # The split shuffles the rows, so the first are a random sample.
    donors, new = X.iloc[train[:N_DONORS]], X.iloc[test[:SEED_ROWS]]
    changes = swap_changes(model, new[:n_swapped], donors)
    shap = compare_with_shap(model, new[:n_shap], background=X.iloc[train[:100]]).shap
    scores = {}
    for kind in KINDS:
        started = time.process_time()
        own = model.feature_relevance(new, kind=kind)
        seconds = time.process_time() - started
        agrees = own[:n_shap].idxmax(axis=1) == shap.abs().idxmax(axis=1)
        scores |= {
            f"swap, {kind}": within_columns(own[:n_swapped], changes),
            f"seeds, {kind}": within_columns(
                own, other.feature_relevance(new, kind=kind)
            ),
            f"top is SHAP's, {kind}": agrees.mean(),
            f"variance between rows, {kind}": own.var(ddof=0).mean() / own.values.var(),
            f"ms a row, {kind}": 1e3 * seconds / len(new),
        }
    return dict(sorted(scores.items()))


def make_minority(n_rows: int, share: float, seed: int) -> Bunch:
    """Generate rows whose risk comes from x0 to x2, but at one site from x3 to x5."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 12))).add_prefix("x")
    site = rng.choice(list("abcd"), n_rows, p=[*[(1 - share) / 3] * 3, share])
    causes = np.arange(3) + 3 * (site == "d")[:, None]
    first, second, third = np.take_along_axis(X.to_numpy(), causes, axis=1).T
    risk = expit(1.5 * first - 2 * np.tanh(2 * second) + 2 * (np.abs(third) - 0.8) - 1)
    relevant = (causes[:, :, None] == np.arange(X.shape[1])).any(axis=1)
    return Bunch(
        data=X.assign(site=site),
        target=(rng.random(n_rows) < risk).astype(int),
        relevant=pd.DataFrame(relevant, columns=X.columns),
    )


def score_minority(make: Factory, share: float, seed: int) -> dict[str, float]:
    """Return how often fresh rows, in the subgroup and out, rank their causes first."""
    train = make_minority(MINORITY_ROWS, share, 2 * seed)
    test = make_minority(2_000, 0.5, 2 * seed + 1)
    model, inside = make().fit(train.data, train.target), test.data["site"] == "d"
    found, truth = sizes(model, test.data)[test.relevant.columns], test.relevant
    first = truth.to_numpy()[np.arange(len(found)), found.to_numpy().argmax(axis=1)]
    risk = model.predict_proba(test.data[inside])[:, 1]
    return {
        "a cause is first": first[inside].mean(),
        "precision": precision(found[inside], truth[inside]),
        "precision in the other rows": precision(found[~inside], truth[~inside]),
        "AUC": roc_auc_score(test.target[inside], risk),
    }


def evaluate(
    name: str, tables: dict[str, Table], cache: Cache, *options: str | int
) -> pd.DataFrame:
    """Return `score_table` for each table, and its median, mean and least."""
    make = OURS[name]
    found = {
        label: cache.for_model(
            f"relevance {name} {label}",
            make(),
            [common.digest(*table), *options],
            functools.partial(score_table, make, table, *options),
        )
        or {}
        for label, table in tables.items()
        if common.is_mixed(table[0]) or not needs_context(make())
    }
    scores = pd.DataFrame(list(found.values()), list(found))
    if scores.empty:
        return scores
    return pd.concat([scores, scores.agg(["median", "mean", "min"], skipna=False)])


def minority(names: Iterable[str], n_draws: int, cache: Cache) -> pd.DataFrame:
    """Return the mean of `score_minority` over draws, for each share and model."""
    rows = {}
    for share in SHARES:
        for name, make in common.pick(RIVALS, names).items():
            draws = [
                cache.for_model(
                    f"minority {name} {share} {seed}",
                    make(),
                    [MINORITY_ROWS],
                    functools.partial(score_minority, make, share, seed),
                )
                or {}
                for seed in range(n_draws)
            ]
            rows[f"{share:.0%}, {name}"] = pd.DataFrame(draws).mean(skipna=False)
    return pd.DataFrame(rows).T


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    add, parts = parser.add_argument, ["tables", "minority"]
    add("--parts", nargs="+", choices=parts, default=parts, help="default: both")
    add("--models", nargs="+", choices=RIVALS, help="default: all that suit the part")
    add("--tables", nargs="+", help="default: the first suite")
    add("--rows", choices=["test", "validation"], default="test")
    add("--swapped", type=int, default=100, help="rows whose cells are swapped (100)")
    add("--shap", type=int, default=40, help="rows given SHAP values (40)")
    add("--draws", type=int, default=3, help="of each minority task (3)")
    args = parser.parse_args(argv)
    cache = common.start(args)
    if "tables" in args.parts:
        tables = common.load_suite(args.data, args.tables)
        for name in filter(OURS.__contains__, args.models or ["self", "epi"]):
            scores = evaluate(name, tables, cache, args.rows, args.swapped, args.shap)
            common.print_table(f"Relevance on {args.rows} rows: {name}", scores)
    if "minority" in args.parts:
        scores = minority(args.models or RIVALS, args.draws, cache)
        common.print_table("In a subgroup whose risk has other causes", scores)


if __name__ == "__main__":
    main()
