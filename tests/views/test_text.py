"""Text from subjects and corpora stays text."""

from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tokstress._views.terminal import printable

MARKUP = [
    *("<script>alert(1)</script>", "</pre></td></svg></style></title>", '"><img src=x>', "' x='", "<!--"),
    *("]]>", "&lt;", "&#0;", "{{ 7 * 7 }}", r"$\frac{$", "$x$", "#fe0100", "\x00", "\x1b[2J", "\ud800"),
    *("\uffff", "\u202e", "\n", "\r\n", "\n\n# h", "```", "\n```\n", "`", "~~~", "|", "\\|", "\\", " "),
    *("*b*", "_b_", "~~b~~", "1. ", "- ", "[a](b)", "![a](b)", "[^1]", "</details>"),
    *("www.example.com", "a@example.com", "http://example.com"),
]
pieces = st.sampled_from(MARKUP) | st.text(st.characters(), min_size=1, max_size=3) | st.sampled_from("a1.)")
texts = st.lists(pieces, min_size=1, max_size=4).map("".join).filter(str.strip)


def tried(examples):
    def decorate(test):
        test = given(text=texts)(example(text="".join(MARKUP[:16]))(test))
        return settings(max_examples=examples, deadline=None, derandomize=True, database=None)(test)

    return decorate


def words(text):
    return " ".join(printable(text).split())


@pytest.fixture(scope="module")
def plain_page(make, draw, parse):
    return parse(draw("html", *make.saturated("plain")))


@tried(20)
def test_text_adds_no_element_or_attribute_to_the_page_or_its_plots(text, plain_page, make, draw, parse):
    def skeleton(page):
        # Each line of a listing is a bare span, and a long text has more lines and a class.
        names = (sorted(set(each) - {"class"}) for each in page.attributes)
        return [each for each in zip(page.tags, names, strict=True) if each != ("span", [])], page.comments

    page = parse(draw("html", *make.saturated(text)))
    assert "svg" in page.tags
    assert skeleton(page) == skeleton(plain_page)
    assert words(text) in page.text
    assert all(c.isprintable() or c == "\n" for c in "".join(page.texts))


@pytest.mark.parametrize("label", ["$x_1$", r"$\frac{$", "<b>&amp;", "#fe0100", "日本語"])
def test_a_plots_label_is_its_text(label, make, draw):
    page = draw("html", make.report(measurements=[make.figure(unit=label, workers=n) for n in (1, 2)]))
    plot = ElementTree.fromstring(page[page.index("<svg") : page.index("</svg>") + len("</svg>")])
    assert label in [each.text for each in plot.iter("text")]


@tried(150)
def test_text_adds_no_element_to_junit_and_reads_back(text, make, draw):
    plain, root = (ElementTree.fromstring(draw("junit", *make.saturated(each))) for each in ("plain", text))
    assert [(each.tag, each.keys()) for each in root.iter()] == [(e.tag, e.keys()) for e in plain.iter()]
    assert root.find(".//failure").get("message") == printable(text)
    assert root.find(".//skipped").text == printable(text)


@tried(300)
def test_text_adds_no_markup_to_the_summary_and_reads_back(text, make, draw, as_on_github):
    plain, shown = (as_on_github(draw("markdown", *make.saturated(each))) for each in ("plain", text))
    assert [tag for tag in shown.tags if tag != "code"] == [tag for tag in plain.tags if tag != "code"]
    assert shown.comments == []
    assert f"ERROR {words(text)}" in shown.text


@pytest.mark.parametrize("text", ["@someone", "#12", "GH-12", ":smile:", "$x$"])
def test_what_github_links_after_parsing_is_kept_in_a_code_span(text, make, draw):
    assert f"| `{text}` |" in draw("markdown", make.report(make.result("skipped", reason=text)))
