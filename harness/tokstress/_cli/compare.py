"""`tokstress compare`."""

import argparse
import sys

from tokstress._check import comparison, registry
from tokstress._cli.options import (
    PASSED,
    STRATEGY_HELP,
    UNSURE,
    Commands,
    add_run_options,
    outputs_from,
    recipe_from,
    settings_from,
)
from tokstress._data.errors import Inconclusive
from tokstress._runner.server import Server
from tokstress._views import table, terminal
from tokstress._views.progress import Progress


def register(commands: Commands) -> None:
    command = commands.add_parser("compare", help="check and time wrapper strategies, and recommend one")
    command.set_defaults(run=_compare)
    add_run_options(command, action="append", default=[], help=f"{STRATEGY_HELP}; repeatable (default: all)")


def _compare(options: argparse.Namespace) -> int:
    settings = settings_from(options)
    names = comparison.strategies(options.strategy)
    recipes = [recipe_from(options, options.target, name) for name in names]
    scenarios = registry.select(options.scenario)
    outputs = outputs_from(options)
    progress = Progress(sys.stderr)
    try:
        with Server() as server:
            report = comparison.compare(server, recipes, scenarios, settings, progress.show, progress.tick)
    except Inconclusive as error:
        print(terminal.printable(f"No comparison was made: {error}"))
        return UNSURE
    finally:
        progress.clear()
    outputs.write([report])
    print(table.render(report))
    return PASSED
