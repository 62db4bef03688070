"""This module adds one pytest test for each scenario and subject, with no test file.

It runs in the process that runs the tests, which under xdist is each worker.
"""

import math
import pickle
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from tokstress._core.errors import UsageError
from tokstress._core.report import Report
from tokstress._run.agenda import Check
from tokstress._run.loop import OnDemand
from tokstress._run.order import share_end
from tokstress._run.reports import storage
from tokstress._views.terminal import printable, step

ROOT = "tokstress"


def cases(checks: Sequence[Check]) -> dict[str, tuple[int, str]]:
    """Map each test's name to its check's index and its scenario's id. Every worker gets the same names."""
    found: dict[str, tuple[int, str]] = {}
    labels = []
    for number, check in enumerate(checks):
        label = check.recipe.label
        labels.append(label)
        if labels.count(label) > 1:
            label += f"-{labels.count(label)}"
        found |= {f"{scenario}[{label}]": (number, scenario) for scenario in check.ids}
    return found


class StressTests:
    """This plugin collects the stress tests, runs each one, and attaches our report to pytest's."""

    def __init__(self, config: pytest.Config, checks: Sequence[Check]) -> None:
        config.addinivalue_line("markers", "stress: a tokstress scenario on one subject")
        self._checks = checks
        self._runs = OnDemand(checks[0].settings)
        config.add_cleanup(self._runs.close)
        config.pluginmanager.register(self, "tokstress-tests")

    @classmethod
    def on_worker(cls, config: Any, pickled_checks: bytes) -> None:
        """Register on an xdist worker, and tell the controller that this worker has the plugin."""
        cls(config, pickle.loads(pickled_checks))
        config.workeroutput["tokstress"] = True

    # This hook runs first, so that -m, -k and xdist see these tests like any other.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Iterator[None]:
        root = Root.from_parent(session, name=ROOT, nodeid=ROOT, tests=self._tests)
        items.extend(session.genitems(root))
        return (yield)

    def _tests(self, root: pytest.Collector) -> Iterator[pytest.Item]:
        for name, (number, scenario) in cases(self._checks).items():
            item = _Test.from_parent(
                root, name=name, run=self._run, check=self._checks[number], scenario=scenario
            )
            item.add_marker("stress")
            yield item

    def _run(self, item: "_Test") -> None:
        check = item.check
        try:
            scenario = next(each for each in check.scenarios() if each.id == item.scenario)
            item.report = self._runs.run(check.recipe, scenario, check.settings, self._deadline(item))
        except UsageError as error:
            item.usage_error = str(error)
            raise pytest.fail.Exception(printable(f"tokstress: {error}"), pytrace=False) from None
        [result] = item.report.results
        item.user_properties.append(("tokstress", printable(result.reason)))
        if result.verdict == "skipped":
            pytest.skip(printable(result.reason))
        if result.verdict != "pass":
            pytest.fail(step(item.report, result), pytrace=False)

    def _deadline(self, item: "_Test") -> float:
        """Return the time by which this test must end, to leave the later ones their share of the budget.

        The budget starts with the first stress test. Workers run side by side, so each has all of it.
        """
        if (budget := item.check.settings.budget) is None:
            return math.inf
        self._runs.end = min(self._runs.end, time.monotonic() + budget)
        ours = [each for each in item.session.items if isinstance(each, _Test)]
        # Tests are handed out in batches, so a worker may be left with more than its even share.
        return share_end(self._runs.end, len(ours) - ours.index(item))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: Any) -> Generator[None, Any, Any]:
        outcome = yield
        if isinstance(item, _Test) and call.when == "call":
            # The report travels as JSON, because xdist sends only plain data back to the controller.
            outcome.tokstress = storage.dumps([item.report]) if item.report is not None else None
            outcome.tokstress_usage_error = printable(item.usage_error)
            item.report = None
        return outcome


class Root(pytest.Collector):
    """This collector is the parent of our tests, in the place of a test file."""

    def __init__(self, *, tests: Any, **options: Any) -> None:
        super().__init__(**options)
        self._tests = tests

    def collect(self) -> list[pytest.Item]:
        return list(self._tests(self))


class _Test(pytest.Item):
    """This test runs one scenario on one subject."""

    def __init__(self, *, run: Any, check: Check, scenario: str, **options: Any) -> None:
        super().__init__(**options)
        self._run = run
        self.check = check
        self.scenario = scenario
        self.report: Report | None = None
        self.usage_error = ""

    def runtest(self) -> None:
        self._run(self)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
