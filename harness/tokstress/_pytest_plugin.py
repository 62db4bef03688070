"""The pytest plugin. Every pytest run imports it, so it only declares options until a run asks for it."""

import re

import pytest

_OPTIONS = {
    "strategy": ("strategies", "NAME", "repeatable; default: none"),
    "scenario": ("scenarios", "GLOB", "repeatable; default: all"),
    "transport": ("transports", "NAME", "a process boundary that you rely on; repeatable; default: all"),
    "call": ("calls", "CALL", "a call of your own, such as 'count_tokens(text)'; repeatable"),
    "seed": ("seed", "N", "for generated calls; default: 0"),
    "budget": ("budget", "SECONDS", "wall time for all the stress tests; default: fixed work"),
    "corpus": ("corpus", "FILE", "your own texts: one to a line, JSON Lines or CSV"),
    "corpus-field": ("corpus_field", "NAME", "the field or column that holds them"),
    "sharing": ("sharing", "NAME", "of a logits processor: per-request (default) or shared"),
    "vocab-size": ("vocab_size", "N", "the logits processor must ban every id from N up"),
    "logits-width": ("logits_width", "N", "how wide the logits are; default: found by trying"),
    "prompt-ids": ("prompt_ids", "ID,...", "end each prompt with these, to make the processor act"),
    "leading-ids": ("leading_ids", "ID,...", "put one of these first at some steps, to make it act"),
    "device": ("device", "NAME", "where logits live: cpu (default), cuda or hpu"),
    "timeout": ("timeout", "SECONDS", "with no call ending for this long, the subject hangs"),
    "max-memory": ("max_memory", "MIB", "for any one process"),
    "shard": ("shard", "I/N", "run one part of N; `tokstress report` merges them"),
    "config": ("config", "FILE", "read [tool.tokstress] here; default: the nearest pyproject.toml"),
    "json": ("json", "FILE", "write one report on all the stress tests here"),
    "junit": ("junit", "FILE", "write it as JUnit XML"),
    "html": ("html", "FILE", "write it as one self-contained page"),
    "markdown": ("markdown", "FILE", "write it as Markdown"),
}
_TYPES = {"N": int, "MIB": int, "SECONDS": float}
_FLAGS = {
    "frozen": "the tokenizer is never changed, so do not try",
    "trust-remote-code": "let a hub model run its own code",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tokstress").addoption
    add(
        "--tokstress", action="append", default=[], metavar="TARGET",
        help="add a test for each scenario on this target, marked `stress`; repeatable. "
        "`-m stress` alone adds them for the configured subjects",
    )  # fmt: skip
    for name, (key, metavar, text) in _OPTIONS.items():
        action, kind = "append" if "repeatable" in text else "store", _TYPES.get(metavar, str)
        add(
            f"--tokstress-{name}",
            dest=f"tokstress_{key}",
            action=action,
            type=kind,
            metavar=metavar,
            help=text,
        )
    for name, text in _FLAGS.items():
        key = f"tokstress_{name.replace('-', '_')}"
        add(f"--tokstress-{name}", dest=key, action="store_true", default=None, help=text)
        add(f"--tokstress-no-{name}", dest=key, action="store_false", default=None, help="override the table")
    add("--tokstress-bench", action="store_true", default=None, help="add pytest-benchmark tests instead")
    add("--tokstress-no-config", action="store_true", default=None, help="read no configuration")


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        # An xdist worker does as the controller says: its own machine may lack the configuration.
        if "tokstress" in config.workerinput:
            from tokstress._pytest_items import StressTests

            StressTests.on_worker(config, config.workerinput["tokstress"])
        return
    named = config.getoption("tokstress")
    bench = config.getoption("tokstress_bench") or (named and config.getoption("benchmark_only", False))
    if bench or named or _asks_for_stress(config.getoption("markexpr", "")):
        from tokstress._pytest_controller import start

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
