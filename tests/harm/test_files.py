"""A check removes only the files that it can prove to be its own."""

import gzip
import logging.handlers
import os
import subprocess
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import pytest

from tokstress import render
from tokstress._run.reports import storage
from tokstress.scenarios import builtin_tokenizer

OLD = "yesterday's line\n" * 100


class Wrapper:
    """Each call first does `act(folder)`, under its lock."""

    def __init__(self, act, folder):
        self._act, self._tokenizer, self._lock = partial(act, folder), builtin_tokenizer(), threading.Lock()

    def encode(self, text):
        with self._lock:
            self._act()
            return self._tokenizer.encode(text)


def logs_by_day(folder):
    _log(logging.handlers.TimedRotatingFileHandler(folder / "app.log", when="midnight"))


def logs_by_size(folder):
    _log(logging.handlers.RotatingFileHandler(folder / "app.log", maxBytes=100, backupCount=1))


def _log(handler):
    handler.handle(logging.makeLogRecord({"msg": "encoding"}))
    handler.close()


def rotates_by_hand(folder):
    if not (folder / "app.log.1").exists():
        (folder / "app.log").rename(folder / "app.log.1")
        (folder / "app.log").write_text("new")


def compresses_by_hand(folder):
    if (folder / "app.log").exists():
        (folder / "app.log.gz").write_bytes(gzip.compress((folder / "app.log").read_bytes()))
        (folder / "app.log").unlink()


def copies_and_truncates(folder):
    if not (folder / "old").exists():
        (folder / "old").mkdir()
        (folder / "old/app.log").write_text((folder / "app.log").read_text())
        (folder / "app.log").write_text("")


@pytest.mark.parametrize(
    "act", [logs_by_day, logs_by_size, rotates_by_hand, compresses_by_hand, copies_and_truncates]
)
def test_a_log_keeps_its_old_lines_however_it_is_rotated(run, tmp_path, act):
    (log := tmp_path / "app.log").write_text(OLD)
    os.utime(log, (time.time() - 2 * 86_400,) * 2)
    report = run(partial(Wrapper, act, tmp_path), "api.arguments")
    assert report.passed, render(report)
    files = [each for each in tmp_path.rglob("app.log*") if each.is_file()]
    texts = [(gzip.decompress if e.suffix == ".gz" else bytes)(e.read_bytes()).decode() for e in files]
    assert sum(each.count("yesterday") for each in texts) == 100


def _someone_else(script, folder):
    subprocess.run(["sh", "-c", script], cwd=folder, check=True)


def looks_while_another_saves(folder):
    if not (folder / "file").exists():
        _someone_else("echo theirs > file", folder)


def makes_and_another_adds(folder):
    if not (folder / "file").exists():
        (folder / "file").write_text("ours")
        _someone_else("echo theirs >> file", folder)
        with (folder / "file").open("a") as file:
            file.write("ours")


def makes_and_another_replaces(folder):
    if not (folder / "file").exists():
        (folder / "file").write_text("ours")
        _someone_else("rm file; echo theirs > file", folder)


@pytest.mark.parametrize(
    "act", [looks_while_another_saves, makes_and_another_adds, makes_and_another_replaces]
)
def test_a_file_that_someone_else_wrote_is_kept_and_named(run, tmp_path, act):
    report = run(partial(Wrapper, act, tmp_path), "api.arguments")
    assert "theirs" in (tmp_path / "file").read_text()
    assert any(each.endswith(f"wrote them: {tmp_path / 'file'}") for each in report.notes), report.notes


def makes_files_in_every_way(folder):
    (folder / "cache/deep").mkdir(parents=True, exist_ok=True)
    (folder / "cache/deep/plain").write_text("ours")
    with (folder / "cache/lines").open("a") as file:
        file.write("ours")
    descriptor, draft = tempfile.mkstemp(dir=folder)
    with os.fdopen(descriptor, "w") as file:
        file.write("ours")
    os.replace(draft, folder / "whole")
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        file.write(b"ours")
    os.replace(file.name, folder / "whole")


def test_the_files_that_only_calls_wrote_are_removed(run, tmp_path):
    report = run(partial(Wrapper, makes_files_in_every_way, tmp_path), "stress.sequence")
    assert (report.passed, report.notes, list(tmp_path.iterdir())) == (True, (), [])


def test_the_users_own_gitignore_in_our_folder_stays():
    Path(".tokstress").mkdir()
    Path(".tokstress/.gitignore").write_text("!baseline.json\n")
    storage.default_path()
    assert Path(".tokstress/.gitignore").read_text() == "!baseline.json\n"
