import re
from pathlib import Path

import pytest

from tokstress._run import discovery
from tokstress._run.reports import storage

ROOT = Path(__file__).parents[2]


def test_the_scenario_page_has_each_scenarios_own_words():
    page = (ROOT / "docs/scenarios.md").read_text()
    rows = [
        f"| `{e.id}`{' (opt-in)' * e.opt_in} | {e.description.splitlines()[0]} |"
        for e in discovery.installed()
    ]
    assert [row for row in rows if row not in page] == []
    assert page.count("\n| `") == len(rows)


def test_every_link_in_the_manual_leads_to_a_file_and_a_heading():
    def leads(page, link):
        path, _, anchor = link.partition("#")
        if not (target := page.parent / path if path else page).exists():
            return False
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        return anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]

    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((\S+?)\)", page.read_text())]
    assert len(links) > 50
    assert [(page.name, link) for page, link in links if not leads(page, link)] == []


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("gpt2", "fail"),
        ("gpt2-queue", "pass"),
        ("gpt2-compare", "pass"),
        ("gpt2-bench", "pass"),
        ("pool", "pass"),
        ("offload", "pass"),
    ],
)
def test_the_reference_reports_open(name, verdict):
    report = storage.load(str(ROOT / f"reports/{name}.json"))
    assert (report.verdict, report.complete, report.subject.roots) == (verdict, True, ())
