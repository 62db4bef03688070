"""The options and exit statuses that mean the same in every subcommand.

An option that the configuration may set has no default here, so that `configure` can tell what was given.
"""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from tokstress._check import agenda
from tokstress._check.agenda import Check
from tokstress._data.errors import UsageError
from tokstress._data.report import Report, combined
from tokstress._data.settings import DEFAULT_TIMEOUT, Settings
from tokstress._data.subject import DEFAULT_TARGET, DEVICES, SHARING, STRATEGIES, Recipe
from tokstress._destinations import KINDS, Destinations
from tokstress._input import configuration, keys

PASSED, FAILED, BAD_USAGE, UNSURE = range(4)
STRATEGY_HELP = f"{', '.join(STRATEGIES)} or module:callable"
Commands: TypeAlias = "argparse._SubParsersAction[Any]"

_DEFAULTS = {
    "seed": 0,
    "frozen": False,
    "sharing": "per-request",
    "device": "cpu",
    "timeout": DEFAULT_TIMEOUT,
    "trust_remote_code": False,
}
_KEYS = {name.replace("-", "_"): name.replace("-", "_") for name in keys.RUN} | {"scenarios": "scenario"}
"""Each key of the configuration, and the attribute in which argparse leaves its option."""


def add_target(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "target", nargs="?", metavar="TARGET",
        help="a hub name, a folder, a tokenizer.json, package.module:factory, path/to/file.py:factory "
        f"or builtin:NAME (default: the configured subjects, or {DEFAULT_TARGET})",
    )  # fmt: skip


def add_run_options(command: argparse.ArgumentParser, *, takes_target: bool = True, **strategy: Any) -> None:
    add = command.add_argument
    if takes_target:
        add_target(command)
    add("--strategy", metavar="NAME", **strategy)
    add("--scenario", action="append", default=[], metavar="GLOB", help="run only these; repeatable")
    add("--seed", type=int, metavar="N", help="for generated calls and the corpus's sample (default: 0)")
    add("--budget", type=float, metavar="SECONDS", help="wall time for the whole run (default: fixed work)")
    add(
        "--frozen", action=argparse.BooleanOptionalAction,
        help="the tokenizer is never changed, so changes are not tried",
    )  # fmt: skip
    add(
        "--transport", action="append", default=[], metavar="NAME", dest="transports",
        help="a process boundary that you rely on, or none; repeatable (default: all; see tokstress list)",
    )  # fmt: skip
    add_corpus(command)
    add(
        "--call", action="append", default=[], metavar="CALL", dest="calls",
        help="a call of your own that changes nothing, such as 'count_tokens(text)'; repeatable",
    )  # fmt: skip
    add_logits_options(command)
    add_outputs(command)
    add_supervision(command)
    add_configuration(command)


def add_corpus(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--corpus", metavar="FILE", help="your own texts: one to a line, JSON Lines or CSV")
    add("--corpus-field", metavar="NAME", help="the field or column that holds them, if that is unclear")


def add_configuration(command: argparse.ArgumentParser) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add("--config", metavar="FILE", help="read [tool.tokstress] here (default: the nearest pyproject.toml)")
    add("--no-config", action="store_true", help="read no configuration")


def add_outputs(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--json", metavar="FILE", help="write the report here")
    add("--junit", metavar="FILE", help="write it as JUnit XML")
    add("--html", metavar="FILE", help="write it as one self-contained page")
    add("--markdown", metavar="FILE", help="write it as Markdown, for a job summary")


def add_verbose(command: argparse.ArgumentParser) -> None:
    command.add_argument("--verbose", "-v", action="store_true", help="list every scenario and advisory")


def add_logits_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--sharing", choices=SHARING,
        help="a logits processor is built for each request (default), or once for all",
    )  # fmt: skip
    add("--vocab-size", type=int, metavar="N", help="the logits processor must ban every id from N up")
    add("--logits-width", type=int, metavar="N", help="how wide they are (default: found by trying)")
    add("--prompt-ids", metavar="ID,...", help="end each prompt with these, to make the processor act")
    add("--leading-ids", metavar="ID,...", help="put one of these first at some steps, to make it act")
    add("--device", choices=DEVICES, help="where logits live (default: cpu)")


def add_supervision(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--timeout", type=float, metavar="SECONDS",
        help=f"with no call ending for this long, the subject hangs (default: {DEFAULT_TIMEOUT:g})",
    )  # fmt: skip
    add(
        "--max-memory", type=int, metavar="MIB", help="for any one process (default: from the subject's size)"
    )
    add(
        "--trust-remote-code", action=argparse.BooleanOptionalAction, help="let a hub model run its own code"
    )  # fmt: skip


def configure(options: argparse.Namespace) -> None:
    """Fill in each option that was not given: from the configuration, if the command reads it, or by default.

    That includes `max_slowdown` and `max_memory_growth`, which stay None if neither sets them.
    """
    values = vars(options)
    options.configuration = table = configuration.Configuration()
    if "config" in values and not options.no_config:
        table = configuration.find() if options.config is None else configuration.load(options.config)
        options.configuration = table
    options.given = {key: values[name] for key, name in _KEYS.items() if values.get(name) not in (None, [])}
    if values.get("target", "") is None and not values.get("takes_several"):
        options.target, *others = dict.fromkeys(
            [each["target"] for each in table.subjects] or [DEFAULT_TARGET]
        )
        if others:
            raise UsageError(f"name a TARGET: {table.path} has several, and this command takes one")
    target = values.get("target") or values.get("candidate")
    for key, value in (_DEFAULTS | agenda.options_for(table, target, options.given)).items():
        if _KEYS.get(key) in values:
            values[_KEYS[key]] = value


def checks_from(options: argparse.Namespace, target: str | None, shard: str | None = None) -> list[Check]:
    given = options.given | ({"strategies": options.strategy} if options.strategy else {})
    return agenda.checks(options.configuration, [] if target is None else [target], given, shard)


def settings_from(options: argparse.Namespace) -> Settings:
    """With the corpus's sample in `texts`."""
    return agenda.settings_of(vars(options))


def recipe_from(options: argparse.Namespace, target: str, strategy: str) -> Recipe:
    return agenda.recipe_of(options.configuration, target, strategy, vars(options))


def outputs_from(options: argparse.Namespace, *, spare: Iterable[str] = ()) -> Destinations:
    """Call this before the run, which checks the paths, and its `write(reports)` after.

    `spare` names the files that the command reads, and so must not overwrite.
    """
    read = agenda.inputs(options.configuration, options.given)
    return Destinations({kind: getattr(options, kind) for kind in KINDS}, spare=[*spare, *read])


def status_of(reports: Sequence[Report]) -> int:
    return {"pass": PASSED, "fail": FAILED}.get(combined(reports), UNSURE)
