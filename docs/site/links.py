"""Link the public names in the guides to the reference, and the reference back."""

import re
from collections import Counter
from pathlib import Path

from docutils import nodes
from sphinx import addnodes

import epiattn_sklearn as epi

MODULES = epi, epi.datasets, epi.metrics, epi.nn, epi.plotting
#: Each public name, with its whole dotted path. `coverage` is more often an argument.
PATHS = {
    name: f"{module.__name__}.{name}"
    for module in MODULES
    for name in module.__all__
    if getattr(module, name) not in MODULES and name != "coverage"
}
#: A name, perhaps after its module and before its arguments.
_NAME = re.compile(r"(?:(?:epi|datasets|metrics|nn|plotting)\.)?(\w+)(?:\(.*\))?")


def link_names(app, doctree) -> None:
    """Turn each public name that a page sets as code into a link."""
    if app.env.docname.startswith("reference"):
        return
    for code in list(doctree.findall(nodes.literal)):
        found = _NAME.fullmatch(code.astext())
        held_by = nodes.title, nodes.reference, addnodes.pending_xref
        is_free = not any(isinstance(node, held_by) for node in _ancestors(code))
        if found and found[1] in PATHS and is_free:
            link = addnodes.pending_xref(
                refdomain="py", reftype="obj", reftarget=PATHS[found[1]], refwarn=True
            )
            code.replace_self(link)
            link += code


def _ancestors(node):
    while (node := node.parent) is not None:
        yield node


def guides(folder: Path) -> dict[str, list[str]]:
    """Return the guides that mention each public name, the most often first."""
    words = {
        path.stem: Counter(re.findall(r"\w+", path.read_text(encoding="utf-8")))
        for path in sorted(folder.glob("*.md"))
        if path.stem not in ("api", "benchmarks", "changelog", "development", "papers")
    }
    return {
        name: [page for page, n in counts.most_common() if n] or ["api"]
        for module in MODULES
        for name in module.__all__
        for counts in [Counter({page: own[name] for page, own in words.items()})]
    }
