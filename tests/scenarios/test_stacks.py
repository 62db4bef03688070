"""What depends on the version of tokenizers, or on Linux. `.ci/stacks` runs this on other versions."""

import os

import pytest

from tokstress import render
from tokstress._core.settings import Waiver
from tokstress._processes.lab import Lab
from tokstress._run import replay
from tokstress._run.reports import storage
from tokstress._run.session import references_for

pytestmark = pytest.mark.stress

# Every interpreter of a check runs this as it starts.
NOT_LINUX = """
import os, pathlib, time
from tokstress._tracing import idleness
from tokstress._processes import system

def runnable(pid, *, but=0):
    os.utime(pathlib.Path(__file__).with_name("asked"))

idleness.runnable = runnable
system._prctl = None
vars(time).pop("pthread_getcpuclockid", None)
"""


@pytest.mark.usefixtures("where_it_borrows")
def test_already_borrowed_is_reported_beside_the_silent_fault_and_replays(run, server):
    report = run("builtin:bpe", "race.truncation", "stress.threads")
    by_cause = {each.cause: each for each in report.findings}
    assert by_cause["backend.truncation"].kind == "wrong-result"
    borrowed = by_cause["backend already borrowed"]
    assert (borrowed.kind, borrowed.actual) == ("exception", {"raised": "RuntimeError: Already borrowed"})
    assert "raised RuntimeError: Already borrowed" in render(report)
    lab = Lab(server, report.subject, timeout=10)
    try:
        assert "Already borrowed" in replay.replay(references_for(lab), borrowed, 3).summary
    finally:
        lab.close()


@pytest.mark.usefixtures("where_it_borrows")
def test_a_waived_already_borrowed_hides_no_silent_fault(run):
    found = run("builtin:bpe", "stress.threads").findings
    [borrowed] = [each for each in found if each.cause == "backend already borrowed"]
    waiver = Waiver(finding=borrowed.id, reason="we retry", expires="2999-01-01")
    report = run("builtin:bpe", "stress.threads", seed=1, waivers=[waiver])
    assert [each.finding.id for each in report.results[0].waived] == [borrowed.id]
    assert {each.kind for each in report.findings} == {"wrong-result"}, render(report)


@pytest.mark.parametrize(
    ("strategy", "status", "causes"), [("none", 1, ["backend.truncation"]), ("lock", 0, [])]
)
@pytest.mark.full
def test_without_proc_prctl_and_thread_clocks_the_verdicts_are_the_same(
    command, tmp_path, strategy, status, causes
):
    (tmp_path / "sitecustomize.py").write_text(NOT_LINUX)
    (asked := tmp_path / "asked").touch()  # now, since a check removes a file that a subject's call made
    os.utime(asked, (0, 0))
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    scenarios = [f"--scenario={each}" for each in ("race.truncation", "fork.after-use")]
    done = command(
        "check", f"--strategy={strategy}", *scenarios, "--json=r.json", env={**os.environ, "PYTHONPATH": path}
    )
    assert done.returncode == status, done.stdout + done.stderr
    # Without a lock, no thread need wait.
    assert strategy == "none" or asked.stat().st_mtime > 0, done.stdout + done.stderr
    report = storage.load("r.json")
    assert [each.cause for each in report.findings] == causes
    assert report.results[1].verdict == "pass"
