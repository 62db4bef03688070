"""This module handles the options and exit statuses that all subcommands share.

An option that the configuration may set has no default here, so that `configure` can tell what was given.
"""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from tokstress._core.errors import UsageError
from tokstress._core.report import Report, combined
from tokstress._core.settings import DEFAULT_TIMEOUT, Settings
from tokstress._core.subject import DEFAULT_TARGET, Recipe
from tokstress._options import CONFIG, CONFIGURABLE, Option
from tokstress._run import agenda
from tokstress._run.agenda import Check
from tokstress._run.inputs import configuration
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
    """Add the arguments of a command that builds subjects: a target, these options, and `--config`."""
    if takes_target:
        command.add_argument(
            "target", nargs="?", metavar="TARGET",
            help="a hub name, a folder, a tokenizer.json, package.module:factory, path/to/file.py:factory "
            f"or builtin:NAME (default: the configured subjects, or {DEFAULT_TARGET})",
        )  # fmt: skip
    add_options(command, *options)
    group = command.add_mutually_exclusive_group()
    CONFIG.add(group.add_argument, switch=None)
    group.add_argument("--no-config", action="store_true", help="read no configuration")


def add_verbose(command: argparse.ArgumentParser) -> None:
    command.add_argument("--verbose", "-v", action="store_true", help="list every scenario and advisory")


def configure(options: argparse.Namespace) -> None:
    """Fill in each option that the user left out, from the configuration or else with its default.

    This also sets `options.configuration`, and `options.given`, which holds only what the user typed.
    An option with no default here, such as `max_slowdown`, stays None if nothing sets it.
    """
    values = vars(options)
    options.configuration = table = _read_configuration(options)
    options.given = {each.key: values[each.key] for each in CONFIGURABLE if values.get(each.key) is not None}
    if "target" in values and options.target is None and not values.get("takes_several"):
        options.target = _only_target(table)
    target = values.get("target") or values.get("candidate")
    for key, value in (_DEFAULTS | agenda.options_for(table, target, options.given)).items():
        if key in values:
            values[key] = value


def _read_configuration(options: argparse.Namespace) -> configuration.Configuration:
    if "config" not in options or options.no_config:  # `replay` and `report` have no such option
        return configuration.Configuration()
    return configuration.find() if options.config is None else configuration.load(options.config)


def _only_target(table: configuration.Configuration) -> str:
    targets = {each["target"] for each in table.subjects}
    if len(targets) > 1:
        raise UsageError(f"name a TARGET: {table.path} has several, and this command takes one")
    return targets.pop() if targets else DEFAULT_TARGET


def checks_from(options: argparse.Namespace, target: str | None, shard: str | None = None) -> list[Check]:
    return agenda.checks(options.configuration, [] if target is None else [target], options.given, shard)


def settings_from(options: argparse.Namespace) -> Settings:
    """Return the run's settings. This reads the corpus, if there is one."""
    return agenda.settings_of(vars(options))


def recipe_from(options: argparse.Namespace, target: str, strategy: str) -> Recipe:
    return agenda.recipe_of(options.configuration, target, strategy, vars(options))


def outputs_from(options: argparse.Namespace, *, spare: Iterable[str] = ()) -> Destinations:
    """Return where the reports go. Call this before the run, so that a bad path is refused at once.

    `spare` names the files that the command reads, and so must not overwrite.
    """
    read = agenda.inputs(options.configuration, options.given)
    return Destinations({kind: getattr(options, kind) for kind in KINDS}, spare=[*spare, *read])


def status_of(reports: Sequence[Report]) -> int:
    return {"pass": PASSED, "fail": FAILED}.get(combined(reports), UNSURE)
