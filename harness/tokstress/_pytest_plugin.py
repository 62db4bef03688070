"""The pytest plugin. Every pytest run imports it, so it only declares options until one is used."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tokstress").addoption
    add(
        "--tokstress", action="append", default=[], metavar="TARGET",
        help="add a test for each scenario on this target, marked `stress`; repeatable",
    )  # fmt: skip
    add("--tokstress-strategy", action="append", default=[], metavar="NAME", help="repeatable; default: none")
    add("--tokstress-scenario", action="append", default=[], metavar="GLOB", help="repeatable; default: all")
    add("--tokstress-seed", type=int, default=0, metavar="N", help="for generated calls; default: 0")
    add("--tokstress-frozen", action="store_true", help="the tokenizer is never changed, so do not try")
    add("--tokstress-trust-remote-code", action="store_true", help="let a hub model run its own code")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("tokstress"):
        from tokstress._pytest_items import StressTests

        config.pluginmanager.register(StressTests(config), "tokstress-tests")
