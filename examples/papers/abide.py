"""The Epi-Attention paper's site embeddings on ABIDE I, and diagnosis by site.

Reads abide/abide1_cpac_filt_noglobal_ho.npz. Subject i's fMRI series, (steps,
regions), is `timeseries[offsets[i]:offsets[i + 1]]`; `site` and `dx_group` (1 for
autism) have an entry a subject. nilearn's `fetch_abide_pcp` serves these series as
pipeline "cpac", band-pass filtered, without global signal regression, "rois_ho".
ABIDE (Di Martino et al., 2014) is for non-commercial research only.

The paper states no loss, pairing or layer sizes. It names ABIDE II, but the sites in
its figure are those of ABIDE I. A row is one region's series, standardised. "Alike" is
the same diagnosis, or the same subject. Series are padded with gaps to the longest, 316
steps, or cut to the shortest, 78. The encoder has its default settings. Each seed holds
out 20% of the subjects, and early stopping splits by subject too. "Without site" has
one site for every row.

The test of sister sites scales all distances between site embeddings to mean 1, and
averages them over the seeds. Its p is the share of all sets of three disjoint pairs
that lie as close as the sisters. Length is controlled for by comparing only with pairs
of equal median length, or by cutting the series.

Diagnosis uses the 6,105 correlations between regions, in 5 stratified folds of
subjects. Scaling, and any PCA to 64 components, are fitted inside each fold. Logistic
regression has C = 0.001, and the encoder batch_size=128 and n_iter_no_change=3.

Finished fits are kept in --cache under their settings, so a stopped command resumes.
"""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist, squareform
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tqdm.auto import tqdm

from epiattn_sklearn import EpiAttentionClassifier, SiameseEpiAttentionEncoder
from examples.benchmarks.common import Cache, digest, print_table, scores, use_threads

from .command import data_file, parser, summarise

SISTERS = [(f"{name}_1", f"{name}_2") for name in ("LEUVEN", "UCLA", "UM")]
#: Which two rows count as alike. The paper does not say.
PAIRINGS = ("diagnosis", "subject")
#: The longest series, to which the paper pads, and the shortest.
STEPS = {"padded to 316": 316, "cut to 78": 78}


class Study(NamedTuple):
    series: list[np.ndarray]
    site: np.ndarray
    autism: np.ndarray


class Size(NamedTuple):
    """Everything that can be scaled down."""

    regions: int = 8
    max_iter: int = 200
    folds: int = 5
    components: int = 64


QUICK = Size(regions=2, max_iter=1, folds=2, components=4)


def load(path: Path, quick: bool) -> Study:
    """Read the study; if `quick`, ten subjects a site and twelve regions."""
    with np.load(path) as file:
        series = np.split(file["timeseries"], file["offsets"][1:-1])
        site, autism = file["site"], (file["dx_group"] == 1).astype(int)
    if not quick:
        return Study(series, site, autism)
    kept = pd.Series(site).groupby(site).sample(10, random_state=0).index
    return Study([series[i][:, :12] for i in kept], site[kept], autism[kept])


def standardise(series: np.ndarray) -> np.ndarray:
    """Scale each region of (steps, regions); a constant one becomes zeros."""
    return StandardScaler().fit_transform(series.astype(np.float64))


