"""The pytest plugin. Every pytest run imports it, so it only declares options until a run asks for it."""

import os
import re

import pytest

from tokstress._options import CONFIG, JOBS, OF_A_CHECK, OF_A_WATCH, SHARD


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tokstress").addoption
    add(
        "--tokstress", action="append", default=[], metavar="TARGET",
        help="add a test for each scenario on this target, marked `stress`; repeatable. "
        "`-m stress` alone adds them for the configured subjects",
    )  # fmt: skip
    for each in (*OF_A_CHECK, *OF_A_WATCH, SHARD, CONFIG):
        if each is JOBS:  # each scenario is a test, so `-n` does that
            continue
        each.add(add, "tokstress-", switch="store_true")
        if not each.metavar:
            key = f"tokstress_{each.key}"
            add(
                f"--tokstress-no-{each.flag}",
                dest=key,
                action="store_false",
                default=None,
                help="the opposite",
            )
    add("--tokstress-watch", action="store_true", default=None, help="find races as the tests run")
    add(
        "--tokstress-bench",
        action="store_true",
        default=None,
        help="add pytest-benchmark tests instead",
    )
    add("--tokstress-no-config", action="store_true", default=None, help="read no configuration")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any conftest.py makes a tokenizer. An xdist worker is being watched already."""
    options = early_config.known_args_namespace
    if options.tokstress_watch and not os.environ.get("TOKSTRESS_WATCH"):
        from tokstress._pytest.watching import Watching

        Watching(early_config, options)


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        # An xdist worker does as the controller says: its own machine may lack the configuration.
        if "tokstress" in config.workerinput:
            from tokstress._pytest.items import StressTests

            StressTests.on_worker(config, config.workerinput["tokstress"])
        return
    named = config.getoption("tokstress")
    bench = config.getoption("tokstress_bench") or (named and config.getoption("benchmark_only", False))
    if (
        bench
        or named
        or config.getoption("tokstress_watch")
        or _asks_for_stress(config.getoption("markexpr", ""))
    ):
        from tokstress._pytest.controller import start

        start(config, bench=bool(bench))


def _asks_for_stress(expression: str) -> bool:
    """The mark expression names `stress`, and not under a `not`."""
    negated, pending = [False], False
    for word in re.findall(r"[()]|[^\s()]+", expression or ""):
        if word == "not":
            pending = not pending
            continue
        if word == "stress" and negated[-1] == pending:
            return True
        if word == "(":
            negated.append(negated[-1] != pending)
        elif word == ")" and negated[1:]:
            negated.pop()
        pending = False
    return False
