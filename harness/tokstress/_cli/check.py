"""The `tokstress check` command runs scenarios on a subject, and reports the faults that they find."""

import argparse
from collections.abc import Generator

from tokstress._cli.console import Progress
from tokstress._cli.follow import follow
from tokstress._cli.options import Commands, add_run, add_verbose, checks_from
from tokstress._core.report import Report
from tokstress._options import OF_A_CHECK, SHARD
from tokstress._processes.server import Server
from tokstress._run import loop
from tokstress._run.agenda import Check
from tokstress._run.loop import run_check


def register(commands: Commands) -> None:
    command = commands.add_parser("check", help="look for faults in a tokenizer, wrapper or logits processor")
    command.set_defaults(run=_check, takes_several=True)
    add_run(command, *OF_A_CHECK, SHARD)
    add_verbose(command)


def _check(options: argparse.Namespace) -> int:
    return follow(options, checks_from(options, options.target, options.shard), _steps)


def _steps(server: Server, check: Check, progress: Progress) -> Generator[Report, None, None]:
    scenarios, draft = check.scenarios(), loop.draft(check)
    return run_check(server, check.recipe, scenarios, check.settings, progress.tick, draft=draft)
