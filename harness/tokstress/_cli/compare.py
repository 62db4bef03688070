"""`tokstress compare`."""

import argparse

from tokstress._check import comparison, registry
from tokstress._cli.console import Progress, say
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
from tokstress._views import table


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
    progress = Progress()
    try:
        with Server() as server:
            report = comparison.compare(server, recipes, scenarios, settings, progress.show, progress.tick)
    except Inconclusive as error:
        say(f"No comparison was made: {error}")
        return UNSURE
    finally:
        progress.clear()
    outputs.write([report])
    say(table.render(report))
    return PASSED
