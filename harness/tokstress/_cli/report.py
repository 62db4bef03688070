"""`tokstress report`."""

import argparse

from tokstress._cli.console import say
from tokstress._cli.options import Commands, add_options, add_verbose, outputs_from, status_of
from tokstress._core.errors import UsageError
from tokstress._core.report import Report
from tokstress._options import OUTPUTS
from tokstress._run.reports import merging, storage
from tokstress._views import comparison, summary


def register(commands: Commands) -> None:
    command = commands.add_parser("report", help="draw stored reports; the shards of a run become one")
    command.set_defaults(run=_report)
    command.add_argument("reports", nargs="+", metavar="REPORT")
    add_options(command, *OUTPUTS)
    add_verbose(command)


def _report(options: argparse.Namespace) -> int:
    outputs = outputs_from(options, spare=options.reports)
    reports = merging.runs([report for path in options.reports for report in storage.load_all(path)])
    for report in reports:  # before any file is written
        _drawn(report, verbose=True)
    reports = outputs.write(reports)
    drawn = [_drawn(report, verbose=options.verbose) for report in reports]
    say("\n\n".join([*drawn, *[summary.overview(reports)] * (len(reports) > 1)]))
    return status_of(reports)


def _drawn(report: Report, *, verbose: bool) -> str:
    try:
        return comparison.of_strategies(report) or summary.whole(report, verbose=verbose)
    except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        # Measurements are of any shape, so loading a report does not check them.
        raise UsageError(f"{report.path or 'a shard'} is damaged: cannot draw it: {error!r}") from None
