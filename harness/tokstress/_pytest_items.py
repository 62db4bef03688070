"""One pytest test for each scenario and subject, with no test file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from tokstress._check import registry
from tokstress._check.on_demand import OnDemand
from tokstress._check.registry import Scenario
from tokstress._check.targets import recipe_for
from tokstress._data.errors import UsageError
from tokstress._data.settings import Settings
from tokstress._data.subject import Recipe
from tokstress._views.terminal import printable, step


class StressTests:
    def __init__(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "stress: a tokstress scenario on one subject")
        trust = config.getoption("tokstress_trust_remote_code")
        try:
            self._scenarios = registry.select(config.getoption("tokstress_scenario"))
            recipes = [
                recipe_for(target, strategy, trust)
                for target in config.getoption("tokstress")
                for strategy in config.getoption("tokstress_strategy") or ["none"]
            ]
        except UsageError as error:
            raise pytest.UsageError(f"tokstress: {error}") from None
        self._recipes = list(dict.fromkeys(recipes))
        self._runs = OnDemand(
            Settings(seed=config.getoption("tokstress_seed"), frozen=config.getoption("tokstress_frozen"))
        )
        self._verdicts: list[str] = []
        config.add_cleanup(self._runs.close)

    # First, so that -m, -k and xdist see these tests like any other.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Iterator[None]:
        root = _Root.from_parent(session, name="tokstress", nodeid="tokstress", tests=self._tests)
        items.extend(session.genitems(root))
        return (yield)

    def _tests(self, root: pytest.Collector) -> Iterator[pytest.Item]:
        for recipe in self._recipes:
            subject = recipe.target if recipe.strategy == "none" else f"{recipe.target}-{recipe.strategy}"
            for scenario in self._scenarios:
                run = partial(self._run, recipe, scenario)
                item = _Test.from_parent(root, name=f"{scenario.id}[{subject}]", run=run)
                item.add_marker("stress")
                yield item

    def _run(self, recipe: Recipe, scenario: Scenario, item: pytest.Item) -> None:
        try:
            report = self._runs.run(recipe, scenario)
        except UsageError as error:
            raise pytest.fail.Exception(printable(f"tokstress: {error}"), pytrace=False) from None
        [result] = report.results
        item.user_properties.append(("tokstress", printable(result.reason)))
        if result.verdict == "skipped":
            pytest.skip(printable(result.reason))
        if result.verdict != "pass":
            pytest.fail(step(report, result), pytrace=False)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and report.nodeid.startswith("tokstress::"):
            self._verdicts.append(report.outcome)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._all_skipped() and not hasattr(session.config, "workerinput") and session.exitstatus == 0:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._all_skipped():
            terminalreporter.write_line(
                "tokstress: every scenario was skipped, so no pass was earned", red=True
            )

    def _all_skipped(self) -> bool:
        return set(self._verdicts) == {"skipped"}


class _Root(pytest.Collector):
    def __init__(self, *, tests: Any, **options: Any) -> None:
        super().__init__(**options)
        self._tests = tests

    def collect(self) -> list[pytest.Item]:
        return list(self._tests(self))


class _Test(pytest.Item):
    def __init__(self, *, run: Any, **options: Any) -> None:
        super().__init__(**options)
        self._run = run

    def runtest(self) -> None:
        self._run(self)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
