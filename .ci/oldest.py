"""Print pip constraints that pin each dependency to its lower bound."""

import re
import tomllib
from pathlib import Path

text = (Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8")
project = tomllib.loads(text)["project"]
bounds = {}
# An extra comes later, so where it raises a bound, its own counts.
for group in [project["dependencies"], *project["optional-dependencies"].values()]:
    for requirement in group:
        if bound := re.fullmatch(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
            bounds[bound[1]] = bound[2]
print(*map("==".join, bounds.items()), sep="\n")
