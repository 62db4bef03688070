"""The options and exit statuses that mean the same in every subcommand.

An option that the configuration may set has no default here, so that `configure` can tell what was given.
"""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from tokstress._core.errors import UsageError
from tokstress._core.report import Report, combined
from tokstress._core.settings import DEFAULT_TIMEOUT, Settings
from tokstress._core.subject import DEFAULT_TARGET, Recipe
from tokstress._options import CONFIG, Option
from tokstress._run import agenda
from tokstress._run.agenda import Check
from tokstress._run.inputs import configuration, keys
from tokstress._run.reports.outputs import KINDS, Destinations

PASSED, FAILED, BAD_USAGE, UNSURE = range(4)
Commands: TypeAlias = "argparse._SubParsersAction[Any]"

_DEFAULTS = {
    "seed": 0,
    "frozen": False,
    "sharing": "per-request",
    "device": "cpu",
    "timeout": DEFAULT_TIMEOUT,
    "trust_remote_code": False,
}


def add_options(command: argparse.ArgumentParser, *options: Option) -> None:
    for each in options:
        each.add(command.add_argument, switch=argparse.BooleanOptionalAction)


def add_run(command: argparse.ArgumentParser, *options: Option, takes_target: bool = True) -> None:
    """For a command that builds subjects, and so reads the configuration."""
    if takes_target:
        command.add_argument(
            "target", nargs="?", metavar="TARGET",
            help="a hub name, a folder, a tokenizer.json, package.module:factory, path/to/file.py:factory "
            f"or builtin:NAME (default: the configured subjects, or {DEFAULT_TARGET})",
        )  # fmt: skip
    add_options(command, *options)
    either = command.add_mutually_exclusive_group().add_argument
    CONFIG.add(either, switch=None)
    either("--no-config", action="store_true", help="read no configuration")


def add_verbose(command: argparse.ArgumentParser) -> None:
    command.add_argument("--verbose", "-v", action="store_true", help="list every scenario and advisory")


def configure(options: argparse.Namespace) -> None:
    """Fill in each option that was not given: from the configuration, if the command reads it, or by default.

    That includes `max_slowdown` and `max_memory_growth`, which stay None if neither sets them.
    """
    values = vars(options)
    options.configuration = table = configuration.Configuration()
    if "config" in values and not options.no_config:
        table = configuration.find() if options.config is None else configuration.load(options.config)
        options.configuration = table
    options.given = {
        key: each for key, each in values.items() if key.replace("_", "-") in keys.RUN and each is not None
    }
    if values.get("target", "") is None and not values.get("takes_several"):
        options.target, *others = dict.fromkeys(
            [each["target"] for each in table.subjects] or [DEFAULT_TARGET]
        )
        if others:
            raise UsageError(f"name a TARGET: {table.path} has several, and this command takes one")
    target = values.get("target") or values.get("candidate")
    for key, value in (_DEFAULTS | agenda.options_for(table, target, options.given)).items():
        if key in values:
            values[key] = value


def checks_from(options: argparse.Namespace, target: str | None, shard: str | None = None) -> list[Check]:
    return agenda.checks(options.configuration, [] if target is None else [target], options.given, shard)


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
