import contextlib
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tokstress._cli import follow, main
from tokstress._kinds.tokenizers import timing as for_tokenizers
from tokstress._kinds.tokenizers.timing import SHORT
from tokstress._kinds.workloads import Work


@pytest.fixture
def only(monkeypatch):
    """Times only these workloads."""
    return lambda *works: monkeypatch.setattr(for_tokenizers, "WORKS", works)


@pytest.fixture
def tokstress(server, monkeypatch, capsys):
    """The command, in this process and on the one server of all tests."""
    monkeypatch.setattr(follow, "Server", lambda: contextlib.nullcontext(server))

    def tokstress(*arguments, out="out.json"):
        status = main([*map(str, arguments), "--json", out])
        printed = capsys.readouterr()
        report = json.loads(Path(out).read_text()) if Path(out).exists() else {}
        return SimpleNamespace(
            status=status,
            output=printed.out + printed.err,
            report=report,
            results={each["scenario"]: each for each in report.get("results", ())},
            figures={
                (e["name"], e["workload"], e["workers"]): e
                for e in report.get("measurements", ())
                if "workload" in e
            },
        )

    return tokstress


@pytest.fixture
def gate(tokstress, only):
    """By default with one scenario and one workload, and a limit of three times the baseline."""
    only(Work(SHORT))

    def gate(*arguments, scenarios=("race.truncation",), slowdown=200, **options):
        chosen = [word for each in scenarios for word in ("--scenario", each)]
        return tokstress("gate", *arguments, *chosen, "--max-slowdown", slowdown, **options)

    return gate
