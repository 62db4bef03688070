"""The `tokstress` command: parse, call, print."""

import argparse
import io
import os
import signal
import sys
import textwrap
import traceback
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from importlib import metadata
from typing import Any, NoReturn

from tokstress._check import comparison, registry, replay, storage
from tokstress._check.run import Settings, unfold
from tokstress._check.session import references_for
from tokstress._check.targets import recipe_for
from tokstress._data.errors import HarnessError, Inconclusive, UsageError
from tokstress._data.report import Report
from tokstress._data.subject import BUILTINS, DEFAULT_TARGET, STRATEGIES
from tokstress._data.wording import count
from tokstress._runner.lab import DEFAULT_TIMEOUT, Lab
from tokstress._runner.server import Server
from tokstress._views import table, terminal
from tokstress._views.progress import Progress

PASSED, FAILED, BAD_USAGE, UNSURE = range(4)
_STRATEGIES = f"{', '.join(STRATEGIES)} or module:callable"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


class _Stopped(BaseException):
    """SIGINT, SIGTERM or SIGHUP arrived."""


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tokstress",
        description="Finds out whether a tokenizer survives threads, processes and asyncio.",
        epilog="Exit status: 0 passed, 1 a fault was found, 2 bad usage or input, 3 no pass was earned.",
    )
    parser.add_argument("--version", action="version", version=f"tokstress {metadata.version('tokstress')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    check = commands.add_parser("check", help="look for faults in a tokenizer or a wrapper")
    check.set_defaults(run=_check)
    _add_run_options(check, default="none", help=f"{_STRATEGIES} (default: none)")

    compare = commands.add_parser("compare", help="check and time wrapper strategies, and recommend one")
    compare.set_defaults(run=_compare)
    _add_run_options(compare, action="append", default=[], help=f"{_STRATEGIES}; repeatable (default: all)")

    again = commands.add_parser("replay", help="run a report's findings again; this runs the subject's code")
    again.set_defaults(run=_replay)
    add = again.add_argument
    add("report", metavar="REPORT")
    add("finding", nargs="?", metavar="FINDING_ID", help="default: one of each cause")
    add("--strategy", metavar="NAME", help="try the finding under another strategy")
    add("--times", type=int, metavar="N", help="default: once, or 10 if it depends on timing")
    _add_supervision(again)

    commands.add_parser("list", help="show scenarios, strategies and built-in targets").set_defaults(
        run=_list
    )
    return parser


def _add_run_options(command: argparse.ArgumentParser, **strategy: Any) -> None:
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
    add("--json", metavar="FILE", help="write the report here")
    _add_supervision(command)


def _add_supervision(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--timeout", type=float, default=DEFAULT_TIMEOUT, metavar="SECONDS",
        help="with no call ending for this long, the subject hangs (default: %(default)g)",
    )  # fmt: skip
    add(
        "--max-memory", type=int, metavar="MIB", help="for any one process (default: from the subject's size)"
    )
    add("--trust-remote-code", action="store_true", help="let a hub model run its own code")


def _settings(options: argparse.Namespace) -> Settings:
    names = ("seed", "budget", "timeout", "max_memory", "frozen", "json")
    return Settings(**{name: value for name, value in vars(options).items() if name in names})


def _check(options: argparse.Namespace) -> int:
    settings = _settings(options)
    recipe = recipe_for(options.target, options.strategy, options.trust_remote_code)
    scenarios = registry.select(options.scenario)
    progress = Progress(sys.stderr)
    progress.show(f"loading {recipe}")
    shown: Report | None = None
    try:
        with (
            Server() as server,
            closing(unfold(server, recipe, scenarios, settings, progress.tick)) as reports,
        ):
            for report in reports:
                progress.clear()
                new = report.results[0 if shown is None else len(shown.results) :]
                lines = [terminal.heading(report)] * (shown is None) + [terminal.step(report, r) for r in new]
                print("\n".join(lines), flush=True)
                shown, done = report, len(report.results)
                if not report.complete:
                    progress.show(f"[{done + 1}/{len(scenarios)}] {scenarios[done].id}")
    finally:
        progress.clear()
        if shown is not None:
            print(terminal.ending(shown), flush=True)
    assert shown is not None
    return {"pass": PASSED, "fail": FAILED}.get(shown.verdict, UNSURE)


def _compare(options: argparse.Namespace) -> int:
    settings = _settings(options)
    names = comparison.strategies(options.strategy)
    recipes = [recipe_for(options.target, name, options.trust_remote_code) for name in names]
    scenarios = registry.select(options.scenario)
    progress = Progress(sys.stderr)
    try:
        with Server() as server:
            report = comparison.compare(server, recipes, scenarios, settings, progress.show, progress.tick)
    except Inconclusive as error:
        print(terminal.printable(f"No comparison was made: {error}"))
        return UNSURE
    finally:
        progress.clear()
    print(table.render(report))
    return PASSED


def _replay(options: argparse.Namespace) -> int:
    settings = _settings(options)
    if options.times is not None and options.times < 1:
        raise UsageError(f"--times must be at least 1; got {options.times}")
    report = storage.load(options.report)
    chosen = replay.choose(report, options.finding)
    if not chosen:
        print(terminal.printable(f"{options.report} has no findings, so nothing was replayed."))
        return UNSURE
    recipe = replace(report.subject, trust_remote_code=options.trust_remote_code)
    if options.strategy is not None:
        recipe = replace(recipe, strategy=recipe_for(DEFAULT_TARGET, options.strategy).strategy)
    statuses = []
    with (
        Server() as server,
        closing(Lab(server, recipe, timeout=settings.timeout, max_memory=settings.max_memory)) as lab,
    ):
        references = references_for(lab)
        for finding in chosen:
            try:
                again = replay.replay(references, finding, options.times)
            except Inconclusive as error:
                print(terminal.printable(f"{finding.id} could not be replayed: {error}"))
                statuses.append(UNSURE)
                continue
            statuses.append(FAILED if again.shown or again.moved else PASSED)
            runs = f"{again.shown} of {count(again.runs, 'run')}"
            if again.shown:
                line = f"{finding.id} showed again in {runs}: {again.summary}."
            elif again.moved:
                line = f"{finding.id} showed again, but at another line."
            else:
                line = f"{finding.id} did not show again ({runs}) on {recipe}."
            if statuses[-1] == FAILED:
                print(
                    terminal.block(replace(report, subject=recipe), "replay", again.moved or finding) + "\n"
                )
            print(terminal.printable(line), flush=True)
    return FAILED if FAILED in statuses else max(statuses)


def _list(_: argparse.Namespace) -> int:
    lines = ["Scenarios", ""]
    for each in registry.installed():
        lines += [each.id + " (opt-in)" * each.opt_in, textwrap.indent(each.description, "    "), ""]
    lines += ["Strategies", "", *(f"{name:<20}{what}" for name, what in STRATEGIES.items()), ""]
    lines += ["Built-in targets", "", *(f"builtin:{name:<12}{what}" for name, what in BUILTINS.items())]
    print(terminal.printable("\n".join(lines)))
    return PASSED


def _stop(number: int, _: object) -> None:
    raise _Stopped(number)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    stops = [
        n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if n == signal.SIGINT or _is_default(n)
    ]
    handlers = {number: signal.signal(number, _stop) for number in stops}
    try:
        options = _parser().parse_args(arguments)
        return int(options.run(options))
    except UsageError as error:
        print(terminal.printable(f"tokstress: {error}"), file=sys.stderr)
        return BAD_USAGE
    except _Stopped as stopped:
        print(f"tokstress: stopped by {signal.Signals(stopped.args[0]).name}", file=sys.stderr)
        return 128 + int(stopped.args[0])
    except BrokenPipeError:  # the reader left, as `head` does; keep the exit's own flush quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        # Python's own status for this would be 1, which here means a fault in the subject.
        cause = str(error) if isinstance(error, HarnessError) else traceback.format_exc()
        print(terminal.printable(f"tokstress itself failed: {cause}"), file=sys.stderr)
        return UNSURE
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _is_default(number: int) -> bool:
    """Under `nohup` SIGHUP is ignored, and must stay so."""
    return signal.getsignal(number) == signal.SIG_DFL
