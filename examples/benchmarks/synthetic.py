"""Is relevance true? Tasks with known relevant features, and a change of seed."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import roc_auc_score
from sklearn.utils import Bunch

from epiattn_sklearn.datasets import make_context_switch, make_syn

from . import common
from .common import Cache, Factory, Table
from .models import OURS, needs_context
from .peers import EBM, LightGBM

SYN = {f"syn{n}": functools.partial(make_syn, n) for n in range(1, 7)}
TASKS = {"context_switch": make_context_switch} | SYN
MODELS = OURS | {"lightgbm": LightGBM}
SEED_MODELS = ("epi", "self", "epi_paper", "self_paper")
TASK_FIELDS = ["AUC", "best AUC", "gap", "precision", "idle gates", "context precision"]
SEED_FIELDS = [
    "pooled r",
    "within-column r",
    "columns that vary",
    "gate sd between rows",
    "share of variance between rows",
]
PAIR_FIELDS = ["pooled r, seeds 0 and 1", "pooled r, least"]
N_SEEDS = 5
# A gate whose standard deviation over rows is below this counts as constant.
CONSTANT_GATE = 1e-6


def precision(relevance: pd.DataFrame, relevant: pd.DataFrame) -> float:
    """Return the mean share of a row's k relevant columns among its k highest.

    Only the columns of `relevant` are ranked. Ties are broken at random, so that
    constant gates earn nothing from the order of the columns.
    """
    values, truth = relevance[relevant.columns].to_numpy(), relevant.to_numpy()
    tie_break = np.random.default_rng(0).random(values.shape)
    rank = np.lexsort((tie_break, -values)).argsort(axis=1)
    k = truth.sum(axis=1)
    return float(np.mean((truth & (rank < k[:, None])).sum(axis=1) / k))


def agreement(first: pd.DataFrame, second: pd.DataFrame) -> dict[str, float]:
    """Compare two relevance matrices for the same rows and columns.

    The pooled correlation can be high for gates that ignore the row, so it comes
    with the mean correlation within a column, and with how far the gates move.
    """
    pair = np.stack([first, second[first.columns]])
    spread = pair.std(axis=1)
    varies = (spread > CONSTANT_GATE).all(axis=0)
    within = [np.corrcoef(pair[:, :, j])[0, 1] for j in np.flatnonzero(varies)]
    total = pair.var(axis=(1, 2))
    values = [
        np.corrcoef(pair.reshape(2, -1))[0, 1] if total.all() else np.nan,
        np.mean(within) if within else np.nan,
        varies.mean(),
        spread.mean(),
        np.mean(spread**2) / total.mean() if total.any() else np.nan,
    ]
    return dict(zip(SEED_FIELDS, map(float, values), strict=True))


def sizes(model: BaseEstimator, X: pd.DataFrame, kind: str = "row") -> pd.DataFrame:
    """Return our relevance of that kind, or the size of a peer's account of a cell."""
    if isinstance(model, LightGBM):
        return pd.DataFrame(np.abs(model.tree_shap(X)[:, :-1]), X.index, X.columns)
    if isinstance(model, EBM):
        return pd.DataFrame(np.abs(model.column_terms(X)), X.index, X.columns)
    return model.feature_relevance(X, kind=kind)


def _score_task(make: Factory, train: Bunch, test: Bunch) -> dict[str, float]:
    model = make().fit(train.data, train.target)
    auc = roc_auc_score(test.target, model.predict_proba(test.data)[:, 1])
    best = roc_auc_score(test.target, test.probability)
    relevance = sizes(model, test.data)[test.relevant.columns]
    # The mean relevance of the features that do not matter in their row.
    idle = relevance.to_numpy()[~test.relevant.to_numpy()].mean()
    context = precision(sizes(model, test.data, "context"), test.relevant)
    values = [auc, best, best - auc, precision(relevance, test.relevant), idle, context]
    return dict(zip(TASK_FIELDS, map(float, values), strict=True))


