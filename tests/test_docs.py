"""The README, the manual and the demo run as written."""

import doctest
import inspect
import re
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from matplotlib import pyplot

import epiattn_sklearn as epi

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def python_blocks(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(python_blocks, PAGES)], ids=lambda p: p.name)
def test_code_blocks_run(page):
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(python_blocks(page), start=1):
        if "sksurv" in block and not find_spec("sksurv"):
            continue
        exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_public_name_has_an_example():
    modules = epi, epi.datasets, epi.metrics, epi.nn, epi.plotting
    public = [getattr(module, name) for module in modules for name in module.__all__]
    lacking = [x for x in public if not inspect.ismodule(x) and ">>>" not in x.__doc__]
    assert lacking == []


def test_no_docstring_keeps_a_placeholder():
    package = Path(epi.__file__).parent
    modules = [
        module
        for module in sys.modules.copy().values()
        if package in Path(vars(module).get("__file__") or "").parents
    ]
    tests = [t for module in modules for t in doctest.DocTestFinder().find(module)]
    assert len(tests) > 500
    assert [t.name for t in tests if re.search(r"(?m)^ *\$", t.docstring)] == []


# These are skipped as doctests, which must not download.
@pytest.mark.parametrize("name", ["fetch_bank_marketing", "fetch_physionet2012"])
def test_examples_that_need_data_run(name, data_dir, monkeypatch):
    monkeypatch.setenv("EPIATTN_DATA", str(data_dir))
    text = getattr(epi.datasets, name).__doc__.replace("# doctest: +SKIP", "")
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 3)


def test_demo(capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(r"worst radius +[\d.]+ +conflict", printed)
    assert "three rows: abstain" in printed
    assert pyplot.imread("relevance.png").std() > 0
