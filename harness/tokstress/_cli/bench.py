"""`tokstress bench`."""

import argparse
from dataclasses import replace

from tokstress._bench.bench import BenchRun, bench
from tokstress._cli import options as common
from tokstress._cli.follow import follow
from tokstress._core.report import BENCH
from tokstress._options import CALL, OF_ANY_RUN, REQUESTS


def register(commands: common.Commands) -> None:
    command = commands.add_parser("bench", help="record throughput, latency, memory and pickling cost")
    command.set_defaults(run=_bench, takes_several=True, verbose=False)
    common.add_run(command, REQUESTS, CALL, *OF_ANY_RUN)


def _bench(options: argparse.Namespace) -> int:
    # It looks for no fault, so it could only report every waiver as unused.
    options.configuration = replace(options.configuration, waivers=())
    checks = [replace(each, ids=(BENCH,)) for each in common.checks_from(options, options.target)]
    return follow(
        options,
        checks,
        lambda server, check, to: bench(server, check.recipe, BenchRun(check.settings, to.show, to.tick)),
    )
