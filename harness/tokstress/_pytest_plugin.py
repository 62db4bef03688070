"""This is the pytest plugin's entry point.

Every pytest run imports it, so it only declares options, and imports the rest when a run asks for tokstress.
"""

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
        if each is JOBS:  # each scenario is a test, so xdist's `-n` runs them side by side
            continue
        each.add(add, "tokstress-", switch="store_true")
        if not each.metavar:  # a switch that the configuration turns on needs a way to turn it off
            key = f"tokstress_{each.key}"
            add(
                f"--tokstress-no-{each.flag}",
                dest=key,
                action="store_false",
                default=None,
                help=f"turn off --tokstress-{each.flag}",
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
    """Start watching before any conftest.py can make a tokenizer.

    An xdist worker inherits `TOKSTRESS_WATCH` from the controller, and so is being watched already.
    """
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
    targets = config.getoption("tokstress")
    bench = config.getoption("tokstress_bench") or (targets and config.getoption("benchmark_only", False))
    selects_stress = _asks_for_stress(config.getoption("markexpr", ""))
    if targets or bench or selects_stress or config.getoption("tokstress_watch"):
        from tokstress._pytest.controller import start

        start(config, bench=bool(bench))


def _asks_for_stress(expression: str) -> bool:
    """Return whether this `-m` expression names `stress` without negating it."""
    negated_groups = [False]  # for the whole expression, and then for each open parenthesis
    after_not = False
    for word in re.findall(r"[()]|[^\s()]+", expression or ""):
        if word == "not":
            after_not = not after_not
            continue
        is_negated = negated_groups[-1] != after_not
        if word == "stress" and not is_negated:
            return True
        if word == "(":
            negated_groups.append(is_negated)
        elif word == ")" and len(negated_groups) > 1:
            negated_groups.pop()
        after_not = False
    return False
