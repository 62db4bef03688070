"""`tokstress bench`."""

import argparse
from dataclasses import replace

from tokstress._cli import options as common
from tokstress._cli.follow import follow
from tokstress._data.report import BENCH
from tokstress._gate.bench import bench
from tokstress._gate.sitting import Sitting


def register(commands: common.Commands) -> None:
    command = commands.add_parser("bench", help="record throughput, latency, memory and pickling cost")
    command.set_defaults(run=_bench, takes_several=True, verbose=False)
    add = command.add_argument
    common.add_target(command)
    add(
        "--strategy",
        action="append",
        default=[],
        metavar="NAME",
        help=f"{common.STRATEGY_HELP}; repeatable (default: none)",
    )
    add("--seed", type=int, metavar="N", help="for the corpus's sample (default: 0)")
    add("--budget", type=float, metavar="SECONDS", help="wall time at most (default: fixed work)")
    add(
        "--transport", action="append", default=[], metavar="NAME", dest="transports",
        help="none leaves out the cost of pickling",
    )  # fmt: skip
    common.add_corpus(command)
    common.add_logits_options(command)
    common.add_outputs(command)
    common.add_supervision(command)
    common.add_configuration(command)


def _bench(options: argparse.Namespace) -> int:
    # It looks for no fault, so it could only report every waiver as unused.
    options.configuration = replace(options.configuration, waivers=())
    checks = [replace(each, ids=(BENCH,)) for each in common.checks_from(options, options.target)]
    return follow(
        options,
        checks,
        lambda server, check, to: bench(server, check.recipe, Sitting(check.settings, to.show, to.tick)),
    )
