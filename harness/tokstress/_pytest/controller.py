"""This module decides which stress tests there are, and joins their results into one report per subject.

It runs in pytest's main process, which xdist calls the controller.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pytest

from tokstress._core.errors import UsageError
from tokstress._core.report import Report, combined
from tokstress._pytest.benchmarks import BenchmarkTests
from tokstress._pytest.items import ROOT, StressTests, cases
from tokstress._run import agenda, loop, waivers
from tokstress._run.agenda import Check
from tokstress._run.inputs import configuration
from tokstress._run.reports import merging, storage
from tokstress._run.reports.outputs import KINDS, Destinations
from tokstress._views.terminal import printable, step


def start(config: pytest.Config, *, bench: bool) -> None:
    """Read the options and the configuration, and register the plugins that this run needs."""
    given = {
        name.removeprefix("tokstress_"): value
        for name, value in vars(config.option).items()
        if name.startswith("tokstress_") and value is not None
    }
    paths = {kind: given.pop(kind, None) for kind in KINDS}
    targets = config.getoption("tokstress")
    try:
        table = _read_configuration(config, given.pop("config", None), given.pop("no_config", False))
        if given.get("watch"):
            if watching := config.pluginmanager.get_plugin("tokstress-watching"):
                watching.begin(table, Destinations(paths, spare=agenda.inputs(table, {})))
            if targets or bench:
                raise UsageError("--tokstress-watch watches your own tests; run --tokstress apart from it")
            return
        if not targets and not table.subjects:
            if given or any(paths.values()):
                raise UsageError(
                    "there is no subject: give --tokstress TARGET, or subjects in [tool.tokstress]"
                )
            return  # the project's own tests may be marked `stress`
        shard = given.pop("shard", None)
        checks = agenda.checks(table, targets, given, shard)
        if bench:
            if shard or any(paths.values()):
                raise UsageError("benchmarks take no shard and write no report; see --benchmark-json")
            BenchmarkTests(config, checks)
            return
        outputs = Destinations(paths, spare=agenda.inputs(table, given))
    except UsageError as error:
        raise pytest.UsageError(printable(f"tokstress: {error}")) from None
    StressTests(config, checks)
    config.pluginmanager.register(_Controller(config, checks, outputs), "tokstress-controller")


def _read_configuration(
    config: pytest.Config, path: str | None, no_config: bool
) -> configuration.Configuration:
    if no_config:
        return configuration.Configuration()
    if path is not None:
        return configuration.load(path)
    here = config.invocation_params.dir
    return configuration.find(here if here.is_relative_to(config.rootpath) else config.rootpath)


class _Controller:
    """This plugin gathers each test's partial report, and rewrites the report files after every test."""

    def __init__(self, config: pytest.Config, checks: Sequence[Check], outputs: Destinations) -> None:
        self._checks = checks
        self._outputs = outputs
        self._cases = {f"{ROOT}::{name}": case for name, case in cases(checks).items()}
        self._selected = set(self._cases.values())
        self._parts = [[loop.draft(each).report()] for each in checks]
        # Each check's errors, without repeats: a dictionary serves as a set that keeps its order.
        self._problems: list[dict[str, None]] = [{} for _ in checks]
        self._reports: list[Report] = []
        self._will_run = not any(
            config.getoption(name, False) for name in ("collectonly", "setuponly", "setupplan")
        )
        self._failure = ""

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["tokstress"] = pickle.dumps(list(self._checks))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error is None and "tokstress" not in getattr(node, "workeroutput", ["tokstress"]):
            self._failure = f"the worker {node.gateway.id} does not have this plugin"

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._select(ids)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._select(item.nodeid for item in session.items)

    def _select(self, ids: Iterable[str]) -> None:
        self._selected = {self._cases[each] for each in ids if each in self._cases}

    # We write after xdist has started. It treats any argument that names an existing file as a test path,
    # and would send our report to its remote workers.
    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Iterator[None]:
        try:
            return (yield)
        finally:
            self._store()  # a stale green report must not outlive a run that fails to start

    # This hook runs first, so that the terminal and JUnit get a replay command with this machine's path.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when != "call" or report.nodeid not in self._cases:
            return
        number, _ = self._cases[report.nodeid]
        if usage_error := getattr(report, "tokstress_usage_error", ""):
            self._problems[number][usage_error] = None
        if text := vars(report).pop("tokstress", None):
            try:
                [part] = storage.loads(text, f"the report on {report.nodeid}")
            except UsageError as error:  # the worker may have another version of tokstress
                self._problems[number][str(error)] = None
                return
            self._parts[number].append(part)
            self._store()
            if report.failed and part.findings:
                report.longrepr = step(replace(part, path=self._reports[0].path), part.results[0])

    def _store(self, *, last: bool = False) -> None:
        """Write the reports as they now stand, so that a run that is killed still leaves them."""
        if not self._will_run:
            return
        # A shard keeps every subject, so that a merge can tell what is missing.
        chosen = {number for number, _ in self._selected}
        numbers = [n for n, each in enumerate(self._checks) if n in chosen or each.shard or not chosen]
        reports = [self._report(number) for number in numbers]
        try:
            kept = reports if self._outputs.stores_json else loop.kept(self._checks, reports)
            self._reports = self._outputs.write(kept, last=last)
        except UsageError as error:
            self._reports, self._failure = reports, str(error)

    def _report(self, number: int) -> Report:
        """Join the partial reports of the check with this index."""
        check, parts = self._checks[number], self._parts[number]
        ids = [name for name in check.ids if (number, name) in self._selected]
        report = merging.joined(parts, ids, list(self._problems[number]))
        if len(ids) < len(check.ids):
            note = f"pytest deselected {len(check.ids) - len(ids)} of {len(check.ids)} scenarios"
            report = replace(report, notes=(*report.notes, note))
        else:
            report = waivers.with_unused(report)
        return replace(report, seconds=round(sum(part.seconds for part in parts), 3))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._store(last=True)
        if (
            session.exitstatus == 0
            and self._will_run
            and self._selected
            and combined(self._reports) != "pass"
        ):
            self._failure = self._failure or "no pass was earned: " + self._why_no_pass()
        if self._failure and session.exitstatus in (0, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _why_no_pass(self) -> str:
        report = next(each for each in self._reports if not each.passed)
        if report.complete and all(result.verdict == "skipped" for result in report.results):
            return f"every scenario was skipped on {report.subject}"
        return f"not every test on {report.subject} ran and passed"

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        lines = []
        for report in self._reports if self._selected else ():
            remarks = [*report.notes]
            for result in report.results:
                remarks += [f"advisory {each.id}: {each.summary}" for each in result.advisories]
                remarks += [f"{e.waiver} is waived until {e.expires}: {e.reason}" for e in result.waived]
            lines += [f"tokstress: {report.subject}: {remark}" for remark in dict.fromkeys(remarks)]
        for line in lines:
            terminalreporter.write_line(printable(line))
        if self._failure:
            terminalreporter.write_line(printable(f"tokstress: {self._failure}"), red=True)
