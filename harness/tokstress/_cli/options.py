"""The options and exit statuses that mean the same in every subcommand."""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any, TypeAlias

from tokstress._check.targets import recipe_for
from tokstress._data.report import Report, combined
from tokstress._data.settings import DEFAULT_TIMEOUT, Settings
from tokstress._data.subject import DEFAULT_TARGET, DEVICES, SHARING, STRATEGIES, Recipe
from tokstress._destinations import KINDS, Destinations

PASSED, FAILED, BAD_USAGE, UNSURE = range(4)
STRATEGY_HELP = f"{', '.join(STRATEGIES)} or module:callable"
Commands: TypeAlias = "argparse._SubParsersAction[Any]"


def add_run_options(command: argparse.ArgumentParser, **strategy: Any) -> None:
    add = command.add_argument
    add(
        "target", nargs="?", default=DEFAULT_TARGET, metavar="TARGET",
        help="a hub name, a folder, a tokenizer.json, package.module:factory, path/to/file.py:factory "
        "or builtin:NAME (default: %(default)s)",
    )  # fmt: skip
    add("--strategy", metavar="NAME", **strategy)
    add("--scenario", action="append", default=[], metavar="GLOB", help="run only these; repeatable")
    add("--seed", type=int, default=0, metavar="N", help="for generated calls (default: %(default)s)")
    add("--budget", type=float, metavar="SECONDS", help="wall time for the whole run (default: fixed work)")
    add("--frozen", action="store_true", help="the tokenizer is never changed, so changes are not tried")
    add(
        "--transport", action="append", default=[], metavar="NAME", dest="transports",
        help="a process boundary that you rely on, or none; repeatable (default: all; see tokstress list)",
    )  # fmt: skip
    add_logits_options(command)
    add_outputs(command)
    add_supervision(command)


def add_outputs(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--json", metavar="FILE", help="write the report here")
    add("--junit", metavar="FILE", help="write it as JUnit XML")
    add("--html", metavar="FILE", help="write it as one self-contained page")
    add("--markdown", metavar="FILE", help="write it as Markdown, for a job summary")


def add_logits_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--sharing", choices=SHARING, default="per-request",
        help="a logits processor is built for each request (default), or once for all",
    )  # fmt: skip
    add("--vocab-size", type=int, metavar="N", help="the logits processor must ban every id from N up")
    add("--device", choices=DEVICES, default="cpu", help="where logits live (default: %(default)s)")


def add_supervision(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--timeout", type=float, default=DEFAULT_TIMEOUT, metavar="SECONDS",
        help="with no call ending for this long, the subject hangs (default: %(default)g)",
    )  # fmt: skip
    add(
        "--max-memory", type=int, metavar="MIB", help="for any one process (default: from the subject's size)"
    )
    add("--trust-remote-code", action="store_true", help="let a hub model run its own code")


def settings_from(options: argparse.Namespace) -> Settings:
    names = {each.name for each in fields(Settings)}
    return Settings(**{name: value for name, value in vars(options).items() if name in names})


def outputs_from(options: argparse.Namespace, *, spare: Iterable[str] = ()) -> Destinations:
    """Call this before the run, which checks the paths, and its `write(reports)` after.

    `spare` names the files that the command reads, and so must not overwrite.
    """
    return Destinations({kind: getattr(options, kind) for kind in KINDS}, spare=spare)


def status_of(reports: Sequence[Report]) -> int:
    return {"pass": PASSED, "fail": FAILED}.get(combined(reports), UNSURE)


def recipe_from(options: argparse.Namespace, target: str, strategy: str) -> Recipe:
    logits = {name: getattr(options, name) for name in ("sharing", "vocab_size", "device")}
    return recipe_for(target, strategy, options.trust_remote_code, **logits)
