"""The `tokstress report` command prints or converts stored reports, and merges the shards of a run."""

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
    for report in reports:  # A damaged report must be refused before any file is written.
        _drawn(report, verbose=True)
    reports = outputs.write(reports)
    drawn = [_drawn(report, verbose=options.verbose) for report in reports]
    if len(reports) > 1:
        drawn.append(summary.overview(reports))
    say("\n\n".join(drawn))
    return status_of(reports)


def _drawn(report: Report, *, verbose: bool) -> str:
    try:
        return comparison.of_strategies(report) or summary.whole(report, verbose=verbose)
    except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        # Measurements may have any shape, so damage to them is not noticed when a report is loaded.
        raise UsageError(f"{report.path or 'a shard'} is damaged: cannot draw it: {error!r}") from None