def evaluate(
    models: Mapping[str, Factory],
    tasks: Iterable[str] = TASKS,
    cache: Cache | None = None,
    *,
    seed: int = 0,
    n_train: int = 10_000,
    n_test: int = 4_000,
) -> pd.DataFrame:
    """Score named factories by (model, task). Epi runs only where there is context."""
    cache = cache or Cache()
    results = {}
    for task in tasks:
        train = TASKS[task](n_train, random_state=2 * seed)
        test = TASKS[task](n_test, random_state=2 * seed + 1)
        content = common.digest(
            train.data,
            train.target.to_numpy(),
            test.data,
            test.target.to_numpy(),
            test.relevant,
        )
        for name, make in models.items():
            if common.is_mixed(train.data) or not needs_context(make()):
                measure = functools.partial(_score_task, make, train, test)
                label = f"synthetic {name} {task}"
                results[name, task] = cache.for_model(label, make(), [content], measure)
    index = pd.MultiIndex.from_tuples(results, names=["model", "task"])
    rows = [result or {} for result in results.values()]
    return pd.DataFrame(rows, index, TASK_FIELDS, dtype=float)


def _score_seeds(make: Factory, table: Table) -> dict[str, float]:
    X, y = table
    train, test = common.splits(X, y)[0]
    fits = (
        make().set_params(random_state=seed).fit(X.iloc[train], y[train])
        for seed in range(N_SEEDS)
    )
    relevance = [model.feature_relevance(X.iloc[test]) for model in fits]
    pairs = pd.DataFrame(agreement(*pair) for pair in combinations(relevance, 2))
    pooled = pairs["pooled r"]
    return dict(pairs.mean()) | dict(
        zip(PAIR_FIELDS, [pooled[0], pooled.min()], strict=True)
    )


def two_seeds(
    models: Mapping[str, Factory], table: Table, cache: Cache | None = None
) -> pd.DataFrame:
    """Return the mean `agreement` on the test rows, over all pairs of some seeds."""
    cache, key = cache or Cache(), [common.digest(*table), N_SEEDS]
    rows = [
        cache.for_model(
            f"seeds {name}", make(), key, functools.partial(_score_seeds, make, table)
        )
        or {}
        for name, make in models.items()
    ]
    return pd.DataFrame(rows, pd.Index(models, name="model"), SEED_FIELDS + PAIR_FIELDS)


def report(results: pd.DataFrame) -> None:
    """Print each task's scores, and each model's summary over Syn1 to Syn6."""
    flat = results.reset_index().set_index("task")
    common.print_table("Tasks with known relevance", flat, ".4f")
    if "lightgbm" in results.index.unique("model"):
        print(
            "LightGBM's relevance is its absolute SHAP values. They measure effects "
            "against an average row, which is another question.\n"
        )
    summary = {}
    for name, scored in flat[flat.index.isin(SYN)].groupby("model", sort=False):
        # Reindexed, so that a task not yet run leaves the summary missing.
        every = scored.reindex(list(SYN))
        summary[name] = {
            "largest gap": every["gap"].max(skipna=False),
            "mean precision": every["precision"].mean(skipna=False),
        }
    if summary:
        common.print_table("Over Syn1 to Syn6", pd.DataFrame(summary).T, ".4f")


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--draws", type=int, default=5, help="of each task")
    add, parts = parser.add_argument, [*TASKS, "seeds"]
    add("--models", nargs="+", choices=MODELS, help="default: all")
    add("--tasks", nargs="+", choices=parts, default=parts, help="default: all")
    add("--seed", type=int, default=0, help="of the first draw; tune from 5 on")
    add("--table", default="bank", help="the table for 'seeds' (default: bank)")
    args = parser.parse_args(argv)
    cache = common.start(args)
    table = common.load_table(args.data, args.table) if "seeds" in args.tasks else None
    if tasks := [task for task in args.tasks if task in TASKS]:
        models, seeds = (
            common.pick(MODELS, args.models),
            range(args.seed, args.seed + args.draws),
        )
        draws = [evaluate(models, tasks, cache, seed=seed) for seed in seeds]
        report(sum(draws[1:], draws[0]) / len(draws))
    if table is not None:
        names = [name for name in args.models or SEED_MODELS if name in OURS]
        common.print_table(
            f"Relevance between two seeds on {args.table}",
            two_seeds(common.pick(OURS, names), table, cache),
        )


if __name__ == "__main__":
    main()
