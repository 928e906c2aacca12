"""The report as a browser shows it."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import epiattn_sklearn as ea
from tests.common import quick

NAME = '</th><b id="own">$a$ & "b" {{ 7 * 7 }}'
LEVELS = ["<i>x</i>", "東京", "bell\x07", "w" * 80]


@pytest.fixture(scope="module")
def report():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({NAME: rng.normal(size=200), "<u>g": rng.choice(LEVELS, 200)})
    y = np.where(3 * X[NAME] + rng.logistic(size=200) > 0, "<s>yes", "<s>no")
    model = quick(max_iter=6, monotonic_cst={NAME: 1}, special_values=[-8])
    evidence = ea.relevance_evidence(model, X, y, cv=2, random_state=0)
    model = ea.SelectiveClassifier(model, max_error=0.45, random_state=0).fit(X, y)
    rivals = {NAME: np.full(200, 0.5)}
    return ea.model_report(
        model, X, y, by="<u>g", evidence=evidence, compare=rivals, threshold=0.3
    )


@pytest.mark.parametrize(
    ("width", "media"), [(1200, "screen"), (360, "screen"), (670, "print")]
)
def test_the_page_fits_and_keeps_text_as_text(browser, report, tmp_path, width, media):
    report.to_html(path := tmp_path / "report.html")
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.emulate_media(media=media)
    page.goto(path.as_uri())
    assert (requests, complaints) == ([path.as_uri()], [])
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (
        page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 4
    )
    assert page.locator("b, i, u, s, script, link").count() == 0
    text = page.inner_text("body")
    assert all(each in text for each in (NAME, "<i>x</i>", "東京", "By <u>g", "<s>yes"))
    assert page.locator("h2").all_inner_texts()[:2] == ["Summary", "Data"]


def test_names_stay_beside_their_figures_on_a_phone(browser, report):
    page = browser.new_page(viewport={"width": 390, "height": 800}, offline=True)
    page.set_content(report.to_html())
    table = page.locator(".scroll").last
    name = table.locator("tbody th").first
    before = name.bounding_box()
    assert table.evaluate("box => (box.scrollLeft = 1e4, box.scrollLeft)") > 100
    assert name.bounding_box()["x"] == pytest.approx(before["x"], abs=1)
    assert before["width"] < 390 / 2


def test_short_tables_stay_whole_in_print(browser, report):
    page = browser.new_page(viewport={"width": 670, "height": 800}, offline=True)
    page.emulate_media(media="print")
    page.set_content(report.to_html())
    # Columns break as pages do, and a box has a rectangle in each that it reaches.
    for height in 500, 570, 640, 710:
        style = f"height: {height}px; columns: 670px auto; column-fill: auto"
        page.add_style_tag(content=f"body {{ {style} }}")
        pieces = "[...document.querySelectorAll('table')].map(t => t.getClientRects())"
        assert set(page.evaluate(f"{pieces}.map(each => each.length)")) == {1}


def test_a_notebook_shows_it_in_a_frame_of_its_own(browser, report):
    page = browser.new_page(offline=True)
    page.set_content(report._repr_html_())
    assert page.locator("body > *").count() == 1
    assert NAME in page.frame_locator("iframe").locator("body").inner_text()


def test_the_template_is_package_data():
    package = Path(ea.__file__).parent
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    patterns = project["tool"]["setuptools"]["package-data"][package.name]
    shipped = {path for pattern in patterns for path in package.glob(pattern)}
    assert package / "_report" / "report.html" in shipped
