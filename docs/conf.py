"""Sphinx's settings. `make docs` builds the site, offline, into build/site.

The pages link to one another as files, so that they also read well in the repository.
A build therefore copies them into Sphinx's source folder in the repository's layout,
and adds the front page and the reference.
"""

import inspect
import runpy
import shutil
from pathlib import Path

import epiattn_sklearn as epi

ROOT = Path(__file__).parents[1]
LINKS = runpy.run_path(str(ROOT / "docs" / "site" / "links.py"))
PAGES = [
    "docs/**/*.md",
    "docs/images/*",
    "examples/*.ipynb",
    "examples/*.py",
    "examples/*/README.md",
]

project = html_title = "epiattn_sklearn"
release = epi.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
templates_path = [str(ROOT / "docs" / "site" / "templates")]

myst_heading_anchors = 4
nb_execution_mode = "off"
default_role = "literal"
smartquotes = False  # docstrings quote their options
autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["site/style.css"]
html_css_files = ["style.css"]
html_search_scorer = str(ROOT / "docs" / "site" / "scorer.js")
html_show_copyright = html_copy_source = False


def methods(cls: type) -> list[str]:
    """Return the public methods of a class that this package defines."""
    return [
        name
        for name, member in inspect.getmembers(cls, inspect.isfunction)
        if not name.startswith("_") and member.__module__.startswith(epi.__name__)
    ]


def keywords(name: str, public: object) -> list[str]:
    """Return the words in a name and its arguments, so that a search finds each."""
    is_warning = inspect.isclass(public) and issubclass(public, Warning)
    has_signature = callable(public) and not is_warning
    arguments = inspect.signature(public).parameters if has_signature else ()
    return sorted({word for each in (name, *arguments) for word in each.split("_")})


def reference() -> str:
    """Return a page that lists every public name, and so gives each its own page."""
    public = {name: getattr(epi, name) for name in epi.__all__}
    classes = [name for name in public if inspect.isclass(public[name])]
    estimators = [name for name in classes if hasattr(public[name], "fit")]
    warnings = [name for name in classes if issubclass(public[name], Warning)]
    sections = {
        "Estimators": (epi, estimators),
        "Functions": (epi, [n for n in public if inspect.isfunction(public[n])]),
        "Results": (
            epi,
            [n for n in classes if n not in estimators + warnings],
        ),
        "Warnings": (epi, warnings),
    }
    for module in filter(inspect.ismodule, public.values()):
        sections[module.__name__] = module, module.__all__
    lines = ["API reference", "============="]
    for title, (module, names) in sections.items():
        lines += ["", title, "-" * len(title), ""]
        lines += [f".. currentmodule:: {module.__name__}", ""]
        lines += [".. autosummary::", "   :toctree: reference", "   :nosignatures:", ""]
        lines += [f"   {name}" for name in names]
    return "\n".join(lines) + "\n"


def gather(app, config) -> None:
    """Fill the source folder."""
    source = Path(app.srcdir)
    for path in (path for pattern in PAGES for path in ROOT.glob(pattern)):
        copy = source / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
    parts = ROOT / "README.md", ROOT / "docs" / "site" / "contents.txt"
    front = "\n".join(part.read_text(encoding="utf-8") for part in parts)
    (source / "index.md").write_text(front, encoding="utf-8")
    (source / "reference.rst").write_text(reference(), encoding="utf-8")


# For site/templates. They leave out the many methods of scikit-learn and torch.
autosummary_context = {
    "guides": LINKS["guides"](ROOT / "docs"),
    "keywords": {
        name: keywords(name, getattr(module, name))
        for module in LINKS["MODULES"]
        for name in module.__all__
    },
    "own_methods": {
        name: methods(getattr(module, name))
        for module in (epi, epi.nn, epi.plotting)
        for name in module.__all__
        if inspect.isclass(getattr(module, name))
    },
}


def setup(app) -> None:
    """Gather the pages before Sphinx looks for them."""
    app.connect("config-inited", gather)
    app.connect("doctree-read", LINKS["link_names"])