def signal_table(
    study: Study, n_steps: int, n_regions: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a row for each of some regions of each subject, and its subject."""
    blocks = []
    for series in study.series:
        signals = standardise(series[:n_steps]).T
        signals = rng.permutation(signals[signals.any(axis=1)])[:n_regions]
        padding = ((0, 0), (0, n_steps - signals.shape[1]))
        blocks.append(np.pad(signals, padding, constant_values=np.nan))
    subject = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
    table = pd.DataFrame(np.concatenate(blocks)).add_prefix("t")
    return table.assign(site=study.site[subject]), subject


def without_site(X: pd.DataFrame) -> pd.DataFrame:
    """Give every row one site, which leaves a model as it is but blind to sites."""
    return X.assign(site="any")


def embed_sites(
    study: Study, pairing: str, n_steps: int, seed: int, size: Size, path: Path
) -> dict[str, float]:
    """Fit on 80% of the subjects, score pairs of the others, and save the sites."""
    rng = np.random.default_rng(seed)
    X, subject = signal_table(study, n_steps, size.regions, rng)
    y = subject if pairing == "subject" else study.autism[subject]
    _, held = train_test_split(
        np.arange(len(study.site)),
        test_size=0.2,
        stratify=study.site,
        random_state=seed,
    )
    test = np.isin(subject, held)
    first, second = np.flatnonzero(test)[np.array(np.triu_indices(test.sum(), 1))]
    alike = y[first] == y[second]
    fair = (subject[first] != subject[second]) | (pairing == "subject")
    # Pairs across sites can be told apart by their lengths alone.
    within = fair & (study.site[subject[first]] == study.site[subject[second]])

    result = {}
    for name, table in {"without site": without_site(X), "with site": X}.items():
        encoder = SiameseEpiAttentionEncoder(max_iter=size.max_iter, random_state=seed)
        encoder.fit(table[~test], y[~test], groups=subject[~test])
        closeness = -pdist(encoder.transform(table[test]))
        for kind, pairs in {"": within, ", any sites": fair}.items():
            result[name + kind] = roc_auc_score(alike[pairs], closeness[pairs])
    gates = encoder.feature_relevance(X[test]).where(X[test].notna())
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(
        path,
        sites=encoder.context_embedding("site").sort_index(),
        gates=gates.groupby(X["site"]).mean(),
    )
    return result


def sister_test(distance: pd.DataFrame, allowed: np.ndarray) -> float:
    """Return the share of sets of three pairs that lie as close as the sisters do.

    The pairs of a set have no site in common, and are `allowed`, (sites, sites).
    Every such set is counted, so this is an exact one-sided permutation test.
    """
    first, second = np.nonzero(np.triu(allowed, 1))
    sets = np.array(list(itertools.combinations(range(len(first)), len(SISTERS))))
    sites = np.sort(np.hstack([first[sets], second[sets]]), axis=1)
    sets = sets[np.diff(sites, axis=1).all(axis=1)]
    totals = distance.to_numpy()[first, second][sets].sum(axis=1)
    observed = sum(distance.loc[pair] for pair in SISTERS)
    return float(np.mean(totals <= observed * (1 + 1e-12)))


def judge_sites(paths: Sequence[Path], length: pd.Series) -> dict[str, float]:
    """Test the distances between sites, scaled to mean 1 and averaged over fits."""
    each = [pdist(saved(path, "sites")) for path in paths]
    mean = np.mean([distances / distances.mean() for distances in each], axis=0)
    distance = pd.DataFrame(squareform(mean), length.index, length.index)
    gap = pdist(length.to_frame())
    return {
        "sisters' distance": np.mean([distance.loc[pair] for pair in SISTERS]),
        "p, any pairs": sister_test(distance, np.ones(distance.shape, dtype=bool)),
        "p, pairs of equal length": sister_test(distance, squareform(gap) == 0),
        "rank correlation with gap in length": spearmanr(mean, gap).statistic,
    }


def saved(path: Path, name: str) -> np.ndarray:
    with np.load(path) as file:
        return file[name]


def plot_sites(paths: dict[str, Path], length: pd.Series) -> Figure:
    """Draw the first two principal components of the sites, a panel a fit."""
    figure = Figure(figsize=(10, 8), layout="constrained")
    axes = figure.subplots(2, 2).ravel()
    for ax, (title, path) in zip(axes, paths.items(), strict=True):
        sites = pd.DataFrame(saved(path, "sites"), length.index)
        for pair in SISTERS:
            ax.plot(*sites.loc[list(pair), [0, 1]].T.to_numpy(), "tab:red", zorder=0)
        dots = ax.scatter(sites[0], sites[1], c=length)
        for name, place in sites[[0, 1]].iterrows():
            ax.annotate(name, place, (3, 3), textcoords="offset points", size=7)
        share = sites.var() / sites.var().sum()
        ax.set(title=title, xlabel=f"PC 1, {share[0]:.0%}", xticks=[], yticks=[])
        ax.set_ylabel(f"PC 2, {share[1]:.0%}")
        ax.margins(0.14)
    figure.colorbar(
        dots, ax=axes, label="median length of the site's series", aspect=40
    )
    return figure


def plot_gates(path: Path, length: pd.Series) -> Figure:
    """Draw the mean gate of each site on each time step."""
    figure = Figure(figsize=(8, 4), layout="constrained")
    ax, order = figure.subplots(), np.argsort(length.to_numpy(), kind="stable")
    gates = saved(path, "gates")[order]
    image = ax.imshow(gates, aspect="auto", interpolation="nearest", vmin=0, vmax=1)
    ax.set_yticks(range(len(order)), length.index[order], size=8)
    ax.set_xlabel("time step")
    figure.colorbar(image, label="mean gate, held-out subjects")
    return figure


def connectivity(study: Study) -> np.ndarray:
    """Return the correlation of each pair of regions, (subjects, pairs)."""
    upper = np.triu_indices(study.series[0].shape[1], 1)
    return np.array([(z.T @ z)[upper] / len(z) for z in map(standardise, study.series)])


def diagnose(
    study: Study, X: np.ndarray, train: np.ndarray, test: np.ndarray, size: Size
) -> dict[str, dict[str, float]]:
    """Score each model on one fold of subjects. All scaling is fitted inside it."""
    X = StandardScaler().fit(X[train]).transform(X)
    reduced = PCA(size.components, random_state=0).fit(X[train]).transform(X)
    wide, narrow = (
        pd.DataFrame(values).add_prefix("r").assign(site=study.site)
        for values in (X, reduced)
    )
    options: dict[str, Any] = {"max_iter": size.max_iter, "random_state": 0}
    logistic = LogisticRegression(C=0.001, max_iter=1000)
    classifier = EpiAttentionClassifier(**options)
    encoder = make_pipeline(
        SiameseEpiAttentionEncoder(batch_size=128, n_iter_no_change=3, **options),
        LogisticRegression(),
    )
    models = {
        "logistic": (logistic, pd.DataFrame(X)),
        "logistic, site appended": (logistic, pd.get_dummies(wide, dtype=float)),
        "encoder, without site": (encoder, without_site(wide)),
        "encoder, site as context": (encoder, wide),
        "PCA, logistic": (logistic, pd.DataFrame(reduced)),
        "PCA, classifier without site": (classifier, without_site(narrow)),
        "PCA, classifier, site as context": (classifier, narrow),
    }
    found = {}
    for name, (model, table) in models.items():
        model.fit(table.iloc[train], study.autism[train])
        found[name] = scores(study.autism[test], model.predict_proba(table.iloc[test]))
    return found


def report_sites(
    study: Study, size: Size, n_seeds: int, cache: Cache, output: Path
) -> None:
    length = pd.Series(map(len, study.series)).groupby(study.site).median()
    aucs, paths = {}, {}
    jobs = list(itertools.product(PAIRINGS, STEPS, range(n_seeds)))
    for pairing, steps, seed in tqdm(jobs, desc="sites", unit="fit"):
        name, key = f"same {pairing}, {steps}", [pairing, STEPS[steps], seed, size]
        path = cache.folder / f"abide_sites-{digest(*key)}.npz"
        measure = functools.partial(embed_sites, study, *key, path)
        aucs[name, seed] = cache.get(f"abide {name} {seed}", key, measure)
        paths.setdefault(name, []).append(path)

    runs = pd.DataFrame(aucs).T.rename_axis(["pairs", "seed"])
    title = "AUC of distance, for pairs of held-out rows from one site or any"
    print_table(title, summarise(runs, "pairs", 3))
    tests = {name: judge_sites(files, length) for name, files in paths.items()}
    print_table("Sister sites", pd.DataFrame(tests).T.rename_axis("pairs"))
    firsts = {name: files[0] for name, files in paths.items()}
    output.mkdir(parents=True, exist_ok=True)
    for name, figure in {
        "abide_sites.png": plot_sites(firsts, length),
        "abide_gates.png": plot_gates(firsts["same subject, padded to 316"], length),
    }.items():
        figure.savefig(output / name, dpi=80)
        print(f"Saved {output / name}\n")


def report_diagnosis(study: Study, size: Size, cache: Cache) -> None:
    X, results = connectivity(study), {}
    folds = StratifiedKFold(size.folds, shuffle=True, random_state=0)
    splits = tqdm(folds.split(X, study.autism), "diagnosis", size.folds, unit="fold")
    for fold, split in enumerate(splits):
        measure = functools.partial(diagnose, study, X, *split, size)
        for model, found in cache.get(f"abide fold {fold}", [size], measure).items():
            results[model, fold] = found
    runs = pd.DataFrame(results).T.rename_axis(["model", "fold"])
    print_table(f"Diagnosis, over {size.folds} folds", summarise(runs, "model", 3))


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--regions", type=int, help="rows a subject: 2 to 111 (8)")
    options.add_argument("--seeds", type=int, help="fits of each encoder of sites (3)")
    args = options.parse_args(argv)
    size = QUICK if args.quick else Size()
    size = size._replace(regions=args.regions or size.regions)
    path = data_file(args.data, "abide/abide1_cpac_filt_noglobal_ho.npz")
    study, cache = load(path, args.quick), Cache(args.cache)
    n_seeds = args.seeds or (1 if args.quick else 3)
    report_sites(study, size, n_seeds, cache, args.output)
    report_diagnosis(study, size, cache)


if __name__ == "__main__":
    use_threads(1)
    main()
