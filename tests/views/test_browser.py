"""The page in a real browser."""

import shutil
from dataclasses import replace

import pytest

PHONE, DESKTOP = 360, 1280
# The contrast of each piece of text with what lies behind it, as WCAG defines it.
LEAST_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const paint = colour => { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); };
  const light = () => [0.2126, 0.7152, 0.0722].reduce((sum, weight, channel) => {
    const value = pen.getImageData(0, 0, 1, 1).data[channel] / 255;
    return sum + weight * (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  }, 0.05);
  const behind = node => { if (node) { behind(node.parentElement); paint(getComputedStyle(node).backgroundColor); } };
  const texts = [...document.body.querySelectorAll("*")].filter(
    node => [...node.childNodes].some(each => each.nodeType === Node.TEXT_NODE && each.data.trim()));
  return Math.min(...texts.map(node => {
    behind(node);
    const back = light();
    paint(getComputedStyle(node)[node instanceof SVGElement ? "fill" : "color"]);
    return Math.max(back / light(), light() / back);
  }));
}"""  # noqa: E501


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the dev extra")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page from a file. Whatever a test does with it, it must log nothing and fetch nothing."""
    pages, trouble = [], []

    def visit(text, width=DESKTOP, scheme="light"):
        (path := tmp_path / "report.html").write_text(text, encoding="utf-8")
        page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme, offline=True)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        pages.append(page)
        return page

    yield visit
    for page in pages:
        page.close()
    assert trouble == []


@pytest.fixture(scope="module")
def everything(make, draw):
    """Passing reports come first, so the order on the page is the page's own doing."""
    names = ("gpt2-queue", "gpt2-compare", "gpt2")
    gated = [make.figure(70, 100, verdict="fail"), make.figure(99, 100, verdict="pass", workers=2)]
    unsure = make.report(make.result("inconclusive"), measurements=gated, target="w" * 200)
    advised = make.report(make.result("pass", advisories=(make.finding(),)), target="advised")
    return draw("html", *map(make.reference, names), unsure, replace(unsure), advised)


def test_failures_come_first(visit, everything):
    page = visit(everything)
    assert page.locator("h1").inner_text().startswith("Failed")
    assert page.locator(".mark").first.inner_text() == "FAIL"
    headings = page.locator("h2").all_inner_texts()
    assert [each.split()[0] for each in headings[:4]] == ["Faults", "Not", "Advisories", "Trend"]
    assert page.locator(".card").first.bounding_box()["y"] < 800


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_a_race_is_two_lanes_with_b_inside_the_pause_of_a(width, visit, make, draw):
    timeline = visit(draw("html", make.reference("gpt2")), width).locator(".timeline").first
    words = ("max_length=8", "paused at", "tok(text)", "changes backend.truncation", "resumed")
    boxes = [timeline.get_by_text(each).bounding_box() for each in words]
    assert [box["y"] for box in boxes] == sorted({box["y"] for box in boxes})
    assert [box["x"] >= boxes[0]["x"] + boxes[0]["width"] - 1 for box in boxes] == [0, 0, 1, 1, 0]


def test_the_page_reads_on_a_phone_without_scrolling_sideways(visit, everything):
    page = visit(everything, PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE
    measure = "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
    assert max(box["right"] for box in page.locator(".card *, svg").evaluate_all(measure)) <= PHONE
    scale = "(m => m ? Math.hypot(m.a, m.b) : 1)(node.getScreenCTM?.())"
    sizes = f"nodes => nodes.map(node => parseFloat(getComputedStyle(node).fontSize) * {scale})"
    assert min(page.locator("p, pre, td, svg text").evaluate_all(sizes)) >= 9


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_stands_out_from_its_background(scheme, visit, everything):
    page = visit(everything, scheme=scheme)
    assert page.locator("svg text").count() > 20
    assert page.evaluate(LEAST_CONTRAST) >= 4.5


def test_markup_from_a_subject_is_shown_and_not_obeyed(visit, make, draw):
    text = '</style></svg>"><script>console.log(1)</script><img src="missing.png">'
    page = visit(draw("html", *make.saturated(text)), PHONE)
    assert page.locator("script, img").count() == 0
    assert page.locator(".card h3").first.inner_text() == text
