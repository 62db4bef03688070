"""`tokstress check`."""

import argparse
from collections.abc import Generator

from tokstress._check import suite
from tokstress._check.agenda import Check
from tokstress._check.run import unfold
from tokstress._cli.console import Progress
from tokstress._cli.follow import follow
from tokstress._cli.options import STRATEGY_HELP, Commands, add_run_options, add_verbose, checks_from
from tokstress._data.report import Report
from tokstress._runner.server import Server


def register(commands: Commands) -> None:
    command = commands.add_parser("check", help="look for faults in a tokenizer, wrapper or logits processor")
    command.set_defaults(run=_check, takes_several=True)
    add_run_options(command, action="append", default=[], help=f"{STRATEGY_HELP}; repeatable (default: none)")
    command.add_argument("--shard", metavar="I/N", help="run one part of N; `tokstress report` merges them")
    add_verbose(command)


def _check(options: argparse.Namespace) -> int:
    return follow(options, checks_from(options, options.target, options.shard), _steps)


def _steps(server: Server, check: Check, progress: Progress) -> Generator[Report, None, None]:
    scenarios, draft = check.scenarios(), suite.draft(check)
    return unfold(server, check.recipe, scenarios, check.settings, progress.tick, draft=draft)
