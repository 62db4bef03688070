"""One pytest test for each scenario and subject, with no test file. This runs wherever the tests do."""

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
    """Each test's name, with the number of its check and its scenario. Every worker gets the same."""
    found: dict[str, tuple[int, str]] = {}
    labels = []
    for number, check in enumerate(checks):
        labels.append(label := check.recipe.label)
        label += f"-{labels.count(label)}" * (labels.count(label) > 1)
        found |= {f"{scenario}[{label}]": (number, scenario) for scenario in check.ids}
    return found


class StressTests:
    def __init__(self, config: pytest.Config, checks: Sequence[Check]) -> None:
        config.addinivalue_line("markers", "stress: a tokstress scenario on one subject")
        self._checks = checks
        self._runs = OnDemand(checks[0].settings)
        config.add_cleanup(self._runs.close)
        config.pluginmanager.register(self, "tokstress-tests")

    @classmethod
    def on_worker(cls, config: Any, orders: bytes) -> None:
        cls(config, pickle.loads(orders))
        config.workeroutput["tokstress"] = True

    # First, so that -m, -k and xdist see these tests like any other.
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
            item.report = self._runs.run(check.recipe, scenario, check.settings, self._share_end(item))
        except UsageError as error:
            item.refusal = str(error)
            raise pytest.fail.Exception(printable(f"tokstress: {error}"), pytrace=False) from None
        [result] = item.report.results
        item.user_properties.append(("tokstress", printable(result.reason)))
        if result.verdict == "skipped":
            pytest.skip(printable(result.reason))
        if result.verdict != "pass":
            pytest.fail(step(item.report, result), pytrace=False)

    def _share_end(self, item: "_Test") -> float:
        """The budget starts with the first stress test. Workers run side by side, so each has all of it."""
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
            # As text, because xdist sends only plain data back to the controller.
            outcome.tokstress = storage.dumps([item.report]) if item.report is not None else None
            outcome.tokstress_refusal = printable(item.refusal)
            item.report = None
        return outcome


class Root(pytest.Collector):
    def __init__(self, *, tests: Any, **options: Any) -> None:
        super().__init__(**options)
        self._tests = tests

    def collect(self) -> list[pytest.Item]:
        return list(self._tests(self))


class _Test(pytest.Item):
    def __init__(self, *, run: Any, check: Check, scenario: str, **options: Any) -> None:
        super().__init__(**options)
        self._run = run
        self.check = check
        self.scenario = scenario
        self.report: Report | None = None
        self.refusal = ""

    def runtest(self) -> None:
        self._run(self)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
