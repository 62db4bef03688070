from pathlib import Path

import pytest

from tokstress._run.reports import storage
from tokstress._run.scenarios import discovery

ROOT = Path(__file__).parents[2]


def test_the_scenario_page_has_each_scenarios_own_words():
    page = (ROOT / "docs/scenarios.md").read_text()
    sections = [f"### `{e.id}`{' (opt-in)' * e.opt_in}\n\n{e.description}\n" for e in discovery.installed()]
    assert [section for section in sections if section not in page] == []
    assert page.count("\n### ") == len(sections)


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("gpt2", "fail"),
        ("gpt2-queue", "pass"),
        ("gpt2-compare", "pass"),
        ("pool", "pass"),
        ("offload", "pass"),
    ],
)
def test_the_reference_reports_open(name, verdict):
    report = storage.load(str(ROOT / f"reports/{name}.json"))
    assert (report.verdict, report.complete, report.subject.roots) == (verdict, True, ())
