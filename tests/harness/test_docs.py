import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tokstress._cli import main
from tokstress._run import discovery
from tokstress._run.reports import storage

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs/reference.md").read_text()


def _anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _sections(chapter):
    """The text under each heading of one chapter of the reference, by the heading's anchor."""
    text = REFERENCE.partition(f"\n## {chapter}\n")[2].partition("\n## ")[0]
    return {_anchor(each.partition("\n")[0]): each for each in text.split("\n### ")[1:]}


def _options_in_table(section):
    return set(re.findall(r"(?m)^\| `(--[\w-]+)", section))


def _options_in_help(text):
    """Those that start a line of the help. So the opposite of a switch is left out."""
    return set(re.findall(r"(?m)^  (--[\w-]+)", text))


def _help(capsys, *command):
    with pytest.raises(SystemExit):
        main([*command, "--help"])
    return capsys.readouterr().out


def _documented_options(command):
    section, groups = _sections("Commands")[command], _sections("Options")
    linked = [groups[anchor] for anchor in re.findall(r"\]\(#([\w-]+)\)", section)]
    return _options_in_table("\n".join([section, *linked]))


def test_the_reference_has_every_command_with_exactly_the_options_of_its_help(capsys):
    commands = re.findall(r"(?m)^    (\w+) ", _help(capsys))
    assert "check" in commands
    assert commands == list(_sections("Commands"))
    for command in commands:
        assert _documented_options(command) == _options_in_help(_help(capsys, command)), command


def test_the_reference_has_every_option_of_the_pytest_plugin():
    line = [sys.executable, "-m", "pytest", "--help"]
    printed = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    opposites = {"--tokstress-no-" + each[2:] for each in re.findall(r"`(--[\w-]+)", REFERENCE)}
    offered = {each for each in _options_in_help(printed) if each.startswith("--tokstress")}
    shared = (_documented_options("check") | _documented_options("watch")) - {"--jobs", "--verbose"}
    documented = {"--tokstress-" + each[2:] for each in shared} | _options_in_table(
        _sections("Options")["in-pytest"]
    )
    assert documented <= offered <= documented | opposites


@pytest.mark.parametrize(
    "module", ["tokstress", "tokstress.wrappers", pytest.param("tokstress.offload", marks=pytest.mark.torch)]
)
def test_the_reference_has_exactly_the_public_names(module):
    if module == "tokstress.offload":
        pytest.importorskip("torch")
    section = _sections("Python")[_anchor(module)]
    assert sorted(re.findall(r"(?m)^\| `(\w+)", section)) == sorted(importlib.import_module(module).__all__)


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text().partition("\n## Manual\n")[2]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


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
        return anchor in map(_anchor, headings)

    pages = [page for glob in ("*.md", "docs/*.md", "examples/*/README.md") for page in ROOT.glob(glob)]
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
