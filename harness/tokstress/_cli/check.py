"""`tokstress check`."""

import argparse
import sys
from contextlib import closing

from tokstress._check import registry
from tokstress._check.run import unfold
from tokstress._cli.options import (
    STRATEGY_HELP,
    Commands,
    add_run_options,
    outputs_from,
    recipe_from,
    settings_from,
    status_of,
)
from tokstress._data.report import Report
from tokstress._runner.server import Server
from tokstress._views import terminal
from tokstress._views.progress import Progress


def register(commands: Commands) -> None:
    command = commands.add_parser("check", help="look for faults in a tokenizer, wrapper or logits processor")
    command.set_defaults(run=_check)
    add_run_options(command, default="none", help=f"{STRATEGY_HELP} (default: none)")


def _check(options: argparse.Namespace) -> int:
    settings = settings_from(options)
    recipe = recipe_from(options, options.target, options.strategy)
    scenarios = registry.select(options.scenario)
    outputs = outputs_from(options)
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
            outputs.write([shown])
            print(terminal.ending(shown), flush=True)
    assert shown is not None
    return status_of([shown])
