import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection

import psutil
import pytest

from tokstress import UsageError, render
from tokstress._processes.server import Server
from tokstress._tracing import heartbeat


@pytest.mark.parametrize(
    ("name", "kind", "words", "has_stack"),
    [
        ("Segfaults", "crash", "SIGSEGV", True),
        ("Exits", "crash", "status 0", True),
        ("ExitsAtOnce", "crash", "status 0", False),
        ("Spins", "hang", "of CPU", True),
        ("EatsMemory", "unbounded-growth", "900 MiB", True),
    ],
)
@pytest.mark.full(but=3)
def test_a_breakdown_is_a_finding_and_the_run_goes_on(run, subject, name, kind, words, has_stack):
    scenarios = ("race.truncation", "stress.sequence", "stress.mixed")
    # In a virtual machine, touching 900 MiB can take 3 s of CPU.
    timeout = 20 if kind == "unbounded-growth" else 1
    report = run(subject(f"faults:{name}"), *scenarios, timeout=timeout, max_memory=900)
    assert [result.verdict for result in report.results] == ["fail", "pass", "fail"], render(report)
    [finding] = report.findings
    assert finding.kind == kind
    assert words in finding.summary
    assert any("in go_wrong" in frame for stack in finding.stacks for frame in stack) == has_stack


def test_a_deadlock_with_the_gil_held_comes_with_both_stacks(run):
    [finding] = run(
        "tokstress_scenarios.controls.raw:python_pre_tokenizer", "race.truncation", timeout=1
    ).findings
    innermost = {stack[0].rpartition(" in ")[2] for stack in finding.stacks}
    assert {"pre_tokenize", "set_truncation_and_padding"} <= innermost


def test_a_call_that_hangs_even_alone_is_named(run, subject):
    [finding] = run(subject("faults:AlwaysHangs"), "race.truncation", timeout=1).findings
    assert finding.summary.startswith("tok.encode(text")


def test_a_factory_that_hangs_or_dies_is_bad_input(run):
    with pytest.raises(UsageError, match="stood still"):
        run(lambda: time.sleep(600), timeout=0.2)
    with pytest.raises(UsageError, match="status 9"):
        run(lambda: os._exit(9))


def _wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def _is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_no_child_outlives_the_harness(subject, tmp_path, number, status):
    started = tmp_path / "started"
    line = [
        sys.executable,
        "-m",
        "tokstress",
        "check",
        subject("faults:HangsWithADaemon"),
        "--timeout",
        "500",
    ]
    with subprocess.Popen(
        line, env={**os.environ, "STARTED": str(started)}, stderr=subprocess.PIPE
    ) as harness:
        try:
            _wait_until(lambda: started.exists() and started.read_text())
            daemon, family = int(started.read_text()), psutil.Process(harness.pid).children(recursive=True)
        finally:
            harness.send_signal(number)
        assert daemon in [process.pid for process in family]
        assert b"Traceback" not in harness.communicate(timeout=60)[1]
    assert harness.returncode == status
    _wait_until(lambda: all(map(_is_gone, family)))


def test_two_workers_that_crash_at_once_do_not_mix_their_stacks(run, subject):
    [finding] = run(subject("faults:SegfaultsInEveryWorker"), "stress.processes").findings
    assert finding.cause == "crash in go_down"
    assert sum("in go_down" in frame for frame in finding.stacks[0]) == 61


def test_the_answer_to_an_interrupted_request_is_not_taken_for_a_process_id(monkeypatch):
    """A test's timeout may strike there. A kill of process group 0 would then end the user's whole job."""

    def interrupted(*_):
        raise KeyboardInterrupt

    ours, theirs = socket.socketpair()
    with Server() as server, ours, theirs, tempfile.TemporaryFile() as file:
        file.truncate(heartbeat.SIZE)
        descriptors = [theirs.fileno(), *[file.fileno()] * 5]
        server.bare.ready(200)
        with monkeypatch.context() as patch:
            patch.setattr(Connection, "poll", interrupted)
            with pytest.raises(KeyboardInterrupt):
                server.bare.fork(descriptors)
        server.bare.ready(200)
        before = psutil.Process().children(recursive=True)
        pid = server.bare.fork(descriptors)
        assert pid in [each.pid for each in psutil.Process().children(recursive=True) if each not in before]
