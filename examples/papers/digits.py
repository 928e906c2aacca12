"""The LeNet table of Heo et al., on rotated digits with and without a background.

Reads mnist/mnist.npz: `x_train`, (60000, 28, 28) bytes, and `y_train`. Each digit is
turned by a uniform angle. Backgrounds are cut from scikit-learn's two sample
photographs. The paper's size is:

    --widths 20 50 500 --test-images 50000

As published, there are 1,000 training images, 200 epochs, batches of 100, Adam at 0.001
cut tenfold twice, weight decay 0.001, one draw a step and 30 to predict.

The rest is our choice. The reduced LeNet has 8 and 32 channels and 256 dense units. A
background is a grey patch, merged by the brighter pixel. The attention's hidden
convolutions are as wide as the map, and its last has no ReLU. SA passes on the gradient
of its probability. Adam's second-moment decay is 0.99. The control drops half of the
same map's values, and also averages 30 draws.

Calibration errors use 10 equal bins. The one over all classes scores each class against
the rest, and is about a fifth of the top class's for an overconfident model. Easy and
hard digits are the tenths with the highest and the lowest probability of the true
class, and attention is averaged over their ink.

Finished runs are kept in --cache under their settings, so a stopped command resumes.
"""

import argparse
import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_images
from skorch.callbacks import LRScheduler
from torch import Generator, Tensor, nn
from torch.nn import functional as F
from torch.optim.lr_scheduler import MultiStepLR
from tqdm.auto import tqdm

from epiattn_sklearn._glm.objectives import Classes
from epiattn_sklearn._network.modules.base import Network, Output
from epiattn_sklearn._network.training import Rows, Schedule, train
from epiattn_sklearn.metrics import expected_calibration_error
from epiattn_sklearn.nn import SpatialAttention
from epiattn_sklearn.nn._gate import dropout_mask
from examples.benchmarks.common import Cache, digest, print_table, use_threads

from .command import data_file, parser, summarise

#: The paper's retain probability is 0.05.
DROPPED = 0.95
#: The attention layer's options.
ATTENTION: dict[str, dict[str, Any]] = {
    "DA": {"variant": "deterministic", "dropout": DROPPED},
    "SA": {"variant": "stochastic", "dropout": DROPPED},
    "UA": {"variant": "ua", "dropout": DROPPED},
    "UA, 5% dropped": {"variant": "ua", "dropout": 0.05},
}
#: Plain dropout on the same map, in place of attention.
DROPOUT = {"LeNet": 0.0, "LeNet, dropout": 0.5}
MODELS = [*DROPOUT, *ATTENTION]
TASKS = {"Rotated": False, "On a background": True}
N_SHOWN = 4


@dataclass(frozen=True)
class Size:
    """Everything that can be scaled down."""

    widths: Sequence[int] = (8, 32, 256)
    epochs: int = 200
    train_images: int = 1000
    test_images: int = 5000
    draws: int = 30


QUICK = Size(widths=(4, 8, 32), epochs=3, train_images=200, test_images=100, draws=2)


def rotate(digits: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Turn each of (rows, 28, 28) images anticlockwise by its angle in radians."""
    cos, sin, zero = np.cos(angles), np.sin(angles), np.zeros(len(angles))
    turns = torch.tensor(np.stack([cos, -sin, zero, sin, cos, zero], axis=1)).float()
    images = torch.tensor(digits).float().unsqueeze(1)
    grid = F.affine_grid(turns.view(-1, 2, 3), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, align_corners=False)[:, 0].numpy()


def backgrounds(n_images: int, rng: np.random.Generator) -> np.ndarray:
    """Cut grey patches from two photographs, leaving out the flattest half."""
    photos = np.mean(load_sample_images().images, axis=3, dtype=np.float32) / 255
    windows = np.lib.stride_tricks.sliding_window_view(photos, (28, 28), axis=(1, 2))
    patches = windows[
        tuple(rng.integers(n, size=2 * n_images) for n in windows.shape[:3])
    ]
    textured = patches.std(axis=(1, 2)).argsort()[n_images:]
    return patches[rng.permutation(textured)]


def make_images(
    mnist: Any, n_images: int, background: bool, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return images (rows, 1, 28, 28), their digits alone, and their labels."""
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(mnist["y_train"]))[:n_images]
    ink = rotate(mnist["x_train"][rows] / 255, rng.uniform(0, 2 * np.pi, len(rows)))
    images = np.maximum(ink, backgrounds(len(rows), rng)) if background else ink
    return images[:, None], ink[:, None], mnist["y_train"][rows].astype(np.int64)


