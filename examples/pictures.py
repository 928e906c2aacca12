"""Draw the pictures of the README and the tutorial into docs/images."""

import contextlib
import re
import tempfile
from pathlib import Path
from typing import Any

from matplotlib import pyplot

from epiattn_sklearn import plotting

DOCS = Path(__file__).resolve().parents[1] / "docs"


def run(page: Path) -> dict[str, Any]:
    """Run a page's code, and return its variables."""
    made: dict[str, Any] = {}
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        exec("\n".join(blocks), made)
    return made


def draw_tutorial(folder: Path) -> None:
    """Save the figures that the tutorial shows."""
    run(page := DOCS / "tutorial.md")
    names = re.findall(r"\(images/(.+?)\)", page.read_text(encoding="utf-8"))
    for number, name in zip(pyplot.get_fignums(), names, strict=True):
        pyplot.figure(number).savefig(folder / name, dpi=100)
    pyplot.close("all")


def draw_readme(folder: Path) -> None:
    """Draw the README's model, with two more of its rows damaged."""
    made = run(DOCS.parent / "README.md")
    model, rows = made["model"], made["rows"]
    rows.loc[rows.index[1], "worst texture"] = None
    rows.loc[rows.index[2], "worst area"] /= 10
    figure, (left, right) = pyplot.subplots(
        1, 2, figsize=(11, 3.6), layout="constrained", width_ratios=(5, 4)
    )
    diagnosis = made["y_test"].map({0: "malignant", 1: "benign"})
    plotting.plot_relevance(model, made["X_test"], diagnosis, max_features=12, ax=left)
    plotting.plot_uncertain_cells(model, rows, ax=right)
    left.set_title("What counts in each row", weight="bold", pad=24)
    right.set_title("Which cells not to trust", weight="bold", pad=24)
    figure.savefig(folder / "overview.png", dpi=120)
    pyplot.close(figure)


if __name__ == "__main__":
    draw_tutorial(DOCS / "images")
    draw_readme(DOCS / "images")
