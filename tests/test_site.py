"""The site that `make docs` has built, as a browser shows it."""

import os
import re
from pathlib import Path
from urllib.parse import urldefrag

import pytest

SITE = Path(__file__).parents[1] / "build" / "site"
pytestmark = pytest.mark.slow


@pytest.fixture
def page(browser):
    if not (SITE / "index.html").exists():
        required = os.environ.get("EPIATTN_REQUIRE_BROWSER")
        (pytest.fail if required else pytest.skip)("run `make docs` first")
    with browser.new_page(viewport={"width": 1200, "height": 800}, offline=True) as own:
        yield own


def visit(page, name):
    page.goto(f"{SITE.as_uri()}/{name}")


def test_a_guide_and_the_reference_link_to_each_other(page):
    visit(page, "docs/intervals.html")
    page.locator("article a", has_text=re.compile("^contrast$")).first.click()
    assert "reference/epiattn_sklearn.contrast.html" in page.url
    page.locator("article p:has-text('In the manual') a").first.click()
    assert page.url.endswith("docs/intervals.html")


def search(page, words):
    visit(page, f"search.html?q={words}")
    page.wait_for_selector("text=Search finished")
    links = page.locator("ul.search > li > a").evaluate_all("a => a.map(v => v.href)")
    return [urldefrag(link).url.removeprefix(f"{SITE.as_uri()}/") for link in links]


@pytest.mark.parametrize(
    ("words", "first"),
    [
        ("abstain", "docs/abstention.html"),
        ("missing values", "docs/cells.html"),
        ("monotonic", "docs/production.html"),
        ("confidence interval", "reference/epiattn_sklearn.confidence_interval.html"),
    ],
)
def test_a_search_finds_the_right_page_first(page, words, first):
    assert search(page, words)[0] == first


def test_a_search_finds_estimators_by_their_arguments(page):
    found = search(page, "monotonic")
    assert "reference/epiattn_sklearn.SelfEpiAttentionClassifier.html" in found


def test_the_sidebar_has_the_pages_own_titles(page):
    visit(page, "index.html")
    links = page.locator(".sidebar-tree .toctree-l1 > a").evaluate_all(
        "links => links.map(link => [link.href, link.textContent])"
    )
    assert len(links) > 20
    for address, name in links:
        page.goto(address)
        assert page.locator("article h1").first.text_content().rstrip("¶#") == name


@pytest.mark.parametrize("path", sorted(SITE.parents[1].glob("examples/*.ipynb")))
def test_a_notebooks_figures_are_described_and_its_sentences_wrap(page, path):
    visit(page, f"examples/{path.stem}.html")
    texts = page.locator("article img").evaluate_all("all => all.map(v => v.alt)")
    assert texts
    assert [text for text in texts if len(text.split()) < 4] == []
    assert page.locator(".cell_output .stream pre").evaluate_all(
        "all => all.every(v => v.scrollWidth <= v.clientWidth)"
    )
