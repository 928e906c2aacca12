"""Draw the pictures of the README and the tutorial into docs/images."""

import contextlib
import re
import tempfile
from pathlib import Path
from typing import Any

from matplotlib import pyplot

from epiattn_sklearn import plotting

DOCS = Path(__file__).resolve().parents[1] / "docs"


def draw_tutorial(folder: Path) -> dict[str, Any]:
    """Run the tutorial, save the figures that it shows, and return its variables."""
    made: dict[str, Any] = {}
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        exec("\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", page)), made)
    names = re.findall(r"\(images/(.+?)\)", page)
    for number, name in zip(pyplot.get_fignums(), names, strict=True):
        pyplot.figure(number).savefig(folder / name, dpi=100)
    pyplot.close("all")
    return made


def draw_readme(folder: Path, made: dict[str, Any]) -> None:
    model, X, y = made["model"], made["X_test"], made["y_test"]
    figure, axes = pyplot.subplot_mosaic(
        "AB;AC", figsize=(10, 3.8), layout="constrained"
    )
    plotting.plot_effect(model, X, "dose", by="ward", ax=axes["A"])
    axes["A"].get_legend().set_bbox_to_anchor((0, 0.96))
    figure.get_layout_engine().set(hspace=0.1)
    axes["A"].set_ylabel("Effect on the log-odds of readmission")
    plotting.plot_waterfall(
        model,
        made["patient"],
        scale="probability",
        reference=made["X_train"],
        ax=axes["B"],
    )
    plotting.plot_outcomes(made["careful"], X, y, by=y, ax=axes["C"])
    titles = (
        "What matters in which context",
        "Why this patient is at risk",
        "When not to answer",
    )
    for ax, title, pad in zip(axes.values(), titles, (6, 6, 24), strict=True):
        ax.set_title(title, weight="bold", pad=pad)
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(folder / "overview.png", dpi=120)
    pyplot.close(figure)


if __name__ == "__main__":
    draw_readme(DOCS / "images", draw_tutorial(DOCS / "images"))
