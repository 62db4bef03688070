"""Implements `pytest --tokstress-watch`, which watches this process and all its workers and children."""

import importlib
import sys
import threading
from typing import Any

import pytest

from tokstress import _startup
from tokstress._core.report import Report
from tokstress._run.inputs.configuration import Configuration
from tokstress._run.reports.outputs import Destinations
from tokstress._views import summary
from tokstress._watch.session import STARTUP, Session
from tokstress._watch.verdict import Judge

_LOOK_EVERY = 0.1


class Watching:
    def __init__(self, config: pytest.Config, options: Any) -> None:
        self._session = Session(
            passive=bool(options.tokstress_passive), keep_text=bool(options.tokstress_keep_text)
        )
        self._report: Report | None = None
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        for name, value in self._session.environment.items():
            patch.setenv(name, value)
        for folder in (STARTUP, _startup.PATH):
            patch.syspath_prepend(folder)
        importlib.import_module("_tokstress_startup").start()
        config.add_cleanup(self._session.close)
        self._command = ["pytest", *config.invocation_params.args]
        self._has_ended = threading.Event()
        self._looking = threading.Thread(target=self._look_for_strays, name="tokstress-watch", daemon=True)
        self._looking.start()
        config.add_cleanup(self._has_ended.set)
        config.pluginmanager.register(self, "tokstress-watching")

    def _look_for_strays(self) -> None:
        while not self._has_ended.wait(_LOOK_EVERY):
            self._session.strays.look()

    def begin(self, configuration: Configuration, outputs: Destinations) -> None:
        self._judge, self._outputs = Judge(self._session, self._command, configuration), outputs
        outputs.write([self._judge.report()], last=False)

    # This runs last, so that xdist's workers have ended.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.config.option.collectonly:
            return
        if conflicts := sys.modules.get("_tokstress_watch.conflicts"):
            conflicts.tell_totals()
        self._has_ended.set()
        self._looking.join()
        self._session.collect()
        problem = "had tests that failed" if session.exitstatus else ""
        [self._report] = self._outputs.write([self._judge.report(problem)])
        if not self._report.passed and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._report is not None:
            terminalreporter.section("tokstress", red=not self._report.passed)
            terminalreporter.write_line(summary.whole(self._report, verbose=terminalreporter.verbosity > 0))
