from pathlib import Path

import pytest

from tokstress._run.reports import storage
from tokstress._run.scenarios import discovery

ROOT = Path(__file__).parents[2]


def test_the_scenario_page_has_each_scenarios_own_words():
    page = (ROOT / "docs/scenarios.md").read_text()
    rows = [
        f"| `{e.id}`{' (opt-in)' * e.opt_in} | {e.description.splitlines()[0]} |"
        for e in discovery.installed()
    ]
    assert [row for row in rows if row not in page] == []
    assert page.count("\n| `") == len(rows)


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
