"""`tokstress gate`."""

import argparse
from collections.abc import Generator
from contextlib import ExitStack

from tokstress._bench.bench import BenchRun
from tokstress._bench.gate import baselines
from tokstress._bench.gate.baselines import Live
from tokstress._bench.gate.judge import DEFAULT_PERCENT, Limits
from tokstress._bench.gate.run import gate
from tokstress._cli.console import Progress
from tokstress._cli.follow import follow
from tokstress._cli.options import Commands, add_run, add_verbose, checks_from
from tokstress._core.errors import UsageError
from tokstress._core.report import Report
from tokstress._options import LIMITS, OF_A_CHECK
from tokstress._processes.server import Server
from tokstress._run.agenda import Check


def register(commands: Commands) -> None:
    command = commands.add_parser("gate", help="fail on a new fault, a slowdown or memory growth")
    command.set_defaults(run=_gate, takes_several=True)
    add = command.add_argument
    add(
        "--candidate",
        metavar="TARGET",
        help="what is judged; a target as for check (default: the configured subjects)",
    )
    add("--baseline", metavar="TARGET|REPORT", help="another target, or a stored report")
    add("--baseline-rev", metavar="REV", help="the candidate as it was at this git revision")
    add(
        "--baseline-python",
        metavar="PATH",
        help="the candidate in another environment; its folder or its python",
    )
    add("--strict", action="store_true", help="exit 3, and not 0, if speed or memory is inconclusive")
    add_run(command, *LIMITS, *OF_A_CHECK, takes_target=False)
    add_verbose(command)


def _gate(options: argparse.Namespace) -> int:
    if options.candidate is None and not options.configuration.subjects:
        raise UsageError(
            "name a --candidate, or list subjects in [tool.tokstress] (see tokstress gate --help)"
        )
    named = (options.baseline, options.baseline_rev, options.baseline_python)
    if "" in named:  # as an unset variable in a CI script gives
        raise UsageError("the baseline's name is empty")
    percents = (options.max_slowdown, options.max_memory_growth)
    slowdown, growth = (DEFAULT_PERCENT if each is None else each for each in percents)
    limits = Limits(slowdown, growth, options.strict)
    checks = checks_from(options, options.candidate)
    is_stored = options.baseline is not None and baselines.is_report(options.baseline)
    if is_stored and any(named[1:]):
        raise UsageError(
            f"{options.baseline} is a report, so --baseline-rev and --baseline-python cannot apply to it"
        )
    reports = baselines.stored(options.baseline, [each.recipe for each in checks]) if is_stored else None
    stored = iter(reports or ())

    def steps(server: Server, check: Check, progress: Progress) -> Generator[Report, None, None]:
        bench_run = BenchRun(check.settings, progress.show, progress.tick)
        with ExitStack() as stack:
            baseline: Live | Report | None = next(stored, None)
            if any(named) and not reports:
                baseline = stack.enter_context(baselines.live(server, check.recipe, *named))
            yield from gate(server, check.recipe, baseline, check.scenarios(), limits, bench_run)

    return follow(options, checks, steps, spare=[options.baseline] if is_stored else [], revised=True)
