"""The layers, and what the examples may import, are as docs/development.md says."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = "epiattn_sklearn"
PAGE = (ROOT / "docs" / "development.md").read_text(encoding="utf-8")
LAYOUT = PAGE.partition("## Layout")[2].partition("\n## ")[0]
#: The page's table is the one statement of the order.
ORDER = re.findall(r"(?m)^\| `(\w+)` \|", LAYOUT)
SOURCES = sorted({*(ROOT / PACKAGE).rglob("*.py")} - {ROOT / PACKAGE / "__init__.py"})


def imports(path):
    """Return the dotted path of all that a file imports, within functions too."""
    package, found = ".".join(path.relative_to(ROOT).parent.parts), set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            found |= {f"{module}.{alias.name}" for alias in node.names}
    return found


def layer_of(path):
    return path.relative_to(ROOT / PACKAGE).parts[0].removesuffix(".py")


def used_by(layer):
    return {n for path in SOURCES if layer_of(path) == layer for n in imports(path)}


def test_every_layer_is_listed_once():
    assert sorted(ORDER) == sorted({layer_of(path) for path in SOURCES})


@pytest.mark.parametrize("layer", ORDER)
def test_a_layer_imports_only_those_before_it(layer):
    ours = {n.split(".")[1] for n in used_by(layer) if n.startswith(f"{PACKAGE}.")}
    assert ours - {"__version__"} <= set(ORDER[: ORDER.index(layer) + 1])


@pytest.mark.slow
def test_tensors_stay_behind_the_fitted_models():
    users = {x for x in ORDER if any(n.split(".")[0] == "torch" for n in used_by(x))}
    allowed = {"nn", "_glm", "_network", "_estimators"}
    assert users <= allowed | {"_explain", "_io"}
    later = ORDER[ORDER.index("_estimators") + 1 :]
    readers = {
        path.relative_to(ROOT / PACKAGE).as_posix()
        for path in SOURCES
        if layer_of(path) in later
        and ("torch" in imports(path) or ".network" in path.read_text(encoding="utf-8"))
    }
    # Those that run the network, or the model of the row, in a way of their own.
    exporters = {"export", "graph", "inference", "tracing"}
    assert readers == {"_explain/impacts.py", *(f"_io/onnx/{v}.py" for v in exporters)}


def test_an_example_with_a_private_import_is_explained():
    private = {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / "examples").rglob("*.py")
        if any(n.startswith(PACKAGE) and "._" in n for n in imports(path))
    }
    assert not {name for name in private if f"`{name}`" not in PAGE}


def test_each_folder_of_tests_has_its_layer():
    folders = {p.parent.name for p in (ROOT / "tests").glob("*/test_*.py")}
    assert folders - {"examples", "release"} <= {name.lstrip("_") for name in ORDER}
