"""The workloads of `tokstress bench` as pytest-benchmark tests, with no test file."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import pytest

from tokstress._bench.bench import BenchRun
from tokstress._bench.rounds import Halted, calls_for
from tokstress._bench.stopwatch import Side, Stopwatch
from tokstress._core.errors import Inconclusive, UsageError
from tokstress._kinds.workloads import Work
from tokstress._processes.child import BrokeDown
from tokstress._processes.server import Server
from tokstress._pytest.items import Root
from tokstress._run.agenda import Check
from tokstress._views.terminal import printable

_ROOT = "tokstress-bench"
_ROUNDS = 15


def _require_measuring(config: pytest.Config) -> None:
    """Refuse to run if pytest-benchmark is off, as under xdist. Its comparison would pass with no figures."""
    if config.getoption("dist", "no") != "no":
        raise UsageError("speed is never measured beside other workers; run the benchmarks with -n 0")
    session = getattr(config, "_benchmarksession", None)
    if session is None:
        raise UsageError("the benchmarks need the pytest-benchmark plugin, which is not loaded")
    if session.disabled and not config.getoption("benchmark_disable"):
        raise UsageError("pytest-benchmark has turned itself off, as it does inside an xdist worker")


class BenchmarkTests:
    def __init__(self, config: pytest.Config, checks: Sequence[Check]) -> None:
        self._checks = checks
        self._open = ExitStack()
        config.add_cleanup(self._open.close)
        config.pluginmanager.register(self, "tokstress-benchmarks")

    # pytest-benchmark is configured last, so we cannot ask it any earlier.
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        try:
            _require_measuring(session.config)
        except UsageError as error:
            raise pytest.UsageError(f"tokstress: {error}") from None

    # First, so that -m, -k and --benchmark-only see these tests like any other.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Iterator[None]:
        items.extend(session.genitems(Root.from_parent(session, name=_ROOT, nodeid=_ROOT, tests=self._tests)))
        return (yield)

    def _tests(self, root: pytest.Collector) -> Iterator[pytest.Item]:
        # Which workloads there are depends on the subject, so it is built now.
        server = self._open.enter_context(Server())
        for check in self._checks:
            recipe, bench_run = check.recipe, BenchRun(replace(check.settings, budget=None))
            try:
                lab = self._open.enter_context(closing(bench_run.lab(server, recipe)))
                survey = bench_run.survey(lab)
                rounds = bench_run.timer([survey]).rounds
            except (UsageError, Inconclusive, Halted) as error:
                raise root.CollectError(printable(f"tokstress: {recipe}: {error}")) from None
            for work in rounds.works:
                clock = _Clock()
                test = _test(rounds.sides[0], work, calls_for(work, survey.pace[work]), clock)
                name = "-".join(str(work).replace(",", "").split())
                item = pytest.Function.from_parent(root, name=f"{name}[{recipe.label}]", callobj=test)
                item.add_marker(pytest.mark.benchmark(group=str(work), timer=clock.per_call))
                yield item


class _Clock:
    """The subject runs in a supervised child, which times its own calls; this clock moves by what it reports.

    So a round is the time for one call or token, and runs compare even if their turns differed in length.
    """

    def __init__(self) -> None:
        self.now = 0.0

    def per_call(self) -> float:
        return self.now


def _test(side: Side, work: Work, calls: int, clock: _Clock) -> Any:
    def test(benchmark: Any, pytestconfig: pytest.Config) -> None:
        try:
            with Stopwatch(side) as watch:

                def turn() -> None:
                    done = watch.time(work, calls)
                    clock.now += done.seconds / done.units

                rounds = max(_ROUNDS, pytestconfig.getoption("benchmark_min_rounds"))
                benchmark.pedantic(turn, rounds=rounds, warmup_rounds=1)
        except BrokeDown as error:
            message = f"tokstress: {side.lab.recipe} {Halted(0, work, error.breakdown)}"
            raise pytest.fail.Exception(printable(message), pytrace=False) from None

    return test