class LeNet(Network):
    """Two convolutions and two dense layers, with attention on the first map."""

    def __init__(self, model: str, widths: Sequence[int], generator: Generator) -> None:
        super().__init__()
        first, second, dense = widths
        # Built without values, so that torch's global generator is left alone.
        with torch.device("meta"):
            self.head = nn.Sequential(
                nn.Conv2d(1, first, 5), nn.MaxPool2d(2), nn.ReLU()
            )
            self.tail = nn.Sequential(
                nn.Conv2d(first, second, 5),
                nn.MaxPool2d(2),
                nn.ReLU(),
                nn.Flatten(),
                nn.Linear(16 * second, dense),
                nn.ReLU(),
                nn.Linear(dense, 10),
            )
        for parameter in self.to_empty(device="cpu").parameters():
            if parameter.ndim == 1:
                nn.init.zeros_(parameter)
            else:
                nn.init.xavier_uniform_(parameter, generator=generator)
        options, self.dropout = ATTENTION.get(model), DROPOUT.get(model)
        self.attention = options and SpatialAttention(
            first, generator=generator, **options
        )
        # Pooling is several times faster in this layout.
        self.head.to(memory_format=torch.channels_last)

    def parameter_groups(
        self, learning_rate: float, n_rows: int
    ) -> list[dict[str, Any]]:
        (group,) = super().parameter_groups(learning_rate, n_rows)
        return [group | {"weight_decay": 1e-3}]

    def classify(self, maps: Tensor, generator: Generator) -> Tensor:
        if self.attention:
            maps = self.attention(maps, generator=generator)
        elif self.training and self.dropout:
            maps = maps * dropout_mask(maps.shape, self.dropout, generator)
        return self.tail(maps.contiguous(memory_format=torch.channels_last))

    def forward(self, images: Tensor, generator: Generator) -> Output:
        return Output(self.classify(self.head(images), generator).T[None, None])

    def probabilities(self, images: Tensor, draws: int, generator: Generator) -> Tensor:
        """Average the probabilities over draws, with dropout on."""
        self.train()
        found = []
        for batch in images.split(100):
            maps = self.head(batch)
            passes = range(draws if self.attention or self.dropout else 1)
            logits = torch.stack([self.classify(maps, generator) for _ in passes])
            found.append(logits.double().softmax(dim=2).mean(dim=0))
        return torch.cat(found)


def fit(
    model: str, X: np.ndarray, y: np.ndarray, size: Size, generator: Generator
) -> LeNet:
    """Train with the paper's schedule, on one draw a step."""
    network = LeNet(model, size.widths, generator)
    cuts = [size.epochs // 3, 2 * size.epochs // 3]
    schedule = Schedule(
        learning_rate=1e-3,
        batch_size=100,
        max_epochs=size.epochs,
        n_rows=len(y),
        callbacks=[LRScheduler(MultiStepLR, milestones=cuts, gamma=0.1)],
    )
    rows = Rows({"images": X}, y, np.ones((len(y), 1)))
    train(network, Classes(np.arange(10)), rows, None, schedule, generator)
    return network.float()


def scores(y: np.ndarray, probability: np.ndarray) -> dict[str, float]:
    """Return the accuracy and two readings of the calibration error, in %."""
    classes = np.arange(probability.shape[1])
    each = [
        expected_calibration_error(y == c, probability[:, c], labels=[False, True])
        for c in classes
    ]
    return {
        "accuracy": 100 * float(np.mean(probability.argmax(axis=1) == y)),
        "ECE, top class": 100
        * expected_calibration_error(y, probability, labels=classes),
        "ECE, all classes": 100 * float(np.mean(each)),
    }


def run(
    mnist: Any, task: str, model: str, seed: int, size: Size, maps_file: Path
) -> dict[str, float]:
    """Train and score one network. For UA, also save maps of its attention."""
    n_train, generator = size.train_images, Generator().manual_seed(seed)
    X, ink, y = make_images(mnist, n_train + size.test_images, TASKS[task], seed)
    network = fit(model, X[:n_train], y[:n_train], size, generator)
    images, ink, y = torch.tensor(X[n_train:]), torch.tensor(ink[n_train:]), y[n_train:]
    probability = network.probabilities(images, size.draws, generator).numpy()
    one = network.probabilities(images, 1, generator).numpy()
    result = scores(y, probability)
    result |= {f"one draw: {name}": value for name, value in scores(y, one).items()}
    if model != "UA":
        return result

    by_ease = probability[np.arange(len(y)), y].argsort()
    tenth = len(y) // 10
    shown = {}
    for name, rows in {"easy": by_ease[-tenth:], "hard": by_ease[:tenth]}.items():
        maps = network.head(images[rows])
        moments = network.attention.mean_and_std(
            maps, n_draws=max(size.draws, 2), generator=generator
        )
        # How much of the digit lies under each position of the 12 x 12 map.
        cover = F.avg_pool2d(ink[rows][:, 0, 2:-2, 2:-2], 2)
        for moment, value in zip(("mean", "spread"), moments, strict=True):
            result[f"{moment}, {name}"] = float((value * cover).sum() / cover.sum())
        few = np.linspace(0, tenth - 1, N_SHOWN).astype(int)
        smooth = network.attention.mean_and_std(
            maps[few], n_draws=20 * size.draws, generator=generator
        )
        shown[f"{name} image"] = X[n_train:][rows[few], 0]
        shown[f"{name} mean"], shown[f"{name} spread"] = smooth
    maps_file.parent.mkdir(parents=True, exist_ok=True)
    np.savez(maps_file, **shown)
    return result


def plot_attention(maps_files: dict[str, Path]) -> Figure:
    """Draw digits above the mean and the spread of the attention on them."""
    figure = Figure(figsize=(7.5, 3 * len(maps_files)), layout="constrained")
    panels = figure.subfigures(len(maps_files), squeeze=False)[:, 0]
    for panel, (task, path) in zip(panels, maps_files.items(), strict=True):
        panel.suptitle(task)
        axes = panel.subplots(3, 2 * N_SHOWN, subplot_kw={"xticks": [], "yticks": []})
        with np.load(path) as shown:
            for row, kind in zip(axes, ("image", "mean", "spread"), strict=True):
                maps = np.concatenate([shown[f"easy {kind}"], shown[f"hard {kind}"]])
                colours = "gray" if kind == "image" else "viridis"
                for ax, values in zip(row, maps, strict=True):
                    drawn = ax.imshow(values, colours, vmin=maps.min(), vmax=maps.max())
                row[0].set_ylabel(kind)
                panel.colorbar(drawn, ax=row, aspect=8, pad=0.01)
        for position, ax in enumerate(axes[0]):
            ax.set_title("easy" if position < N_SHOWN else "hard", size="medium")
    return figure


def arguments(argv: Sequence[str] | None) -> tuple[argparse.Namespace, Size]:
    options = parser(__doc__)
    options.add_argument("--widths", type=int, nargs=3, help="two maps, then dense")
    for name in ("--epochs", "--test-images", "--draws", "--seeds"):
        options.add_argument(name, type=int)
    options.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    options.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    args = options.parse_args(argv)
    # The gains are measured against LeNet.
    args.models = [m for m in MODELS if m == "LeNet" or m in args.models]
    defaults = asdict(QUICK if args.quick else Size())
    size = Size(**{k: getattr(args, k, None) or v for k, v in defaults.items()})
    args.seeds = args.seeds or (2 if args.quick else 5)
    if not 10 * N_SHOWN <= size.test_images <= 60_000 - size.train_images:
        options.error(f"--test-images must be from 40 to 59000, got {size.test_images}")
    return args, size


def main(argv: Sequence[str] | None = None) -> None:
    args, size = arguments(argv)
    with np.load(data_file(args.data, "mnist/mnist.npz")) as file:
        mnist = {name: file[name] for name in ("x_train", "y_train")}
    cache, results, maps_files = Cache(args.cache), {}, {}
    jobs = list(itertools.product(range(args.seeds), args.tasks, args.models))
    for seed, task, model in tqdm(jobs, desc="digits", unit="network"):
        key = [task, model, seed, asdict(size)]
        path = cache.folder / f"digits_attention-{digest(*key)}.npz"
        job = (mnist, task, model, seed, size, path)
        results[task, model, seed] = cache.get(
            f"digits {task} {model} {seed}", key, lambda job=job: run(*job)
        )
        if model == "UA":
            maps_files.setdefault(task, path)

    runs = pd.DataFrame(results).T.rename_axis(["task", "model", "seed"])
    for task in args.tasks:
        found = runs.xs(task).filter(regex="accuracy|ECE")
        gain = found["accuracy"].sub(found["accuracy"].xs("LeNet"), level="seed")
        found.insert(1, "gain on LeNet", gain)
        print_table(f"{task}: %, over {args.seeds} seeds", summarise(found, "model"))
    if not maps_files:
        return
    print_table(
        "UA's attention on the digit, in the easiest and hardest tenth of test images",
        summarise(runs.xs("UA", level="model").filter(regex="easy|hard"), "task"),
    )
    args.output.mkdir(parents=True, exist_ok=True)
    plot_attention(maps_files).savefig(args.output / "digit_attention.png", dpi=80)
    print(f"Saved {args.output / 'digit_attention.png'}")


if __name__ == "__main__":
    use_threads(1)
    # Weight decay takes unused weights to denormal numbers, which are slow.
    torch.set_flush_denormal(True)
    main()
